//! Other kinds of server, collection, client and user. `.ci/run` also runs the ignored, slow ones.

use std::assert_matches;
use std::cell::Cell;
use std::time::Duration;

use keyset_support::Deployment;
use mongodb::options::{
    ClusteredIndex, Credential, ReadPreference, ServerApi, ServerApiVersion, TimeseriesOptions,
};

use crate::common::*;
use crate::follow::{Row, many_rows, mirror, set_images, write};
use crate::many_live_pages::{random_queries, stay_true};
use crate::scan::scanned;

/// Pages and scans, in two orders and under a filter, against the plain driver's sort.
async fn check(sales: &Pager<Penjualan>) {
    let orders = [(PenjualanSort::Default, Penjualan::sort()), (PenjualanSort::PerKota, PerKota::sort())];
    for filter in [doc! {}, doc! { "kota": "Medan" }, doc! { "kota": { "$in": ["Medan", "Jakarta"] } }] {
        for (order, sort) in orders.clone() {
            let expected = sales.collection().find(filter.clone()).sort(sort).await.unwrap();
            let expected = ids(&expected.try_collect::<Vec<_>>().await.unwrap());
            assert!(expected.len() > 10);
            assert_eq!(
                walk_ids(|| sales.page_by(order).filter(filter.clone()).limit(9)).await.concat(),
                expected
            );
            let scan = || sales.scan_by(order).filter(filter.clone());
            let mut seen = Vec::new();
            for part in scan().split(3).await.unwrap() {
                seen.extend(scanned(scan().part(part)).await);
            }
            assert_eq!(seen, expected);
        }
    }
    assert_eq!(
        sales.page().explain().await.unwrap().command.get_document("sort").unwrap(),
        &Penjualan::sort()
    );
}

#[tokio::test]
async fn views_time_series_and_clustered_collections() {
    let db = database().await;
    db.create_collection("series")
        .timeseries(TimeseriesOptions::builder().time_field("waktu").meta_field("kota".to_owned()).build())
        .await
        .unwrap();
    db.create_collection("clustered").clustered_index(ClusteredIndex::default()).await.unwrap();
    db.create_collection("view")
        .view_on("clustered".to_owned())
        .pipeline([doc! { "$match": { "_id": { "$nin": (1..10).collect::<Vec<_>>() } } }])
        .await
        .unwrap();
    for name in ["series", "clustered", "view"] {
        let sales = Pager::new(db.collection::<Penjualan>(name));
        if name != "view" {
            bookstore::load(sales.collection(), generated(200)).await;
            sales.create_indexes().await.unwrap();
        }
        check(&sales).await;
        let by_id = Pager::new(db.collection::<Item>(name));
        assert!(walk_ids(|| by_id.page().limit(30)).await.concat().into_iter().eq(if name == "view" {
            10..=200
        } else {
            1..=200
        }));
    }

    let clustered = Pager::new(db.collection::<Item>("clustered"));
    let between = || clustered.page().filter(doc! { "_id": { "$gt": 9, "$lte": 20 } }).limit(4);
    assert!(walk_ids(between).await.concat().into_iter().eq(10..=20));

    let series = Pager::new(db.collection::<Item>("series"));
    raw(&series).insert_one(bookstore::generated(1)).await.unwrap();
    assert_kind(series.page().limit(1).await, ErrorKind::Tie);
}

#[tokio::test]
async fn the_strict_stable_api_and_transactions() {
    let strict = ServerApi::builder().version(ServerApiVersion::V1).strict(true).build();
    for api in [None, Some(strict)] {
        let db = Scratch::new(keyset_support::uri(), |options| options.server_api = api).await;
        let loaded = sales(&db, generated(200)).await;
        let sales = Pager::new(loaded.collection().clone());
        let expected = sorted(&sales, doc! {}, Penjualan::sort()).await;

        let mut session = db.client().start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        sales.collection().delete_one(doc! { "_id": expected[5] }).session(&mut session).await.unwrap();
        let first = sales.page().limit(4).session(&mut session).await.unwrap();
        let second =
            sales.page().limit(4).after(first.next.clone()).with_total().session(&mut session).await.unwrap();
        assert_eq!(
            (ids(&second.items), second.total),
            ([&expected[4..5], &expected[6..9]].concat(), Some(199))
        );
        let crossed = sales.page().after(second.next).before(first.next).session(&mut session).await.unwrap();
        assert_eq!(crossed.items.len(), 0);
        session.commit_transaction().await.unwrap();
        check(&sales).await;
    }
}

