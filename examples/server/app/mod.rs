//! The sales, and their REST routes.

mod graphql;
mod live;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::header::{CONTENT_TYPE, LINK};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use keyset_core::{CamelCase, Error, ErrorKind, Keyset, PageQuery, PageRequest, Pager, Result, Secret};
use keyset_support::bookstore;
use mongodb::Database;
use mongodb::bson::{Bson, DateTime, Document, doc};
use serde::{Deserialize, Serialize};

/// A sale, as it is stored.
#[derive(Deserialize, Keyset)]
#[keyset(name = PerKota, prefix(kota), desc(waktu, _id))]
#[keyset(
    columns(waktu, judul_buku, kategori, kota, harga_total, nulls_last(dikirim)),
    collation(locale = "id")
)]
struct Penjualan {
    _id: i32,
    /// The time.
    waktu: DateTime,
    /// The book's title.
    judul_buku: String,
    kategori: String,
    /// The city.
    kota: String,
    /// The price, in rupiah.
    harga_total: i32,
    /// When it was shipped. A sale in a shop never is.
    dikirim: Option<DateTime>,
}

/// A sale, as clients get it.
#[derive(Clone, Serialize, async_graphql::SimpleObject)]
#[serde(rename_all = "camelCase")]
struct Sale {
    id: i32,
    waktu: Option<String>,
    judul_buku: String,
    kategori: String,
    kota: String,
    harga_total: i32,
    dikirim: Option<String>,
}

impl From<Penjualan> for Sale {
    fn from(
        Penjualan { _id: id, waktu, judul_buku, kategori, kota, harga_total, dikirim }: Penjualan,
    ) -> Self {
        let [waktu, dikirim] = [Some(waktu), dikirim].map(|time| time?.try_to_rfc3339_string().ok());
        Self { id, waktu, judul_buku, kategori, kota, harga_total, dikirim }
    }
}

type Sales = Pager<Penjualan>;

/// Fills `db` with the cities, and with this many sales.
pub(crate) async fn load(db: &Database, sales: i32) -> Result<()> {
    let sale = |id| {
        let mut sale = bookstore::generated(id);
        let sold = sale.get_datetime("waktu").ok().filter(|_| sale["channel"] == "online".into());
        let shipped = sold.map(|sold| sold.timestamp_millis() + i64::from(1 + id % 72) * 3_600_000);
        sale.insert("dikirim", shipped.map(DateTime::from_millis));
        sale
    };
    bookstore::load(&db.collection::<Document>("kota"), bookstore::CITIES.map(|name| doc! { "_id": name }))
        .await;
    bookstore::load(&db.collection::<Document>("penjualan"), (1..=sales).map(sale)).await;
    Sales::new(db.collection("penjualan")).create_indexes().await
}

pub(crate) async fn new(db: &Database) -> Result<Router> {
    // A real service reads its secret from its configuration, so that tokens outlive a restart.
    let sales = Sales::new(db.collection("penjualan")).secret(Secret::new(rand::random())).max_limit(100);
    sales.check_indexes().await?;
    Ok(Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/page.css", get(([(CONTENT_TYPE, "text/css")], include_str!("page.css"))))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))))
        .route("/sales", get(list).post(record))
        .route("/sales/live", get(live::connect))
        .route("/graphql", graphql::route(db, sales.clone()))
        .with_state(sales))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    sort: PenjualanColumns,
    kota: String,
    /// A value of the first column to jump to.
    jump: String,
    #[serde(flatten)]
    page: PageRequest,
}

impl Params {
    fn query(self, sales: &Sales) -> Result<PageQuery<'static, Penjualan, PenjualanColumns>> {
        let filter = if self.kota.is_empty() {
            doc! {}
        } else {
            doc! { "kota": city(&self.kota)? }
        };
        let starts_walk = self.page.cursor.is_none() && !self.page.last && !self.jump.trim().is_empty();
        let jump = starts_walk.then(|| jump(self.sort, self.jump.trim())).transpose()?;
        let query = sales.page_by(self.sort).filter(filter).collate_filter().scope(self.kota);
        Ok(query.seek(jump).request(self.page).with_total().with_offset())
    }
}

/// The first value of the sort's first column that `text` stands for. Going down, that is the end of a day, or
/// the last title with a letter.
fn jump(sort: PenjualanColumns, text: &str) -> Result<Bson> {
    let sort = sort.to_string();
    let (first, descends) = (sort.trim_start_matches('-').split(',').next(), sort.starts_with('-'));
    match first {
        Some("waktu" | "dikirim") => {
            let time = format!("{text}T{}Z", if descends { "23:59:59.999" } else { "00:00:00" });
            DateTime::parse_rfc3339_str(time).map(Bson::from).map_err(|_| invalid("Give a date to jump to."))
        }
        Some("harga_total") => {
            text.parse().map(Bson::Double).map_err(|_| invalid("Give a price to jump to."))
        }
        // A collation sorts U+FFFF after every letter.
        _ => Ok(format!("{text}{}", if descends { "\u{ffff}" } else { "" }).into()),
    }
}

fn city(name: &str) -> Result<&str> {
    if bookstore::CITIES.contains(&name) { Ok(name) } else { Err(invalid("There is no shop in that city.")) }
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}

async fn list(
    State(sales): State<Sales>,
    uri: Uri,
    params: Result<Query<Params>, QueryRejection>,
) -> Result<impl IntoResponse> {
    let page = params?.0.query(&sales)?.await?.map(Sale::from);
    Ok((page.link_header(uri).map(|links| [(LINK, links)]), Json(CamelCase(page))))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NewSale {
    judul_buku: String,
    kota: String,
}

async fn record(State(sales): State<Sales>, new: Result<Json<NewSale>, JsonRejection>) -> Result<StatusCode> {
    let Json(NewSale { judul_buku, kota }) = new?;
    if !(1..=100).contains(&judul_buku.trim().chars().count()) {
        return Err(invalid("Give a title of up to 100 characters."));
    }
    let mut sale = bookstore::generated(rand::random_range(1_000_000..i32::MAX));
    sale.extend(doc! { "waktu": DateTime::now(), "judul_buku": judul_buku.trim(), "kota": city(&kota)? });
    sales.collection().clone_with_type::<Document>().insert_one(sale).await?;
    Ok(StatusCode::CREATED)
}
