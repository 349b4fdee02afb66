//! Relay connections for `async-graphql`.

use std::sync::Arc;

use async_graphql::connection::{self, Edge};
use async_graphql::{Context, ErrorExtensions, Object, OutputType, SelectionField};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::de::DeserializeOwned;

use crate::api::page_query::PageQuery;
use crate::error::{Error, Result};
use crate::order::Sort;
use crate::page::relay::{self, ConnectionSlice};
use crate::page::{Origin, Page};

/// A Relay connection of `T`, with `totalCount`. [`PageQuery::connection`] returns it.
///
/// ```
/// fn titles(connection: keyset_core::Connection<String>) -> Vec<String> {
///     connection.edges.into_iter().map(|edge| edge.node).collect()
/// }
/// ```
pub type Connection<T> = connection::Connection<String, T, Totals>;

/// The fields that a connection has beside Relay's.
pub struct Totals {
    /// The rows are counted when this is first awaited, unless they were counted with the page. Whichever resolver
    /// polls it makes progress, so aliases of the field share one count and none waits on another.
    total: Shared<BoxFuture<'static, Result<u64>>>,
}

async fn count_total(known: Option<u64>, query: Option<Arc<relay::RelayQuery>>) -> Result<u64> {
    let total = match (known, query) {
        (None, Some(query)) => query.count_total().await?,
        _ => known,
    };
    total
        .ok_or_else(|| Error::misuse("`totalCount` is selected, and this page needs `with_total` to have it"))
}

// The name is registered in the user's schema, though no field has this type.
#[Object(name = "KeysetConnectionFields")]
impl Totals {
    /// The number of rows on all pages.
    async fn total_count(&self) -> async_graphql::Result<u64> {
        self.total.clone().await.map_err(|error| error.extend())
    }
}

/// Gives an error with the extension `status`: 400, 410 or 500. The cause of a 500 is logged and not sent.
///
/// ```
/// # keyset_core::__example!();
/// use async_graphql::ResultExt;
///
/// async fn newest_title(sales: &Pager<Penjualan>) -> async_graphql::Result<Option<String>> {
///     Ok(sales.page_by(Terbaru).limit(1).await.extend()?.items.pop().map(|sale| sale.judul_buku))
/// }
/// ```
impl ErrorExtensions for Error {
    fn extend(&self) -> async_graphql::Error {
        let (status, message) = self.for_client();
        async_graphql::Error::new(message).extend_with(|_, extensions| extensions.set("status", status))
    }
}

impl<R: DeserializeOwned, O: Sort> PageQuery<'_, R, O> {
    /// Answers a field with Relay's four arguments. The rows are counted only if `totalCount` is
    /// selected.
    ///
    /// # Errors
    ///
    /// The same as for the page. The extension `status` is 400, 410 or 500, and the cause of a 500 is
    /// logged and not sent.
    ///
    /// ```
    /// # use keyset_core::{Connection, Keyset, Pager};
    /// use async_graphql::{Context, Object, Result, SimpleObject};
    ///
    /// #[derive(serde::Deserialize, Keyset, SimpleObject)]
    /// #[keyset(judul, _id)]
    /// struct Buku {
    ///     judul: String,
    /// }
    ///
    /// struct Query(Pager<Buku>);
    ///
    /// #[Object]
    /// impl Query {
    ///     async fn books(
    ///         &self, context: &Context<'_>,
    ///         after: Option<String>, before: Option<String>, first: Option<i32>, last: Option<i32>,
    ///     ) -> Result<Connection<Buku>> {
    ///         self.0.page().connection(context, after, before, first, last).await
    ///     }
    /// }
    /// ```
    pub async fn connection(
        self,
        context: &Context<'_>,
        after: Option<String>,
        before: Option<String>,
        first: Option<i32>,
        last: Option<i32>,
    ) -> async_graphql::Result<Connection<R>>
    where
        R: OutputType,
    {
        let mut query = self.relay(after, before, first, last);
        // A connection inside another object counts when that field is resolved. By then a session is gone.
        query.settings.count_options.total |= match query.session {
            Some(_) => selects_total(context.field()),
            None => context.look_ahead().field("totalCount").exists(),
        };
        let page: Result<Page<R, O>> = async { query.prepare()?.into_page().await }.await;
        page.map_err(|error| error.extend())?.into_connection()
    }
}

/// Whether `totalCount` is selected at any depth inside `field`.
fn selects_total(field: SelectionField) -> bool {
    field.selection_set().any(|inner| inner.name() == "totalCount" || selects_total(inner))
}

impl Origin {
    /// Why one of a page's `item_count` items has no cursor.
    fn describe_missing_cursor(&self, item_count: usize) -> &'static str {
        if self.cursor_sources.len() != item_count {
            "an edge needs a cursor, and items were added to or removed from this page after it was read"
        } else if self.binding.is_none() {
            "an edge needs a cursor, and a page from `Page::new` or from JSON has none; collect the page from \
             `(item, cursor)` pairs"
        } else {
            "an edge needs a cursor, so each row must keep its `_id` and short, plain keys"
        }
    }
}

impl<T: OutputType, O> Page<T, O> {
    /// The page as a connection. If it is from a query with [`relay`](PageQuery::relay) and has no total, the rows
    /// are counted when `totalCount` is resolved.
    ///
    /// # Errors
    ///
    /// If an item has no [cursor](Self::cursor_at), or `then` has dropped, multiplied or reordered rows.
    ///
    /// ```
    /// # keyset_core::__example!(run |sales| {
    /// let page = sales.page().relay(None, None, None, Some(2)).await?;
    /// let connection = page.map(|sale| sale.judul_buku).into_connection().unwrap();
    /// assert!(connection.edges.len() == 2 && connection.has_previous_page);
    /// # });
    /// ```
    pub fn into_connection(mut self) -> async_graphql::Result<Connection<T>> {
        let origin = self.origin.relay.take();
        if self.origin.has_rearranged_rows {
            let cause = "a connection has one edge for each row, so `then` must not drop, multiply or reorder rows, nor change their `_id`";
            return Err(Error::misuse(cause).extend());
        }
        let counts = origin.as_ref().map_or_default(|origin| origin.counts);
        let ConnectionSlice { items, has_previous, has_next } =
            counts.get_slice(self.items.len(), self.previous.is_some(), self.next.is_some());
        let cursors: Option<Vec<_>> = items.clone().map(|at| self.cursor_at(at)).collect();
        let cursors = cursors
            .ok_or_else(|| Error::misuse(self.origin.describe_missing_cursor(self.items.len())).extend())?;
        let is_only_page = origin.is_none() && !has_previous && !has_next;
        let total = self.total.or(is_only_page.then_some(self.items.len() as u64));
        let totals = Totals { total: count_total(total, origin).boxed().shared() };
        let mut connection = Connection::with_additional_fields(has_previous, has_next, totals);
        connection.edges = cursors
            .iter()
            .zip(self.items.drain(items))
            .map(|(cursor, node)| Edge::new(cursor.to_string(), node))
            .collect();
        Ok(connection)
    }
}
