//! Totals, lookahead, projections, pipelines, joins and spans.

use mongodb::event::command::CommandEvent;

use crate::common::*;

#[tokio::test]
async fn totals_and_lookahead_come_only_when_asked_for() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(105)).await;
    let page = || sales.page().limit(10);
    let plain = page().await.unwrap();
    assert_eq!((plain.total, plain.pages_ahead), (None, None));
    assert_eq!(
        page()
            .filter(doc! { "_id": { "$gt": 5 } })
            .after(plain.next.clone())
            .with_total()
            .await
            .unwrap()
            .total,
        Some(100)
    );
    assert_eq!(page().filter(doc! { "_id": 0 }).with_total().await.unwrap().total, Some(0));

    for (skipped, asked, expected) in
        [(0, 5, 5), (5, 5, 5), (6, 5, 4), (9, 5, 1), (10, 5, 0), (3, 1, 1), (3, 0, 0)]
    {
        assert_eq!(
            page().skip_pages(skipped).lookahead(asked).await.unwrap().pages_ahead,
            Some(expected),
            "{skipped} {asked}"
        );
    }
    let last = page().last().await.unwrap();
    assert_eq!(page().before(last.previous).skip_pages(2).lookahead(5).await.unwrap().pages_ahead, Some(3));

    recorder.take();
    page().after(plain.next).lookahead(5).await.unwrap();
    let cost = recorder.cost().await;
    assert!(cost.command_count == 2 && cost.docs == 12 && cost.keys > 50, "{cost:?}");
}

#[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
#[serde(deny_unknown_fields)]
struct Kartu {
    kategori: String,
    judul_buku: String,
}

#[tokio::test]
async fn a_projection_sends_only_its_fields_and_reads_only_a_covering_index() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct Waktu {
        waktu: DateTime,
    }
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(200)).await;
    let whole = sales
        .page()
        .limit(200)
        .await
        .unwrap()
        .map(|sale| Kartu { kategori: sale.kategori, judul_buku: sale.judul_buku });
    recorder.take();
    assert_eq!(walk(|| sales.page().project::<Kartu>()).await.concat(), whole.items);
    assert!(recorder.take().iter().all(
        |event| !matches!(event, CommandEvent::Succeeded(event) if has_field(&event.reply, "harga_total"))
    ));

    walk(|| sales.page().project::<Kartu>()).await;
    walk(|| sales.page().filter(doc! { "kategori": "novel" }).project::<Kartu>()).await;
    walk(|| sales.page().filter(doc! { "kategori": { "$gte": "novel" } }).project::<Kartu>()).await;
    walk(|| sales.page_by(PerKota).filter(doc! { "kota": "Medan" }).limit(5).project::<Waktu>()).await;
    let cost = recorder.cost().await;
    assert!(cost.keys > 400 && cost.docs == 0, "{cost:?}");
}

#[tokio::test]
async fn a_projection_without_the_key_needs_a_secret() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct OnlyId {
        _id: i32,
    }
    let db = database().await;
    let items = pager::<Item>(&db, column([4, 3, 2, 1])).await;
    assert_names(
        items.page_by(Up).project::<OnlyId>().await,
        ErrorKind::Misuse,
        "hides `a`, and a plain token would show it; give the pager a secret",
    );
    let items = items.secret(Secret::new([1; 32]));
    let pages = walk(|| items.page_by(Up).limit(2).project::<OnlyId>()).await;
    assert_eq!(pages, [[4, 3], [2, 1]].map(|page| page.map(|_id| OnlyId { _id })));
}

