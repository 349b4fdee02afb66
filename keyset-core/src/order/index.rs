//! The generated index of an order, and its name.
//!
//! The name encodes the definition. So an index that is listed under its own generated name can be hinted by that
//! name later: an index with any other definition would have another name.

use std::sync::Arc;

use mongodb::IndexModel;
use mongodb::bson::{Bson, Document, doc};
use mongodb::options::IndexOptions;

use super::key::{self, SortKey};
use super::spec::{self, Direction, NO_FIELD, OrderSpec};
use crate::bson::codec;

pub(crate) struct IndexDefinition<'a> {
    pub(crate) prefix: Vec<&'a str>,
    pub(crate) keys: Vec<SortKey>,
    pub(crate) unique: bool,
    /// The options that the order declares. It excludes a collation that the index inherits from its collection.
    pub(crate) collation: Option<&'a Document>,
    pub(crate) partial: &'a Document,
}

/// What the digest at the end of a generated name covers.
#[derive(Clone, Copy)]
pub(crate) enum Naming {
    /// The keys, the collation and the partial filter. The prefixes `a_b` and `a, b` give the same name.
    Plain,
    /// Also the prefix. It is for an index whose plain name is taken.
    Qualified,
}

impl IndexDefinition<'_> {
    pub(crate) fn to_name(&self, naming: Naming) -> String {
        let mut digest = crc32fast::Hasher::new_with_initial(spec::fingerprint(&self.keys, self.collation));
        if !self.partial.is_empty() {
            digest.update(codec::encode(self.partial).unwrap_or_default().as_bytes());
        }
        if matches!(naming, Naming::Qualified) {
            digest.update(self.prefix.join("\0").as_bytes());
        }
        let paths: Vec<_> =
            self.prefix.iter().copied().chain(self.keys.iter().map(|key| &*key.path)).collect();
        let unique = if self.unique { "_unique" } else { "" };
        format!("keyset_{}{unique}_{:08x}", paths.join("_"), digest.finalize())
    }

    pub(crate) fn to_model(&self, naming: Naming) -> IndexModel {
        let mut keys = self.to_key_pattern();
        // Every collection has an index on `_id` alone, and the server allows no other form of it.
        if keys.keys().eq(["_id"]) {
            if self.collation.is_none() && self.partial.is_empty() {
                return IndexModel::builder().keys(doc! { "_id": 1 }).build();
            }
            keys.insert(NO_FIELD, 1);
        }
        let options = IndexOptions::builder()
            .name(self.to_name(naming))
            .unique(self.unique.then_some(true))
            .partial_filter_expression((!self.partial.is_empty()).then(|| self.partial.clone()))
            .collation(self.collation.map(spec::collation));
        IndexModel::builder().keys(keys).options(options.build()).build()
    }

    fn to_key_pattern(&self) -> Document {
        let prefix = self.prefix.iter().map(|path| ((*path).to_owned(), Bson::Int32(1)));
        prefix.chain(key::sort(&self.keys, Direction::Forward)).collect()
    }

    /// Whether the server treats the two as one index, wherever each one's prefix ends.
    fn is_same_index(&self, other: &Self) -> bool {
        (self.unique, self.collation, self.partial) == (other.unique, other.collation, other.partial)
            && self.to_key_pattern().iter().eq(&other.to_key_pattern())
    }
}

/// The indexes of `orders`, as a list that `createIndexes` accepts: no definition and no name is repeated.
pub(super) fn to_models(orders: &[Arc<OrderSpec>]) -> Vec<IndexModel> {
    let mut definitions: Vec<IndexDefinition> = Vec::new();
    let mut models = Vec::new();
    for definition in orders.iter().map(|order| order.index_definition()) {
        if definitions.iter().any(|earlier| earlier.is_same_index(&definition)) {
            continue;
        }
        let name = definition.to_name(Naming::Plain);
        let is_name_taken = definitions.iter().any(|earlier| earlier.to_name(Naming::Plain) == name);
        models.push(definition.to_model(if is_name_taken { Naming::Qualified } else { Naming::Plain }));
        definitions.push(definition);
    }
    models
}
