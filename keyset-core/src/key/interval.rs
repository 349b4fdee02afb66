//! A key range reduced to one interval, and its decomposition into segments.
//!
//! For the order `a, b, _id`, the rows after `(5, "x", 9)` are three segments, in this order:
//!
//! | Equal | Then |
//! |---|---|
//! | `a = 5, b = "x"` | `_id > 9` |
//! | `a = 5` | `b > "x"` |
//! | | `a > 5` |
//!
//! An index seek reads them as one interval. A filter has one branch for each segment.

use std::cmp::Ordering;

use mongodb::bson::Bson;

use crate::key::comparator::KeyComparator;
use crate::key::range::{KeyBound, KeyRange, Side};

/// A point between rows: immediately before or after all rows whose key prefix equals `values`.
#[derive(Clone, Copy)]
pub(crate) struct Boundary<'a> {
    pub(crate) values: &'a [Bson],
    /// The boundary follows those rows in scan order.
    pub(crate) after: bool,
}

/// A range, with its bounds reduced to the tightest at each end.
#[derive(Clone, Default)]
pub(crate) struct KeyInterval<'a> {
    pub(crate) start: Option<Boundary<'a>>,
    pub(crate) end: Option<Boundary<'a>>,
    /// Bounds that the client cannot compare with `start` and `end`. They are tested on each row.
    pub(crate) incomparable: Vec<(Side, Boundary<'a>)>,
    /// The longest common prefix of `start` and `end`.
    pub(crate) common_prefix: &'a [Bson],
}

/// The rows whose first keys are `equal`, and whose next key lies between `from` and `to`.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub(crate) equal: &'a [Bson],
    pub(crate) from: Option<ValueBound<'a>>,
    pub(crate) to: Option<ValueBound<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct ValueBound<'a> {
    pub(crate) value: &'a Bson,
    pub(crate) inclusive: bool,
}

impl<'a> Boundary<'a> {
    pub(crate) fn new(side: Side, values: &'a [Bson], inclusive: bool) -> Self {
        Self { values, after: inclusive == (side == Side::End) }
    }

    pub(crate) fn of(side: Side, bound: &'a KeyBound) -> Self {
        Self::new(side, bound.position.values(), bound.inclusive)
    }

    /// Whether an interval with this boundary at `side` includes the rows that equal `values`.
    pub(crate) fn is_inclusive(self, side: Side) -> bool {
        self.after == (side == Side::End)
    }

    /// Compares this boundary with `other` in scan order. `None` if only the server can.
    pub(crate) fn compare(self, other: Self, comparator: KeyComparator) -> Option<Ordering> {
        // If one is a prefix of the other, the shorter boundary is at one end of a group that contains the longer.
        let get_group_side = |boundary: Self| if boundary.after { Ordering::Greater } else { Ordering::Less };
        Some(comparator.compare(self.values, other.values)?.then(
            match self.values.len().cmp(&other.values.len()) {
                Ordering::Less => get_group_side(self),
                Ordering::Equal => self.after.cmp(&other.after),
                Ordering::Greater => get_group_side(other).reverse(),
            },
        ))
    }

    /// Whether this boundary, at `side`, excludes rows that `other` includes.
    fn is_tighter(self, other: Self, side: Side, comparator: KeyComparator) -> Option<bool> {
        let inward = if side == Side::Start { Ordering::Greater } else { Ordering::Less };
        Some(self.compare(other, comparator)? == inward)
    }

    fn get_value_bound(self, side: Side, key: usize) -> Option<ValueBound<'a>> {
        let inclusive = key + 1 == self.values.len() && self.is_inclusive(side);
        Some(ValueBound { value: self.values.get(key)?, inclusive })
    }
}

/// Removes and returns the tightest of `starts`. Of two incomparable bounds, it prefers the later.
pub(crate) fn take_tightest(starts: &mut Vec<KeyBound>, comparator: KeyComparator) -> Option<KeyBound> {
    let get_boundary = |index: usize| Boundary::of(Side::Start, &starts[index]);
    let is_tighter = |index, best| {
        get_boundary(index).is_tighter(get_boundary(best), Side::Start, comparator) == Some(true)
    };
    let tightest =
        (0..starts.len()).rev().reduce(|best, index| if is_tighter(index, best) { index } else { best })?;
    Some(starts.remove(tightest))
}

