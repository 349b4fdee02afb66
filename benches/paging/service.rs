//! REST and GraphQL over HTTP, tokens, and many clients at once.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_graphql::connection::{self, Edge};
use async_graphql::{Context, EmptyMutation, EmptySubscription, Object, Schema};
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use keyset_core::{Connection, Keyset, Page, PageRequest, Pager, Result, Secret};
use mongodb::bson::{Document, doc};
use mongodb::options::Hint;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::by_hand::{self, FORMS};
use crate::data::{Penjualan, PenjualanCursor, PenjualanOrder};
use crate::measure::{Contender, Report, Timing, contender, fastest, race, time};
use crate::{memory, pages};

type Sales = Pager<Penjualan>;

/// The hand-written token: the keys as JSON, in base64.
fn encode(sale: &Penjualan) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(&(&sale.kategori, &sale.judul_buku, sale._id)).unwrap())
}

static INDEX: LazyLock<Hint> = LazyLock::new(by_hand::index_of::<PenjualanOrder>);

/// The hand-written page after `token` in one of the [`FORMS`], and whether a row follows it.
async fn page_by_hand(sales: &Sales, form: usize, token: &str) -> (Vec<Penjualan>, bool) {
    let (kategori, judul, id): (String, String, i32) =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    let key = doc! { "kategori": kategori, "judul_buku": judul, "_id": id };
    let (filter, options) = FORMS[form].query(&Document::new(), &Penjualan::sort(), &key, &INDEX);
    let mut rows = by_hand::read(sales.collection(), filter, options, 21).await;
    let more = rows.len() > 20;
    rows.truncate(20);
    (rows, more)
}

#[derive(Serialize, Deserialize)]
struct Listing<T> {
    items: Vec<T>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Id {
    _id: i32,
}

#[Object]
#[allow(clippy::unused_async, reason = "a resolver must be async")]
impl Penjualan {
    async fn id(&self) -> i32 {
        self._id
    }

    async fn judul_buku(&self) -> &str {
        &self.judul_buku
    }
}

struct Root(Sales);

#[derive(async_graphql::SimpleObject)]
struct Node {
    id: i32,
    judul_buku: String,
}

#[Object]
impl Root {
    async fn ours(
        &self,
        context: &Context<'_>,
        after: String,
    ) -> async_graphql::Result<Connection<Penjualan>> {
        self.0.page().connection(context, Some(after), None, Some(20), None).await
    }

    async fn by_hand(&self, form: usize, after: String) -> connection::Connection<String, Node> {
        let (rows, more) = page_by_hand(&self.0, form, &after).await;
        let mut connection = connection::Connection::new(true, more);
        connection.edges.extend(
            rows.into_iter()
                .map(|sale| Edge::new(encode(&sale), Node { id: sale._id, judul_buku: sale.judul_buku })),
        );
        connection
    }
}

async fn serve(sales: &Sales) -> (String, reqwest::Client) {
    async fn ours(State(sales): State<Sales>, request: PageRequest) -> Result<Json<Page<Penjualan>>> {
        Ok(Json(sales.page().request(request).await?))
    }
    async fn by_hand(
        State(sales): State<Sales>,
        Path(form): Path<usize>,
        request: PageRequest,
    ) -> Json<Listing<Penjualan>> {
        let (items, more) = page_by_hand(&sales, form, &request.cursor.unwrap()).await;
        Json(Listing { next: items.last().filter(|_| more).map(encode), items })
    }
    let schema = Schema::new(Root(sales.clone()), EmptyMutation, EmptySubscription);
    let graphql =
        async move |Json(request): Json<async_graphql::Request>| Json(schema.execute(request).await);
    let app = Router::new()
        .route("/ours", get(ours))
        .route("/byHand/{form}", get(by_hand))
        .route("/graphql", post(graphql));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app.with_state(sales.clone())).into_future());
    (url, reqwest::Client::builder().no_proxy().build().unwrap())
}

