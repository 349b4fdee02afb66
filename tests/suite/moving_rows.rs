//! No row is lost or repeated while rows move between collections, a collection is replaced, or writers race.

use std::time::Duration;

use keyset_support::Deployment;
use mongodb::options::{Acknowledgment, WriteConcern};

use crate::common::*;
use crate::scan::scanned;

/// A union of a collection with `row_count` rows and an archive with one, and the two collections.
async fn load_with_archive(db: &Database, row_count: i32) -> (Pager<Item>, [Collection<Document>; 2]) {
    let (recent, archive) =
        (pager::<Item>(db, column(1..=row_count)).await, pager::<Item>(db, [doc! { "_id": 0 }]).await);
    let collections = [raw(&recent), raw(&archive)];
    (recent.union(archive.collection().clone()), collections)
}

/// `.ci/run` also calls this on a sharded cluster.
pub async fn check_pages_while_a_row_moves(db: &Database) {
    let (all, mut collections) = load_with_archive(db, 5).await;
    let mover = tokio::spawn(async move {
        let mut session = collections[0].client().start_session().await.unwrap();
        for _ in 0..60 {
            session.start_transaction().await.unwrap();
            collections[0].delete_one(doc! { "_id": 3 }).session(&mut session).await.unwrap();
            collections[1].insert_one(doc! { "_id": 3 }).session(&mut session).await.unwrap();
            session.commit_transaction().await.unwrap();
            collections.reverse();
        }
    });
    while !mover.is_finished() {
        let page = all.page().with_total().await.unwrap();
        assert_eq!((ids(&page.items), page.total), (vec![0, 1, 2, 3, 4, 5], Some(6)));
        assert_eq!(ids(&all.page().per("none", [Bson::Null]).await.unwrap()[0].items), [0, 1, 2, 3, 4, 5]);
    }
    mover.await.unwrap();
}

#[tokio::test]
async fn a_page_of_a_union_has_a_row_once_while_transactions_move_it() {
    check_pages_while_a_row_moves(&*database().await).await;
}

#[tokio::test]
async fn a_page_of_a_union_sees_the_callers_earlier_write() {
    let db = database().await;
    let (all, [recent, _]) = load_with_archive(&db, 1).await;
    let unreplicated = WriteConcern::builder().w(Acknowledgment::Nodes(1)).journal(false).build();
    for id in 2..12 {
        recent.insert_one(doc! { "_id": id }).write_concern(unreplicated.clone()).await.unwrap();
        // A failed write advances the cluster time, and not the oplog.
        recent.insert_one(doc! { "_id": id }).await.unwrap_err();
        assert_eq!(
            ids(&all.page().max_time(Duration::from_secs(5)).await.unwrap().items),
            Vec::from_iter(0..=id)
        );
    }
}

#[tokio::test]
async fn a_union_works_where_the_server_has_no_snapshot() {
    let (standalone, db) = (Deployment::standalone(&[]).await, database().await);
    db.run_command(doc! { "create": "capped", "capped": true, "size": 10_000 }).await.unwrap();
    db.run_command(doc! { "create": "series", "timeseries": { "timeField": "at" } }).await.unwrap();
    let standalone = standalone.database().await;
    for (first, second) in [
        (&standalone, standalone.collection("plain")),
        (&db, db.collection("capped")),
        (&db, db.collection("series")),
    ] {
        bookstore::load(&second, [doc! { "_id": 2, "at": DateTime::now() }]).await;
        let all = pager::<Item>(first, column([1])).await.union(second);
        assert_eq!(ids(&all.page().await.unwrap().items), [1, 2]);
        assert_eq!(scanned(all.scan()).await, [1, 2]);
    }
}

