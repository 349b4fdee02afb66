//! Pages. `settings` holds and validates a query's settings, `reader` runs the query, `window` reads the rows and finds
//! the adjacent rows, and `counts` counts. `join`, `per` and `relay` each add one feature.

pub(crate) mod counts;
mod facets;
mod join;
pub(crate) mod per;
pub(crate) mod reader;
pub(crate) mod relay;
pub(crate) mod request;
pub(crate) mod settings;
mod span;
pub(crate) mod stage_checks;
mod traits;
pub(crate) mod user_values;
pub(crate) mod window;

use std::sync::Arc;

use derive_where::derive_where;
use serde::Serialize;

use crate::driver::row::Row;
use crate::order::Keyset;
use crate::token::binding::Binding;
use crate::token::claims::Edge;
use crate::token::cursor::{Cursor, Token};
use counts::Counts;

/// One page of rows of type `T`, in the order `O`.
///
/// It serialises as `{ "items": [..], "next": "..", "previous": null }`, with each count that was
/// asked for, and with `total_is_capped` if that is true. It deserialises from that, or from
/// [`CamelCase`](crate::CamelCase). Two pages are equal if those fields are.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let mut page: Page<Penjualan> = sales.page().await?;
/// while page.next.is_some() {
///     page = sales.page().after(page.next).await?;
/// }
/// # });
/// ```
#[derive_where(Clone, Debug, PartialEq, Eq; T)]
#[derive_where(Default)]
#[derive(Serialize)]
#[serde(bound = "T: Serialize")]
pub struct Page<T, O = <T as Keyset>::Order> {
    /// The rows, always in the order's own direction.
    pub items: Vec<T>,
    /// `Some` when a row follows. Between two cursors, only rows between them count ahead.
    pub next: Option<Cursor<O>>,
    /// `Some` when a row precedes.
    ///
    /// If the page does not start from a row that still matches, and 50 or more rows precede it in the index, they are
    /// not tested against the filter. So this, or `next` on a page that was read backward, can lead to an empty page.
    pub previous: Option<Cursor<O>>,
    /// The position after the last row, whether or not a row follows: give it to
    /// [`after`](crate::PageQuery::after) for the rows that are added there later. On an empty page it is where the page stands,
    /// and `None` only at the very start. It is not serialised.
    #[serde(skip)]
    #[derive_where(skip(EqHashOrd))]
    pub end: Option<Cursor<O>>,
    /// The number of rows on all pages, after [`with_total`](crate::PageQuery::with_total).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u64>,
    /// There are more rows than [`with_total_up_to`](crate::PageQuery::with_total_up_to) counted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub total_is_capped: bool,
    /// The number of rows before this page, after [`with_offset`](crate::PageQuery::with_offset).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// How many pages follow, up to the number given to [`lookahead`](crate::PageQuery::lookahead).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages_ahead: Option<u32>,
    #[serde(skip)]
    #[derive_where(skip(Debug, EqHashOrd))]
    pub(crate) origin: Origin,
}

/// What a page keeps of the query that read it.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// One for each item.
    pub(crate) cursor_sources: Vec<CursorSource>,
    /// `None` if the page did not come from a query.
    pub(crate) binding: Option<Binding>,
    /// The stages of `then` have not left one item for each row, in the rows' order.
    #[cfg_attr(not(feature = "async-graphql"), allow(dead_code, reason = "only a connection asks"))]
    pub(crate) has_rearranged_rows: bool,
    /// The query itself, if it has Relay's arguments. A connection may have to count its rows.
    pub(crate) relay: Option<Arc<relay::RelayQuery>>,
}

/// The source of an item's cursor, which is built on demand.
#[derive(Clone)]
pub(crate) enum CursorSource {
    Row(Row),
    Cursor(Box<Token>),
    Unknown,
}

impl CursorSource {
    fn row(&self) -> Option<&Row> {
        if let Self::Row(row) = self { Some(row) } else { None }
    }
}

impl<T, O> Page<T, O> {
    /// A page that no query read, for a test. It has no cursors and no counts.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<Penjualan> = Page::new([sale()]);
    /// page.total = Some(1);
    /// assert!(page.next.is_none());
    /// ```
    #[must_use]
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let origin = Origin { cursor_sources: vec![CursorSource::Unknown; items.len()], ..Origin::default() };
        Self { items, origin, ..Self::default() }
    }

    /// Sets `next`, and `end` with it.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let page = Page::new([sale()]).with_next(PenjualanCursor::of(&sale())?);
    /// assert!(page.next.is_some());
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn with_next(self, cursor: Cursor<O>) -> Self {
        Self { next: Some(cursor.clone()), end: Some(cursor), ..self }
    }

    /// Sets `previous`.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let page = Page::new([sale()]).with_previous(PenjualanCursor::of(&sale())?);
    /// assert!(page.previous.is_some());
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn with_previous(self, cursor: Cursor<O>) -> Self {
        Self { previous: Some(cursor), ..self }
    }

    /// The items.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// assert_eq!(sales.page().await?.iter().count(), 12);
    /// # });
    /// ```
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.items.iter()
    }

    /// Each item, with what [`cursor_at`](Self::cursor_at) gives for it.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// for (sale, cursor) in sales.page().await?.edges() {
    ///     assert_eq!(sales.page().starting_at(cursor).await?.items[0]._id, sale._id);
    /// }
    /// # });
    /// ```
    pub fn edges(&self) -> impl DoubleEndedIterator<Item = (&T, Option<Cursor<O>>)> + ExactSizeIterator {
        self.iter().enumerate().map(|(index, item)| (item, self.cursor_at(index)))
    }

    /// The cursor of `items[index]`.
    ///
    /// The index counts the items as they were read, so take cursors before you change `items`. Once one
    /// has been added or removed, every index gives `None`. So does an item whose keys no token can
    /// hold, or that [`then`](crate::PageQuery::then) left without the `_id` of one of the page's rows.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let page = sales.page().await?;
    /// let from_the_fourth = sales.page().after(page.cursor_at(2)).await?;
    /// # });
    /// ```
    #[must_use]
    pub fn cursor_at(&self, index: usize) -> Option<Cursor<O>> {
        let Origin { cursor_sources, binding, .. } = &self.origin;
        if cursor_sources.len() != self.items.len() {
            return None;
        }
        match cursor_sources.get(index)? {
            CursorSource::Row(row) => {
                let binding = binding.as_ref()?;
                Some(binding.issue(row.get_position_for_token(&binding.spec).ok()?, Edge::On, false))
            }
            CursorSource::Cursor(token) => Some(Cursor::new((**token).clone())),
            CursorSource::Unknown => None,
        }
    }

    /// Converts each item, and keeps the cursors.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let titles = sales.page().await?.map(|sale| sale.judul_buku);
    /// # });
    /// ```
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U, O> {
        let Self { items, next, previous, end, total, total_is_capped, offset, pages_ahead, origin } = self;
        let items = items.into_iter().map(convert).collect();
        Page { items, next, previous, end, total, total_is_capped, offset, pages_ahead, origin }
    }

    pub(crate) fn counts(&self) -> Counts {
        let Self { total, total_is_capped, offset, pages_ahead, .. } = *self;
        Counts { total, total_is_capped, offset, pages_ahead }
    }
}
