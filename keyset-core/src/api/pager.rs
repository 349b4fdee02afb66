//! The entry point.

use std::fmt;
use std::sync::Arc;

use derive_where::derive_where;
use mongodb::Collection;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Document};

use super::follow_query::FollowQuery;
use super::page_query::PageQuery;
use super::scan_query::ScanQuery;
use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::executor::indexes::{self, IndexInUse};
use crate::filter::predicate::all_of;
use crate::order::{Keyset, OrderOf, Sort};
use crate::query::{Query, digest};
use crate::token::binding::narrower_scope;
use crate::token::claims::Scope;
use crate::token::cursor::Cursor;
use crate::token::secret::Secret;

const MAX_COLLECTIONS: usize = 32;

/// Pages, scans and follows a collection.
///
/// Make one and share it: clones are cheap, and they share what is known of the collection's indexes.
///
/// ```no_run
/// # keyset_core::__example!();
/// # async fn example(db: mongodb::Database) -> Result<()> {
/// let sales = Pager::new(db.collection::<Penjualan>("penjualan"));
/// sales.create_indexes().await?;
/// let first = sales.page().limit(4).await?;
/// # Ok(()) }
/// ```
#[derive_where(Clone)]
pub struct Pager<T: Send + Sync> {
    collection: Collection<T>,
    collections: CollectionSet,
    secret: Option<Arc<Secret>>,
    max_limit: u32,
    pin: Option<Pin>,
    /// An error from `pinned` or `union`. Every query returns it.
    deferred_error: Option<Error>,
}

/// What [`Pager::pinned`] adds to each query.
#[derive(Clone)]
struct Pin {
    filter: Document,
    scope: Scope,
}

impl Pin {
    fn new(outer: Option<Self>, filter: Document) -> Result<Self> {
        let (outer_filter, outer_scope) = outer.map(|Self { filter, scope }| (filter, scope)).unzip();
        let bytes = digest::hash_filter(&filter)?.to_vec();
        let scope = narrower_scope(outer_scope, Binary { subtype: BinarySubtype::Generic, bytes }.into())?;
        Ok(Self { filter: all_of(outer_filter.into_iter().chain([filter])), scope })
    }
}

impl<T: Send + Sync> Pager<T> {
    /// A pager over `collection`, whose read concern and read preference apply. It does no I/O.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// fn sales(db: &mongodb::Database) -> Pager<Penjualan> {
    ///     Pager::new(db.collection("penjualan"))
    /// }
    /// ```
    #[must_use]
    pub fn new(collection: Collection<T>) -> Self {
        let collections = CollectionSet::new(collection.clone_with_type());
        Self { collection, collections, secret: None, max_limit: 1_000, pin: None, deferred_error: None }
    }

    /// Reads `other` too, as if its rows were in this pager's collection: a timeline of several kinds of event, or
    /// recent rows with their archive. A union has at most 32 collections, and gives pages and scans.
    ///
    /// Each collection is read by its own indexes, side by side. Rows with equal keys come in the order of their
    /// collections. Where the server has snapshots, a page or a batch reads them all at one cluster time, so a row that moves
    /// between two is not lost.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// # let db = sales.collection().client().database(&sales.collection().namespace().db);
    /// let archive = db.collection("arsip");
    /// archive.insert_one(Penjualan { _id: 13, ..sale() }).await?;
    ///
    /// let all = sales.union(archive);
    /// all.create_indexes().await?;
    /// assert_eq!(all.page_by(Terbaru).await?.items.len(), 13);
    /// # });
    /// ```
    #[must_use]
    #[allow(clippy::needless_pass_by_value, reason = "as `new` takes its collection")]
    pub fn union(mut self, other: Collection<T>) -> Self {
        if self.collections.iter().len() < MAX_COLLECTIONS {
            self.collections = self.collections.with_collection(other.clone_with_type());
        } else {
            self.deferred_error =
                Some(Error::misuse(format!("a union has at most {MAX_COLLECTIONS} collections")));
        }
        self
    }

