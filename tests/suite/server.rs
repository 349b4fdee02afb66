//! The server example, as a visitor uses it.
//!
//! `KEYSET_SCREENSHOT=docs/server.png` also saves a picture.

#[path = "../../examples/server/app/mod.rs"]
mod app;

use std::net::SocketAddr;

use keyset_support::Deployment;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::browser::Browser;
use crate::common::*;

const TITLES: &str = "#rows td:first-child";
const LIVE: &str = "The rows are live.";

/// The example on a runtime of its own, so that stopping it closes every connection.
struct Server {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<String>,
}

impl Server {
    async fn start(uri: &str, database: &str, port: u16) -> Self {
        let (uri, database) = (uri.to_owned(), database.to_owned());
        let ((stop, stopped), (started, address)) = (oneshot::channel(), oneshot::channel());
        let thread = std::thread::spawn(move || {
            let (_guard, log) = capture_logs();
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let db = mongodb::Client::with_uri_str(uri).await.unwrap().database(&database);
                let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
                started.send(listener.local_addr().unwrap()).unwrap();
                tokio::spawn(axum::serve(listener, app::new(&db).await.unwrap()).into_future());
                stopped.await.ok();
            });
            log()
        });
        Self { address: address.await.unwrap(), stop, thread }
    }

    /// Returns its log.
    fn stop(self) -> String {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}

struct Visit {
    browser: Browser,
    db: Scratch,
    url: String,
}

impl Visit {
    /// Waits for the ten rows that one sorted read has after `skip`, with empty dates last.
    async fn expect_rows(&self, filter: Document, sort: Document, skip: u32) {
        let stages = [
            doc! { "$match": filter },
            doc! { "$set": { "empty": { "$not": "$dikirim" } } },
            doc! { "$sort": sort },
            doc! { "$skip": skip },
            doc! { "$limit": 10 },
        ];
        let sales = self.db.collection::<Document>("penjualan");
        let rows = sales
            .aggregate(stages)
            .collation(Collation::builder().locale("id").build())
            .with_type()
            .await
            .unwrap();
        let titles: Vec<_> = rows.map_ok(|sale: Penjualan| sale.judul_buku).try_collect().await.unwrap();
        self.browser.expect(TITLES, &titles).await;
    }

    async fn click_to(&self, label: &str, range: &str) {
        self.browser.click(label).await;
        self.browser.expect("#range", &[range]).await;
    }

    async fn record(&self, title: &str) {
        self.browser.fill("title", title).await;
        self.browser.click("Record").await;
    }

