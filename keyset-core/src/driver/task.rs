//! Work that several requests share, and state that belongs to one Tokio runtime.
//!
//! A task makes progress only while its runtime does. So a request waits only for tasks of its own runtime, and shared
//! state that has a task is keyed by [`runtime::Id`](tokio::runtime::Id).

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::error::{Error, Result};

/// The result of a spawned task. Any number of requests can await a clone, and the task runs whether or not they do.
pub(crate) type SharedTask<T> = Shared<BoxFuture<'static, Result<T>>>;

pub(crate) fn spawn_shared<T: Clone + Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> SharedTask<T> {
    spawn(future).boxed().shared()
}

/// Runs `future` to its end, even if the returned future is dropped.
pub(super) fn spawn<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    tokio::spawn(future).map(|outcome| outcome.unwrap_or_else(|_| Err(Error::task_stopped())))
}

pub(crate) fn current_runtime_id() -> tokio::runtime::Id {
    tokio::runtime::Handle::current().id()
}

/// No update under these mutexes can be left half done, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A small map whose values live only while they are in use.
pub(crate) struct WeakMap<K, V: ?Sized>(Mutex<Vec<(K, Weak<V>)>>);

impl<K: PartialEq, V: ?Sized> WeakMap<K, V> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The value of `key`, if there is one and it `is_usable`. Otherwise `create` makes its replacement.
    pub(crate) fn get_or_create(
        &self,
        key: K,
        is_usable: impl FnOnce(&V) -> bool,
        create: impl FnOnce() -> Arc<V>,
    ) -> Arc<V> {
        let mut entries = lock(&self.0);
        if let Some((_, value)) = entries.iter().find(|(existing, _)| *existing == key)
            && let Some(value) = value.upgrade()
            && is_usable(&value)
        {
            return value;
        }
        let value = create();
        entries.retain(|(existing, value)| *existing != key && value.strong_count() > 0);
        entries.push((key, Arc::downgrade(&value)));
        value
    }
}