#[tokio::test]
async fn a_scan_of_a_union_loses_no_row_that_is_archived_and_outlasts_its_snapshot() {
    let server = Deployment::replica_set(1).await;
    let short_history = doc! { "setParameter": 1, "minSnapshotHistoryWindowInSeconds": 1 };
    server.admin().await.run_command(short_history).await.unwrap();
    let recorder = CommandRecorder::on(server.uri()).await;
    let (all, [recent, archive]) = load_with_archive(&recorder.db, 1_000).await;
    recorder.take();
    let mut batches = all.scan().batch_size(10).batches().await.unwrap();
    let mut seen = Vec::new();
    for id in (1..=1_000).rev() {
        let Some(batch) = batches.try_next().await.unwrap() else { break };
        seen.extend(ids(&batch.items));
        archive.insert_one(doc! { "_id": id }).await.unwrap();
        recent.delete_one(doc! { "_id": id }).await.unwrap();
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
    // A row that was in both collections at one time is there twice.
    seen.dedup();
    assert_eq!(seen, Vec::from_iter(0..=1_000));
    let mut times: Vec<_> = recorder
        .reads()
        .iter()
        .filter_map(|read| value_at(read, "readConcern.atClusterTime").cloned())
        .collect();
    times.dedup();
    assert!(times.len() > 1, "the scan never needed a second snapshot");
}

#[tokio::test]
async fn a_scan_resumes_only_on_its_own_collection() {
    let db = database().await;
    for secret in [None, Some(Secret::new([1; 32]))] {
        let seal = |pager: Pager<Item>| secret.iter().cloned().fold(pager, Pager::secret);
        let (items, other) = (seal(pager(&db, column(1..=6)).await), seal(pager(&db, column(1..=6)).await));
        let mut batches = items.scan().batch_size(3).batches().await.unwrap();
        let cursor = batches.try_next().await.unwrap().unwrap().cursor.to_string();
        let part = items.scan().split(2).await.unwrap()[1].to_string();
        assert_eq!(scanned(items.scan().after(&cursor)).await, [4, 5, 6]);
        assert_eq!(ids(&items.page().after(&cursor).await.unwrap().items), [4, 5, 6]);
        assert_invalid(other.scan().after(&cursor).rows().await, "another collection");
        assert_invalid(other.scan().part(part.parse().unwrap()).rows().await, "another collection");

        items.collection().drop().await.unwrap();
        bookstore::load(items.collection(), column(1..=6)).await;
        assert_kind(items.scan().after(&cursor).rows().await, ErrorKind::CollectionGone);
        assert_kind(items.scan().after(&cursor).split(2).await, ErrorKind::CollectionGone);
        assert_kind(items.scan().part(part.parse().unwrap()).rows().await, ErrorKind::CollectionGone);
    }
}

#[tokio::test]
async fn a_hint_that_would_lose_rows_is_refused() {
    let db = database().await;
    let items =
        pager::<Item>(&db, [doc! { "_id": 1, "a": 1, "at": [0, 0] }, doc! { "_id": 2, "b": 2 }]).await;
    assert_eq!(items.page().await.unwrap().items.len(), 2);
    let partial = IndexOptions::builder().partial_filter_expression(doc! { "b": { "$gt": 0 } }).build();
    let near = doc! { "$geoWithin": { "$centerSphere": [[0, 0], 1] } };
    let indexes = [
        (doc! { "b": 1 }, partial, doc! { "b": 2 }, 2),
        (doc! { "a": 1 }, IndexOptions::builder().sparse(true).build(), doc! { "a": { "$gte": 0 } }, 1),
        (doc! { "at": "2dsphere" }, IndexOptions::default(), doc! { "at": near }, 1),
    ];
    for (keys, options, implying, id) in indexes {
        index(&items, keys.clone(), options).await;
        let hint = Hint::Keys(keys);
        assert_names(
            items.page().hint(hint.clone()).with_total().await,
            ErrorKind::Misuse,
            "partial or sparse",
        );
        assert_names(items.scan().hint(hint.clone()).rows().await, ErrorKind::Misuse, "partial or sparse");
        assert_eq!(ids(&items.page().hint(hint).filter(implying).await.unwrap().items), [id]);
    }
}

#[tokio::test]
async fn a_key_that_changes_on_every_read_is_refused_by_name() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=3)).await;
    let (random, age) = (doc! { "$rand": {} }, doc! { "$toLong": "$$NOW" });
    let changing = [
        (vec![doc! { "$set": { "a": &random } }], "`$rand`"),
        (
            vec![doc! { "$set": { "age": &age } }, doc! { "$project": { "a": { "$add": ["$age", 1] } } }],
            "`$$NOW`",
        ),
        (
            vec![doc! { "$set": { "b": &random } }, doc! { "$sort": { "b": 1 } }, doc! { "$limit": 2 }],
            "`$rand`",
        ),
        (vec![doc! { "$group": { "_id": "$_id", "a": { "$sum": random } } }], "`$rand`"),
        (vec![doc! { "$sample": { "size": 2 } }], "`$sample`"),
    ];
    for (stages, operator) in changing {
        assert_names(items.page_by(Up).pipeline(stages).await, ErrorKind::Misuse, operator);
    }
    let beside_keys =
        [doc! { "$set": { "age": age } }, doc! { "$match": { "$expr": { "$lt": ["$a", "$$NOW"] } } }];
    assert_eq!(ids(&items.page_by(Up).pipeline(beside_keys).await.unwrap().items), [1, 2, 3]);
}

/// The recipe in `docs/recipes.md`.
#[tokio::test]
async fn polling_finds_a_row_whose_earlier_timestamp_commits_later() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let poll = async |checkpoint: Option<Checkpoint<PenjualanOrder>>| {
        let feed = sales.follow().from_now().resume(checkpoint).until_caught_up().await.unwrap();
        let batches: Vec<_> = await_with_timeout(feed.try_collect()).await.unwrap();
        let checkpoint = batches.last().map(|batch| batch.checkpoint.clone());
        let get_id =
            |change: Change<Penjualan>| if let Change::Upsert { row, .. } = change { row._id } else { 0 };
        (batches.into_iter().flat_map(|batch| batch.changes).map(get_id).collect::<Vec<_>>(), checkpoint)
    };
    let (_, start) = poll(None).await;
    let mut slow_writer = db.client().start_session().await.unwrap();
    slow_writer.start_transaction().await.unwrap();
    raw(&sales).insert_one(bookstore::generated(100)).session(&mut slow_writer).await.unwrap();
    raw(&sales).insert_one(bookstore::generated(101)).await.unwrap();
    let (first, checkpoint) = poll(start).await;
    slow_writer.commit_transaction().await.unwrap();
    assert_eq!((first, poll(checkpoint).await.0), (vec![101], vec![100]));
}
