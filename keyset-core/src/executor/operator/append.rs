//! Continues with the end of the range that the input's command cannot reach.

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, RowBatch, RowStream, ScanContext, StopReason};
use crate::planner::logical::LogicalScan;

pub(super) struct Append<'s> {
    pub(super) input: BoxedStream<'s>,
    pub(super) remainder: LogicalScan,
}

impl<'s> RowStream<'s> for Append<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let mut batch = self.input.next_batch(context).await?;
            if matches!(batch.stop, Some(StopReason::Exhausted)) && !self.remainder.is_undecodable_point() {
                batch.stop = Some(StopReason::Continue(vec![self.remainder.clone()]));
            }
            Ok(batch)
        })
    }
}
