//! Each way of asking for a page, on the twelve sales.

use std::assert_matches;

use crate::common::*;

const ALL: [i32; 12] = [7, 2, 5, 1, 4, 3, 6, 8, 9, 11, 10, 12];

#[tokio::test]
async fn three_pages_of_four_with_and_without_the_index() {
    let db = database().await;
    for sales in [pager(&db, bookstore::sales()).await, sales(&db, bookstore::sales()).await] {
        assert_eq!(walk_ids(|| sales.page().limit(4)).await, [[7, 2, 5, 1], [4, 3, 6, 8], [9, 11, 10, 12]]);
        assert_eq!(
            walk_ids(|| sales.page().reversed().limit(6)).await,
            [[12, 10, 11, 9, 8, 6], [3, 4, 1, 5, 2, 7]]
        );
        assert_eq!(
            walk_ids(|| sales.page_by(PerKota).filter(doc! { "kota": "Bandung" }).limit(2)).await,
            [vec![10, 6], vec![2]]
        );
    }
}

#[tokio::test]
async fn a_late_insert_shifts_skip_and_not_the_cursor() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let first = sales.page().limit(4).await.unwrap();
    raw(&sales).insert_one(bookstore::late_sale()).await.unwrap();
    assert_eq!(ids(&sales.page().limit(4).after(first.next).await.unwrap().items), [4, 3, 6, 8]);
    let skipped = sales.collection().find(doc! {}).sort(Penjualan::sort()).skip(4).limit(4).await.unwrap();
    assert_eq!(ids(&skipped.try_collect::<Vec<_>>().await.unwrap()), [1, 4, 3, 6]);
}

#[tokio::test]
async fn explain_reports_the_query_that_the_third_page_sends() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, bookstore::sales()).await;
    let second = sales.page().limit(4).skip_pages(1).await.unwrap();
    let third = || sales.page().limit(4).after(second.next.clone());
    let cost = third().explain().await.unwrap();
    assert!(
        (4..=6).contains(&cost.keys_examined)
            && (4..=6).contains(&cost.docs_examined)
            && !cost.sorted_in_memory,
        "{cost:?}"
    );
    assert_eq!(cost.index, Penjualan::index().options.unwrap().name);

    recorder.take();
    third().await.unwrap();
    let [sent] = recorder.reads().try_into().unwrap();
    for part in ["filter", "sort", "hint", "min", "max", "limit", "skip"] {
        assert_eq!(sent.get(part), cost.command.get(part), "{part}");
    }
    sales.collection().find(doc! {}).sort(Penjualan::sort()).skip(8).limit(4).await.unwrap();
    assert_eq!(recorder.cost().await.keys, 12);

    let unindexed =
        pager::<Penjualan>(&recorder.db, bookstore::sales()).await.page().explain().await.unwrap();
    assert!(unindexed.sorted_in_memory && unindexed.index.is_none() && unindexed.docs_examined == 12);
}

#[tokio::test]
async fn jumps_go_either_way_and_stop_at_the_ends() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let page = || sales.page().limit(4);
    let first = page().await.unwrap();
    let third = page().after(first.next.clone()).skip_pages(1).await.unwrap();
    assert_eq!((ids(&third.items), third.next.is_some()), (vec![9, 11, 10, 12], false));
    let back = page().before(third.previous).skip_pages(1).await.unwrap();
    assert_eq!((ids(&back.items), back.previous.is_some()), (vec![7, 2, 5, 1], false));

    for pages in [2, 9] {
        let beyond = page().after(first.next.clone()).skip_pages(pages).await.unwrap();
        assert!(beyond.items.is_empty() && beyond.next.is_none());
        assert_eq!(ids(&page().before(beyond.previous).await.unwrap().items), [9, 11, 10, 12]);
    }
    let before_the_start = page().last().skip_pages(5).await.unwrap();
    assert_eq!(ids(&page().cursor(before_the_start.next).await.unwrap().items), [7, 2, 5, 1]);
}

#[tokio::test]
async fn between_starting_at_and_around() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let all = sales.page().await.unwrap();
    let (at, page) = (|index| all.cursor_at(index), || sales.page().limit(3));

    let between = page().after(at(1)).before(at(6)).await.unwrap();
    assert_eq!(ids(&between.items), ALL[2..5]);
    let rest = page().after(between.next).before(at(6)).await.unwrap();
    assert_eq!((ids(&rest.items), rest.next), (ALL[5..6].to_vec(), None));
    assert_eq!(ids(&page().after(at(1)).before(at(6)).last().await.unwrap().items), ALL[3..6]);
    for (after, before) in [(4, 4), (4, 5), (6, 1)] {
        assert_eq!(page().after(at(after)).before(at(before)).await.unwrap().items.len(), 0);
    }

    for index in 0..12 {
        let from = page().starting_at(at(index)).await.unwrap();
        assert_eq!(
            (ids(&from.items), from.previous.is_some()),
            (ALL[index..12.min(index + 3)].to_vec(), index > 0)
        );
        let around = page().around(PenjualanCursor::of(&all.items[index]).unwrap()).await.unwrap();
        let start = index.saturating_sub(1).min(9);
        assert_eq!(ids(&around.items), ALL[start..start + 3]);
        assert_eq!((around.previous.is_some(), around.next.is_some()), (start > 0, start < 9));
    }
    assert_eq!(at(12), None);
}

