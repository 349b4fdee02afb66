//! Sorts rows on the client, where their keys can be compared without the server.

use std::cmp::Ordering;

use crate::driver::row::Row;
use crate::error::Result;
use crate::key::comparator::KeyComparator;
use crate::key::tuple::KeyTuple;

/// A row and its keys.
#[derive(Clone)]
pub(super) struct SortEntry {
    pub(super) position: KeyTuple,
    pub(super) row: Row,
}

impl SortEntry {
    pub(super) fn new(row: &Row, comparator: KeyComparator) -> Result<Self> {
        Ok(Self { position: row.get_position(comparator.spec)?, row: row.clone() })
    }
}

/// The rows of `entries` in order. `None` if two of them cannot be compared. It is an insertion sort, because the
/// comparison is partial and the entries are nearly sorted.
pub(super) fn sort_entries(entries: &[SortEntry], comparator: KeyComparator) -> Option<Vec<Row>> {
    let mut sorted: Vec<&SortEntry> = Vec::with_capacity(entries.len());
    for entry in entries {
        let mut is_comparable = true;
        let mut precedes_entry = |other: &&SortEntry| {
            let order = comparator.compare(other.position.values(), entry.position.values());
            is_comparable &= order.is_some();
            order.is_some_and(Ordering::is_le)
        };
        let index = if sorted.last().is_none_or(&mut precedes_entry) {
            sorted.len()
        } else {
            sorted.partition_point(precedes_entry)
        };
        if !is_comparable {
            return None;
        }
        sorted.insert(index, entry);
    }
    Some(sorted.into_iter().map(|entry| entry.row.clone()).collect())
}
