//! Queries for which a wrong plan reads far more than a hand-written query. Each test checks the rows, and limits
//! the keys and documents examined to about twice those of the hand-written query.

use mongodb::bson::bson;

use crate::common::*;
use crate::profiler::Profiler;
use crate::scan::scanned;

const ROW_COUNT: i32 = 4_000;
const PAGE_SIZE: usize = 20;

/// The limit on the examined count, where the hand-written query examines `hand_written_count`.
fn get_cost_limit(hand_written_count: usize) -> i32 {
    i32::try_from(2 * hand_written_count + 10).unwrap()
}

async fn create_plain_indexes(items: &Pager<Item>, patterns: impl IntoIterator<Item = Document>) {
    for keys in patterns {
        index(items, keys, IndexOptions::default()).await;
    }
}

async fn get_cursor(items: &Pager<Item>, order: &DynOrder, id: i32) -> Cursor<DynOrder> {
    items.page_by(order.clone()).filter(doc! { "_id": id }).await.unwrap().cursor_at(0).unwrap()
}

/// Checks the rows of the first and last pages, and of the pages on both sides of cursors at three depths.
/// Returns a description of each page that examines more than `cost_limit`.
async fn find_costly_pages(
    items: &Pager<Item>,
    order: &DynOrder,
    filter: &Document,
    expected: &[i32],
    cost_limit: i32,
) -> Vec<String> {
    let build_query = || items.page_by(order.clone()).filter(filter.clone());
    let row_count = expected.len();
    let mut cases = vec![
        ("first page".to_owned(), build_query(), 0),
        ("last page".to_owned(), build_query().last(), row_count - PAGE_SIZE),
    ];
    for offset in [row_count / 10, row_count / 2, row_count * 9 / 10] {
        let cursor = get_cursor(items, order, expected[offset]).await;
        cases.push((format!("after offset {offset}"), build_query().after(cursor.clone()), offset + 1));
        cases.push((format!("before offset {offset}"), build_query().before(cursor), offset - PAGE_SIZE));
    }
    let profiler = Profiler::start(items.collection()).await;
    let mut failures = Vec::new();
    for (case, query, start) in cases {
        let (page, cost) = profiler.measure_cost(query).await;
        assert_eq!(ids(&page.unwrap().items), expected[start..start + PAGE_SIZE], "{case} where {filter}");
        if cost.examined_count > cost_limit {
            failures.push(format!("{case} where {filter}: limit {cost_limit}, examined {cost}"));
        }
    }
    failures
}

