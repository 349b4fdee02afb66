//! Sends one command, and returns each reply as a batch.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use crate::catalog::FeatureLevel;
use crate::driver::Persistence;
use crate::driver::replies::Replies;
use crate::error::{Error, Result, code};
use crate::executor::row_stream::{ReplanReason, RowBatch, RowStream, ScanContext, StopReason, count_rows};
use crate::executor::warnings;
use crate::planner::command::Command;
use crate::planner::physical::{CatalogCheck, ServerScan};

pub(super) struct ServerScanStream<'s> {
    /// Its `command` is taken when it is sent, and its `limit` is what remains.
    plan: Box<ServerScan>,
    replies: Option<Replies<'s>>,
    /// After this, the scan continues with a new command.
    expires_at: Option<Instant>,
    has_returned_rows: bool,
}

impl<'s> ServerScanStream<'s> {
    pub(super) fn new(plan: Box<ServerScan>) -> Self {
        Self { plan, replies: None, expires_at: None, has_returned_rows: false }
    }

    /// Sends the command. The inner error says why its reply cannot be used.
    async fn open(&mut self, context: &ScanContext<'s>) -> Result<Result<Replies<'s>, ReplanReason>> {
        let server = context.catalog.server;
        let sent_at = server.sharded.then(Instant::now);
        let command = std::mem::take(&mut self.plan.command);
        let mut outcome = send(command, self.plan.feature_level, context).await;
        let is_hinted = self.plan.index.is_some();
        if let Ok(replies) = &mut outcome
            && server.pins_connections
            && self.plan.is_resumable
        {
            // Sending a command with no hint again may sort the collection again.
            replies.release_connection(!is_hinted);
        }

        let rejection = outcome.as_ref().err().and_then(|error| self.get_rejection(error));
        // A rejection may mean that the index has been dropped.
        let check = if rejection.is_some() { CatalogCheck::AfterReply } else { self.plan.catalog_check };
        if let Some(reason) = check_catalog(&self.plan, check, context).await.or(rejection) {
            return Ok(Err(reason));
        }
        match outcome {
            // Any error aborts a user's transaction.
            Err(error)
                if error.code() == Some(code::QUERY_PLAN_KILLED)
                    && !context.reader.sender.is_in_user_session() =>
            {
                Ok(Err(ReplanReason::PlanKilled(error)))
            }
            outcome => {
                let sort_duration = if is_hinted { None } else { sent_at.map(|sent_at| sent_at.elapsed()) };
                self.expires_at =
                    server.cursor_lifetime(sort_duration).map(|lifetime| Instant::now() + lifetime);
                outcome.map(Ok)
            }
        }
    }

    /// Whether `error` rejects a feature that the command uses.
    fn get_rejection(&self, error: &Error) -> Option<ReplanReason> {
        let persistence = if self.plan.feature_level == FeatureLevel::Standard {
            return None;
        } else if error.is_unsupported() {
            Persistence::Permanent
        } else if error.has_code_in(&code::HINT_REJECTED) {
            Persistence::Temporary
        } else {
            return None;
        };
        Some(ReplanReason::CapabilityRejected(self.plan.feature_level, persistence))
    }

    async fn read_reply(&mut self, mut replies: Replies<'s>) -> Result<RowBatch> {
        let can_resume = self.plan.is_resumable && self.has_returned_rows;
        if replies.was_released() || can_resume && self.expires_at.is_some_and(|time| time < Instant::now()) {
            return Ok(RowBatch::replan(ReplanReason::CursorExpired));
        }
        let rows = match replies.rows().await {
            // The server adds up the time of a cursor's batches, but `max_time` is meant for each batch.
            Err(error) if can_resume && error.code() == Some(code::MAX_TIME_EXPIRED) => {
                return Ok(RowBatch::replan(ReplanReason::CursorExpired));
            }
            rows => rows?.unwrap_or_default(),
        };
        self.has_returned_rows |= !rows.is_empty();
        self.plan.limit = self.plan.limit.map(|limit| limit.saturating_sub(count_rows(&rows)));
        let stop = replies.is_exhausted().then(|| StopReason::from_remaining_limit(self.plan.limit));
        self.replies = Some(replies);
        Ok(RowBatch { rows, stop, access_path: None })
    }
}

impl<'s> RowStream<'s> for ServerScanStream<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            if let Some(replies) = self.replies.take() {
                return self.read_reply(replies).await;
            }
            match self.open(context).await? {
                Ok(replies) => Ok(RowBatch {
                    access_path: Some(self.plan.access_path),
                    ..self.read_reply(replies).await?
                }),
                Err(reason) => Ok(RowBatch::replan(reason)),
            }
        })
    }
}

async fn send<'s>(
    command: Command,
    feature_level: FeatureLevel,
    context: &ScanContext<'s>,
) -> Result<Replies<'s>> {
    let reader = &context.reader;
    let is_first_seek = feature_level == FeatureLevel::Seeks && !reader.collection.has_accepted_seek();
    if is_first_seek && reader.sender.is_in_user_session() {
        // The session may be in a transaction, which a rejected command aborts. So a seek is first tried outside it.
        let mut sender = reader.sender.reset();
        sender.deadline = reader.sender.deadline;
        Box::pin(sender.send(&reader.collection, command.clone())).await?;
    }
    let replies = match context.speculative_reply.as_ref().and_then(|reply| reply.get_replies(&command)) {
        Some(replies) => replies?,
        None => reader.send(command).await?,
    };
    if is_first_seek {
        reader.collection.record_accepted_seek();
    }
    Ok(replies)
}

/// Why `plan` does not hold under a newer listing, if it does not.
async fn check_catalog(
    plan: &ServerScan,
    check: CatalogCheck,
    context: &ScanContext<'_>,
) -> Option<ReplanReason> {
    let ScanContext { reader, scan, catalog, .. } = context;
    let instant = match check {
        CatalogCheck::NotNeeded => return None,
        CatalogCheck::DuringScan => context.started_at,
        CatalogCheck::AfterReply => Instant::now(),
    };
    let Ok(listed) = reader.get_catalog_listed_after(instant).await else {
        // The last catalog stays in use, but it proves nothing about an untrusted index.
        let is_unverified = plan.catalog_check == CatalogCheck::AfterReply && plan.index.is_some();
        return is_unverified.then_some(ReplanReason::HintUnverified);
    };
    if !Arc::ptr_eq(catalog, &listed) {
        let is_valid = scan.selection.hint.is_none() && listed.agrees_with(catalog, plan.index.as_deref());
        return (!is_valid).then_some(ReplanReason::CatalogChanged);
    }
    if plan.is_unindexed {
        warnings::warn_of_missing_index(&reader.collection, scan.selection.spec.declared(), catalog);
    }
    None
}
