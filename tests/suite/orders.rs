//! Nulls last, ranks, partial and private orders, and columns.

use crate::common::*;
use crate::follow::set_images;
use crate::tickets::*;

fn columns(text: &str) -> TicketColumns {
    text.parse().unwrap()
}

#[tokio::test]
async fn every_choice_of_columns_pages_in_order() {
    let db = database().await;
    let (tickets, all) = indexed(&db, 300).await;
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..24 {
        let mut names = ["created", "price", "subject", "due", "priority"];
        random.shuffle(&mut names);
        let words =
            names[..random.usize(1..=3)].iter().map(|name| pick(random, &["", "-"]).to_owned() + name);
        let text = words.collect::<Vec<_>>().join(",");
        let (expected, limit) = (by_columns(&all, &text), random.usize(15..40));
        assert_eq!(
            walk_ids(|| tickets.page_by(columns(&text)).limit(limit)).await.concat(),
            expected,
            "{text}"
        );
        let scan = tickets.scan_by(columns(&text)).batch_size(50);
        let mut scanned = Vec::new();
        for part in scan.clone().split(3).await.unwrap() {
            let batches: Vec<_> =
                scan.clone().part(part).batches().await.unwrap().try_collect().await.unwrap();
            assert!(batches.iter().all(|batch| batch.items.len() <= 50));
            scanned.extend(batches.iter().flat_map(|batch| ids(&batch.items)));
        }
        assert_eq!(scanned, expected, "{text}");
    }
}

#[tokio::test]
async fn nulls_and_ranks_are_index_ranges_at_any_depth() {
    async fn check<O: OrderOf<Ticket> + Copy>(
        recorder: &CommandRecorder,
        tickets: &Pager<Ticket>,
        order: O,
        expected: &[i32],
    ) {
        assert_eq!(walk_ids(|| tickets.page_by(order).limit(400)).await.concat(), expected);
        let mut single_reads = 0;
        for at in (30..expected.len() - 30).step_by(37) {
            let token = token_of(tickets, order, expected[at]).await;
            let queries = [tickets.page_by(order).after(&token), tickets.page_by(order).before(&token)];
            for (query, rows) in queries.into_iter().zip([at + 1..at + 21, at - 20..at]) {
                recorder.take();
                assert_eq!(ids(&query.await.unwrap().items), expected[rows]);
                let cost = recorder.cost().await;
                assert!(cost.keys <= 35 && cost.docs <= 25 && !cost.sorts, "at {at}: {cost:?}");
                single_reads += usize::from(cost.command_count == 1);
            }
        }
        assert!(single_reads > expected.len() / 37 * 3 / 2, "only {single_reads} pages took one read");
    }
    let recorder = CommandRecorder::new().await;
    let (tickets, mut all) = indexed(&recorder.db, 2_000).await;
    let mut due = by_columns(&all, "due");
    check(&recorder, &tickets, Due, &due).await;
    check(&recorder, &tickets, columns("-due"), &by_columns(&all, "-due")).await;
    due.reverse();
    check(&recorder, &tickets, Latest, &due).await;
    check(&recorder, &tickets, TicketSort::DueReversed, &due).await;
    check(&recorder, &tickets, columns("-priority"), &by_columns(&all, "-priority")).await;
    all.sort_by_key(|ticket| (ticket.priority as u8, std::cmp::Reverse((ticket.created, ticket._id))));
    check(&recorder, &tickets, Urgent, &ids(&all)).await;
}

#[tokio::test]
async fn a_rank_follows_the_orders_collation() {
    let db = database().await;
    let rows = pager::<Item>(&db, column(["b", "LOW", "a", "Top", "low", "TOP", "B", "top"])).await;
    let ranked = |values: &[&str]| {
        DynOrder::builder(doc! { "a": 1, "_id": 1 }).rank("a", values).collation(blind()).build().unwrap()
    };
    let order = ranked(&["top", "low"]);
    for _ in ["with no index", "with one"] {
        assert_eq!(
            walk_ids(|| rows.page_by(order.clone()).limit(1)).await.concat(),
            [4, 6, 8, 2, 5, 3, 1, 7]
        );
        rows.collection().create_index(order.index()).await.unwrap();
    }
    let late = pager::<Item>(&db, []).await;
    assert_names(late.page_by(ranked(&["top", "TOP"])).await, ErrorKind::Misuse, "compare as equal");
    raw(&late).insert_many(column(["top"])).await.unwrap();
    assert_names(late.page_by(ranked(&["top", "TOP"])).await, ErrorKind::Misuse, "compare as equal");
}

