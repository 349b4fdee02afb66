//! Writes and filters that a feed or a live page could get wrong: large rows, unusual ids, and the clock.

use std::assert_matches;

use crate::common::*;
use crate::follow::{Row, next, set_images};

#[derive(Clone, Debug, Deserialize, Keyset)]
#[keyset(a, _id)]
#[keyset(name = ByName, "name", _id, collation(locale = "en", strength = 2))]
struct Note {
    _id: Bson,
    a: i32,
    #[serde(default)]
    text: String,
}

fn text(megabytes: usize) -> String {
    "x".repeat(megabytes << 20)
}

#[tokio::test]
async fn no_write_is_too_large() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    set_images(&db, &rows, true).await;
    let mut feeds = Vec::new();
    for filter in [doc! {}, doc! { "a": { "$gt": 0 } }] {
        feeds.push(rows.follow().allow_unmatched_removes().filter(filter).from_now().await.unwrap());
    }
    let (mut page, mut updates) = rows.page().live().await.unwrap();
    let largest = "y".repeat((16 << 20) - 60);
    let many_fields: Document = (0..20_000).map(|n| (format!("{n:0>100}"), Bson::Null)).collect();
    for (a, mut update) in
        (2..).zip([doc! { "text": text(9) }, doc! { "text": largest }, doc! { "text": 0 }, many_fields])
    {
        update.insert("a", a);
        raw(&rows).update_one(doc! {}, doc! { "$set": update }).await.unwrap();
        for feed in &mut feeds {
            let changes = next(feed).await.unwrap().changes;
            assert_matches!(&changes[..], [Change::Upsert { row, .. }] if row.a == a);
        }
        while page.items[0].a != a {
            page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        }
    }
}

#[tokio::test]
async fn batches_of_large_rows_are_bounded_in_bytes() {
    let db = database().await;
    let notes = pager::<Note>(&db, (1..=40).map(|id| doc! { "_id": id, "a": 0, "text": text(1) })).await;
    notes.create_indexes().await.unwrap();
    let mut feed = notes.follow().await.unwrap();
    let mut take = async |upserts: usize| {
        let mut checkpoint = None;
        let mut taken = 0;
        while taken < upserts {
            let batch = next(&mut feed).await.unwrap();
            assert!(batch.changes.len() <= 17, "a batch of {} MB", batch.changes.len());
            taken += batch.changes.len();
            checkpoint = Some(batch.checkpoint);
        }
        checkpoint.unwrap()
    };
    let saved = take(40).await;
    drop(feed);
    // Many rows that are changed once, and one that is changed many times.
    raw(&notes).update_many(doc! {}, doc! { "$inc": { "a": 1 } }).await.unwrap();
    for _ in 0..40 {
        raw(&notes).update_one(doc! { "_id": 1 }, doc! { "$inc": { "a": 1 } }).await.unwrap();
    }
    let (mut feed, mut taken) = (notes.follow().resume(saved).await.unwrap(), 0);
    while taken < 80 {
        let changes = next(&mut feed).await.unwrap().changes;
        assert!(changes.len() <= 17, "a batch of {} MB", changes.len());
        assert!(
            changes
                .iter()
                .all(|change| matches!(change, Change::Upsert { row, .. } if row.text.len() == 1 << 20))
        );
        taken += changes.len();
    }
}