#[tokio::test]
async fn a_standalone_server_and_users_who_may_only_read() {
    let server = Deployment::standalone(&["--auth"]).await;
    let admin = server.admin().await;
    admin.run_command(doc! { "createUser": "root", "pwd": "test", "roles": ["root"] }).await.unwrap();
    let root = Scratch::new(&server.uri().replace("//", "//root:test@"), |_| {}).await;
    let loaded = sales(&root, generated(200)).await;
    let find_only = doc! { "resource": { "db": root.name(), "collection": "" }, "actions": ["find"] };
    root.run_command(doc! { "createRole": "finder", "privileges": [find_only], "roles": [] }).await.unwrap();

    for (role, seeks) in [("read", true), ("finder", false)] {
        root.run_command(doc! { "createUser": role, "pwd": "test", "roles": [role] }).await.unwrap();
        let mut options = mongodb::options::ClientOptions::parse(server.uri()).await.unwrap();
        options.credential = Some(
            Credential::builder()
                .username(role.to_owned())
                .password("test".to_owned())
                .source(root.name().to_owned())
                .build(),
        );
        let db = mongodb::Client::with_options(options).unwrap().database(root.name());
        let sales = Pager::new(db.collection::<Penjualan>(loaded.collection().name()));
        check(&sales).await;
        let second = sales.page().after(sales.page().await.unwrap().next).explain().await.unwrap();
        assert_eq!(second.command.contains_key("min"), seeks);

        let long = pager::<Item>(&root, column(0..9_000)).await;
        let items = Pager::new(db.collection::<Item>(long.collection().name()));
        assert!(scanned(items.scan().batch_size(1_000)).await.into_iter().eq(1..=9_000));
        let mut batches = items.scan().batch_size(1_000).batches().await.unwrap();
        let first = batches.try_next().await.unwrap().unwrap();
        long.collection().drop().await.unwrap();
        assert_kind(batches.try_collect::<Vec<_>>().await, ErrorKind::CollectionGone);
        assert_kind(items.scan().after(first.cursor).rows().await, ErrorKind::CollectionGone);
    }
}

