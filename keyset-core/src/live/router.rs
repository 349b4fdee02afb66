//! Finds the live queries that an event invalidates without visiting the others, and tracks what is stale in each.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use mongodb::bson::Timestamp;
use tokio::sync::Notify;

use super::invalidation::{self, Bucket, EventEffect, InvalidationFilter, QueryShape, Staleness};
use crate::change_stream::dispatcher::RowState;
use crate::change_stream::event::Event;

/// The most events that are buffered for a query while it is being read. With more, it is read again.
const MAX_BUFFERED_EFFECTS: usize = 10_000;

const MIN_TIMESTAMP: Timestamp = Timestamp { time: 0, increment: 0 };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueryId(u64);

/// A multimap from hashes to queries.
#[derive(Default)]
struct QueryIndex(BTreeSet<(u64, QueryId)>);

pub(super) struct EventRouter {
    queries: HashMap<QueryId, QueryState>,
    next_id: u64,
    by_row: QueryIndex,
    by_bucket: HashMap<Arc<QueryShape>, QueryIndex>,
    /// The queries that are being read. Their rows are not known yet.
    reads_in_progress: HashSet<QueryId>,
    /// Each read sees every write up to this time, which is that of the last event or the last subscription.
    min_read_time: Timestamp,
}

struct QueryState {
    filter: InvalidationFilter,
    staleness: Staleness,
    /// A new subscriber is waiting for the next result.
    is_awaited: bool,
    /// The last reads of the rows and of the counts saw every write up to these times.
    rows_read_time: Timestamp,
    counts_read_time: Timestamp,
    /// The events that arrived during the read in progress.
    buffered_effects: Vec<EventEffect>,
    notify: Arc<Notify>,
}

impl QueryIndex {
    fn get(&self, hash: u64) -> impl Iterator<Item = QueryId> {
        self.0.range((hash, QueryId(0))..=(hash, QueryId(u64::MAX))).map(|(_, id)| *id)
    }

    fn insert(&mut self, id: QueryId, hashes: &[u64]) {
        self.0.extend(hashes.iter().map(|hash| (*hash, id)));
    }

    fn remove(&mut self, id: QueryId, hashes: &[u64]) {
        for hash in hashes {
            self.0.remove(&(*hash, id));
        }
    }
}

impl QueryState {
    /// Marks `parts` stale, except those whose last read saw the write at `write_time`.
    fn invalidate(&mut self, parts: Staleness, write_time: Timestamp) {
        let previous = self.staleness;
        self.staleness.rows |= parts.rows && write_time > self.rows_read_time;
        self.staleness.counts |= parts.counts && write_time > self.counts_read_time;
        if self.staleness != previous {
            self.notify.notify_one();
        }
    }

    fn apply_effect(&mut self, effect: &EventEffect) {
        self.invalidate(self.filter.evaluate(effect), effect.time);
    }
}

impl EventRouter {
    pub(super) fn new(min_read_time: Timestamp) -> Self {
        Self {
            queries: HashMap::new(),
            next_id: 0,
            by_row: QueryIndex::default(),
            by_bucket: HashMap::new(),
            reads_in_progress: HashSet::new(),
            min_read_time,
        }
    }

    /// The query's first read will see every write up to `time`. `notify` is signalled whenever the query needs a
    /// read, and when it is removed.
    pub(super) fn add_query(
        &mut self,
        filter: InvalidationFilter,
        time: Timestamp,
        notify: Arc<Notify>,
    ) -> QueryId {
        self.advance_read_time(time);
        self.next_id += 1;
        let state = QueryState {
            filter,
            staleness: Staleness::ALL,
            is_awaited: false,
            rows_read_time: MIN_TIMESTAMP,
            counts_read_time: MIN_TIMESTAMP,
            buffered_effects: Vec::new(),
            notify,
        };
        self.insert_state(QueryId(self.next_id), state);
        QueryId(self.next_id)
    }

    pub(super) fn remove_query(&mut self, id: QueryId) {
        if let Some(state) = self.take_state(id) {
            state.notify.notify_one();
        }
    }

    pub(super) fn remove_all_queries(&mut self) {
        for id in self.queries.keys().copied().collect::<Vec<_>>() {
            self.remove_query(id);
        }
    }

    fn insert_state(&mut self, id: QueryId, state: QueryState) {
        self.by_row.insert(id, &state.filter.row_hashes);
        self.by_bucket.entry(state.filter.shape.clone()).or_default().insert(id, &state.filter.bucket_hashes);
        self.queries.insert(id, state);
    }

