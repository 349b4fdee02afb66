//! Pages where two features meet, and one of them is rare.

use std::assert_matches;

use crate::common::*;

async fn documents(
    db: &Database,
    options: Document,
    rows: impl IntoIterator<Item = Document>,
) -> Pager<Document> {
    let name = ObjectId::new().to_hex();
    db.run_command(doc! { "create": &name }.into_iter().chain(options).collect::<Document>()).await.unwrap();
    bookstore::load(&db.collection::<Document>(&name), rows).await;
    Pager::new(db.collection(&name)).secret(Secret::new([0; 32]))
}

fn clustered() -> Document {
    doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true } }
}

fn collated(sort: Document, collation: Collation) -> DynOrder {
    DynOrder::builder(sort).collation(collation).unique().build().unwrap()
}

fn locale(name: &str) -> Collation {
    Collation::builder().locale(name).build()
}

type Query = PageQuery<'static, Document, DynOrder>;

fn joined(query: Query) -> PageQuery<'static, Item, DynOrder> {
    query.then([doc! { "$set": { "joined": true } }])
}

async fn ids_of(query: Query) -> Vec<i32> {
    query.await.unwrap().items.iter().map(|row| row.get_i32("_id").unwrap()).collect()
}

#[tokio::test]
async fn a_join_keeps_the_rows_and_the_order_of_its_page() {
    let db = database().await;
    let rows = documents(&db, doc! {}, column(["a", "B", "c", "D"])).await;
    let filter = doc! { "$or": [{ "a": { "$gte": "b" } }, { "$jsonSchema": { "required": ["none"] } }] };
    let page = rows.page_by(collated(doc! { "a": 1 }, blind())).filter(filter);
    assert_eq!(ids(&joined(page.clone()).await.unwrap().items), [3]);
    assert_eq!(ids(&joined(page.collate_filter()).await.unwrap().items), [2, 3, 4]);

    let blind = doc! { "collation": { "locale": "en", "strength": 2 } };
    let rows = documents(&db, blind, column(["b", "B", "a", "A"])).await;
    let page = rows.page_by(collated(doc! { "a": 1 }, locale("simple")));
    assert_eq!(ids(&joined(page).await.unwrap().items), [4, 2, 3, 1]);
}

#[tokio::test]
async fn a_projected_join_keeps_its_cursors_in_an_order_without_the_id() {
    #[derive(Deserialize, Fields)]
    struct Letter {
        a: String,
    }
    let db = database().await;
    let rows = documents(&db, doc! {}, column(["a", "b"])).await;
    let query = || rows.page_by(DynOrder::builder(doc! { "a": 1 }).unique().build().unwrap());
    let page = joined(query()).project::<Letter>().await.unwrap();
    assert_eq!((&*page.items[0].a, ids_of(query().after(page.cursor_at(0))).await), ("a", vec![2]));
}

#[tokio::test]
async fn a_join_reads_only_its_page_of_a_clustered_collection() {
    let db = database().await;
    let rows = documents(&db, clustered(), column((0..2_000).map(|n| n * 7_919 % 2_000))).await;
    rows.collection().create_index(Up::index()).await.unwrap();
    let cost = joined(rows.page_by(DynOrder::try_from(Up::sort()).unwrap())).explain().await.unwrap();
    assert!(cost.docs_examined <= 50, "{cost:?}");
}

#[tokio::test]
async fn an_index_that_holds_a_key_and_a_path_inside_it_does_not_bend_the_key() {
    let db = database().await;
    let values = [5.into(), 6.into(), 7.into(), Bson::from(doc! { "x": 1 })];
    let rows =
        documents(&db, doc! {}, (1..).zip(values).map(|(id, c)| doc! { "_id": id, "t": 1, "c": c })).await;
    for sort in [doc! { "c": 1, "_id": 1 }, doc! { "c": 1, "c.x": 1, "_id": 1 }] {
        let mut keys = led_by("t", &sort);
        keys.insert("c.x", 1);
        rows.collection().create_index(IndexModel::builder().keys(keys).build()).await.unwrap();
        let order = DynOrder::builder(sort).prefix(["t"]).build().unwrap();
        let pages = walk_ids(|| joined(rows.page_by(order.clone()).filter(doc! { "t": 1 }).limit(1)));
        assert_eq!(await_with_timeout(pages).await, [[1], [2], [3], [4]]);
    }
}

#[tokio::test]
async fn an_array_around_a_missing_key_is_refused_with_no_index() {
    let db = database().await;
    for odd in [vec![], vec!["s"]] {
        let row = |id| doc! { "_id": id, "c": if id == 5 { Bson::from(&odd) } else { doc! {}.into() } };
        let rows = documents(&db, doc! {}, (1..=9).map(row)).await;
        let order = DynOrder::try_from(doc! { "c.x": 1, "_id": 1 }).unwrap();
        for backward in [false, true] {
            let walk = try_walk(backward, || rows.page_by(order.clone()).limit(2)).await;
            assert_names(walk, ErrorKind::UnsupportedKey, "`_id` 5");
        }
    }
}

