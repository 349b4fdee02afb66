//! Reads a page's rows, and determines whether rows precede and follow them.
//!
//! A scan requests one row more than the limit, which proves that a page lies ahead. It also starts one row early, at the
//! cursor's own row. If that *sentinel row* is returned, it proves that a page lies behind, with no second command.
//!
//! "Ahead" and "behind" refer to the scan direction. A page before a cursor is scanned backward from it, and then
//! reversed into display order.

use std::borrow::Cow;
use std::sync::Arc;

use super::facets::Facets;
use super::settings::{Start, ValidatedPageRequest};
use crate::driver::row::Row;
use crate::error::{ErrorKind, Result};
use crate::executor::{Executor, ScanOutput};
use crate::key::interval;
use crate::key::range::{KeyBound, KeyRange};
use crate::order::spec::OrderSpec;
use crate::planner::index_use::remove_residual;
use crate::query::limits::ScanLimits;
use crate::query::selection::{Join, Selection};

/// The maximum number of rows before a page that are tested against its filter to find a match. They are read twice.
const MAX_SEARCH_ROWS: u32 = 50;

/// A page's rows and the adjacent rows, in scan direction.
#[derive(Clone)]
pub(crate) struct Window {
    pub(crate) behind: Option<AdjacentRows>,
    pub(crate) rows: Vec<Row>,
    pub(crate) ahead: Option<AdjacentRows>,
    /// The position of an empty page, as the start bound of a scan that continues from it. `None` at an end of the order.
    pub(super) empty_page_start: Option<KeyBound>,
    pub(super) access_path: Option<&'static str>,
    /// The reply of a `$facet` join.
    pub(super) facets: Option<Facets>,
}

/// What is known of the rows on one side of a page.
#[derive(Clone)]
pub(crate) enum AdjacentRows {
    /// The nearest row.
    Nearest(Row),
    /// A scan away from the page from this bound finds them. The row is any one of them, if one was read.
    InRange(KeyBound, Option<Row>),
}

impl AdjacentRows {
    /// The start bound of a scan away from the page.
    pub(crate) fn get_start_bound(&self, spec: &OrderSpec) -> Result<KeyBound> {
        match self {
            Self::Nearest(row) => row.get_position_for_token(spec).map(KeyBound::including),
            Self::InRange(start, _) => Ok(start.clone()),
        }
    }

    /// A row that is known to exist on this side.
    pub(crate) fn get_known_row(&self) -> Option<&Row> {
        match self {
            Self::Nearest(row) => Some(row),
            Self::InRange(_, row) => row.as_ref(),
        }
    }
}

/// Reads the windows of one selection.
pub(super) struct WindowReader<'a> {
    pub(super) executor: &'a Executor<'a>,
    pub(super) selection: &'a Selection,
    pub(super) request: &'a ValidatedPageRequest,
}

