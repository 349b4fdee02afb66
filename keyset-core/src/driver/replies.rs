//! The replies to one command.

use std::sync::Arc;

use futures_util::TryStreamExt;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor, SessionRawBatchCursor};
use tokio::sync::SemaphorePermit;

use super::limiter::try_acquire_pinned_cursor;
use super::row::Row;
use super::session::Session;
use crate::error::Result;

/// Dropping it frees the cursor on the server.
#[derive(Default)]
pub(crate) struct Replies<'s> {
    /// The reply that opened the cursor, until it is returned.
    first_reply: Option<RawBatch>,
    /// `None` once the server has closed it.
    cursor: Option<ServerCursor<'s>>,
    /// All the rows, if the command was sent in a batch.
    batched_rows: Option<Vec<Row>>,
    /// The cursor was closed before its last reply.
    is_truncated: bool,
    /// Held while the cursor pins a connection.
    permit: Option<SemaphorePermit<'static>>,
}

pub(super) enum ServerCursor<'s> {
    Implicit(RawBatchCursor),
    InSession(SessionRawBatchCursor, Session<'s>),
}

impl<'s> Replies<'s> {
    /// Receives the first reply immediately. Dropping a cursor wakes a driver task, which is several microseconds cheaper
    /// now, before the runtime parks, than after the rows have been processed.
    pub(super) async fn from_cursor(cursor: ServerCursor<'s>) -> Result<Self> {
        let mut replies = Self { cursor: Some(cursor), ..Self::default() };
        replies.first_reply = replies.receive().await?;
        Ok(replies)
    }

    pub(crate) fn from_rows(rows: Vec<Row>) -> Self {
        Self { batched_rows: Some(rows), ..Self::default() }
    }

    /// The rows of the next reply, or `None` after the last.
    pub(crate) async fn rows(&mut self) -> Result<Option<Vec<Row>>> {
        match self.batched_rows.take() {
            None => self.next().await?.map(|reply| Row::parse_batch(&reply)).transpose(),
            batched_rows => Ok(batched_rows),
        }
    }

    /// The next reply, or `None` after the last.
    pub(crate) async fn next(&mut self) -> Result<Option<Arc<RawBatch>>> {
        let reply = match self.first_reply.take() {
            None => self.receive().await?,
            first_reply => first_reply,
        };
        Ok(reply.map(Arc::new))
    }

    /// Whether every reply has been returned.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.first_reply.is_none()
            && self.cursor.is_none()
            && self.batched_rows.is_none()
            && !self.is_truncated
    }

    /// Whether [`release_connection`](Self::release_connection) closed the cursor, and the first reply has been returned.
    pub(crate) fn was_released(&self) -> bool {
        self.is_truncated && self.first_reply.is_none()
    }

    pub(crate) fn has_open_cursor(&self) -> bool {
        self.cursor.is_some()
    }

    /// Closes a cursor that pins a connection, so that only the first reply is left. A reader that held one
    /// connection while it waited for another could deadlock the pool. A cursor that `is_costly` to reopen stays
    /// open if there is a permit for it.
    pub(crate) fn release_connection(&mut self, is_costly: bool) {
        if !self.has_open_cursor() {
            return;
        }
        self.permit = if is_costly { try_acquire_pinned_cursor() } else { None };
        self.is_truncated = self.permit.is_none();
        if self.is_truncated {
            self.cursor = None;
        }
    }

    async fn receive(&mut self) -> Result<Option<RawBatch>> {
        let reply = match &mut self.cursor {
            None => None,
            Some(ServerCursor::Implicit(cursor)) => cursor.try_next().await?,
            Some(ServerCursor::InSession(cursor, session)) => {
                cursor.stream(&mut *session.lock().await).try_next().await?
            }
        };
        let id = reply.as_ref().map(|reply| reply.as_raw_document().get_document("cursor")?.get_i64("id"));
        if matches!(id, None | Some(Ok(0))) {
            self.cursor = None;
            self.permit = None;
        }
        Ok(reply)
    }
}
