//! A page's conversions: from and into iterators, and from its serialised form.

use serde::{Deserialize, Deserializer};

use super::{CursorSource, Origin, Page};
use crate::order::Sort;
use crate::token::cursor::Cursor;

/// A page for a test, whose items have cursors.
///
/// ```
/// # keyset_core::__example!();
/// let page: Page<Penjualan> = [(sale(), PenjualanCursor::of(&sale())?)].into_iter().collect();
/// assert!(page.cursor_at(0).is_some());
/// # Ok::<(), keyset_core::Error>(())
/// ```
impl<T, O> FromIterator<(T, Cursor<O>)> for Page<T, O> {
    fn from_iter<I: IntoIterator<Item = (T, Cursor<O>)>>(edges: I) -> Self {
        let pairs =
            edges.into_iter().map(|(item, cursor)| (item, CursorSource::Cursor(Box::new(cursor.token))));
        let (items, cursor_sources): (Vec<_>, _) = pairs.unzip();
        Self { origin: Origin { cursor_sources, ..Origin::default() }, ..Self::new(items) }
    }
}

impl<T, O> IntoIterator for Page<T, O> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<'a, T, O> IntoIterator for &'a Page<T, O> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'de, T: Deserialize<'de>, O: Sort> Deserialize<'de> for Page<T, O> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename = "Page", bound = "T: Deserialize<'de>, O: Sort")]
        struct Fields<T, O> {
            items: Vec<T>,
            next: Option<Cursor<O>>,
            previous: Option<Cursor<O>>,
            total: Option<u64>,
            #[serde(default, alias = "totalIsCapped")]
            total_is_capped: bool,
            offset: Option<u64>,
            #[serde(alias = "pagesAhead")]
            pages_ahead: Option<u32>,
        }
        let Fields { items, next, previous, total, total_is_capped, offset, pages_ahead } =
            Fields::deserialize(from)?;
        let end = next.clone();
        Ok(Self { next, previous, end, total, total_is_capped, offset, pages_ahead, ..Self::new(items) })
    }
}
