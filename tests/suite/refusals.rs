//! Data and indexes that could lose a row: each is right, or an error that names the cause.

use mongodb::bson::bson;

use crate::common::*;

#[tokio::test]
async fn an_array_or_undefined_key_is_refused_by_name_in_either_direction() {
    let db = database().await;
    for (value, word) in
        [(bson!([2, 9]), "an array"), (bson!([]), "an array"), (Bson::Undefined, "undefined")]
    {
        for indexed in [false, true] {
            let items = pager::<Item>(
                &db,
                column([bson!(1), bson!(3), value.clone(), bson!(5), Bson::Null, Bson::Null]),
            )
            .await;
            if indexed {
                items.collection().create_index(Up::index()).await.unwrap();
            }
            for backward in [false, true] {
                let error = assert_names(
                    try_walk(backward, || items.page_by(Up).limit(1)).await,
                    ErrorKind::UnsupportedKey,
                    word,
                );
                assert!(error.to_string().contains("`a` of the row with `_id` 3"), "{error}");
            }
        }
    }
}

#[tokio::test]
async fn equal_keys_across_a_cut_are_an_error_whatever_claims_to_prevent_them() {
    let db = database().await;
    let unique = || IndexOptions::builder().unique(true);
    let indexes = [
        None,
        Some(IndexOptions::default()),
        Some(unique().sparse(true).build()),
        Some(unique().partial_filter_expression(doc! { "a": { "$gt": 0 } }).build()),
    ];
    for options in indexes {
        let items =
            pager::<Item>(&db, [doc! { "_id": 1 }, doc! { "_id": 2 }, doc! { "_id": 3, "a": 1 }]).await;
        if let Some(options) = options {
            index(&items, doc! { "a": 1 }, options).await;
        }
        for backward in [false, true] {
            assert_names(
                try_walk(backward, || items.page_by(Unique).limit(1)).await,
                ErrorKind::Tie,
                "create the unique index",
            );
        }
        // A cursor from inside a page meets the tie when it is used.
        let inside = items.page_by(Unique).await.unwrap().cursor_at(0);
        assert_names(items.page_by(Unique).after(inside.clone()).await, ErrorKind::Tie, "same keys (a)");
        assert_names(items.scan_by(Unique).after(inside).rows().await, ErrorKind::Tie, "same keys (a)");
        assert_names(items.create_indexes().await, ErrorKind::Driver, "DuplicateKey");
    }
}

#[tokio::test]
async fn keys_that_differ_only_in_type_or_case_are_equal_too() {
    let db = database().await;
    let numbers = pager::<Item>(&db, column([bson!(1), bson!(1.0), bson!(2)])).await;
    assert_kind(numbers.page_by(Unique).limit(1).await, ErrorKind::Tie);
    let words = pager::<Item>(&db, column(["a", "b", "B", "c"])).await;
    assert_kind(try_walk(false, || words.page_by(UniqueBlind).limit(1)).await, ErrorKind::Tie);
    assert_eq!(walk_ids(|| words.page_by(Unique).limit(1)).await.concat(), [3, 1, 2, 4]);
}

#[tokio::test]
async fn an_index_that_only_looks_right_is_not_trusted() {
    let db = database().await;
    let lookalikes = [
        IndexOptions::builder().partial_filter_expression(doc! { "a": { "$gt": "a" } }).build(),
        IndexOptions::builder().hidden(true).build(),
        IndexOptions::builder().collation(blind()).build(),
    ];
    for options in lookalikes {
        let items = pager::<Item>(&db, column(["b", "A", "a", "B", "c"])).await;
        index(&items, Up::sort(), options).await;
        assert_eq!(walk_ids(|| items.page_by(Up).limit(2)).await.concat(), [2, 4, 3, 1, 5]);
        items.collection().create_index(Up::index()).await.ok();
        let items = Pager::new(items.collection().clone());
        assert_eq!(walk_ids(|| items.page_by(Up).limit(2)).await.concat(), [2, 4, 3, 1, 5]);
    }
}

#[tokio::test]
async fn a_multikey_index_still_gives_the_right_rows() {
    let db = database().await;
    let items = pager::<Item>(&db, column([bson!(3), bson!([1, 2]), bson!(1), bson!(2)])).await;
    items.collection().create_index(Up::index()).await.unwrap();
    raw(&items).delete_one(doc! { "_id": 2 }).await.unwrap();
    assert_eq!(walk_ids(|| items.page_by(Up).limit(1)).await.concat(), [3, 4, 1]);

    let tagged =
        pager::<Item>(&db, (1..=6).map(|id| doc! { "_id": id, "a": -id, "tags": [id % 2, 7, id + 10] }))
            .await;
    index(&tagged, doc! { "tags": 1, "a": 1, "_id": 1 }, IndexOptions::default()).await;
    for (tags, expected) in [(bson!(1), vec![5, 3, 1]), (bson!({ "$in": [0, 7] }), vec![6, 5, 4, 3, 2, 1])] {
        assert_eq!(
            walk_ids(|| tagged.page_by(Up).filter(doc! { "tags": &tags }).limit(2)).await.concat(),
            expected
        );
    }
}

