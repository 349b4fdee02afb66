//! The updates of a live page.

use serde::{Deserialize, Serialize};

use crate::order::{Keyset, Sort};
use crate::page::{CursorSource, Page};
use crate::token::cursor::Cursor;

/// One change to a [live](crate::PageQuery::live) page. Each index refers to the items as the
/// previous updates left them. [`Page::apply`] applies it for you.
///
/// ```
/// # keyset_core::__example!();
/// fn announce(update: &Update<Penjualan>) {
///     if let Update::Inserted { at, row, .. } = update {
///         println!("{} is new at {at}", row.judul_buku);
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[serde(bound(serialize = "T: Serialize", deserialize = "T: Deserialize<'de>, O: Sort"))]
#[non_exhaustive]
pub enum Update<T, O = <T as Keyset>::Order> {
    /// A row enters the page.
    #[non_exhaustive]
    Inserted {
        /// Its index.
        at: usize,
        /// The row.
        row: T,
        /// Its cursor.
        cursor: Cursor<O>,
    },
    /// A row changes, and keeps its index.
    #[non_exhaustive]
    Updated {
        /// Its index.
        at: usize,
        /// The row as it is now.
        row: T,
        /// Its cursor.
        cursor: Cursor<O>,
    },
    /// A row's keys change, and it moves within the page.
    #[non_exhaustive]
    Moved {
        /// The index to remove it from.
        from: usize,
        /// The index to insert it at, after that.
        to: usize,
        /// The row as it is now.
        row: T,
        /// Its cursor.
        cursor: Cursor<O>,
    },
    /// A row leaves the page.
    #[non_exhaustive]
    Removed {
        /// Its index.
        at: usize,
    },
    /// The page's cursors change.
    #[non_exhaustive]
    Cursors {
        /// The new [`Page::next`].
        next: Option<Cursor<O>>,
        /// The new [`Page::previous`].
        previous: Option<Cursor<O>>,
    },
    /// The page's counts change. They are read at most once a second.
    #[non_exhaustive]
    Counts {
        /// The new [`Page::total`].
        #[serde(skip_serializing_if = "Option::is_none")]
        total: Option<u64>,
        /// The new [`Page::total_is_capped`].
        #[serde(default, alias = "totalIsCapped", skip_serializing_if = "std::ops::Not::not")]
        total_is_capped: bool,
        /// The new [`Page::offset`].
        #[serde(skip_serializing_if = "Option::is_none")]
        offset: Option<u64>,
        /// The new [`Page::pages_ahead`].
        #[serde(alias = "pagesAhead", skip_serializing_if = "Option::is_none")]
        pages_ahead: Option<u32>,
    },
}

