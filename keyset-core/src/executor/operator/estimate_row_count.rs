//! Gets the size of the collection for a plan that depends on it.

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::executor::row_stream::{ReplanReason, RowBatch, RowStream, ScanContext};

pub(super) struct EstimateRowCount;

impl<'s> RowStream<'s> for EstimateRowCount {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let reader = &context.reader;
            let row_count = reader.sender.deadline.run(reader.collection.clone().get_row_count()).await?;
            Ok(RowBatch::replan(ReplanReason::RowCountEstimated(row_count)))
        })
    }
}
