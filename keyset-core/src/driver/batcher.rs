//! Runs many pages concurrently, and sends their commands as one.
//!
//! Each page is an ordinary one, whose sender submits its commands to a queue. Once every unfinished page is waiting,
//! the batch is sent, and each page gets its own result set. So all the pages together take as many round trips as the
//! slowest would alone. The pages and the batcher are all polled by one request.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, join, join_all};
use futures_util::{StreamExt, stream};
use mongodb::bson::RawBsonRef;
use tokio::sync::{mpsc, oneshot};

use super::row::Row;
use super::{CollectionHandle, CommandSender};
use crate::error::{Error, Result, code};
use crate::planner::batch::{self as combined, COMMAND, ROW};
use crate::planner::command::Command;

/// How many commands that cannot be combined are in flight at once. A pool has ten connections by default.
const MAX_IN_FLIGHT: usize = 8;

/// Where one page submits its commands.
#[derive(Clone)]
pub(super) struct BatchQueue {
    page_index: usize,
    events: mpsc::UnboundedSender<Event>,
}

enum Event {
    Submitted(usize, Box<Request>),
    PageFinished,
}

struct Request {
    source: Arc<CollectionHandle>,
    command: Command,
    response: oneshot::Sender<Result<Vec<Row>>>,
}

impl BatchQueue {
    pub(super) async fn submit(&self, source: Arc<CollectionHandle>, command: Command) -> Result<Vec<Row>> {
        let (response, rows) = oneshot::channel();
        // If the batcher is gone, `response` is dropped, and that is the error below.
        _ = self
            .events
            .send(Event::Submitted(self.page_index, Box::new(Request { source, command, response })));
        rows.await.map_err(|_| Error::task_stopped())?
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CommandBatcher<'a, 's> {
    pub(crate) sender: &'a CommandSender<'s>,
    /// The pages differ in the value of this field.
    pub(crate) field: &'a str,
    /// A page may succeed although one of its commands fails.
    pub(crate) can_recover: bool,
}

impl<'a, 's> CommandBatcher<'a, 's> {
    /// Calls `read_page` for each of `inputs`, with a sender whose commands are batched.
    pub(crate) async fn run<I, T>(
        self,
        inputs: Vec<I>,
        read_page: impl Fn(I, CommandSender<'s>) -> BoxFuture<'s, T>,
    ) -> Vec<T> {
        let (events, receiver) = mpsc::unbounded_channel();
        let batches = self.send_batches(receiver, inputs.len());
        let mut pages = Vec::with_capacity(inputs.len());
        for (page_index, input) in inputs.into_iter().enumerate() {
            let mut sender = self.sender.clone();
            sender.batch_queue = Some(BatchQueue { page_index, events: events.clone() });
            let (page, events) = (read_page(input, sender), &events);
            pages.push(async move {
                let outcome = page.await;
                _ = events.send(Event::PageFinished);
                outcome
            });
        }
        join(join_all(pages), batches).await.0
    }

    async fn send_batches(self, mut events: mpsc::UnboundedReceiver<Event>, mut unfinished_count: usize) {
        let (mut batch, mut waiting_pages) = (Vec::new(), HashSet::new());
        while unfinished_count > 0 {
            match events.recv().await {
                Some(Event::Submitted(page_index, request)) => {
                    waiting_pages.insert(page_index);
                    batch.push(*request);
                }
                Some(Event::PageFinished) | None => unfinished_count -= 1,
            }
            if waiting_pages.len() == unfinished_count && events.is_empty() {
                waiting_pages.clear();
                self.send_batch(std::mem::take(&mut batch)).await;
            }
        }
    }

    async fn send_batch(self, batch: Vec<Request>) {
        let (mut groups, mut sends) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for request in batch {
            match combined::get_batch_key(&request.command) {
                // A transaction rejects `$unionWith`, and a session does not report whether it is in one.
                Some(batch_key) if !self.sender.is_in_user_session() => {
                    groups.entry((Arc::as_ptr(&request.source).addr(), batch_key)).or_default().push(request);
                }
                _ => sends.push(self.send_group(vec![request])),
            }
        }
        sends.extend(groups.into_values().map(|group| self.send_group(group)));
        send_concurrently(sends).await;
    }

    /// Sends `requests`, which can be combined, and responds to each.
    fn send_group(self, mut requests: Vec<Request>) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if requests.len() > 1 {
                match self.send_combined(&requests).await {
                    Ok(result_sets) => {
                        for (request, rows) in requests.into_iter().zip(result_sets) {
                            _ = request.response.send(Ok(rows));
                        }
                        return;
                    }
                    Err(error) if error.is_transient() || error.code() == Some(code::MAX_TIME_EXPIRED) => {
                        return fail_all(requests, &error);
                    }
                    // Only the combined command may be at fault: it is too large, or the server lacks a stage.
                    Err(_) => {}
                }
            }
            let Request { source, command, response } = requests.swap_remove(0);
            let outcome = self.sender.read_all(&source, command).await;
            match &outcome {
                // The whole read has failed, so the other commands are not sent.
                Err(error) if !self.can_recover => fail_all(requests, error),
                _ => {
                    let sends = requests.into_iter().map(|request| self.send_group(vec![request]));
                    send_concurrently(sends.collect()).await;
                }
            }
            _ = response.send(outcome);
        })
    }

    /// The result set of each of `requests`, from one command.
    async fn send_combined(self, requests: &[Request]) -> Result<Vec<Vec<Row>>> {
        let source = &requests[0].source;
        let commands = requests.iter().map(|request| request.command.clone());
        let command = combined::combine_commands(source.collection.name(), self.field, commands)?;
        let mut result_sets = vec![Vec::new(); requests.len()];
        for labelled in self.sender.read_all(source, command).await? {
            let get_field = |name| labelled.raw().get(name).ok().flatten();
            let index =
                get_field(COMMAND).and_then(RawBsonRef::as_i32).and_then(|index| usize::try_from(index).ok());
            let result_set = index.and_then(|index| result_sets.get_mut(index));
            let (Some(result_set), Some(row)) =
                (result_set, get_field(ROW).and_then(RawBsonRef::as_document))
            else {
                return Err(Error::bad_reply("row"));
            };
            result_set.push(labelled.to_nested_row(row));
        }
        Ok(result_sets)
    }
}

async fn send_concurrently(sends: Vec<BoxFuture<'_, ()>>) {
    stream::iter(sends).buffer_unordered(MAX_IN_FLIGHT).collect::<()>().await;
}

fn fail_all(requests: Vec<Request>, error: &Error) {
    for request in requests {
        _ = request.response.send(Err(error.clone()));
    }
}
