//! Sends the commands of one query: directly, through a recorder, or in a batch with those of other pages.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join, join_all, try_join_all};
use mongodb::Collection;
use mongodb::bson::{Document, Timestamp};
use mongodb::options::ReadConcernLevel;

use super::batcher::BatchQueue;
use super::consistency::{Consistency, start_causal_session, start_snapshot_session};
use super::deadline::Deadline;
use super::metadata;
use super::recorder::CommandRecorder;
use super::replies::{Replies, ServerCursor};
use super::row::Row;
use super::session::Session;
use super::{CollectionHandle, CollectionSet};
use crate::error::{Error, ErrorKind, Result};
use crate::planner::command::Command;
use crate::query::CommandOptions;
use crate::token::binding::Snapshot;
use crate::token::envelope::Kind;

/// How many shared snapshots in a row may expire before a read fails.
const MAX_SNAPSHOT_RENEWALS: u32 = 3;

/// Clones share the session, the deadline and the recorder.
#[derive(Clone)]
pub(crate) struct CommandSender<'s> {
    options: CommandOptions,
    /// Without one, `options.max_time` applies to each command by itself.
    pub(crate) deadline: Deadline,
    consistency: Consistency<'s>,
    pub(crate) recorder: Option<CommandRecorder>,
    /// Receives the commands in place of the server, if they are batched with those of other pages.
    pub(super) batch_queue: Option<BatchQueue>,
}

impl<'s> CommandSender<'s> {
    pub(crate) fn new(options: CommandOptions, session: Option<Session<'s>>) -> Self {
        let consistency = session.map_or_default(Consistency::UserSession);
        Self { options, deadline: Deadline::default(), consistency, recorder: None, batch_queue: None }
    }

