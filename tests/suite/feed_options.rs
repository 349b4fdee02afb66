//! What a feed can be asked for beyond its rows.

use std::assert_matches;
use std::sync::{Arc, Mutex};

use crate::common::*;
use crate::follow::{Row, RowOrder, next, set_images};
use crate::scan::scanned;

/// Every change up to now, and the checkpoint after them.
pub async fn drain<T>(query: FollowQuery<T, RowOrder>) -> (Vec<Change<T>>, Checkpoint<RowOrder>)
where
    T: serde::de::DeserializeOwned + Send + 'static,
{
    let batches: Vec<_> =
        await_with_timeout(query.until_caught_up().await.unwrap().try_collect()).await.unwrap();
    assert!(batches.is_sorted_by_key(|batch| batch.time));
    let checkpoint = batches.last().unwrap().checkpoint.clone();
    (batches.into_iter().flat_map(|batch| batch.changes).collect(), checkpoint)
}

/// Each change as its id, and the values of `a` before and after it.
fn states(changes: Vec<Change<Row>>) -> Vec<(i32, Option<i32>, Option<i32>)> {
    let state = |change: Change<Row>| match change.map(|row| row.a) {
        Change::Upsert { id, row, before, .. } => (id.as_i32().unwrap(), before, Some(row)),
        Change::Remove { id, before, .. } => (id.as_i32().unwrap(), before, None),
        other => panic!("{other:?}"),
    };
    changes.into_iter().map(state).collect()
}

async fn set(rows: &Pager<Row>, id: i32, fields: Document) {
    raw(rows).update_one(doc! { "_id": id }, doc! { "$set": fields }).await.unwrap();
}

#[tokio::test]
async fn a_feed_that_ends_when_caught_up_goes_on_in_the_next_run() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=5)).await;
    let (copied, saved) = drain(rows.follow().batch_size(2)).await;
    assert!(copied.len() == 5 && !saved.is_copying());
    let (none, saved) = drain(rows.follow().resume(saved)).await;
    assert_eq!(none, []);

    // A transaction's events share one time, and here they fill several batches.
    let mut session = db.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    raw(&rows).update_many(doc! {}, doc! { "$inc": { "a": 10 } }).session(&mut session).await.unwrap();
    session.commit_transaction().await.unwrap();
    let query = rows.follow().resume(saved).batch_size(2);
    let batches: Vec<_> = query.until_caught_up().await.unwrap().try_collect().await.unwrap();
    let sizes: Vec<_> = batches.iter().map(|batch| batch.changes.len()).filter(|size| *size > 0).collect();
    assert_eq!(sizes, [2, 2, 1]);
    assert!(batches.last().unwrap().time >= session.operation_time().unwrap());
    assert_invalid(rows.follow().batch_size(0).await, "`batch_size`");
}

#[tokio::test]
async fn a_feed_that_ends_has_the_rows_that_moved_during_its_copy() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=20)).await;
    let mut feed = rows.follow().batch_size(1).until_caught_up().await.unwrap();
    let mut changes = next(&mut feed).await.unwrap().changes;
    set(&rows, 20, doc! { "a": 0 }).await;
    changes.extend(
        await_with_timeout(feed.try_collect::<Vec<_>>())
            .await
            .unwrap()
            .into_iter()
            .flat_map(|batch| batch.changes),
    );
    assert!(states(changes).contains(&(20, None, Some(0))));
}

#[tokio::test]
async fn a_feed_takes_over_from_a_snapshot() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=4)).await.secret(Secret::new([1; 32]));
    let part = rows.scan().snapshot().split(2).await.unwrap().remove(0);
    let sealed = rows.page().snapshot().limit(1).await.unwrap().next.unwrap().to_string();
    set(&rows, 2, doc! { "a": 20 }).await;
    raw(&rows).delete_one(doc! { "_id": 3 }).await.unwrap();
    for query in
        [rows.follow().since(&part), rows.follow().since(sealed.parse::<Cursor<RowOrder>>().unwrap())]
    {
        assert_eq!(states(drain(query).await.0), [(2, None, Some(20)), (3, None, None)]);
    }
    assert_names(rows.follow().since(&part).from_now().await, ErrorKind::Misuse, "one start time");
    let plain = rows.page().limit(1).await.unwrap().next.unwrap();
    assert_names(rows.follow().since(plain).await, ErrorKind::Misuse, "`.snapshot()`");
}

