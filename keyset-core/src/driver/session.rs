//! A session that the commands of one query use one at a time.
//!
//! Its mutex is held across an `await`, because a session runs one command at a time. Only one query and its clones
//! can reach it.

use std::borrow::BorrowMut;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use mongodb::ClientSession;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

/// Unlike `Mutex<&'s mut _>`, a trait object lets `'s` shrink, as in `query = query.session(..)`.
#[derive(Clone)]
pub(crate) struct Session<'s>(Arc<dyn Lock + 's>);

trait Lock: Send + Sync {
    fn lock(&self) -> BoxFuture<'_, MappedMutexGuard<'_, ClientSession>>;
}

impl<S: BorrowMut<ClientSession> + Send> Lock for Mutex<S> {
    fn lock(&self) -> BoxFuture<'_, MappedMutexGuard<'_, ClientSession>> {
        Box::pin(async { MutexGuard::map(Mutex::lock(self).await, S::borrow_mut) })
    }
}

impl<'s> Session<'s> {
    /// From a session, or a mutable reference to one.
    pub(crate) fn new(session: impl BorrowMut<ClientSession> + Send + 's) -> Self {
        Self(Arc::new(Mutex::new(session)))
    }

    pub(super) fn lock(&self) -> BoxFuture<'_, MappedMutexGuard<'_, ClientSession>> {
        self.0.lock()
    }
}
