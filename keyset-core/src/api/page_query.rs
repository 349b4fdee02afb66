//! The builder of a page query.

use std::fmt;
use std::marker::PhantomData;

use derive_where::derive_where;
use futures_util::future::BoxFuture;
use mongodb::ClientSession;
use mongodb::bson::{Bson, Document, doc};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::setters::{example, setters};
use crate::driver::CollectionSet;
use crate::driver::session::Session;
use crate::error::Result;
use crate::executor::explain::{Explain, explain_recorded};
use crate::live;
use crate::live::update::Update;
use crate::order::Sort;
use crate::order::field_value::FieldValue;
use crate::order::fields::{self, Fields};
use crate::page::reader::PageReader;
use crate::page::request::PageRequest;
use crate::page::settings::{Anchor, Settings};
use crate::page::user_values::{to_seek_position, to_stored_id};
use crate::page::{Page, per, stage_checks};
use crate::query::{Query, selection};
use crate::token::cursor::{IntoCursor, Token};
use futures_util::stream::BoxStream;

/// A query for one page of `R` in the order `O`. Await it for a [`Page`].
///
/// It is plain data until then, so it can be cloned and printed. Filters and bounds add up. A page has
/// one starting point, so a second of [`cursor`](Self::cursor), [`starting_at`](Self::starting_at),
/// [`seek`](Self::seek), [`around`](Self::around) and [`around_id`](Self::around_id) is an error.
///
/// ```
/// # keyset_core::__example!(run |sales, cursor| {
/// let page = sales.page().filter(doc! { "kota": "Bandung" }).after(cursor).limit(4).await?;
/// assert_eq!(page.map(|sale| sale._id).items, [6, 10]);
/// # });
/// ```
#[must_use = "a query does nothing until it is awaited"]
#[derive_where(Clone)]
pub struct PageQuery<'s, R, O> {
    pub(crate) query: Query,
    pub(crate) settings: Settings,
    collections: CollectionSet,
    pub(crate) session: Option<Session<'s>>,
    types: PhantomData<fn() -> (R, O)>,
}

impl<'s, R, O> PageQuery<'s, R, O> {
    pub(crate) fn new(collections: CollectionSet, query: Query, max_limit: u32) -> Self {
        let settings = Settings { max_limit, ..Settings::default() };
        Self { query, settings, collections, session: None, types: PhantomData }
    }

    fn with_row_type<P>(self) -> PageQuery<'s, P, O> {
        let Self { query, settings, collections, session, .. } = self;
        PageQuery { query, settings, collections, session, types: PhantomData }
    }

    fn set_anchor(&mut self, anchor: Anchor) {
        let result = self.settings.set_anchor(anchor);
        self.query.defer(result);
    }

    pub(crate) fn prepare(self) -> Result<PageReader<'s>> {
        PageReader::new(self.query, self.settings, &self.collections, self.session)
    }
}

impl<'s, R, O: Sort> PageQuery<'s, R, O> {
    setters!(["page", "query.await?.items"]: filter, collate_filter, reversed, snapshot, hint, max_time, comment);

