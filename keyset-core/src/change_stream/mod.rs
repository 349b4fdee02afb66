//! A change stream that resumes after connection errors, and the dispatcher through which consumers share one.

pub(crate) mod dispatcher;
pub(crate) mod event;
mod polling;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mongodb::bson::{RawDocumentBuf, Timestamp};
use mongodb::raw_batch_cursor::RawBatch;

use crate::bson::codec;
use crate::catalog::{CollectionInfo, CollectionKind};
use crate::driver::CollectionReader;
use crate::driver::limiter::ConcurrencyLimiter;
use crate::driver::metadata::get_cluster_time;
use crate::driver::replies::Replies;
use crate::driver::row::Row;
use crate::error::{Error, ErrorKind, Result, code};
use crate::planner::change_stream::{Start, StreamPlan};
use crate::planner::workarounds;
use event::Event;
pub(crate) use polling::PollMode;
use polling::{ActivePoll, PollSchedule};

/// The await time of a short poll on a new cursor. `mongos` returns no event until every shard has replied.
const NEW_CURSOR_AWAIT_TIME: Duration = Duration::from_millis(2);
/// A new cursor is polled for this many times as long as it took to open, which covers slow links to shards.
const NEW_CURSOR_POLL_FACTOR: u32 = 4;
/// A stream that lags the cluster time by more than this is behind. An idle server's clock advances every ten seconds.
const MAX_LAG_SECONDS: u32 = 15;

pub(crate) struct ChangeStream {
    reader: CollectionReader<'static>,
    plan: StreamPlan,
    schedule: PollSchedule,
    /// An open cursor holds a connection even between polls, as it does behind a load balancer. So each poll opens
    /// and closes its own.
    pins_connection: bool,
    replies: Option<Replies<'static>>,
    /// Every event up to this token has been received. It also advances while the stream is idle.
    pub(crate) resume_token: RawDocumentBuf,
    /// The last reply had no events.
    is_idle: bool,
    /// Events that were received, and not yet consumed.
    pending_events: VecDeque<Event>,
}

impl ChangeStream {
    /// Also returns the cluster time. A read that waits for that time sees every write that the stream omits.
    pub(crate) async fn open(
        reader: &CollectionReader<'_>,
        plan: StreamPlan,
        start: Start,
        mode: PollMode,
    ) -> Result<(Self, Timestamp)> {
        let mut stream = Self {
            pins_connection: reader.get_catalog().await?.server.pins_connections,
            reader: reader.with_sender(reader.sender.for_change_stream()),
            plan,
            schedule: PollSchedule::new(),
            replies: None,
            resume_token: RawDocumentBuf::new(),
            is_idle: false,
            pending_events: VecDeque::new(),
        };
        stream.schedule.update_lease(mode);
        let (replies, now) = stream.connect(start).await?;
        stream.keep_cursor(replies);
        Ok((stream, now))
    }

    /// Fails for a kind of collection that has no change stream. Servers report that with different codes.
    pub(crate) fn check_collection(catalog: &CollectionInfo) -> Result<()> {
        match catalog.kind {
            CollectionKind::View | CollectionKind::TimeSeries => Err(unsupported_collection_error()),
            _ => Ok(()),
        }
    }

    /// Whether the stream evaluates the whole filter on each image of an event.
    pub(crate) fn evaluates_whole_filter(&self) -> bool {
        self.plan.event_filter.is_complete
    }

    /// Whether every event up to `time` has been consumed. A read must have waited for that time first.
    pub(crate) fn has_passed(&self, time: Timestamp) -> bool {
        // A transaction's events share one time.
        self.is_drained()
            && workarounds::get_resume_token_time(&self.resume_token)
                .is_some_and(|token_time| token_time > time || token_time == time && self.is_idle)
    }

    /// The next events, at most `max_count`, or none if the stream is idle. They are returned again until they are
    /// [consumed](Self::consume_events), so a failed step loses none. After an error, the next call reconnects.
    pub(crate) async fn peek_events(&mut self, mode: PollMode, max_count: usize) -> Result<&[Event]> {
        if self.pending_events.is_empty() {
            self.pending_events = self.poll_events(mode).await?.into();
        }
        let events = self.pending_events.make_contiguous();
        Ok(&events[..events.len().min(max_count)])
    }

    /// Removes the first `count` events, which have been processed.
    pub(crate) fn consume_events(&mut self, count: usize) {
        self.pending_events.drain(..count);
    }

    /// Whether every event up to `resume_token` has been consumed.
    pub(crate) fn is_drained(&self) -> bool {
        self.pending_events.is_empty()
    }