#[tokio::test]
async fn a_partial_order_reads_and_counts_only_its_own_index() {
    let recorder = CommandRecorder::new().await;
    let (tickets, mut all) = indexed(&recorder.db, 2_000).await;
    all.retain(|ticket| !ticket.deleted);
    let (_logging, logs) = capture_logs();
    let expected = by_columns(&all, "-created");
    assert_eq!(walk_ids(|| tickets.page_by(Open)).await.concat(), expected);
    let token = token_of(&tickets, Open, expected[50]).await;
    // The default order has the same keys, so this filter lets it use the same index.
    let costs = [
        tickets.page_by(Open).after(&token).explain().await.unwrap(),
        tickets.page().filter(doc! { "deleted": false }).after(&token).explain().await.unwrap(),
    ];
    for cost in costs {
        assert!(cost.index == Open::index().options.unwrap().name && cost.keys_examined <= 23, "{cost:?}");
    }
    assert!(!logs().contains("WARN"), "{}", logs());

    let cursor = OpenCursor::of(all.iter().find(|ticket| ticket._id == expected[50]).unwrap()).unwrap();
    let rest = tickets.collection().find(doc! { "$and": [{ "tenant": 1 }, cursor.filter_after().unwrap()] });
    assert_eq!(
        ids(&rest.sort(Open::sort()).await.unwrap().try_collect::<Vec<_>>().await.unwrap()),
        expected[51..]
    );

    let everyone = Pager::new(tickets.collection().clone());
    for (query, total) in
        [(everyone.page_by(TicketSort::Open), 200), (everyone.page_by(TicketSort::Default), 2_000)]
    {
        recorder.take();
        assert_eq!(query.with_total().await.unwrap().total, Some(total));
        let count = recorder.reads().into_iter().find(|command| name_of(command) == "aggregate").unwrap();
        let plan = recorder.explain(count).await;
        assert!(!has_plan_stage(&plan, "COLLSCAN") && !has_plan_stage(&plan, "FETCH"), "{plan}");
    }
}

#[tokio::test]
async fn an_existing_partial_index_is_used_just_when_the_filter_implies_it() {
    let recorder = CommandRecorder::new().await;
    let rows =
        pager::<Item>(&recorder.db, (1..=60).map(|id| doc! { "_id": id, "a": -id, "b": id % 6 })).await;
    let cases = [
        (doc! { "b": { "$gt": 2 } }, doc! { "b": { "$gte": 3, "$lt": 5 } }, doc! { "b": { "$gte": 2 } }),
        (doc! { "b": { "$lte": 2 } }, doc! { "b": { "$in": [1, 2.0] } }, doc! { "b": { "$gt": 1 } }),
        (
            doc! { "b": { "$in": [1, 2] } },
            doc! { "$or": [{ "b": 1 }, { "b": 2, "c": null }] },
            doc! { "b": { "$in": [1, 3] } },
        ),
        (
            doc! { "b": { "$exists": true }, "c": null },
            doc! { "b": 4, "c": null },
            doc! { "b": { "$ne": 1 } },
        ),
        (
            doc! { "$or": [{ "b": 1 }, { "a": { "$gt": -9 } }] },
            doc! { "a": { "$gt": -5 } },
            doc! { "$or": [{ "b": 1 }, { "b": 2 }] },
        ),
    ];
    for (partial, implying, other) in cases {
        rows.collection().drop_indexes().await.unwrap();
        index(&rows, Up::sort(), IndexOptions::builder().partial_filter_expression(partial).build()).await;
        let rows = Pager::new(rows.collection().clone());
        for (filter, is_used) in [(implying, true), (other, false)] {
            let query = || rows.page_by(Up).filter(filter.clone()).limit(3);
            assert_eq!(walk_ids(query).await.concat(), sorted(&rows, filter.clone(), Up::sort()).await);
            // A scan is worth the validation of a hint, so it shows which index the pager takes to fit.
            recorder.take();
            crate::scan::scanned(rows.scan_by(Up).filter(filter.clone())).await;
            assert_eq!(recorder.reads()[0].contains_key("hint"), is_used, "{filter}");
        }
    }
}

