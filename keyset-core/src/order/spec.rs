//! The description of an order, and the properties derived from it.

use std::borrow::Cow;
use std::sync::Arc;

use mongodb::IndexModel;
use mongodb::bson::{Bson, Document};
use mongodb::options::Collation;

use super::field_codec::FieldCodec;
use super::generated::Stored;
use super::index::{IndexDefinition, Naming};
use super::key::{self, Placement, SortKey};
use crate::error::Error;

/// A field that rows are not expected to have.
pub(crate) const NO_FIELD: &str = "_keyset_absent";

/// An order, in stored names.
#[derive(Clone, Debug)]
pub struct OrderSpec {
    /// What `?sort=` and the page's span call the order.
    pub(crate) name: &'static str,
    /// Fields that lead the index but are not sorted by.
    pub(crate) prefix: Vec<Cow<'static, str>>,
    /// The sort keys, most significant first. There is at least one.
    pub(crate) keys: Vec<SortKey>,
    /// The collation, by the server's names for its options.
    pub(crate) collation: Option<Document>,
    /// The user declares that a unique index covers the keys.
    pub(crate) unique: bool,
    /// The filter of the order's index, and so of every query in this order. It is usually empty.
    pub(crate) partial: Document,
    /// The fields of the struct that declares the order. There are none for an order made at run time.
    pub(crate) fields: &'static [FieldCodec],
    /// An error in a derived order's values that the compiler cannot detect. Every query returns it.
    pub(crate) deferred_error: Option<Error>,
    /// A struct declares exactly this order, so `create_indexes` creates its index.
    pub(crate) is_derived: bool,
    /// Set if the planner built this order from some of the keys of another.
    sub_order: Option<SubOrder>,
    /// Identifies the order in tokens. It covers only what determines the order of rows, so renaming a type or
    /// changing its prefix keeps stored tokens valid.
    pub(crate) fingerprint: u32,
    /// Whether the fields of the row type can hold these key values.
    pub(super) key_decodes: fn(&[Stored]) -> bool,
}

/// Gives the description of one derived order.
pub type DerivedSpec = fn() -> &'static Arc<OrderSpec>;

#[derive(Clone, Debug)]
struct SubOrder {
    order: Arc<OrderSpec>,
    /// The values of the keys of `order` that come before the sub-order's first.
    equality_prefix: Vec<Bson>,
}

/// Which way an order is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// As it was declared.
    Forward,
    /// From its last row to its first.
    Backward,
}

impl Direction {
    pub(crate) fn reversed(self) -> Self {
        match self {
            Self::Forward => Self::Backward,
            Self::Backward => Self::Forward,
        }
    }
}

impl OrderSpec {
    pub(super) fn new(
        name: &'static str,
        prefix: Vec<Cow<'static, str>>,
        keys: Vec<SortKey>,
        collation: Option<Document>,
    ) -> Self {
        Self {
            fingerprint: fingerprint(&keys, collation.as_ref()),
            name,
            prefix,
            keys,
            collation,
            unique: false,
            partial: Document::new(),
            fields: &[],
            deferred_error: None,
            is_derived: false,
            sub_order: None,
            key_decodes: |_| true,
        }
    }

    /// An order with the same options, and other keys.
    pub(super) fn with_keys(&self, keys: Vec<SortKey>) -> Self {
        let plain = Self::new(self.name, self.prefix.clone(), keys, self.collation.clone());
        let deferred_error = self.deferred_error.clone();
        Self { partial: self.partial.clone(), fields: self.fields, deferred_error, ..plain }
    }

    /// The order of a subset of the rows by `keys`, which are this order's leading keys. If all those rows have
    /// `first_key_value` in the first key, `keys` start at the second key instead.
    pub(crate) fn sub_order(
        self: &Arc<Self>,
        first_key_value: Option<&Bson>,
        keys: Vec<SortKey>,
    ) -> Arc<Self> {
        let mut sub_order =
            self.sub_order.clone().unwrap_or(SubOrder { order: self.clone(), equality_prefix: Vec::new() });
        sub_order.equality_prefix.extend(first_key_value.cloned());
        Arc::new(Self {
            sub_order: Some(sub_order),
            ..Self::new(self.name, Vec::new(), keys, self.collation.clone())
        })
    }