    async fn poll_events(&mut self, mode: PollMode) -> Result<Vec<Event>> {
        let _active_poll = ActivePoll::begin();
        if self.schedule.update_lease(mode) {
            // A cursor keeps the await time that it was opened with.
            self.replies = None;
        }
        self.schedule.sleep_until_due(mode).await;
        let mut _permit = None;
        if self.schedule.get_await_time().is_zero() && (mode == PollMode::Blocking || self.pins_connection) {
            _permit = ConcurrencyLimiter::Events.acquire(self.reader.get_catalog().await?.server).await;
        }
        let opened_at = Instant::now();
        let mut replies = match self.replies.take() {
            Some(replies) => replies,
            None => self.connect(Start::After(codec::to_document(&self.resume_token)?)).await?.0,
        };
        let poll_until = Instant::now() + NEW_CURSOR_POLL_FACTOR * opened_at.elapsed();
        loop {
            let Some(events) = self.read_events(&mut replies).await? else { return Ok(Vec::new()) };
            if !events.is_empty() || !self.pins_connection || Instant::now() >= poll_until {
                self.keep_cursor(replies);
                return Ok(events);
            }
        }
    }

    fn keep_cursor(&mut self, replies: Replies<'static>) {
        if !self.pins_connection {
            self.replies = Some(replies);
        }
    }

    /// The events of the next reply. `None` if the cursor must be opened again.
    async fn read_events(&mut self, replies: &mut Replies<'static>) -> Result<Option<Vec<Event>>> {
        let reply = match replies.next().await {
            // The stream must match the resume token's own event, which may come from a stream with a wider filter,
            // such as one opened before the collection or its images existed. A filter of only the pin matches it.
            Err(error)
                if error.code() == Some(code::CHANGE_STREAM_FATAL) && self.plan.event_filter.can_widen() =>
            {
                self.plan.event_filter.widen();
                None
            }
            Err(error) if error.code() == Some(code::CAPPED_POSITION_LOST) => {
                let message = "the oplog has overwritten events that this stream had not read; start again";
                return Err(error.reclassify(ErrorKind::Expired, message));
            }
            reply => reply?,
        };
        let Some(reply) = reply else { return Ok(None) };
        let events = Row::parse_batch(&reply)?.into_iter().map(Event::parse).collect::<Result<Vec<_>>>()?;
        let previous_time = workarounds::get_resume_token_time(&self.resume_token);
        let (now, token) = parse_time_and_token(&reply)?;
        if !workarounds::is_event_token(&token) {
            self.resume_token = token;
        } else if let Some(last) = events.last() {
            self.resume_token = last.get_resume_token()?;
        }
        // A reply can also end because the server has reached its time limit while filtering out events.
        let is_behind = workarounds::get_resume_token_time(&self.resume_token).is_some_and(|time| {
            Some(time) > previous_time && now.time.saturating_sub(time.time) > MAX_LAG_SECONDS
        });
        self.is_idle = events.is_empty();
        self.schedule.record_reply(!self.is_idle || is_behind);
        Ok(Some(events))
    }

    async fn connect(&mut self, start: Start) -> Result<(Replies<'static>, Timestamp)> {
        let mut await_time = self.schedule.get_await_time();
        if self.pins_connection {
            await_time = await_time.max(NEW_CURSOR_AWAIT_TIME);
        }
        let mut replies = match self.reader.send(self.plan.write_command(start, await_time)).await {
            // A user who may not list indexes detects a view only here.
            Err(error) if error.code() == Some(code::NOT_SUPPORTED_ON_VIEW) => {
                return Err(unsupported_collection_error());
            }
            replies => replies?,
        };
        let first = replies.next().await?.ok_or_else(|| Error::bad_reply("change stream"))?;
        let (now, token) = parse_time_and_token(&first)?;
        self.resume_token = token;
        Ok((replies, now))
    }
}

fn unsupported_collection_error() -> Error {
    Error::misuse("a view or a time series has no change stream; follow the collection under it")
}

/// The cluster time of `reply`, and its `postBatchResumeToken`.
fn parse_time_and_token(reply: &RawBatch) -> Result<(Timestamp, RawDocumentBuf)> {
    let reply = reply.as_raw_document();
    let token = reply.get_document("cursor").and_then(|cursor| cursor.get_document("postBatchResumeToken"));
    Ok((get_cluster_time(reply)?, token.map_err(|_| Error::bad_reply("resume token"))?.to_owned()))
}
