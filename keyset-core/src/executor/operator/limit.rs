//! Skips rows on the client.

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::executor::row_stream::{RowBatch, RowStream, ScanContext, StopReason, count_rows};
use crate::executor::{AdaptiveScan, ScanOutput};
use crate::key::range::KeyBound;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::SkipMethod;
use crate::query::limits::ScanLimits;

pub(super) struct Limit<'s> {
    /// Its `skip` is the number of rows that are still to be dropped.
    limits: ScanLimits,
    method: SkipMethod,
    input: Option<AdaptiveScan<'s>>,
}

impl Limit<'_> {
    pub(super) fn new(limits: ScanLimits, method: SkipMethod) -> Self {
        Self { limits, method, input: None }
    }
}

impl<'s> RowStream<'s> for Limit<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let scan = &context.scan;
            let input = match (&mut self.input, self.method) {
                (Some(input), _) => input,
                (input, SkipMethod::DiscardRows) => input.insert(AdaptiveScan::nest(
                    context,
                    scan.clone(),
                    self.limits.including_skipped_rows(),
                )),
                (input, SkipMethod::SeekByKeys) => {
                    let keys = LogicalScan::new(scan.selection.keys_only(), scan.range.clone());
                    let limits = ScanLimits::first(1).with_skip(std::mem::take(&mut self.limits.skip));
                    let ScanOutput { rows, access_path } =
                        AdaptiveScan::nest(context, keys, limits).collect().await?;
                    let Some(first_row) = rows.first() else {
                        return Ok(RowBatch { rows, access_path, stop: Some(StopReason::Exhausted) });
                    };
                    let start = KeyBound::including(first_row.get_position(&scan.selection.spec)?);
                    // A nested scan would not normalize the rank of the new bound.
                    input.insert(AdaptiveScan::new(
                        context.reader.clone(),
                        scan.clone().with_start(start),
                        self.limits,
                    ))
                }
            };
            let mut batch = input.next_batch(context).await?;
            let dropped_count = self.limits.skip.min(count_rows(&batch.rows));
            self.limits.skip -= dropped_count;
            batch.rows.drain(..dropped_count as usize);
            Ok(batch)
        })
    }
}