#[tokio::test]
async fn a_private_order_has_an_index_and_no_name_for_clients() {
    #[derive(Deserialize, Keyset)]
    #[keyset(name = ByCost, "cost", _id, private = true)]
    #[keyset(name = ByName, "name", _id)]
    struct Product {}

    assert_invalid("by_cost".parse::<ProductSort>(), "one of by_name,");
    assert_eq!((ProductSort::default(), Product::sort()), (ProductSort::ByName, ByName::sort()));
    let db = database().await;
    let products = pager::<Product>(&db, [doc! { "cost": 1 }]).await;
    products.create_indexes().await.unwrap();
    assert_eq!(
        products.page_by(ByCost).explain().await.unwrap().index,
        ByCost::index().options.unwrap().name
    );
    // A migration tool can create the whole list, in which orders share an index where they can.
    products.collection().create_indexes(Ticket::indexes()).await.unwrap();
    assert_eq!(Ticket::indexes().len(), 10);
}

#[test]
fn a_columns_text_is_read_as_people_type_it() {
    for (typed, clean) in [("", "created"), (" Priority , - due,", "priority,-due"), ("+price", "price")] {
        assert_eq!((columns(typed), columns(typed).to_string()), (columns(clean), clean.to_owned()));
    }
    assert_eq!(TicketColumns::default(), columns("created"));
    assert_eq!(serde_json::from_str::<TicketColumns>(r#""-due""#).unwrap(), columns("-due"));
    for (text, cause) in [
        ("tenant", "unknown"),
        ("due,-due", "twice"),
        ("created,price,due,subject", "too many"),
        ("--due", "unknown"),
    ] {
        let error = assert_names(text.parse::<TicketColumns>(), ErrorKind::InvalidRequest, cause);
        assert!(error.to_string().contains("up to 3 of created, price, subject, due, priority"), "{error}");
    }
    let pattern = &schemars::schema_for!(TicketColumns).to_value()["pattern"];
    assert_eq!(
        pattern,
        "^-?(created|price|subject|due|priority)(,-?(created|price|subject|due|priority)){0,2}$"
    );
}

#[tokio::test]
async fn a_token_works_only_in_the_sort_that_made_it() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 100).await;
    let token = tickets.page_by(columns("due,price")).await.unwrap().next.unwrap().to_string();
    for other in ["due", "price,due", "due,-price", "-due,price"] {
        assert_invalid(tickets.page_by(columns(other)).after(&token).await, "another order");
    }
    let plain = DynOrder::builder(doc! { "due": 1, "price": 1, "_id": 1 });
    assert_invalid(tickets.page_by(plain.clone().build().unwrap()).after(&token).await, "another order");
    assert!(tickets.page_by(plain.nulls_last("due").build().unwrap()).after(&token).await.is_ok());
    let listed = DynOrder::builder(doc! { "price": 1, "due": 1 }).nulls_last("due").columns(2).unwrap();
    assert!(tickets.page_by(listed.parse("due,price").unwrap()).after(&token).await.is_ok());
}

#[tokio::test]
async fn a_first_column_that_is_listed_as_descending_is_the_default_sort() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
    #[keyset(columns(desc(nulls_first(a)), _id))]
    struct Grid {
        _id: i32,
        a: Option<i32>,
    }
    let db = database().await;
    let grid = pager::<Grid>(&db, column([Some(1), None, Some(2), Some(2)])).await;
    grid.create_indexes().await.unwrap();
    assert_eq!(grid.collection().list_index_names().await.unwrap().len(), 2);
    let shown = |pages: Vec<Vec<Grid>>| pages.concat().iter().map(|row| row._id).collect::<Vec<_>>();
    assert_eq!(shown(walk(|| grid.page().limit(1)).await), [2, 4, 3, 1]);
    let listed = DynOrder::builder(doc! { "a": -1, "_id": 1 }).nulls_first("a").columns(2).unwrap();
    for (text, expected) in
        [("", [2, 4, 3, 1]), ("-a", [2, 4, 3, 1]), ("a", [2, 1, 3, 4]), ("-a,_id", [2, 3, 4, 1])]
    {
        let sort: GridColumns = text.parse().unwrap();
        assert_eq!(shown(walk(|| grid.page_by(sort).limit(1)).await), expected, "{text}");
        assert_eq!(shown(walk(|| grid.page_by(listed.parse(text).unwrap())).await), expected, "{text}");
        assert_eq!(sort.to_string(), if text.is_empty() { "-a" } else { text });
    }
    assert_eq!(GridColumns::default(), "-a".parse().unwrap());
}

