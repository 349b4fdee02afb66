//! Tests rows against the scan's range, where the command may return a superset of it.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use crate::catalog::FeatureLevel;
use crate::driver::Persistence;
use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, ReplanReason, RowBatch, RowStream, ScanContext};
use crate::key::interval::{self};
use crate::key::range::{KeyBound, Side};
use crate::order::spec::OrderSpec;
use crate::planner::physical::{LOSSY_BOUND_EXTRA_ROWS, RecheckCause};

pub(super) struct Recheck<'s> {
    input: BoxedStream<'s>,
    cause: RecheckCause,
    /// How many more rows outside the range may be dropped. One more than that needs a new plan.
    remaining_drops: u32,
    has_seen_row: bool,
}

impl<'s> Recheck<'s> {
    pub(super) fn new(input: BoxedStream<'s>, cause: RecheckCause) -> Self {
        let remaining_drops = if cause == RecheckCause::LossyBound { LOSSY_BOUND_EXTRA_ROWS } else { 0 };
        Self { input, cause, remaining_drops, has_seen_row: false }
    }

    /// Whether `row` is in the range. `None` if only the server can tell.
    fn is_in_range(&self, row: &Row, is_last: bool, context: &ScanContext) -> Result<Option<bool>> {
        let spec = &*context.scan.selection.spec;
        for (side, bound) in context.scan.range.get_sided_bounds() {
            if self.is_enforced(row, is_last, side, bound, spec) {
                continue;
            }
            let is_within = if bound.position.matches_row(spec, row.raw()) {
                Some(bound.inclusive)
            } else {
                interval::is_within(row.get_position(spec)?.values(), side, bound, context.get_comparator())
            };
            if is_within != Some(true) {
                return Ok(is_within);
            }
        }
        Ok(Some(true))
    }

    /// Whether `row` is known to satisfy `bound` without a comparison, which may be impossible under a collation.
    fn is_enforced(&self, row: &Row, is_last: bool, side: Side, bound: &KeyBound, spec: &OrderSpec) -> bool {
        match (self.cause, side) {
            // The rows are sorted, so the first and the last show whether the server has applied the bounds.
            (RecheckCause::IgnoredSeek | RecheckCause::InexactSeek, Side::Start) => self.has_seen_row,
            (RecheckCause::IgnoredSeek | RecheckCause::InexactSeek, Side::End) => !is_last,
            (RecheckCause::LossyBound, _) if bound.position.matches_first_key(spec, row.raw()) => false,
            (RecheckCause::LossyBound | RecheckCause::Negation, _) => {
                bound.position.has_types_of(spec, row.raw())
            }
        }
    }

    /// Removes the rows outside the range. On failure, it says whether the row that caused it is provably outside.
    fn filter_rows(&mut self, rows: &mut Vec<Row>, context: &ScanContext) -> Result<Result<(), bool>> {
        let mut index = 0;
        while let Some(row) = rows.get(index) {
            match self.is_in_range(row, index + 1 == rows.len(), context)? {
                Some(true) => index += 1,
                Some(false) if self.remaining_drops > 0 => {
                    self.remaining_drops -= 1;
                    rows.remove(index);
                }
                is_in_range => return Ok(Err(is_in_range.is_some())),
            }
            self.has_seen_row = true;
        }
        Ok(Ok(()))
    }
}

impl<'s> RowStream<'s> for Recheck<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let mut batch = self.input.next_batch(context).await?;
            let Err(is_outside) = self.filter_rows(&mut batch.rows, context)? else { return Ok(batch) };
            // If the hinted index is still the one that was planned for, then this server ignores `min` and `max`.
            if is_outside
                && self.cause == RecheckCause::IgnoredSeek
                && let Ok(listed) = context.reader.get_catalog_listed_after(Instant::now()).await
                && Arc::ptr_eq(&context.catalog, &listed)
            {
                return Ok(RowBatch::replan(ReplanReason::CapabilityRejected(
                    FeatureLevel::Seeks,
                    Persistence::Permanent,
                )));
            }
            Ok(RowBatch::replan(ReplanReason::RecheckFailed(self.cause)))
        })
    }
}
