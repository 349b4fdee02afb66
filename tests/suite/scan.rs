//! Scans, splits and snapshots.

use std::time::Duration;

use keyset_support::Deployment;
use mongodb::event::command::CommandEvent;

use crate::common::*;

pub async fn scanned<R: Id + serde::de::DeserializeOwned + Send + 'static, O: Sort>(
    scan: ScanQuery<R, O>,
) -> Vec<i32> {
    ids(&scan.rows().await.unwrap().try_collect::<Vec<_>>().await.unwrap())
}

#[tokio::test]
async fn a_scan_gives_the_sorted_read_and_resumes_from_any_batch() {
    #[derive(Deserialize, Fields)]
    struct Kota {
        kota: String,
    }
    let db = database().await;
    let sales = sales(&db, generated(500)).await;
    let filter = doc! { "channel": "toko" };
    let scan = || sales.scan_by(Terbaru).reversed().filter(filter.clone()).batch_size(60);
    let expected = sorted(&sales, filter.clone(), doc! { "waktu": 1, "_id": 1 }).await;
    let mut batches = scan().batches().await.unwrap();
    let mut seen = Vec::new();
    while let Some(batch) = batches.try_next().await.unwrap() {
        assert!((1..=60).contains(&batch.items.len()));
        seen.extend(ids(&batch.items));
        assert_eq!(scanned(scan().after(batch.cursor.to_string())).await, expected[seen.len()..]);
    }
    assert_eq!(seen, expected);
    let cities: Vec<Kota> = scan().project().rows().await.unwrap().try_collect().await.unwrap();
    assert!(cities.len() == expected.len() && bookstore::CITIES.contains(&cities[0].kota.as_str()));
}

#[tokio::test]
async fn a_scan_stays_two_batches_ahead_at_most_and_frees_its_cursor_when_dropped() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(500)).await;
    recorder.take();
    let mut batches = sales.scan().batch_size(10).batches().await.unwrap();
    batches.try_next().await.unwrap();
    let mut sent = Vec::new();
    let mut wait_for = async |name: &str| {
        while !sent.iter().any(|sent| sent == name) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            sent.extend(recorder.take().into_iter().filter_map(|event| {
                if let CommandEvent::Succeeded(event) = event { Some(event.command_name) } else { None }
            }));
        }
    };
    await_with_timeout(wait_for("getMore")).await;
    drop(batches);
    await_with_timeout(wait_for("killCursors")).await;
    assert!(sent.iter().filter(|name| *name == "getMore").count() <= 2, "{sent:?}");
}

#[tokio::test]
async fn a_scan_carries_on_after_faults_and_gives_up_in_the_end() {
    let server = Deployment::standalone(&[]).await;
    let (recorder, admin) = (CommandRecorder::on(server.uri()).await, server.admin().await);
    let sales = sales(&recorder.db, generated(300)).await;
    let expected = sorted(&sales, doc! {}, Penjualan::sort()).await;
    let fail = async |times: i32, mut data: Document| {
        data.entry("failCommands".to_owned()).or_insert(vec!["getMore"].into());
        fail_commands(&admin, times, data).await;
    };

    let mut batches = sales.scan().batch_size(10).batches().await.unwrap();
    let mut seen = Vec::new();
    while let Some(batch) = batches.try_next().await.unwrap() {
        seen.extend(ids(&batch.items));
        match seen.len() {
            50 => _ = admin.run_command(doc! { "killAllSessions": [] }).await,
            100 => fail(2, doc! { "closeConnection": true }).await,
            150 => fail(1, doc! { "errorCode": 43 }).await,
            200 => {
                let labels = ["SystemOverloadedError", "RetryableError"].as_slice();
                // The driver itself sends such a command a few more times.
                fail(7, doc! { "errorCode": 462, "errorLabels": labels }).await;
            }
            _ => {}
        }
    }
    assert_eq!(seen, expected);
    assert!(recorder.reads().iter().filter(|command| command.contains_key("min")).count() >= 3);

    let rows = sales.scan().batch_size(10).rows().await.unwrap();
    fail(1_000, doc! { "errorCode": 43, "failCommands": ["getMore", "find"] }).await;
    let outcome: Vec<_> = rows.collect().await;
    assert!(outcome.len() < 300 && outcome.iter().position(Result::is_err) == Some(outcome.len() - 1));
}

