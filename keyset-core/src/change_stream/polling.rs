//! How change streams wait for events without exhausting the client's connection pool.
//!
//! A long poll receives an event at once, but holds a connection, and a pool has ten by default. So only a few streams
//! may long-poll, and busy ones have priority. The others poll at intervals, and hold no connection in between. The
//! driver does not report which pagers share a pool, so the limit is for the whole process.
//!
//! The right to long-poll is a lease that each poll renews. So a stream whose consumer, runtime or server has stopped
//! loses it, and no stream ever waits for one.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::driver::task::lock;

const MAX_LONG_POLLS: u32 = 3;
/// How long the server holds a long poll while it has no event.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(1);
const LEASE_DURATION: Duration = Duration::from_secs(2);
/// A stream that has had no event for this long gives up its lease, if others could use it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// Each polling stream adds this to the longest interval, so all idle ones together poll at most 250 times a second.
const INTERVAL_PER_STREAM: Duration = Duration::from_millis(4);

/// The stream that holds each lease, and when the lease expires.
static LEASES: Mutex<Vec<(u64, Instant)>> = Mutex::new(Vec::new());
static NEXT_STREAM_ID: AtomicU64 = AtomicU64::new(0);
/// The number of [`ActivePoll`]s. A stream that nobody reads has none.
static ACTIVE_POLLS: AtomicU32 = AtomicU32::new(0);

/// Whether a poll may wait for events.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PollMode {
    /// The stream's reader has other work.
    NonBlocking,
    Blocking,
}

pub(super) struct PollSchedule {
    stream_id: u64,
    has_lease: bool,
    last_event_at: Instant,
    /// The last reply may not have held every event that is ready.
    has_more: bool,
}

/// Counts a stream as polling, until it is dropped.
pub(super) struct ActivePoll(());

impl ActivePoll {
    pub(super) fn begin() -> Self {
        ACTIVE_POLLS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for ActivePoll {
    fn drop(&mut self) {
        ACTIVE_POLLS.fetch_sub(1, Ordering::Relaxed);
    }
}

impl PollSchedule {
    pub(super) fn new() -> Self {
        let stream_id = NEXT_STREAM_ID.fetch_add(1, Ordering::Relaxed);
        Self { stream_id, has_lease: false, last_event_at: Instant::now(), has_more: true }
    }

    /// Takes, renews or gives up a lease. It returns whether that changed the [await time](Self::get_await_time).
    pub(super) fn update_lease(&mut self, mode: PollMode) -> bool {
        let is_eligible = mode == PollMode::Blocking
            && (self.last_event_at.elapsed() < IDLE_TIMEOUT
                || ACTIVE_POLLS.load(Ordering::Relaxed) <= MAX_LONG_POLLS);
        let now = Instant::now();
        let mut leases = lock(&LEASES);
        leases.retain(|(holder, expires_at)| *holder != self.stream_id && *expires_at > now);
        let has_lease = is_eligible && leases.len() < MAX_LONG_POLLS as usize;
        if has_lease {
            leases.push((self.stream_id, now + LEASE_DURATION));
        }
        std::mem::replace(&mut self.has_lease, has_lease) != has_lease
    }

    /// How long the server may hold a `getMore`.
    pub(super) fn get_await_time(&self) -> Duration {
        if self.has_lease { LONG_POLL_TIMEOUT } else { Duration::ZERO }
    }

    /// Sleeps, unless the server will wait instead. The interval grows with the time since the last event.
    pub(super) async fn sleep_until_due(&self, mode: PollMode) {
        if !self.has_lease && !self.has_more && mode == PollMode::Blocking {
            let max_interval = INTERVAL_PER_STREAM * ACTIVE_POLLS.load(Ordering::Relaxed).clamp(10, 2_000);
            let interval = self.last_event_at.elapsed().clamp(max_interval / 16, max_interval);
            // Jitter keeps streams that were opened together from polling together.
            tokio::time::sleep(interval.mul_f64(rand::random_range(0.75..1.25))).await;
        }
    }

    /// Records whether a reply had events, or shows that the stream is behind.
    pub(super) fn record_reply(&mut self, has_progress: bool) {
        self.has_more = has_progress;
        if has_progress {
            self.last_event_at = Instant::now();
        }
    }
}

impl Drop for PollSchedule {
    fn drop(&mut self) {
        lock(&LEASES).retain(|(holder, _)| *holder != self.stream_id);
    }
}
