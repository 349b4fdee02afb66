//! Live pages.

use crate::common::*;
use crate::follow::Row;

pub type Updates<O> = futures_util::stream::BoxStream<'static, Result<Update<Row, O>>>;

/// Applies updates until `page` equals `fresh`.
pub async fn catch_up<O>(page: &mut Page<Row, O>, updates: &mut Updates<O>, fresh: &Page<Row, O>) {
    let state = |page: &Page<Row, O>| {
        (page.items.clone(), page.next.clone(), page.previous.clone(), page.total, page.pages_ahead)
    };
    while state(page) != state(fresh) {
        let update = tokio::time::timeout(std::time::Duration::from_mins(1), updates.try_next()).await;
        page.apply(update.unwrap_or_else(|_| panic!("{page:?} stays unlike {fresh:?}")).unwrap().unwrap());
    }
}

#[tokio::test]
async fn each_kind_of_write_gives_its_own_update() {
    let db = database().await;
    let pager = pager::<Row>(&db, column([10, 20, 30, 40])).await;
    let (mut page, mut updates) = pager.page().limit(3).live().await.unwrap();
    let rows = raw(&pager);
    let mut expect = async |steps: &[&str], after: [i32; 3]| {
        for step in steps {
            let update = await_with_timeout(updates.try_next()).await.unwrap().unwrap();
            assert!(format!("{update:?}").starts_with(step), "{update:?} is not {step}");
            page.apply(update);
        }
        assert!(page.items.iter().map(|row| row._id).eq(after));
        assert_eq!(page.cursor_at(1).unwrap().key().unwrap()._id, after[1]);
    };
    rows.update_one(doc! { "_id": 2 }, doc! { "$set": { "b": 1 } }).await.unwrap();
    expect(&["Updated { at: 1"], [1, 2, 3]).await;
    rows.update_one(doc! { "_id": 1 }, doc! { "$set": { "a": 25 } }).await.unwrap();
    expect(&["Moved { from: 0, to: 1"], [2, 1, 3]).await;
    rows.insert_one(doc! { "_id": 5, "a": 1 }).await.unwrap();
    expect(&["Removed { at: 2", "Inserted { at: 0", "Cursors"], [5, 2, 1]).await;
    rows.delete_one(doc! { "_id": 2 }).await.unwrap();
    expect(&["Removed { at: 1", "Inserted { at: 2", "Cursors"], [5, 1, 3]).await;
    rows.drop().await.unwrap();
    assert_kind(await_with_timeout(updates.try_next()).await, ErrorKind::CollectionGone);
    assert_names(
        pager.page().pipeline([doc! { "$unionWith": "other" }]).live().await,
        ErrorKind::Misuse,
        "cannot read another",
    );
    assert_names(pager.page().snapshot().live().await, ErrorKind::Misuse, "remove `snapshot`");
}

#[tokio::test]
async fn a_filter_on_what_a_leading_stage_computes_stays_live() {
    let db = database().await;
    let rows = pager::<Row>(&db, [doc! { "_id": 1, "at": [1, 0] }]).await;
    index(&rows, doc! { "at": "2d" }, IndexOptions::default()).await;
    let stages =
        [doc! { "$geoNear": { "near": [0, 0], "distanceField": "far" } }, doc! { "$set": { "a": 0 } }];
    let (mut page, mut updates) =
        rows.page().filter(doc! { "far": { "$lt": 5 } }).pipeline(stages).live().await.unwrap();
    raw(&rows).insert_one(doc! { "_id": 2, "at": [2, 0] }).await.unwrap();
    page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
    assert_eq!(page.items.len(), 2);

    let hidden_join = doc! { "$facet": { "all": [{ "$unionWith": "other" }] } };
    assert_kind(rows.page().pipeline([hidden_join]).live().await, ErrorKind::Misuse);
}

#[tokio::test]
async fn rows_that_share_an_id_stay_live() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([vec![1, 5], vec![3]])).await;
    let query = || rows.page().pipeline([doc! { "$unwind": "$a" }]);
    let (mut page, mut updates) = query().live().await.unwrap();
    for values in [vec![5, 7, 2], vec![7], vec![4, 0, 7], vec![]] {
        raw(&rows).update_one(doc! { "_id": 1 }, doc! { "$set": { "a": values } }).await.unwrap();
        catch_up(&mut page, &mut updates, &query().await.unwrap()).await;
    }
}

#[tokio::test]
async fn a_query_can_be_opened_again_after_its_runtime_has_shut_down() {
    let db = database().await;
    let rows = pager::<Penjualan>(&db, generated(3)).await;
    let _keeps_the_stream = rows.page().live().await.unwrap();
    let query = rows.page().limit(2);
    let elsewhere = query.clone();
    let open = move || tokio::runtime::Runtime::new().unwrap().block_on(elsewhere.live()).unwrap();
    let _held = tokio::task::spawn_blocking(open).await.unwrap();
    raw(&rows).delete_many(doc! { "_id": { "$gt": 1 } }).await.unwrap();
    assert_eq!(query.live().await.unwrap().0.items.len(), 1);
}