#[tokio::test]
async fn the_last_rows_cursor_polls_for_new_rows() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let oldest_first = || sales.page_by(Terbaru).reversed();
    let end = oldest_first().await.unwrap().cursor_at(11);
    assert_eq!(oldest_first().after(end.clone()).await.unwrap().items.len(), 0);
    raw(&sales).insert_one(bookstore::late_sale()).await.unwrap();
    assert_eq!(ids(&oldest_first().after(end).await.unwrap().items), [90]);
}

#[tokio::test]
async fn the_pieces_work_with_the_plain_driver() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let first = sales.page().limit(4).await.unwrap();
    let cursor: PenjualanCursor = PenjualanCursor::of(&first.items[3]).unwrap().to_string().parse().unwrap();
    assert_eq!(Some(&cursor), first.next.as_ref());
    assert_eq!(
        cursor.key().unwrap(),
        PenjualanKey { kategori: "filsafat".into(), judul_buku: "Filsafat Ilmu".into(), _id: 1 }
    );
    assert_eq!(sorted(&sales, cursor.filter_after().unwrap(), Penjualan::sort()).await, ALL[4..]);
    assert_eq!(sorted(&sales, cursor.filter_before().unwrap(), Penjualan::sort()).await, ALL[..3]);
}

#[tokio::test]
async fn two_filters_both_apply_and_options_reach_the_server() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, bookstore::sales()).await;
    let query = sales
        .page()
        .filter(doc! { "harga_total": { "$gt": 90_000 } })
        .filter(doc! { "harga_total": { "$lt": 100_000 } });
    recorder.take();
    let query =
        query.comment("report").max_time(std::time::Duration::from_secs(9)).hint(Hint::Name("_id_".into()));
    assert_eq!(ids(&tokio::spawn(query.into_future()).await.unwrap().unwrap().items), [1, 3, 6]);
    let sent = &recorder.reads()[0];
    assert_eq!(
        (sent.get_str("comment").unwrap(), sent.get_i32("maxTimeMS").unwrap(), sent.get_str("hint").unwrap()),
        ("report", 9_000, "_id_")
    );
}

#[tokio::test]
async fn create_indexes_is_idempotent_and_accepts_an_equivalent_index() {
    let db = database().await;
    let sales = pager::<Penjualan>(&db, bookstore::sales()).await;
    index(
        &sales,
        doc! { "waktu": 1.0, "_id": 1_i64 },
        IndexOptions::builder().name("mine".to_owned()).build(),
    )
    .await;
    for _ in 0..2 {
        sales.create_indexes().await.unwrap();
        assert_eq!(sales.collection().list_index_names().await.unwrap().len(), 4);
    }
    assert_eq!(sales.page_by(Terbaru).explain().await.unwrap().index.as_deref(), Some("mine"));
}

#[tokio::test]
async fn a_missing_index_gives_one_warning_that_names_it() {
    let db = database().await;
    let sales = pager::<Penjualan>(&db, bookstore::sales()).await;
    let (_guard, logs) = capture_logs();
    walk(|| sales.page().limit(4)).await;
    let logs = logs();
    let warnings: Vec<_> = logs.lines().filter(|line| line.contains("WARN")).collect();
    assert_matches!(warnings[..], [line] if line.contains(&Penjualan::index().keys.to_string()), "{logs}");
}

#[tokio::test]
async fn a_clients_cursor_cannot_escape_after_and_before() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let all = sales.page().await.unwrap();
    let fenced = || sales.page().after(all.cursor_at(3)).before(all.cursor_at(8));
    let (early, late) =
        (sales.page().limit(1).await.unwrap().next, sales.page().limit(1).last().await.unwrap().previous);
    let escapes = [
        fenced().cursor(early.clone()),
        fenced().cursor(late),
        fenced().starting_at(early.clone()),
        fenced().around(early),
    ];
    for escape in escapes {
        let page = escape.with_total().await.unwrap();
        assert_eq!((ids(&page.items), page.total), (ALL[4..8].to_vec(), Some(12)));
    }
}
