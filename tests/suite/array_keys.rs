//! A row whose key is an array has no one place in an index. Each page is right, or an error that names that row.

use mongodb::bson::bson;

use crate::common::*;

const ROWS: i32 = 240;

/// The `_id` of the row with the array. It sorts among the others, which are even.
const ODD: i32 = 181;

/// The fewest pages that must succeed in one `check`. Under any sort, more than this many read only keys on one side of
/// all the array's elements.
const MIN_SUCCESS_COUNT: usize = 15;

/// A third of the keys are null or missing, a third are numbers, and a third are dates. `a` has few values.
fn row(n: i32) -> Document {
    let key = match n % 3 {
        0 => Bson::Null,
        1 => n.into(),
        _ => DateTime::from_millis(n.into()).into(),
    };
    let c = if n % 6 == 0 {
        doc! {}
    } else {
        doc! { "x": key }
    };
    doc! { "_id": 2 * n, "g": n % 2, "a": n / 120, "c": c }
}

/// Reads a page and a jump in each direction from every sixth row, with the odd row `c` in the collection.
async fn check(db: &Database, sort: &Document, c: &Bson, filter: &Document, is_indexed: bool) {
    let items = pager::<Item>(db, (0..ROWS).map(row)).await;
    if is_indexed {
        let keys = if filter.is_empty() { sort.clone() } else { led_by("g", sort) };
        index(&items, keys, IndexOptions::default()).await;
    }
    let order = DynOrder::try_from(sort.clone()).unwrap();
    let query = || items.page_by(order.clone()).filter(filter.clone());
    let all = query().limit(ROWS).await.unwrap();
    raw(&items).insert_one(doc! { "_id": ODD, "g": 1, "a": 0, "c": c }).await.unwrap();
    let expected = sorted(&items, filter.clone(), sort.clone()).await;

    // The array row has `a` 0. Under a sort that starts with `a`, it cannot affect a page among the rows with `a` 1.
    let unaffected_start = if sort.contains_key("a") { expected.len() - 120 } else { expected.len() };
    let mut success_count = 0;
    for (item, cursor) in all.edges().step_by(6) {
        let at = expected.iter().position(|id| *id == item._id).unwrap();
        let (before, after) = (&expected[..at], &expected[at + 1..]);
        for skip in [0, 3] {
            let case = format!("{sort} {c} {filter} {is_indexed} {at} {skip}");
            let page = || query().limit(8).skip_pages(skip);
            let ahead = after.chunks(8).nth(skip).unwrap_or_default();
            let has_succeeded = check_page(page().after(cursor.clone()).await, ahead, None, &case);
            assert!(has_succeeded || at < unaffected_start, "an unaffected next page failed: {case}");
            success_count += usize::from(has_succeeded);

            let behind = before.rchunks(8).nth(skip).unwrap_or_default();
            let has_succeeded = check_page(page().before(cursor.clone()).await, behind, None, &case);
            // A page reads one row past its end.
            let may_be_affected = at <= unaffected_start + 8 * (skip + 1);
            assert!(has_succeeded || may_be_affected, "an unaffected previous page failed: {case}");
            success_count += usize::from(has_succeeded);

            if skip == 0 {
                check_page(page().after(cursor.clone()).with_offset().await, ahead, Some(at + 1), &case);
            }
        }
    }
    let case = format!("{sort} {c} {filter} {is_indexed}");
    // Under an `$or` the server tests the range on the documents, and there an empty `c` passes every next page's filter.
    let is_on_every_page = *c == bson!([]) && filter.contains_key("$or") && !sort.contains_key("a");
    assert!(
        success_count >= MIN_SUCCESS_COUNT || is_on_every_page,
        "only {success_count} of 160 pages succeeded: {case}"
    );
    let far = expected.rchunks(8).nth(15).unwrap();
    check_page(query().limit(8).last().skip_pages(15).await, far, None, &case);
}

/// Asserts that `page` has `rows` and `offset`, or is the error that names the array row. Returns whether it succeeded.
fn check_page(page: Result<Page<Item, DynOrder>>, rows: &[i32], offset: Option<usize>, case: &str) -> bool {
    let Ok(page) = page else {
        assert_names(page, ErrorKind::UnsupportedKey, &format!("`_id` {ODD}"));
        return false;
    };
    assert_eq!((&ids(&page.items)[..], page.offset), (rows, offset.map(|rows| rows as u64)), "{case}");
    true
}

