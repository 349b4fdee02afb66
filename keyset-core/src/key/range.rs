//! The range of keys that a scan covers.

use std::fmt;

use crate::error::Result;
use crate::key::tuple::KeyTuple;
use crate::order::spec::Direction;

/// The rows that satisfy all of `starts` and `ends`, for a scan in `direction`.
///
/// Setters only add bounds, so a query only narrows. The planner chooses the tightest, since under a collation the
/// client cannot always compare them.
#[derive(Clone, Debug)]
pub(crate) struct KeyRange {
    pub(crate) direction: Direction,
    pub(crate) starts: Vec<KeyBound>,
    pub(crate) ends: Vec<KeyBound>,
}

/// One bound of a range. If `position` is a key prefix, it represents all rows with that prefix.
#[derive(Clone, Debug)]
pub(crate) struct KeyBound {
    pub(crate) position: KeyTuple,
    /// The rows at the position are in the range.
    pub(crate) inclusive: bool,
}

/// Which end of a range a bound is at.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Start,
    End,
}

impl KeyRange {
    pub(crate) fn unbounded(direction: Direction) -> Self {
        Self { direction, starts: Vec::new(), ends: Vec::new() }
    }

    #[must_use]
    pub(crate) fn with_start(mut self, start: impl Into<Option<KeyBound>>) -> Self {
        self.starts.extend(start.into());
        self
    }

    #[must_use]
    pub(crate) fn with_end(mut self, end: impl Into<Option<KeyBound>>) -> Self {
        self.ends.extend(end.into());
        self
    }

    /// Only the rows at `position`.
    #[must_use]
    pub(crate) fn with_point(self, position: &KeyTuple) -> Self {
        self.with_start(KeyBound::including(position.clone())).with_end(KeyBound::including(position.clone()))
    }

    /// Every start and every end.
    pub(crate) fn bounds(&self) -> impl Iterator<Item = &KeyBound> {
        self.starts.iter().chain(&self.ends)
    }

    /// Every start and every end, each with its side.
    pub(crate) fn get_sided_bounds(&self) -> impl Iterator<Item = (Side, &KeyBound)> {
        let starts = self.starts.iter().map(|start| (Side::Start, start));
        starts.chain(self.ends.iter().map(|end| (Side::End, end)))
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.bounds().next().is_some()
    }

    /// The smallest superset of this range that tests only the first `key_count` keys.
    pub(crate) fn widen_to_prefix(&self, key_count: usize) -> Result<Self> {
        let truncate_bound = |bound: &KeyBound| {
            if bound.position.values().len() <= key_count {
                return Ok(bound.clone());
            }
            bound.position.prefix(key_count).map(KeyBound::including)
        };
        let starts = self.starts.iter().map(truncate_bound).collect::<Result<_>>()?;
        let ends = self.ends.iter().map(truncate_bound).collect::<Result<_>>()?;
        Ok(Self { direction: self.direction, starts, ends })
    }

    /// The range in one collection of a union. Rows with equal keys are in the order of their collections.
    pub(crate) fn in_collection(&self, collection_index: u8) -> Self {
        let localize = |bounds: &[KeyBound], inward: Direction| {
            let localize = |KeyBound { position, inclusive }: &KeyBound| KeyBound {
                inclusive: match position.collection_index {
                    Some(bound_index) if bound_index != collection_index => {
                        (collection_index > bound_index) == (inward == Direction::Forward)
                    }
                    _ => *inclusive,
                },
                position: position.clone().in_collection(None),
            };
            bounds.iter().map(localize).collect()
        };
        let direction = self.direction;
        Self {
            direction,
            starts: localize(&self.starts, direction),
            ends: localize(&self.ends, direction.reversed()),
        }
    }

    /// The same rows, read from the other end.
    #[must_use]
    pub(crate) fn reversed(self) -> Self {
        Self { direction: self.direction.reversed(), starts: self.ends, ends: self.starts }
    }
}

/// Prints the bounds as comparisons in the direction of the scan.
impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.get_sided_bounds().map(|(side, KeyBound { position, inclusive })| {
            let values: Vec<_> = position.values().iter().map(ToString::to_string).collect();
            let operator = if side == Side::Start { ">" } else { "<" };
            format!("{operator}{} ({})", if *inclusive { "=" } else { "" }, values.join(", "))
        });
        write!(f, "range=[{}]", bounds.collect::<Vec<_>>().join(", "))
    }
}

impl KeyBound {
    pub(crate) fn excluding(position: KeyTuple) -> Self {
        Self { position, inclusive: false }
    }

    pub(crate) fn including(position: KeyTuple) -> Self {
        Self { position, inclusive: true }
    }

    /// The bound at the same point that selects the rows on its other side.
    pub(crate) fn complement(&self) -> Self {
        Self { position: self.position.clone(), inclusive: !self.inclusive }
    }
}