#[tokio::test]
async fn a_scan_delivers_the_rows_before_one_that_does_not_decode_and_none_after() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    raw(&sales).update_one(doc! { "_id": 1 }, doc! { "$unset": { "kota": 1 } }).await.unwrap();
    let mut outcome: Vec<_> = sales.scan().batch_size(5).rows().await.unwrap().collect().await;
    assert_names(outcome.pop().unwrap(), ErrorKind::Decode, "`_id` 1");
    assert_eq!(ids(&outcome.into_iter().collect::<Result<Vec<_>>>().unwrap()), [7, 2, 5]);
}

#[tokio::test]
async fn parts_are_disjoint_complete_and_near_equal_on_skewed_keys() {
    let db = database().await;
    // Nine rows in ten share one key, and the rest are spread by powers.
    let items =
        pager::<Item>(&db, column((0..40_000_i64).map(|n| if n % 10 == 0 { n.pow(3) } else { 5 }))).await;
    items.collection().create_index(Up::index()).await.unwrap();
    for (filter, count) in [(doc! {}, 4), (doc! { "_id": { "$mod": [5, 1] } }, 8)] {
        let scan = || items.scan_by(Up).filter(filter.clone());
        let sent = serde_json::to_string(&scan().split(count).await.unwrap()).unwrap();
        let mut parts = Vec::new();
        for part in serde_json::from_str::<Vec<Part<Up>>>(&sent).unwrap() {
            parts.push(scanned(scan().part(part)).await);
        }
        let expected = sorted(&items, filter.clone(), Up::sort()).await;
        assert!(parts.concat() == expected && parts.len() == count as usize);
        let largest = parts.iter().map(Vec::len).max().unwrap();
        assert!(4 * largest * parts.len() <= 5 * expected.len(), "{largest} of {}", expected.len());
    }
}

#[tokio::test]
async fn tiny_collections_split_and_parts_resume() {
    let db = database().await;
    for rows in [0, 1, 3, 40] {
        let items = pager::<Item>(&db, column(1..=rows)).await;
        let parts = items.scan().reversed().split(8).await.unwrap();
        assert_eq!(parts.len(), usize::try_from(rows.clamp(1, 8)).unwrap());
        let mut seen = Vec::new();
        for part in &parts {
            let scan = |part: &Part<ItemOrder>| items.scan().reversed().part(part.clone()).batch_size(2);
            let Some(first) = scan(part).batches().await.unwrap().try_next().await.unwrap() else { continue };
            seen.extend(ids(&first.items));
            seen.extend(scanned(scan(part).after(first.cursor.to_string())).await);
            if !std::ptr::eq(part, &raw const parts[0]) {
                assert_invalid(
                    scan(&parts[0]).after(first.cursor).rows().await,
                    "another scope, pin or part",
                );
            }
        }
        assert!(seen.into_iter().eq((1..=rows).rev()));
        assert_invalid(items.scan().part(parts[0].clone()).rows().await, "another order");
        assert_invalid(items.scan().split(0).await, "`parts` must be from 1 to 1024");
    }
}

#[tokio::test]
async fn a_snapshot_travels_in_tokens_and_parts() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=9)).await.secret(Secret::new([1; 32]));
    let first = items.page().snapshot().limit(3).await.unwrap().next.unwrap();
    let parts = serde_json::to_string(&items.scan().snapshot().split(3).await.unwrap()).unwrap();
    raw(&items).delete_many(doc! { "_id": { "$in": [4, 8] } }).await.unwrap();
    raw(&items).insert_one(doc! { "_id": 10 }).await.unwrap();

    let elsewhere = Pager::new(
        database().await.client().database(db.name()).collection::<Item>(items.collection().name()),
    )
    .secret(Secret::new([1; 32]));
    let rest = elsewhere.page().snapshot().after(first.to_string()).with_total().await.unwrap();
    assert_eq!((ids(&rest.items), rest.total), (vec![4, 5, 6, 7, 8, 9], Some(9)));
    assert_eq!(items.page().after(&first).await.unwrap().items, rest.items);
    let mut seen = Vec::new();
    for part in serde_json::from_str::<Vec<Part<ItemOrder>>>(&parts).unwrap() {
        seen.extend(scanned(elsewhere.scan().part(part)).await);
    }
    assert!(seen.into_iter().eq(1..=9));
}

