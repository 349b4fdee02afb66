//! A collection, and the state that a pager and its clones keep for it between requests.

use std::any::Any;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mongodb::Collection;
use mongodb::bson::Document;
use tokio::runtime;

use super::catalog_cache::{CatalogCache, REFRESH_INTERVAL};
use super::identity::look_up_identity;
use super::metadata;
use super::task::{WeakMap, lock};
use crate::error::Result;
use crate::token::identity::CollectionIdentity;

/// The most entries in a set of [`Memo`]s, so that orders made at run time cannot fill memory or the log.
const MAX_MEMOS: usize = 3_000;

pub(crate) struct CollectionHandle {
    pub(crate) collection: Collection<Document>,
    pub(crate) namespace: String,
    pub(crate) catalog: CatalogCache,
    /// The change stream dispatcher that live pages share, for each runtime that has one. Its type belongs to a
    /// module below this one.
    pub(crate) dispatchers: WeakMap<runtime::Id, dyn Any + Send + Sync>,
    /// The server has accepted a command with `min` or `max`.
    has_accepted_seek: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The approximate number of rows, and when it was read.
    row_count: Option<(usize, Instant)>,
    last_identity: Option<CollectionIdentity>,
    memos: HashSet<Memo>,
}

/// Work that need not be repeated for an order, which is identified by its fingerprint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Memo {
    Warned {
        order: u32,
    },
    /// The rank of this key lists no value twice.
    DistinctRank {
        order: u32,
        key_index: usize,
        collated: bool,
    },
}

impl CollectionHandle {
    pub(crate) fn new(collection: Collection<Document>) -> Self {
        Self {
            namespace: collection.namespace().to_string(),
            catalog: CatalogCache::new(collection.clone()),
            collection,
            has_accepted_seek: AtomicBool::new(false),
            dispatchers: WeakMap::new(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn has_accepted_seek(&self) -> bool {
        self.has_accepted_seek.load(Ordering::Relaxed)
    }

    pub(crate) fn record_accepted_seek(&self) {
        self.has_accepted_seek.store(true, Ordering::Relaxed);
    }

    /// A recent estimate of the number of rows. It is `usize::MAX` if the server will not report one.
    pub(crate) async fn get_row_count(self: Arc<Self>) -> Result<usize> {
        if let Some((row_count, read_at)) = lock(&self.state).row_count
            && read_at.elapsed() < REFRESH_INTERVAL
        {
            return Ok(row_count);
        }
        let row_count = metadata::estimate_row_count(&self.collection).await?.unwrap_or(usize::MAX);
        lock(&self.state).row_count = Some((row_count, Instant::now()));
        Ok(row_count)
    }

    pub(crate) async fn look_up_identity(&self) -> Result<CollectionIdentity> {
        let identity = look_up_identity(&self.collection).await?;
        lock(&self.state).last_identity = Some(identity);
        Ok(identity)
    }

    /// What [`look_up_identity`](Self::look_up_identity) last returned.
    pub(crate) fn get_last_identity(&self) -> Option<CollectionIdentity> {
        lock(&self.state).last_identity
    }

    pub(crate) fn has_memo(&self, memo: Memo) -> bool {
        lock(&self.state).memos.contains(&memo)
    }

    /// Whether `memo` is new, and there was capacity for it.
    pub(crate) fn add_memo(&self, memo: Memo) -> bool {
        let mut state = lock(&self.state);
        state.memos.len() < MAX_MEMOS && state.memos.insert(memo)
    }
}
