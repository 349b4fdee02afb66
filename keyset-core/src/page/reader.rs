//! Runs a validated page query: the rows, and any requested counts and join.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::OptionFuture;
use serde::de::DeserializeOwned;

use super::counts::Counts;
use super::join::Joined;
use super::settings::{Settings, Start, ValidatedPageRequest};
use super::span::PageSpan;
use super::window::{AdjacentRows, Window, WindowReader};
use super::{CursorSource, Origin, Page, relay};
use crate::driver::row::Row;
use crate::driver::session::Session;
use crate::driver::{CollectionSet, CommandSender};
use crate::error::{Error, Result};
use crate::executor::decode::{self, DecodedRows};
use crate::executor::look_up::{AdaptiveBatchSize, find_matching};
use crate::executor::{AdaptiveScan, Executor};
use crate::key::range::{KeyBound, KeyRange};
use crate::order::spec::Direction;
use crate::planner::logical::LogicalScan;
use crate::planner::look_up;
use crate::query::Query;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;
use crate::token::binding::Binding;
use crate::token::claims::Edge;
use crate::token::cursor::Cursor;

/// A validated query. A live page runs it again after each change.
pub(crate) struct PageReader<'s> {
    pub(crate) query: Query,
    pub(crate) request: ValidatedPageRequest,
    pub(crate) executor: Executor<'s>,
}

/// A page before its rows are decoded.
#[derive(Clone)]
pub(crate) struct RawPage {
    /// In display order.
    pub(crate) window: Window,
    /// The output of the stages of `then`.
    joined: Option<Joined>,
    pub(crate) counts: Counts,
}

pub(crate) struct Cursors<O> {
    pub(crate) previous: Option<Cursor<O>>,
    pub(crate) next: Option<Cursor<O>>,
    pub(crate) end: Option<Cursor<O>>,
}

impl<'s> PageReader<'s> {
    /// Validates a page query. A validation error is recorded in a span.
    pub(crate) fn new(
        mut query: Query,
        settings: Settings,
        collections: &CollectionSet,
        session: Option<Session<'s>>,
    ) -> Result<Self> {
        let order_name = query.selection.spec.name;
        let request = settings.validate(&mut query, collections, session.is_some());
        let request = request
            .or_else(|error| PageSpan::open(collections.get_first(), order_name).record_error(Err(error)))?;
        let mut sender = CommandSender::new(query.options.clone(), session);
        sender.start_deadline();
        Ok(Self { query, request, executor: Executor { collections: collections.clone(), sender } })
    }

    async fn run(&mut self) -> Result<RawPage> {
        let mut renewal_count = 0;
        let raw_page = loop {
            self.executor.enter_snapshot(self.query.binding.snapshot).await?;
            match self.read().await {
                Err(error) if self.executor.sender.should_renew_snapshot(&error, &mut renewal_count) => {}
                raw_page => break raw_page?,
            }
        };
        self.query.binding.snapshot = self.executor.fix_snapshot().await?;
        Ok(raw_page)
    }

    async fn read(&mut self) -> Result<RawPage> {
        if matches!(self.request.start, Start::AroundId(_)) {
            Box::pin(self.find_pivot()).await?;
        }
        let ValidatedPageRequest { count_options, relay, .. } = &self.request;
        if count_options.total || count_options.cap.is_some() && relay.is_none() {
            Box::pin(self.read_page_and_total()).await
        } else {
            self.read_page().await
        }
    }

    fn open_span(&self) -> PageSpan {
        PageSpan::open(self.executor.collections.get_first(), self.query.selection.spec.name)
    }

    pub(crate) async fn into_page<R: DeserializeOwned, O>(mut self) -> Result<Page<R, O>> {
        let span = self.open_span();
        let raw_page = span.record_error(span.instrument(self.run()).await)?;
        let access_path = raw_page.window.access_path;
        let row_count = raw_page.window.rows.len();
        let mut page = span.record_error(raw_page.decode(&self.query))?;
        span.record_success(access_path, row_count);
        page.origin.relay = self.request.relay.map(|counts| Arc::new(relay::RelayQuery::new(counts, self)));
        Ok(page)
    }