    /// Sets the page size: from 1 to the pager's [maximum](crate::Pager::max_limit), 20 by default.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// assert_eq!(sales.page().limit(4).await?.items.len(), 4);
    /// # });
    /// ```
    pub fn limit(mut self, limit: impl TryInto<i64>) -> Self {
        self.settings.limit = Some(limit.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Gives the rows that follow `cursor`, or the first rows if there is none. Given twice, both apply.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let first = sales.page().limit(8).await?;
    /// let second = sales.page().limit(8).after(first.next).await?;
    /// assert_eq!(second.items.len(), 4);
    /// # });
    /// ```
    pub fn after(mut self, cursor: impl IntoCursor<O>) -> Self {
        self.settings.after.extend(self.query.parse_cursor(cursor));
        self
    }

    /// Gives the rows just before `cursor`. With [`after`](Self::after), it gives the first rows
    /// between the two.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let last = sales.page().limit(2).last().await?;
    /// let second_last = sales.page().limit(2).before(last.previous).await?;
    /// assert_eq!(second_last.map(|sale| sale._id).items, [9, 11]);
    /// # });
    /// ```
    pub fn before(mut self, cursor: impl IntoCursor<O>) -> Self {
        self.settings.before.extend(self.query.parse_cursor(cursor));
        self
    }

    /// Follows a page's `next` or `previous`, whichever it is.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let token = sales.page().limit(8).await?.next.unwrap().to_string();
    /// assert_eq!(sales.page().cursor(token).await?.items.len(), 4);
    /// # });
    /// ```
    pub fn cursor(self, cursor: impl IntoCursor<O>) -> Self {
        self.with_cursor_anchor(cursor, Anchor::Cursor)
    }

    /// Starts with the cursor's own row, or with the next if that is gone.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let third = sales.page().await?.items.remove(2);
    /// let page = sales.page().starting_at(PenjualanCursor::of(&third)?).await?;
    /// assert_eq!(page.items[0]._id, third._id);
    /// # });
    /// ```
    pub fn starting_at(self, cursor: impl IntoCursor<O>) -> Self {
        self.with_cursor_anchor(cursor, Anchor::StartingAt)
    }

    /// Gives a full page with the cursor's row as near the middle as it can be, for a deep link.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let sixth = sales.page().await?.items.remove(5);
    /// let page = sales.page().around(PenjualanCursor::of(&sixth)?).limit(3).await?;
    /// assert_eq!(page.items[1]._id, sixth._id);
    /// # });
    /// ```
    pub fn around(self, cursor: impl IntoCursor<O>) -> Self {
        self.with_cursor_anchor(cursor, Anchor::Around)
    }

    /// Starts with the first row whose first keys are at or past `values`, in the order's direction: "go to M",
    /// or "go to this date". No values mean no jump, so an `Option` of one will do.
    ///
    /// Each value is of its field's type, or in the form that the field stores. One that the field cannot hold makes the
    /// request invalid. For values of several types, use `Bson`.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page_by(PerJudul).seek(["l"]).await?;
    /// assert!(page.items[0].judul_buku.starts_with('L') && page.previous.is_some());
    /// # });
    /// ```
    pub fn seek(mut self, values: impl IntoIterator<Item = impl Serialize>) -> Self {
        let position = to_seek_position(&self.query.selection.spec, values);
        if let Some(position) = self.query.defer(position).filter(|position| !position.values().is_empty()) {
            self.set_anchor(Anchor::Seek(position));
        }
        self
    }

    /// Like [`around`](Self::around), for the row with this `_id`. If no row that matches the filter has it, the
    /// request is invalid.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().around_id(7).limit(3).await?;
    /// assert!(page.items.iter().any(|sale| sale._id == 7));
    /// # });
    /// ```
    #[allow(clippy::needless_pass_by_value, reason = "it takes a reference too")]
    pub fn around_id(mut self, id: impl Serialize) -> Self {
        let id = to_stored_id(&self.query.selection.spec, &id);
        if let Some(id) = self.query.defer(id) {
            self.set_anchor(Anchor::AroundId(id));
        }
        self
    }

    fn with_cursor_anchor(mut self, cursor: impl IntoCursor<O>, anchor: fn(Token) -> Anchor) -> Self {
        if let Some(token) = self.query.parse_cursor(cursor) {
            self.set_anchor(anchor(token));
        }
        self
    }

    /// Gives the last rows instead of the first. A [`cursor`](Self::cursor), if there is one, goes on from
    /// wherever that walk has got to.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().limit(2).last().await?;
    /// assert_eq!(page.map(|sale| sale._id).items, [10, 12]);
    /// # });
    /// ```
    pub fn last(mut self) -> Self {
        self.set_anchor(Anchor::Last);
        self
    }

    /// Passes over whole pages first, in the direction of travel: at most 100,000 rows.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales, cursor| {
    /// let third_after = sales.page().limit(2).after(cursor).skip_pages(2).await?;
    /// assert_eq!(third_after.map(|sale| sale._id).items, [9, 11]);
    /// # });
    /// ```
    pub fn skip_pages(mut self, pages: impl TryInto<i64>) -> Self {
        self.settings.skip_pages = pages.try_into().unwrap_or(i64::MAX);
        self
    }

    /// Applies a client's parameters. One that it left out keeps the value set before.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let request = PageRequest::default().with_limit(5);
    /// assert_eq!(sales.page().limit(50).request(request).await?.items.len(), 5);
    /// # });
    /// ```
    pub fn request(mut self, request: PageRequest) -> Self {
        let PageRequest { cursor, limit, skip_pages, last } = request;
        self.settings.limit = limit.or(self.settings.limit);
        self.settings.skip_pages = skip_pages.unwrap_or(self.settings.skip_pages);
        match cursor.filter(|text| !text.trim().is_empty()) {
            Some(cursor) => self.cursor(cursor),
            None if last => self.last(),
            None => self,
        }
    }

    /// Ties the cursors to a tenant or a search: one from any other scope is rejected.
    ///
    /// The scope chooses no rows; the filter does.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().filter(doc! { "kota": "Bandung" }).scope("Bandung").limit(1).await?;
    /// assert!(sales.page().scope("Medan").after(page.next).await.unwrap_err().is_invalid_request());
    /// # });
    /// ```
    pub fn scope(mut self, scope: impl Into<Bson>) -> Self {
        let scoped = self.query.binding.add_scope(scope.into());
        self.query.defer(scoped);
        self
    }

    /// Also counts the rows on all pages, into [`Page::total`]. That reads them all.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// assert_eq!(sales.page().limit(4).with_total().await?.total, Some(12));
    /// # });
    /// ```
    pub fn with_total(mut self) -> Self {
        self.settings.count_options.total = true;
        self
    }

    /// The same, but counts no further than `max_total` rows, and so reads no more. [`Page::total_is_capped`] says
    /// whether there are others.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().with_total_up_to(10).await?;
    /// assert_eq!((page.total, page.total_is_capped), (Some(10), true));
    /// # });
    /// ```
    pub fn with_total_up_to(mut self, max_total: u32) -> Self {
        let cap = &mut self.settings.count_options.cap;
        *cap = Some(max_total.min(cap.unwrap_or(u32::MAX - 1)));
        self
    }

    /// Also counts the rows before this page, into [`Page::offset`], as for "rows 41 to 60". That reads them all.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales, cursor| {
    /// assert_eq!(sales.page().after(cursor).with_offset().await?.offset, Some(4));
    /// # });
    /// ```
    pub fn with_offset(mut self) -> Self {
        self.settings.count_options.offset = true;
        self
    }

    /// Also finds how many of the next `pages` pages exist, into [`Page::pages_ahead`].
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// assert_eq!(sales.page().limit(4).lookahead(5).await?.pages_ahead, Some(2));
    /// # });
    /// ```
    pub fn lookahead(mut self, pages: u32) -> Self {
        self.settings.count_options.lookahead = Some(pages);
        self
    }

    /// Fetches only the fields of `P`, and the keys. If the index holds them all, no document is read.
    ///
    /// A plain token shows its keys, so leaving out a key other than `_id` needs a
    /// [secret](crate::Pager::secret).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// #[derive(serde::Deserialize, Fields)]
    /// struct Kartu {
    ///     kategori: String,
    ///     judul_buku: String,
    /// }
    /// let cards: Vec<Kartu> = sales.page().project::<Kartu>().await?.items;
    /// assert_eq!(cards[0].judul_buku, "Eksistensialisme");
    /// # });
    /// ```
    pub fn project<P: Fields>(mut self) -> PageQuery<'s, P, O> {
        self.query.project(fields::paths(P::FIELDS));
        self.with_row_type()
    }

    /// Pages over the output of `stages`, which run after the filter and before the limit. The keys may
    /// be computed there. Every page runs the stages again.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// #[derive(serde::Deserialize, Keyset)]
    /// #[keyset(desc(terjual), _id)]
    /// struct Terlaris {
    ///     _id: String,
    ///     terjual: i32,
    /// }
    /// let by_title = doc! { "$group": { "_id": "$judul_buku", "terjual": { "$sum": "$jumlah" } } };
    /// let bestsellers = Pager::new(sales.collection().clone_with_type::<Terlaris>());
    /// let page = bestsellers.page().pipeline([by_title]).await?;
    /// assert_eq!((&*page.items[0]._id, page.items[0].terjual), ("Atomic Habits", 4));
    /// # });
    /// ```
    pub fn pipeline(mut self, stages: impl IntoIterator<Item = Document>) -> Self {
        self.query.selection.pipeline.extend(stages);
        self
    }

    /// Runs `stages` on the page's rows only. They may drop or multiply rows: `next` and `previous`
    /// come from the rows before them. After [`project`](Self::project), they see only those fields
    /// and `_id`. A stage that may remove or change a key other than `_id` needs a [secret](crate::Pager::secret).
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// # let db = sales.collection().client().database(&sales.collection().namespace().db);
    /// db.collection("buku").insert_one(doc! { "judul": "Eksistensialisme" }).await?;
    /// let books = doc! { "from": "buku", "localField": "judul_buku", "foreignField": "judul", "as": "buku" };
    /// let page = sales.page().then::<Document>([doc! { "$lookup": books }]).await?;
    /// assert_eq!(page.items[0].get_array("buku")?.len(), 1);
    /// # });
    /// ```
    pub fn then<J>(mut self, stages: impl IntoIterator<Item = Document>) -> PageQuery<'s, J, O> {
        let checked = stage_checks::check_projection(&self.query);
        self.query.defer(checked);
        if let Some(mut paths) = self.query.projected.take() {
            paths.push("_id".to_owned());
            self.settings.then.push(doc! { "$project": selection::projection(&paths) });
        }
        self.query.project(None);
        self.settings.then.extend(stages);
        self.with_row_type()
    }

