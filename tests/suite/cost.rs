//! What pages cost on 100,000 rows with rival indexes, counted on the queries really sent.

use mongodb::bson::bson;

use crate::common::*;

#[derive(Clone, Debug, Deserialize, Keyset)]
#[keyset(name = Title, "kategori", "judul_buku", _id)]
#[keyset(name = Newest, desc("waktu", _id))]
#[keyset(name = TenantNewest, prefix("tenant"), desc("waktu", _id))]
#[keyset(name = TenantTitle, prefix("tenant"), "kategori", "judul_buku", _id)]
#[keyset(name = Nullable, "rating", desc("jumlah"), _id)]
#[keyset(name = TenantNullable, prefix("tenant"), desc("rating"), _id)]
#[keyset(name = Six, "kota", desc("channel"), "kategori", desc("jumlah"), "judul_buku", _id)]
struct Sale {
    _id: i32,
}

const ROWS: i32 = 100_000;

fn sale(id: i32) -> Document {
    let mut sale = bookstore::generated(id);
    // Tenant 0 has half the rows, and tenant 7 about 70, and each other tenant about 18.
    let random = fastrand::Rng::with_seed(!u64::from(id.unsigned_abs())).i32(1..=2_800);
    let small = if id % 2_000 == 1 { 7 } else { random };
    sale.extend(doc! { "tenant": if id % 2 == 0 { 0 } else { small }, "nota": id / 30 });
    match id % 7 {
        0 | 1 => None,
        2 | 3 => sale.insert("rating", Bson::Null),
        rating => sale.insert("rating", rating),
    };
    sale
}

/// The number of commands for the first page, the last page, and then the pages after and before a cursor at each of
/// three depths. The first depth is near the start, so the page before it may be the first.
type CommandCounts = [u32; 8];

const ONE_COMMAND_EACH: CommandCounts = [1; 8];

/// A page that goes back from a cursor by a filter has a query for array keys beside it.
const FILTER_COUNTS: CommandCounts = [1, 1, 1, 2, 1, 2, 1, 2];

/// A seek back needs the query for array keys only when it reaches the filter's own bound on a key.
const SHORT_SEEK_COUNTS: CommandCounts = [1, 1, 1, 2, 1, 1, 1, 1];

/// A page back that runs out of dates reads again for keys of other types, with the query for array keys.
const SHORT_DATE_FILTER_COUNTS: CommandCounts = [1, 1, 1, 3, 1, 1, 1, 1];

/// The worst cost of a page of 20 at the ends and at three depths, in both directions, and each page's command count.
async fn measure_worst_cost(
    recorder: &CommandRecorder,
    sales: &Pager<Sale>,
    sort: SaleSort,
    filter: &Document,
) -> (Cost, Vec<u32>) {
    let page = || sales.page_by(sort).filter(filter.clone());
    let total = page().with_total().await.unwrap().total.unwrap();
    assert!(total > 20, "{filter} matches {total} rows");
    let mut queries = vec![page(), page().last()];
    for depth in [total / 50, total / 2, total - 10] {
        let cursor = page().limit(1).skip_pages(depth).await.unwrap().cursor_at(0);
        queries.extend([page().after(cursor.clone()), page().before(cursor)]);
    }
    let mut worst = Cost::default();
    let mut command_counts = Vec::new();
    for query in queries {
        recorder.take();
        query.await.unwrap();
        let cost = recorder.cost().await;
        command_counts.push(cost.command_count);
        worst = Cost {
            command_count: worst.command_count.max(cost.command_count),
            keys: worst.keys.max(cost.keys),
            docs: worst.docs.max(cost.docs),
            sorts: worst.sorts | cost.sorts,
        };
    }
    (worst, command_counts)
}