/// Whether a row with the keys `values` satisfies `bound`. `None` if only the server can compare them.
pub(crate) fn is_within(
    values: &[Bson],
    side: Side,
    bound: &KeyBound,
    comparator: KeyComparator,
) -> Option<bool> {
    Some(!Boundary::of(side, bound).is_tighter(Boundary::new(side, values, true), side, comparator)?)
}

impl<'a> KeyInterval<'a> {
    /// `None` if `range` is known to be empty.
    pub(crate) fn of(range: &'a KeyRange, comparator: KeyComparator) -> Option<Self> {
        let mut interval = Self::default();
        for (side, bounds) in [(Side::Start, &range.starts), (Side::End, &range.ends)] {
            for bound in bounds.iter().rev() {
                interval.narrow(side, Boundary::of(side, bound), comparator);
            }
        }
        if let (Some(start), Some(end)) = (interval.start, interval.end) {
            interval.common_prefix = &start.values[..comparator.count_equal_keys(start.values, end.values)];
            match start.compare(end, comparator) {
                Some(Ordering::Less) => {}
                Some(_) => return None,
                // The two may agree on one more key. The end's value of that key still bounds a scan.
                None => {
                    interval.end =
                        Some(Boundary::new(Side::End, &end.values[..=interval.common_prefix.len()], true));
                    interval.incomparable.push((Side::End, end));
                }
            }
        }
        Some(interval)
    }

    pub(crate) fn narrow(&mut self, side: Side, boundary: Boundary<'a>, comparator: KeyComparator) {
        let current = if side == Side::Start { &mut self.start } else { &mut self.end };
        match current.map_or(Some(true), |current| boundary.is_tighter(current, side, comparator)) {
            Some(true) => *current = Some(boundary),
            Some(false) => {}
            None => self.incomparable.push((side, boundary)),
        }
    }

    /// A superset of this interval that tests only the first `key_count` keys.
    pub(crate) fn widen_to_prefix(&self, key_count: usize) -> Self {
        let truncate = |side, boundary: Boundary<'a>| match boundary.values.split_at_checked(key_count) {
            Some((prefix, [_, ..])) => Boundary::new(side, prefix, true),
            _ => boundary,
        };
        Self {
            start: self.start.map(|start| truncate(Side::Start, start)),
            end: self.end.map(|end| truncate(Side::End, end)),
            incomparable: Vec::new(),
            common_prefix: &self.common_prefix[..key_count.min(self.common_prefix.len())],
        }
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.start.is_some() || self.end.is_some()
    }

    /// `start` and `end`, where present.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (Side, Boundary<'a>)> + use<'a> {
        let start = self.start.map(|start| (Side::Start, start));
        start.into_iter().chain(self.end.map(|end| (Side::End, end)))
    }

    /// The values of the start and the end.
    pub(crate) fn values(&self) -> impl Iterator<Item = &'a Bson> + use<'a> {
        self.endpoints().flat_map(|(_, boundary)| boundary.values)
    }

    /// Every bound that a row must be within.
    pub(crate) fn boundaries(&self) -> impl Iterator<Item = (Side, Boundary<'a>)> {
        self.endpoints().chain(self.incomparable.iter().copied())
    }

    /// The segments between `start` and `end`, in scan order.
    pub(crate) fn segments(&self) -> Vec<Segment<'a>> {
        let prefix_length = self.common_prefix.len();
        let from = |key| self.start?.get_value_bound(Side::Start, key);
        let to = |key| self.end?.get_value_bound(Side::End, key);
        let [start, end] =
            [self.start, self.end].map(|boundary| boundary.map_or(&[][..], |boundary| boundary.values));

        let mut segments = Vec::new();
        for key in (prefix_length + 1..start.len()).rev() {
            segments.push(Segment { equal: &start[..key], from: from(key), to: None });
        }
        let equal = self.common_prefix;
        segments.push(Segment { equal, from: from(prefix_length), to: to(prefix_length) });
        for key in prefix_length + 1..end.len() {
            segments.push(Segment { equal: &end[..key], from: None, to: to(key) });
        }
        segments
    }
}