async fn step_down(set: &Deployment) {
    set.admin()
        .await
        .run_command(doc! { "replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 3 })
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "slow: starts three servers"]
async fn a_replica_set_with_secondary_reads_and_step_downs() {
    let set = Deployment::replica_set(3).await;
    let db = Scratch::new(&format!("{}&w=3", set.uri()), |_| {}).await;
    let sales = sales(&db, generated(300)).await;
    let expected = sorted(&sales, doc! {}, Penjualan::sort()).await;

    let recorder = CommandRecorder::on(&format!("{}&readPreference=secondary", set.uri())).await;
    let secondary = Pager::new(
        recorder.db.client().database(db.name()).collection::<Penjualan>(sales.collection().name()),
    );
    assert_matches!(
        secondary.collection().selection_criteria().unwrap(),
        mongodb::options::SelectionCriteria::ReadPreference(ReadPreference::Secondary { .. })
    );
    check(&secondary).await;
    assert!(recorder.reads().iter().filter(|read| read.contains_key("min")).all(|read| {
        read.get_document("$readPreference")
            .is_ok_and(|preference| preference.get_str("mode").ok() == Some("secondary"))
    }));

    let mut page = sales.page().limit(100).await.unwrap();
    let mut batches = sales.scan().batch_size(50).batches().await.unwrap();
    let (mut paged, mut scanned) = (ids(&page.items), ids(&batches.try_next().await.unwrap().unwrap().items));
    step_down(&set).await;
    while page.next.is_some() {
        page = sales.page().limit(100).after(page.next).await.unwrap();
        paged.extend(ids(&page.items));
    }
    while let Some(batch) = batches.try_next().await.unwrap() {
        scanned.extend(ids(&batch.items));
    }
    assert!(paged == expected && scanned == expected);

    let rows = many_rows(&db).await;
    let writes = async {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 0..120 {
            if count == 10 {
                step_down(&set).await;
            }
            // A write that the election interrupts may or may not apply. Either is a fair case.
            write(&raw(&rows), &mut random, 7_100).await.ok();
        }
    };
    mirror(&rows, doc! { "b": { "$ne": 0 } }, false, 1, writes).await;

    let (rows, mut random) = (pager::<Row>(&db, column(1..=40)).await, fastrand::Rng::with_seed(2));
    stay_true(random_queries(&rows, &mut random, 20).await, 4, async |round| {
        for count in 0..10 {
            if (round, count) == (2, 5) {
                step_down(&set).await;
            }
            write(&raw(&rows), &mut random, 45).await.ok();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "slow: starts two servers"]
async fn a_feed_loses_nothing_while_the_commit_point_lags() {
    let set = Deployment::replica_set(2).await;
    let db = Scratch::new(&format!("{}&w=1", set.uri()), |_| {}).await;
    let secondary = set.member(1).await;
    let replicate = async |on: bool| {
        let mode = if on { "off" } else { "alwaysOn" };
        for step in ["rsSyncApplyStop", "stopReplProducer"] {
            secondary.run_command(doc! { "configureFailPoint": step, "mode": mode }).await.unwrap();
        }
    };
    for seed in 0..3 {
        let rows = many_rows(&db).await;
        replicate(false).await;
        // These come before the stream's start, and a majority read cannot see them yet.
        for a in 0..3 {
            raw(&rows).update_many(doc! { "a": a }, doc! { "$inc": { "b": 1 } }).await.unwrap();
        }
        raw(&rows).delete_many(doc! { "a": 5 }).await.unwrap();
        let catch_up = async {
            tokio::time::sleep(Duration::from_millis(700)).await;
            replicate(true).await;
        };
        mirror(&rows, doc! {}, false, seed, catch_up).await;
    }
}

#[tokio::test]
#[ignore = "slow: fills an oplog"]
async fn a_checkpoint_from_before_the_oplog_is_expired() {
    let set = Deployment::with_small_oplog().await;
    let db = set.database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let saved = rows.follow().await.unwrap().try_next().await.unwrap().unwrap().checkpoint;
    let error = await_with_timeout(async {
        loop {
            db.collection("filler").insert_one(doc! { "text": "x".repeat(500_000) }).await.unwrap();
            let resumed = async { rows.follow().resume(saved.clone()).await?.try_next().await };
            if let Ok(Err(error)) = tokio::time::timeout(Duration::from_millis(300), resumed).await {
                break error;
            }
        }
    });
    assert!(assert_kind::<()>(Err(error.await), ErrorKind::Expired).is_expired());
}

#[tokio::test]
#[ignore = "slow: starts four servers"]
async fn a_sharded_cluster() {
    let cluster = Deployment::sharded().await;
    let (recorder, admin) = (CommandRecorder::on(cluster.uri()).await, cluster.admin().await);
    let run = async |command: Document| _ = admin.run_command(command).await.unwrap();
    run(doc! { "enableSharding": recorder.db.name(), "primaryShard": "a" }).await;
    // A server's cursor from before a collection was sharded passes over the rows that have since moved.
    let late = pager::<Item>(&recorder.db, column(1..=40)).await;
    let namespace = late.collection().namespace().to_string();
    let mut rows = late.scan().batch_size(2).rows().await.unwrap();
    rows.try_next().await.unwrap();
    run(doc! { "shardCollection": &namespace, "key": { "_id": 1 } }).await;
    run(doc! { "split": &namespace, "middle": { "_id": 20 } }).await;
    // Later servers hold the delete back for longer than a test can wait.
    let waits = server_version(&recorder.db).await <= (8, 0);
    run(doc! { "moveChunk": &namespace, "find": { "_id": 30 }, "to": "b", "_waitForDelete": waits }).await;
    assert_eq!(ids(&rows.try_collect::<Vec<_>>().await.unwrap()), (2..=40).collect::<Vec<_>>());

    let sales = sales(&recorder.db, generated(400)).await;
    let namespace = sales.collection().namespace().to_string();
    index(&sales, doc! { "kota": 1 }, IndexOptions::default()).await;
    run(doc! { "balancerStop": 1 }).await;
    run(doc! { "shardCollection": &namespace, "key": { "kota": 1 } }).await;
    for middle in ["K", "S"] {
        run(doc! { "split": &namespace, "middle": { "kota": middle } }).await;
    }
    run(doc! { "moveChunk": &namespace, "find": { "kota": "Medan" }, "to": "b" }).await;
    check(&sales).await;

    let medan = || sales.page_by(PerKota).filter(doc! { "kota": "Medan" });
    let next = medan().await.unwrap().next;
    recorder.take();
    medan().after(next).await.unwrap();
    let command = recorder.reads().remove(0);
    assert!(command.contains_key("min"), "{command}");
    let plan = recorder.explain(command).await;
    assert!(has_plan_stage(&plan, "SINGLE_SHARD"), "{plan}");

    let expected = sorted(&sales, doc! {}, Penjualan::sort()).await;
    let first = sales.page().limit(100).await.unwrap();
    let mut rows = sales.scan().batch_size(20).rows().await.unwrap();
    let mut scanned = vec![rows.try_next().await.unwrap().unwrap()];
    run(doc! { "moveChunk": &namespace, "find": { "kota": "Surabaya" }, "to": "b" }).await;
    scanned.extend(rows.try_collect::<Vec<_>>().await.unwrap());
    let rest = sales.page().limit(400).after(first.next).await.unwrap();
    assert!(ids(&[first.items, rest.items].concat()) == expected && ids(&scanned) == expected);

    let mut feed = sales.follow().from_now().await.unwrap();
    let twins = ["Bandung", "Medan"].map(|kota| {
        let mut twin = bookstore::generated(1);
        twin.extend(doc! { "_id": 0, "kota": kota });
        twin
    });
    raw(&sales).insert_many(twins).await.unwrap();
    assert_kind(
        Pager::new(sales.collection().clone_with_type::<Item>()).page().limit(1).await,
        ErrorKind::Tie,
    );
    let mut cities = Vec::new();
    while cities.len() < 2 {
        cities.extend(await_with_timeout(feed.try_next()).await.unwrap().unwrap().changes.into_iter().map(
            |change| {
                let Change::Upsert { row, cause: Cause::Insert, .. } = change else { panic!("{change:?}") };
                row.kota
            },
        ));
    }
    cities.sort();
    assert_eq!(cities, ["Bandung", "Medan"]);

    crate::moving_rows::check_pages_while_a_row_moves(&recorder.db).await;
    crate::independence::check_streams_behind_load_balancer(cluster.uri()).await;
    joins_of_a_union(&late).await;
    rows_that_move_between_shards(&recorder.db, &admin).await;
    checkpoints_while_a_shard_gains_its_first_chunk(&recorder.db, &admin).await;
}

/// The shards then tell `mongos` of an event that no client sees, and from which no stream can resume.
async fn checkpoints_while_a_shard_gains_its_first_chunk(db: &Database, admin: &Database) {
    let rows = pager::<Row>(db, column(1..=4)).await;
    let namespace = rows.collection().namespace().to_string();
    let run = async |command: Document| _ = admin.run_command(command).await.unwrap();
    run(doc! { "shardCollection": &namespace, "key": { "_id": 1 } }).await;
    run(doc! { "split": &namespace, "middle": { "_id": 3 } }).await;
    let (is_moved, mut saved) = (Cell::new(false), Vec::new());
    let follows = async {
        while !is_moved.get() {
            let mut feed = rows.follow().until_caught_up().await.unwrap();
            while let Some(batch) = feed.try_next().await.unwrap() {
                saved.extend((!batch.checkpoint.is_copying()).then_some(batch.checkpoint));
            }
        }
    };
    let moves = async {
        run(doc! { "moveChunk": &namespace, "find": { "_id": 3 }, "to": "b", "_waitForDelete": true }).await;
        is_moved.set(true);
    };
    await_with_timeout(async { tokio::join!(follows, moves) }).await;
    raw(&rows).insert_many([0, 9].map(|id| doc! { "_id": id, "a": id })).await.unwrap();
    for checkpoint in saved {
        let mut feed = rows.follow().resume(checkpoint).await.unwrap();
        while await_with_timeout(feed.try_next()).await.unwrap().unwrap().changes.is_empty() {}
    }
}

/// Stages that look across a union's rows are sent with those rows, and here look up in a sharded collection.
async fn joins_of_a_union(sharded: &Pager<Item>) {
    let db = sharded.collection().client().database(&sharded.collection().namespace().db);
    let plain = pager::<Item>(&db, [doc! { "_id": 0, "a": 30 }]).await;
    for from in [sharded.collection().name(), plain.collection().name()] {
        let look_up =
            doc! { "$lookup": { "from": from, "localField": "a", "foreignField": "a", "as": "twin" } };
        let stages = [look_up, doc! { "$unwind": "$twin" }, doc! { "$count": "n" }];
        let all = sharded.clone().union(plain.collection().clone());
        let page = all.page().limit(3).then::<Document>(stages).await.unwrap();
        assert_eq!(page.items, [doc! { "n": if from == plain.collection().name() { 1 } else { 3 } }]);
    }
}

/// A change of shard key is a delete on one shard and an insert on another, which come in either order.
async fn rows_that_move_between_shards(db: &Database, admin: &Database) {
    for (seed, filter) in [(0, doc! {}), (1, doc! { "b": { "$ne": 0 } })] {
        let rows = pager::<Row>(db, (1..=300).map(|id| doc! { "_id": id, "a": id % 100, "b": id % 3 })).await;
        rows.create_indexes().await.unwrap();
        let namespace = rows.collection().namespace().to_string();
        for command in [
            doc! { "shardCollection": &namespace, "key": { "a": 1, "_id": 1 } },
            doc! { "split": &namespace, "middle": { "a": 50, "_id": 0 } },
            doc! { "moveChunk": &namespace, "find": { "a": 50, "_id": 0 }, "to": "b", "_waitForDelete": true },
        ] {
            admin.run_command(command).await.unwrap();
        }
        set_images(db, &rows, seed == 1).await;
        let query = || rows.page().filter(filter.clone()).limit(30).with_total();
        let (mut page, mut updates) = query().live().await.unwrap();
        let writes = async {
            let (rows, mut session) = (raw(&rows), db.client().start_session().await.unwrap());
            for first in (1..=80).step_by(4) {
                session.start_transaction().await.unwrap();
                for id in first..first + 4 {
                    let (row, moved) =
                        (doc! { "_id": id, "a": id }, doc! { "$set": { "a": (id + 50) % 100 } });
                    rows.update_one(row, moved).session(&mut session).await.unwrap();
                }
                session.commit_transaction().await.unwrap();
            }
            // One `_id` on two shards, of which one goes.
            rows.insert_one(doc! { "_id": 101, "a": 90, "b": 2 }).await.unwrap();
            rows.delete_one(doc! { "_id": 101, "a": 90 }).await.unwrap();
            rows.update_one(doc! { "_id": 2, "a": 52 }, doc! { "$set": { "text": "x".repeat(9 << 20) } })
                .await
                .unwrap();
        };
        mirror(&rows, filter.clone(), seed == 1, seed, writes).await;
        crate::live::catch_up(&mut page, &mut updates, &query().await.unwrap()).await;
    }
}
