//! Finds the split points that divide a range into parts of about equal size.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::part::{PartClaims, PartSource};
use crate::driver::metadata;
use crate::driver::replies::Replies;
use crate::error::Result;
use crate::executor::{Executor, background, count_rows};
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::planner::aggregation;
use crate::planner::index_use::can_skip_by_index;
use crate::planner::logical::LogicalScan;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// With this many sampled rows a part, a part's size varies by about 5%.
const SAMPLE_ROWS_PER_PART: u32 = 400;

/// `$sample` reads every row unless the collection has this many times the sample's size.
const ROWS_PER_SAMPLED_ROW: u32 = 20;

/// Each split point found by index costs a command, which sorts all the rows if the index is multikey.
const MAX_PARTS_BY_INDEX: u32 = 16;

/// The parts of `range`, in order.
pub(super) async fn split(
    executor: &Executor<'_>,
    selection: &Selection,
    mut range: KeyRange,
    parts: u32,
    source: &PartSource,
) -> Result<Vec<PartClaims>> {
    // Any split points give parts that cover the whole order, so they need not come from a snapshot.
    let split_points = find_split_points(&executor.reset(), selection, &range, parts).await?;
    let snapshot_time = executor.fix_snapshot().await?.snapshot_time();
    let first = find_tightest_start(executor, selection, &range).await?;
    let starts =
        std::iter::once(first).chain(split_points.iter().cloned().map(KeyBound::excluding).map(Some));
    let ends = split_points.iter().cloned().map(Some).chain([range.ends.pop().map(|end| end.position)]);
    let part = |(start, end_inclusive)| PartClaims {
        order: selection.spec.fingerprint,
        direction: range.direction,
        snapshot_time,
        start,
        end_inclusive,
        source: source.clone(),
    };
    Ok(starts.zip(ends).map(part).collect())
}

/// A part has one start bound. Under a collation, only a query can find the tightest of several.
async fn find_tightest_start(
    executor: &Executor<'_>,
    selection: &Selection,
    range: &KeyRange,
) -> Result<Option<KeyBound>> {
    let mut starts = range.starts.iter().rev();
    let Some(mut tightest) = starts.next() else { return Ok(None) };
    for start in starts {
        let between =
            KeyRange::unbounded(range.direction).with_start(tightest.clone()).with_end(start.complement());
        if executor.find_any_row(selection, between).await?.is_some() {
            tightest = start;
        }
    }
    Ok(Some(tightest.clone()))
}

/// The last position of each part but the last.
async fn find_split_points(
    executor: &Executor<'static>,
    selection: &Selection,
    range: &KeyRange,
    parts: u32,
) -> Result<Vec<KeyTuple>> {
    if parts == 1 {
        return Ok(Vec::new());
    }
    let source = executor.collections.get_first();
    let sample_size = parts * SAMPLE_ROWS_PER_PART;
    if parts <= MAX_PARTS_BY_INDEX
        && !executor.is_union()
        && can_skip_by_index(selection, &*source.catalog.get().await?)
    {
        // Where a sample would read every row, skipping index entries is much faster.
        let is_whole_collection = selection.filter.is_empty() && !range.is_bounded();
        let rows = if is_whole_collection {
            metadata::estimate_row_count(&source.collection)
                .await?
                .filter(|rows| *rows <= (sample_size * ROWS_PER_SAMPLED_ROW) as usize)
        } else {
            usize::try_from(executor.count_rows(selection, range.clone(), None).await?).ok()
        };
        if let Some(rows) = rows {
            return find_split_points_by_index(executor, selection, range, rows, parts).await;
        }
    }
    let sample = sample_positions(executor, selection, range, parts).await?;
    let mut split_points: Vec<_> =
        get_part_ends(sample.len(), parts).map(|end| sample[end - 1].clone()).collect();
    split_points.dedup();
    Ok(split_points)
}