#[tokio::test]
async fn a_snapshot_of_a_collection_that_does_not_exist_yet_is_empty() {
    let db = database().await;
    let items = Pager::new(db.collection::<Item>("none"));
    assert_eq!(items.page().snapshot().await.unwrap().items, []);
    assert_eq!(scanned(items.scan().snapshot()).await, [0; 0]);
    for part in items.scan().snapshot().split(2).await.unwrap() {
        assert_eq!(scanned(items.scan().part(part)).await, [0; 0]);
    }
}

#[tokio::test]
async fn a_snapshot_older_than_the_servers_history_is_expired() {
    let server = Deployment::replica_set(1).await;
    server
        .admin()
        .await
        .run_command(doc! { "setParameter": 1, "minSnapshotHistoryWindowInSeconds": 1 })
        .await
        .unwrap();
    let db = server.database().await;
    let items = pager::<Item>(&db, column(1..=9)).await.secret(Secret::new([1; 32]));
    let token = items.page().snapshot().limit(3).await.unwrap().next.unwrap().to_string();
    let error = await_with_timeout(async {
        loop {
            raw(&items).update_one(doc! {}, doc! { "$inc": { "a": 1 } }).await.unwrap();
            if let Err(error) = items.page().snapshot().after(&token).await {
                break error;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    assert_eq!(error.await.kind(), ErrorKind::Expired);
}

#[tokio::test]
async fn parts_from_an_empty_pages_cursor_hold_the_row_beside_it() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=6)).await;
    let before_all = items.page().before(items.page().await.unwrap().cursor_at(0)).await.unwrap().next;
    let mut seen = Vec::new();
    for part in items.scan().after(before_all).split(2).await.unwrap() {
        seen.extend(scanned(items.scan().part(part.to_string().parse().unwrap())).await);
    }
    assert!(seen.into_iter().eq(1..=6));
}

#[tokio::test]
async fn a_scan_of_a_collection_that_goes_gives_all_its_rows_or_an_error() {
    let db = database().await;
    for (fate, snapshot) in [("renamed", false), ("dropped", false), ("replaced", false), ("dropped", true)] {
        let items = pager::<Item>(&db, column(1..=1_000)).await;
        let scan = || if snapshot { items.scan().snapshot() } else { items.scan() }.batch_size(10);
        let mut batches = scan().batches().await.unwrap();
        let first = batches.try_next().await.unwrap().unwrap();
        match fate {
            "renamed" => rename(items.collection(), "elsewhere").await,
            "dropped" => raw(&items).drop().await.unwrap(),
            _ => rename(&raw(&pager::<Item>(&db, column(1..=500)).await), items.collection().name()).await,
        }
        let rest = batches.try_collect::<Vec<_>>().await;
        assert!(assert_kind(rest, ErrorKind::CollectionGone).is_expired());
        if fate != "replaced" {
            assert_kind(scan().after(first.cursor).rows().await, ErrorKind::CollectionGone);
        }
    }
    // A pager that has scanned one collection scans its successor too.
    let items = pager::<Item>(&db, column(1..=5)).await;
    assert_eq!(scanned(items.scan()).await.len(), 5);
    rename(&raw(&pager::<Item>(&db, column(1..=5_000)).await), items.collection().name()).await;
    assert_eq!(scanned(items.scan().batch_size(1_000)).await.len(), 5_000);
    assert_eq!(scanned(pager::<Item>(&db, []).await.scan()).await.len(), 0);
}

#[tokio::test]
async fn a_scan_outlasts_the_index_that_it_reads() {
    let db = database().await;
    let sales = sales(&db, generated(500)).await;
    let mut rows = sales.scan().batch_size(10).rows().await.unwrap();
    let mut seen = vec![rows.try_next().await.unwrap().unwrap()];
    raw(&sales).drop_indexes().await.unwrap();
    seen.extend(rows.try_collect::<Vec<_>>().await.unwrap());
    assert_eq!(ids(&seen), sorted(&sales, doc! {}, Penjualan::sort()).await);
}

#[tokio::test]
async fn a_scans_cursor_outlives_the_lifetime_of_a_pages() {
    let db = database().await;
    let secret = Secret::new([1; 32]).lifetime(Duration::from_millis(1));
    let items = pager::<Item>(&db, column(1..=4)).await.secret(secret);
    let first = items.scan().batch_size(2).batches().await.unwrap().try_next().await.unwrap().unwrap();
    let saved = first.cursor.to_string();
    tokio::time::sleep(Duration::from_millis(10)).await;
    assert_kind(items.page().after(&saved).await, ErrorKind::Expired);
    assert_eq!(scanned(items.scan().after(saved)).await, [3, 4]);
}

#[tokio::test]
async fn a_time_limit_holds_for_each_batch() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=60)).await;
    let slow =
        || items.scan().filter(doc! { "$where": "sleep(50) || true" }).max_time(Duration::from_secs(2));
    assert!(scanned(slow().batch_size(2)).await.into_iter().eq(1..=60));
    assert_kind(slow().batch_size(60).rows().await, ErrorKind::Driver);
}