#[tokio::test]
async fn columns_alone_give_a_default_order_and_take_any_stored_name() {
    #[derive(Deserialize, Fields)]
    #[expect(dead_code, reason = "only the name matters")]
    struct Place {
        city: String,
    }
    #[derive(Deserialize, Keyset)]
    #[serde(rename_all = "camelCase")]
    #[keyset(columns(rank(own_level, [High, None]), place.city, rank, columns, id), max_columns = 4, partial(partial = 1))]
    #[expect(dead_code, reason = "only the names matter")]
    struct Odd {
        #[serde(rename = "_id")]
        id: i32,
        own_level: Option<Priority>,
        place: Option<Place>,
        rank: Option<i32>,
        columns: Option<i32>,
        partial: i32,
    }

    let db = database().await;
    let levels = [Some("low"), None, Some("high")];
    let rows = pager::<Odd>(
        &db,
        (1..).zip(levels).map(|(id, level)| doc! { "_id": id, "ownLevel": level, "partial": 1 }),
    )
    .await;
    rows.create_indexes().await.unwrap();
    let ids = |rows: Vec<Odd>| rows.iter().map(|row| row.id).collect::<Vec<_>>();
    assert_eq!(ids(rows.page().await.unwrap().items), [3, 2, 1]);
    for (text, expected) in [("rank,columns,place.city,-ownLevel", [1, 2, 3]), ("-_id,ownLevel", [3, 2, 1])] {
        assert_eq!(ids(rows.page_by(text.parse::<OddColumns>().unwrap()).await.unwrap().items), expected);
    }
}

#[test]
fn a_dyn_order_refuses_what_the_derive_does() {
    let order = || DynOrder::builder(doc! { "a": 1, "_id": 1 });
    assert_names(order().nulls_last("b").build(), ErrorKind::Misuse, "not a key");
    assert_names(order().nulls_last("a").rank("a", [1]).build(), ErrorKind::Misuse, "twice");
    assert_names(order().rank("a", 0..0).build(), ErrorKind::Misuse, "from 1 to 256");
    assert_names(order().rank("a", [[1]]).build(), ErrorKind::Misuse, "an array");
    assert_names(order().columns(9), ErrorKind::Misuse, "from 1 to 8");
    assert_names(order().prefix(["a"]).columns(2), ErrorKind::Misuse, "twice");
}

#[tokio::test]
async fn feeds_and_live_pages_follow_these_orders() {
    let db = database().await;
    let (tickets, mut all) = indexed(&db, 200).await;
    set_images(&db, &tickets, true).await;
    let feed = tickets.follow_by(columns("priority,due")).batch_size(7).until_caught_up().await.unwrap();
    let changes = feed.map_ok(|batch| batch.changes).try_concat().await.unwrap();
    let copied = changes
        .into_iter()
        .filter_map(|change| if let Change::Upsert { row, .. } = change { Some(row._id) } else { None });
    assert_eq!(copied.collect::<Vec<_>>(), by_columns(&all, "priority,due"));

    let mut pages = Vec::new();
    for text in ["due", "priority,-due", "price,due"] {
        for query in [tickets.page_by(columns(text)).last(), tickets.page_by(columns(text)).around_id(5)] {
            pages.push((text, query.limit(8).with_offset().live().await.unwrap()));
        }
    }
    let random = &mut fastrand::Rng::with_seed(2);
    for _ in 0..60 {
        let at = random.usize(..all.len());
        all[at] = Ticket { _id: all[at]._id, tenant: 1, ..ticket(random.i32(1..999), 200) };
        tickets.collection().replace_one(doc! { "_id": all[at]._id }, &all[at]).await.unwrap();
    }
    for (text, (mut page, mut updates)) in pages {
        let expected = by_columns(&all, text);
        let is_true = |page: &Page<Ticket, TicketColumns>| {
            let offset = usize::try_from(page.offset.unwrap()).unwrap();
            expected.get(offset..offset + 8) == Some(&ids(&page.items)[..])
                && page.items.iter().all(|row| all.contains(row))
        };
        while !is_true(&page) {
            page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        }
        assert_eq!(page.end, page.cursor_at(7));
    }
}

