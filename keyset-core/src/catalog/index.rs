//! One index, as `listIndexes` describes it.

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::Hint;

use super::collation::resolves_to;
use crate::filter::implication::implies;
use crate::filter::predicate::{Predicate, get_operators, get_predicates, is_within};
use crate::order::index::{IndexDefinition, Naming};
use crate::order::key::SortKey;
use crate::order::spec::{Direction, NO_FIELD, OrderSpec};

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "independent facts")]
pub(crate) struct IndexInfo {
    pub(crate) name: String,
    /// Each path, and whether it descends.
    pub(crate) fields: Vec<(String, bool)>,
    /// It is a B-tree of its fields' values: not hashed, wildcard, geospatial or text.
    pub(super) ordered: bool,
    /// A row has an entry only if it has one of these paths. It is empty unless the index is sparse, by its option or
    /// by its type.
    sparse_paths: Vec<String>,
    /// Empty unless it is partial.
    pub(crate) partial_filter: Document,
    unique: bool,
    /// It is the collection itself.
    pub(crate) clustered: bool,
    pub(super) collation: Option<Document>,
    /// Its name is the generated name of its definition, for an order that declares no collation.
    has_generated_name: bool,
}

impl IndexInfo {
    /// Parses one entry of `listIndexes`. A hidden index serves no query, and nor does an unfinished
    /// one, whose entry has another shape. Both are `None`.
    pub(super) fn parse(entry: &Document) -> Option<Self> {
        let is_set = |option| {
            entry.get(option).is_some_and(|value| *value != Bson::Boolean(false) && sign(value) != Some(0.0))
        };
        if is_set("hidden") {
            return None;
        }
        let (name, key) = (entry.get_str("name").ok()?, entry.get_document("key").ok()?);
        let is_sparse_field = |(path, kind): &(&String, &Bson)| {
            is_set("sparse") || path.ends_with("$**") || kind.as_str().is_some_and(|kind| kind != "hashed")
        };
        let mut index = Self {
            name: name.to_owned(),
            fields: parse_key_pattern(key),
            ordered: key.iter().all(|(path, direction)| sign(direction).is_some() && !path.ends_with("$**")),
            sparse_paths: key.iter().filter(is_sparse_field).map(|(path, _)| path.clone()).collect(),
            partial_filter: entry.get_document("partialFilterExpression").cloned().unwrap_or_default(),
            unique: is_set("unique") || name == "_id_",
            clustered: is_set("clustered"),
            collation: entry.get_document("collation").ok().cloned(),
            has_generated_name: false,
        };
        index.has_generated_name = index.matches_generated_name(None);
        Some(index)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields.iter().map(|(path, _)| path.as_str())
    }

    pub(crate) fn holds(&self, path: &str) -> bool {
        self.paths().any(|own| own == path)
    }

    /// Whether it is the index that every collection has.
    pub(crate) fn is_primary(&self) -> bool {
        self.name == "_id_" || self.clustered
    }

    /// Whether its name determines its definition, so that a hint of it needs no validation. Any other name can
    /// come to mean a partial index, which the server reads with no error.
    pub(crate) fn is_trusted(&self, spec: &OrderSpec) -> bool {
        self.is_primary() || self.has_generated_name || self.is_generated_with_collation_of(spec)
    }

    fn is_generated_with_collation_of(&self, spec: &OrderSpec) -> bool {
        spec.collation.is_some() && self.matches_generated_name(spec.collation.as_ref())
    }

    /// Whether an order that declares `collation` generates this definition under this name.
    fn matches_generated_name(&self, collation: Option<&Document>) -> bool {
        if !self.name.starts_with("keyset_") || !self.ordered || !self.sparse_paths.is_empty() {
            return false;
        }
        let fields: Vec<_> = self.fields.iter().filter(|(path, _)| path != NO_FIELD).collect();
        let ascending_count = fields.iter().take_while(|(_, descending)| !descending).count();
        (0..=ascending_count).any(|prefix_length| {
            let (prefix, keys) = fields.split_at(prefix_length);
            let definition = IndexDefinition {
                prefix: prefix.iter().map(|(path, _)| path.as_str()).collect(),
                keys: keys
                    .iter()
                    .map(|(path, descending)| SortKey::native(path.clone(), *descending))
                    .collect(),
                unique: self.unique,
                collation,
                partial: &self.partial_filter,
            };
            [Naming::Plain, Naming::Qualified]
                .into_iter()
                .any(|naming| definition.to_name(naming) == self.name)
        })
    }