    /// A new sender with the same options, which reads the latest state.
    pub(crate) fn reset(&self) -> CommandSender<'static> {
        CommandSender::new(self.options.clone(), None)
    }

    /// This sender with no session or snapshot, for a command that reads no collection.
    pub(crate) fn without_session(&self) -> CommandSender<'static> {
        CommandSender {
            deadline: self.deadline,
            recorder: self.recorder.clone(),
            batch_queue: self.batch_queue.clone(),
            ..self.reset()
        }
    }

    /// A sender for a change stream, which has no time limit.
    pub(crate) fn for_change_stream(&self) -> CommandSender<'static> {
        let options = CommandOptions { max_time: None, ..self.options.clone() };
        CommandSender { consistency: Consistency::ChangeStream, ..CommandSender::new(options, None) }
    }

    /// From now on, `max_time` is the limit for all commands together.
    pub(crate) fn start_deadline(&mut self) {
        self.deadline = Deadline::after(self.options.max_time);
    }

    /// From now on, records each command and plan.
    pub(crate) fn start_recording(&mut self) {
        self.recorder = Some(CommandRecorder::default());
    }

    pub(crate) fn is_batched(&self) -> bool {
        self.batch_queue.is_some()
    }

    pub(crate) fn is_in_user_session(&self) -> bool {
        matches!(self.consistency, Consistency::UserSession(_))
    }

    /// Whether it reads a snapshot that the user asked for. An index may be newer than that snapshot.
    pub(crate) fn is_in_user_snapshot(&self) -> bool {
        matches!(self.consistency, Consistency::NewSnapshot(_) | Consistency::Snapshot(_))
    }

    pub(crate) fn is_in_shared_snapshot(&self) -> bool {
        matches!(self.consistency, Consistency::SnapshotIfSupported(_))
    }

    /// A session runs one command at a time, and a recording must have the page's own command first.
    pub(crate) fn allows_concurrency(&self) -> bool {
        self.is_batched() || !self.consistency.shares_session() && self.recorder.is_none()
    }

    /// Runs two reads concurrently if [that is allowed](Self::allows_concurrency), and otherwise in sequence.
    pub(crate) async fn run_both<A, B>(
        &self,
        main: impl Future<Output = Result<A>>,
        auxiliary: impl Future<Output = Result<B>>,
    ) -> Result<(A, B)> {
        if !self.allows_concurrency() {
            return Ok((main.await?, auxiliary.await?));
        }
        // A count or a validation query is often the slower, so it starts first.
        let (auxiliary, main) = join(auxiliary, main).await;
        Ok((main?, auxiliary?))
    }

    /// The same for any number of reads.
    pub(crate) async fn run_all<T>(&self, reads: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
        if self.allows_concurrency() {
            return join_all(reads).await.into_iter().collect();
        }
        let mut outputs = Vec::new();
        for read in reads {
            outputs.push(read.await?);
        }
        Ok(outputs)
    }

    /// Whether a read that failed with `error` should be repeated in a new shared snapshot. It counts the renewals.
    pub(crate) fn should_renew_snapshot(&self, error: &Error, renewal_count: &mut u32) -> bool {
        let has_expired =
            error.kind() == ErrorKind::Expired && self.is_in_shared_snapshot() && !self.is_batched();
        *renewal_count += u32::from(has_expired);
        has_expired && *renewal_count <= MAX_SNAPSHOT_RENEWALS
    }

    /// From now on, commands read `snapshot`, unless it is off.
    pub(crate) async fn enter_snapshot(
        &mut self,
        source: &CollectionHandle,
        snapshot: Snapshot,
    ) -> Result<()> {
        self.consistency = match snapshot {
            Snapshot::Off => return Ok(()),
            _ if self.is_in_user_session() => {
                return Err(Error::misuse(
                    "a snapshot has a session of its own; remove `.session(..)` or `.snapshot()`",
                ));
            }
            Snapshot::At(time) => Consistency::Snapshot(time),
            Snapshot::Requested => {
                Consistency::NewSnapshot(start_snapshot_session(source.collection.client(), None).await?)
            }
        };
        Ok(())
    }

    /// The snapshot that was entered, with its time. The first read fixes that time, so this reads if none has.
    pub(crate) async fn fix_snapshot(&self, source: &Arc<CollectionHandle>) -> Result<Snapshot> {
        let session = match &self.consistency {
            Consistency::NewSnapshot(session) => session,
            Consistency::Snapshot(time) => return Ok(Snapshot::At(*time)),
            _ => return Ok(Snapshot::Off),
        };
        if session.lock().await.snapshot_time().is_none() {
            self.read_all(source, Command::read_any_id()).await?;
        }
        let time = session.lock().await.snapshot_time();
        time.map(Snapshot::At).ok_or_else(|| Error::bad_reply("snapshot time"))
    }

    /// From now on, commands read all the collections of `union` at one time, which follows every acknowledged write.
    /// It changes nothing if the query has its own session or snapshot or the server is standalone.
    pub(crate) async fn enter_shared_snapshot(&mut self, union: &CollectionSet) -> Result<()> {
        if !matches!(self.consistency, Consistency::Latest | Consistency::SnapshotIfSupported(_)) {
            return Ok(());
        }
        let time = self.get_operation_time(union.iter()).await?;
        self.consistency = time.map_or_default(Consistency::SnapshotIfSupported);
        Ok(())
    }

    /// From now on, a secondary answers a command only once it has every write that the primary has now.
    pub(crate) async fn wait_for_replication(&mut self, collections: &CollectionSet) -> Result<()> {
        let collection = &collections.get_first().collection;
        // No other level can be combined with `afterClusterTime`.
        let can_wait = collection.read_concern().is_none_or(|concern| {
            matches!(concern.level, ReadConcernLevel::Local | ReadConcernLevel::Majority)
        });
        if can_wait
            && matches!(self.consistency, Consistency::Latest)
            && !metadata::reads_from_primary(collection)
        {
            self.consistency =
                self.get_operation_time(collections.iter()).await?.map_or_default(Consistency::After);
        }
        Ok(())
    }

    /// A time that is not before any acknowledged write to one of `collections`. `None` on a standalone server.
    pub(crate) async fn get_operation_time(
        &self,
        collections: impl IntoIterator<Item = &Arc<CollectionHandle>>,
    ) -> Result<Option<Timestamp>> {
        // The collections usually have one server, which is asked once.
        let mut servers = Vec::new();
        for member in collections {
            let process_id = member.catalog.get_cached().map(|catalog| catalog.server.process_id);
            if process_id.is_none() || servers.iter().all(|(known, _)| *known != process_id) {
                servers.push((process_id, member.collection.clone()));
            }
        }
        let requests = servers
            .into_iter()
            .map(|(_, collection)| async move { metadata::get_operation_time(&collection).await });
        let times: Option<Vec<_>> = self.deadline.run(try_join_all(requests)).await?.into_iter().collect();
        Ok(times.and_then(|times| times.into_iter().max()))
    }

    /// From now on, commands see every write up to `time`, and none that could be rolled back.
    pub(crate) async fn read_majority_after(
        &mut self,
        source: &CollectionHandle,
        time: Timestamp,
    ) -> Result<()> {
        match &self.consistency {
            Consistency::Majority(session) => session.lock().await.advance_operation_time(time),
            _ => {
                self.consistency =
                    Consistency::Majority(start_causal_session(source.collection.client(), time).await?);
            }
        }
        Ok(())
    }

    /// A time that no read so far has seen past, after [`read_majority_after`](Self::read_majority_after).
    pub(crate) async fn get_latest_read_time(&self) -> Option<Timestamp> {
        let Consistency::Majority(session) = &self.consistency else { return None };
        session.lock().await.operation_time()
    }

    /// Sends `command`, and reads to its end. A reply holds at most 16 MiB.
    pub(crate) async fn read_all(
        &self,
        source: &Arc<CollectionHandle>,
        command: Command,
    ) -> Result<Vec<Row>> {
        let mut replies = self.send(source, command).await?;
        let mut rows = Vec::new();
        while let Some(more) = replies.rows().await? {
            rows.extend(more);
        }
        Ok(rows)
    }

    /// The one function that sends a query.
    pub(crate) async fn send(&self, source: &Arc<CollectionHandle>, command: Command) -> Result<Replies<'s>> {
        if let Some(queue) = &self.batch_queue {
            return queue.submit(source.clone(), command).await.map(Replies::from_rows);
        }
        let recorded =
            self.recorder.as_ref().map(|_| command.to_document(source.collection.name())).transpose()?;
        let fallback = self.is_in_shared_snapshot().then(|| Box::new(command.clone()));
        let replies = match (self.send_with(&self.consistency, source, command).await, fallback) {
            (Err(error), Some(command)) if error.is_snapshot_unsupported() => {
                self.send_with(&Consistency::Latest, source, *command).await?
            }
            (Err(error), _)
                if error.is_about_read_time()
                    && let Consistency::Snapshot(time) = self.consistency =>
            {
                return Err(Kind::Cursor.invalid(format!("the server rejected its snapshot time {time}")));
            }
            (replies, _) => replies?,
        };
        if let (Some(recorder), Some(command)) = (&self.recorder, recorded) {
            recorder.record_command(source.clone(), command);
        }
        Ok(replies)
    }

    /// The driver's future is large, so it is boxed here and not copied into each caller's.
    fn send_with<'a>(
        &'a self,
        consistency: &'a Consistency<'s>,
        source: &'a CollectionHandle,
        mut command: Command,
    ) -> BoxFuture<'a, Result<Replies<'s>>> {
        Box::pin(async move {
            let max_time = self.deadline.get_remaining()?.or(self.options.max_time);
            command.set_options(max_time, self.options.comment.clone(), consistency.get_read_concern());
            let collection = source.collection.clone();
            if let Consistency::UserSession(session) = consistency {
                // A borrowed session cannot move to a task, so only the server enforces the deadline.
                return execute(collection, command, Some(session.clone())).await;
            }
            let session = consistency.get_own_session(collection.client()).await?;
            self.deadline.run(execute(collection, command, session)).await
        })
    }
}

async fn execute(
    collection: Collection<Document>,
    command: Command,
    session: Option<Session<'_>>,
) -> Result<Replies<'_>> {
    macro_rules! open_cursor {
        ($action:expr) => {
            match session {
                None => ServerCursor::Implicit($action.batch().await?),
                Some(session) => {
                    let cursor = $action.session(&mut *session.lock().await).batch().await?;
                    ServerCursor::InSession(cursor, session)
                }
            }
        };
    }
    let cursor = match command {
        Command::Find(filter, options) => open_cursor!(collection.find(filter).with_options(options)),
        Command::Aggregate(stages, options) => {
            open_cursor!(collection.aggregate(stages).with_options(options))
        }
        Command::DatabaseAggregate(stages, options) => {
            let database = metadata::get_database(&collection);
            open_cursor!(database.aggregate(stages).with_options(options))
        }
    };
    Replies::from_cursor(cursor).await
}