#[tokio::test]
async fn an_id_that_changes_type_is_the_same_row() {
    let db = database().await;
    let decimal = Bson::Decimal128("1.0".parse().unwrap());
    let nested = |number: Bson| Bson::from(doc! { "n": number });
    for (old, new) in [(1.into(), 1_i64.into()), (nested(1.into()), nested(1.0.into())), (1.into(), decimal)]
    {
        let notes = pager::<Note>(&db, [doc! { "_id": &old, "a": 1 }]).await;
        let mut feed = notes
            .follow()
            .allow_unmatched_removes()
            .filter(doc! { "a": { "$gt": 0 } })
            .from_now()
            .await
            .unwrap();
        let (mut page, mut updates) = notes.page().filter(doc! { "a": 1 }).live().await.unwrap();
        raw(&notes).replace_one(doc! { "_id": old }, doc! { "_id": &new, "a": 2 }).await.unwrap();
        let changes = next(&mut feed).await.unwrap().changes;
        let is_upsert = matches!(&changes[..], [Change::Upsert { id, row, .. }] if *id == new && row.a == 2);
        assert!(is_upsert, "{changes:?}");
        page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        assert!(page.items.is_empty());
    }
}

#[tokio::test]
async fn a_changed_row_is_found_by_one_key_under_an_orders_collation() {
    let recorder = CommandRecorder::new().await;
    let note = |id: i32| doc! { "_id": format!("n{id}"), "a": 0, "name": "Sari", "tenant": "acme" };
    let notes = pager::<Note>(&recorder.db, (0..500).map(note)).await;
    notes.create_indexes().await.unwrap();
    let follow = || notes.follow_by(ByName).from_now();
    let queries = [
        follow(),
        follow().allow_unmatched_removes().filter(doc! { "tenant": "acme" }),
        follow().allow_unmatched_removes().filter(doc! { "name": { "$gte": "Sa" } }),
        follow().allow_unmatched_removes().filter(doc! { "name": { "$gte": "sa" } }).collate_filter(),
        follow().allow_unmatched_removes().filter(doc! { "tenant": "ACME" }).collate_filter(),
    ];
    for query in queries {
        let mut feed = query.await.unwrap();
        raw(&notes).update_one(doc! { "_id": "n7" }, doc! { "$inc": { "a": 1 } }).await.unwrap();
        assert_matches!(next(&mut feed).await.unwrap().changes[..], [Change::Upsert { .. }]);
        let look_up = recorder.reads().into_iter().find(|command| name_of(command) == "find").unwrap();
        let cost = recorder.explain(look_up).await;
        assert_eq!(cost.get_document("executionStats").unwrap().get_i32("totalDocsExamined").unwrap(), 1);
    }
    let mut feed =
        follow().allow_unmatched_removes().filter(doc! { "tenant": "ACME" }).collate_filter().await.unwrap();
    raw(&notes).update_one(doc! { "_id": "n7" }, doc! { "$set": { "tenant": "other" } }).await.unwrap();
    assert_matches!(next(&mut feed).await.unwrap().changes[..], [Change::Remove { .. }]);
}

#[tokio::test]
async fn a_filter_that_changes_with_no_write_is_refused_by_name() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    for (name, filter) in [
        ("$$NOW", doc! { "$or": [{ "a": 1 }, { "$expr": { "$lte": ["$at", "$$NOW"] } }] }),
        ("$rand", doc! { "$expr": { "$lt": [{ "$rand": {} }, 0.5] } }),
        ("$sampleRate", doc! { "$sampleRate": 0.5 }),
    ] {
        assert_names(rows.follow().filter(filter.clone()).await, ErrorKind::Misuse, name);
        assert_names(rows.page().filter(filter.clone()).live().await, ErrorKind::Misuse, name);
        assert_names(rows.page().pipeline([doc! { "$match": filter }]).live().await, ErrorKind::Misuse, name);
    }
    // As a value to equal, it is only text.
    let mut feed =
        rows.follow().allow_unmatched_removes().filter(doc! { "note": "$$NOW" }).from_now().await.unwrap();
    raw(&rows).insert_one(doc! { "_id": 2, "a": 2, "note": "$$NOW" }).await.unwrap();
    assert_eq!(next(&mut feed).await.unwrap().changes.len(), 1);
}