#[tokio::test]
async fn a_row_is_given_as_it_was_only_if_it_matched() {
    let db = database().await;
    for filter in [doc! { "a": { "$lt": 10 } }, doc! { "$expr": { "$lt": ["$a", 10] } }] {
        let rows = pager::<Row>(&db, column([1, 2, 3, 40, 50])).await;
        let follow = || rows.follow().filter(filter.clone()).with_before();
        assert_names(follow().await, ErrorKind::Misuse, "changeStreamPreAndPostImages");
        set_images(&db, &rows, true).await;
        let saved = drain(follow()).await.1;
        set(&rows, 1, doc! { "a": 5 }).await;
        set(&rows, 2, doc! { "a": 20 }).await;
        set(&rows, 4, doc! { "a": 4 }).await;
        raw(&rows).delete_many(doc! { "_id": { "$in": [3, 5] } }).await.unwrap();
        let mut seen = states(drain(follow().resume(saved)).await.0);
        seen.retain(|state| *state != (5, None, None));
        assert_eq!(seen, [(1, Some(1), Some(5)), (2, Some(2), None), (4, None, Some(4)), (3, Some(3), None)]);
    }
}

#[tokio::test]
async fn a_pinned_feed_never_names_another_tenants_row() {
    let db = database().await;
    for filter in [doc! {}, doc! { "$expr": { "$eq": ["$b", 1] } }] {
        let rows = pager::<Row>(&db, (1..=8).map(|id| doc! { "_id": id, "a": id, "b": id % 2 })).await;
        let follow = || rows.pinned(doc! { "b": 1 }).follow().filter(filter.clone());
        set_images(&db, &rows, true).await;
        let saved = drain(follow()).await.1;
        raw(&rows).delete_many(doc! { "_id": { "$in": [3, 4] } }).await.unwrap();
        let (seen, saved) = drain(follow().resume(saved)).await;
        assert_eq!(states(seen), [(3, None, None)], "{filter}");

        set_images(&db, &rows, false).await;
        assert_names(follow().await, ErrorKind::Misuse, "changeStreamPreAndPostImages");
        raw(&rows).delete_one(doc! { "_id": 8 }).await.unwrap();
        set_images(&db, &rows, true).await;
        let mut feed = follow().resume(saved).await.unwrap();
        assert_names(await_with_timeout(feed.try_next()).await, ErrorKind::Expired, "image");
    }
}

#[tokio::test]
async fn a_pinned_feed_removes_each_row_that_leaves_it() {
    let db = database().await;
    let rows = pager::<Row>(&db, (1..=8).map(|id| doc! { "_id": id, "a": id, "b": id % 2 })).await;
    let follow = || {
        rows.pinned(doc! { "b": 1 })
            .follow()
            .allow_unmatched_removes()
            .filter(doc! { "$expr": { "$lt": ["$a", 10] } })
    };
    set_images(&db, &rows, true).await;
    let saved = drain(follow()).await.1;
    for id in [1, 2, 5, 6] {
        set(&rows, id, doc! { "b": 9 }).await;
    }
    set_images(&db, &rows, false).await;
    set(&rows, 7, doc! { "a": 70 }).await;
    set_images(&db, &rows, true).await;
    raw(&rows).delete_many(doc! { "_id": { "$in": [5, 6, 7] } }).await.unwrap();
    let seen = states(drain(follow().resume(saved)).await.0);
    assert_eq!(seen, [(1, None, None), (5, None, None), (7, None, None)]);

    let by_expression = rows.pinned(doc! { "$expr": { "$eq": ["$b", 1] } });
    assert_names(by_expression.follow().await, ErrorKind::Misuse, "`$expr`");
}

#[tokio::test]
async fn both_images_of_the_largest_row_are_given() {
    let db = database().await;
    let rows = pager::<Row>(&db, [doc! { "_id": 1, "a": 1, "text": "x".repeat((16 << 20) - 40) }]).await;
    set_images(&db, &rows, true).await;
    let follow = || rows.follow().filter(doc! { "text": { "$exists": true } }).with_before();
    let saved = drain(follow().from_now()).await.1;
    set(&rows, 1, doc! { "a": 2 }).await;
    assert_eq!(states(drain(follow().resume(saved)).await.0), [(1, Some(1), Some(2))]);
}

