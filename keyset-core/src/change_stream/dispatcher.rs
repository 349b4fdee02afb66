//! The change stream that a pager's consumers share, and the task that delivers its events to them.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::future::try_join;
use mongodb::bson::{Bson, Timestamp};

use super::event::{Event, Operation};
use super::{ChangeStream, PollMode};
use crate::driver::id::Id;
use crate::driver::limiter::ConcurrencyLimiter;
use crate::driver::metadata;
use crate::driver::row::Row;
use crate::driver::task::{SharedTask, current_runtime_id, lock, spawn_shared};
use crate::driver::{CollectionHandle, CollectionReader, CommandSender};
use crate::error::{Error, Result};
use crate::executor::background::{self, Producer, Step};
use crate::executor::look_up::{AdaptiveBatchSize, find_by_id};
use crate::planner::change_stream::{EventFilter, Start, StreamPlan};
use crate::planner::look_up;
use crate::query::CommandOptions;

/// The most events in one call to a consumer, which may hold a lock for the whole call.
const MAX_DISPATCHED_EVENTS: usize = 2_000;

/// Receives every event of a collection. The methods run in the dispatcher's task, and must not block.
pub(crate) trait EventConsumer: Any + Send + Sync {
    /// Announces the next `events`, and adds to `lookup` the rows that the consumer needs to process them. An event
    /// can be announced more than once.
    fn prepare<'e>(&self, events: &'e [Event], lookup: &mut RowLookup<'e>);

    /// Delivers the first of the announced events, in order. Each event is delivered once.
    fn consume(&self, events: &[(&Event, RowState)]);

    /// The stream has ended, and [`EventDispatcher::get_failure`] returns the cause. It can be called more than once.
    fn close(&self);
}

/// The rows to read from the collection, for events that have no post-image.
#[derive(Default)]
pub(crate) struct RowLookup<'e> {
    pub(crate) ids: HashSet<&'e Id>,
    /// The top-level fields to project, besides `_id`.
    pub(crate) fields: HashSet<String>,
}

/// What is known of a row after an event.
#[derive(Clone, Copy)]
pub(crate) enum RowState<'a> {
    Deleted,
    /// The post-image, or the looked-up fields of the same or a later version.
    Present(&'a Row),
    Unknown,
}

/// There is one for each pager and runtime. Its stream closes when the last reference to it is dropped.
pub(crate) struct EventDispatcher {
    registrations: Mutex<Registrations>,
    /// The task that opens the stream, and returns the cluster time at which it did.
    open_task: OnceLock<SharedTask<Timestamp>>,
    /// The error that ended the stream.
    failure: OnceLock<Error>,
}

struct Registrations {
    consumers: Vec<Weak<dyn EventConsumer>>,
    /// The time of the last event that was announced.
    announced_time: Timestamp,
}

struct DispatchTask {
    dispatcher: Weak<EventDispatcher>,
    reader: CollectionReader<'static>,
    stream: ChangeStream,
    lookup_size: AdaptiveBatchSize,
}

impl EventDispatcher {
    /// Returns the pager's dispatcher on this runtime, and starts one if none is running. It also returns a time:
    /// the dispatcher receives every write after it, and no acknowledged write is later.
    pub(crate) async fn get_or_start(reader: &CollectionReader<'_>) -> Result<(Arc<Self>, Timestamp)> {
        let source = &reader.collection;
        let is_running = |dispatcher: &(dyn Any + Send + Sync)| {
            dispatcher.downcast_ref::<Self>().is_some_and(|dispatcher| dispatcher.get_failure().is_none())
        };
        let dispatcher =
            source.dispatchers.get_or_create(current_runtime_id(), is_running, || Self::start(source));
        let dispatcher = dispatcher.downcast::<Self>().map_err(|_| Error::task_stopped())?;
        let open_task = dispatcher.open_task.get().cloned().ok_or_else(Error::task_stopped)?;
        let opened_at = reader.sender.deadline.wait(open_task).await?;
        let now = reader.sender.get_operation_time([source]).await?;
        Ok((dispatcher, now.map_or(opened_at, |now| now.max(opened_at))))
    }

    /// Returns the consumer of type `C`, and registers the result of `create` if there is none. It is unregistered
    /// when it is dropped.
    ///
    /// A new consumer may miss events up to the time that `create` is given, so its reads must see every write up to
    /// that time. It may also miss [`close`](EventConsumer::close), so it must check [`Self::get_failure`].
    pub(crate) fn get_or_register<C: EventConsumer>(&self, create: impl FnOnce(Timestamp) -> C) -> Arc<C> {
        let mut registrations = lock(&self.registrations);
        registrations.consumers.retain(|consumer| consumer.strong_count() > 0);
        for consumer in registrations.get_consumers() {
            if let Ok(consumer) = (consumer as Arc<dyn Any + Send + Sync>).downcast::<C>() {
                return consumer;
            }
        }
        let consumer = Arc::new(create(registrations.announced_time));
        registrations.consumers.push(Arc::<C>::downgrade(&consumer));
        consumer
    }

    /// The error that ended the stream, if it has ended.
    pub(crate) fn get_failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    fn start(source: &Arc<CollectionHandle>) -> Arc<Self> {
        let registrations =
            Registrations { consumers: Vec::new(), announced_time: Timestamp { time: 0, increment: 0 } };
        let dispatcher = Arc::new(Self {
            registrations: Mutex::new(registrations),
            open_task: OnceLock::new(),
            failure: OnceLock::new(),
        });
        let reader = CollectionReader {
            collection: source.clone(),
            sender: CommandSender::new(CommandOptions::default(), None),
        };
        dispatcher
            .open_task
            .get_or_init(|| spawn_shared(DispatchTask::spawn(Arc::downgrade(&dispatcher), reader)));
        dispatcher
    }