/// For a page that reaches the array row, and so may always fail: it must succeed once that row is deleted.
async fn check_pages_with_and_without_array(
    items: &Pager<Item>,
    pages: &[(PageQuery<'static, Item, DynOrder>, &[i32])],
    case: &str,
) {
    for (query, expected) in pages {
        check_page(query.clone().await, expected, None, case);
    }
    raw(items).delete_one(doc! { "_id": ODD }).await.unwrap();
    for (query, expected) in pages {
        let expected: Vec<_> = expected.iter().copied().filter(|id| *id != ODD).collect();
        assert_eq!(ids(&query.clone().await.unwrap().items), expected, "without the array row: {case}");
    }
}

async fn check_all(c: Bson) {
    let db = database().await;
    let sorts =
        [doc! { "c.x": 1, "_id": 1 }, doc! { "c.x": -1, "_id": 1 }, doc! { "a": 1, "c.x": 1, "_id": 1 }];
    let among = doc! { "g": { "$in": [0, 1] } };
    let either = doc! { "$or": [{ "g": 0 }, { "g": { "$gt": 0 } }] };
    for sort in &sorts {
        for (filter, is_indexed) in [(&doc! {}, true), (&among, true), (&either, true), (&doc! {}, false)] {
            check(&db, sort, &c, filter, is_indexed).await;
        }
    }
}

#[tokio::test]
async fn an_array_with_elements_on_both_sides_of_a_cursor_is_neither_lost_nor_counted_twice() {
    check_all(bson!({ "x": [11, 101] })).await;
    check_all(bson!([{ "x": 101 }, {}])).await;
}

#[tokio::test]
async fn an_array_that_sorts_among_the_nulls_of_a_nested_key_is_not_passed_over() {
    check_all(bson!([])).await;
}

#[tokio::test]
async fn an_array_of_arrays_is_not_passed_over_between_two_types() {
    check_all(bson!({ "x": [[1]] })).await;
}

#[tokio::test]
async fn the_search_for_arrays_examines_no_key_where_there_are_none() {
    let db = database().await;
    let items = pager::<Item>(&db, (0..3_000).map(row)).await;
    let order = DynOrder::builder(doc! { "c.x": 1, "_id": 1 }).prefix(["g"]).build().unwrap();
    items.collection().create_index(order.index()).await.unwrap();
    let index_keys = order.index().keys;
    let among_nulls = items.page_by(order).filter(doc! { "g": 0 });
    let cursor = among_nulls.clone().await.unwrap().next;
    // The user's own hint rules out a seek, which needs no such search.
    let cost = among_nulls.after(cursor).hint(Hint::Keys(index_keys)).explain().await.unwrap();
    assert!(cost.commands.len() == 2 && cost.keys_examined <= 30, "{cost:?}");
}

#[tokio::test]
async fn a_page_back_refuses_an_array_in_a_field_whose_type_cannot_hold_one() {
    let db = database().await;
    let cities = doc! { "kota": { "$in": ["Bandung", "Jakarta"] } };
    let dates = [DateTime::MIN, DateTime::MAX];
    let cases = [
        (PenjualanSort::Default, "kategori", bson!(["", "~"])),
        (PenjualanSort::PerKota, "waktu", bson!(&dates[..])),
        (PenjualanSort::PerKota, "waktu", bson!([DateTime::MIN, Bson::MaxKey])),
    ];
    for (order, key, array) in cases {
        let sales = sales(&db, generated(2_000)).await;
        let query = || sales.page_by(order).filter(cities.clone()).limit(60);
        let second = query().skip_pages(1).await.unwrap().previous;
        let fifth = query().skip_pages(4).await.unwrap().previous;
        // Its place is before all the others, and in a read that goes back it sorts before any cursor.
        let mut odd = bookstore::generated(9_999);
        odd.extend(doc! { "kota": "Bandung", key: array });
        raw(&sales).insert_one(odd).await.unwrap();
        assert_names(query().before(second).await, ErrorKind::UnsupportedKey, "`_id` 9999");
        assert_names(query().before(fifth).skip_pages(3).await, ErrorKind::UnsupportedKey, "`_id` 9999");
    }
}

#[tokio::test]
async fn a_page_back_from_a_date_needs_no_search_for_arrays() {
    let db = database().await;
    let sales = sales(&db, generated(500)).await;
    let query = sales.page_by(PerKota).filter(doc! { "kota": { "$in": ["Bandung", "Jakarta"] } });
    let cursor = query.clone().await.unwrap().next;
    let cost = query.limit(2).before(cursor).explain().await.unwrap();
    assert_eq!(cost.commands.len(), 1, "{cost:?}");
}

#[tokio::test]
async fn an_array_whose_place_is_outside_the_filters_own_bounds_is_not_passed_over() {
    let db = database().await;
    let filters = [doc! { "$gte": 3 }, doc! { "$gte": 3, "$lte": 8 }, doc! { "$eq": 9 }, doc! { "$lt": 10 }];
    for filter in filters.map(|test| doc! { "a": test }) {
        let items = pager::<Item>(&db, column([2, 5, 6, 7, 9, 9, 9, 12])).await;
        raw(&items).create_index(Up::index()).await.unwrap();
        let order = DynOrder::try_from(Up::sort()).unwrap();
        let query = || items.page_by(order.clone()).filter(filter.clone());
        let rows = query().await.unwrap();
        let start = items.page_by(order.clone()).await.unwrap().cursor_at(0);
        let array = if filter == doc! { "a": { "$lt": 10 } } { bson!([null, 9]) } else { bson!([2.5, 9]) };
        raw(&items).insert_one(doc! { "_id": ODD, "a": array }).await.unwrap();
        let expected = sorted(&items, filter.clone(), Up::sort()).await;
        let mut pages = Vec::new();
        for (item, cursor) in rows.edges() {
            let before = &expected[..expected.iter().position(|id| *id == item._id).unwrap()];
            pages.push((query().before(cursor), before));
        }
        if expected[0] == ODD && ids(&rows.items)[0] != 1 {
            pages.push((query().after(start), &expected));
        }
        check_pages_with_and_without_array(&items, &pages, &filter.to_string()).await;
    }
}

#[tokio::test]
async fn an_array_is_not_missed_where_it_is_the_only_row_before_a_page() {
    let db = database().await;
    for is_indexed in [false, true] {
        let items = pager::<Item>(&db, [doc! { "_id": ODD, "a": [1, 9] }, doc! { "_id": 2, "a": 5 }]).await;
        if is_indexed {
            raw(&items).create_index(Up::index()).await.unwrap();
        }
        let at = |_id, a: i32| UpCursor::from_key(UpKey { a: a.into(), _id }).unwrap();
        let query = || items.page_by(Up);
        let pages =
            [query().seek([10]), query().seek([5]), query().starting_at(at(2, 5)), query().after(at(7, 4))];
        for page in pages.clone() {
            match page.await {
                Ok(page) => assert!(page.previous.is_some(), "{is_indexed} {page:?}"),
                error => _ = assert_names(error, ErrorKind::UnsupportedKey, &format!("`_id` {ODD}")),
            }
        }
        // Each page may fail above, but must succeed without the array row. Then only row 2 can precede it.
        raw(&items).delete_one(doc! { "_id": ODD }).await.unwrap();
        for (page, expected) in pages.into_iter().zip([&[][..], &[2], &[2], &[2]]) {
            let page = page.await.unwrap();
            assert_eq!(ids(&page.items), expected, "{is_indexed}");
            assert_eq!(page.previous.is_some(), expected.is_empty(), "{is_indexed} {page:?}");
        }
    }
}

#[tokio::test]
async fn an_array_is_not_missed_before_a_cursor_that_the_filter_leaves_out() {
    let db = database().await;
    let items = pager::<Item>(&db, [doc! { "_id": ODD, "a": [1, 9] }, doc! { "_id": 2, "a": 2 }]).await;
    raw(&items).create_index(Up::index()).await.unwrap();
    let query = items.page_by(DynOrder::try_from(Up::sort()).unwrap());
    let cursor = query.clone().filter(doc! { "_id": 2 }).await.unwrap().cursor_at(0);
    let page = query.filter(doc! { "a": { "$gte": 3 } }).before(cursor);
    check_pages_with_and_without_array(&items, &[(page, &[ODD])], "before row 2").await;
}
