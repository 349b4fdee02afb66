//! Reads a long scan as consecutive ranges of two batches each, so that the server works on several concurrently.
//!
//! The server reads a cursor on one thread, and spends most of that time fetching rows. Skipping index entries is several
//! times faster. So one task finds the end of each range and starts a reader for it, while the readers of the two previous
//! ranges are still running.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::range_reader::RangeReader;
use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::background::{self, Batches, Producer, Step};
use crate::executor::explain::explain_recorded;
use crate::executor::{AdaptiveScan, uniqueness};
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::planner::index_use::{can_skip_by_index, is_covered};
use crate::planner::logical::LogicalScan;
use crate::query::limits::ScanLimits;
use crate::token::identity::CollectionIdentity;

/// With smaller batches, the extra commands of a range cost more than prefetching gains.
const MIN_BATCH_SIZE: u32 = 1_000;

/// With larger batches, the prefetched ranges would take too much memory.
const MAX_BATCH_BYTES: usize = 2 << 20;

/// Produces the batches of each range as a stream, whose reader has already started.
struct Prefetcher {
    reader: CollectionReader<'static>,
    batch_size: u32,
    identity: CollectionIdentity,
    /// The reader of the whole scan, until it has returned its first batch.
    first_reader: Option<RangeReader>,
    /// The rows that no reader has been assigned.
    remaining: Option<LogicalScan>,
    /// The end of the first prefetched range, which the trial has found.
    first_end: Option<KeyTuple>,
}

/// The batches of `first_reader`, which reads `scan`. Prefetching starts after its first batch, if that is full and small.
pub(super) fn read(
    first_reader: RangeReader,
    reader: CollectionReader<'static>,
    scan: LogicalScan,
    batch_size: u32,
) -> Batches {
    let identity = first_reader.identity;
    // Each range opens a new cursor, so it must be able to detect that the collection has been replaced.
    if batch_size < MIN_BATCH_SIZE || !matches!(identity, CollectionIdentity::Uuid(_)) {
        return background::spawn(first_reader);
    }
    let first_reader = Some(first_reader);
    let prefetcher =
        Prefetcher { reader, batch_size, identity, first_reader, remaining: Some(scan), first_end: None };
    // A reader's error ends the scan, even if later ranges have been read.
    let batches = background::spawn(prefetcher).try_flatten().boxed();
    stream::try_unfold(batches, async |mut batches| Ok(batches.try_next().await?.map(|rows| (rows, batches))))
        .boxed()
}

impl Producer for Prefetcher {
    type Item = Batches;

    async fn step(&mut self) -> Result<Step<Batches>> {
        if let Some(first_reader) = &mut self.first_reader {
            let Step::Item(rows) = first_reader.step().await? else { return Ok(Step::End) };
            return Ok(Step::Item(self.start_prefetching(rows).await));
        }
        let Some(mut scan) = self.remaining.clone() else { return Ok(Step::End) };
        let mut end = self.first_end.take();
        if end.is_none() {
            end = match find_range_end(&self.reader, &scan, self.batch_size).await {
                Err(error) if error.is_transient() => return Err(error),
                // If a row causes the error, the reader returns the rows before it and then fails on it too.
                end => end.ok().flatten(),
            };
        }
        self.remaining = None;
        if let Some(end) = end {
            self.remaining.insert(scan.clone()).range.starts = vec![KeyBound::excluding(end.clone())];
            scan = scan.with_end(KeyBound::including(end));
        }
        Ok(Step::Item(background::spawn(RangeReader::new(
            self.reader.clone(),
            scan,
            self.batch_size,
            self.identity,
        ))))
    }
}

impl Prefetcher {
    /// A stream of the first batch, `rows`, and of all the others too if prefetching does not apply.
    async fn start_prefetching(&mut self, rows: Vec<Row>) -> Batches {
        let mut first_reader = self.first_reader.take().filter(|reader| !reader.is_finished());
        let is_full_and_small = rows.len() == self.batch_size as usize
            && rows.iter().map(Row::len).sum::<usize>() <= MAX_BATCH_BYTES;
        // After any error here, the first reader can still continue.
        if let (Some(scan), Some(last_row)) = (self.remaining.take(), rows.last())
            && first_reader.is_some()
            && is_full_and_small
            && let Ok(Some((remaining, first_end))) =
                run_trial(&self.reader, scan, last_row, self.batch_size).await
        {
            self.remaining = Some(remaining);
            self.first_end = Some(first_end);
            first_reader = None;
        }
        stream::iter([Ok(rows)]).chain(stream::iter(first_reader.map(background::spawn)).flatten()).boxed()
    }
}

/// The rest of `scan` after `last_row` and the end of its first range, if the index alone gives such ends. No listing shows
/// that an index is multikey, which would make each search sort all the rows. An `explain` does.
async fn run_trial(
    reader: &CollectionReader<'static>,
    scan: LogicalScan,
    last_row: &Row,
    batch_size: u32,
) -> Result<Option<(LogicalScan, KeyTuple)>> {
    let position = last_row.get_position(&scan.selection.spec)?;
    let remaining = scan.with_start(KeyBound::excluding(position.clone()));
    let mut recording_reader = reader.clone();
    recording_reader.sender.start_recording();
    let Some(end) = find_range_end(&recording_reader, &remaining, batch_size).await? else { return Ok(None) };
    uniqueness::check_position(reader, &remaining.selection, &position).await?;
    let cost = explain_recorded(&recording_reader.sender).await?;
    Ok((cost.docs_examined == 0 && !cost.sorted_in_memory).then_some((remaining, end)))
}

/// The last position of the first range of `scan`. `None` if that range should be all of it.
async fn find_range_end(
    reader: &CollectionReader<'_>,
    scan: &LogicalScan,
    batch_size: u32,
) -> Result<Option<KeyTuple>> {
    let selection = &*scan.selection;
    let catalog = reader.get_catalog().await?;
    // A covered query has no fetches to parallelize.
    if !can_skip_by_index(selection, &catalog) || is_covered(selection, &catalog) {
        return Ok(None);
    }
    // A range has one row less than two batches, so that its second reply is not full and closes the cursor.
    let limits =
        ScanLimits { is_skip_approximate: true, ..ScanLimits::first(1).with_skip(2 * batch_size - 2) };
    let keys = LogicalScan::new(selection.keys_only(), scan.range.clone());
    let rows = AdaptiveScan::new(reader.clone(), keys, limits).collect().await?.rows;
    rows.first().map(|row| row.get_position(&selection.spec)).transpose()
}
