//! Compares key tuples. A result is `None` where only the server can compare the values.

use std::cmp::Ordering;

use mongodb::bson::Bson;

use crate::bson::ordering::{compare, find_first_difference};
use crate::order::key::Placement;
use crate::order::spec::{Direction, OrderSpec};

/// Compares the key tuples of one order, in one scan direction.
#[derive(Clone, Copy)]
pub(crate) struct KeyComparator<'a> {
    pub(crate) spec: &'a OrderSpec,
    pub(crate) direction: Direction,
    /// Text may follow a collation, which only the server can apply.
    pub(crate) collated: bool,
}

impl KeyComparator<'_> {
    /// Compares `a` with `b` in scan order, over the keys that both have.
    pub(crate) fn compare(&self, a: &[Bson], b: &[Bson]) -> Option<Ordering> {
        self.compare_from(0, a, b)
    }

    /// Like [`compare`](Self::compare), but ignores the keys before the index `first_key`.
    pub(crate) fn compare_from(&self, first_key: usize, a: &[Bson], b: &[Bson]) -> Option<Ordering> {
        let keys = self.spec.keys.iter().zip(a.iter().zip(b)).skip(first_key);
        find_first_difference(keys.map(|(key, (a, b))| {
            let ordering = match compare(a, b, self.collated) {
                native if key.is_native() || native == Some(Ordering::Equal) => native?,
                native => {
                    let a_partition = find_partition(&key.placement, a, self.collated)?;
                    let b_partition = find_partition(&key.placement, b, self.collated)?;
                    if a_partition == b_partition { native? } else { a_partition.cmp(&b_partition) }
                }
            };
            Some(if key.ascends(self.direction) { ordering } else { ordering.reverse() })
        }))
    }

    /// The number of leading keys that are known to be equal.
    pub(crate) fn count_equal_keys(&self, a: &[Bson], b: &[Bson]) -> usize {
        a.iter().zip(b).take_while(|(a, b)| compare(a, b, self.collated) == Some(Ordering::Equal)).count()
    }

    /// False only if `a` and `b` are known to differ in a key that both have.
    pub(crate) fn may_equal(&self, a: &[Bson], b: &[Bson]) -> bool {
        a.iter().zip(b).all(|(a, b)| compare(a, b, self.collated).is_none_or(Ordering::is_eq))
    }
}

/// The index of the value partition that contains `value`.
pub(crate) fn find_partition(placement: &Placement, value: &Bson, collated: bool) -> Option<usize> {
    let (listed, first_partition) = placement.listed();
    let mut orderings = listed.iter().map(|listed| compare(listed, value, collated));
    match orderings.clone().position(|ordering| ordering == Some(Ordering::Equal)) {
        Some(index) => Some(first_partition + index),
        None => orderings.all(|ordering| ordering.is_some()).then(|| placement.get_unlisted_partition()),
    }
}