    /// Seals this pager's tokens, and rejects plain ones.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let sales = sales.secret(Secret::try_from(std::env::var("KEYSET_SECRET")?.as_bytes())?);
    /// # });
    /// ```
    #[must_use]
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secret = Some(Arc::new(secret));
        self
    }

    /// Sets the largest page size. It is 1,000 by default, and at least 1.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let error = sales.max_limit(100).page().limit(101).await.unwrap_err();
    /// assert!(error.is_invalid_request());
    /// # });
    /// ```
    #[must_use]
    pub fn max_limit(mut self, max_limit: u32) -> Self {
        // A batch size is a 32-bit signed number, and a page asks for a few rows more than it holds.
        self.max_limit = max_limit.clamp(1, 1 << 30);
        self
    }

    /// A pager over only the rows that match `filter`, whose cursors no other pager takes: a
    /// [`filter`](PageQuery::filter) and a [`scope`](PageQuery::scope) in one, for its pages, scans and feeds.
    /// It is as cheap as a clone. Nothing that it returns depends on a row outside the pin, so it rejects
    /// stages that would read one. Its feeds need the
    /// collection's `changeStreamPreAndPostImages`, since nothing else tells whose a deleted row was.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let (bandung, medan) = (sales.pinned(doc! { "kota": "Bandung" }), sales.pinned(doc! { "kota": "Medan" }));
    /// let first = bandung.page_by(PerKota).limit(1).await?;
    /// assert!(medan.page_by(PerKota).after(first.next).await.unwrap_err().is_invalid_request());
    /// # });
    /// ```
    #[must_use]
    pub fn pinned(&self, filter: Document) -> Self {
        let mut pinned = self.clone();
        match Pin::new(pinned.pin.take(), filter) {
            Ok(pin) => pinned.pin = Some(pin),
            Err(error) => pinned.deferred_error = Some(error),
        }
        pinned
    }

    /// Makes a cursor from [`Cursor::of`] or [`Cursor::from_key`] fit to give to a client: its token is sealed
    /// if this pager has a secret, and is in its scope if it is [pinned](Self::pinned).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let sales = sales.secret(Secret::new([7; 32]));
    /// let token = sales.seal(PenjualanCursor::of(&sale())?).to_string();
    /// let page = sales.page_by(PenjualanSort::Default).after(token).await?;
    /// assert_eq!(page.items.len(), 12);
    /// # });
    /// ```
    #[must_use]
    pub fn seal<O: OrderOf<T>>(&self, cursor: Cursor<O>) -> Cursor<O> {
        cursor.sealed(self.secret.clone(), self.pin.as_ref().map(|pin| pin.scope))
    }

    /// The whole collection, even if the pager is [pinned](Self::pinned). Of a union, it is the first.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// sales.collection().insert_one(sale()).await?;
    /// assert_eq!(sales.page().await?.items.len(), 13);
    /// # });
    /// ```
    #[must_use]
    pub fn collection(&self) -> &Collection<T> {
        &self.collection
    }

    /// Starts a query for a page in a named order, in one chosen at run time, by columns, or in a
    /// [`DynOrder`](crate::DynOrder).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let newest = sales.page_by(Terbaru).await?;
    /// let oldest = sales.page_by("-terbaru".parse::<PenjualanSort>()?).await?;
    /// assert_eq!((newest.items[0]._id, oldest.items[0]._id), (12, 1));
    /// # });
    /// ```
    pub fn page_by<O: OrderOf<T>>(&self, order: O) -> PageQuery<'static, T, O> {
        PageQuery::new(self.collections.clone(), self.build_query(order), self.max_limit)
    }

    /// Starts a read of all the rows, in another order.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let mut newest_first = sales.scan_by(Terbaru).rows().await?;
    /// assert_eq!(newest_first.try_next().await?.unwrap()._id, 12);
    /// # });
    /// ```
    pub fn scan_by<O: OrderOf<T>>(&self, order: O) -> ScanQuery<T, O> {
        ScanQuery::new(self.collections.clone(), self.build_query(order))
    }

    /// Starts a feed that reads the existing rows in another order, as it must if the default one has a
    /// `prefix` that the filter does not pin.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let mut feed = sales.follow_by(Terbaru).await?;
    /// assert_eq!(feed.try_next().await?.unwrap().changes.len(), 12);
    /// # });
    /// ```
    pub fn follow_by<O: OrderOf<T>>(&self, order: O) -> FollowQuery<T, O> {
        FollowQuery::new(self.collections.clone(), self.build_query(order))
    }

    #[allow(clippy::needless_pass_by_value, reason = "users name an order by value")]
    fn build_query(&self, order: impl Sort) -> Query {
        let mut query = Query::new(&order, self.secret.clone());
        query.defer(self.check());
        if let Some(Pin { filter, scope }) = self.pin.clone() {
            query.selection.restrict(filter.clone());
            query.selection.pinned = filter;
            query.binding.scope = Some(scope);
        }
        query
    }

    fn check(&self) -> Result<()> {
        self.deferred_error.clone().map_or(Ok(()), Err)
    }
}