    pub(crate) async fn run_undecoded(&mut self) -> Result<RawPage> {
        let span = self.open_span();
        let raw_page = span.record_error(span.instrument(self.run()).await)?;
        span.record_success(raw_page.window.access_path, raw_page.window.rows.len());
        Ok(raw_page)
    }

    /// Resolves the `_id` of `around_id` to that row's position.
    pub(crate) async fn find_pivot(&mut self) -> Result<()> {
        let Start::AroundId(id) = &self.request.start else { return Ok(()) };
        let keys = &self.query.selection.keys_only();
        let found = self
            .executor
            .run_on_each(&KeyRange::unbounded(Direction::Forward), |reader, range| {
                Box::pin(async move {
                    if keys.spec.collation.is_some() {
                        // A look-up depends on the collection's collation. If the refresh fails, the cached catalog is used.
                        _ = reader.get_catalog_listed_after(Instant::now()).await;
                    }
                    if keys.pipeline.is_empty() {
                        Ok(find_matching(&reader, keys, &[id], &mut AdaptiveBatchSize::new()).await?.rows)
                    } else {
                        let scan = LogicalScan::new(look_up::select_id_after_stages(keys, id), range);
                        Ok(AdaptiveScan::new(reader, scan, ScanLimits::first(1)).collect().await?.rows)
                    }
                })
            })
            .await?;
        let (row, collection_index) = found
            .into_iter()
            .zip(0..)
            .find_map(|(rows, collection_index)| Some((rows.into_iter().next()?, collection_index)))
            .ok_or_else(|| Error::invalid("no row of this list has the `_id` to show the page around"))?;
        let position = row.get_position_for_token(&keys.spec)?;
        let point = KeyRange::unbounded(Direction::Forward).with_point(&position);
        let is_tied = self.executor.is_union()
            && self.executor.read_rows(keys, point, ScanLimits::any(2)).await?.len() > 1;
        self.request.start =
            Start::Around(KeyBound::including(position.in_collection(is_tied.then_some(collection_index))));
        Ok(())
    }

    async fn read_page_and_total(&self) -> Result<RawPage> {
        let (page, (total, total_is_capped)) =
            self.executor.sender.run_both(Box::pin(self.read_page()), self.count_total()).await?;
        Ok(RawPage { counts: Counts { total, total_is_capped, ..page.counts }, ..page })
    }

    async fn read_page(&self) -> Result<RawPage> {
        if self.request.count_options.offset {
            Box::pin(self.read_page_and_offset()).await
        } else {
            self.read_page_without_offset().await
        }
    }

    async fn read_page_and_offset(&self) -> Result<RawPage> {
        let (mut raw_page, offset) = if let Some(start) = self.get_known_start() {
            let offset = self.count_offset(Some(start.clone()));
            self.executor.sender.run_both(self.read_page_without_offset(), offset).await?
        } else {
            let raw_page = self.read_page_without_offset().await?;
            let offset = self.count_offset(self.get_window_start(&raw_page.window)?).await?;
            (raw_page, offset)
        };
        raw_page.counts.offset = Some(offset);
        // The count resolves a search that stopped at its row limit.
        if offset == 0 {
            raw_page.window.behind.take_if(|behind| behind.get_known_row().is_none());
        }
        Ok(raw_page)
    }

    async fn read_page_without_offset(&self) -> Result<RawPage> {
        match self.request.count_options.lookahead {
            Some(pages) => Box::pin(self.read_rows_and_pages_ahead(pages)).await,
            None => self.read_rows().await,
        }
    }

    async fn read_rows_and_pages_ahead(&self, pages: u32) -> Result<RawPage> {
        let probe = async { OptionFuture::from(self.probe_last_page(pages)).await.transpose() };
        let (mut raw_page, has_last_page) = self.executor.sender.run_both(self.read_rows(), probe).await?;
        raw_page.counts.pages_ahead =
            Some(self.count_pages_ahead(&raw_page.window, pages, has_last_page).await?);
        Ok(raw_page)
    }

