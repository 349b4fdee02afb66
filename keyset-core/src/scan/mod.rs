//! Scans of every row in order. `request` validates and opens one, `range_reader` reads one range, `prefetch` reads a
//! long scan's next ranges concurrently, `union` merges the readers of several collections, `split` divides a scan into
//! `part`s, and `origin` checks the source of a resumed scan.

mod origin;
pub(crate) mod part;
mod prefetch;
mod range_reader;
pub(crate) mod request;
mod split;
mod union;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde::de::DeserializeOwned;

use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::decode::{self, DecodedRows};
use crate::order::Keyset;
use crate::query::Query;
use crate::token::cursor::Cursor;

/// Some rows of a scan, and the cursor to resume from once they are processed.
///
/// ```
/// # keyset_core::__example!(|sales, saved| {
/// let mut batches = sales.scan().after(saved).batches().await?;
/// while let Some(Batch { items, cursor, .. }) = batches.try_next().await? {
///     println!("{} rows, up to {cursor}", items.len());
/// }
/// # });
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch<T, O = <T as Keyset>::Order> {
    /// The rows. There is at least one.
    pub items: Vec<T>,
    /// The cursor of the last row.
    pub cursor: Cursor<O>,
}

impl<T, O> Batch<T, O> {
    /// A batch that no scan gave, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let batch = Batch::new(vec![sale()], PenjualanCursor::of(&sale())?);
    /// assert_eq!(batch.items.len(), 1);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn new(items: Vec<T>, cursor: Cursor<O>) -> Self {
        Self { items, cursor }
    }
}

/// Decodes each of `replies`, and calls `build_batch` with its items and its last row. Decoding runs in the caller's
/// task, while the next reply is in flight.
pub(crate) fn decode_batches<R: DeserializeOwned + 'static, T: Send + 'static>(
    replies: BoxStream<'static, Result<Vec<Row>>>,
    query: Query,
    build_batch: fn(Vec<R>, &Row, &Query) -> Result<T>,
) -> BoxStream<'static, Result<T>> {
    let batches = stream::unfold(Some((replies, query)), move |state| async move {
        let (mut replies, query) = state?;
        let mut results = Vec::new();
        // The rows before a decode error are delivered first, and then the error.
        let outcome = replies.next().await?.and_then(|rows| {
            let DecodedRows { items, last, outcome } = decode::decode_rows(&rows, &query, |item, _| Ok(item));
            if !items.is_empty()
                && let Some(last) = last
            {
                results.push(Ok(build_batch(items, last, &query)?));
            }
            outcome
        });
        let state = outcome.is_ok().then_some((replies, query));
        results.extend(outcome.err().map(Err));
        Some((stream::iter(results), state))
    });
    batches.flatten().fuse().boxed()
}
