//! A pager's live queries, as one consumer of its change stream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use mongodb::bson::Timestamp;
use tokio::sync::Semaphore;

use super::query::{LiveQuery, QueryDigest};
use super::router::EventRouter;
use crate::change_stream::dispatcher::{EventConsumer, EventDispatcher, RowLookup, RowState};
use crate::change_stream::event::{Event, Operation};
use crate::driver::CollectionReader;
use crate::driver::task::lock;
use crate::error::Result;
use crate::filter::predicate::get_top_level_field;

/// How many of a pager's live queries wait for a `ConcurrencyLimiter` permit at once. One write can invalidate
/// thousands, and those of other pagers should not queue behind them all.
const MAX_CONCURRENT_READS: usize = 3;
const MAX_CONCURRENT_COUNTS: usize = 1;

/// Each of its live queries keeps it alive.
pub(super) struct LiveQueryRegistry {
    pub(super) dispatcher: Arc<EventDispatcher>,
    router: Mutex<EventRouter>,
    queries: Mutex<HashMap<QueryDigest, Weak<LiveQuery>>>,
    pub(super) read_permits: Semaphore,
    pub(super) count_permits: Semaphore,
}

impl LiveQueryRegistry {
    /// Returns the pager's registry on this runtime, and the time that [`EventDispatcher::get_or_start`] returns.
    pub(super) async fn get_or_create(reader: &CollectionReader<'_>) -> Result<(Arc<Self>, Timestamp)> {
        let (dispatcher, now) = EventDispatcher::get_or_start(reader).await?;
        let registry = dispatcher.get_or_register(|min_read_time| Self {
            dispatcher: dispatcher.clone(),
            router: Mutex::new(EventRouter::new(min_read_time)),
            queries: Mutex::default(),
            read_permits: Semaphore::new(MAX_CONCURRENT_READS),
            count_permits: Semaphore::new(MAX_CONCURRENT_COUNTS),
        });
        Ok((registry, now))
    }

    pub(super) fn lock_router(&self) -> MutexGuard<'_, EventRouter> {
        lock(&self.router)
    }

    pub(super) fn lock_queries(&self) -> MutexGuard<'_, HashMap<QueryDigest, Weak<LiveQuery>>> {
        lock(&self.queries)
    }
}

impl EventConsumer for LiveQueryRegistry {
    fn prepare<'e>(&self, events: &'e [Event], lookup: &mut RowLookup<'e>) {
        let Some(last_event) = events.last() else { return };
        let mut router = self.lock_router();
        // A query that is added after this reads these writes itself, so the lookup need not cover its fields.
        router.advance_read_time(last_event.time);
        for event in events {
            if event.post_image.is_none()
                && event.operation != Operation::Delete
                && router.get_shapes().any(|shape| shape.needs_row(event))
            {
                lookup.ids.extend(&event.id);
            }
        }
        let paths = router.get_shapes().flat_map(|shape| shape.equality_paths.iter().chain(&shape.key_paths));
        lookup.fields.extend(paths.map(|path| get_top_level_field(path).to_owned()));
    }

    fn consume(&self, events: &[(&Event, RowState)]) {
        let mut router = self.lock_router();
        for (event, state) in events {
            router.route_event(event, *state);
        }
    }

    fn close(&self) {
        self.lock_router().remove_all_queries();
    }
}
