//! The builder of a feed.

use std::fmt;
use std::marker::PhantomData;

use derive_where::derive_where;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde::de::DeserializeOwned;

use super::setters::{example, setters};
use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::executor::background;
use crate::feed::Changes;
use crate::feed::checkpoint::Checkpoint;
use crate::feed::request::{FeedRequest, Settings, StartPoint};
use crate::order::Sort;
use crate::order::fields::{self, Fields};
use crate::query::{DEFAULT_BATCH_SIZE, Query};
use crate::token::snapshot_source::{InSnapshot, SnapshotTime};

/// A feed of the rows of type `T`. Await it for a stream of [`Changes`].
///
/// A sink that applies every change ends equal to the filtered collection, even if it is killed and
/// resumed from any checkpoint that it saved. An error ends the stream, and nothing after it is delivered. With a filter, it
/// needs the collection's `changeStreamPreAndPostImages`, or [`allow_unmatched_removes`](Self::allow_unmatched_removes).
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let mut feed = sales.follow().await?;
/// let first = feed.try_next().await?;
/// # });
/// ```
#[must_use = "a feed does nothing until it is awaited"]
#[derive_where(Clone)]
pub struct FollowQuery<T, O> {
    query: Query,
    settings: Settings,
    collections: CollectionSet,
    types: PhantomData<fn() -> (T, O)>,
}

impl<T, O> FollowQuery<T, O> {
    pub(crate) fn new(collections: CollectionSet, query: Query) -> Self {
        let settings = Settings { batch_size: DEFAULT_BATCH_SIZE, ..Settings::default() };
        Self { query, settings, collections, types: PhantomData }
    }

    setters!(["follow"]: filter, collate_filter, hint, max_time, on_undecodable, comment);

    /// Resumes from a checkpoint, or from the start if it is `None`. A checkpoint of another collection or
    /// filter is rejected.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let saved = std::fs::read_to_string("checkpoint").ok().map(|text| text.parse()).transpose()?;
    /// let feed = sales.follow().resume(saved).await?;
    /// # });
    /// ```
    pub fn resume(mut self, checkpoint: impl Into<Option<Checkpoint<O>>>) -> Self {
        if let Some(checkpoint) = checkpoint.into()
            && self.settings.resume.replace(checkpoint.progress).is_some()
        {
            self.query
                .defer::<()>(Err(Error::misuse("`resume` was given two checkpoints; expected at most one")));
        }
        self
    }

    /// Omits the existing rows: the feed delivers every write made after it is awaited. Its first
    /// batch is empty, and has the checkpoint of that time. A checkpoint to resume from, if there is one, takes precedence.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let large = sales.follow().filter(doc! { "harga_total": { "$gte": 200_000 } }).from_now().await?;
    /// # });
    /// ```
    #[allow(clippy::wrong_self_convention, reason = "it is not a conversion")]
    pub fn from_now(self) -> Self {
        self.set_start_point(Ok(StartPoint::Now))
    }

    /// Like [`from_now`](Self::from_now), but delivers every write after a snapshot's time. So a copy that was
    /// made from the snapshot, in as many parts as you like, stays up to date.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let parts = sales.scan().snapshot().split(8).await?;
    /// // Copy the parts, and then:
    /// let feed = sales.follow().since(&parts[0]).await?;
    /// # });
    /// ```
    #[allow(clippy::needless_pass_by_value, reason = "it takes a reference too")]
    pub fn since(self, snapshot: impl InSnapshot) -> Self {
        let snapshot_time = match snapshot.get_snapshot_source().0 {
            SnapshotTime::Decoded(time) => Ok(time),
            SnapshotTime::InCursor(token) => self.query.binding.get_snapshot_time(token),
        };
        let error = || Error::misuse("`since` needs a part or a cursor from a query with `.snapshot()`");
        self.set_start_point(snapshot_time.and_then(|time| time.map(StartPoint::After).ok_or_else(error)))
    }

    fn set_start_point(mut self, start_point: Result<StartPoint>) -> Self {
        let Some(start_point) = self.query.defer(start_point) else { return self };
        let previous = std::mem::replace(&mut self.settings.start_point, start_point);
        if previous != StartPoint::ExistingRows && previous != start_point {
            let error = Error::misuse("a feed has one start time; call only one `since` or `from_now`");
            self.query.defer::<()>(Err(error));
        }
        self
    }

    /// Ends the stream once it has delivered the existing rows, and every write made before it was awaited. Its
    /// last batch has the checkpoint for the next run.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let batches: Vec<_> = sales.follow().until_caught_up().await?.try_collect().await?;
    /// assert_eq!(batches.iter().map(|batch| batch.changes.len()).sum::<usize>(), 12);
    /// # });
    /// ```
    pub fn until_caught_up(mut self) -> Self {
        self.settings.until_caught_up = true;
        self
    }

    /// Also delivers each changed row as it was before. The collection needs `changeStreamPreAndPostImages`.
    ///
    /// `before` is `None` where the row did not exist, match or decode, or the server has no image of it.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let mut feed = sales.follow().with_before().await?;
    /// for change in feed.try_next().await?.into_iter().flat_map(|batch| batch.changes) {
    ///     if let Change::Remove { before: Some(sale), .. } = change {
    ///         println!("{} is gone", sale.judul_buku);
    ///     }
    /// }
    /// # });
    /// ```
    pub fn with_before(mut self) -> Self {
        self.settings.with_before = true;
        self
    }

    /// Lets a filtered feed run on a collection with no `changeStreamPreAndPostImages`. Without them nothing shows
    /// whether a deleted or changed row had matched, so a `Remove` may then reveal the `_id` of any row in the
    /// collection. It does not apply to a [pin](crate::Pager::pinned).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let in_bandung = || sales.follow().filter(doc! { "kota": "Bandung" });
    /// assert!(in_bandung().await.is_err());
    /// assert!(in_bandung().allow_unmatched_removes().await.is_ok());
    /// # });
    /// ```
    pub fn allow_unmatched_removes(mut self) -> Self {
        self.settings.allows_unmatched_removes = true;
        self
    }

    /// Sets the most rows or events in a batch: 2,000 by default. A batch also ends at about 16 MiB of rows, or
    /// 8 MiB of changes.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let feed = sales.follow().batch_size(100).await?;
    /// # });
    /// ```
    pub fn batch_size(mut self, rows: u32) -> Self {
        self.settings.batch_size = rows;
        self
    }

    /// Delivers only the fields of `P`. An update that touches none of them, no key and nothing that the filter
    /// reads produces no change.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// #[derive(serde::Deserialize, Fields)]
    /// struct Kota {
    ///     kota: String,
    /// }
    /// let cities = sales.follow().project::<Kota>().await?;
    /// # });
    /// ```
    pub fn project<P: Fields>(self) -> FollowQuery<P, O> {
        let Self { mut query, settings, collections, .. } = self;
        query.project(fields::paths(P::FIELDS));
        query.selection.keep_id();
        FollowQuery { query, settings, collections, types: PhantomData }
    }
}

impl<T: DeserializeOwned + Send + 'static, O: Sort> IntoFuture for FollowQuery<T, O> {
    type Output = Result<BoxStream<'static, Result<Changes<T, O>>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let request =
            FeedRequest { query: self.query, settings: self.settings, collections: self.collections };
        Box::pin(async move { Ok(background::spawn(request.open().await?)) })
    }
}

impl<T, O> fmt::Debug for FollowQuery<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FollowQuery")
            .field("namespace", &self.collections.get_first().namespace)
            .field("query", &self.query)
            .field("settings", &self.settings)
            .finish()
    }
}
