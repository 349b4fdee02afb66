//! Pages stay right when the catalog is out of date, cannot be loaded, or differs between members.

use std::time::Duration;

use keyset_support::Deployment;
use mongodb::options::ReadPreference;

use crate::common::*;
use crate::follow::Row;
use crate::proxy::{self, CommandRewriter};
use crate::scan::scanned;

/// Its orders have a prefix, so that an `$in` makes a hint worth its validation.
#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(prefix("tenant"), "a", _id)]
struct Tenanted {
    _id: i32,
}

fn tenanted_rows() -> impl Iterator<Item = Document> {
    (1..=10).map(|id| doc! { "_id": id, "tenant": id % 3, "a": id, "even": id % 2 == 0 })
}

async fn rebuild_as_partial(rows: &Collection<Tenanted>) {
    rows.drop_indexes().await.unwrap();
    let options = IndexOptions::builder().partial_filter_expression(doc! { "even": true }).build();
    let model = IndexModel::builder().keys(Tenanted::index().keys).options(options).build();
    rows.create_index(model).commit_quorum(mongodb::options::CommitQuorum::Nodes(1)).await.unwrap();
}

/// The rows after the first, under a filter that matches all of them.
async fn count_rows_after_first(rows: &Pager<Tenanted>) -> usize {
    let first = TenantedCursor::from_key(TenantedKey { a: 1.into(), _id: 1 }).unwrap();
    rows.page().filter(doc! { "tenant": { "$in": [0, 1, 2] } }).after(first).await.unwrap().items.len()
}

#[tokio::test]
async fn a_read_that_is_delayed_across_a_rebuild_loses_no_row() {
    let server = Deployment::replica_set(1).await;
    let recorder = CommandRecorder::on(server.uri()).await;
    let rows = pager::<Tenanted>(&recorder.db, tenanted_rows()).await;
    index(&rows, Tenanted::index().keys, IndexOptions::default()).await;
    assert_eq!(count_rows_after_first(&rows).await, 9);
    assert!(recorder.reads().iter().any(|read| read.contains_key("hint")), "the test needs a hinted read");

    let delay = doc! { "failCommands": ["find"], "blockConnection": true, "blockTimeMS": 1_500 };
    fail_commands(&server.admin().await, 1, delay).await;
    let rebuild = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        rebuild_as_partial(rows.collection()).await;
    };
    assert_eq!(tokio::join!(count_rows_after_first(&rows), rebuild).0, 9);
}

#[tokio::test]
async fn a_failed_listing_never_changes_which_rows_match() {
    let server = Deployment::standalone(&[]).await;
    let (db, admin) = (server.database().await, server.admin().await);
    db.create_collection("items").collation(blind()).await.unwrap();
    let collection = db.collection::<Item>("items");
    bookstore::load(&collection, column(["acme", "ACME"].repeat(5))).await;
    let count_rows = async |items: &Pager<Item>| {
        items.page_by(Blind).filter(doc! { "a": "acme" }).await.map(|page| page.items.len())
    };
    let loaded = Pager::new(collection.clone());
    assert_eq!(count_rows(&loaded).await.unwrap(), 10);

    for (code, is_forbidden) in [(50, false), (13, true)] {
        fail_commands(&admin, 1_000, doc! { "failCommands": ["listIndexes"], "errorCode": code }).await;
        tokio::time::sleep(Duration::from_millis(10)).await;
        assert_eq!(count_rows(&loaded).await.unwrap(), 10);
        let first_page = count_rows(&Pager::new(collection.clone())).await;
        assert_eq!(first_page.ok(), is_forbidden.then_some(10));
    }
}

#[tokio::test]
async fn a_server_that_refuses_metadata_commands_gives_right_pages() {
    fn refuse_with(code: i32) -> Document {
        doc! { "ok": 0, "code": code, "errmsg": "refused" }
    }
    // The driver's own `hello` has no session.
    let refusals: [(CommandRewriter, bool); 4] = [
        (
            |command| (name_of(command) == "hello" && command.contains_key("lsid")).then(|| refuse_with(59)),
            true,
        ),
        (|command| command.contains_key("includeBuildUUIDs").then(|| refuse_with(9)), true),
        (|command| command.contains_key("includeBuildUUIDs").then(|| refuse_with(13)), true),
        (|command| (name_of(command) == "listIndexes").then(|| refuse_with(59)), false),
    ];
    let server = Deployment::standalone(&[]).await;
    let db = server.database().await;
    let loaded = sales(&db, bookstore::sales()).await;
    let expected = sorted(&loaded, doc! {}, Penjualan::sort()).await;
    for (rewrite, lists_indexes) in refusals {
        let client = mongodb::Client::with_uri_str(proxy::start(server.uri(), rewrite).await).await.unwrap();
        let sales =
            Pager::new(client.database(db.name()).collection::<Penjualan>(loaded.collection().name()));
        assert_eq!(walk_ids(|| sales.page().limit(5)).await.concat(), expected);
        assert_eq!(scanned(sales.scan()).await, expected);
        assert_eq!(sales.check_indexes().await.is_ok(), lists_indexes);
    }
}

#[tokio::test]
#[ignore = "slow: starts three servers"]
async fn a_lagging_secondary_loses_no_row_and_no_checkpoint() {
    let set = Deployment::replica_set(3).await;
    let db = Scratch::new(&format!("{}&w=3", set.uri()), |_| {}).await;
    let written = pager::<Tenanted>(&db, tenanted_rows()).await;
    index(&written, Tenanted::index().keys, IndexOptions::default()).await;
    let replaced = pager::<Row>(&db, column([1])).await;

    let client = mongodb::Client::with_uri_str(format!("{}&localThresholdMS=1000", set.uri())).await.unwrap();
    let open_database = |preference: ReadPreference| {
        let options =
            mongodb::options::DatabaseOptions::builder().selection_criteria(Some(preference.into()));
        client.database_with_options(db.name(), options.build())
    };
    let on_secondaries = open_database(ReadPreference::Secondary { options: None });
    let rows = Pager::new(on_secondaries.collection::<Tenanted>(written.collection().name()));
    assert_eq!(count_rows_after_first(&rows).await, 9);

    let lagging = set.member(2).await;
    let set_replication = async |mode: &str| {
        for step in ["rsSyncApplyStop", "stopReplProducer"] {
            lagging.run_command(doc! { "configureFailPoint": step, "mode": mode }).await.unwrap();
        }
    };
    set_replication("alwaysOn").await;
    let on_primary = open_database(ReadPreference::Primary);
    rebuild_as_partial(&on_primary.collection(written.collection().name())).await;
    for _ in 0..60 {
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert_eq!(count_rows_after_first(&rows).await, 9);
    }

    let name = replaced.collection().name();
    on_primary.collection::<Row>(name).aggregate([doc! { "$out": name }]).await.unwrap();
    let mut feed = Pager::new(on_primary.collection::<Row>(name)).follow().from_now().await.unwrap();
    let checkpoint = feed.try_next().await.unwrap().unwrap().checkpoint;
    let on_any_member =
        Pager::new(open_database(ReadPreference::Nearest { options: None }).collection::<Row>(name));
    // A stream that opens on the lagging member waits for it.
    let resumed = (0..20).map(|_| on_any_member.follow().resume(checkpoint.clone()).into_future());
    let catch_up = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        set_replication("off").await;
    };
    tokio::join!(futures_util::future::try_join_all(resumed), catch_up).0.map(drop).unwrap();
}