/// Each case is an order, a filter, the most keys that a page may examine, and the expected command counts.
async fn check(
    recorder: &CommandRecorder,
    sales: &Pager<Sale>,
    cases: impl IntoIterator<Item = (SaleSort, Document, i32, CommandCounts)>,
) {
    let mut faults = Vec::new();
    for (sort, filter, most_keys, expected_counts) in cases {
        let (cost, counts) = measure_worst_cost(recorder, sales, sort, &filter).await;
        let case = format!("{sort} where {:.100}", filter.to_string());
        if counts != expected_counts {
            faults.push(format!("{case}: expected {expected_counts:?} commands, got {counts:?}"));
        }
        // Where another index has the field, the server chooses, and may sort the last few rows.
        let sorts = cost.sorts && !filter.contains_key("channel");
        if cost.keys > most_keys || cost.docs > most_keys || cost.keys < 10 || sorts {
            faults.push(format!("{case}: {cost:?}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[tokio::test]
async fn a_page_costs_the_same_at_any_depth() {
    check_flat_cost(true).await;
}

#[tokio::test]
#[ignore = "slow: repeats the test above"]
async fn a_page_costs_the_same_at_any_depth_on_indexes_under_other_names() {
    check_flat_cost(false).await;
}

async fn check_flat_cost(has_generated_names: bool) {
    let to_created = |index: IndexModel| {
        if has_generated_names { index } else { IndexModel::builder().keys(index.keys).build() }
    };
    let recorder = CommandRecorder::new().await;
    let quiet = database().await;
    let loaded = pager::<Sale>(&quiet.client().database(recorder.db.name()), (1..=ROWS).map(sale)).await;
    let rivals = ["tenant", "kategori", "waktu", "channel", "nota"]
        .map(|path| IndexModel::builder().keys(doc! { path: 1 }).build());
    loaded
        .collection()
        .create_indexes(Sale::indexes().into_iter().map(to_created).chain(rivals))
        .await
        .unwrap();
    let sales = Pager::new(recorder.db.collection::<Sale>(loaded.collection().name()));

    let time = |id| bookstore::generated(id).get("waktu").unwrap().clone();
    let among = |values: i32| doc! { "tenant": { "$in": (1..=values).collect::<Vec<_>>() } };
    // A page seeks only on an index with a generated name.
    let [counts, short_counts, short_date_counts] = if has_generated_names {
        [ONE_COMMAND_EACH, SHORT_SEEK_COUNTS, ONE_COMMAND_EACH]
    } else {
        [FILTER_COUNTS, FILTER_COUNTS, SHORT_DATE_FILTER_COUNTS]
    };
    let one_title = doc! { "kategori": "novel", "judul_buku": { "$eq": "Angin Hilang 1" } };
    let date_range = doc! { "waktu": { "$gte": time(30_000), "$lte": time(60_000) } };
    let mut cases = vec![
        (SaleSort::Title, doc! {}, 60, counts),
        (SaleSort::NewestReversed, doc! {}, 60, ONE_COMMAND_EACH),
        (SaleSort::Title, doc! { "kategori": "novel" }, 60, counts),
        (SaleSort::Title, one_title, 60, short_counts),
        (SaleSort::Title, doc! { "kategori": { "$gt": "anak", "$lt": "sains" } }, 60, counts),
        (SaleSort::Title, doc! { "kategori": { "$in": ["anak", "sains"] } }, 66, FILTER_COUNTS),
        (SaleSort::TenantNewest, doc! { "tenant": 0 }, 60, ONE_COMMAND_EACH),
        (SaleSort::TenantNewest, doc! { "tenant": 7 }, 60, short_date_counts),
        (
            SaleSort::TenantNewest,
            doc! { "tenant": 0, "waktu": { "$gte": time(30_000) } },
            60,
            ONE_COMMAND_EACH,
        ),
        (SaleSort::Newest, date_range, 60, ONE_COMMAND_EACH),
        (SaleSort::Nullable, doc! {}, 60, counts),
        (SaleSort::Six, doc! {}, 60, counts),
        (SaleSort::TenantNewest, among(5), 60 + 3 * 5, SHORT_DATE_FILTER_COUNTS),
        (SaleSort::TenantTitle, among(5), 60 + 3 * 5, FILTER_COUNTS),
    ];
    let lists = |values| {
        [SaleSort::TenantNewest, SaleSort::TenantTitle]
            .map(|sort| (sort, among(values), 60 + 3 * values, FILTER_COUNTS))
    };
    cases.extend(lists(1_000));
    // A residual filter that one row in two, or in eight, matches. The first has a rival index.
    cases.extend([
        (SaleSort::Title, doc! { "channel": "online" }, 90, FILTER_COUNTS),
        (SaleSort::Newest, doc! { "kota": "Medan" }, 400, FILTER_COUNTS),
    ]);

    check(&recorder, &sales, cases).await;
    // A merge reads the nulls by themselves. Before 8.0, null is two places in an index, and the server sorts them.
    let (cost, counts) = measure_worst_cost(&recorder, &sales, SaleSort::TenantNullable, &among(250)).await;
    assert_eq!(counts, [1, 2, 1, 2, 1, 1, 2, 1]);
    let is_flat = cost.keys <= 60 + 3 * 250 && !cost.sorts;
    assert!(is_flat || server_version(&recorder.db).await < (8, 0), "{cost:?}");

    for nota in [bson!(2_000), bson!({ "$in": [5, 3_000] })] {
        let (rare, counts) =
            measure_worst_cost(&recorder, &sales, SaleSort::Title, &doc! { "nota": nota }).await;
        assert_eq!(counts, FILTER_COUNTS);
        assert!(rare.keys <= 65 && rare.docs <= 65, "a rare value did not use its own index: {rare:?}");
    }

    // While the keys have an index of their own, the server chooses between that and the list's index, as
    // `cost_oracle` requires. With no such index, a list is always merged.
    for index in [Newest::index(), Title::index()] {
        let drop = doc! { "dropIndexes": loaded.collection().name(), "index": index.keys };
        recorder.db.run_command(drop).await.unwrap();
    }
    // The pager would see that at its next periodic refresh.
    let sales = Pager::new(sales.collection().clone());
    check(&recorder, &sales, lists(250).into_iter().chain(lists(1_000))).await;
}

#[derive(Clone, Debug, Serialize, Deserialize, Keyset)]
#[keyset(created, _id)]
#[keyset(name = ById, _id)]
#[keyset(name = ByDue, "due", _id)]
struct Task {
    _id: i32,
    created: i32,
}

/// 10,000 tasks, of which the first 8,000 are done.
async fn tasks(db: &Database, name: &str) -> Pager<Task> {
    let task = |id: i32| {
        let due = if id == 9_000 { Bson::Null } else { id.into() };
        doc! { "_id": id, "created": id, "done": id <= 8_000, "due": due, "a": id % 3, "b": id % 5, "at": { "zip": id } }
    };
    let tasks = Pager::new(db.collection::<Task>(name));
    bookstore::load(tasks.collection(), (1..=10_000).map(task)).await;
    tasks.create_indexes().await.unwrap();
    tasks
}

fn task<O: Order + OrderOf<Task>>(id: i32) -> Cursor<O> {
    Cursor::of(&Task { _id: id, created: id }).unwrap()
}

/// The page, after checking what all its reads examined.
async fn costing_at_most<O: Sort>(most: u64, query: PageQuery<'static, Task, O>) -> Page<Task, O> {
    let cost = query.clone().explain().await.unwrap();
    assert!(cost.keys_examined.max(cost.docs_examined) <= most, "{cost:?}");
    query.await.unwrap()
}

#[tokio::test]
async fn the_search_for_a_previous_page_is_bounded() {
    let db = database().await;
    let tasks = tasks(&db, "tasks").await;
    let open = || tasks.page().filter(doc! { "done": false });
    for query in [open().after(task(8_000)), open().starting_at(task(8_001))] {
        let page = costing_at_most(125, query).await;
        assert_eq!(page.items[0]._id, 8_001);
        assert!(open().cursor(page.previous.unwrap()).await.unwrap().items.is_empty());
    }
    let done = tasks.page().filter(doc! { "done": true }).before(task(8_001)).lookahead(1);
    assert_eq!(done.await.unwrap().pages_ahead, Some(0));
    // Where few rows precede, the answer is exact.
    let from = |first: i32| tasks.page().filter(doc! { "at.zip": { "$gte": first } }).starting_at(task(40));
    assert!(costing_at_most(125, from(40)).await.previous.is_none());
    assert!(costing_at_most(125, from(39)).await.previous.is_some());
}

#[tokio::test]
async fn the_orders_index_is_not_forced_on_a_filter_that_another_answers() {
    let db = database().await;
    let tasks = tasks(&db, "tasks").await;
    let options =
        IndexOptions::builder().name("open".to_owned()).partial_filter_expression(doc! { "done": false });
    index(&tasks, Task::sort(), options.build()).await;
    for keys in [doc! { "at.zip": 1 }, doc! { "due": 1 }] {
        index(&tasks, keys, IndexOptions::default()).await;
    }
    let tasks = Pager::new(tasks.collection().clone());
    let filters = [
        doc! { "_id": 9_500 },
        doc! { "done": false },
        doc! { "at.zip": 9_500 },
        doc! { "$expr": { "$eq": ["$due", 9_500] } },
        doc! { "$or": [{ "created": 9_500 }, { "created": 9_900 }] },
    ];
    for filter in filters {
        for cursor in [None, Some(task(1))] {
            assert!(
                !costing_at_most(30, tasks.page().filter(filter.clone()).after(cursor))
                    .await
                    .items
                    .is_empty()
            );
        }
    }
}

#[tokio::test]
async fn one_null_key_causes_no_sort_in_memory() {
    let db = database().await;
    let tasks = tasks(&db, "tasks").await;
    for first in ["a", "b"] {
        index(&tasks, doc! { first: 1, "due": 1, "_id": 1 }, IndexOptions::default()).await;
    }
    let either = || tasks.page_by(ByDue).filter(doc! { "$or": [{ "a": 0 }, { "b": 0 }] });
    assert_eq!(costing_at_most(60, either()).await.items[0]._id, 9_000);
    assert_eq!(costing_at_most(60, either().last()).await.items[19]._id, 10_000);
}

#[tokio::test]
async fn a_cursor_outside_the_filters_range_costs_nothing_more() {
    let db = database().await;
    let tasks = tasks(&db, "tasks").await;
    let window = || tasks.page().filter(doc! { "created": { "$gt": 5_000, "$lte": 6_000 } });
    let first = costing_at_most(25, window().after(task(10))).await;
    assert!(first.items[0]._id == 5_001 && first.previous.is_none());
    assert_eq!(costing_at_most(25, window().before(task(9_990))).await.items[19]._id, 6_000);
}

#[tokio::test]
async fn a_clustered_collection_is_read_only_where_the_page_is() {
    let recorder = CommandRecorder::new().await;
    recorder
        .db
        .create_collection("tasks")
        .clustered_index(mongodb::options::ClusteredIndex::default())
        .await
        .unwrap();
    let tasks = Pager::new(tasks(&recorder.db, "tasks").await.collection().clone());
    recorder.take();
    tasks.page().await.unwrap();
    assert_eq!(recorder.reads().len(), 1);
    for filter in [doc! {}, doc! { "_id": { "$gt": 4_000 } }, doc! { "_id": { "$gte": 4_000, "$lt": 6_000 } }]
    {
        let page = || tasks.page_by(ById).filter(filter.clone());
        for query in [page(), page().last(), page().after(task(5_000)), page().before(task(5_000))] {
            assert_eq!(costing_at_most(30, query).await.items.len(), 20);
        }
    }
    assert_eq!(costing_at_most(30, tasks.page_by(ById).before(task(5))).await.items.len(), 4);
}

#[tokio::test]
async fn a_bound_on_a_date_alone_is_exact_and_flat_however_many_rows_share_it() {
    let recorder = CommandRecorder::new().await;
    // The first 300 rows share a moment, and the rest come in threes.
    let moment = |id: i32| DateTime::from_millis((id.max(300) / 3).into());
    let rows = generated(900)
        .zip(1..)
        .map(|(row, id)| row.into_iter().chain(doc! { "waktu": moment(id) }).collect());
    let sales = sales(&recorder.db, rows).await;
    let filter = doc! { "kota": { "$in": ["Bandung", "Jakarta", "Medan"] } };
    let query = || sales.page_by(PerKota).filter(filter.clone()).limit(5);
    assert_eq!(walk_ids(query).await.concat(), sorted(&sales, filter.clone(), PerKota::sort()).await);

    let [apart, tied] = [3, 55].map(|pages| query().skip_pages(pages));
    let cost = query().after(apart.await.unwrap().next).explain().await.unwrap();
    assert!(cost.commands.len() == 1 && !has_field(&cost.command, "$or"), "{cost:?}");
    let cost = query().after(tied.await.unwrap().next).explain().await.unwrap();
    assert!(cost.keys_examined <= 40 && !cost.sorted_in_memory, "{cost:?}");
}

#[tokio::test]
async fn a_page_back_over_descending_text_is_a_seek() {
    let db = database().await;
    let texts = ["a", "a\u{10ffff}", "a\u{10ffff}z", "b", "b\0", "c", "d", "e", "", "\u{e000}"];
    let items = Pager::new(raw(&pager::<Item>(&db, column(texts)).await));
    let order = DynOrder::builder(doc! { "a": -1 }).unique().build().unwrap();
    items.collection().create_index(order.index()).await.unwrap();
    let query = || items.page_by(order.clone()).limit(1);
    assert_eq!(walk(query).await.len(), texts.len());
    let second = query().skip_pages(1).await.unwrap();
    assert!(has_seek(&query().before(second.previous).explain().await.unwrap().command));
}

#[tokio::test]
async fn a_jump_and_a_lookahead_seek_and_fetch_no_row_that_they_pass() {
    let db = database().await;
    let sales = sales(&db, generated(1_000)).await;
    let query = sales.page().after(sales.page().await.unwrap().next);
    for query in [query.clone().skip_pages(20), query.lookahead(5)] {
        let cost = query.explain().await.unwrap();
        assert!(cost.commands.len() == 2 && cost.commands.iter().all(has_seek), "{cost:?}");
        assert!(cost.docs_examined <= 23, "{cost:?}");
    }
}

#[tokio::test]
async fn one_key_of_another_type_leaves_the_cost_flat_where_the_server_chooses() {
    let db = database().await;
    let mut session = db.client().start_session().await.unwrap();
    let id_of: [fn(i32) -> Bson; 2] = [Bson::from, |n| format!("{n:04}").into()];
    let mut faults = Vec::new();
    for (stray, id) in [bson!("x"), Bson::MinKey].iter().flat_map(|stray| id_of.map(|id| (stray, id))) {
        let rows = Pager::new(db.collection::<Document>(&ObjectId::new().to_hex()));
        let row = |n: i32| doc! { "_id": id(n), "a": n / 2_000, "b": n / 1_000 };
        bookstore::load(rows.collection(), (0..4_000).map(row).chain([doc! { "a": stray, "b": 0 }])).await;
        for sort in [Up::sort(), UpUp::sort(), Down::sort()] {
            // Among several indexes on one first key, 6.0 runs out of tries for any `$or`, whatever the types.
            rows.collection().drop_indexes().await.unwrap();
            rows.collection().create_index(IndexModel::builder().keys(sort.clone()).build()).await.unwrap();
            let rows = Pager::new(rows.collection().clone());
            let query = || rows.page_by(DynOrder::try_from(sort.clone()).unwrap());
            let cursor = query().limit(1).skip_pages(3_500).await.unwrap().cursor_at(0);
            for page in [query().after(cursor.clone()), query().before(cursor)] {
                let keys = page.session(&mut session).explain().await.unwrap().keys_examined;
                faults.extend(
                    (keys > 100).then(|| format!("{stray} among ids like {}, by {sort}: {keys}", id(0))),
                );
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