#[tokio::test]
async fn a_snapshot_that_fails_says_whether_to_start_again() {
    let server = Deployment::replica_set(1).await;
    let db = server.database().await;
    let items = pager::<Item>(&db, column(1..=4)).await;
    // This is what a snapshot from before a resharding gets.
    fail_commands(&server.admin().await, 1, doc! { "errorCode": 250, "failCommands": ["find"] }).await;
    assert_kind(items.scan().snapshot().rows().await, ErrorKind::Expired);

    db.create_collection("capped").capped(true).size(4_096).await.unwrap();
    let capped = Pager::new(db.collection::<Item>("capped"));
    raw(&capped).insert_one(doc! { "_id": 1 }).await.unwrap();
    if server_version(&db).await < (8, 0) {
        assert_names(capped.scan().snapshot().rows().await, ErrorKind::Misuse, "capped");
    } else {
        assert_eq!(scanned(capped.scan().snapshot()).await, [1]);
    }
}

#[tokio::test]
async fn a_long_scan_reads_stretches_side_by_side_and_still_equals_one_sorted_read() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(9_000)).await;
    for (filter, reversed) in [(doc! {}, false), (doc! { "kategori": { "$gte": "b" } }, true)] {
        let mut expected = sorted(&sales, filter.clone(), Penjualan::sort()).await;
        let mut scan = sales.scan().filter(filter).batch_size(1_000);
        if reversed {
            scan = scan.reversed();
            expected.reverse();
        }
        recorder.take();
        let batches: Vec<_> = scan.clone().batches().await.unwrap().try_collect().await.unwrap();
        assert!(recorder.reads().iter().filter(|read| read.contains_key("skip")).count() >= 3);
        assert!(batches.iter().all(|batch| (1..=1_000).contains(&batch.items.len())));
        assert_eq!(batches.iter().flat_map(|batch| ids(&batch.items)).collect::<Vec<_>>(), expected);
        let rest: Vec<_> = scan.after(&batches[0].cursor).rows().await.unwrap().try_collect().await.unwrap();
        assert_eq!(ids(&rest), expected[1_000..]);
    }

    let many = pager::<Item>(&recorder.db, column(0..40_000)).await;
    many.collection().create_index(Up::index()).await.unwrap();
    let mut batches = many.scan_by(Up).batch_size(1_000).batches().await.unwrap();
    batches.try_next().await.unwrap();
    many.collection().drop().await.unwrap();
    let rest: Vec<_> = batches.collect().await;
    assert_eq!(rest.iter().position(Result::is_err), Some(rest.len() - 1));
    assert_kind(rest.into_iter().last().unwrap(), ErrorKind::CollectionGone);
}

#[tokio::test]
async fn a_scan_keeps_to_one_cursor_where_stretches_would_be_slow_or_cut_a_tie() {
    let recorder = CommandRecorder::new().await;
    let once_an_array = pager::<Item>(&recorder.db, column(0..9_000)).await;
    once_an_array.collection().create_index(Unique::index()).await.unwrap();
    raw(&once_an_array).insert_one(doc! { "_id": -1, "a": [-1, -2] }).await.unwrap();
    raw(&once_an_array).delete_one(doc! { "_id": -1 }).await.unwrap();
    let tied = pager::<Item>(&recorder.db, column((0..9_000).map(|n| n / 7))).await;
    index(&tied, Unique::sort(), IndexOptions::default()).await;
    for items in [once_an_array, tied] {
        recorder.take();
        let rows: Vec<_> =
            items.scan_by(Unique).batch_size(1_000).rows().await.unwrap().try_collect().await.unwrap();
        assert_eq!(rows.len(), 9_000);
        assert_eq!(recorder.reads().iter().filter(|read| read.contains_key("skip")).count(), 1);
    }
}

