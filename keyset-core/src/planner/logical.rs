//! The planner's input.

use std::fmt;
use std::sync::Arc;

use mongodb::bson::bson;

use super::comparison::to_operand;
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::query::selection::Selection;

/// The rows of a selection that are in a key range.
#[derive(Clone, Debug)]
pub(crate) struct LogicalScan {
    pub(crate) selection: Arc<Selection>,
    pub(crate) range: KeyRange,
    /// The planner may split it into other scans. It is false where that would repeat the split that produced it.
    pub(crate) is_divisible: bool,
}

impl LogicalScan {
    pub(crate) fn new(selection: impl Into<Arc<Selection>>, range: KeyRange) -> Self {
        Self { selection: selection.into(), range, is_divisible: true }
    }

    pub(crate) fn with_range(self, range: KeyRange) -> Self {
        Self { range, ..self }
    }

    pub(crate) fn with_start(mut self, start: KeyBound) -> Self {
        self.range.starts.push(start);
        self
    }

    pub(crate) fn with_end(mut self, end: KeyBound) -> Self {
        self.range.ends.push(end);
        self
    }

    /// Restricts it to the rows whose first keys equal `position`.
    pub(crate) fn with_point(self, position: &KeyTuple) -> Self {
        Self { range: self.range.with_point(position), ..self }
    }

    /// Adds to the filter that the first keys equal `position`, so that the planner can remove them from the order.
    pub(crate) fn with_equalities(self, position: &KeyTuple) -> Self {
        let keys = self.selection.spec.paths().zip(position.values());
        let equalities =
            keys.map(|(path, value)| (path.to_owned(), bson!({ "$eq": to_operand(value) }))).collect();
        Self { selection: self.selection.with_key_filter(equalities).into(), ..self }
    }

    pub(crate) fn into_indivisible(self) -> Self {
        Self { is_divisible: false, ..self }
    }

    /// Whether it is one position that the row type cannot have. `MaxKey` is not an `i32`.
    pub(crate) fn is_undecodable_point(&self) -> bool {
        let spec = &self.selection.spec;
        let (Some(start), Some(end)) = (self.range.starts.last(), self.range.ends.last()) else {
            return false;
        };
        let values = start.position.values();
        start.position == end.position && values.len() == spec.keys.len() && !spec.can_hold(values)
    }

    /// The scans of the rows before the group `key` if `includes_earlier_rows`, of the group, and of the rows after it.
    pub(crate) fn split_at_group(&self, key: &KeyTuple, includes_earlier_rows: bool) -> Vec<Self> {
        let scan = self.clone().into_indivisible();
        let outside = KeyBound::excluding(key.clone());
        let mut scans = Vec::new();
        if includes_earlier_rows {
            scans.push(scan.clone().with_end(outside.clone()));
        }
        scans.push(scan.clone().with_point(key));
        scans.push(scan.with_start(outside));
        scans
    }
}

impl fmt::Display for LogicalScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sort={} {}", self.selection.spec.sort(self.range.direction), self.range)?;
        if let Some(collation) = &self.selection.spec.collation {
            write!(f, " collation={collation}")?;
        }
        if !self.selection.key_filter.is_empty() {
            write!(f, " where {}", self.selection.key_filter)?;
        }
        Ok(())
    }
}
