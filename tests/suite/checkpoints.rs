//! What a feed's checkpoint is bound to, and what it outlasts.

use std::assert_matches;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::common::*;
use crate::follow::{Row, RowOrder, next, set_images};

async fn first_checkpoint(query: FollowQuery<Row, RowOrder>) -> Checkpoint<RowOrder> {
    let batch = await_with_timeout(query.await.unwrap().try_next()).await.unwrap().unwrap();
    batch.checkpoint.to_string().parse().unwrap()
}

#[tokio::test]
async fn another_collection_or_filter_is_refused_by_name() {
    let db = database().await;
    let (rows, others) = (pager::<Row>(&db, column([1])).await, pager::<Row>(&db, column([1])).await);
    let filter =
        doc! { "a": { "$gt": 0, "$lt": 9 }, "b": { "$in": [1, 2] }, "$or": [{ "c": 1, "d": 2 }, { "e": 3 }] };
    let saved = first_checkpoint(rows.follow().allow_unmatched_removes().filter(filter.clone())).await;
    let resume = |rows: &Pager<Row>| rows.follow().allow_unmatched_removes().resume(saved.clone());

    assert_invalid(resume(&others).filter(filter.clone()).await, "another collection");
    assert_invalid(resume(&rows).await, "another filter");
    assert_invalid(resume(&rows).filter(filter.clone()).filter(doc! { "f": 1 }).await, "another filter");
    assert_invalid(resume(&rows).filter(filter.clone()).collate_filter().await, "another filter");
    let shuffled = resume(&rows)
        .filter(doc! { "$or": [{ "e": { "$eq": 3_i64 } }, { "d": 2, "c": 1 }], "b": { "$in": [2, 1] } })
        .filter(doc! { "a": { "$lt": 9, "$gt": 0 } });
    let mut feed = shuffled.await.unwrap();
    raw(&rows).insert_one(doc! { "_id": 2, "a": 2, "b": 1, "e": 3 }).await.unwrap();
    assert_eq!(next(&mut feed).await.unwrap().changes.len(), 1);

    let patterns = |first, second| {
        doc! { "$and": [{ "c": { "$regex": "x", "$options": first } }, { "c": { "$regex": "y", "$options": second } }] }
    };
    let saved = first_checkpoint(rows.follow().allow_unmatched_removes().filter(patterns("i", ""))).await;
    assert_invalid(rows.follow().filter(patterns("", "i")).resume(saved).await, "another filter");
    let saved = first_checkpoint(
        rows.follow().allow_unmatched_removes().filter(doc! { "a": { "$type": ["int", "long"] } }),
    )
    .await;
    assert!(
        rows.follow()
            .allow_unmatched_removes()
            .filter(doc! { "a": { "$type": ["long", "int"] } })
            .resume(saved)
            .await
            .is_ok()
    );

    // The order of the fields of a document to equal does matter.
    let saved =
        first_checkpoint(rows.follow().allow_unmatched_removes().filter(doc! { "at": { "x": 1, "y": 2 } }))
            .await;
    assert_invalid(
        rows.follow().filter(doc! { "at": { "y": 2, "x": 1 } }).resume(saved).await,
        "another filter",
    );
}

#[tokio::test]
async fn a_feed_resumes_after_images_are_turned_on() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1, 50])).await;
    let follow = || rows.follow().allow_unmatched_removes().filter(doc! { "a": { "$lt": 10 } });
    let mut feed = follow().from_now().await.unwrap();
    set_images(&db, &rows, true).await;
    raw(&rows).update_one(doc! { "_id": 1 }, doc! { "$set": { "b": 1 } }).await.unwrap();
    next(&mut feed).await.unwrap();
    // The last event is of a row that never matched.
    raw(&rows).update_many(doc! {}, doc! { "$inc": { "a": 1 } }).await.unwrap();
    let mut saved = next(&mut feed).await.unwrap().checkpoint;
    for (id, enabled) in [(3, true), (4, false), (5, true)] {
        set_images(&db, &rows, enabled).await;
        raw(&rows).insert_one(doc! { "_id": id, "a": 1 }).await.unwrap();
        let batch = next(&mut follow().resume(saved).await.unwrap()).await.unwrap();
        assert_matches!(batch.changes.last(), Some(Change::Upsert { row, .. }) if row._id == id);
        saved = batch.checkpoint;
    }
}