#[tokio::test]
async fn rows_that_were_held_back_do_not_overfill_a_batch() {
    let db = database().await;
    let row = |id: i32| {
        doc! { "_id": id, "a": id / 6, "g": id % 2 }
            .into_iter()
            .chain((id % 6 > 3).then(|| ("b".to_owned(), 1.into())))
            .collect()
    };
    let items = pager::<Item>(&db, (0..60).map(row)).await;
    items.collection().create_index(UpUp::index()).await.unwrap();
    let scan = items.scan_by(UpUp).filter(doc! { "g": { "$in": [0, 1] } }).batch_size(10);
    let batches: Vec<_> =
        scan.batches().await.unwrap().map_ok(|batch| ids(&batch.items)).try_collect().await.unwrap();
    assert!(batches.iter().all(|batch| batch.len() <= 10) && batches.concat().into_iter().eq(0..60));
}

#[tokio::test]
async fn a_collection_that_goes_after_a_split_or_from_under_a_view_is_an_error() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=100)).await;
    let name = items.collection().name();
    db.create_collection("view").view_on(name.to_owned()).pipeline([]).await.unwrap();
    let view = Pager::new(db.collection::<Item>("view"));
    let whole = items.scan().split(1).await.unwrap()[0].to_string();
    let saved = view.page().await.unwrap().next;
    assert_eq!(scanned(items.scan().part(whole.parse().unwrap())).await.len(), 100);

    raw(&items).drop().await.unwrap();
    assert_kind(items.scan().part(whole.parse().unwrap()).rows().await, ErrorKind::CollectionGone);
    assert_kind(view.scan().after(&saved).rows().await, ErrorKind::CollectionGone);

    // This view never had a collection under it.
    bookstore::load(items.collection(), column(1..=100)).await;
    let added = [doc! { "$unionWith": name }];
    db.create_collection("union").view_on("nothing".to_owned()).pipeline(added).await.unwrap();
    assert_eq!(scanned(Pager::new(db.collection::<Item>("union")).scan().after(saved)).await.len(), 80);
}

#[tokio::test]
async fn a_split_that_an_index_answers_is_exact_and_reads_no_row() {
    let recorder = CommandRecorder::new().await;
    let sales = sales(&recorder.db, generated(3_000)).await;
    for filter in [doc! {}, doc! { "kategori": { "$gte": "f" } }] {
        let scan = || sales.scan().filter(filter.clone());
        recorder.take();
        let parts = scan().split(5).await.unwrap();
        assert_eq!(recorder.cost().await.docs, 0);
        let mut rows = Vec::new();
        for part in parts {
            rows.push(scanned(scan().part(part)).await);
        }
        assert_eq!(rows.concat(), sorted(&sales, filter.clone(), Penjualan::sort()).await);
        assert!(rows.len() == 5 && rows.iter().all(|part| part.len().abs_diff(rows[0].len()) <= 1));
    }
}

#[tokio::test]
async fn parts_keep_to_the_cursors_that_the_scan_was_given() {
    let db = database().await;
    let items = pager::<Item>(&db, column(["a", "B", "c", "D", "e", "F"])).await;
    let in_parts = async |scan: ScanQuery<Item, Blind>| {
        let mut rows = Vec::new();
        for part in scan.split(2).await.unwrap() {
            let part = items.scan_by(Blind).part(part.to_string().parse().unwrap()).rows().await.unwrap();
            rows.extend(part.try_collect::<Vec<_>>().await.unwrap());
        }
        ids(&rows)
    };
    // Only the server can tell which of these two is the further.
    let all = items.page_by(Blind).await.unwrap();
    let [near, far] = [0, 3].map(|at| all.cursor_at(at));
    assert_eq!(in_parts(items.scan_by(Blind).after(&far).after(&near)).await, [5, 6]);
    assert_eq!(in_parts(items.scan_by(Blind).after(&near).after(&far)).await, [5, 6]);

    // This cursor holds only the first key.
    let empty = items.page_by(Blind).filter(doc! { "_id": 0 }).seek(["d"]).await.unwrap();
    assert_eq!(in_parts(items.scan_by(Blind).after(empty.end)).await, [4, 5, 6]);
}
