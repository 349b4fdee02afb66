//! Turns the one document of a `$facet` join into its rows' keys. `page::join` reads the other facet from the same reply.

use futures_util::future::BoxFuture;

use crate::error::{Error, Result};
use crate::executor::row_stream::{BoxedStream, RowBatch, RowStream, ScanContext, StopReason, count_rows};
use crate::planner::join::KEYS_FIELD;

pub(super) struct UnnestFacet<'s> {
    pub(super) input: BoxedStream<'s>,
    pub(super) remaining_limit: Option<u32>,
}

impl<'s> RowStream<'s> for UnnestFacet<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let mut batch = self.input.next_batch(context).await?;
            if let Some(facets) = batch.rows.pop() {
                batch.rows = facets.get_nested_rows(KEYS_FIELD).ok_or_else(|| Error::bad_reply("join"))?;
            }
            self.remaining_limit =
                self.remaining_limit.map(|limit| limit.saturating_sub(count_rows(&batch.rows)));
            if matches!(batch.stop, Some(StopReason::Exhausted)) {
                batch.stop = Some(StopReason::from_remaining_limit(self.remaining_limit));
            }
            Ok(batch)
        })
    }
}