#[tokio::test]
async fn the_plain_drivers_filters_hold_in_these_orders() {
    let db = database().await;
    let (tickets, all) = indexed(&db, 60).await;
    let expected = by_columns(&all, "due");
    for ticket in &all {
        let (cursor, at) =
            (DueCursor::of(ticket).unwrap(), expected.iter().position(|id| *id == ticket._id).unwrap());
        let count = async |cut| {
            tickets.collection().count_documents(doc! { "$and": [{ "tenant": 1 }, cut] }).await.unwrap()
        };
        let counts =
            [count(cursor.filter_before().unwrap()).await, count(cursor.filter_after().unwrap()).await];
        assert_eq!(counts, [at, all.len() - 1 - at].map(|rows| rows as u64));
    }
}

#[tokio::test]
async fn a_long_rank_with_no_index_to_lead_to_it_takes_one_pass() {
    let db = database().await;
    let rows = pager::<Item>(&db, column(0..40)).await;
    index(&rows, doc! { "b": 1, "a": 1 }, IndexOptions::default()).await;
    let order = DynOrder::builder(doc! { "a": 1, "_id": 1 }).rank("a", (0..100).rev()).build().unwrap();
    for query in [rows.page_by(order.clone()), rows.page_by(order).pipeline([doc! { "$set": { "b": 1 } }])] {
        assert_eq!(ids(&query.clone().limit(2).await.unwrap().items), [40, 39]);
        assert_eq!(query.explain().await.unwrap().commands.len(), 1);
    }
}

#[tokio::test]
async fn nulls_before_another_column_cost_little_either_way() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 8_000).await;
    let (_logging, logs) = capture_logs();
    for text in ["due,subject", "-due,subject"] {
        let query = || tickets.page_by(columns(text));
        let among_nulls = query().seek([Bson::Null]).await.unwrap();
        let among_dates = query().await.unwrap();
        for query in [query().after(&among_nulls.end), query().after(&among_dates.end).with_offset()] {
            let cost = query.explain().await.unwrap();
            assert!(cost.docs_examined <= 250, "{text}: {cost:?}");
        }
    }
    assert!(!logs().contains("WARN"), "{}", logs());
}

#[tokio::test]
async fn a_warning_names_a_cure_that_is_needed_and_works() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 3_000).await;
    let own =
        DynOrder::builder(doc! { "deleted": -1, "due": 1, "_id": 1 }).nulls_last("due").build().unwrap();
    let everyone = Pager::new(tickets.collection().clone());
    everyone.collection().create_index(own.index()).await.unwrap();
    let (_logging, logs) = capture_logs();
    assert!(everyone.page_by(own).explain().await.unwrap().keys_examined <= 60);
    assert!(!logs().contains("WARN"), "{}", logs());
    everyone.page_by(columns("subject,price")).await.unwrap();
    assert!(logs().contains("pin `tenant`"), "{}", logs());
}

#[test]
fn stored_tokens_of_these_orders_keep_their_fingerprints() {
    use base64::Engine;
    let fingerprint = |token: String| {
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token).unwrap()[2..6].to_vec()
    };
    let ticket = ticket(1, 10);
    let list = mongodb::bson::rawdoc! { "": ["urgent", "high", "low"] };
    let cases = [
        (DueCursor::of(&ticket).unwrap().to_string(), b"+due\0$nulls\0+_id\0".to_vec()),
        (
            UrgentCursor::of(&ticket).unwrap().to_string(),
            [b"+priority\0$rank\0", list.as_bytes(), b"-created\0-_id\0"].concat(),
        ),
        (OpenCursor::of(&ticket).unwrap().to_string(), b"-created\0-_id\0".to_vec()),
    ];
    for (token, described) in cases {
        assert_eq!(fingerprint(token), crc32fast::hash(&described).to_le_bytes());
    }
}