    fn take_state(&mut self, id: QueryId) -> Option<QueryState> {
        let state = self.queries.remove(&id)?;
        self.reads_in_progress.remove(&id);
        self.by_row.remove(id, &state.filter.row_hashes);
        let index = self.by_bucket.get_mut(&state.filter.shape)?;
        index.remove(id, &state.filter.bucket_hashes);
        if index.0.is_empty() {
            self.by_bucket.remove(&state.filter.shape);
        }
        Some(state)
    }

    pub(super) fn get_shapes(&self) -> impl Iterator<Item = &QueryShape> {
        self.by_bucket.keys().map(|shape| &**shape)
    }

    /// Makes every later read see every write up to `time`.
    pub(super) fn advance_read_time(&mut self, time: Timestamp) {
        self.min_read_time = self.min_read_time.max(time);
    }

    /// Requests a result that includes every write up to `time`. It returns false if the query was removed.
    pub(super) fn request_read(&mut self, id: QueryId, time: Timestamp) -> bool {
        self.advance_read_time(time);
        let Some(state) = self.queries.get_mut(&id) else { return false };
        if state.rows_read_time < time {
            state.is_awaited = true;
            state.notify.notify_one();
        }
        true
    }

    /// What is stale, and whether a subscriber is waiting. `None` if the query was removed.
    pub(super) fn get_pending_work(&self, id: QueryId) -> Option<(Staleness, bool)> {
        self.queries.get(&id).map(|state| (state.staleness, state.is_awaited))
    }

    /// Records that the query's rows are being read. The read must see every write up to the returned time.
    pub(super) fn begin_read(&mut self, id: QueryId, includes_counts: bool) -> Timestamp {
        if let Some(state) = self.queries.get_mut(&id) {
            state.is_awaited = false;
            state.staleness.rows = false;
            state.rows_read_time = self.min_read_time;
            if includes_counts {
                state.staleness.counts = false;
                state.counts_read_time = self.min_read_time;
            }
            self.reads_in_progress.insert(id);
        }
        self.min_read_time
    }

    /// Indexes the query by the `filter` of its new result, and evaluates that on the events that arrived during
    /// the read. `invalidates_counts` means that the read itself has made the counts stale.
    pub(super) fn end_read(&mut self, id: QueryId, filter: InvalidationFilter, invalidates_counts: bool) {
        let Some(mut state) = self.take_state(id) else { return };
        let effects = std::mem::take(&mut state.buffered_effects);
        if effects.len() == MAX_BUFFERED_EFFECTS || !effects.is_empty() && filter.shape != state.filter.shape
        {
            state.invalidate(Staleness::ALL, self.min_read_time);
        }
        state.staleness.counts |= invalidates_counts;
        state.filter = filter;
        for effect in &effects {
            state.apply_effect(effect);
        }
        self.insert_state(id, state);
    }

    pub(super) fn route_event(&mut self, event: &Event, row_state: RowState) {
        let effects: HashMap<_, _> =
            self.by_bucket.keys().map(|shape| (shape, shape.get_effect(event, row_state))).collect();
        // `effect` spares a lookup by shape where the caller has it.
        let mut apply_to_query = |id, effect: Option<&EventEffect>| {
            if !self.reads_in_progress.contains(&id)
                && let Some(state) = self.queries.get_mut(&id)
                && let Some(effect) = effect.or_else(|| effects.get(&state.filter.shape))
            {
                state.apply_effect(effect);
            }
        };
        if let Some(row_id) = &event.id {
            self.by_row.get(invalidation::hash_id(row_id)).for_each(|id| apply_to_query(id, None));
        }
        for (shape, effect) in &effects {
            let index = &self.by_bucket[*shape];
            let mut apply_to_bucket = |bucket| match bucket {
                Bucket::None => {}
                Bucket::One(hash) => index.get(hash).for_each(|id| apply_to_query(id, Some(effect))),
                Bucket::Any => index.0.iter().for_each(|(_, id)| apply_to_query(*id, Some(effect))),
            };
            apply_to_bucket(effect.new_bucket);
            if effect.old_bucket != effect.new_bucket {
                apply_to_bucket(effect.old_bucket);
            }
        }
        for id in &self.reads_in_progress {
            if let Some(state) = self.queries.get_mut(id)
                && state.buffered_effects.len() < MAX_BUFFERED_EFFECTS
            {
                state.buffered_effects.extend(effects.get(&state.filter.shape).cloned());
            }
        }
    }
}