#[track_caller]
fn assert_no_failures(failures: &[String]) {
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

/// Checks the pages of `filter` by an integer and by a date. Each of `indexed_paths` leads an index on the order's
/// keys, and the order has no index of its own.
async fn check_message_pages(filter: Document, indexed_paths: &[&str], hand_written_count: usize) {
    let db = database().await;
    let build_row = |id: i32| {
        let mut row = doc! { "_id": id, "sender": 5 + id % 4, "recipient": 5 + id % 5 };
        row.extend(doc! { "sequence": id / 2, "sent_at": DateTime::from_millis((id / 2).into()) });
        if id % 4 == 0 {
            row.insert("deleted_at", DateTime::from_millis(id.into()));
        }
        row
    };
    let mut failures = Vec::new();
    for sort in [doc! { "sequence": 1, "_id": 1 }, doc! { "sent_at": -1, "_id": -1 }] {
        let items = pager::<Item>(&db, (0..ROW_COUNT).map(build_row)).await;
        create_plain_indexes(&items, indexed_paths.iter().map(|path| led_by(path, &sort))).await;
        let expected = sorted(&items, filter.clone(), sort.clone()).await;
        let order = DynOrder::try_from(sort).unwrap();
        let cost_limit = get_cost_limit(hand_written_count);
        failures.extend(find_costly_pages(&items, &order, &filter, &expected, cost_limit).await);
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn previous_page_cost_is_constant_with_an_index_for_each_or_branch() {
    let filter = doc! { "$or": [{ "sender": 7 }, { "recipient": 7 }] };
    check_message_pages(filter, &["sender", "recipient"], 23).await;
}

#[tokio::test]
async fn previous_page_cost_is_constant_with_an_indexed_exists_false() {
    check_message_pages(doc! { "deleted_at": { "$exists": false } }, &["deleted_at"], 22).await;
}

/// Checks that `order` on `a` costs as little under `$or` as under `$in`. `get_sort_key` gives the order of an `a`.
async fn check_or_on_prefix(order: DynOrderBuilder, get_sort_key: fn(Option<i32>) -> i32) {
    let db = database().await;
    let get_value = |id: i32| if id % 7 < 2 { None } else { Some(id % 5) };
    let rows = (0..ROW_COUNT).map(|id| doc! { "_id": id, "owner": id % 4, "a": get_value(id) });
    let items = pager::<Item>(&db, rows).await;
    let order = order.prefix(["owner"]).build().unwrap();
    items.collection().create_index(order.index()).await.unwrap();
    let mut expected: Vec<_> = (0..ROW_COUNT).filter(|id| matches!(id % 4, 1 | 2)).collect();
    expected.sort_by_key(|id| get_sort_key(get_value(*id)));
    let mut failures = Vec::new();
    for filter in [doc! { "owner": { "$in": [1, 2] } }, doc! { "$or": [{ "owner": 1 }, { "owner": 2 }] }] {
        failures.extend(find_costly_pages(&items, &order, &filter, &expected, get_cost_limit(24)).await);
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn nulls_last_uses_the_index_under_or() {
    let order = DynOrder::builder(Up::sort()).nulls_last("a");
    check_or_on_prefix(order, |value| value.unwrap_or(i32::MAX)).await;
}

#[tokio::test]
async fn rank_uses_the_index_under_or() {
    let get_sort_key = |value| match value {
        Some(3) => -3,
        Some(1) => -2,
        None => -1,
        Some(unlisted) => unlisted,
    };
    check_or_on_prefix(DynOrder::builder(Up::sort()).rank("a", [3, 1]), get_sort_key).await;
}

#[tokio::test]
async fn total_uses_an_uncollated_index_under_a_collated_order() {
    let db = database().await;
    let build_row = |id: i32| {
        let name = format!("{}{id:04}", if id % 3 == 0 { "N" } else { "n" });
        doc! { "_id": id, "a": name, "brand": format!("b{}", id % 50) }
    };
    let items = pager::<Item>(&db, (0..ROW_COUNT).map(build_row)).await;
    items.collection().create_index(Blind::index()).await.unwrap();
    create_plain_indexes(&items, [doc! { "brand": 1 }]).await;
    let expected: Vec<_> = (2..ROW_COUNT).step_by(50).collect();

    let profiler = Profiler::start(items.collection()).await;
    let query = items.page_by(Blind).filter(doc! { "brand": "b2" });
    query.clone().await.unwrap();
    let (_, page_cost) = profiler.measure_cost(query.clone()).await;
    let (page, cost) = profiler.measure_cost(query.with_total()).await;
    let page = page.unwrap();
    assert_eq!(ids(&page.items), expected[..PAGE_SIZE]);
    assert_eq!(page.total, Some(expected.len() as u64));
    let cost_limit = page_cost.examined_count + get_cost_limit(expected.len());
    assert!(
        cost.examined_count <= cost_limit,
        "limit {cost_limit}, examined {cost}; page alone: {page_cost}"
    );
}

#[tokio::test]
async fn scan_uses_the_index_of_a_selective_filter() {
    let db = database().await;
    let sort = doc! { "brand": 1, "price": -1, "_id": -1 };
    let build_row = |id: i32| {
        doc! { "_id": id, "brand": format!("b{}", id % 311), "price": id * 37 % 1_009, "stock": id % 100 }
    };
    let items = pager::<Item>(&db, (0..ROW_COUNT).map(build_row)).await;
    // No index has both columns, so the hand-written query reads the filter's index and sorts once.
    let brand_index = DynOrder::try_from(doc! { "brand": 1, "_id": 1 }).unwrap().index();
    items.collection().create_index(brand_index).await.unwrap();
    create_plain_indexes(&items, [doc! { "stock": 1 }]).await;
    let profiler = Profiler::start(items.collection()).await;
    let mut failures = Vec::new();
    // The server prefers the index on `brand` for a command whose limit is small beside the number of matches.
    for (stock_limit, batch_size) in [(1, 2_000), (5, 2_000), (12, 20), (25, 200), (25, 2_000)] {
        let filter = doc! { "stock": { "$lt": stock_limit } };
        let expected = sorted(&items, filter.clone(), sort.clone()).await;
        let scan = items.scan_by(DynOrder::try_from(sort.clone()).unwrap()).filter(filter.clone());
        let (scanned_ids, cost) = profiler.measure_cost(scanned(scan.batch_size(batch_size))).await;
        let case = format!("batch size {batch_size} where {filter}");
        assert_eq!(scanned_ids, expected, "{case}");
        let cost_limit = get_cost_limit(expected.len());
        if cost.examined_count > cost_limit {
            failures.push(format!("{case}: limit {cost_limit}, examined {cost}"));
        }
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn feed_copy_cost_is_linear_with_an_unfiltered_prefix() {
    let db = database().await;
    let rows = (0..3_000).map(|id| doc! { "_id": id, "owner": id % 30, "a": id * 37 % 1_009 });
    let items = pager::<Item>(&db, rows).await;
    let order = DynOrder::builder(Up::sort()).prefix(["owner"]).build().unwrap();
    items.collection().create_index(order.index()).await.unwrap();
    let expected = sorted(&items, doc! {}, Up::sort()).await;

    let profiler = Profiler::start(items.collection()).await;
    let (rows, cost) = profiler.measure_cost(read_feed_copy(items.follow_by(order).batch_size(200))).await;
    assert_eq!(ids(&rows.unwrap()), expected);
    let cost_limit = get_cost_limit(expected.len());
    assert!(cost.examined_count <= cost_limit, "limit {cost_limit}, examined {cost}");
}

#[tokio::test]
async fn deep_page_under_in_costs_the_same_in_a_session_or_snapshot() {
    let db = database().await;
    let mut session = db.client().start_session().await.unwrap();
    let order = DynOrder::builder(Up::sort()).prefix(["owner"]).build().unwrap();
    let filter = doc! { "owner": { "$in": [1, 2] } };
    let mut failures = Vec::new();
    let other_index = IndexModel::builder().keys(order.index().keys).build();
    for (index_name, order_index) in [("generated", order.index()), ("default", other_index)] {
        // The first 50 pages tie in `a`.
        let rows = (0..ROW_COUNT).map(|id| doc! { "_id": id, "owner": id % 4, "a": id / 2_000 });
        let items = pager::<Item>(&db, rows).await;
        items.collection().create_index(order_index).await.unwrap();
        let expected = sorted(&items, filter.clone(), Up::sort()).await;
        let profiler = Profiler::start(items.collection()).await;
        for mode in ["default", "session", "snapshot"] {
            let mut query = items.page_by(order.clone()).filter(filter.clone());
            if mode == "snapshot" {
                query = query.snapshot();
            }
            let page_46 = query.clone().after(query.skip_pages(44).await.unwrap().next);
            let (page, cost) = if mode == "session" {
                profiler.measure_cost(page_46.session(&mut session)).await
            } else {
                profiler.measure_cost(page_46).await
            };
            let case = format!("{mode} mode, {index_name} index name");
            assert_eq!(ids(&page.unwrap().items), expected[900..920], "{case}");
            let cost_limit = get_cost_limit(31);
            if cost.examined_count > cost_limit {
                failures.push(format!("{case}: limit {cost_limit}, examined {cost}"));
            }
        }
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn array_key_that_matches_an_equality_filter_is_sorted_first_or_rejected() {
    let db = database().await;
    let build_row =
        |id: i32| doc! { "_id": id, "a": if id == 8 { bson!([1, 5]) } else { bson!(5) }, "b": id };
    let items = pager::<Item>(&db, (1..=12).map(build_row)).await;
    create_plain_indexes(&items, [doc! { "b": 1, "_id": 1 }]).await;
    let (order, filter) = (DynOrder::try_from(UpUp::sort()).unwrap(), doc! { "a": 5 });
    assert_eq!(sorted(&items, filter.clone(), UpUp::sort()).await, [8, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12]);

    let build_query = || items.page_by(order.clone()).filter(filter.clone()).limit(3);
    let cursor = get_cursor(&items, &order, 3).await;
    let cases = [
        ("first page", build_query(), [8, 1, 2]),
        ("second page", build_query().skip_pages(1), [3, 4, 5]),
        ("before row 3", build_query().before(cursor), [8, 1, 2]),
        ("after row 6", build_query().after(get_cursor(&items, &order, 6).await), [7, 9, 10]),
    ];
    let mut failures = Vec::new();
    for (case, query, expected) in cases {
        match query.await {
            Ok(page) if ids(&page.items) == expected => {}
            Ok(page) => failures.push(format!("{case}: expected {expected:?}, got {:?}", ids(&page.items))),
            error => _ = assert_names(error, ErrorKind::UnsupportedKey, "`_id` 8"),
        }
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn positional_key_uses_its_index() {
    let db = database().await;
    let build_row = |id: i32| {
        let names = [id * 37 % 1_009, id % 13].map(|number| doc! { "name": format!("n{number:04}") });
        doc! { "_id": id, "authors": &names[..] }
    };
    let items = pager::<Item>(&db, (0..ROW_COUNT).map(build_row)).await;
    let sort = doc! { "authors.0.name": 1, "_id": 1 };
    let order = DynOrder::try_from(sort.clone()).unwrap();
    items.collection().create_index(order.index()).await.unwrap();
    let expected = sorted(&items, doc! {}, sort).await;
    assert_no_failures(&find_costly_pages(&items, &order, &doc! {}, &expected, get_cost_limit(21)).await);
}

const BOOK_COUNT: i32 = 40;

/// A row whose `authors` is missing, empty, or has up to three elements, of which some have no `name`.
fn build_book(id: i32) -> Document {
    let build_author = |index: i32| doc! { "name": format!("n{}", (id * 3 + index * 2) % 7) };
    let authors = match id % 10 {
        0 => return doc! { "_id": id, "title": format!("t{id}") },
        1 => vec![],
        2 => vec![doc! {}, build_author(1)],
        3 => vec![doc! { "name": null }, doc! {}],
        4 | 5 => vec![build_author(0)],
        6 | 7 => (0..2).map(build_author).collect(),
        _ => (0..3).map(build_author).collect(),
    };
    doc! { "_id": id, "title": format!("t{id}"), "authors": authors }
}

fn get_author_name(id: i32, author_index: usize) -> Option<String> {
    let book = build_book(id);
    let author = book.get_array("authors").ok()?.get(author_index)?.as_document()?;
    Some(author.get_str("name").ok()?.to_owned())
}

struct PositionalCase {
    description: String,
    items: Pager<Item>,
    order: DynOrder,
    expected: Vec<i32>,
}

impl PositionalCase {
    fn build_query(&self) -> PageQuery<'static, Item, DynOrder> {
        self.items.page_by(self.order.clone()).limit(3)
    }
}

/// The orders on the first and the second author's name, ascending and descending, with and without their index.
async fn create_positional_cases(db: &Database, has_nulls_last: bool) -> Vec<PositionalCase> {
    let mut cases = Vec::new();
    for (author_index, direction) in [(0, 1), (0, -1), (1, 1), (1, -1)] {
        let path = format!("authors.{author_index}.name");
        let sort = doc! { &path: direction, "_id": direction };
        let mut expected: Vec<_> = (0..BOOK_COUNT).collect();
        expected.sort_by_key(|id| get_author_name(*id, author_index));
        if direction == -1 {
            expected.reverse();
        }
        let mut order = DynOrder::builder(sort.clone());
        let server_order = expected.clone();
        if has_nulls_last {
            order = order.nulls_last(&path);
            expected.sort_by_key(|id| get_author_name(*id, author_index).is_none());
        }
        let order = order.build().unwrap();
        for is_indexed in [false, true] {
            let items = pager::<Item>(db, (0..BOOK_COUNT).map(build_book)).await.secret(Secret::new([1; 32]));
            assert_eq!(
                sorted(&items, doc! {}, sort.clone()).await,
                server_order,
                "the server's sort by {sort}"
            );
            if is_indexed {
                items.collection().create_index(order.index()).await.unwrap();
            }
            let description = format!("{sort}, is_indexed: {is_indexed}");
            cases.push(PositionalCase {
                description,
                items,
                order: order.clone(),
                expected: expected.clone(),
            });
        }
    }
    cases
}

#[tokio::test]
async fn positional_key_pages_equal_the_sorted_read() {
    let db = database().await;
    for case in create_positional_cases(&db, false).await {
        assert_eq!(walk_ids(|| case.build_query()).await.concat(), case.expected, "{}", case.description);
    }
}

#[tokio::test]
async fn positional_key_supports_nulls_last() {
    let db = database().await;
    for case in create_positional_cases(&db, true).await {
        assert_eq!(walk_ids(|| case.build_query()).await.concat(), case.expected, "{}", case.description);
    }
}

#[tokio::test]
async fn positional_key_supports_projections() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    #[serde(deny_unknown_fields)]
    struct Title {
        title: String,
    }
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct Authors {
        authors: Option<Bson>,
    }
    let db = database().await;
    for case in create_positional_cases(&db, false).await {
        let titles: Vec<_> = case.expected.iter().map(|id| Title { title: format!("t{id}") }).collect();
        assert_eq!(
            walk(|| case.build_query().project::<Title>()).await.concat(),
            titles,
            "{}",
            case.description
        );
        let get_authors = |id: &i32| Authors { authors: build_book(*id).remove("authors") };
        let authors: Vec<_> = case.expected.iter().map(get_authors).collect();
        let pages = walk(|| case.build_query().project::<Authors>()).await;
        assert_eq!(pages.concat(), authors, "{}", case.description);
    }
}

#[tokio::test]
async fn positional_key_supports_totals_and_offsets() {
    let db = database().await;
    for case in create_positional_cases(&db, false).await {
        for offset in (3..case.expected.len() - 3).step_by(4) {
            let cursor = get_cursor(&case.items, &case.order, case.expected[offset]).await;
            let query = case.build_query().with_total().with_offset();
            for (query, start) in
                [(query.clone().after(&cursor), offset + 1), (query.before(&cursor), offset - 3)]
            {
                let page = query.await.unwrap();
                assert_eq!(
                    (&ids(&page.items)[..], page.offset, page.total),
                    (&case.expected[start..start + 3], Some(start as u64), Some(case.expected.len() as u64)),
                    "{}",
                    case.description
                );
            }
        }
    }
}

#[tokio::test]
async fn positional_key_supports_sessions() {
    let db = database().await;
    let mut session = db.client().start_session().await.unwrap();
    for case in create_positional_cases(&db, false).await {
        let mut query = case.build_query();
        for expected in case.expected.chunks(3) {
            let page = query.session(&mut session).await.unwrap();
            assert_eq!(ids(&page.items), expected, "forward by {}", case.description);
            query = case.build_query().after(page.next);
        }
        let mut query = case.build_query().last();
        for expected in case.expected.rchunks(3) {
            let page = query.session(&mut session).await.unwrap();
            assert_eq!(ids(&page.items), expected, "backward by {}", case.description);
            query = case.build_query().before(page.previous);
        }
    }
}

#[tokio::test]
async fn page_cost_is_constant_on_a_sparse_index() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=ROW_COUNT)).await;
    index(&items, Up::sort(), IndexOptions::builder().sparse(true).build()).await;
    let order = DynOrder::try_from(Up::sort()).unwrap();
    let expected: Vec<_> = (1..=ROW_COUNT).collect();
    let mut failures = Vec::new();
    for filter in [doc! { "a": { "$gte": 0 } }, doc! { "a": { "$exists": true } }] {
        failures.extend(find_costly_pages(&items, &order, &filter, &expected, get_cost_limit(21)).await);
    }
    assert_no_failures(&failures);
}

#[tokio::test]
async fn commands_of_a_collated_incremental_scan_do_not_grow() {
    let recorder = CommandRecorder::new().await;
    let items = pager::<Item>(&recorder.db, column((1..=3_000).map(|id| format!("s{id:04}")))).await;
    index(&items, doc! { "a": 1 }, IndexOptions::builder().collation(blind()).build()).await;
    let rows: Vec<_> =
        items.scan_by(Blind).batch_size(100).rows().await.unwrap().try_collect().await.unwrap();
    assert_eq!(ids(&rows), Vec::from_iter(1..=3_000));
    let sizes: Vec<_> = recorder.reads().iter().map(|command| command.to_string().len()).collect();
    let (first_sizes, later_sizes) = sizes.split_at(6);
    assert!(*later_sizes.iter().max().unwrap() < 2 * first_sizes.iter().max().unwrap(), "{sizes:?}");
}

#[tokio::test]
async fn a_join_in_a_second_command_finds_rows_by_a_positional_key() {
    let db = database().await;
    let rows = [(1, "a"), (2, "B")].map(|(id, name)| doc! { "_id": id, "authors": [{ "name": name }] });
    let items = pager::<Item>(&db, rows).await;
    let order = DynOrder::builder(doc! { "authors.0.name": 1, "_id": 1 }).collation(blind()).build().unwrap();
    let look_up =
        doc! { "$lookup": { "from": "other", "localField": "_id", "foreignField": "book", "as": "sales" } };
    assert_eq!(ids(&items.page_by(order).then::<Item>([look_up]).await.unwrap().items), [1, 2]);
}
