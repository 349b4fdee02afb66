//! Runs a second query whose failure shows that the input's rows cannot be trusted.

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, ReplanReason, RowBatch, RowStream, ScanContext, StopReason};
use crate::planner::physical::ValidationTiming;

pub(super) struct Validate<'s> {
    pub(super) input: BoxedStream<'s>,
    /// `None` once it has run.
    pub(super) validation: Option<BoxedStream<'s>>,
    pub(super) timing: ValidationTiming,
}

impl<'s> RowStream<'s> for Validate<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let sender = &context.reader.sender;
            let is_concurrent = self.timing == ValidationTiming::Concurrent;
            let next_batch = self.input.next_batch(context);
            if is_concurrent && sender.allows_concurrency() {
                let (batch, failure) =
                    sender.run_both(next_batch, run(self.validation.take(), context)).await?;
                return Ok(failure.map_or(batch, RowBatch::replan));
            }
            let batch = next_batch.await?;
            let is_due = match batch.stop {
                Some(StopReason::Replan(_)) => false,
                Some(StopReason::Exhausted | StopReason::Continue(_)) => true,
                Some(StopReason::LimitReached) | None => is_concurrent,
            };
            let failure = if is_due { run(self.validation.take(), context).await? } else { None };
            Ok(failure.map_or(batch, RowBatch::replan))
        })
    }
}

/// Reads `validation` to its end.
async fn run<'s>(
    validation: Option<BoxedStream<'s>>,
    context: &ScanContext<'s>,
) -> Result<Option<ReplanReason>> {
    let Some(mut validation) = validation else { return Ok(None) };
    loop {
        match validation.next_batch(context).await?.stop {
            None => {}
            Some(StopReason::Replan(reason)) => return Ok(Some(reason)),
            Some(_) => return Ok(None),
        }
    }
}
