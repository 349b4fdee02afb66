//! Keeps the work that writes cause from filling a client's connection pool.
//!
//! One write can wake hundreds of feeds and live pages, and a pool has ten connections by default. So their
//! commands need a permit: six at once, which with the three long polls leaves one connection for other queries.
//! The driver does not report which pagers share a pool. It has one for each server, so all the pagers that read from
//! one server share the permits. Each runtime has its own, since a stopped runtime would never release one.

use std::sync::Arc;
use std::time::Duration;

use mongodb::bson::oid::ObjectId;
use tokio::runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::task::{WeakMap, current_runtime_id};
use crate::catalog::ServerCapabilities;

/// After this long, work proceeds without a permit, so that a few slow queries cannot stop all the others.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

static SEMAPHORES: WeakMap<(runtime::Id, Option<ObjectId>, ConcurrencyLimiter), Semaphore> = WeakMap::new();

/// The permits of the whole process for cursors that hold a connection. Nothing waits for one.
static PINNED_CURSORS: Semaphore = Semaphore::const_new(3);

/// A permit to keep a cursor open behind a load balancer, if one is free.
pub(super) fn try_acquire_pinned_cursor() -> Option<SemaphorePermit<'static>> {
    PINNED_CURSORS.try_acquire().ok()
}

/// Each kind of work has its own permits, so that slow work does not delay fast work. Only background tasks take them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ConcurrencyLimiter {
    /// Polling a change stream, or looking up the rows of its events.
    Events,
    LivePages,
    LiveCounts,
}

impl ConcurrencyLimiter {
    fn permit_count(self) -> usize {
        match self {
            Self::Events => 2,
            Self::LivePages => 3,
            Self::LiveCounts => 1,
        }
    }

    /// `None` after [`ACQUIRE_TIMEOUT`].
    pub(crate) async fn acquire(self, server: ServerCapabilities) -> Option<OwnedSemaphorePermit> {
        let key = (current_runtime_id(), server.process_id, self);
        let semaphore =
            SEMAPHORES.get_or_create(key, |_| true, || Arc::new(Semaphore::new(self.permit_count())));
        tokio::time::timeout(ACQUIRE_TIMEOUT, semaphore.acquire_owned()).await.ok()?.ok()
    }
}
