//! The time by which a page must end.

use std::time::Duration;

use tokio::time::Instant;

use super::task;
use crate::error::{Error, Result};

/// The default never expires.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.map(|timeout| Instant::now() + timeout))
    }

    /// The time that is left, rounded up to the server's unit of one millisecond. An error if there is none.
    pub(super) fn get_remaining(self) -> Result<Option<Duration>> {
        let Some(deadline) = self.0 else { return Ok(None) };
        let remaining = deadline.saturating_duration_since(Instant::now());
        if remaining.is_zero() {
            return Err(Error::max_time_expired());
        }
        let milliseconds = remaining.as_nanos().div_ceil(1_000_000);
        Ok(Some(Duration::from_millis(milliseconds.try_into().unwrap_or(u64::MAX))))
    }

    /// Awaits `future`, which must be safe to drop. A driver future is not: use [`run`](Self::run).
    pub(crate) async fn wait<T>(self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.0 else { return future.await };
        tokio::time::timeout_at(deadline, future).await.unwrap_or_else(|_| Err(Error::max_time_expired()))
    }

    /// Awaits `future`. If the deadline expires first, `future` finishes in the background.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        if self.0.is_none() {
            return future.await;
        }
        self.wait(task::spawn(future)).await
    }
}