    /// The consumers of the events up to `time`. One that registers later is told of that time.
    fn begin_dispatch(&self, time: Timestamp) -> Vec<Arc<dyn EventConsumer>> {
        let mut registrations = lock(&self.registrations);
        registrations.announced_time = time;
        registrations.get_consumers()
    }

    /// Records `error`, unless the stream has already failed, and closes every consumer.
    fn fail(dispatcher: &Weak<Self>, error: Error) {
        let Some(dispatcher) = dispatcher.upgrade() else { return };
        dispatcher.failure.get_or_init(|| error);
        let consumers = lock(&dispatcher.registrations).get_consumers();
        for consumer in consumers {
            consumer.close();
        }
    }
}

impl Registrations {
    fn get_consumers(&self) -> Vec<Arc<dyn EventConsumer>> {
        self.consumers.iter().filter_map(Weak::upgrade).collect()
    }
}

impl DispatchTask {
    /// Opens the stream and spawns the task. It returns the cluster time at which the stream opened.
    async fn spawn(
        dispatcher: Weak<EventDispatcher>,
        reader: CollectionReader<'static>,
    ) -> Result<Timestamp> {
        let (stream, opened_at) = open_stream(&reader)
            .await
            .inspect_err(|error| EventDispatcher::fail(&dispatcher, error.clone()))?;
        tokio::spawn(Self { dispatcher, reader, stream, lookup_size: AdaptiveBatchSize::new() }.run());
        Ok(opened_at)
    }

    async fn run(mut self) {
        while self.dispatcher.strong_count() > 0 {
            if let Err(error) = background::step(&mut self).await {
                return EventDispatcher::fail(&self.dispatcher, error);
            }
        }
    }
}

/// The task's runtime may shut down while consumers remain in another.
impl Drop for DispatchTask {
    fn drop(&mut self) {
        EventDispatcher::fail(&self.dispatcher, Error::task_stopped());
    }
}

impl Producer for DispatchTask {
    type Item = ();

    async fn step(&mut self) -> Result<Step<()>> {
        let events = self.stream.peek_events(PollMode::Blocking, MAX_DISPATCHED_EVENTS).await?;
        let Some(dispatcher) = self.dispatcher.upgrade() else { return Ok(Step::Pending) };
        let Some(last_event) = events.last() else { return Ok(Step::Pending) };
        let consumers = dispatcher.begin_dispatch(last_event.time);
        let mut lookup = RowLookup::default();
        for consumer in &consumers {
            consumer.prepare(events, &mut lookup);
        }

        // Each id once, in the order of its first event.
        let mut ids: Vec<_> = events.iter().filter_map(|event| event.id.as_ref()).collect();
        let mut unlisted_ids = lookup.ids.clone();
        ids.retain(|id| unlisted_ids.remove(id));
        let mut rows_by_id: HashMap<&Id, Vec<Row>> = HashMap::new();
        if !ids.is_empty() {
            let _permit = ConcurrencyLimiter::Events.acquire(self.reader.get_catalog().await?.server).await;
            self.reader.read_majority_after(last_event.time).await?;
            lookup.fields.insert("_id".to_owned());
            let fields: Vec<_> = lookup.fields.into_iter().collect();
            let values: Vec<_> = ids.iter().map(|id| &id.0).collect();
            let plan = |ids: &[&Bson]| Ok(look_up::write_find_by_id(ids, Some(&fields)));
            let found = find_by_id(&self.reader, &values, &mut self.lookup_size, plan).await?;
            rows_by_id.extend(ids[..found.id_count].iter().map(|id| (*id, Vec::new())));
            for row in found.rows {
                if let Some(rows) = rows_by_id.get_mut(&row.id()?) {
                    rows.push(row);
                }
            }
        }

        let mut ready_events = Vec::with_capacity(events.len());
        for event in events {
            let rows = event.id.as_ref().and_then(|id| rows_by_id.get(id)).map(Vec::as_slice);
            if rows.is_none() && event.id.as_ref().is_some_and(|id| lookup.ids.contains(id)) {
                // This row did not fit in the lookup, so its event waits for the next step.
                break;
            }
            let state = match (&event.operation, &event.post_image, rows) {
                (Operation::Invalidate(reason), ..) => return Err(Error::collection_gone(reason)),
                (Operation::Delete, ..) | (_, None, Some([])) => RowState::Deleted,
                (_, Some(row), _) | (_, None, Some([row])) => RowState::Present(row),
                _ => RowState::Unknown,
            };
            ready_events.push((event, state));
        }
        for consumer in &consumers {
            consumer.consume(&ready_events);
        }
        let event_count = ready_events.len();
        self.stream.consume_events(event_count);
        Ok(Step::Pending)
    }
}

async fn open_stream(reader: &CollectionReader<'static>) -> Result<(ChangeStream, Timestamp)> {
    // Consumers depend on the collection's collation, and the collection may have been recreated.
    let source = &reader.collection;
    let (catalog, has_images) =
        try_join(source.catalog.refresh(), metadata::may_have_images(&source.collection)).await?;
    ChangeStream::check_collection(&catalog)?;
    let plan = StreamPlan {
        event_filter: EventFilter::default(),
        has_images,
        with_before: has_images,
        verifies_removes: false,
    };
    ChangeStream::open(reader, plan, Start::Now, PollMode::Blocking).await
}