#[tokio::test]
async fn an_index_that_two_orders_share_is_asked_for_once() {
    let db = database().await;
    let (tickets, _) = crate::tickets::unindexed(&db, 5).await;
    let listed = tickets.check_indexes().await.unwrap_err().to_string().lines().count();
    tickets.create_indexes().await.unwrap();
    assert_eq!(listed, tickets.collection().list_index_names().await.unwrap().len() - 1);
}

#[tokio::test]
async fn a_partial_order_holds_the_rows_that_lack_a_field_whose_default_is_its_value() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
    #[keyset(n, _id, partial(deleted = false))]
    #[keyset(name = Deleted, n, _id, partial(deleted = true))]
    #[keyset(name = Unread, n, _id, partial(reads = 0))]
    struct Row {
        _id: i32,
        n: i32,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        deleted: bool,
        #[serde(default)]
        reads: i64,
    }
    let db = database().await;
    let row = |id: i32| match id % 3 {
        0 => doc! { "_id": id, "n": id % 2 },
        kind => doc! { "_id": id, "n": id % 2, "deleted": kind == 1, "reads": i64::from(kind - 1) },
    };
    let rows = pager::<Row>(&db, (0..1_500).map(row)).await;
    rows.create_indexes().await.unwrap();
    let all: Vec<_> =
        rows.collection().find(doc! {}).sort(Row::sort()).await.unwrap().try_collect().await.unwrap();
    let those = |keep: fn(&Row) -> bool| all.iter().filter(|row| keep(row)).cloned().collect::<Vec<_>>();
    assert_eq!(walk(|| rows.page()).await.concat(), those(|row| !row.deleted));
    assert_eq!(walk(|| rows.page_by(Deleted)).await.concat(), those(|row| row.deleted));
    assert_eq!(walk(|| rows.page_by(Unread)).await.concat(), those(|row| row.reads == 0));

    let first = rows.page().limit(400).with_total().await.unwrap();
    assert_eq!(first.total, Some(1_000));
    let mut session = db.client().start_session().await.unwrap();
    let second = rows.page().after(first.next);
    for query in [second.clone(), second.session(&mut session)] {
        let cost = query.explain().await.unwrap();
        assert!(!cost.sorted_in_memory && cost.keys_examined <= 30, "{cost:?}");
    }
}

#[tokio::test]
async fn a_partial_value_is_compared_with_the_default_as_it_is_stored() {
    #[allow(dead_code)]
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset(_id, partial(score = 0))]
    #[keyset(name = Limited, _id, partial(quota = 5))]
    #[keyset(name = Hidden, _id, partial(shown = false))]
    #[keyset(name = Shown, _id, partial(shown = true))]
    #[keyset(name = Unsure, _id, partial(shown = None))]
    struct Row {
        _id: i32,
        #[serde(default)]
        score: f64,
        #[serde(default = "unlimited")]
        quota: u64,
        #[serde(default = "shown")]
        shown: Option<bool>,
    }
    fn unlimited() -> u64 {
        u64::MAX
    }
    #[allow(clippy::unnecessary_wraps)]
    fn shown() -> Option<bool> {
        Some(true)
    }
    let db = database().await;
    let stored = [
        doc! { "_id": 1 },
        doc! { "_id": 2, "score": 0.0, "quota": 5, "shown": null },
        doc! { "_id": 3, "score": 0.5, "shown": false },
    ];
    let rows = pager::<Row>(&db, stored).await;
    for (order, expected) in
        [(RowSort::Default, &[1, 2][..]), (RowSort::Limited, &[2]), (RowSort::Hidden, &[3])]
    {
        let page = rows.page_by(order).await.unwrap();
        assert_eq!(page.iter().map(|row| row._id).collect::<Vec<_>>(), expected);
    }
    assert_names(rows.page_by(Shown).await, ErrorKind::Misuse, "`shown`");
    assert_names(rows.page_by(Unsure).await, ErrorKind::Misuse, "`shown`");
    assert_eq!(" - hidden".parse::<RowSort>().unwrap(), RowSort::HiddenReversed);
}