    /// Reads in `session`, and so in its transaction if it has one. If the order's index has just been dropped, that
    /// transaction fails with a transient error, and its retry succeeds.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let mut session = sales.collection().client().start_session().await?;
    /// let page = sales.page().session(&mut session).await?;
    /// assert_eq!(page.items.len(), 12);
    /// # });
    /// ```
    pub fn session(self, session: &mut ClientSession) -> PageQuery<'_, R, O> {
        let Self { query, settings, collections, .. } = self;
        PageQuery { query, settings, collections, session: Some(Session::new(session)), types: PhantomData }
    }

    /// Applies Relay's four arguments, for a page that [`into_connection`](Page::into_connection) will make a
    /// connection of. In between, the page can be [mapped](Page::map) to another type, or come through a data loader
    /// that calls [`per`](Self::per).
    ///
    /// ```
    /// # keyset_core::__example!();
    /// use async_graphql::ResultExt;
    ///
    /// async fn titles(sales: &Pager<Penjualan>, after: Option<String>) -> async_graphql::Result<Connection<String>> {
    ///     let page = sales.page().relay(after, None, Some(10), None).await.extend()?;
    ///     page.map(|sale| sale.judul_buku).into_connection()
    /// }
    /// ```
    #[cfg(feature = "async-graphql")]
    pub fn relay(
        mut self,
        after: Option<String>,
        before: Option<String>,
        first: Option<i32>,
        last: Option<i32>,
    ) -> Self {
        let arguments = crate::page::relay::Arguments::parse::<O>(
            [after, before],
            [first, last],
            self.settings.max_limit,
        );
        self.settings.relay = self.query.defer(arguments);
        self
    }

    /// Reads the page, and reports what all its reads cost instead of its rows.
    ///
    /// # Errors
    ///
    /// The same as for the page.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales, cursor| {
    /// let cost = sales.page().after(cursor).limit(2).explain().await?;
    /// assert!((2..12).contains(&cost.keys_examined));
    /// # });
    /// ```
    pub async fn explain(self) -> Result<Explain> {
        let mut fetch = self.prepare()?;
        fetch.executor.sender.start_recording();
        fetch.run_undecoded().await?;
        explain_recorded(&fetch.executor.sender).await
    }
}