impl<T, O> Update<T, O> {
    /// Creates an [`Inserted`](Self::Inserted) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// let cursor = PenjualanCursor::of(&sale())?;
    /// page.apply(Update::inserted(1, "c", cursor));
    /// assert_eq!(page.items, ["a", "c", "b"]);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn inserted(at: usize, row: T, cursor: Cursor<O>) -> Self {
        Self::Inserted { at, row, cursor }
    }

    /// Creates an [`Updated`](Self::Updated) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// let cursor = PenjualanCursor::of(&sale())?;
    /// page.apply(Update::updated(1, "c", cursor));
    /// assert_eq!(page.items, ["a", "c"]);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn updated(at: usize, row: T, cursor: Cursor<O>) -> Self {
        Self::Updated { at, row, cursor }
    }

    /// Creates a [`Moved`](Self::Moved) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// let cursor = PenjualanCursor::of(&sale())?;
    /// page.apply(Update::moved(0, 1, "c", cursor));
    /// assert_eq!(page.items, ["b", "c"]);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn moved(from: usize, to: usize, row: T, cursor: Cursor<O>) -> Self {
        Self::Moved { from, to, row, cursor }
    }

    /// Creates a [`Removed`](Self::Removed) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// page.apply(Update::removed(0));
    /// assert_eq!(page.items, ["b"]);
    /// ```
    #[must_use]
    pub fn removed(at: usize) -> Self {
        Self::Removed { at }
    }

    /// Creates a [`Cursors`](Self::Cursors) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// let cursor = PenjualanCursor::of(&sale())?;
    /// page.apply(Update::cursors(Some(cursor), None));
    /// assert!(page.next.is_some() && page.previous.is_none());
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn cursors(next: Option<Cursor<O>>, previous: Option<Cursor<O>>) -> Self {
        Self::Cursors { next, previous }
    }

    /// Creates a [`Counts`](Self::Counts) update, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let mut page: Page<&str, PenjualanOrder> = Page::new(["a", "b"]);
    /// page.apply(Update::counts(Some(12), false, Some(4), None));
    /// assert_eq!((page.total, page.offset), (Some(12), Some(4)));
    /// ```
    #[must_use]
    pub fn counts(
        total: Option<u64>,
        total_is_capped: bool,
        offset: Option<u64>,
        pages_ahead: Option<u32>,
    ) -> Self {
        Self::Counts { total, total_is_capped, offset, pages_ahead }
    }

    /// Converts the row, so that the update suits a page that [`Page::map`] has converted.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let title = |sale: Penjualan| sale.judul_buku;
    /// let (page, mut updates) = sales.page().live().await?;
    /// let mut titles = page.map(title);
    /// while let Some(update) = updates.try_next().await? {
    ///     titles.apply(update.map(title));
    /// }
    /// # });
    /// ```
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Update<U, O> {
        match self {
            Self::Inserted { at, row, cursor } => Update::Inserted { at, row: convert(row), cursor },
            Self::Updated { at, row, cursor } => Update::Updated { at, row: convert(row), cursor },
            Self::Moved { from, to, row, cursor } => Update::Moved { from, to, row: convert(row), cursor },
            Self::Removed { at } => Update::Removed { at },
            Self::Cursors { next, previous } => Update::Cursors { next, previous },
            Self::Counts { total, total_is_capped, offset, pages_ahead } => {
                Update::Counts { total, total_is_capped, offset, pages_ahead }
            }
        }
    }
}

impl<T, O> Page<T, O> {
    /// Applies one update of this page's [live](crate::PageQuery::live) stream.
    ///
    /// # Panics
    ///
    /// If an index is out of range, because an earlier update was skipped or `items` was changed.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let (mut page, mut updates) = sales.page().live().await?;
    /// while let Some(update) = updates.try_next().await? {
    ///     page.apply(update);
    /// }
    /// # });
    /// ```
    pub fn apply(&mut self, update: Update<T, O>) {
        let (removed_index, inserted) = match update {
            Update::Inserted { at, row, cursor } => (None, Some((at, row, cursor))),
            Update::Updated { at, row, cursor } => (Some(at), Some((at, row, cursor))),
            Update::Moved { from, to, row, cursor } => (Some(from), Some((to, row, cursor))),
            Update::Removed { at } => (Some(at), None),
            Update::Cursors { next, previous } => {
                self.next = next;
                self.previous = previous;
                return;
            }
            Update::Counts { total, total_is_capped, offset, pages_ahead } => {
                self.total = total;
                self.total_is_capped = total_is_capped;
                self.offset = offset;
                self.pages_ahead = pages_ahead;
                return;
            }
        };
        if let Some(index) = removed_index {
            self.items.remove(index);
            self.origin.cursor_sources.remove(index);
        }
        if let Some((index, row, cursor)) = inserted {
            self.items.insert(index, row);
            self.origin.cursor_sources.insert(index, CursorSource::Cursor(Box::new(cursor.token)));
        }
        // A page that has lost its last row keeps that row's position.
        self.end = self.cursor_at(self.items.len().wrapping_sub(1)).or(self.end.take());
    }
}