    /// Whether it keeps any two rows from agreeing on all of `paths`.
    pub(super) fn is_unique_within<'a>(&self, paths: &(impl Iterator<Item = &'a str> + Clone)) -> bool {
        self.unique && self.paths().all(|own| own == NO_FIELD || paths.clone().any(|path| path == own))
    }

    pub(crate) fn is_sparse(&self) -> bool {
        !self.sparse_paths.is_empty()
    }

    /// Whether it has an entry for every row that matches `filter`.
    pub(crate) fn has_every_match(&self, filter: &[Predicate], collated: bool) -> bool {
        let has_sparse_path =
            !self.is_sparse() || self.sparse_paths.iter().any(|path| requires_path(filter, path));
        has_sparse_path && implies(filter, &get_predicates(&self.partial_filter), collated)
    }

    /// Whether `hint` names it.
    pub(crate) fn is_named_by(&self, hint: &Hint) -> bool {
        match hint {
            Hint::Keys(keys) => parse_key_pattern(keys) == self.fields,
            Hint::Name(name) => *name == self.name,
            _ => false,
        }
    }

    /// How many of its fields come before `keys`, and in which direction of their order it runs. `None`
    /// unless it holds those keys consecutively.
    pub(crate) fn locate(&self, keys: &[SortKey]) -> Option<(usize, Direction)> {
        let offset = self.paths().position(|path| path == keys[0].path)?;
        let fields = self.fields.get(offset..offset + keys.len())?;
        let runs_in = |direction: &Direction| {
            let mut pairs = fields.iter().zip(keys);
            pairs.all(|((path, descending), key)| *path == key.path && *descending != key.ascends(*direction))
        };
        Some((offset, [Direction::Forward, Direction::Backward].into_iter().find(runs_in)?))
    }

    /// Whether it compares text under `expected`, where `None` is the simple collation.
    pub(super) fn has_collation(&self, expected: Option<&Document>, spec: &OrderSpec) -> bool {
        // A locale's variants may have other defaults. A generated name shows that those were used.
        resolves_to(expected, self.collation.as_ref(), || self.is_generated_with_collation_of(spec))
    }
}

/// Whether every row that matches `filter` has a value at `path`, or under it if it is a wildcard.
fn requires_path(filter: &[Predicate], path: &str) -> bool {
    const NEED_VALUE: [&str; 6] =
        ["$elemMatch", "$geoIntersects", "$geoWithin", "$near", "$nearSphere", "$size"];
    let is_required_by_operator = |predicate: &Predicate| {
        get_operators(predicate.operand).into_iter().flatten().any(|(operator, operand)| {
            NEED_VALUE.contains(&operator.as_str()) || operator == "$ne" && *operand == Bson::Null
        })
    };
    let is_indexed = |name: &str| match path.strip_suffix("$**") {
        Some(parent) => parent.is_empty() || is_within(name, parent.trim_end_matches('.')),
        None => name == path,
    };
    let exists = Bson::Document(doc! { "$exists": true });
    let is_implied = |name| implies(filter, &[Predicate { name, operand: &exists }], false);
    is_implied(path)
        || filter.iter().any(|predicate| {
            is_indexed(predicate.name) && (is_required_by_operator(predicate) || is_implied(predicate.name))
        })
}

/// Each path of an index's key pattern, and whether it descends.
fn parse_key_pattern(pattern: &Document) -> Vec<(String, bool)> {
    let is_descending = |direction| sign(direction).is_some_and(|sign| sign < 0.0);
    pattern.iter().map(|(path, direction)| (path.clone(), is_descending(direction))).collect()
}

fn sign(value: &Bson) -> Option<f64> {
    match value {
        Bson::Int32(number) => Some(f64::from(*number)),
        Bson::Int64(number) => i8::try_from(number.signum()).ok().map(f64::from),
        Bson::Double(number) => Some(*number),
        _ => None,
    }
}
