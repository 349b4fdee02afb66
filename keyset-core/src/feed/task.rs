//! The task of a running feed, which alternates between the initial copy and the change stream.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use mongodb::bson::Timestamp;
use serde::de::DeserializeOwned;

use super::Changes;
use super::change::{Cause, Change};
use super::checkpoint::{Checkpoint, Progress};
use super::copy::InitialCopy;
use super::translator::{EventTranslator, PreImagePolicy, decode_upsert};
use crate::change_stream::{ChangeStream, PollMode};
use crate::driver::CollectionReader;
use crate::error::{Error, Result};
use crate::executor::background::{Producer, Step};
use crate::executor::look_up::AdaptiveBatchSize;
use crate::planner::workarounds;
use crate::query::Query;
use crate::token::identity::CollectionIdentity;

/// How often an idle feed delivers a new checkpoint, so that the saved one stays within the oplog.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The delay between empty polls of a feed that has not reached its `end_time`.
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct FeedTask<T, O> {
    pub(super) reader: CollectionReader<'static>,
    pub(super) query: Query,
    pub(super) batch_size: u32,
    pub(super) stream: ChangeStream,
    pub(super) copy: InitialCopy,
    pub(super) progress: Progress,
    pub(super) lookup_size: AdaptiveBatchSize,
    pub(super) policy: PreImagePolicy,
    pub(super) state: FeedState,
    /// The feed ends once it has delivered the existing rows and every event up to this time.
    pub(super) end_time: Option<Timestamp>,
    pub(super) last_batch_at: Instant,
    pub(super) identity_read_at: Instant,
    pub(super) types: PhantomData<fn() -> (T, O)>,
}

/// What the next step does.
pub(super) enum FeedState {
    /// Delivers an empty batch with the initial checkpoint.
    Starting,
    CopyingRows,
    ReadingEvents,
    /// Returns the error that followed the rows of the last batch.
    Failed(Error),
    Finished,
}

impl<T: DeserializeOwned + Send + 'static, O: 'static> Producer for FeedTask<T, O> {
    type Item = Changes<T, O>;

    async fn step(&mut self) -> Result<Step<Self::Item>> {
        let changes = match &self.state {
            FeedState::Starting => {
                self.state = FeedState::ReadingEvents;
                Vec::new()
            }
            FeedState::CopyingRows => self.copy_rows().await.inspect_err(|_| self.copy.reset())?,
            FeedState::ReadingEvents => {
                let changes = self.read_events().await?;
                if changes.is_empty()
                    && !matches!(self.state, FeedState::Finished)
                    && self.last_batch_at.elapsed() < HEARTBEAT_INTERVAL
                {
                    return Ok(Step::Pending);
                }
                changes
            }
            FeedState::Failed(error) => return Err(error.clone()),
            FeedState::Finished => return Ok(Step::End),
        };
        self.last_batch_at = Instant::now();
        let time = workarounds::get_resume_token_time(&self.progress.resume_token)
            .ok_or_else(|| Error::bad_reply("resume token"))?;
        Ok(Step::Item(Changes { changes, checkpoint: Checkpoint::new(self.progress.clone()), time }))
    }
}

impl<T: DeserializeOwned, O> FeedTask<T, O> {
    /// Reads and decodes the next batch of existing rows.
    async fn copy_rows(&mut self) -> Result<Vec<Change<T>>> {
        let selection = &self.query.selection;
        let batch =
            self.copy.read_batch(&self.reader, selection, self.progress.copy_position.as_ref()).await?;
        if let Some(origin) = &self.progress.origin {
            origin.collection.check(self.reader.collection.look_up_identity().await?)?;
        }

        let mut changes = Vec::with_capacity(batch.rows.len());
        let mut last_row = None;
        let outcome: Result<()> = batch.rows.iter().try_for_each(|row| {
            if let Some(current) = &row.current {
                changes.extend(decode_upsert(&self.query, current, Cause::Existing, None)?);
            }
            last_row = Some(&row.scanned);
            Ok(())
        });
        if outcome.is_ok() && batch.is_last {
            self.progress.is_copying = false;
            self.progress.copy_position = None;
            self.copy.reset();
            // A row that moved during the copy is corrected only by its event.
            let read_time = self.reader.sender.get_latest_read_time().await;
            self.end_time = self.end_time.zip(read_time).map(|(end_time, read_time)| end_time.max(read_time));
        } else if let Some(last_row) = last_row {
            self.progress.copy_position = Some(last_row.get_position_for_token(&selection.spec)?);
        }
        self.state = match outcome {
            Ok(()) => FeedState::ReadingEvents,
            Err(error) if changes.is_empty() => return Err(error),
            // The rows before the error are delivered, with a checkpoint that precedes the failed row.
            Err(error) => FeedState::Failed(error),
        };
        Ok(changes)
    }

    /// Translates the next events, if there are any.
    async fn read_events(&mut self) -> Result<Vec<Change<T>>> {
        self.refresh_identity().await?;
        let stream_evaluates_filter = self.stream.evaluates_whole_filter();
        let mode = choose_poll_mode(self.progress.is_copying, self.end_time.is_some());
        let events = self.stream.peek_events(mode, self.batch_size as usize).await?;
        let is_idle = events.is_empty();
        let mut changes = Vec::new();
        if let Some(last_event) = events.last() {
            self.reader.read_majority_after(last_event.time).await?;
            let translator = EventTranslator {
                reader: &self.reader,
                query: &self.query,
                policy: self.policy,
                stream_evaluates_filter,
            };
            let (translated, event_count) =
                translator.translate_events(events, &mut self.lookup_size).await?;
            changes = translated;
            self.progress.advance_to(events[event_count - 1].get_resume_token()?);
            for id in events[..event_count].iter().filter_map(|event| event.id.as_ref()) {
                self.copy.record_change(id);
            }
            self.stream.consume_events(event_count);
        }
        if self.stream.is_drained() {
            self.progress.advance_to(self.stream.resume_token.clone());
        }
        if self.progress.is_copying {
            self.state = FeedState::CopyingRows;
        } else if let Some(end_time) = self.end_time {
            if self.stream.has_passed(end_time) {
                self.state = FeedState::Finished;
            } else if is_idle {
                // An idle shard reports its time only every few seconds.
                tokio::time::sleep(CATCH_UP_POLL_INTERVAL).await;
            }
        }
        Ok(changes)
    }

    /// Updates the collection identity that checkpoints record. The collection may be created after the feed, and
    /// resharding changes its identity without ending the stream. The stream itself reports a drop.
    async fn refresh_identity(&mut self) -> Result<()> {
        let source = &self.reader.collection;
        if let Some(origin) = &mut self.progress.origin
            && !self.progress.is_copying
            && self.identity_read_at.elapsed() >= HEARTBEAT_INTERVAL
            && (origin.collection == CollectionIdentity::Missing
                || source.catalog.get().await?.server.sharded)
        {
            origin.collection = source.look_up_identity().await?;
            self.identity_read_at = Instant::now();
        }
        Ok(())
    }
}

pub(super) fn choose_poll_mode(is_copying: bool, has_end_time: bool) -> PollMode {
    if is_copying || has_end_time { PollMode::NonBlocking } else { PollMode::Blocking }
}