    async fn counts_and_places_stay_true(&self) {
        let browser = &self.browser;
        self.click_to("Next", "Rows 11 to 20 of 100,000").await;
        self.expect_rows(doc! {}, Terbaru::sort(), 10).await;
        for title in ["a", "<img src=x onerror=alert(1)><b>Bumi</b>", "zebra"] {
            self.record(title).await;
            browser.expect("#recorded", &[format!("Recorded “{title}” in Jakarta.")]).await;
        }
        browser.expect("#range", &["Rows 14 to 23 of 100,003"]).await;
        self.click_to("Previous", "Rows 4 to 13 of 100,003").await;
        self.click_to("Previous", "Rows 1 to 10 of 100,003").await;
        self.expect_rows(doc! {}, Terbaru::sort(), 0).await;
        browser.expect("img, b, #first:not([aria-disabled=true])", &[""; 0]).await;
        self.click_to("Last", "Rows 99,994 to 100,003 of 100,003").await;

        // Oldest first, a last page with room takes a new sale and keeps its rows.
        self.click_to("Sold (UTC)", "Rows 1 to 10 of 100,003").await;
        browser.open(&format!("{}/?sort=waktu&jump=2026-03-01", self.url)).await;
        browser.expect("#range", &["Rows 100,001 to 100,003 of 100,003"]).await;
        browser.fill("title", "once").await;
        let button = browser.run("return document.getElementById('record-button')").await;
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        let clicks = json!([{ "type": "pointerMove", "origin": button, "x": 0, "y": 0 }, down, up, down, up]);
        browser
            .post("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": clicks }] }))
            .await;
        browser.expect("#range", &["Rows 100,001 to 100,004 of 100,004"]).await;
        self.record("  ").await;
        browser.expect("#recorded.bad", &["Give a title of up to 100 characters."]).await;
        assert_eq!(
            self.db.collection::<Document>("penjualan").estimated_document_count().await.unwrap(),
            100_004
        );
    }

    async fn headers_sort_and_the_address_holds_it_all(&self) {
        let (browser, medan) = (&self.browser, || doc! { "kota": "Medan" });
        browser.click("Title").await;
        browser.expect("#rows tr:nth-child(2) td:first-child", &["a"]).await;
        browser.click("Title").await;
        browser.fill("jump", "m\n").await;
        self.expect_rows(doc! { "judul_buku": { "$lt": "n" } }, doc! { "judul_buku": -1, "_id": -1 }, 0)
            .await;
        for direction in [1, -1] {
            browser.click("Shipped").await;
            self.expect_rows(doc! {}, doc! { "empty": 1, "dikirim": direction, "_id": direction }, 0).await;
        }
        browser.click("Medan").await;
        browser.click("Category").await;
        browser.act("//input[@id='several']", "click", json!({})).await;
        browser.click("Total").await;
        browser.click("Total").await;
        let sort = || doc! { "kategori": 1, "harga_total": -1, "_id": -1 };
        self.expect_rows(medan(), sort(), 0).await;
        browser.click("Next").await;
        self.expect_rows(medan(), sort(), 10).await;
        browser.act("//button[@id='next']", "value", json!({ "text": "\n" })).await;
        self.expect_rows(medan(), sort(), 20).await;
        assert_eq!(browser.run("return document.activeElement.id").await, "next");

        // Next, pressed before a new sort has arrived, does not send the old sort's cursor.
        browser
            .run("document.querySelector('th button').click(); document.getElementById('next').click()")
            .await;
        self.expect_rows(medan(), doc! { "kategori": 1, "harga_total": -1, "judul_buku": 1, "_id": 1 }, 0)
            .await;
        browser.post("/back", json!({})).await;

        browser.post("/refresh", json!({})).await;
        self.expect_rows(medan(), sort(), 20).await;
        browser.post("/back", json!({})).await;
        self.expect_rows(medan(), sort(), 10).await;
        browser.click("Bandung").await;
        browser.open("about:blank").await;
        browser.post("/back", json!({})).await;
        browser.post("/back", json!({})).await;
        self.expect_rows(medan(), sort(), 10).await;
        browser.expect("#kota :checked", &["Medan"]).await;
    }

    async fn a_phone_and_a_seventh_tab_work(&self) {
        let browser = &self.browser;
        for _ in 0..7 {
            let tab = browser.post("/window/new", json!({ "type": "window" })).await;
            browser.post("/window", json!({ "handle": tab["handle"] })).await;
            browser.open(&self.url).await;
            browser.expect("#status", &[LIVE]).await;
        }
        self.record("seventh").await;
        browser
            .expect(
                "#rows tr:first-child td:first-child, section:nth-child(3) li:first-child",
                &["seventh"; 2],
            )
            .await;
        browser.act("//section[3]/button", "click", json!({})).await;
        browser
            .expect("section:nth-child(3) li:nth-child(4)", &["<img src=x onerror=alert(1)><b>Bumi</b>"])
            .await;

        let phone = json!({ "width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": true });
        browser
            .post(
                "/goog/cdp/execute",
                json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }),
            )
            .await;
        let sizes = "const boxes = (selector) => [...document.querySelectorAll(selector)].map((it) => it.getBoundingClientRect());
            return [
                document.documentElement.scrollWidth <= 390,
                boxes('#rows td:first-child').every((box) => box.width > 300),
                boxes('button, select, input:not([type=checkbox]), .check').every((box) => Math.min(box.width, box.height) >= 44),
            ]";
        assert_eq!(browser.run(sizes).await, json!([true, true, true]));
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_visitor_can_sort_page_record_and_tell_when_the_rows_are_stale() {
    let mongod = Deployment::replica_set(1).await;
    let (db, admin) = (mongod.database().await, mongod.admin().await);
    app::load(&db, 100_000).await.unwrap();
    let server = Server::start(mongod.uri(), db.name(), 0).await;
    let visit = Visit { browser: Browser::start().await, db, url: format!("http://{}", server.address) };
    let browser = &visit.browser;
    if let Ok(path) = std::env::var("KEYSET_SCREENSHOT") {
        browser.open(&format!("{}/?sort=kategori,-dikirim&jump=novel", visit.url)).await;
        browser.expect("#status, section:last-child h3", &[LIVE, "Yogyakarta"]).await;
        browser.save_picture(&path).await;
    }
    browser.open(&visit.url).await;
    visit.expect_rows(doc! {}, Terbaru::sort(), 0).await;
    visit.counts_and_places_stay_true().await;
    visit.headers_sort_and_the_address_holds_it_all().await;

    browser.open(&format!("{}/?cursor=nonsense", visit.url)).await;
    browser.expect("#status", &["This link is damaged or out of date. Choose First to start again."]).await;
    visit.click_to("First", "Rows 1 to 10 of 100,004").await;
    fail_commands(
        &admin,
        99,
        doc! { "failCommands": ["ping"], "blockConnection": true, "blockTimeMS": 7_000 },
    )
    .await;
    browser.expect("#status", &["The database is not answering, so these rows may be out of date."]).await;
    fail_commands(&admin, 1, doc! { "failCommands": ["insert"], "errorCode": 8 }).await;
    browser.expect("#status", &[LIVE]).await;
    visit.record("lost").await;
    browser.expect("#recorded", &["The sale was not confirmed. Look for it before you try again."]).await;

    let port = server.address.port();
    assert!(server.stop().contains("a request failed"));
    browser
        .expect("#status", &["The connection is lost, so these rows may be out of date. Trying again…"])
        .await;
    let server = Server::start(mongod.uri(), visit.db.name(), port).await;
    browser.expect("#status", &[LIVE]).await;
    visit.a_phone_and_a_seventh_tab_work().await;
    server.stop();
}

#[tokio::test]
async fn a_nested_connection_takes_two_commands() {
    let recorder = CommandRecorder::new().await;
    app::load(&recorder.db, 200).await.unwrap();
    let url = serve(app::new(&recorder.db).await.unwrap()).await;
    recorder.take();
    let query = "{ cities { nodes { name sales(first: 3) { totalCount nodes { kota } } } } }";
    let reply = http().post(format!("{url}/graphql")).json(&json!({ "query": query })).send().await.unwrap();
    let reply: Value = reply.json().await.unwrap();
    let cities = reply["data"]["cities"]["nodes"].as_array().unwrap();
    assert_eq!(recorder.reads().len(), 2);
    assert!(
        cities.iter().all(|city| city["sales"]["nodes"] == json!(vec![json!({ "kota": city["name"] }); 3]))
    );
    assert_eq!(cities.iter().map(|city| city["sales"]["totalCount"].as_u64().unwrap()).sum::<u64>(), 200);

    let reply = http().get(format!("{url}/sales?sort=-harga_total&limit=1")).send().await.unwrap();
    assert!(reply.headers().contains_key("link"));
    assert_eq!(reply.json::<Value>().await.unwrap()["items"][0]["hargaTotal"], 345_000);
}
