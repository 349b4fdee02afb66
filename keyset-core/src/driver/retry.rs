//! When a read is sent again after a transient error.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::{Error, Result};

const MAX_RETRIES: usize = 6;
/// The delay doubles with each retry, and jitter adds up to as much again.
const MIN_DELAY: Duration = Duration::from_millis(50);

/// Exponential backoff, for background work that must survive a failover. Jitter keeps the tasks that one failover
/// interrupts from retrying together.
#[derive(Default)]
pub(crate) struct Backoff {
    /// Created at the first error, since most work has none.
    delays: Option<ExponentialBackoff>,
}

impl Backoff {
    /// Sleeps until the next attempt. It returns `error` if that is not transient, or no retry is left.
    pub(crate) async fn wait_after(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        let Some(delay) = self.delays.get_or_insert_with(create_delays).next() else { return Err(error) };
        tracing::debug!(code = error.code(), ?delay, "retrying after a transient error");
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

fn create_delays() -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(MIN_DELAY).with_max_times(MAX_RETRIES).with_jitter().build()
}

/// Retries once with no delay, as the driver does for its own reads and not for `run_command`.
pub(super) async fn retry_once<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    match attempt().await {
        Err(error) if error.is_transient() && !error.found_no_server() => attempt().await,
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn six_delays_double_and_have_jitter() {
        let delays: Vec<_> = create_delays().collect();
        assert_eq!(delays.len(), 6);
        for (index, delay) in delays.iter().enumerate() {
            let min_millis = 50 << index;
            // The delays are computed as `f32`, so one can be a fraction of a millisecond short.
            assert!((min_millis - 1..=2 * min_millis).contains(&delay.as_millis()), "{delays:?}");
        }
        assert_ne!(delays, create_delays().collect::<Vec<_>>());
    }
}
