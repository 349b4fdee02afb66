//! Runs long reads in a task, which prefetches items and retries after transient errors.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::mpsc;

use crate::driver::retry::Backoff;
use crate::driver::row::Row;
use crate::error::{Error, Result};

/// Batches of rows, in order.
pub(crate) type Batches = BoxStream<'static, Result<Vec<Row>>>;

/// A scan, a feed, or a part of the live pages.
pub(crate) trait Producer: Send + 'static {
    type Item: Send + 'static;

    /// Does the next unit of work. After an error, another call retries the same unit.
    fn step(&mut self) -> impl Future<Output = Result<Step<Self::Item>>> + Send;
}

pub(crate) enum Step<T> {
    Item(T),
    /// The step produced no item.
    Pending,
    End,
}

/// Streams the items of `producer`, and then its error if it fails.
///
/// The task is never aborted, since a driver future must not be dropped in flight. It stops when it
/// finds the channel closed.
pub(crate) fn spawn<P: Producer>(producer: P) -> BoxStream<'static, Result<P::Item>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let end = stream::once(tokio::spawn(run(producer, sender))).filter_map(async |outcome| match outcome {
        Ok(outcome) => outcome.err().map(Err),
        Err(_) => Some(Err(Error::task_stopped())),
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(end).boxed()
}

/// The next step begins as soon as an item is sent, so the server never waits for the caller's task to be scheduled.
/// At most two items are buffered.
async fn run<P: Producer>(mut producer: P, sender: mpsc::Sender<P::Item>) -> Result<()> {
    while !sender.is_closed() {
        match step(&mut producer).await? {
            Step::Item(item) => _ = sender.send(item).await,
            Step::Pending => {}
            Step::End => break,
        }
    }
    Ok(())
}

/// Runs one step, with backoff after each transient error. This is the only such retry loop.
pub(crate) async fn step<P: Producer>(producer: &mut P) -> Result<Step<P::Item>> {
    let mut backoff = Backoff::default();
    loop {
        match producer.step().await {
            Err(error) => backoff.wait_after(error).await?,
            step => return step,
        }
    }
}
