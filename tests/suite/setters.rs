//! A query is plain data, and no setter silently undoes another.

use crate::common::*;
use crate::scan::scanned;

fn at(_id: i32) -> ItemCursor {
    ItemCursor::of(&Item { _id }).unwrap()
}

#[tokio::test]
async fn bounds_only_narrow() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=9)).await;
    let queries = [
        items.page().after(at(3)).after(None::<&str>).before(at(7)).before(""),
        items.page().after(at(3)).after(at(1)).before(at(7)).before(at(8)),
        items.page().after(at(1)).after(at(3)).before(at(8)).before(at(7)),
    ];
    for query in queries {
        let page = query.await.unwrap();
        assert_eq!((ids(&page.items), page.previous.is_some()), (vec![4, 5, 6], true));
    }
    let many = (4..1_000).fold(items.page(), |query, id| query.filter(doc! { "_id": { "$ne": id } }));
    assert_eq!(ids(&many.await.unwrap().items), [1, 2, 3]);
    assert_eq!(scanned(items.scan().after(at(7)).after(None::<&str>).after(at(2))).await, [8, 9]);
    let second_half = items.scan().split(2).await.unwrap().remove(1);
    assert_eq!(scanned(items.scan().part(second_half).after(at(1))).await, [5, 6, 7, 8, 9]);
}

#[tokio::test]
async fn a_second_starting_point_is_an_error() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=9)).await;
    let with_cursor = PageRequest::default().with_cursor(at(1).to_string());
    let last = PageRequest::default().with_last(true);
    let around = || items.page().limit(3).around(at(5));
    assert_invalid(around().request(with_cursor).await, "`around` and `cursor` are mutually exclusive");
    assert_invalid(around().request(last).await, "`around` and `last` are mutually exclusive");
    assert_invalid(
        items.page().last().starting_at(at(2)).await,
        "`last` and `starting_at` are mutually exclusive",
    );
    assert_invalid(items.page().cursor(at(1)).cursor(at(2)).await, "are mutually exclusive");
    assert_eq!(
        ids(&around().request(PageRequest::default()).cursor(None::<&str>).await.unwrap().items),
        [4, 5, 6]
    );

    let blank = PageRequest::default().with_cursor("").with_last(true);
    assert_eq!(ids(&items.page().limit(1).request(blank).await.unwrap().items), [9]);

    let [first, second] = items.scan().split(2).await.unwrap().try_into().unwrap();
    assert_kind(items.scan().part(first).part(second).rows().await, ErrorKind::Misuse);
    let saved = items.follow().await.unwrap().try_next().await.unwrap().unwrap().checkpoint;
    assert_kind(items.follow().resume(saved.clone()).resume(saved.clone()).await, ErrorKind::Misuse);
    raw(&items).insert_one(doc! { "_id": 10 }).await.unwrap();
    let mut resumed = items.follow().resume(saved).resume(None).await.unwrap();
    assert_eq!(await_with_timeout(resumed.try_next()).await.unwrap().unwrap().changes.len(), 1);
}

#[tokio::test]
async fn a_projection_holds_through_a_join() {
    #[derive(Deserialize, Fields)]
    #[expect(dead_code, reason = "only its fields matter")]
    struct Card {
        a: i32,
    }
    let db = database().await;
    let items = pager::<Item>(&db, [doc! { "_id": 1, "a": 2, "b": 3, "private": 4 }]).await;
    let stages = || [doc! { "$set": { "c": "$a" } }];
    let page = items.page_by(Up).project::<Card>().then::<Document>(stages()).await.unwrap();
    assert_eq!(page.items, [doc! { "_id": 1, "a": 2, "c": 2 }]);
    assert!(page.cursor_at(0).is_some());
    assert_names(
        items.page_by(UpUp).project::<Card>().then::<Document>(stages()).await,
        ErrorKind::Misuse,
        "hides `b`",
    );
}

#[tokio::test]
async fn a_query_can_be_cloned_and_printed_even_in_a_session() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=9)).await;
    let mut session = db.client().start_session().await.unwrap();
    let mut query = items.page().filter(doc! { "a": { "$gt": 2 } }).limit(2);
    assert!(
        format!("{query:?}").contains("$gt") && format!("{:?}", items.scan().batch_size(77)).contains("77")
    );
    query = query.session(&mut session);
    let (first, last) = tokio::join!(query.clone(), query.last());
    assert_eq!((ids(&first.unwrap().items), ids(&last.unwrap().items)), (vec![3, 4], vec![8, 9]));
    session.start_transaction().await.unwrap();
}

#[tokio::test]
async fn cursor_at_gives_no_other_rows_cursor_once_items_are_removed() {
    let db = database().await;
    let mut page = pager::<Item>(&db, column(1..=3)).await.page().await.unwrap();
    assert_eq!(page.cursor_at(0), Some(at(1)));
    page.items.retain(|item| item._id != 1);
    assert_eq!(page.cursor_at(0), None);
}

#[test]
fn a_struct_gives_no_cursor_where_a_key_holds_its_serde_default() {
    #[derive(Clone, Copy, Default, Serialize, Deserialize, Fields)]
    struct Size {
        width: i32,
    }
    #[derive(Clone, Copy, Serialize, Deserialize, Keyset)]
    #[keyset(stock, _id)]
    #[keyset(name = Sold, sold, _id)]
    #[keyset(name = Wide, size.width, _id)]
    #[keyset(name = Rated, rating, _id)]
    struct Book {
        _id: i32,
        #[serde(default)]
        stock: i32,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        sold: bool,
        #[serde(default)]
        size: Size,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rating: Option<i32>,
    }
    let defaults = Book { _id: 0, stock: 0, sold: false, size: Size::default(), rating: None };
    let error = assert_names(BookCursor::of(&defaults), ErrorKind::Misuse, "`stock` holds its serde default");
    assert!(error.to_string().contains("`Page::cursor_at`"));
    assert_names(SoldCursor::of(&defaults), ErrorKind::Misuse, "`sold`");
    assert_names(WideCursor::of(&defaults), ErrorKind::Misuse, "`size.width`");
    assert_eq!(RatedCursor::of(&defaults).unwrap().key().unwrap().rating, None);

    let set = Book { stock: 1, sold: true, size: Size { width: 2 }, rating: Some(0), ..defaults };
    assert!(BookCursor::of(&set).is_ok() && SoldCursor::of(&set).is_ok());
    assert!(WideCursor::of(&set).is_ok() && RatedCursor::of(&set).is_ok());
}