#[tokio::test]
async fn a_projection_follows_nesting_flattening_aliases_and_defaults() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct Inner {
        x: i32,
    }
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct Card {
        #[serde(default)]
        a: i32,
        nested: Inner,
        #[serde(flatten)]
        flat: Inner,
        #[serde(alias = "old")]
        new: i32,
    }
    #[derive(Clone, Debug, PartialEq, Deserialize, Fields)]
    struct Covered {
        #[serde(default)]
        a: i32,
    }
    let db = database().await;
    let items =
        pager::<Item>(&db, [doc! { "_id": 1, "nested": { "x": 2, "y": 0 }, "x": 3, "old": 4, "other": 0 }])
            .await;
    items.collection().create_index(Up::index()).await.unwrap();
    let query = || items.page_by(Up).project::<Card>();
    assert_eq!(
        query().await.unwrap().items,
        [Card { a: 0, nested: Inner { x: 2 }, flat: Inner { x: 3 }, new: 4 }]
    );
    assert!(
        query()
            .explain()
            .await
            .unwrap()
            .command
            .get_document("projection")
            .unwrap()
            .keys()
            .eq(["_id", "a", "nested.x", "new", "old", "x"])
    );
    assert_eq!(items.page_by(Up).project::<Covered>().await.unwrap().items, [Covered { a: 0 }]);
}

#[tokio::test]
async fn a_pipeline_pages_over_groups_computed_keys_and_relevance() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
    #[keyset(desc(terjual), _id)]
    struct Terlaris {
        _id: String,
        terjual: i32,
    }
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let best = Pager::new(sales.collection().clone_with_type::<Terlaris>());
    let grouped = || {
        best.page()
            .filter(doc! { "kategori": { "$ne": "novel" } })
            .pipeline([doc! { "$group": { "_id": "$judul_buku", "terjual": { "$sum": "$jumlah" } } }])
    };
    let titles = [
        "Atomic Habits",
        "Filosofi Teras",
        "The Power of Habit",
        "Deep Work",
        "Eksistensialisme",
        "Filsafat Ilmu",
    ];
    assert!(walk(|| grouped().limit(2)).await.concat().iter().map(|row| &row._id).eq(titles));
    assert_eq!(grouped().limit(1).with_total().await.unwrap().total, Some(6));

    let items = Pager::new(sales.collection().clone_with_type::<Item>());
    let price = doc! { "$set": { "a": { "$divide": ["$harga_total", "$jumlah"] } } };
    assert_eq!(
        walk_ids(|| items.page_by(Down).pipeline([price.clone()]).limit(5)).await.concat(),
        [9, 10, 11, 12, 3, 6, 1, 2, 4, 5, 8, 7]
    );

    index(&items, doc! { "judul_buku": "text" }, IndexOptions::default()).await;
    let search = doc! { "$text": { "$search": "atomic habits" } };
    let score = doc! { "$set": { "a": { "$meta": "textScore" } } };
    assert_eq!(
        walk_ids(|| items.page_by(Down).filter(search.clone()).pipeline([score.clone()]).limit(1))
            .await
            .concat(),
        [9, 11, 12]
    );
    let in_stages = || {
        items
            .page_by(Down)
            .filter(doc! { "kota": "Jakarta" })
            .pipeline([doc! { "$match": &search }, score.clone()])
    };
    assert_eq!(walk_ids(|| in_stages().limit(1)).await.concat(), [9, 12]);
    assert_eq!(walk_ids(|| sales.page().filter(search.clone()).limit(1)).await.concat(), [9, 11, 12]);

    let unwound = || items.page().pipeline([doc! { "$set": { "n": [1, 2] } }, doc! { "$unwind": "$n" }]);
    assert_kind(unwound().limit(3).await, ErrorKind::Tie);
}