/// The number of rows before each split point, out of `row_count`. No part is empty.
fn get_part_ends(row_count: usize, parts: u32) -> impl Iterator<Item = usize> {
    let parts = row_count.min(parts as usize);
    (1..parts).map(move |part| part * row_count / parts)
}

async fn find_split_points_by_index(
    executor: &Executor<'_>,
    selection: &Selection,
    range: &KeyRange,
    row_count: usize,
    parts: u32,
) -> Result<Vec<KeyTuple>> {
    let keys = selection.keys_only();
    let mut split_points = Vec::<KeyTuple>::new();
    let mut skipped_count = 0;
    for end in get_part_ends(row_count, parts) {
        let rest = range.clone().with_start(split_points.last().cloned().map(KeyBound::excluding));
        let skip = u32::try_from(end - skipped_count - 1).unwrap_or(u32::MAX / 2);
        let limits = ScanLimits { is_skip_approximate: true, ..ScanLimits::first(1).with_skip(skip) };
        let Some(row) = executor.read_rows(&keys, rest, limits).await?.pop() else { break };
        // Keys that a token cannot store are not a valid split point.
        if let Ok(split_point) = row.get_position_for_token(&selection.spec) {
            split_points.push(split_point);
            skipped_count = end;
        }
    }
    Ok(split_points)
}

/// Evenly spaced positions of a random sample. The whole of a large sample would take too much memory.
async fn sample_positions(
    executor: &Executor<'static>,
    selection: &Selection,
    range: &KeyRange,
    parts: u32,
) -> Result<Vec<KeyTuple>> {
    let spec = &selection.spec;
    let mut inputs = Vec::new();
    let sizes = allocate_sample_sizes(executor, selection, parts * SAMPLE_ROWS_PER_PART).await?;
    for (reader, size) in executor.get_readers().zip(sizes) {
        let catalog = reader.collection.catalog.refresh().await?;
        let command = aggregation::write_sample(selection, range, size, &catalog)?;
        let replies = reader.send(command).await?;
        let next =
            async |mut replies: Replies<'static>| Ok(replies.rows().await?.map(|rows| (rows, replies)));
        inputs.push(stream::try_unfold(replies, next).boxed());
    }
    let mut replies = match inputs.len() {
        1 => inputs.remove(0),
        _ => background::spawn((
            executor.start_merge(&LogicalScan::new(selection.clone(), range.clone()), inputs).await?,
            usize::MAX,
        )),
    };
    let max_positions = (32 * parts as usize).max(8_192);
    let mut kept = Vec::new();
    let mut row_count = 0_usize;
    let mut spacing = 1;
    while let Some(rows) = replies.try_next().await? {
        for row in rows {
            row_count += 1;
            if row_count.is_multiple_of(spacing) {
                // Keys that a token cannot store are not a valid split point.
                kept.extend(row.get_position_for_token(spec).ok().map(|keys| keys.in_collection(None)));
            }
            if kept.len() == max_positions {
                kept = kept.into_iter().skip(1).step_by(2).collect();
                spacing *= 2;
            }
        }
    }
    Ok(kept)
}

/// Divides `sample_size` among the collections, in proportion to their numbers of matching rows.
async fn allocate_sample_sizes(
    executor: &Executor<'_>,
    selection: &Selection,
    sample_size: u32,
) -> Result<Vec<u32>> {
    if !executor.is_union() {
        return Ok(vec![sample_size]);
    }
    let mut rows = Vec::new();
    for reader in executor.get_readers() {
        let row_count = if selection.filter.is_empty() {
            metadata::estimate_row_count(&reader.collection.collection).await?
        } else {
            // A filtered sample reads every match too.
            let range = KeyRange::unbounded(selection.display_direction);
            count_rows(reader, selection, range, None).await?.try_into().ok()
        };
        rows.push(row_count.unwrap_or(sample_size as usize));
    }
    let total = rows.iter().sum::<usize>().max(1);
    let get_size =
        |rows: usize| u32::try_from(rows * sample_size as usize / total).unwrap_or(sample_size).max(1);
    Ok(rows.into_iter().map(get_size).collect())
}
