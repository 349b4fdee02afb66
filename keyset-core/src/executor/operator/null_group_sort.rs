//! Restores the order of rows that the server has merged after fetching them.
//!
//! Such a merge puts a missing key before a null one, although the index and the sort treat them as equal. The error is
//! confined to a *null group*: rows that tie in their first keys and are null or missing in the next. A complete group is
//! sorted here. One that the reply truncates gets a scan of its own, which sorts by the later keys alone.

use std::cmp::Ordering;
use std::ops::Range;

use futures_util::future::BoxFuture;
use mongodb::bson::RawBsonRef;

use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, ReplanReason, RowBatch, RowStream, ScanContext, StopReason};
use crate::executor::sort_buffer::{SortEntry, sort_entries};
use crate::executor::uniqueness;
use crate::key::comparator::KeyComparator;
use crate::key::row_fields::{get_stored_key, has_common_keys};
use crate::key::tuple::KeyTuple;

pub(super) struct NullGroupSort<'s> {
    input: BoxedStream<'s>,
    /// The indexes of the keys that can be misordered.
    keys: Range<usize>,
    /// The next row is the first after a `skip` on the server.
    follows_skip: bool,
    /// The rows from the start of a group that is not complete yet.
    buffered_rows: Vec<Row>,
    last_returned_row: Option<Row>,
}

/// A group that could not be sorted.
struct UnsortedGroup {
    /// The index of its first row in the batch.
    start_index: usize,
    /// Its keys, the last of which is null.
    key: KeyTuple,
    /// Under a collation, rows from `start_index` on may belong to earlier groups.
    includes_earlier_rows: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Absence {
    Null,
    Missing,
}

impl<'s> RowStream<'s> for NullGroupSort<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let mut batch = self.input.next_batch(context).await?;
            if matches!(batch.stop, Some(StopReason::Replan(_))) {
                return Ok(batch);
            }
            let comparator = context.get_comparator();
            batch.rows.splice(..0, self.buffered_rows.drain(..));
            if let Some(first_row) = batch.rows.first()
                && std::mem::take(&mut self.follows_skip)
                && !self.find_absences(first_row, comparator)?.is_empty()
            {
                return Ok(RowBatch::replan(ReplanReason::SkipUnresolved));
            }
            let is_exhausted = matches!(batch.stop, Some(StopReason::Exhausted));
            let unsorted = self.sort_groups(&mut batch.rows, is_exhausted, comparator)?;
            if let Some(group) = &unsorted {
                self.buffered_rows = batch.rows.split_off(group.start_index);
            }
            self.last_returned_row = batch.rows.last().cloned().or(self.last_returned_row.take());
            // While batches make progress, the next one may complete the group.
            if let Some(group) = unsorted
                && (batch.stop.is_some() || batch.rows.is_empty())
            {
                if let Some(last_row) = &self.last_returned_row {
                    let ScanContext { reader, scan, .. } = context;
                    uniqueness::check_boundary(reader, &scan.selection, last_row, &self.buffered_rows[0])
                        .await?;
                }
                let scans = context.scan.split_at_group(&group.key, group.includes_earlier_rows);
                batch.stop = Some(StopReason::Continue(scans));
            }
            Ok(batch)
        })
    }
}

impl<'s> NullGroupSort<'s> {
    pub(super) fn new(input: BoxedStream<'s>, keys: Range<usize>, follows_skip: bool) -> Self {
        Self { input, keys, follows_skip, buffered_rows: Vec::new(), last_returned_row: None }
    }

    /// Sorts each null group of `rows` in place, and stops at the first for which that is not possible.
    fn sort_groups(
        &self,
        rows: &mut [Row],
        is_exhausted: bool,
        comparator: KeyComparator,
    ) -> Result<Option<UnsortedGroup>> {
        let mut start_index = 0;
        while let Some(row) = rows.get(start_index) {
            let Some(key_count) = self.find_misordered_group(row, comparator)? else {
                start_index += 1;
                continue;
            };
            // Under a collation these may be several groups, whose keys only the server can distinguish.
            let mut group = vec![SortEntry::new(row, comparator)?];
            for row in &rows[start_index + 1..] {
                let entry = SortEntry::new(row, comparator)?;
                if !comparator.may_equal(&group[0].position.values()[..key_count], entry.position.values()) {
                    break;
                }
                group.push(entry);
            }
            let end_index = start_index + group.len();
            let mut unsorted_index = None;
            if end_index == rows.len() && !is_exhausted {
                unsorted_index = Some(group.len() - 1);
            } else if let Some(sorted) = sort_entries(&group, comparator) {
                rows[start_index..end_index].clone_from_slice(&sorted);
            } else {
                unsorted_index = self.find_inversion(&group, key_count, comparator)?;
            }
            if let Some(index) = unsorted_index {
                let key = group[index].position.prefix(key_count)?;
                let includes_earlier_rows =
                    comparator.count_equal_keys(group[0].position.values(), key.values()) < key_count;
                return Ok(Some(UnsortedGroup { start_index, key, includes_earlier_rows }));
            }
            start_index = end_index;
        }
        Ok(None)
    }

    /// The number of keys of the outermost null group of `row`, if the merge may have returned the row too early.
    ///
    /// The merge only treats missing as lower than null. So a row is in position if each of its absent keys is an explicit
    /// null in ascending order: no row that belongs before it can have been delayed.
    fn find_misordered_group(&self, row: &Row, comparator: KeyComparator) -> Result<Option<usize>> {
        if has_common_keys(comparator.spec, row.raw(), |_, _| true) {
            return Ok(None);
        }
        let absences = self.find_absences(row, comparator)?;
        let is_in_position = absences.iter().all(|&(index, absence)| {
            absence == Absence::Null && comparator.spec.keys[index].ascends(comparator.direction)
        });
        Ok(if is_in_position { None } else { Some(absences[0].0 + 1) })
    }

    /// The index of the first entry of `group` that may belong before its predecessor.
    fn find_inversion(
        &self,
        group: &[SortEntry],
        key_count: usize,
        comparator: KeyComparator,
    ) -> Result<Option<usize>> {
        for (index, [a, b]) in group.array_windows().enumerate() {
            let is_ordered = match comparator.compare(a.position.values(), b.position.values()) {
                Some(order) => order.is_le(),
                // Either the merge compared them correctly, or they are in order whether or not they share a group.
                None => {
                    self.find_absences(&a.row, comparator)? == self.find_absences(&b.row, comparator)?
                        || comparator.compare_from(key_count, a.position.values(), b.position.values())
                            == Some(Ordering::Less)
                }
            };
            if !is_ordered {
                return Ok(Some(index + 1));
            }
        }
        Ok(None)
    }

    /// The index of each key that is null or missing in `row`.
    fn find_absences(&self, row: &Row, comparator: KeyComparator) -> Result<Vec<(usize, Absence)>> {
        let mut absences = Vec::new();
        for index in self.keys.clone() {
            match get_stored_key(row.raw(), &comparator.spec.keys[index].path)? {
                None => absences.push((index, Absence::Missing)),
                Some(RawBsonRef::Null) => absences.push((index, Absence::Null)),
                Some(_) => {}
            }
        }
        Ok(absences)
    }
}