#[tokio::test]
async fn a_projection_hears_only_of_what_it_wants() {
    #[derive(Debug, PartialEq, Deserialize, Fields)]
    #[serde(deny_unknown_fields)]
    struct Wanted {
        at: City,
    }
    #[derive(Debug, PartialEq, Deserialize, Fields)]
    struct City {
        city: i32,
    }
    let db = database().await;
    for images in [false, true] {
        let rows =
            pager::<Row>(&db, [doc! { "_id": 1, "a": 1, "b": 1, "at": { "city": 1, "zip": 1 } }]).await;
        set_images(&db, &rows, images).await;
        let follow = || rows.follow().allow_unmatched_removes().filter(doc! { "b": 1 }).project::<Wanted>();
        let (copied, mut saved) = drain(follow()).await;
        assert_matches!(&copied[..], [Change::Upsert { id: Bson::Int32(1), row, .. }] if row.at.city == 1);
        for (path, changes) in [("other", 0), ("at.zip", 0), ("at.city", 1), ("a", 1), ("b", 1)] {
            set(&rows, 1, doc! { path: 2 }).await;
            let seen;
            (seen, saved) = drain(follow().resume(saved)).await;
            assert_eq!(seen.len(), changes, "{path}");
        }
    }
}

#[tokio::test]
async fn rows_that_do_not_decode_can_be_skipped() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([Bson::from(1), "two".into(), "three".into(), "x".into()])).await;
    let told = Arc::new(Mutex::new(Vec::new()));
    let tell = || {
        let told = told.clone();
        move |error: Error| told.lock().unwrap().push(error.to_string())
    };
    let expect = |ids: &[i32]| {
        let told = std::mem::take(&mut *told.lock().unwrap());
        assert!(told.len() == ids.len(), "{told:?}");
        assert!(told.iter().zip(ids).all(|(error, id)| error.contains(&format!("`_id` {id} "))), "{told:?}");
    };
    raw(&rows).update_one(doc! { "_id": 4 }, doc! { "$set": { "a": 4 } }).await.unwrap();
    let by_id = DynOrder::try_from(doc! { "_id": 1 }).unwrap();
    assert_eq!(scanned(rows.scan_by(by_id).batch_size(1).on_undecodable(tell())).await, [1, 4]);
    expect(&[2, 3]);

    let (copied, saved) = drain(rows.follow().batch_size(1).on_undecodable(tell())).await;
    assert_eq!(states(copied), [(1, None, Some(1)), (4, None, Some(4))]);
    expect(&[3, 2]);
    raw(&rows).insert_many([doc! { "_id": 5, "a": "five" }, doc! { "_id": 6, "a": 6 }]).await.unwrap();
    assert_eq!(
        states(drain(rows.follow().resume(saved).on_undecodable(tell())).await.0),
        [(6, None, Some(6))]
    );
    expect(&[5]);
}

#[tokio::test]
async fn a_hint_is_for_the_existing_rows() {
    let recorder = CommandRecorder::new().await;
    let rows = pager::<Row>(&recorder.db, column(1..=3)).await;
    let follow = || rows.follow().hint(Hint::Name("_id_".into()));
    let hinted = || recorder.reads().iter().filter(|read| read.contains_key("hint")).count();
    let saved = drain(follow()).await.1;
    assert_eq!(hinted(), 1);
    set(&rows, 1, doc! { "a": 9 }).await;
    assert_eq!((drain(follow().resume(saved)).await.0.len(), hinted()), (1, 0));
}

#[tokio::test]
async fn a_copy_gives_no_row_of_a_collection_that_replaced_its_own() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=100)).await;
    let mut feed = rows.follow().batch_size(2).until_caught_up().await.unwrap();
    let saved = next(&mut feed).await.unwrap().checkpoint;
    rename(&raw(&pager::<Row>(&db, column(1_000..1_100)).await), rows.collection().name()).await;
    let mut rest: Vec<_> = await_with_timeout(feed.collect()).await;
    assert_kind(rest.pop().unwrap(), ErrorKind::CollectionGone);
    assert!(rest.into_iter().flat_map(|batch| states(batch.unwrap().changes)).all(|(.., a)| a < Some(1_000)));
    assert_names(rows.follow().resume(saved).await, ErrorKind::CollectionGone, "replaced");
}