    async fn read_rows(&self) -> Result<RawPage> {
        let (window, joined) = if self.request.then.is_empty() {
            (self.read_window(&self.query.selection).await?, None)
        } else {
            Box::pin(self.read_joined_window()).await?
        };
        Ok(RawPage { window, joined, counts: Counts::default() })
    }

    /// The page's rows of `selection`, in display order.
    pub(super) async fn read_window(&self, selection: &Selection) -> Result<Window> {
        let mut window =
            WindowReader { executor: &self.executor, selection, request: &self.request }.read().await?;
        if self.request.range.direction != self.query.binding.direction {
            window.reverse();
        }
        Ok(window)
    }
}

impl RawPage {
    pub(crate) fn decode<R: DeserializeOwned, O>(self, query: &Query) -> Result<Page<R, O>> {
        let Cursors { previous, next, end } = self.issue_cursors(&query.binding)?;
        let Self { window, joined, counts: Counts { total, total_is_capped, offset, pages_ahead } } = self;
        let has_rearranged_rows = joined.as_ref().is_some_and(|joined| {
            let sources = joined.iter().map(|(_, source)| source.row().map(Row::address));
            sources.ne(window.rows.iter().map(|row| Some(row.address())))
        });
        let is_joined = joined.is_some();
        let (rows, sources): (Vec<_>, _) =
            joined.map_or((window.rows, Vec::new()), |joined| joined.into_iter().unzip());
        let DecodedRows { items, outcome, .. } = decode::decode_rows(&rows, query, |item, _| Ok(item));
        outcome?;
        let cursor_sources =
            if is_joined { sources } else { rows.into_iter().map(CursorSource::Row).collect() };
        let origin =
            Origin { cursor_sources, binding: Some(query.binding.clone()), has_rearranged_rows, relay: None };
        Ok(Page { items, next, previous, end, total, total_is_capped, offset, pages_ahead, origin })
    }

    pub(crate) fn issue_cursors<O>(&self, binding: &Binding) -> Result<Cursors<O>> {
        let Window { behind, rows, ahead, empty_page_start, .. } = &self.window;
        let direction = binding.direction;
        let previous = issue_boundary_cursor(binding, rows.first(), behind.as_ref(), direction.reversed())?;
        let next = issue_boundary_cursor(binding, rows.last(), ahead.as_ref(), direction)?;
        let end = match rows.last() {
            Some(_) if next.is_some() => next.clone(),
            // Keys that are too long for a token must not fail a last page whose `end` is never used.
            Some(last) => Some(binding.issue(last.get_position(&binding.spec)?, Edge::On, false)),
            None => empty_page_start.clone().map(|start| issue_start_cursor(start, binding, direction)),
        };
        Ok(Cursors { previous, next, end })
    }
}

/// The cursor that continues in `direction`, if there are `adjacent_rows`. It is at the page's `outermost` row, or on an
/// empty page at the start of the adjacent rows.
fn issue_boundary_cursor<O>(
    binding: &Binding,
    outermost: Option<&Row>,
    adjacent_rows: Option<&AdjacentRows>,
    direction: Direction,
) -> Result<Option<Cursor<O>>> {
    let Some(adjacent_rows) = adjacent_rows else { return Ok(None) };
    let leads_back = direction != binding.direction;
    Ok(Some(match outermost {
        Some(row) => binding.issue(row.get_position_for_token(&binding.spec)?, Edge::On, leads_back),
        None => issue_start_cursor(adjacent_rows.get_start_bound(&binding.spec)?, binding, direction),
    }))
}

/// The cursor of a scan in `direction` from `start`.
fn issue_start_cursor<O>(start: KeyBound, binding: &Binding, direction: Direction) -> Cursor<O> {
    let edge = Edge::facing(if start.inclusive { direction } else { direction.reversed() });
    binding.issue(start.position, edge, direction != binding.direction)
}
