//! A feed's initial copy where no index provides the order: its cost, and its interleaving with changes.

use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use keyset_support::Deployment;

use crate::common::*;
use crate::follow::{Row, RowOrder, mirror, next, set_images, write};
use crate::proxy;

const ROW_COUNT: i32 = 3_000;
const BATCH_SIZE: u32 = 100;

/// `a` is a permutation of the ids, so the order is not the storage order.
async fn create_unindexed_rows(db: &Database) -> Pager<Row> {
    let create_row = |id: i32| doc! { "_id": id, "a": id * 7 % ROW_COUNT, "b": 0, "text": "word" };
    pager::<Row>(db, (0..ROW_COUNT).map(create_row)).await
}

/// Runs `query` until it has caught up, and returns each row's `a` and the number of documents examined.
async fn profile_copy(db: &Database, query: FollowQuery<Row, RowOrder>) -> (Vec<i32>, i32) {
    db.run_command(doc! { "profile": 2 }).await.unwrap();
    let feed = query.batch_size(BATCH_SIZE).until_caught_up().await.unwrap();
    let batches: Vec<_> = await_with_timeout(feed.try_collect()).await.unwrap();
    db.run_command(doc! { "profile": 0 }).await.unwrap();
    let mut keys = Vec::new();
    for change in batches.into_iter().flat_map(|batch| batch.changes) {
        let Change::Upsert { row, cause: Cause::Existing, .. } = change else { panic!("{change:?}") };
        keys.push(row.a);
    }
    // A change stream examines the oplog, which other tests write to.
    let is_copy = doc! { "$or": [
        { "command.find": { "$exists": true } },
        { "originatingCommand.find": { "$exists": true } },
    ] };
    let profile = db.collection::<Document>("system.profile");
    let entries: Vec<_> = profile.find(is_copy).await.unwrap().try_collect().await.unwrap();
    profile.drop().await.unwrap();
    (keys, entries.iter().map(|entry| entry.get_i32("docsExamined").unwrap_or(0)).sum())
}

#[tokio::test]
async fn unindexed_copy_sorts_once() {
    let db = database().await;
    let rows = create_unindexed_rows(&db).await;
    let (keys, examined_count) = profile_copy(&db, rows.follow()).await;
    assert_eq!(keys, Vec::from_iter(0..ROW_COUNT));
    assert_eq!(examined_count, ROW_COUNT);

    // This index provides the order only under a filter on `b`.
    index(&rows, doc! { "b": 1, "a": 1, "_id": 1 }, IndexOptions::default()).await;
    assert_eq!(profile_copy(&db, rows.follow()).await.1, ROW_COUNT);

    index(&rows, doc! { "text": "text" }, IndexOptions::default()).await;
    let search = rows.follow().filter(doc! { "$text": { "$search": "word" } }).allow_unmatched_removes();
    let (keys, examined_count) = profile_copy(&db, search).await;
    assert_eq!(keys, Vec::from_iter(0..ROW_COUNT));
    assert!(examined_count <= 2 * ROW_COUNT, "{examined_count} documents examined");
}

#[tokio::test]
async fn indexed_copy_sends_one_find_for_each_batch() {
    let recorder = CommandRecorder::new().await;
    let rows = create_unindexed_rows(&recorder.db).await;
    rows.create_indexes().await.unwrap();
    recorder.take();
    let feed = rows.follow().batch_size(BATCH_SIZE).until_caught_up().await.unwrap();
    await_with_timeout(feed.try_collect::<Vec<_>>()).await.unwrap();
    let reads = recorder.reads();
    let finds: Vec<_> = reads.iter().filter(|command| name_of(command) == "find").collect();
    assert_eq!(finds.len(), 30);
    assert!(finds.iter().all(|find| find.contains_key("hint") && find.contains_key("limit")), "{finds:?}");
}

/// Applies `changes` to `sink`, and checks that no change reverts a row's `b` or restores a deleted row.
fn apply_changes(sink: &mut BTreeMap<i32, Option<Row>>, changes: Vec<Change<Row>>) {
    for change in changes {
        match change {
            Change::Upsert { row, .. } => {
                if let Some(previous) = sink.insert(row._id, Some(row.clone())) {
                    assert!(previous.is_some_and(|previous| previous.b <= row.b), "{row:?} is stale");
                }
            }
            Change::Remove { id, .. } => _ = sink.insert(id.as_i32().unwrap(), None),
            other => panic!("{other:?}"),
        }
    }
}