#[tokio::test]
async fn a_snapshot_does_not_trust_a_later_unique_index() {
    let db = database().await;
    let rows = documents(&db, doc! {}, column(["a", "bb", "Bb", "c"])).await;
    let order = collated(doc! { "a": 1 }, blind());
    let query = || rows.page_by(order.clone()).snapshot().limit(1);
    let next = query().await.unwrap().next;
    rows.collection().delete_one(doc! { "_id": 3 }).await.unwrap();
    rows.collection().create_index(order.index()).await.unwrap();
    let error = query().after(next).await.unwrap_err();
    // Before 7.0, a new index ends the snapshots before it.
    assert_matches!(error.kind(), ErrorKind::Tie | ErrorKind::Expired, "{error}");
}

#[tokio::test]
async fn a_view_of_a_clustered_collection_keeps_its_order_under_a_natural_hint() {
    let db = database().await;
    let rows = documents(&db, clustered(), (1..=5).map(|id| doc! { "_id": id })).await;
    let view = documents(&db, doc! { "viewOn": rows.collection().name(), "pipeline": [] }, []).await;
    let view = Pager::new(view.collection().clone_with_type::<Item>());
    let order = DynOrder::try_from(doc! { "a": 1, "_id": -1 }).unwrap();
    let query = || view.page_by(order.clone()).hint(Hint::Keys(doc! { "$natural": 1 })).limit(2);
    assert_eq!(walk_ids(query).await.concat(), [5, 4, 3, 2, 1]);
}

#[tokio::test]
async fn an_orders_collation_chooses_no_row_in_rare_filters_or_stages() {
    let db = database().await;
    let row = |(id, name)| doc! { "_id": id, "a": id, "e": [{ "$ref": "r", "$id": name, "k": name }] };
    let rows = documents(&db, doc! {}, (1..).zip(["acme", "ACME"]).map(row)).await;
    let page = || rows.page_by(collated(doc! { "a": 1 }, blind()));
    for test in [doc! { "$comment": "x", "k": "acme" }, doc! { "$alwaysTrue": 1, "k": "acme" }] {
        assert_eq!(ids_of(page().filter(doc! { "e": { "$elemMatch": test } })).await, [1]);
    }
    assert_names(
        page().filter(doc! { "e": { "$elemMatch": { "$id": "acme" } } }).await,
        ErrorKind::Misuse,
        "`$id`",
    );
    assert_kind(page().filter(doc! { "a": { "$eq": "acme", "x": 1 } }).await, ErrorKind::Driver);
    let top = [doc! { "$sort": { "a": 1 } }, doc! { "$limit": 1 }];
    assert_names(page().pipeline(top).await, ErrorKind::Misuse, "`$sort`");
}

#[tokio::test]
async fn a_locales_own_defaults_are_known() {
    let db = database().await;
    for name in ["da", "el", "en", "fa_AF", "fr", "fr_CA", "mt", "th", "vi"] {
        let rows = documents(&db, doc! {}, column(["a", "b"])).await;
        let options = IndexOptions::builder().collation(locale(name)).build();
        let index = IndexModel::builder().keys(doc! { "a": 1 }).options(options).build();
        rows.collection().create_index(index).await.unwrap();
        let (_guard, logs) = capture_logs();
        let cost = rows.page_by(collated(doc! { "a": 1 }, locale(name))).explain().await.unwrap();
        assert!(!logs().contains("no index serves") && !cost.sorted_in_memory, "{name}");
    }
    let strict =
        doc! { "collation": { "locale": "th", "alternate": "non-ignorable", "normalization": false } };
    let rows = documents(&db, strict, column(["a-b", "ab"])).await;
    let page = rows.page_by(collated(doc! { "a": 1 }, locale("th"))).filter(doc! { "a": "ab" });
    assert_kind(page.await, ErrorKind::Misuse);
}

#[tokio::test]
async fn a_page_between_two_cursors_is_flat_where_the_server_chooses() {
    let db = database().await;
    let rows = documents(&db, doc! {}, column((0..3_000).map(|n| n % 3))).await.max_limit(3_000);
    rows.collection().create_index(Up::index()).await.unwrap();
    let query =
        || rows.page_by(DynOrder::try_from(Up::sort()).unwrap()).filter(doc! { "_id": { "$gte": 10 } });
    let all = query().limit(3_000).await.unwrap();
    for depth in [150, 900, 1_800] {
        let cost = query().after(all.cursor_at(depth)).before(all.cursor_at(2_800)).explain().await.unwrap();
        assert!(cost.keys_examined <= 60, "{cost:?}");
    }
}

#[tokio::test]
async fn any_time_limit_is_one() {
    let db = database().await;
    let items = pager::<Item>(&db, column([1])).await;
    let slow = || items.page().filter(doc! { "$where": "sleep(20) || true" });
    assert_kind(slow().max_time(std::time::Duration::from_micros(500)).await, ErrorKind::Driver);
    assert_eq!(slow().max_time(std::time::Duration::MAX).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn a_cursor_outside_a_clustered_collections_filter_reads_nothing() {
    let db = database().await;
    db.create_collection("rows").clustered_index(mongodb::options::ClusteredIndex::default()).await.unwrap();
    let rows = Pager::new(db.collection::<Item>("rows"));
    raw(&rows).insert_many(column(1..=500)).await.unwrap();
    let at = |_id| ItemCursor::of(&Item { _id }).unwrap();
    for filter in [doc! { "_id": 200 }, doc! { "_id": { "$gt": 100 } }] {
        let cost = rows.page().filter(filter).before(at(50)).explain().await.unwrap();
        assert!(cost.docs_examined <= 5, "{cost:?}");
    }
}