#[tokio::test]
async fn a_join_runs_on_the_page_alone_and_does_not_bend_the_cursors() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Line {
        _id: i32,
        line: Document,
    }
    let db = database().await;
    let orders = pager::<Item>(&db, column(1..=100)).await;
    // Order n has n % 3 lines, and orders 11 to 15, a whole page, have none.
    let lines_of = |order: i32| if (11..=15).contains(&order) { 0 } else { order % 3 };
    let lines = db.collection::<Document>("lines");
    bookstore::load(
        &lines,
        (1..=100).flat_map(|order| (0..lines_of(order)).map(move |_| doc! { "order": order })),
    )
    .await;
    lines.create_index(IndexModel::builder().keys(doc! { "order": 1 }).build()).await.unwrap();
    let stages = [
        doc! { "$lookup": { "from": "lines", "localField": "_id", "foreignField": "order", "as": "line" } },
        doc! { "$unwind": "$line" },
    ];
    let expected: Vec<_> = (1..=100).flat_map(|order| (0..lines_of(order)).map(move |_| order)).collect();

    for pipeline in [vec![], vec![doc! { "$set": { "seen": true } }]] {
        let query = || orders.page().pipeline(pipeline.clone()).limit(5).then::<Line>(stages.clone());
        let (mut seen, mut cursor) = (Vec::new(), None);
        for _ in 0..20 {
            let page = query().after(cursor).await.unwrap();
            for (at, line) in page.items.iter().enumerate() {
                assert_eq!(page.cursor_at(at).unwrap().key().unwrap()._id, line._id);
                seen.push(line._id);
            }
            cursor = page.next;
        }
        assert_eq!((seen, cursor), (expected.clone(), None));
    }

    let look_ups = async || {
        let stats = lines
            .aggregate([doc! { "$indexStats": {} }, doc! { "$match": { "name": "order_1" } }])
            .await
            .unwrap()
            .try_next()
            .await;
        stats.unwrap().unwrap().get_document("accesses").unwrap().get_i64("ops").unwrap()
    };
    let before = look_ups().await;
    let after = orders.page().limit(50).await.unwrap().next;
    orders.page().after(after).limit(5).then::<Line>(stages).await.unwrap();
    assert!((1..=6).contains(&(look_ups().await - before)));
}

#[tokio::test]
async fn a_page_has_one_span_and_no_key_values() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let first = sales.page().limit(4).await.unwrap();
    let (_guard, logs) = capture_logs();
    sales.page().limit(4).after(first.next).await.unwrap();
    let logs = logs();
    let namespace = sales.collection().namespace();
    assert_eq!(logs.lines().count(), 1, "{logs}");
    assert!(
        logs.contains(&format!(
            r#"keyset.page{{namespace="{namespace}" order="default" way="seek" rows=4}}"#
        )),
        "{logs}"
    );
    assert!(!logs.to_lowercase().contains("filsafat"));
}

#[tokio::test]
async fn a_projection_keeps_a_missing_struct_apart_from_one_of_nulls() {
    #[derive(Debug, PartialEq, Deserialize, Fields)]
    struct Alamat {
        provinsi: Option<String>,
    }
    #[derive(Debug, PartialEq, Deserialize, Keyset, Fields)]
    #[keyset(alamat.provinsi, _id)]
    struct Row {
        alamat: Option<Alamat>,
    }
    let db = database().await;
    let rows = pager::<Row>(&db, [doc! { "_id": 1 }, doc! { "_id": 2, "alamat": {} }]).await;
    rows.create_indexes().await.unwrap();
    assert_eq!(rows.page().project::<Row>().await.unwrap().items, rows.page().await.unwrap().items);
}

#[tokio::test]
async fn a_joined_item_has_no_cursor_if_its_id_is_not_one_rows() {
    let db = database().await;
    let items = pager::<Item>(&db, column([vec![1, 2], vec![3]])).await.secret(Secret::new([1; 32]));
    let unwound = items.page_by(Unique).pipeline([doc! { "$unwind": "$a" }]);
    let page = unwound.then::<Item>([doc! { "$unset": "a" }]).await.unwrap();
    assert_eq!([0, 1, 2].map(|at| page.cursor_at(at).is_some()), [false, false, true]);
}

#[tokio::test]
async fn a_joined_item_has_no_cursor_if_a_stage_gave_it_another_rows_id() {
    let db = database().await;
    let items = pager::<Item>(&db, column([10, 20])).await.secret(Secret::new([1; 32]));
    let swapped =
        items.page_by(Up).then::<Item>([doc! { "$replaceWith": { "_id": { "$subtract": [3, "$_id"] } } }]);
    assert_eq!(swapped.await.unwrap().cursor_at(0), None);
    let merged = items
        .page_by(Up)
        .then::<Item>([doc! { "$replaceWith": { "$mergeObjects": ["$$ROOT", { "b": 1 }] } }]);
    assert_eq!(merged.await.unwrap().cursor_at(0).unwrap().key().unwrap(), UpKey { a: 10.into(), _id: 1 });
}