impl<'s, R: DeserializeOwned + Send + 's, O: Sort> PageQuery<'s, R, O> {
    /// Reads this page once for each of `values`, among the rows whose stored `field` has that value: the first
    /// comments of each ticket, say. Await it for one [`Page`] for each value, in turn. There may be 1,000.
    ///
    /// The pages' commands are sent as one. A cursor of one of them goes on in an ordinary query with the filter
    /// `{ field: value }`. For speed, the order should have `field` in its `prefix`.
    ///
    /// # Errors
    ///
    /// The same as for a page. Also if there are too many values, or one is an array, a regular expression or a value that the field cannot hold.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let pages = sales.page_by(PerKota).limit(2).per("kota", ["Bandung", "Medan"]).await?;
    /// assert_eq!((pages[0].items.len(), pages[1].items.len()), (2, 0));
    ///
    /// let rest = sales.page_by(PerKota).filter(doc! { "kota": "Bandung" }).after(&pages[0].next).await?;
    /// assert_eq!(rest.items.len(), 1);
    /// # });
    /// ```
    pub fn per(
        self,
        field: &str,
        values: impl IntoIterator<Item = impl Serialize>,
    ) -> BoxFuture<'s, Result<Vec<Page<R, O>>>> {
        let values =
            values.into_iter().take(per::MAX_PARENTS + 1).map(|value| FieldValue::new(&value)).collect();
        let field = field.to_owned();
        Box::pin(async move {
            let filters = per::to_filters(&self.query, &field, values)?;
            per::read_pages(self.prepare()?, &field, &filters).await
        })
    }
}

