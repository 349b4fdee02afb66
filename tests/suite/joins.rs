//! `then`, in the command that reads the page.

use crate::common::*;

fn look_up() -> Document {
    doc! { "$lookup": { "from": "kota", "localField": "kota", "foreignField": "_id", "as": "toko" } }
}

#[tokio::test]
async fn a_join_runs_in_the_command_of_its_page_and_on_just_its_rows() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(300)).await.secret(Secret::new([1; 32]));
    // Two sealed cursors of one row differ.
    let get_key = |cursor: Option<PenjualanCursor>| cursor.map(|cursor| cursor.key().unwrap());
    bookstore::load(
        &recorder.db.collection::<Document>("kota"),
        ["Medan", "Jakarta"].map(|id| doc! { "_id": id }),
    )
    .await;
    let middle = sales.page().skip_pages(5).await.unwrap().end;
    let query = || sales.page().limit(7);
    // Each query, and the number of commands that it sends with a join.
    let queries = [
        (query(), 1),
        (query().last(), 1),
        (query().after(&middle), 1),
        // A join cannot seek, and a filter that goes back from a cursor has a query for array keys beside it.
        (query().before(&middle), 2),
        (query().reversed().skip_pages(3), 1),
        (query().after(&middle).filter(doc! { "_id": { "$gt": 0 } }), 1),
    ];
    let joins = [
        vec![look_up()],
        vec![look_up(), doc! { "$unwind": "$toko" }],
        vec![doc! { "$set": { "kategori": "changed" } }],
        vec![doc! { "$unset": "judul_buku" }],
        vec![doc! { "$project": { "kota": 1 } }],
        vec![doc! { "$project": { "kota": 0 } }],
        vec![doc! { "$project": { "kategori": 1, "judul_buku": true, "n": "$jumlah" } }],
        vec![doc! { "$skip": 1 }, doc! { "$limit": 2 }],
        vec![doc! { "$group": { "_id": null, "all": { "$push": "$_id" } } }],
        vec![doc! { "$match": { "kota": "nowhere" } }],
    ];
    for ((query, command_count), stages) in
        queries.iter().flat_map(|query| joins.iter().map(move |stages| (query, stages)))
    {
        let plain = query.clone().await.unwrap();
        let rows = query.clone().then::<Document>([]).await.unwrap().items;
        let by_hand = [&[doc! { "$documents": rows }], &stages[..]].concat();
        let expected: Vec<_> = recorder.db.aggregate(by_hand).await.unwrap().try_collect().await.unwrap();
        recorder.take();
        let page = query.clone().then::<Document>(stages.clone()).await.unwrap();
        assert_eq!(recorder.reads().len(), *command_count, "{stages:?}");
        assert_eq!(
            (&page.items, get_key(page.next.clone()), get_key(page.previous.clone())),
            (&expected, get_key(plain.next.clone()), get_key(plain.previous.clone())),
            "{stages:?}"
        );
        for (at, item) in page.items.iter().enumerate() {
            let row = plain.items.iter().position(|row| item.get_i32("_id").ok() == Some(row._id));
            assert_eq!(
                get_key(page.cursor_at(at)),
                get_key(row.and_then(|row| plain.cursor_at(row))),
                "{stages:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_join_is_right_where_one_command_will_not_do() {
    let db = database().await;
    let items = pager::<Item>(&db, column([1, 1, 1, 0, 1])).await;
    let first = items.page().limit(1).await.unwrap().next;
    let share = doc! { "$set": { "share": { "$divide": [1, "$a"] } } };
    let page = items.page().after(&first).limit(2).then::<Item>([share.clone()]).await.unwrap();
    assert_eq!(ids(&page.items), [2, 3]);
    assert_kind(items.page().after(page.next).then::<Item>([share]).await, ErrorKind::Driver);

    // With the cursor's row gone, the first row that is read is on the page.
    raw(&items).delete_one(doc! { "_id": 1 }).await.unwrap();
    let page = items.page().after(&first).limit(2).then::<Item>([doc! { "$limit": 9 }]).await.unwrap();
    assert_eq!(ids(&page.items), [2, 3]);

    raw(&items).update_many(doc! {}, doc! { "$set": { "text": "x".repeat(5 << 20) } }).await.unwrap();
    assert_eq!(ids(&items.page().then::<Item>([doc! { "$limit": 9 }]).await.unwrap().items), [2, 3, 4, 5]);
}

#[tokio::test]
async fn a_look_up_that_spoils_an_extreme_key_loses_no_row() {
    let db = database().await;
    let items =
        pager::<Item>(&db, column([Bson::MinKey, 1.into(), "a".into(), Bson::MaxKey, Bson::MaxKey])).await;
    items.collection().create_index(Up::index()).await.unwrap();
    db.create_collection("kota").await.unwrap();
    let query = || items.page_by(Up).limit(1).then::<Item>([look_up(), doc! { "$set": { "n": 1 } }]);
    assert_eq!(walk_ids(query).await.concat(), [1, 2, 3, 4, 5]);
    let first = items.page_by(Up).limit(1).then::<Item>([look_up()]).per("b", [(); 2]).await.unwrap();
    assert_eq!(ids(&query().after(&first[0].next).await.unwrap().items), [2]);
}

#[tokio::test]
async fn an_oversized_join_quotes_no_stored_value() {
    let db = database().await;
    let side = (0..3).map(|id| doc! { "_id": id, "a": 1, "text": "x".repeat(7 << 20) });
    bookstore::load(&db.collection::<Document>("side"), side).await;
    let items =
        pager::<Item>(&db, [doc! { "_id": 0, "a": 0 }, doc! { "_id": 1, "word": "SECRET", "a": 1 }]).await;
    let stage = doc! { "$lookup": { "from": "side", "localField": "a", "foreignField": "a", "as": "side" } };
    for query in [items.page().then::<Item>([stage.clone()]), items.page().pipeline([stage])] {
        let error = query.await.err();
        assert!(error.is_some() || server_version(&db).await >= (8, 3), "only 8.3 sends such a row");
        assert!(!format!("{error:?}").contains("SECRET"));
    }
}
