//! The last catalog that was loaded for a collection, and the features that its server has rejected.
//!
//! Each refresh runs in its own task, and a failed one leaves the last catalog in place. Time decides only when to
//! refresh. Which reads must be validated against a newer catalog is decided by `planner::validation`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mongodb::Collection;
use mongodb::bson::Document;
use tokio::runtime;

use super::metadata;
use super::task::{SharedTask, current_runtime_id, lock, spawn_shared};
use crate::catalog::{CollectionInfo, FeatureLevel};
use crate::error::{Error, ErrorKind, Result};

/// How often a pager that is in use looks for new indexes, and tries a feature that was rejected temporarily.
pub(crate) const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// It is longer than the driver's default timeout for server selection, whose error says more.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(45);

/// A request that finds no catalog shares a refresh that is at most this old. An older one may be blocked.
const MAX_SHARED_REFRESH_AGE: Duration = Duration::from_secs(1);

pub(crate) struct CatalogCache {
    collection: Collection<Document>,
    state: Arc<Mutex<State>>,
}

struct State {
    loaded: Option<LoadedCatalog>,
    /// The refresh that was started last. It may have finished.
    latest_refresh: Option<Refresh>,
    /// The highest level that the driver allows and the server has not rejected permanently.
    feature_level: FeatureLevel,
    /// The level that was left by the last temporary rejection, and when that was.
    temporary_level: Option<(FeatureLevel, Instant)>,
}

struct LoadedCatalog {
    catalog: Arc<CollectionInfo>,
    /// Its listing was sent after this instant.
    started_at: Instant,
}

struct Refresh {
    task: SharedTask<Arc<CollectionInfo>>,
    started_at: Instant,
    runtime: runtime::Id,
    has_failed: bool,
}

/// How long a server's rejection of a feature holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Persistence {
    Permanent,
    Temporary,
}

impl CatalogCache {
    pub(super) fn new(collection: Collection<Document>) -> Self {
        let state = State {
            loaded: None,
            latest_refresh: None,
            feature_level: FeatureLevel::of_driver(),
            temporary_level: None,
        };
        Self { collection, state: Arc::new(Mutex::new(state)) }
    }

    /// The last catalog, if one has been loaded. It starts the periodic refresh if that is due, and does not wait.
    pub(crate) fn get_cached(&self) -> Option<Arc<CollectionInfo>> {
        let state = lock(&self.state);
        let catalog = state.loaded.as_ref()?.catalog.clone();
        let is_due =
            state.latest_refresh.as_ref().is_none_or(|last| last.started_at.elapsed() > REFRESH_INTERVAL);
        if is_due {
            drop(self.start_refresh(state));
        }
        Some(catalog)
    }

    /// The last catalog. It waits only if none has been loaded.
    pub(crate) async fn get(&self) -> Result<Arc<CollectionInfo>> {
        if let Some(catalog) = self.get_cached() {
            return Ok(catalog);
        }
        let now = Instant::now();
        self.get_listed_after(now.checked_sub(MAX_SHARED_REFRESH_AGE).unwrap_or(now)).await
    }

    /// The catalog from a listing that is sent after this call.
    pub(crate) async fn refresh(&self) -> Result<Arc<CollectionInfo>> {
        self.get_listed_after(Instant::now()).await
    }

    /// The catalog from a listing that was sent after `instant`. An unchanged catalog keeps its `Arc`.
    pub(crate) async fn get_listed_after(&self, instant: Instant) -> Result<Arc<CollectionInfo>> {
        let task = {
            let state = lock(&self.state);
            if let Some(loaded) = &state.loaded
                && loaded.started_at >= instant
            {
                return Ok(loaded.catalog.clone());
            }
            match &state.latest_refresh {
                Some(refresh)
                    if refresh.started_at >= instant
                        && !refresh.has_failed
                        && refresh.runtime == current_runtime_id() =>
                {
                    refresh.task.clone()
                }
                _ => self.start_refresh(state),
            }
        };
        task.await
    }

    fn start_refresh(&self, mut state: std::sync::MutexGuard<'_, State>) -> SharedTask<Arc<CollectionInfo>> {
        let started_at = Instant::now();
        let previous = state.loaded.as_ref().map(|loaded| loaded.catalog.clone());
        let (collection, shared_state) = (self.collection.clone(), Arc::downgrade(&self.state));
        let task = spawn_shared(async move {
            let loading = tokio::time::timeout(
                REFRESH_TIMEOUT,
                metadata::load_catalog(&collection, previous.as_deref()),
            );
            let outcome = loading.await.unwrap_or_else(|_| {
                let message = format!("MongoDB did not answer `listIndexes` within {REFRESH_TIMEOUT:?}");
                Err(Error::new(ErrorKind::Driver, message))
            });
            let state = shared_state.upgrade().ok_or_else(Error::task_stopped)?;
            lock(&state).finish_refresh(outcome, started_at)
        });
        state.latest_refresh = Some(Refresh {
            task: task.clone(),
            started_at,
            runtime: current_runtime_id(),
            has_failed: false,
        });
        task
    }

    /// The features that no rejection has ruled out.
    pub(crate) fn get_feature_level(&self) -> FeatureLevel {
        let state = lock(&self.state);
        match state.temporary_level {
            Some((level, since)) if since.elapsed() < REFRESH_INTERVAL => level.min(state.feature_level),
            _ => state.feature_level,
        }
    }

    pub(crate) fn lower_feature_level(&self, level: FeatureLevel, persistence: Persistence) {
        let mut state = lock(&self.state);
        match persistence {
            Persistence::Permanent => state.feature_level = state.feature_level.min(level),
            Persistence::Temporary => state.temporary_level = Some((level, Instant::now())),
        }
    }
}

impl State {
    fn finish_refresh(
        &mut self,
        outcome: Result<CollectionInfo>,
        started_at: Instant,
    ) -> Result<Arc<CollectionInfo>> {
        let listed = outcome.inspect_err(|error| {
            tracing::debug!(%error, "the catalog refresh failed");
            if let Some(refresh) = &mut self.latest_refresh {
                refresh.has_failed |= refresh.started_at == started_at;
            }
        })?;
        let catalog = match &self.loaded {
            // Refreshes can finish out of order.
            Some(loaded) if loaded.started_at > started_at => return Ok(loaded.catalog.clone()),
            Some(loaded) if *loaded.catalog == listed => loaded.catalog.clone(),
            _ => Arc::new(listed),
        };
        self.loaded = Some(LoadedCatalog { catalog: catalog.clone(), started_at });
        Ok(catalog)
    }
}