impl WindowReader<'_> {
    pub(super) async fn read(&self) -> Result<Window> {
        let request = self.request;
        let mut range = request.range.clone();
        let start = match &request.start {
            Start::Around(pivot) => return Box::pin(self.read_around(range, pivot, request.limit)).await,
            Start::AroundId(_) => unreachable!("`Fetch::find_pivot` comes first"),
            Start::At(start) => Some(start.clone()),
            Start::OfRange if range.starts.len() < 2 => range.starts.pop(),
            Start::OfRange => {
                let catalog = self.executor.get_reader().get_catalog().await?;
                let comparator = catalog.comparator(&self.selection.spec, range.direction);
                interval::take_tightest(&mut range.starts, comparator)
            }
        };
        let has_all_keys = |start: &KeyBound| start.position.values().len() == self.selection.spec.keys.len();
        let empty_page_start = start.clone();
        let mut window = match start {
            _ if request.skip > 0 => Box::pin(self.read_with_skip(range, start)).await?,
            Some(start) if !start.inclusive && has_all_keys(&start) => {
                self.read_after_cursor(range, start, request.limit).await?
            }
            Some(start) => Box::pin(self.read_without_sentinel(range, start)).await?,
            None => self.read_rows(range, ScanLimits::first(request.limit + 1), 0).await?,
        };
        window.empty_page_start = match &window.behind {
            // After a skip, the page is no longer at `start`.
            Some(AdjacentRows::Nearest(row)) if request.skip > 0 => {
                Some(KeyBound::excluding(row.get_position(&self.selection.spec)?))
            }
            _ => empty_page_start,
        };
        self.truncate_to_limit(window, request.limit).await
    }

    /// The rows from `start`, where no sentinel row is available.
    async fn read_without_sentinel(&self, range: KeyRange, start: KeyBound) -> Result<Window> {
        let limits = ScanLimits::first(self.request.limit + 1);
        let rows = self.read_rows(range.clone().with_start(start.clone()), limits, 0);
        let (window, behind) = self.executor.sender.run_both(rows, self.search_behind(range, &start)).await?;
        Ok(Window { behind, ..window })
    }

    /// The rows after the cursor `start`.
    async fn read_after_cursor(&self, range: KeyRange, start: KeyBound, limit: u32) -> Result<Window> {
        let spec = &*self.selection.spec;
        let with_sentinel = range.clone().with_start(start.complement());
        let mut window = self.read_rows(with_sentinel, ScanLimits::first(limit + 2), 1).await?;
        let is_in_collection = |row: &Row| row.get_tied_collection_index() == start.position.collection_index;
        let first = match window.rows.first() {
            Some(first) if is_in_collection(first) && start.position.matches_row(spec, first.raw()) => {
                return self.take_sentinel(window).await;
            }
            first => first.map(|first| first.get_position(spec)).transpose()?,
        };
        let comparator = self.executor.get_reader().get_catalog().await?.comparator(spec, range.direction);
        if let Some(first) = first
            && comparator.may_equal(first.values(), start.position.values())
        {
            let has_same_keys =
                comparator.count_equal_keys(first.values(), start.position.values()) == spec.keys.len();
            if has_same_keys && first.collection_index == start.position.collection_index {
                return self.take_sentinel(window).await;
            }
            // This may be the cursor's row with its text now in another case, or a tied row in another collection.
            Box::pin(self.executor.check_position(self.selection, &start.position)).await?;
            return Box::pin(self.read_without_sentinel(range, start)).await;
        }
        window.behind = Box::pin(self.search_behind(range, &start)).await?;
        Ok(window)
    }

    /// The last skipped row is the sentinel row.
    async fn read_with_skip(&self, range: KeyRange, start: Option<KeyBound>) -> Result<Window> {
        let request = self.request;
        let ahead = range.clone().with_start(start.clone());
        let limits = ScanLimits::first(request.limit + 2).with_skip(request.skip - 1);
        let mut window = self.read_rows(ahead.clone(), limits, 1).await?;
        if !window.rows.is_empty() {
            return self.take_sentinel(window).await;
        }
        // The skip passed the end, so every row of the range is behind the page.
        let keys = self.selection.keys_only();
        let last = self.executor.read_rows(&keys, ahead.reversed(), ScanLimits::first(1)).await?.pop();
        window.behind = match (last, start) {
            (None, Some(start)) => self.search_behind(range, &start).await?,
            (last, _) => last.map(AdjacentRows::Nearest),
        };
        Ok(window)
    }

    async fn read_around(&self, range: KeyRange, pivot: &KeyBound, limit: u32) -> Result<Window> {
        let backward_range = range.clone().reversed().with_start(pivot.complement());
        let forward_range = range.with_start(pivot.clone());
        let read_backward = |row_count: u32| {
            self.executor.read_rows(self.selection, backward_range.clone(), ScanLimits::first(row_count + 1))
        };
        let read_forward =
            |row_count: u32| self.read_rows(forward_range.clone(), ScanLimits::first(row_count + 1), 0);
        let backward_limit = limit / 2;
        let forward_limit = limit - backward_limit;
        let (mut window, mut before) =
            self.executor.sender.run_both(read_forward(forward_limit), read_backward(backward_limit)).await?;
        // Near an end of the range, the other side fills the page.
        if window.rows.len() < forward_limit as usize && before.len() > backward_limit as usize {
            before = read_backward(limit).await?;
        } else if before.len() < backward_limit as usize && window.rows.len() > forward_limit as usize {
            window = read_forward(limit).await?;
        }
        let preceding_count =
            (backward_limit as usize).max((limit as usize).saturating_sub(window.rows.len()));
        let has_sentinel = before.len() > preceding_count;
        before.truncate(preceding_count + 1);
        window.rows.splice(..0, before.into_iter().rev());
        if has_sentinel {
            window = self.take_sentinel(window).await?;
        }
        window.empty_page_start = Some(pivot.clone());
        self.truncate_to_limit(window, limit).await
    }

    /// The first `sentinel_count` rows are not expected to be on the page.
    async fn read_rows(&self, range: KeyRange, limits: ScanLimits, sentinel_count: u32) -> Result<Window> {
        let mut selection = Cow::Borrowed(self.selection);
        if let Some(Join::Facet { stages, limit, .. }) = self.selection.join.as_deref() {
            let join = Join::Facet { stages: stages.clone(), skip: sentinel_count, limit: *limit };
            selection.to_mut().join = Some(Arc::new(join));
        }
        let ScanOutput { rows, access_path } = self.executor.scan(&selection, range, limits).await?;
        let facets = match (selection.join.as_deref(), rows.first()) {
            (Some(Join::Facet { skip, limit, .. }), Some(row)) => Facets::from_row(row, *skip, *limit),
            _ => None,
        };
        Ok(Window { rows, access_path, facets, behind: None, ahead: None, empty_page_start: None })
    }

    /// Moves the first row of `window`, its sentinel row, to `behind`.
    async fn take_sentinel(&self, mut window: Window) -> Result<Window> {
        let sentinel = window.rows.remove(0);
        if let Some(first) = window.rows.first() {
            self.executor.check_boundary(self.selection, &sentinel, first).await?;
        }
        Ok(Window { behind: Some(AdjacentRows::Nearest(sentinel)), ..window })
    }

    /// Searches for any row of `range` before `start`, where there is no sentinel row.
    ///
    /// If the index leaves a residual filter, the nearest match may be arbitrarily far. So the search runs only if fewer than
    /// `MAX_SEARCH_ROWS` rows precede. Otherwise a match is assumed.
    async fn search_behind(&self, mut range: KeyRange, start: &KeyBound) -> Result<Option<AdjacentRows>> {
        // Without a cursor, `after` and `before` are not outer bounds. Even if they cross, a row behind the start counts.
        if matches!(self.request.start, Start::OfRange) {
            range.ends.clear();
        }
        let behind = range.reversed().with_start(start.complement());
        let in_range = |row| Some(AdjacentRows::InRange(start.complement(), row));
        let keys = self.selection.keys_only();
        if let Some(candidates) = remove_residual(&keys, &*self.executor.get_reader().get_catalog().await?)? {
            match self.executor.read_rows(&candidates, behind.clone(), ScanLimits::any(MAX_SEARCH_ROWS)).await
            {
                Ok(rows) if rows.is_empty() => return Ok(None),
                Ok(rows) if rows.len() == MAX_SEARCH_ROWS as usize => return Ok(in_range(None)),
                // A row that the filter rejects may have any key.
                Err(error) if error.kind() == ErrorKind::UnsupportedKey => return Ok(in_range(None)),
                outcome => _ = outcome?,
            }
        }
        // A live page watches that row.
        let row = self.executor.find_any_row(&keys, behind).await?;
        Ok(row.and_then(|row| in_range(Some(row))))
    }

    async fn truncate_to_limit(&self, mut window: Window, limit: u32) -> Result<Window> {
        let ahead = window.rows.drain(window.rows.len().min(limit as usize)..).next();
        if let Some((last, ahead)) = window.rows.last().zip(ahead.as_ref()) {
            self.executor.check_boundary(self.selection, last, ahead).await?;
        }
        Ok(Window { ahead: ahead.map(AdjacentRows::Nearest), ..window })
    }
}

impl Window {
    pub(super) fn reverse(&mut self) {
        self.rows.reverse();
        self.facets.iter_mut().for_each(|facets| facets.inputs.reverse());
        self.empty_page_start = self.empty_page_start.as_ref().map(KeyBound::complement);
        std::mem::swap(&mut self.behind, &mut self.ahead);
    }
}