/// For a row type that derives its orders. For any other, give a [`DynOrder`](crate::DynOrder) to [`page_by`](Self::page_by).
impl<T: Keyset + Send + Sync> Pager<T> {
    /// Creates the index of each order and each column, unless one that does the same job exists under any name. If
    /// another client is building one, this waits for it.
    ///
    /// # Errors
    ///
    /// If the server rejects, as when rows break an order's `unique = true`.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// # sales.collection().drop_indexes().await?;
    /// sales.create_indexes().await?;
    /// assert_eq!(sales.check_indexes().await?.len(), 4);
    /// # });
    /// ```
    pub async fn create_indexes(&self) -> Result<()> {
        self.check()?;
        indexes::create_indexes(&self.collections, &T::indexed_orders()).await
    }

    /// Says which index serves each order and each column, and changes nothing. It is for a deployment or a CI
    /// run that must not create indexes itself.
    ///
    /// # Errors
    ///
    /// If the collection does not exist, or an index is missing, hidden or unfinished. The message lists each
    /// index to create.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// sales.check_indexes().await?;
    /// sales.collection().drop_indexes().await?;
    /// assert!(sales.check_indexes().await.unwrap_err().to_string().contains("`terbaru`"));
    /// # });
    /// ```
    pub async fn check_indexes(&self) -> Result<Vec<IndexInUse>> {
        self.check()?;
        indexes::check_indexes(&self.collections, &T::indexed_orders()).await
    }

    /// Starts a query for a page in the default order. Await it for a [`Page`](crate::Page).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let first = sales.page().await?;
    /// assert_eq!(first.items[0].judul_buku, "Eksistensialisme");
    /// # });
    /// ```
    pub fn page(&self) -> PageQuery<'static, T, T::Order> {
        self.page_by(T::Order::default())
    }

    /// Starts a read of all the rows, in the default order.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let all: Vec<Penjualan> = sales.scan().rows().await?.try_collect().await?;
    /// assert_eq!(all.len(), 12);
    /// # });
    /// ```
    pub fn scan(&self) -> ScanQuery<T, T::Order> {
        self.scan_by(T::Order::default())
    }

    /// Starts a feed of the existing rows, and then of every change. It needs a replica set.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let mut feed = sales.follow().await?;
    /// let existing_rows = feed.try_next().await?.unwrap();
    /// assert_eq!(existing_rows.changes.len(), 12);
    /// # });
    /// ```
    pub fn follow(&self) -> FollowQuery<T, T::Order> {
        self.follow_by(T::Order::default())
    }
}

impl<T: Send + Sync> fmt::Debug for Pager<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pager")
            .field("namespace", &self.collections.get_first().namespace)
            .field("secret", &self.secret)
            .field("max_limit", &self.max_limit)
            .finish_non_exhaustive()
    }
}
