//! The cities, each with its newest sales. However many cities there are, that takes two commands.

use std::collections::HashMap;

use async_graphql::dataloader::{DataLoader, Loader};
use async_graphql::{Context, EmptyMutation, EmptySubscription, Object, Result, ResultExt, Schema};
use axum::Json;
use axum::routing::{MethodRouter, post};
use keyset_core::{Connection, Keyset, Page, Pager};
use mongodb::Database;
use mongodb::bson::doc;
use serde::Deserialize;

use super::{PerKota, Sale, Sales};

pub(super) fn route(db: &Database, sales: Sales) -> MethodRouter<Sales> {
    let schema = Schema::build(Root(Pager::new(db.collection("kota"))), EmptyMutation, EmptySubscription)
        .data(DataLoader::new(SalesLoader(sales), tokio::spawn))
        .finish();
    post(async move |Json(request): Json<async_graphql::Request>| Json(schema.execute(request).await))
}

struct Root(Pager<City>);

#[Object]
impl Root {
    async fn cities(
        &self,
        context: &Context<'_>,
        after: Option<String>,
        first: Option<i32>,
    ) -> Result<Connection<City>> {
        self.0.page().connection(context, after, None, first, None).await
    }

    async fn city(&self, name: String) -> Result<Option<City>> {
        let page = self.0.page().filter(doc! { "_id": name }).await.extend()?;
        Ok(page.into_iter().next())
    }
}

#[derive(Deserialize, Keyset)]
#[keyset(_id)]
struct City {
    _id: String,
}

#[Object]
impl City {
    #[allow(clippy::unused_async, reason = "a resolver must be async")]
    async fn name(&self) -> &str {
        &self._id
    }

    /// Newest first.
    async fn sales(
        &self,
        context: &Context<'_>,
        after: Option<String>,
        first: Option<i32>,
    ) -> Result<Connection<Sale>> {
        let arguments = Arguments { after, first, counts: context.look_ahead().field("totalCount").exists() };
        let page = context.data::<DataLoader<SalesLoader>>()?.load_one((self._id.clone(), arguments)).await?;
        page.transpose()?.unwrap_or_default().into_connection()
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Arguments {
    after: Option<String>,
    first: Option<i32>,
    counts: bool,
}

/// Collects the cities that are asked for at about the same time, and reads their pages together.
struct SalesLoader(Sales);

impl Loader<(String, Arguments)> for SalesLoader {
    /// One client's bad cursor must not fail the others' pages, so each has an error of its own.
    type Value = Result<Page<Sale, PerKota>>;
    type Error = async_graphql::Error;

    async fn load(&self, keys: &[(String, Arguments)]) -> Result<HashMap<(String, Arguments), Self::Value>> {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (city, arguments) in keys {
            alike.entry(arguments).or_default().push(city);
        }
        let mut loaded = HashMap::new();
        for (arguments, cities) in alike {
            let query = self.0.page_by(PerKota).relay(arguments.after.clone(), None, arguments.first, None);
            let query = if arguments.counts { query.with_total() } else { query };
            let pages: Vec<_> = match query.per("kota", &cities).await.extend() {
                Ok(pages) => pages.into_iter().map(|page| Ok(page.map(Sale::from))).collect(),
                Err(error) => vec![Err(error); cities.len()],
            };
            loaded.extend(cities.into_iter().map(|city| (city.clone(), arguments.clone())).zip(pages));
        }
        Ok(loaded)
    }
}