#[tokio::test]
async fn a_collections_default_collation_applies_as_in_any_read() {
    let db = database().await;
    db.create_collection("blind").collation(blind()).await.unwrap();
    let items = Pager::new(db.collection::<Item>("blind"));
    bookstore::load(items.collection(), column(["b", "A", "a", "B", "c"])).await;
    items.collection().create_index(Up::index()).await.unwrap();
    assert_eq!(walk_ids(|| items.page_by(Up).limit(1)).await.concat(), [2, 3, 1, 4, 5]);
    let second =
        items.page_by(Up).after(items.page_by(Up).limit(1).await.unwrap().next).explain().await.unwrap();
    assert!(second.command.contains_key("min") && !second.sorted_in_memory, "{second:?}");
}

#[tokio::test]
async fn an_array_key_is_refused_by_a_split_scan_wherever_the_cut_falls() {
    let db = database().await;
    for indexed in [false, true] {
        let values = (0..10).map(|n| bson!(n * 10)).chain([bson!([15, 85])]);
        let items = pager::<Item>(&db, column(values)).await;
        if indexed {
            items.collection().create_index(Up::index()).await.unwrap();
        }
        for parts in 2..=5 {
            let scanned = async {
                for part in items.scan_by(Up).split(parts).await? {
                    items.scan_by(Up).part(part).rows().await?.try_collect::<Vec<_>>().await?;
                }
                Ok(())
            };
            assert_names(scanned.await, ErrorKind::UnsupportedKey, "`_id` 11");
        }
    }
}

#[tokio::test]
async fn a_bad_filter_is_the_servers_error_and_costs_later_pages_nothing() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let error =
        assert_names(sales.page().filter(doc! { "kota": { "$nope": 1 } }).await, ErrorKind::Driver, "$nope");
    assert!(std::error::Error::source(&error).unwrap().is::<mongodb::error::Error>());
    assert!(sales.page().explain().await.unwrap().command.contains_key("hint"));
}

#[tokio::test]
async fn a_collection_that_does_not_exist_yet_is_empty() {
    let db = database().await;
    let items = pager::<Item>(&db, []).await;
    assert_eq!(walk_ids(|| items.page()).await, [[0; 0]]);
    bookstore::load(items.collection(), column(1..=3)).await;
    assert_eq!(walk_ids(|| items.page().limit(2)).await.concat(), [1, 2, 3]);
}

#[tokio::test]
async fn a_row_whose_keys_are_all_max_key_is_not_lost_at_the_end() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
    #[keyset(prefix("t"), _id)]
    struct Any {
        n: i32,
    }
    let db = database().await;
    let rows =
        pager::<Any>(&db, [doc! { "_id": 1, "t": 1, "n": 1 }, doc! { "_id": Bson::MaxKey, "t": 1, "n": 2 }])
            .await;
    rows.create_indexes().await.unwrap();
    assert_eq!(walk(|| rows.page().filter(doc! { "t": 1 }).limit(1)).await.len(), 2);

    let items = pager::<Item>(&db, column([bson!(1), bson!(2), Bson::MaxKey])).await;
    items.collection().create_index(Unique::index()).await.unwrap();
    assert_eq!(walk_ids(|| items.page_by(Unique).limit(1)).await, [[1], [2], [3]]);
}

#[tokio::test]
async fn a_row_that_does_not_deserialise_is_named_with_its_field() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    raw(&sales).update_one(doc! { "_id": 5 }, doc! { "$set": { "harga_total": "mahal" } }).await.unwrap();
    let error = assert_names(sales.page().await, ErrorKind::Decode, "`_id` 5");
    assert!(error.to_string().contains("field `harga_total`"), "{error}");
}

#[tokio::test]
async fn limits_are_refused_with_their_range() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=30)).await;
    for limit in [0, -1, 1_001, i64::MAX, i64::MIN] {
        assert_invalid(items.page().limit(limit).await, "`limit` must be from 1 to 1000");
    }
    assert_invalid(items.page().limit(u64::MAX).await, "`limit`");
    assert_invalid(items.page().skip_pages(5_001).await, "`skip_pages` must be from 0 to 5000");
    assert_invalid(items.page().skip_pages(-1).await, "`skip_pages`");
    assert_eq!(items.page().await.unwrap().items.len(), 20);
    assert_eq!(items.clone().max_limit(5).page().await.unwrap().items.len(), 5);
    assert_eq!(items.max_limit(u32::MAX).page().limit(1 << 30).await.unwrap().items.len(), 30);
}
