//! Counts a page's total, its offset and the pages ahead of it.

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::reader::PageReader;
use super::settings::{Start, ValidatedPageRequest};
use super::window::{AdjacentRows, Window};
use crate::error::Result;
use crate::key::range::{KeyBound, KeyRange};
use crate::query::limits::ScanLimits;

/// The fields of a [`Page`](super::Page) that have these names. It serialises for [`CamelCase`](crate::CamelCase).
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Counts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) total: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) total_is_capped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pages_ahead: Option<u32>,
}

impl PageReader<'_> {
    /// The total, and whether it is capped.
    pub(super) async fn count_total(&self) -> Result<(Option<u64>, bool)> {
        let range = KeyRange::unbounded(self.query.binding.direction);
        let cap = self.request.count_options.cap;
        let rows = self.executor.count_rows(&self.query.selection, range, cap.map(|cap| cap + 1)).await?;
        let total = rows.min(cap.map_or(u64::MAX, u64::from));
        Ok((Some(total), total < rows))
    }

    /// The number of rows before `start`. Like the total, it counts those outside the page's `after` and `before` too.
    pub(super) async fn count_offset(&self, start: Option<KeyBound>) -> Result<u64> {
        let Some(start) = start else { return Ok(0) };
        let before =
            KeyRange::unbounded(self.query.binding.direction.reversed()).with_start(start.complement());
        self.executor.count_rows(&self.query.selection, before, None).await
    }

    /// The page's start bound, if it is known before the page is read.
    pub(super) fn get_known_start(&self) -> Option<&KeyBound> {
        let ValidatedPageRequest { range, start, skip, .. } = &self.request;
        match (start, &range.starts[..]) {
            _ if *skip > 0 || range.direction != self.query.binding.direction => None,
            (Start::At(start), []) | (Start::OfRange, [start]) => Some(start),
            _ => None,
        }
    }

    /// The start bound of `window`. `None` at the start of the order.
    pub(super) fn get_window_start(&self, window: &Window) -> Result<Option<KeyBound>> {
        let range = &self.request.range;
        let outer_bounds =
            if range.direction == self.query.binding.direction { &range.starts } else { &range.ends };
        Ok(match window.rows.first() {
            _ if window.behind.is_none() && outer_bounds.is_empty() => None,
            Some(first) => Some(KeyBound::including(first.get_position(&self.query.selection.spec)?)),
            None => window.empty_page_start.clone(),
        })
    }

    /// Tests whether the last of the next `pages` pages has a row, which proves the usual case that all of them exist. It is
    /// independent of the page's scan, so the two run concurrently. `None` if it would depend on that scan.
    pub(super) fn probe_last_page(&self, pages: u32) -> Option<BoxFuture<'_, Result<bool>>> {
        let ValidatedPageRequest { range, start, limit, skip, .. } = &self.request;
        let start = match start {
            _ if pages < 2 || range.direction != self.query.binding.direction => return None,
            Start::OfRange => None,
            Start::At(start) => Some(start.clone()),
            Start::Around(_) | Start::AroundId(_) => return None,
        };
        Some(Box::pin(self.has_row_after(range.clone().with_start(start), skip + pages * limit)))
    }

    async fn has_row_after(&self, range: KeyRange, skip: u32) -> Result<bool> {
        Ok(self.executor.find_position(&self.query.selection, range, skip).await?.is_some())
    }

    /// `has_last_page` is the result of [`probe_last_page`](Self::probe_last_page), if that ran.
    pub(super) async fn count_pages_ahead(
        &self,
        window: &Window,
        pages: u32,
        has_last_page: Option<bool>,
    ) -> Result<u32> {
        let ahead = match &window.ahead {
            Some(ahead) if pages > 0 => ahead,
            _ => return Ok(0),
        };
        let keys = self.query.selection.keys_only();
        let limit = self.request.limit;
        let range = self.get_range_ahead().with_start(ahead.get_start_bound(&keys.spec)?);
        let rows_before_last_page = (pages - 1) * limit;
        let has_all = match has_last_page {
            Some(known) => known,
            None if pages == 1 && matches!(ahead, AdjacentRows::Nearest(_)) => true,
            None => self.has_row_after(range.clone(), rows_before_last_page).await?,
        };
        if has_all {
            return Ok(pages);
        }
        let rows = self.executor.read_rows(&keys, range, ScanLimits::first(rows_before_last_page)).await?;
        Ok(u32::try_from(rows.len()).unwrap_or(u32::MAX).div_ceil(limit))
    }

    /// The range of the rows that follow the page in display order.
    fn get_range_ahead(&self) -> KeyRange {
        let range = self.request.range.clone();
        match self.request.start {
            _ if range.direction == self.query.binding.direction => range,
            // The page was read back from its `before`, and the next pages lie beyond that.
            Start::OfRange => KeyRange { ends: Vec::new(), ..range.reversed() },
            _ => range.reversed(),
        }
    }
}
