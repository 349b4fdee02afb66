//! What a pager knows of its indexes, and how many commands that takes.

use std::time::Duration;

use keyset_support::Deployment;
use mongodb::event::command::CommandEvent;

use crate::common::*;

fn names(recorder: &CommandRecorder) -> Vec<String> {
    let mut names: Vec<_> = recorder.commands().iter().map(|command| name_of(command).to_owned()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn with_its_generated_index_a_page_is_one_command_at_any_rate() {
    let recorder = CommandRecorder::new().await;
    let loaded = sales(&recorder.db, generated(100)).await;
    let cursor = loaded.page().await.unwrap().next;
    let sales = Pager::new(loaded.collection().clone());
    let query = || sales.page().after(cursor.clone());
    let mut session = recorder.db.client().start_session().await.unwrap();
    recorder.take();
    query().await.unwrap();
    assert_eq!(names(&recorder), ["find", "hello", "listIndexes"]);

    let started = std::time::Instant::now();
    for _ in 0..25 {
        tokio::time::sleep(Duration::from_millis(10)).await;
        query().await.unwrap();
        query().snapshot().await.unwrap();
        query().session(&mut session).await.unwrap();
        session.start_transaction().await.unwrap();
        query().session(&mut session).await.unwrap();
        session.abort_transaction().await.unwrap();
    }
    let (reads, others): (Vec<_>, Vec<_>) =
        recorder.commands().into_iter().partition(|command| name_of(command) == "find");
    assert!(reads.len() == 100 && reads.iter().all(|read| read.contains_key("hint")), "{reads:?}");
    // On a slow machine the loop may reach the periodic refresh.
    let refresh_count = others.iter().filter(|command| name_of(command) != "abortTransaction").count();
    assert!(refresh_count as u64 <= (started.elapsed().as_secs() + 1) / 10, "{others:?}");
}

#[tokio::test]
async fn with_an_equivalent_index_a_page_is_one_plain_filter_of_flat_cost() {
    let recorder = CommandRecorder::new().await;
    let sales = pager::<Penjualan>(&recorder.db, generated(2_000)).await;
    for keys in [Penjualan::sort(), PerKota::index().keys, doc! { "kota": 1 }] {
        index(&sales, keys, IndexOptions::default()).await;
    }
    let in_city = doc! { "kota": "Medan" };
    for query in
        [sales.page_by(PenjualanSort::Default), sales.page_by(PenjualanSort::PerKota).filter(in_city)]
    {
        let cursor = query.clone().skip_pages(5).await.unwrap().next;
        recorder.take();
        query.after(cursor).await.unwrap();
        let cost = recorder.cost().await;
        assert!(cost.command_count == 1 && cost.keys <= 30 && !cost.sorts, "{cost:?}");
    }
    recorder.take();
    sales.page().await.unwrap();
    assert!(recorder.reads().iter().all(|read| !read.contains_key("hint")));
}

#[tokio::test]
#[ignore = "slow: waits for the periodic refresh"]
async fn the_periodic_refresh_finds_a_new_index_and_delays_no_page() {
    let db = database().await;
    let sales = sales(&db, generated(2_000)).await;
    let get_index =
        async || sales.page().filter(doc! { "harga_total": -1 }).explain().await.unwrap().index.unwrap();
    assert!(get_index().await.starts_with("keyset_"));
    index(&sales, doc! { "harga_total": 1 }, IndexOptions::default()).await;
    await_with_timeout(async {
        while get_index().await != "harga_total_1" {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_hints_a_dropped_index_succeeds_when_it_is_retried() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    sales.collection().drop_indexes().await.unwrap();
    let mut session = db.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    let error = sales.page().session(&mut session).await.unwrap_err();
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<mongodb::error::Error>().unwrap();
    assert!(source.contains_label(mongodb::error::TRANSIENT_TRANSACTION_ERROR), "{error}");
    session.abort_transaction().await.unwrap();

    session.start_transaction().await.unwrap();
    assert_eq!(sales.page().session(&mut session).await.unwrap().items.len(), 12);
    session.commit_transaction().await.unwrap();
}

#[tokio::test]
async fn a_new_pager_lists_its_indexes_beside_the_read() {
    let server = Deployment::standalone(&[]).await;
    let recorder = CommandRecorder::on(server.uri()).await;
    let sales = Pager::new(sales(&recorder.db, generated(100)).await.collection().clone());
    let slow = doc! { "failCommands": ["find", "listIndexes"], "blockConnection": true, "blockTimeMS": 500 };
    fail_commands(&server.admin().await, 2, slow).await;
    recorder.take();
    sales.page().await.unwrap();
    let is_start = |event: CommandEvent| match event {
        CommandEvent::Started(event) => (event.command_name != "hello").then_some(true),
        CommandEvent::Succeeded(event) => (event.command_name != "hello").then_some(false),
        _ => Some(false),
    };
    assert_eq!(
        recorder.take().into_iter().filter_map(is_start).collect::<Vec<_>>(),
        [true, true, false, false]
    );
}

#[tokio::test]
async fn a_new_pager_does_not_trust_an_index_for_its_name() {
    let db = database().await;
    let loaded = pager::<Item>(&db, column(1..=6)).await;
    let name = Up::index().options.unwrap().name;
    let partial = IndexOptions::builder().name(name).partial_filter_expression(doc! { "a": { "$gt": 3 } });
    index(&loaded, Up::sort(), partial.build()).await;
    let new = || Pager::new(loaded.collection().clone()).page_by(Up).limit(2);
    assert_eq!(walk_ids(new).await.concat(), [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_hundred_requests_at_once_share_one_listing() {
    let recorder = CommandRecorder::new().await;
    let loaded = sales(&recorder.db, generated(100)).await;
    let cursor = loaded.page().await.unwrap().next;
    let sales = Pager::new(loaded.collection().clone());
    for _ in ["new", "idle"] {
        recorder.take();
        let requests = (0..100).map(|_| sales.page().after(cursor.clone()).into_future());
        assert!(futures_util::future::join_all(requests).await.iter().all(Result::is_ok));
        let sent = recorder.commands().len();
        assert!((100..=110).contains(&sent), "{sent} commands");
    }
}

#[tokio::test]
async fn an_index_rebuilt_under_its_name_hides_and_repeats_no_row() {
    let server = Deployment::standalone(&[]).await;
    let db = server.database().await;
    let named = || IndexOptions::builder().name("ours".to_owned());
    let rebuilds = [
        None,
        Some((Up::sort(), named().hidden(true).build())),
        Some((Up::sort(), named().collation(blind()).build())),
        // The cursor's row stays in this one, so nothing in the reply looks amiss.
        Some((Up::sort(), named().partial_filter_expression(doc! { "even": true }).build())),
        Some((flipped(&Up::sort()), named().build())),
        Some((doc! { "a": 1, "_id": -1 }, named().build())),
    ];
    for rebuild in rebuilds {
        let items =
            pager::<Item>(&db, (1..=8).map(|id| doc! { "_id": id, "a": id / 3, "even": id % 2 == 0 })).await;
        index(&items, Up::sort(), named().build()).await;
        let first = items.page_by(Up).limit(2).await.unwrap();
        let second = items.page_by(Up).limit(2).after(first.next).await.unwrap();
        items.collection().drop_indexes().await.unwrap();
        if let Some((keys, options)) = rebuild {
            index(&items, keys, options).await;
        }
        assert_eq!(ids(&items.page_by(Up).after(&second.next).await.unwrap().items), [5, 6, 7, 8]);
        // A scan hints the index, where a page leaves it to the server.
        assert_eq!(crate::scan::scanned(items.scan_by(Up).after(second.next)).await, [5, 6, 7, 8]);
    }
}

#[tokio::test]
async fn a_snapshot_does_not_read_an_index_as_it_was_before_a_rebuild() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=6)).await;
    let partial = IndexOptions::builder().partial_filter_expression(doc! { "a": { "$lt": 4 } });
    index(&items, Up::sort(), partial.build()).await;
    let first = items.page_by(Up).snapshot().limit(2).await.unwrap();
    items.collection().drop_indexes().await.unwrap();
    index(&items, Up::sort(), IndexOptions::default()).await;
    let second = items.page_by(Up).limit(1).after(first.next).await.unwrap();
    assert_eq!(ids(&items.page_by(Up).after(second.next).await.unwrap().items), [4, 5, 6]);
}

#[tokio::test]
async fn a_collection_that_is_made_again_with_another_collation_is_seen_at_once() {
    let db = database().await;
    let items = Pager::new(db.collection::<Item>("items"));
    let kinds = [
        (doc! { "collation": { "locale": "en", "strength": 2 } }, Some(2)),
        (doc! {}, Some(1)),
        (doc! { "collation": { "locale": "fr" } }, None),
        (doc! {}, Some(1)),
        (
            doc! { "timeseries": { "timeField": "at" }, "collation": { "locale": "en", "strength": 2 } },
            Some(2),
        ),
    ];
    for (options, matches) in kinds {
        items.collection().drop().await.unwrap();
        db.run_command(doc! { "create": "items" }.into_iter().chain(options).collect::<Document>())
            .await
            .unwrap();
        let rows =
            (1..).zip(["acme", "ACME"]).map(|(id, a)| doc! { "_id": id, "a": a, "at": DateTime::now() });
        bookstore::load(items.collection(), rows).await;
        let page = items.page_by(Blind).filter(doc! { "a": "acme" }).with_total().await.ok();
        assert_eq!(
            page.map(|page| (page.items.len() as u64, page.total)),
            matches.map(|rows| (rows, Some(rows)))
        );
    }
}

#[tokio::test]
async fn an_unfinished_index_is_not_used_and_create_indexes_waits_for_it() {
    let server = Deployment::replica_set(1).await;
    let (db, admin) = (server.database().await, server.admin().await);
    let hold_builds = async |mode: &str| {
        admin
            .run_command(doc! { "configureFailPoint": "hangAfterStartingIndexBuild", "mode": mode })
            .await
            .unwrap();
    };
    for name in [Penjualan::index().options.unwrap().name, Some("theirs".to_owned())] {
        let sales = pager::<Penjualan>(&db, bookstore::sales()).await;
        sales.collection().create_indexes([Terbaru::index(), PerKota::index()]).await.unwrap();
        hold_builds("alwaysOn").await;
        let theirs =
            IndexModel::builder().keys(Penjualan::sort()).options(IndexOptions::builder().name(name).build());
        let collection = sales.collection().clone();
        let build = tokio::spawn(async move { collection.create_index(theirs.build()).await.unwrap() });
        await_with_timeout(async { while sales.collection().list_index_names().await.unwrap().len() < 4 {} })
            .await;

        let mut session = db.client().start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        let first = sales.page().limit(4).session(&mut session).await.unwrap();
        let second = sales.page().limit(4).after(first.next).session(&mut session).await.unwrap();
        session.commit_transaction().await.unwrap();
        assert_eq!(ids(&second.items), [4, 3, 6, 8]);
        assert_eq!(sales.page().explain().await.unwrap().index, None);

        let mut ours = Box::pin(sales.create_indexes());
        assert!(
            tokio::time::timeout(Duration::from_millis(300), &mut ours).await.is_err(),
            "it did not wait"
        );
        hold_builds("off").await;
        await_with_timeout(ours).await.unwrap();
        assert_eq!(sales.page().explain().await.unwrap().index, Some(build.await.unwrap().index_name));
    }
}

#[tokio::test]
async fn explain_reports_every_read_that_the_page_sends() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(200)).await;
    let cursor = sales.page().await.unwrap().next;
    let queries = [
        (sales.page().after(cursor.clone()), 1),
        (sales.page().starting_at(cursor.clone()), 2),
        (sales.page().around(cursor.clone()), 2),
        (sales.page().after(cursor).with_total().lookahead(3).then([doc! { "$unset": "jumlah" }]), 3),
    ];
    for (query, reads) in queries {
        let explained = query.clone().explain().await.unwrap();
        recorder.take();
        query.await.unwrap();
        let sent = recorder.cost().await;
        assert_eq!((explained.commands.len(), sent.command_count), (reads as usize, reads));
        assert_eq!(
            (explained.keys_examined, explained.docs_examined),
            (sent.keys.try_into().unwrap(), sent.docs.try_into().unwrap())
        );
        assert_eq!(
            (&explained.command, explained.index),
            (&explained.commands[0], Penjualan::index().options.unwrap().name)
        );
    }
}

#[tokio::test]
async fn a_page_outlasts_the_drop_of_an_index_that_the_server_was_trying() {
    let server = keyset_support::Deployment::standalone(&[]).await;
    let db = server.database().await;
    let rows = pager::<Item>(&db, column([2, 1])).await;
    fail_commands(&server.admin().await, 1, doc! { "failCommands": ["find"], "errorCode": 175 }).await;
    assert_eq!(ids(&rows.page_by(Up).await.unwrap().items), [2, 1]);
}

#[tokio::test]
async fn check_indexes_writes_nothing_and_names_all_that_is_missing() {
    let recorder = CommandRecorder::new().await;
    let sales = Pager::new(recorder.db.collection::<Penjualan>("penjualan"));
    assert_names(sales.check_indexes().await, ErrorKind::Misuse, "does not exist");
    index(&sales, Terbaru::sort(), IndexOptions::builder().name("ours".to_owned()).build()).await;
    index(&sales, Penjualan::sort(), IndexOptions::builder().hidden(true).build()).await;
    recorder.take();
    let message = assert_kind(sales.check_indexes().await, ErrorKind::Misuse).to_string();
    let lacks = |keys: Document| message.contains(&format!("index {keys} of"));
    assert!(lacks(Penjualan::sort()) && lacks(PerKota::index().keys) && !lacks(Terbaru::sort()), "{message}");
    assert!(recorder.commands().iter().all(|command| name_of(command) == "listIndexes"));

    sales.collection().drop_index("kategori_1_judul_buku_1__id_1").await.unwrap();
    sales.create_indexes().await.unwrap();
    let served = sales.check_indexes().await.unwrap();
    assert_eq!((served.len(), served[1].order, &*served[1].index), (3, "terbaru", "ours"));
    assert_names(
        sales.union(recorder.db.collection("arsip")).check_indexes().await,
        ErrorKind::Misuse,
        "arsip",
    );
}

#[tokio::test]
async fn the_documented_test_of_cost_fails_without_the_orders_index() {
    let db = database().await;
    let sales = sales(&db, generated(2_000)).await;
    let passes = async || {
        let query = sales.page_by(PerKota).filter(doc! { "kota": "Medan" });
        let cost = query.clone().after(query.await.unwrap().next).explain().await.unwrap();
        !cost.sorted_in_memory && cost.keys_examined <= 25
    };
    assert!(passes().await);
    sales.collection().drop_index(PerKota::index().options.unwrap().name.unwrap()).await.unwrap();
    assert!(!passes().await);

    sales.collection().drop_indexes().await.unwrap();
    index(&sales, doc! { "waktu": 1 }, IndexOptions::default()).await;
    assert!(sales.page_by(Terbaru).explain().await.unwrap().sorted_in_memory);
}