impl<R: DeserializeOwned + Send + 'static, O: Sort> PageQuery<'static, R, O> {
    /// Returns the page, and an endless stream of [`Update`]s that keep it equal to a fresh read. It needs a
    /// replica set.
    ///
    /// All the live pages of a pager and its clones share one change stream, and equal queries share their
    /// reads. If you consume updates slowly, you get the net difference, and no other page waits.
    ///
    /// # Errors
    ///
    /// The same as for the page. Also if the query has `snapshot`, `session`, `then` or a join, or its rows
    /// can change with no write, as under `$$NOW`.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let (page, updates) = sales.page_by(Terbaru).limit(10).live().await?;
    /// assert_eq!(page.items[0]._id, 12);
    /// # });
    /// ```
    pub async fn live(mut self) -> Result<(Page<R, O>, BoxStream<'static, Result<Update<R, O>>>)> {
        self.settings.is_live = true;
        let in_session = self.session.is_some();
        live::open_page(self.prepare()?, in_session).await
    }
}

impl<R, O> fmt::Debug for PageQuery<'_, R, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageQuery")
            .field("namespace", &self.collections.get_first().namespace)
            .field("query", &self.query)
            .field("settings", &self.settings)
            .field("in_session", &self.session.is_some())
            .finish()
    }
}

impl<'s, R: DeserializeOwned + 's, O: Sort> IntoFuture for PageQuery<'s, R, O> {
    type Output = Result<Page<R, O>>;
    type IntoFuture = BoxFuture<'s, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.prepare()?.into_page().await })
    }
}