pub async fn endpoints(sales: &Sales, report: &mut Report) {
    let (url, http) = &serve(sales).await;
    let places = pages::places(sales, PenjualanOrder, &doc! {}, 21).await;
    let tokens =
        |token: fn(&pages::Place<PenjualanOrder>) -> String| places.iter().map(token).collect::<Vec<_>>();
    let ours = &tokens(|place| place.cursor.to_string());
    let theirs =
        &tokens(|place| URL_SAFE_NO_PAD.encode(json!(place.key.values().collect::<Vec<_>>()).to_string()));

    // With no form, the request goes to keyset.
    let rest = &async |form: Option<usize>, case: usize| -> Vec<i32> {
        let (route, tokens) =
            form.map_or(("ours".to_owned(), ours), |form| (format!("byHand/{form}"), theirs));
        let reply =
            http.get(format!("{url}/{route}?cursor={}", tokens[case % tokens.len()])).send().await.unwrap();
        reply.json::<Listing<Id>>().await.unwrap().items.iter().map(|row| row._id).collect()
    };
    let graphql = &async |form: Option<usize>, case: usize| -> Vec<i32> {
        let (field, tokens) =
            form.map_or(("ours(".to_owned(), ours), |form| (format!("byHand(form: {form},"), theirs));
        let fields = "{ edges { cursor node { id judulBuku } } pageInfo { hasNextPage } }";
        let query = format!(r#"{{ page: {field} after: "{}") {fields} }}"#, tokens[case]);
        let reply =
            http.post(format!("{url}/graphql")).json(&json!({ "query": query })).send().await.unwrap();
        let reply: serde_json::Value = reply.json().await.unwrap();
        let edges = reply["data"]["page"]["edges"].as_array().unwrap();
        edges.iter().map(|edge| edge["node"]["id"].as_i64().unwrap() as i32).collect()
    };
    let crowd = &async |form: Option<usize>, _| -> Vec<i32> {
        let client = |client: usize| async move {
            let mut ids = Vec::new();
            for page in 0..10 {
                ids.extend(rest(form, client * 10 + page).await);
            }
            ids
        };
        futures_util::future::join_all((0..64).map(client)).await.concat()
    };
    let cases = places.len();
    compare("REST, end to end", |form| contender(move |case| rest(form, case)), cases, report).await;
    compare("GraphQL, end to end", |form| contender(move |case| graphql(form, case)), cases, report).await;
    compare("640 REST pages, to 64 clients", |form| contender(move |case| crowd(form, case)), 1, report)
        .await;
}

async fn compare<'a>(
    name: &str,
    request: impl Fn(Option<usize>) -> Contender<'a>,
    cases: usize,
    report: &mut Report,
) {
    let forms = FORMS.iter().enumerate().map(|(at, form)| (form.name, request(Some(at)))).collect();
    let (form, expert) = fastest(forms, cases).await;
    let timings = race(&[&request(None), &expert], cases, 10, 2.0).await;
    report.row(name, timings[0], (form, timings[1]), None);
}

pub async fn tokens(plain: &Sales) {
    let sealed = &plain.clone().secret(Secret::new([7; 32]));
    let places = pages::places(plain, PenjualanOrder, &doc! {}, 50).await;
    let mut contenders = Vec::new();
    println!("\n### Tokens\n\n| | Length | Encode | Decode and check |\n|---|--:|--:|--:|");
    for (name, sales) in [("plain", plain), ("sealed", sealed)] {
        let mut tokens = Vec::new();
        for place in &places {
            tokens.push(sales.page().after(&place.cursor).await.unwrap().next.unwrap().to_string());
        }
        let cursor: PenjualanCursor = sales.page().await.unwrap().next.unwrap();
        let token = cursor.to_string();
        let encode = each(|| _ = black_box(cursor.to_string()));
        // Only a query opens a token. This one is refused just after, for its direction.
        let decode = each(|| {
            let refused =
                futures_util::FutureExt::now_or_never(sales.page().reversed().cursor(&token).into_future());
            assert!(refused.unwrap().is_err());
        });
        println!("| {name} | {} | {} | {} |", token.len(), time(encode), time(decode));
        contenders.push(contender(move |case| {
            let query = sales.page().cursor(&tokens[case]);
            async move {
                let page = query.await.unwrap();
                black_box([page.next, page.previous].map(|cursor| cursor.map(|cursor| cursor.to_string())));
                page.items.iter().map(|sale| sale._id).collect()
            }
        }));
    }
    let timings = race(&[&contenders[0], &contenders[1]], places.len(), 50, 5.0).await;
    println!(
        "\nSealing adds {:.1}% to a page of 20 that takes one token and gives two.",
        (timings[1].median / timings[0].median - 1.0) * 100.0
    );
}

/// The median time of one call, in microseconds.
fn each(mut call: impl FnMut()) -> f64 {
    let thousand = |_| {
        let start = Instant::now();
        (0..1_000).for_each(|_| call());
        start.elapsed()
    };
    Timing::of((0..51).map(thousand).collect()).median / 1_000.0
}

pub async fn crowd(sales: &Sales) {
    let (url, http) = &serve(&sales.clone().secret(Secret::new([7; 32]))).await;
    let walk_for = async |time: Duration| {
        let started = Instant::now();
        let client = async || {
            let (mut cursor, mut pages) = (String::new(), 0);
            while started.elapsed() < time {
                let page: Listing<Id> = http
                    .get(format!("{url}/ours?cursor={cursor}"))
                    .send()
                    .await
                    .unwrap()
                    .json()
                    .await
                    .unwrap();
                (cursor, pages) = (page.next.unwrap_or_default(), pages + 1);
            }
            pages
        };
        let pages: u32 = futures_util::future::join_all((0..64).map(|_| client())).await.into_iter().sum();
        (pages, memory::resident("VmRSS").unwrap_or(f64::NAN))
    };
    let ((_, early), (pages, late)) =
        (walk_for(Duration::from_secs(2)).await, walk_for(Duration::from_secs(8)).await);
    println!(
        "\nWith 64 clients walking, {pages} more pages take memory from {early:.0} MiB to {late:.0} MiB \
         ({:.2}x).",
        late / early
    );
}
