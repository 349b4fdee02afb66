//! Client settings and inputs that must work, or fail with their real cause.

use keyset_support::Deployment;
use mongodb::options::{ReadConcern, ReadPreference};

use crate::common::*;
use crate::follow::Row;
use crate::scan::scanned;
use crate::tickets::TicketColumns;

#[tokio::test]
async fn a_snapshot_works_on_a_client_with_its_own_read_concern() {
    let db =
        Scratch::new(keyset_support::uri(), |options| options.read_concern = Some(ReadConcern::majority()))
            .await;
    let items = pager::<Item>(&db, column(1..=4)).await;
    let first = items.page().snapshot().limit(2).await.unwrap();
    let parts = items.scan().snapshot().split(1).await.unwrap();
    raw(&items).delete_many(doc! {}).await.unwrap();
    assert_eq!(ids(&items.page().after(first.next).await.unwrap().items), [3, 4]);
    assert_eq!(scanned(items.scan().part(parts[0].clone())).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_stream_that_the_oplog_overtakes_is_expired() {
    let server = Deployment::replica_set(1).await;
    let db = server.database().await;
    let feed = pager::<Row>(&db, column([1])).await.follow().from_now().await.unwrap();
    fail_commands(&server.admin().await, 1, doc! { "failCommands": ["getMore"], "errorCode": 136 }).await;
    let outcome = await_with_timeout(feed.try_for_each(async |_| Ok(()))).await;
    assert_names(outcome, ErrorKind::Expired, "oplog");
}

#[tokio::test]
async fn then_on_a_union_takes_the_transactions_read_preference() {
    let preference = ReadPreference::SecondaryPreferred { options: None };
    let db =
        Scratch::new(keyset_support::uri(), |options| options.selection_criteria = Some(preference.into()))
            .await;
    let all = pager::<Item>(&db, column([1]))
        .await
        .union(pager::<Item>(&db, [doc! { "_id": 2 }]).await.collection().clone());
    let mut session = db.client().start_session().await.unwrap();
    session.start_transaction().selection_criteria(ReadPreference::Primary.into()).await.unwrap();
    let reversed =
        all.page().then::<Item>([doc! { "$sort": { "_id": -1 } }]).session(&mut session).await.unwrap();
    assert_eq!(ids(&reversed.items), [2, 1]);
    session.commit_transaction().await.unwrap();
}

#[tokio::test]
async fn orders_that_share_an_index_or_a_name_give_a_list_that_the_server_accepts() {
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset("a", "b", _id)]
    #[keyset(name = Prefixed, prefix("a"), "b", _id)]
    #[keyset(name = OnePrefix, prefix("a_b"), "c", _id)]
    #[keyset(name = TwoPrefixes, prefix("a", "b"), "c", _id)]
    struct Overlapping {}

    let recorder = CommandRecorder::new().await;
    let get_name = |index: IndexModel| index.options.unwrap().name.unwrap();
    let names: Vec<_> = Overlapping::indexes().into_iter().map(get_name).collect();
    assert_eq!(names[..2], [get_name(Overlapping::index()), get_name(OnePrefix::index())]);
    for is_migrated in [true, false] {
        let rows = pager::<Overlapping>(&recorder.db, [doc! { "a": 1, "b": 1 }]).await;
        if is_migrated {
            rows.collection().create_indexes(Overlapping::indexes()).await.unwrap();
        }
        rows.create_indexes().await.unwrap();
        assert_eq!(rows.collection().list_index_names().await.unwrap()[1..], names);
        assert_eq!(rows.check_indexes().await.unwrap().len(), 4);
        recorder.take();
        rows.page_by(TwoPrefixes).filter(doc! { "a": 1, "b": 1 }).await.unwrap();
        assert_eq!(recorder.reads()[0].get_str("hint").unwrap(), names[2]);
    }
}

#[tokio::test]
async fn a_time_series_passes_check_indexes_and_has_no_feed() {
    let db = database().await;
    db.run_command(doc! { "create": "series", "timeseries": { "timeField": "waktu", "metaField": "kota" } })
        .await
        .unwrap();
    let series = Pager::new(db.collection::<Penjualan>("series"));
    bookstore::load(series.collection(), bookstore::sales()).await;
    assert_names(series.check_indexes().await, ErrorKind::Misuse, "needs the index");
    series.create_indexes().await.unwrap();
    assert_eq!(series.check_indexes().await.unwrap().len(), 3);
    assert_names(series.follow().await, ErrorKind::Misuse, "time series");
    assert_names(series.page().live().await, ErrorKind::Misuse, "time series");
}

#[test]
fn text_that_is_no_token_is_quoted() {
    let cases = [
        ("null", "received `null`"),
        ("undefined", "received `undefined`"),
        ("[object Object]", "received `[object Object]`"),
        ("eyJpZCI6IjY1ZjFhMiIsImRpciI6Im5leHQifQ==", "received `eyJpZCI6IjY1ZjFhMiIs…`"),
        ("<b>\né", "received `?b???`"),
    ];
    for (text, expected) in cases {
        assert_invalid(text.parse::<PenjualanCursor>(), expected);
    }
}

#[test]
fn a_sort_past_the_length_limit_is_refused() {
    let commas = ",".repeat(10 << 20);
    assert_invalid(commas.parse::<TicketColumns>(), "the limit is 4096");
    assert_invalid(commas.parse::<PenjualanSort>(), "the limit is 4096");
}

#[test]
fn a_connection_of_a_page_with_no_cursors_names_that_cause() {
    let (_guard, logs) = capture_logs();
    assert!(Page::<String, Up>::new(["row".to_owned()]).into_connection().is_err());
    assert!(logs().contains("`(item, cursor)` pairs"), "{}", logs());
}

#[tokio::test]
async fn the_span_of_a_page_that_fails_has_its_error() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(["not a number"])).await;
    let (_guard, logs) = capture_logs();
    let errors = [rows.page().await.unwrap_err(), rows.page().after("null").await.unwrap_err()];
    let logs = logs();
    let spans: Vec<_> =
        logs.lines().filter(|line| line.contains("keyset.page") && line.contains("close")).collect();
    assert_eq!(spans.len(), 2, "{logs}");
    for (span, error) in spans.into_iter().zip(errors) {
        assert!(span.contains(&error.to_string()) && !span.contains("rows"), "{span}");
    }
}

/// Driver 3.11.0 sends `killCursors` to the primary.
#[tokio::test]
#[ignore = "slow: starts two servers"]
async fn a_dropped_scan_frees_its_cursor_on_a_secondary() {
    let set = Deployment::replica_set(2).await;
    let db = Scratch::new(&format!("{}&w=2&readPreference=secondary", set.uri()), |_| {}).await;
    let items = pager::<Item>(&db, column(1..=100)).await;
    let secondary = set.member(1).await;
    let count_cursors = async || {
        let stages = [
            doc! { "$currentOp": { "idleCursors": true } },
            doc! { "$match": { "type": "idleCursor", "ns": items.collection().namespace().to_string() } },
        ];
        secondary.aggregate(stages).await.unwrap().count().await
    };
    let batches = items.scan().batch_size(2).batches().await.unwrap();
    await_with_timeout(async { while count_cursors().await == 0 {} }).await;
    drop(batches);
    await_with_timeout(async { while count_cursors().await > 0 {} }).await;
}
