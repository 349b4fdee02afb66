//! The builder of a scan.

use std::fmt;
use std::marker::PhantomData;

use derive_where::derive_where;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;

use super::setters::{example, setters};
use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::order::Sort;
use crate::order::fields::{self, Fields};
use crate::query::{DEFAULT_BATCH_SIZE, Query};
use crate::scan::part::Part;
use crate::scan::request::{ScanRequest, Settings};
use crate::scan::{Batch, decode_batches};
use crate::token::claims::Edge;
use crate::token::cursor::IntoCursor;

/// A read of all the rows of type `R` in the order `O`.
///
/// It fetches a few batches ahead of its caller, on up to three server cursors at once. After a lost cursor, a dropped connection or a failover
/// it carries on from the last row, and it gives up after six retries in a row. The stream ends
/// with no error only if it is complete. Dropping it frees the server's cursors.
///
/// ```
/// # keyset_core::__example!(run |sales| {
/// let rows: Vec<_> = sales.scan().filter(doc! { "kota": "Bandung" }).rows().await?.try_collect().await?;
/// assert_eq!(rows.len(), 3);
/// # });
/// ```
#[must_use = "a scan does nothing until `rows`, `batches` or `split` is awaited"]
#[derive_where(Clone)]
pub struct ScanQuery<R, O> {
    query: Query,
    settings: Settings,
    collections: CollectionSet,
    types: PhantomData<fn() -> (R, O)>,
}

impl<R, O: Sort> ScanQuery<R, O> {
    pub(crate) fn new(collections: CollectionSet, query: Query) -> Self {
        let settings = Settings { after: Vec::new(), part: None, batch_size: DEFAULT_BATCH_SIZE };
        Self { query, settings, collections, types: PhantomData }
    }

    setters!(["scan", "query.rows().await?.try_collect().await?"]: filter, collate_filter, reversed, snapshot, hint, max_time, on_undecodable, comment);

    /// Resumes after `cursor`, which an earlier scan's [`Batch`] gave. It must be of the same collection and pin.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales, saved| {
    /// let rest: Vec<_> = sales.scan().after(saved).rows().await?.try_collect().await?;
    /// assert_eq!(rest.len(), 8);
    /// # });
    /// ```
    pub fn after(mut self, cursor: impl IntoCursor<O>) -> Self {
        self.settings.after.extend(self.query.parse_cursor(cursor));
        self
    }

    /// Reads only `part`, in its snapshot if it has one. Give the filter again: a part holds none.
    ///
    /// Its batches' cursors resume this part and no other.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// for part in sales.scan().split(3).await? {
    ///     let rows: Vec<_> = sales.scan().part(part).rows().await?.try_collect().await?;
    ///     assert_eq!(rows.len(), 4);
    /// }
    /// # });
    /// ```
    pub fn part(mut self, part: Part<O>) -> Self {
        if self.settings.part.replace(part.claims).is_some() {
            self.query.defer::<()>(Err(Error::misuse("a scan reads one part; start a scan for each")));
        }
        self
    }

    /// Sets the most rows in a batch: 2,000 by default. A batch also ends at 16 MiB from each collection.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let batches: Vec<_> = sales.scan().batch_size(5).batches().await?.try_collect().await?;
    /// assert_eq!(batches[0].items.len(), 5);
    /// # });
    /// ```
    pub fn batch_size(mut self, rows: u32) -> Self {
        self.settings.batch_size = rows;
        self
    }

    /// Fetches only the fields of `P`, and the keys.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// #[derive(serde::Deserialize, Fields)]
    /// struct Kota {
    ///     kota: String,
    /// }
    /// let mut cities = sales.scan().project::<Kota>().rows().await?;
    /// assert_eq!(cities.try_next().await?.unwrap().kota, "Jakarta");
    /// # });
    /// ```
    pub fn project<P: Fields>(self) -> ScanQuery<P, O> {
        let Self { mut query, settings, collections, .. } = self;
        query.project(fields::paths(P::FIELDS));
        ScanQuery { query, settings, collections, types: PhantomData }
    }

    /// Divides the rows into `parts` parts of nearly equal size, at most 1,024. There are fewer if
    /// there are fewer rows, and at least one. Together they cover the whole order, so no row is
    /// missed whatever is written later.
    ///
    /// # Errors
    ///
    /// If `parts` is out of range, or the server fails.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let parts = sales.scan().snapshot().split(8).await?;
    /// assert_eq!(parts.len(), 8);
    /// # });
    /// ```
    pub async fn split(self, parts: u32) -> Result<Vec<Part<O>>> {
        self.into_request().split(parts).await
    }

    fn into_request(self) -> ScanRequest {
        ScanRequest { query: self.query, settings: self.settings, collections: self.collections }
    }
}

impl<R, O> fmt::Debug for ScanQuery<R, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanQuery")
            .field("namespace", &self.collections.get_first().namespace)
            .field("query", &self.query)
            .field("settings", &self.settings)
            .finish()
    }
}

impl<R: DeserializeOwned + Send + 'static, O: Sort> ScanQuery<R, O> {
    /// Streams the rows in batches, each with a cursor to resume from. An error ends the stream.
    ///
    /// # Errors
    ///
    /// If the cursor or part belongs elsewhere, or the server rejects the query.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let first = sales.scan().batches().await?.try_next().await?;
    /// assert_eq!(first.unwrap().items.len(), 12);
    /// # });
    /// ```
    pub async fn batches(self) -> Result<BoxStream<'static, Result<Batch<R, O>>>> {
        let mut request = self.into_request();
        Ok(decode_batches(request.open().await?, request.query, |items, last, Query { binding, .. }| {
            let position = last.get_position_for_token(&binding.spec)?;
            Ok(Batch { items, cursor: binding.issue(position, Edge::On, false) })
        }))
    }

    /// Streams the rows one by one. An error ends the stream.
    ///
    /// # Errors
    ///
    /// The same as for [`batches`](Self::batches).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let first = sales.scan().rows().await?.try_next().await?;
    /// assert_eq!(first.unwrap().judul_buku, "Eksistensialisme");
    /// # });
    /// ```
    pub async fn rows(self) -> Result<BoxStream<'static, Result<R>>> {
        let mut request = self.into_request();
        let batches = decode_batches(request.open().await?, request.query, |items, _, _| Ok(items));
        Ok(batches.map_ok(|items| stream::iter(items).map(Ok)).try_flatten().boxed())
    }
}