/// Writes to rows that the server has sorted and the feed has not delivered. Then compares the sink with the
/// collection, both for that feed and for one that resumes from the middle of its copy.
async fn check_writes_during_copy(db: &Database) {
    let rows = create_unindexed_rows(db).await;
    let collection = raw(&rows);
    let create_query = || rows.follow().batch_size(BATCH_SIZE).until_caught_up();
    let mut feed = create_query().await.unwrap();
    let mut sink = BTreeMap::new();
    apply_changes(&mut sink, next(&mut feed).await.unwrap().changes);

    collection.delete_many(doc! { "a": { "$gte": 2_990 } }).await.unwrap();
    collection.update_many(doc! { "a": { "$gte": 2_980 } }, doc! { "$inc": { "b": 1 } }).await.unwrap();
    // One row moves before the copy's position. The last row of a later batch moves past all the others.
    collection.update_one(doc! { "a": 2_500 }, doc! { "$set": { "a": -1, "b": 1 } }).await.unwrap();
    let majority = mongodb::options::WriteConcern::majority();
    let move_to_end = collection.update_one(doc! { "a": 1_499 }, doc! { "$set": { "a": 9_000, "b": 1 } });
    move_to_end.write_concern(majority).await.unwrap();

    let checkpoint = loop {
        let batch = next(&mut feed).await.unwrap();
        apply_changes(&mut sink, batch.changes);
        if sink.values().flatten().any(|row| row.a == 1_498) {
            break batch.checkpoint;
        }
    };
    assert!(checkpoint.is_copying());
    let resumed_feed = create_query().resume(checkpoint.to_string().parse().ok()).await.unwrap();
    let expected: Vec<Row> =
        rows.collection().find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap().try_collect().await.unwrap();
    for feed in [feed, resumed_feed] {
        assert_eq!(drain_into(sink.clone(), feed).await, expected);
    }
}

async fn drain_into(
    mut sink: BTreeMap<i32, Option<Row>>,
    feed: BoxStream<'static, Result<Changes<Row>>>,
) -> Vec<Row> {
    for batch in await_with_timeout(feed.try_collect::<Vec<_>>()).await.unwrap() {
        apply_changes(&mut sink, batch.changes);
    }
    sink.into_values().flatten().collect()
}

#[tokio::test]
async fn sorted_rows_do_not_overwrite_newer_changes() {
    let db = database().await;
    check_writes_during_copy(&db).await;
}

#[tokio::test]
async fn unindexed_copy_converges_under_random_writes_and_crashes() {
    let db = database().await;
    for seed in seeds(4) {
        let rows =
            pager::<Row>(&db, (1..=7_000).map(|id| doc! { "_id": id, "a": id % 100, "b": id % 3 })).await;
        let has_images = seed % 2 == 0;
        set_images(&db, &rows, has_images).await;
        let filter = if seed % 4 < 2 {
            doc! {}
        } else {
            doc! { "b": { "$gte": 1 } }
        };
        let write_randomly = async {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..150 {
                write(&raw(&rows), &mut random, 7_000).await.unwrap();
            }
        };
        mirror(&rows, filter, has_images, seed, write_randomly).await;
    }
}

#[tokio::test]
async fn unindexed_copy_continues_after_its_cursor_is_killed() {
    let recorder = CommandRecorder::new().await;
    let rows = create_unindexed_rows(&recorder.db).await;
    let mut feed = rows.follow().batch_size(BATCH_SIZE).until_caught_up().await.unwrap();
    let mut sink = BTreeMap::new();
    for _ in 0..3 {
        apply_changes(&mut sink, next(&mut feed).await.unwrap().changes);
    }
    let is_copy_batch =
        |command: &Document| name_of(command) == "getMore" && !command.contains_key("maxTimeMS");
    let cursor_ids: Vec<_> = recorder
        .reads()
        .into_iter()
        .filter(is_copy_batch)
        .map(|read| read.get_i64("getMore").unwrap())
        .collect();
    let kill_cursors = doc! { "killCursors": rows.collection().name(), "cursors": cursor_ids };
    let reply = recorder.db.run_command(kill_cursors).await.unwrap();
    assert!(!reply.get_array("cursorsKilled").unwrap().is_empty(), "{reply}");
    assert_eq!(drain_into(sink, feed).await.len(), 3_000);
    assert_eq!(recorder.reads().iter().filter(|command| name_of(command) == "find").count(), 1);
}

#[tokio::test]
async fn unindexed_copy_holds_no_cursor_behind_a_load_balancer() {
    let server = Deployment::replica_set(1).await;
    let proxy_uri = proxy::start_load_balancer(server.uri()).await;
    let recorder = CommandRecorder::through(server.uri(), &proxy_uri).await;
    let rows = create_unindexed_rows(&recorder.db).await;
    let (keys, examined_count) = profile_copy(&recorder.db, rows.follow()).await;
    assert_eq!(keys, Vec::from_iter(0..ROW_COUNT));
    assert_eq!(examined_count, 2 * ROW_COUNT);

    let mut feed = rows.follow().batch_size(BATCH_SIZE).await.unwrap();
    next(&mut feed).await.unwrap();
    let list_cursors = [
        doc! { "$currentOp": { "idleCursors": true } },
        doc! { "$match": { "cursor.originatingCommand.find": rows.collection().name() } },
    ];
    let admin = recorder.db.client().database("admin");
    let cursors: Vec<_> = admin.aggregate(list_cursors).await.unwrap().try_collect().await.unwrap();
    assert_eq!(cursors, []);
    drop(feed);
    check_writes_during_copy(&recorder.db).await;
}

#[tokio::test]
async fn unindexed_copy_succeeds_where_the_server_cannot_sort_on_disk() {
    let server = Deployment::replica_set(1).await;
    let db = server.database().await;
    let rows = create_unindexed_rows(&db).await;
    for (name, value) in [
        ("allowDiskUseByDefault", Bson::from(false)),
        ("internalQueryMaxBlockingSortMemoryUsageBytes", Bson::from(100_000)),
    ] {
        db.client().database("admin").run_command(doc! { "setParameter": 1, name: value }).await.unwrap();
    }
    assert_eq!(profile_copy(&db, rows.follow()).await.0, Vec::from_iter(0..ROW_COUNT));
}