#[tokio::test]
async fn an_expression_that_fails_on_a_past_state_does_not_block_a_feed() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let follow = || {
        rows.follow()
            .allow_unmatched_removes()
            .filter(doc! { "$expr": { "$gt": [{ "$divide": [10, "$a"] }, 1] } })
    };
    let saved = next(&mut follow().await.unwrap()).await.unwrap().checkpoint;
    raw(&rows).insert_one(doc! { "_id": 2, "a": 0 }).await.unwrap();
    raw(&rows).update_one(doc! { "_id": 2 }, doc! { "$set": { "a": 2 } }).await.unwrap();
    let changes = next(&mut follow().resume(saved).await.unwrap()).await.unwrap().changes;
    assert_matches!(changes.last(), Some(Change::Upsert { row: Row { _id: 2, a: 2, .. }, .. }));
}

#[tokio::test]
async fn a_long_id_leaves_less_room_for_the_images() {
    let db = database().await;
    let images = pager::<Row>(&db, []).await;
    set_images(&db, &images, true).await;
    let notes = Pager::new(images.collection().clone_with_type::<Note>());
    let mut feed = notes.follow().with_before().from_now().await.unwrap();
    for (id_bytes, text_bytes) in [(10_000, (16 << 20) - 10_100), (1 << 20, 13 << 20)] {
        let id = "i".repeat(id_bytes);
        raw(&notes).insert_one(doc! { "_id": &id, "a": 1, "text": "x".repeat(text_bytes) }).await.unwrap();
        next(&mut feed).await.unwrap();
        raw(&notes).update_one(doc! { "_id": id }, doc! { "$set": { "a": 2 } }).await.unwrap();
        assert_matches!(&next(&mut feed).await.unwrap().changes[..], [Change::Upsert { row, .. }] if row.a == 2);
    }
}

#[tokio::test]
async fn a_past_state_that_the_filter_fails_on_did_not_match() {
    let db = database().await;
    let rows =
        pager::<Row>(&db, [doc! { "_id": 1, "a": 1, "b": 0 }, doc! { "_id": 2, "a": 1, "b": 1 }]).await;
    set_images(&db, &rows, true).await;
    let filter = doc! { "$expr": { "$gt": [{ "$divide": ["$a", "$b"] }, 0] } };
    let mut feed = rows.follow().filter(filter).with_before().from_now().await.unwrap();
    raw(&rows).update_many(doc! {}, doc! { "$inc": { "b": 1 } }).await.unwrap();
    let mut befores = Vec::new();
    while befores.len() < 2 {
        befores.extend(next(&mut feed).await.unwrap().changes.into_iter().map(|change| match change {
            Change::Upsert { before, .. } | Change::Remove { before, .. } => before.map(|row| row._id),
            _ => panic!("expected an upsert or a remove"),
        }));
    }
    assert_eq!(befores, [None, Some(2)]);
}

#[tokio::test]
async fn an_odd_field_name_in_one_filter_leaves_the_other_live_pages_alone() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let (mut page, mut updates) = rows.page().live().await.unwrap();
    let mut others = Vec::new();
    for name in ["", ".x"] {
        others.push(rows.page().filter(doc! { name: 1 }).live().await.unwrap());
    }
    raw(&rows).update_one(doc! {}, doc! { "$set": { "a": 2 } }).await.unwrap();
    page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
    assert_eq!(page.items[0].a, 2);
}

#[tokio::test]
async fn a_feed_refuses_a_hint_that_would_leave_rows_out() {
    let db = database().await;
    let rows = pager::<Row>(&db, column(1..=9)).await;
    let few = || doc! { "a": { "$lt": 4 } };
    index(&rows, Row::sort(), IndexOptions::builder().partial_filter_expression(few()).build()).await;
    let follow = || rows.follow().hint(Hint::Keys(Row::sort()));
    assert_names(follow().await, ErrorKind::Misuse, "hint");
    assert_eq!(
        next(&mut follow().allow_unmatched_removes().filter(few()).await.unwrap())
            .await
            .unwrap()
            .changes
            .len(),
        3
    );
}
