//! Completes the sort of an input that is sorted by only the first keys.
//!
//! Rows that tie in those keys are a group. It reads one batch, in which every group but the last is complete, and sorts
//! those. A group that fills most of the batch is sorted by the server, and so are rows that the client cannot compare.
//! It always continues with the rest of the range, so a concurrent delete cannot end the scan early.

use std::cmp::Ordering;

use futures_util::future::BoxFuture;
use mongodb::bson::Bson;

use crate::bson::ordering::{are_equal, have_common_range};
use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, RowBatch, RowStream, ScanContext, StopReason};
use crate::executor::sort_buffer::{SortEntry, sort_entries};
use crate::executor::warnings;
use crate::key::interval;
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::planner::logical::LogicalScan;

/// A group that fills a smaller batch than this is not evidence of a missing index.
const MIN_ROWS_FOR_WARNING: usize = 25;

pub(super) struct IncrementalSort<'s> {
    pub(super) input: BoxedStream<'s>,
    pub(super) prefix_length: usize,
    pub(super) has_next_key_index: bool,
}

impl<'s> RowStream<'s> for IncrementalSort<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            // The size of one reply bounds the memory.
            let mut batch = self.input.next_batch(context).await?;
            while batch.rows.is_empty() && batch.stop.is_none() {
                batch = self.input.next_batch(context).await?;
            }
            if let Some(recorder) = &context.reader.sender.recorder {
                recorder.record_client_sort();
            }
            let is_exhausted = matches!(batch.stop, Some(StopReason::Exhausted));
            let (rows, scans) = self.sort_batch(&batch.rows, is_exhausted, context)?;
            Ok(RowBatch {
                rows,
                stop: Some(StopReason::Continue(scans)),
                access_path: Some("incremental sort"),
            })
        })
    }
}

impl IncrementalSort<'_> {
    /// The first rows of the range, and the scans that have the others.
    fn sort_batch(
        &self,
        rows: &[Row],
        is_exhausted: bool,
        context: &ScanContext,
    ) -> Result<(Vec<Row>, Vec<LogicalScan>)> {
        let comparator = context.get_comparator();
        let entries = rows.iter().map(|row| SortEntry::new(row, comparator)).collect::<Result<Vec<_>>>()?;
        let Some(last_entry) = entries.last() else { return Ok(Default::default()) };
        let last_group = last_entry.position.prefix(self.prefix_length)?;
        let is_in_last_group = |entry: &&SortEntry| {
            comparator.count_equal_keys(entry.position.values(), last_group.values()) == self.prefix_length
        };
        let incomplete_count =
            if is_exhausted { 0 } else { entries.iter().rev().take_while(is_in_last_group).count() };
        if incomplete_count == entries.len()
            && entries.len() >= MIN_ROWS_FOR_WARNING
            && self.needs_blocking_sort(&last_group)
        {
            warnings::warn_of_large_group(
                &context.reader.collection,
                comparator.spec,
                self.prefix_length,
                entries.len(),
            );
        }

        let complete = &entries[..entries.len() - incomplete_count];
        let precedes_last_group = complete
            .last()
            .is_none_or(|entry| comparator.compare(entry.position.values(), last_group.values()).is_some());
        let sorted = if precedes_last_group { sort_within_range(complete, context) } else { None };
        let Some(sorted) = sorted else {
            return Ok((Vec::new(), self.plan_server_sort(&entries, is_exhausted, context)?));
        };
        let scans = if is_exhausted {
            Vec::new()
        } else if 2 * incomplete_count > entries.len() {
            vec![self.plan_group(&last_group, context), advance_to(KeyBound::excluding(last_group), context)]
        } else {
            vec![advance_to(KeyBound::including(last_group), context)]
        };
        Ok((sorted, scans))
    }

    /// Otherwise the group's keys become equalities, which may lead to an index on the later keys. That is worth trying
    /// for nulls, which are often many.
    fn needs_blocking_sort(&self, group: &KeyTuple) -> bool {
        !self.has_next_key_index && group.values().last() != Some(&Bson::Null)
    }

    fn plan_group(&self, group: &KeyTuple, context: &ScanContext) -> LogicalScan {
        let scan = context.scan.clone().with_point(group);
        if self.needs_blocking_sort(group) { scan.into_indivisible() } else { scan.with_equalities(group) }
    }

    /// A scan of the groups that were read, as far as one index range has them, and a scan of the rest.
    fn plan_server_sort(
        &self,
        entries: &[SortEntry],
        is_exhausted: bool,
        context: &ScanContext,
    ) -> Result<Vec<LogicalScan>> {
        let first_group = entries[0].position.prefix(self.prefix_length)?;
        let last_values = entries[entries.len() - 1].position.values();
        let key_index = context.get_comparator().count_equal_keys(first_group.values(), last_values);
        let is_in_one_range = |entry: &&SortEntry| {
            first_group.values().get(key_index).is_none_or(|first| {
                let value = &entry.position.values()[key_index];
                have_common_range(first, value) || are_equal(first, value)
            })
        };
        let count = entries.iter().take_while(is_in_one_range).count().max(1);
        let end = KeyBound::including(entries[count - 1].position.prefix(self.prefix_length)?);
        let groups = advance_to(KeyBound::including(first_group), context).with_end(end.clone());
        let mut scans = vec![groups.into_indivisible()];
        if !is_exhausted || count < entries.len() {
            scans.push(advance_to(end.complement(), context));
        }
        Ok(scans)
    }
}

/// The rows of `entries` that are in the scan's range, in order. `None` if the client cannot compare them.
fn sort_within_range(entries: &[SortEntry], context: &ScanContext) -> Option<Vec<Row>> {
    let comparator = context.get_comparator();
    let mut in_range = Vec::with_capacity(entries.len());
    for entry in entries {
        let mut is_in_range = true;
        for (side, bound) in context.scan.range.get_sided_bounds() {
            is_in_range &= interval::is_within(entry.position.values(), side, bound, comparator)?;
        }
        if is_in_range {
            in_range.push(entry.clone());
        }
    }
    sort_entries(&in_range, comparator)
}

/// The rest of the scan from `start`, which is at the group of a row that was read. It drops the earlier starts that this
/// implies, so that a long scan does not accumulate them.
fn advance_to(start: KeyBound, context: &ScanContext) -> LogicalScan {
    let mut scan = context.scan.clone();
    let comparator = context.get_comparator();
    // The input has enforced each start at a group, which the client may be unable to compare under a collation.
    let key_count = start.position.values().len();
    let starts = scan.range.starts.extract_if(.., |earlier| earlier.position.values().len() <= key_count);
    let implied: Vec<_> = starts.chain([start.clone()]).collect();
    scan.range.starts.retain(|earlier| {
        let mut orders = implied
            .iter()
            .map(|later| comparator.compare(earlier.position.values(), later.position.values()));
        !orders.any(|order| order == Some(Ordering::Less))
    });
    scan.with_start(start)
}
