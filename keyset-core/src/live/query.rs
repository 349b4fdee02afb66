//! One distinct live query, and the subscriptions to its results.

use std::sync::{Arc, Weak};

use mongodb::bson::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::refresh::{LatestResult, QueryResult, RefreshTask};
use super::registry::LiveQueryRegistry;
use super::router::QueryId;
use crate::bson::codec;
use crate::catalog::CollectionInfo;
use crate::error::{Error, Result};
use crate::key::range::KeyBound;
use crate::page::reader::PageReader;
use crate::page::settings::Start;

/// A digest of everything that determines a query's results. That excludes its secret, scope and row type.
pub(super) type QueryDigest = [u8; 32];

/// Each of its subscriptions keeps it alive.
pub(super) struct LiveQuery {
    registry: Arc<LiveQueryRegistry>,
    id: QueryId,
    digest: QueryDigest,
    results: watch::Receiver<LatestResult>,
}

pub(super) struct Subscription {
    _query: Arc<LiveQuery>,
    results: watch::Receiver<LatestResult>,
}

impl Subscription {
    /// Subscribes to the live query for `page_reader`, and returns a result that includes every write so far.
    pub(super) async fn open(page_reader: PageReader<'static>) -> Result<(Self, Arc<QueryResult>)> {
        let deadline = page_reader.executor.sender.deadline;
        let digest = compute_digest(&page_reader)?;
        let (registry, now) = LiveQueryRegistry::get_or_create(&page_reader.executor.get_reader()).await?;
        let catalog = page_reader.executor.get_reader().get_catalog().await?;

        // Dropping a `LiveQuery` locks `queries`, so `existing` must outlive the guard.
        let existing;
        let query = {
            let mut queries = registry.lock_queries();
            existing = queries.get(&digest).and_then(Weak::upgrade);
            if let Some(query) = &existing
                && registry.lock_router().request_read(query.id, now)
            {
                query.clone()
            } else {
                let query = LiveQuery::start(&registry, digest, page_reader, &catalog, now);
                queries.insert(digest, Arc::downgrade(&query));
                query
            }
        };
        let mut subscription = Self { results: query.results.clone(), _query: query };
        subscription.results.mark_changed();
        loop {
            let result = deadline.wait(subscription.next_result()).await?;
            if result.read_time >= now {
                return Ok((subscription, result));
            }
        }
    }

    /// Waits for a result that this subscription has not returned, and returns the latest.
    pub(super) async fn next_result(&mut self) -> Result<Arc<QueryResult>> {
        loop {
            self.results.changed().await.map_err(|_| Error::task_stopped())?;
            if let Some(outcome) = self.results.borrow_and_update().clone() {
                return outcome;
            }
        }
    }
}

impl LiveQuery {
    fn start(
        registry: &Arc<LiveQueryRegistry>,
        digest: QueryDigest,
        page_reader: PageReader<'static>,
        catalog: &CollectionInfo,
        min_read_time: Timestamp,
    ) -> Arc<Self> {
        let (id, results) = RefreshTask::spawn(registry.clone(), page_reader, catalog, min_read_time);
        Arc::new(Self { registry: registry.clone(), id, digest, results })
    }
}

impl Drop for LiveQuery {
    fn drop(&mut self) {
        let mut queries = self.registry.lock_queries();
        if queries.get(&self.digest).is_some_and(|query| query.strong_count() == 0) {
            queries.remove(&self.digest);
        }
        self.registry.lock_router().remove_query(self.id);
    }
}

fn compute_digest(PageReader { query, request, .. }: &PageReader) -> Result<QueryDigest> {
    #[derive(Serialize)]
    struct Parts<T> {
        parts: T,
    }
    let to_parts = |bound: &KeyBound| (bound.inclusive, bound.position.values().to_vec());
    let start = match &request.start {
        Start::OfRange | Start::AroundId(_) => None,
        Start::At(start) => Some((false, to_parts(start))),
        Start::Around(pivot) => Some((true, to_parts(pivot))),
    };
    let selection = &query.selection;
    let spec = &selection.spec;
    let range = &request.range;
    let bounds = [&range.starts, &range.ends].map(|side| side.iter().map(to_parts).collect::<Vec<_>>());
    let ranks: Vec<_> = spec.keys.iter().map(|key| key.placement.listed()).collect();
    let parts = (
        (spec.sort(query.binding.direction), spec.sort(range.direction), &spec.collation, ranks),
        (&selection.filter, &selection.pinned, selection.collate_filter),
        (&selection.pipeline, selection.projection(), &selection.hint),
        (bounds, start, request.limit, request.skip, request.count_options),
        (query.options.max_time.map(|time| time.as_secs_f64()), &query.options.comment),
    );
    Ok(Sha256::digest(codec::encode(&Parts { parts })?.as_bytes()).into())
}
