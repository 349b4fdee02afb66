//! The task that reads a live query again whenever it is stale, at a limited rate.

use std::sync::Arc;
use std::time::Duration;

use mongodb::bson::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::invalidation::{InvalidationFilter, Staleness};
use super::registry::LiveQueryRegistry;
use super::router::QueryId;
use crate::catalog::CollectionInfo;
use crate::driver::limiter::ConcurrencyLimiter;
use crate::error::Result;
use crate::executor::background::{self, Producer, Step};
use crate::page::reader::{PageReader, RawPage};
use crate::page::settings::CountOptions;

/// The minimum interval between reads of a query's rows, after a burst of [`BURST_READ_COUNT`] reads.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(50);
const BURST_READ_COUNT: u32 = 3;
/// The minimum interval between reads of its counts.
const MIN_COUNT_INTERVAL: Duration = Duration::from_secs(1);

/// `None` until the first read has finished.
pub(super) type LatestResult = Option<Result<Arc<QueryResult>>>;

pub(super) struct QueryResult {
    pub(super) page: RawPage,
    /// The page includes every write up to this time.
    pub(super) read_time: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
enum ReadKind {
    Rows,
    RowsAndCounts,
}

pub(super) struct RefreshTask {
    registry: Arc<LiveQueryRegistry>,
    id: QueryId,
    notify: Arc<Notify>,
    page_reader: PageReader<'static>,
    /// The counts that the query requests. Each read sets in `page_reader` whether it includes them.
    count_options: CountOptions,
    last_result: Option<Arc<QueryResult>>,
    /// The earliest times for the next read of the rows, and of the counts.
    next_read_at: Instant,
    next_count_at: Instant,
    /// `Some` from when a read is due until it succeeds, so that a retry repeats it.
    due_read: Option<ReadKind>,
}

impl RefreshTask {
    /// Adds the query to the router, and spawns its task. The first result includes every write up to `min_read_time`.
    pub(super) fn spawn(
        registry: Arc<LiveQueryRegistry>,
        page_reader: PageReader<'static>,
        catalog: &CollectionInfo,
        min_read_time: Timestamp,
    ) -> (QueryId, watch::Receiver<LatestResult>) {
        let notify = Arc::new(Notify::new());
        let count_options = page_reader.request.count_options;
        let filter = InvalidationFilter::new(&page_reader, count_options != CountOptions::default(), catalog);
        let id = registry.lock_router().add_query(filter, min_read_time, notify.clone());
        let now = Instant::now();
        let task = Self {
            registry,
            id,
            notify,
            page_reader,
            count_options,
            last_result: None,
            next_read_at: now,
            next_count_at: now,
            due_read: None,
        };
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(task.run(sender));
        (id, receiver)
    }

    async fn run(mut self, results: watch::Sender<LatestResult>) {
        let failure = loop {
            match background::step(&mut self).await {
                Ok(Step::Item(result)) => _ = results.send(Some(Ok(result))),
                Ok(Step::Pending) => {}
                Ok(Step::End) => break self.registry.dispatcher.get_failure().cloned(),
                Err(error) => break Some(error),
            }
        };
        // A later subscription to the same query starts a new `LiveQuery`.
        self.registry.lock_router().remove_query(self.id);
        _ = results.send(failure.map(Err));
    }

    fn has_counts(&self) -> bool {
        self.count_options != CountOptions::default()
    }

    /// Returns the read that is due now. If none is, it waits until one may be, and returns `None`.
    async fn wait_for_due_read(&self, staleness: Staleness, is_awaited: bool) -> Option<ReadKind> {
        let now = Instant::now();
        let needs_counts = self.has_counts() && (staleness.counts || is_awaited);
        if needs_counts && self.next_count_at <= now {
            return Some(ReadKind::RowsAndCounts);
        }
        if is_awaited || staleness.rows && self.next_read_at <= now {
            return Some(ReadKind::Rows);
        }
        let due_at = match (staleness.rows, needs_counts) {
            (true, true) => self.next_read_at.min(self.next_count_at),
            (true, false) => self.next_read_at,
            (false, true) => self.next_count_at,
            (false, false) => {
                self.notify.notified().await;
                return None;
            }
        };
        _ = timeout_at(due_at, self.notify.notified()).await;
        None
    }

    async fn read_page(&mut self, kind: ReadKind) -> Result<Arc<QueryResult>> {
        let registry = self.registry.clone();
        let (permits, limiter, count_options) = match kind {
            ReadKind::Rows => {
                (&registry.read_permits, ConcurrencyLimiter::LivePages, CountOptions::default())
            }
            ReadKind::RowsAndCounts => {
                (&registry.count_permits, ConcurrencyLimiter::LiveCounts, self.count_options)
            }
        };
        let includes_counts = kind == ReadKind::RowsAndCounts;
        let _registry_permit = permits.acquire().await;
        let _server_permit =
            limiter.acquire(self.page_reader.executor.get_reader().get_catalog().await?.server).await;
        let read_time = registry.lock_router().begin_read(self.id, includes_counts);
        let page_reader = &mut self.page_reader;
        page_reader.request.count_options = count_options;
        let executor = &mut page_reader.executor;
        executor.sender.read_majority_after(executor.collections.get_first(), read_time).await?;
        executor.sender.start_deadline();
        let page = page_reader.run_undecoded().await;
        // An idle query keeps no session.
        page_reader.executor = page_reader.executor.reset();
        let mut page = page?;

        let now = Instant::now();
        let burst_start = now.checked_sub(MIN_READ_INTERVAL * BURST_READ_COUNT).unwrap_or(now);
        self.next_read_at = self.next_read_at.max(burst_start) + MIN_READ_INTERVAL;
        if !includes_counts && let Some(last_result) = &self.last_result {
            page.counts = last_result.page.counts;
        } else {
            self.next_count_at = now + MIN_COUNT_INTERVAL;
        }
        let catalog = self.page_reader.executor.get_reader().get_catalog().await?;
        let filter =
            InvalidationFilter::new(&self.page_reader, self.has_counts(), &catalog).with_window(&page.window);
        // These counts start from the page's boundaries, which may have moved.
        let has_relative_counts = self.count_options.lookahead.is_some() || self.count_options.offset;
        registry.lock_router().end_read(self.id, filter, has_relative_counts && !includes_counts);
        Ok(self.last_result.insert(Arc::new(QueryResult { page, read_time })).clone())
    }
}

/// The task's runtime may shut down while the registry remains in another.
impl Drop for RefreshTask {
    fn drop(&mut self) {
        self.registry.lock_router().remove_query(self.id);
    }
}

impl Producer for RefreshTask {
    type Item = Arc<QueryResult>;

    async fn step(&mut self) -> Result<Step<Arc<QueryResult>>> {
        let pending_work = self.registry.lock_router().get_pending_work(self.id);
        let Some((staleness, is_awaited)) = pending_work else { return Ok(Step::End) };
        if self.registry.dispatcher.get_failure().is_some() {
            return Ok(Step::End);
        }
        if self.due_read.is_none() {
            self.due_read = self.wait_for_due_read(staleness, is_awaited).await;
        }
        let Some(kind) = self.due_read else { return Ok(Step::Pending) };
        // The future of a read is large, and thousands of queries may be idle.
        let result = Box::pin(self.read_page(kind)).await?;
        self.due_read = None;
        Ok(Step::Item(result))
    }
}