    /// Fails if the order has a `deferred_error`.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.deferred_error.clone().map_or(Ok(()), Err)
    }

    /// The order that the user declared.
    pub(crate) fn declared(&self) -> &Self {
        self.sub_order.as_ref().map_or(self, |sub_order| &sub_order.order)
    }

    pub(crate) fn is_declared(&self) -> bool {
        self.sub_order.is_none()
    }

    /// The same keys, under the collection's default collation.
    pub(crate) fn without_collation(&self) -> Self {
        Self { collation: None, ..self.clone() }
    }

    /// False for a sub-order that omits the last key. Rows may tie in such an order.
    pub(crate) fn is_total(&self) -> bool {
        self.sub_order
            .as_ref()
            .is_none_or(|from| from.equality_prefix.len() + self.keys.len() == from.order.keys.len())
    }

    /// How many of the first keys the server can sort by.
    pub(crate) fn native_key_count(&self) -> usize {
        self.keys.iter().take_while(|key| key.is_native()).count()
    }

    /// Whether a `find` can sort by this order.
    pub(crate) fn is_native(&self) -> bool {
        self.native_key_count() == self.keys.len()
    }

    pub(crate) fn has_rank(&self) -> bool {
        self.keys.iter().any(|key| matches!(key.placement, Placement::Ranked(_)))
    }

    pub(crate) fn has_positional_key(&self) -> bool {
        self.keys.iter().any(SortKey::is_positional)
    }

    /// The paths of the keys.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> + Clone {
        self.keys.iter().map(|key| &*key.path)
    }

    pub(crate) fn has_key(&self, path: &str) -> bool {
        self.declared().paths().any(|key| key == path)
    }

    /// The paths of the prefix, and then those of the keys.
    pub(crate) fn index_paths(&self) -> impl Iterator<Item = &str> + Clone {
        self.prefix.iter().map(|path| &**path).chain(self.paths())
    }

    /// Whether a row with these key values could be read as the row type.
    pub(crate) fn can_hold(&self, values: &[Bson]) -> bool {
        let order = self.declared();
        let all_values = [self.equality_prefix(), values].concat();
        !self.is_total() || Stored::all(order, &all_values).is_ok_and(|values| (order.key_decodes)(&values))
    }

    /// The values of the declared keys that come before this order's first.
    fn equality_prefix(&self) -> &[Bson] {
        self.sub_order.as_ref().map_or(&[], |sub_order| &sub_order.equality_prefix)
    }

    pub(crate) fn index(&self) -> IndexModel {
        self.index_definition().to_model(Naming::Plain)
    }

    /// The index that serves this order: its prefix, then its keys.
    pub(crate) fn index_definition(&self) -> IndexDefinition<'_> {
        IndexDefinition {
            prefix: self.prefix.iter().map(|path| &**path).collect(),
            // Orders that differ only in nulls or ranks share their index.
            keys: self.keys.iter().map(SortKey::to_native).collect(),
            unique: self.unique,
            collation: self.collation.as_ref(),
            partial: &self.partial,
        }
    }

    pub(crate) fn sort(&self, direction: Direction) -> Document {
        key::sort(&self.keys, direction)
    }

    pub(crate) fn collation(&self) -> Option<Collation> {
        self.collation.as_ref().map(collation)
    }
}

/// `docs/tokens.md` defines it.
pub(super) fn fingerprint(keys: &[SortKey], collation: Option<&Document>) -> u32 {
    let mut bytes = Vec::with_capacity(64);
    for key in keys {
        bytes.extend(
            [if key.descending { "-" } else { "+" }, &key.path, "\0"].into_iter().flat_map(str::bytes),
        );
        bytes.extend(key.placement.fingerprint());
    }
    let mut options: Vec<_> = collation.into_iter().flatten().collect();
    options.sort_by_key(|(name, _)| *name);
    for (name, value) in options {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        bytes.extend([name, "=", &value, "\0"].into_iter().flat_map(str::bytes));
    }
    crc32fast::hash(&bytes)
}

/// Converts a collation document from the server's format to the driver's type.
pub(crate) fn collation(options: &Document) -> Collation {
    let text = |name| options.get_str(name).ok();
    let flag = |name| options.get_bool(name).ok();
    Collation::builder()
        .locale(text("locale").unwrap_or("simple"))
        .strength(options.get_i32("strength").ok().and_then(|level| level.unsigned_abs().try_into().ok()))
        .case_level(flag("caseLevel"))
        .case_first(text("caseFirst").and_then(|word| word.parse().ok()))
        .numeric_ordering(flag("numericOrdering"))
        .alternate(text("alternate").and_then(|word| word.parse().ok()))
        .max_variable(text("maxVariable").and_then(|word| word.parse().ok()))
        .normalization(flag("normalization"))
        .backwards(flag("backwards"))
        .build()
}