#[tokio::test]
async fn a_feed_resumes_after_its_collection_is_created() {
    let db = database().await;
    let rows = pager::<Row>(&db, []).await;
    let follow = || rows.follow().allow_unmatched_removes().filter(doc! { "kota": "Medan" });
    let mut feed = follow().from_now().await.unwrap();
    let sale = |id: i32, kota: &str| doc! { "_id": id, "a": 1, "kota": kota };
    raw(&rows).insert_many([sale(1, "Medan"), sale(2, "Bandung")]).await.unwrap();
    let saved = next(&mut feed).await.unwrap().checkpoint;
    raw(&rows).insert_many([sale(3, "Bandung"), sale(4, "Medan")]).await.unwrap();
    let changes = next(&mut follow().resume(saved).await.unwrap()).await.unwrap().changes;
    assert_matches!(changes[..], [Change::Upsert { row: Row { _id: 4, .. }, .. }]);
}

#[tokio::test]
async fn a_feed_from_now_gives_a_checkpoint_before_it_asks_for_events() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let mut feed = rows.follow().from_now().await.unwrap();
    raw(&rows).insert_one(doc! { "_id": 2, "a": 2 }).await.unwrap();
    let first = await_with_timeout(feed.try_next()).await.unwrap().unwrap();
    assert_eq!(first.changes, []);
    let resumed = next(&mut rows.follow().resume(first.checkpoint).await.unwrap()).await.unwrap();
    assert_matches!(resumed.changes[..], [Change::Upsert { row: Row { _id: 2, .. }, .. }]);
}

#[tokio::test]
async fn a_checkpoint_of_version_1_resumes_and_is_bound_from_then_on() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=5)).await;
    let follow = || rows.follow().allow_unmatched_removes().filter(doc! { "a": { "$gt": 0 } }).batch_size(2);
    let bytes = URL_SAFE_NO_PAD.decode(first_checkpoint(follow()).await.to_string()).unwrap();
    // Version 1 has no third flag, and no digests or UUID after its flags.
    let mut old = [&[1], &bytes[1..6], &[bytes[6] & 3], &bytes[7 + 32..bytes.len() - 4]].concat();
    old.extend(crc32fast::hash(&old).to_le_bytes());
    let old: Checkpoint<RowOrder> = URL_SAFE_NO_PAD.encode(old).parse().unwrap();

    let batch = next(&mut follow().resume(old).await.unwrap()).await.unwrap();
    assert_matches!(batch.changes[0], Change::Upsert { row: Row { _id: 3, .. }, .. });
    assert_invalid(rows.follow().resume(batch.checkpoint).await, "another filter");
}

#[tokio::test]
async fn a_stored_checkpoint_of_version_2_keeps_its_meaning() {
    const STORED: &str = "AgPVuRePB5PPQQs2SCqOVTl1DMduHZQAAQIDBAUGBwgJCgsMDQ4PMQAAAAJfZGF0YQAhAAAAODI2QjNCMzI3MzAwMDAwMDAzMkIwNDI5Mjk2RTE0MDQAABEAAAAQAAIAAAAQAAIAAAAAG_HoXg";
    let saved: Checkpoint<RowOrder> = STORED.parse().unwrap();
    assert_eq!((saved.is_copying(), saved.to_string().as_str()), (true, STORED));
    // Nothing is written here. That the collection is gone is found only once the name and the filter fit.
    let db = database().await.client().database("keyset_golden");
    let resume = |name| Pager::new(db.collection::<Row>(name)).follow().resume(saved.clone());
    let filter = doc! { "a": { "$gt": 0 }, "$or": [{ "b": { "$in": [1, "x"] } }, { "c": null }] };
    assert_kind(resume("rows").filter(filter.clone()).await, ErrorKind::CollectionGone);
    assert_invalid(resume("others").filter(filter).await, "another collection");
    assert_invalid(resume("rows").await, "another filter");
}
