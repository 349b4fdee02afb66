//! One sort key, and the value partitions that its placement defines.

use std::borrow::Cow;
use std::sync::Arc;

use mongodb::bson::{Bson, Document, doc};
use serde::Serialize;

use super::rules::{self, MAX_RANKED_VALUES};
use super::spec::Direction;
use crate::bson::codec;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct SortKey {
    pub(crate) path: Cow<'static, str>,
    /// Larger values come first.
    pub(crate) descending: bool,
    pub(crate) placement: Placement,
}

/// Which values of a key are moved out of the server's native order.
///
/// That divides the values into *value partitions*, numbered upward from 0: one for each listed value, and one for all others.
#[derive(Clone, Debug)]
pub(crate) enum Placement {
    Native,
    /// Null and missing are above every other value.
    NullsHigh,
    /// These are below every other value, the first lowest.
    Ranked(Arc<[Bson]>),
}

/// Where the user wants a key's nulls, whichever way it sorts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Nulls {
    First,
    Last,
}

impl SortKey {
    pub(crate) fn native(path: impl Into<Cow<'static, str>>, descending: bool) -> Self {
        Self { path: path.into(), descending, placement: Placement::Native }
    }

    /// Whether its values ascend in a scan in `direction`.
    pub(crate) fn ascends(&self, direction: Direction) -> bool {
        self.descending == (direction == Direction::Backward)
    }

    /// Whether the server can sort by it.
    pub(crate) fn is_native(&self) -> bool {
        matches!(self.placement, Placement::Native)
    }

    /// The array index that a component of a path may be. A larger number, such as a year, is taken for a field name.
    pub(crate) fn parse_array_index(name: &str) -> Option<i32> {
        let is_canonical = name == "0" || name.starts_with(|first| matches!(first, '1'..='9'));
        if is_canonical { name.parse::<u8>().ok().map(i32::from) } else { None }
    }

    /// The part of the path before its first array index. A projection of the whole path would not select that element.
    pub(crate) fn get_projected_path(&self) -> &str {
        let is_index_after =
            |dot: &usize| self.path[dot + 1..].split('.').next().and_then(Self::parse_array_index).is_some();
        let mut dots = self.path.match_indices('.').map(|(dot, _)| dot);
        &self.path[..dots.find(is_index_after).unwrap_or(self.path.len())]
    }

    /// Whether its path may index an array, as `authors.0.name` does.
    pub(crate) fn is_positional(&self) -> bool {
        self.get_projected_path().len() < self.path.len()
    }

    /// The same key in native order, as it sorts within one value partition.
    pub(crate) fn to_native(&self) -> Self {
        Self::native(self.path.clone(), self.descending)
    }
}

impl Placement {
    /// In native order, nulls are already low.
    pub(super) fn of_nulls(nulls: Nulls, descending: bool) -> Self {
        if nulls.are_high(descending) { Self::NullsHigh } else { Self::Native }
    }

    pub(super) fn ranked(path: &str, values: Vec<Result<Bson>>) -> Result<Self> {
        let reject = |reason: &str| Err(Error::misuse(format!("the rank of `{path}` {reason}")));
        if !(1..=MAX_RANKED_VALUES).contains(&values.len()) {
            return reject(&format!("must list from 1 to {MAX_RANKED_VALUES} values"));
        }
        // The server compares `Int32` and `Int64` as equal, so the width must not change the fingerprint.
        let widen_integer = |value: Bson| value.as_i32().map_or(value, |number| i64::from(number).into());
        let values =
            values.into_iter().map(|value| value.map(widen_integer)).collect::<Result<Arc<[_]>>>()?;
        let is_unsupported = |value: &Bson| {
            use Bson::{Array, DbPointer, RegularExpression, Symbol, Undefined};
            let is_operator = |fields: &Document| fields.keys().any(|name| name.starts_with('$'));
            matches!(value, Array(_) | RegularExpression(_) | Undefined | Symbol(_) | DbPointer(_))
                || value.as_document().is_some_and(is_operator)
        };
        if values.iter().any(is_unsupported) {
            return reject(
                "lists an array, an operator, a regular expression or a deprecated type; list plain values",
            );
        }
        Ok(Self::Ranked(values))
    }

    /// The values that each have their own partition, and the index of the first of those partitions.
    pub(crate) fn listed(&self) -> (&[Bson], usize) {
        match self {
            Self::Native => (&[], 1),
            Self::NullsHigh => (&[Bson::Null], 1),
            Self::Ranked(values) => (values, 0),
        }
    }

    /// The index of the partition of all unlisted values.
    pub(crate) fn get_unlisted_partition(&self) -> usize {
        if let Self::Ranked(values) = self { values.len() } else { 0 }
    }

    /// The single value of `partition`. `None` for the partition of unlisted values.
    pub(crate) fn get_partition_value(&self, partition: usize) -> Option<&Bson> {
        let (values, first) = self.listed();
        values.get(partition.checked_sub(first)?)
    }

    /// What it adds to an order's fingerprint.
    pub(super) fn fingerprint(&self) -> Vec<u8> {
        match self {
            Self::Native => Vec::new(),
            Self::NullsHigh => b"$nulls\0".to_vec(),
            Self::Ranked(values) => {
                let list = codec::encode(&doc! { "": &values[..] }).unwrap_or_default();
                [b"$rank\0", list.as_bytes()].concat()
            }
        }
    }
}

impl Nulls {
    pub(super) const fn are_high(self, descending: bool) -> bool {
        rules::are_nulls_high(matches!(self, Self::First), descending)
    }
}

/// The sort document of `keys`, each in native order.
pub(crate) fn sort(keys: &[SortKey], direction: Direction) -> Document {
    let sign = |key: &SortKey| Bson::Int32(if key.ascends(direction) { 1 } else { -1 });
    keys.iter().map(|key| (key.path.to_string(), sign(key))).collect()
}

/// `value`, as an insert would store it.
#[allow(clippy::missing_errors_doc)]
pub fn to_stored(value: &(impl Serialize + ?Sized)) -> Result<Bson> {
    #[derive(Serialize)]
    struct Holder<'a, T: ?Sized> {
        value: &'a T,
    }
    let holder = codec::to_document(&codec::encode(&Holder { value })?)?;
    Ok(holder.into_iter().next().map_or(Bson::Null, |(_, value)| value))
}
