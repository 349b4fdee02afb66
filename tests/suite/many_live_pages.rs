//! Many live pages at once: that each stays true, what they share, and what they leave alone.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use mongodb::event::EventHandler;
use mongodb::event::command::CommandEvent;

use crate::common::*;
use crate::follow::{Row, RowOrder, next, set_images, write};
use crate::live::catch_up;

type Query = PageQuery<'static, Row, RowOrder>;

/// Queries of every kind, over rows that `follow::write` changes.
pub async fn random_queries(rows: &Pager<Row>, random: &mut Rng, count: usize) -> Vec<Query> {
    let all = rows.page().limit(1_000).await.unwrap();
    let filters = [
        doc! {},
        doc! { "b": 1 },
        doc! { "b": 2_i64, "gone": null },
        doc! { "b": { "$in": [0.0, null] } },
        doc! { "b": { "$ne": 2 } },
        doc! { "a": { "$gte": 30, "$lt": 70 }, "b": { "$in": [1, 2] } },
        doc! { "$or": [{ "b": 0 }, { "a": { "$lt": 20 } }] },
        doc! { "$expr": { "$gt": ["$b", 0] } },
    ];
    let query = |_| {
        let mut query = rows.page().filter(pick(random, &filters)).limit(random.usize(1..6));
        let mut cursor = || all.cursor_at(random.usize(..all.items.len().max(1)));
        let (cursor, other) = (cursor(), cursor());
        query = match random.u8(..10) {
            0 => query,
            1 => query.last(),
            2 => query.reversed(),
            3 => query.before(cursor),
            4 => query.around(cursor),
            5 => query.starting_at(cursor),
            6 => query.after(cursor).before(other),
            7 => query.after(cursor).skip_pages(1),
            8 => query.pipeline([doc! { "$set": { "a": { "$subtract": [99, "$a"] } } }]),
            _ => query.after(cursor),
        };
        match random.u8(..6) {
            0 => query.with_total(),
            1 => query.lookahead(3),
            _ => query,
        }
    };
    (0..count).map(query).collect()
}

/// Opens `queries`, and compares each with a fresh read after each of `rounds` runs of `disturb`.
pub async fn stay_true(queries: Vec<Query>, rounds: usize, mut disturb: impl AsyncFnMut(usize)) {
    let mut pages = Vec::new();
    for round in 0..rounds {
        // Some open in the middle of the writes.
        let opening = queries.iter().skip(pages.len()).take(queries.len().div_ceil(2));
        let opening = futures_util::future::try_join_all(opening.map(|query| query.clone().live()));
        pages.extend(tokio::join!(opening, disturb(round)).0.unwrap());
        for (query, (page, updates)) in queries.iter().zip(&mut pages) {
            catch_up(page, updates, &query.clone().await.unwrap()).await;
        }
    }
}

#[tokio::test]
async fn every_page_stays_equal_to_a_fresh_read() {
    let db = database().await;
    for seed in seeds(2) {
        let mut random = Rng::with_seed(seed);
        let rows = (1..=40).map(|id| doc! { "_id": id, "a": random.i32(0..100), "b": id % 3 });
        let rows = pager::<Row>(&db, rows.collect::<Vec<_>>()).await;
        rows.create_indexes().await.unwrap();
        set_images(&db, &rows, seed % 2 == 1).await;
        let queries = random_queries(&rows, &mut random, 60).await;
        stay_true(queries, 10, async |round| {
            for _ in 0..[1, 1, 12][round % 3] {
                write(&raw(&rows), &mut random, 45).await.unwrap();
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_pin_is_matched_as_the_server_matches_it() {
    let db = database().await;
    db.create_collection("blind").collation(blind()).await.unwrap();
    let decimal = |text: &str| Bson::Decimal128(text.parse().unwrap());
    let cases: [(&str, Bson, Bson); 7] = [
        ("plain", 7.into(), vec![1, 7].into()),
        ("plain", 1_200.into(), decimal("1.2E+3")),
        ("plain", 0.5.into(), decimal("0.50")),
        ("plain", doc! { "n": 1 }.into(), doc! { "n": 1.0 }.into()),
        ("plain", "acme".into(), Bson::Symbol("acme".into())),
        ("plain", f64::NAN.into(), decimal("NaN")),
        ("blind", "acme".into(), "ACME".into()),
    ];
    for (id, (name, pinned, stored)) in (1..).zip(cases) {
        let rows = Pager::new(db.collection::<Row>(name));
        raw(&rows).insert_one(doc! { "_id": id, "a": 1 }).await.unwrap();
        let (mut page, mut updates) = rows.page().filter(doc! { "at.tenant": pinned }).live().await.unwrap();
        raw(&rows).update_one(doc! { "_id": id }, doc! { "$set": { "at.tenant": stored } }).await.unwrap();
        page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        assert_eq!(ids(&page.items), [id]);
    }
}

/// The numbers of change streams opened, of pages read, of look-ups and of counts, since the last call.
fn work(recorder: &CommandRecorder) -> [usize; 4] {
    let reads = recorder.reads();
    let count_reads = |predicate: fn(&Document) -> bool| reads.iter().filter(|read| predicate(read)).count();
    [
        count_reads(|read| has_field(read, "$changeStream") && !has_field(read, "resumeAfter")),
        count_reads(|read| read.contains_key("sort")),
        count_reads(|read| has_operator_on(read, "_id", "$in")),
        count_reads(|read| has_field(read, "$count")),
    ]
}

#[tokio::test]
async fn a_write_costs_only_the_pages_that_it_may_concern() {
    let recorder = CommandRecorder::new().await;
    let rows =
        pager::<Row>(&recorder.db, (0..1_000).map(|id| doc! { "_id": id, "a": id, "b": id % 50 })).await;
    let of = |tenant: i32| rows.clone().page().filter(doc! { "b": tenant }).limit(3);
    let mut pages = Vec::new();
    for copy in 0..200 {
        pages.push(of(copy % 40).scope(copy).live().await.unwrap());
    }
    assert_eq!(work(&recorder)[0], 1);

    // Events are routed in turn, so once this one has come through, so have those before it.
    let mut marks = 0;
    let mut cost_of = async |write: Document| {
        recorder.db.run_command(write).await.unwrap();
        marks += 1;
        raw(&rows).update_one(doc! { "_id": 0 }, doc! { "$set": { "mark": marks } }).await.unwrap();
        for (page, updates) in pages.iter_mut().step_by(40) {
            page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        }
        let [_, reads, look_ups, _] = work(&recorder);
        (reads - 1, look_ups)
    };
    let name = rows.collection().name();
    let update = |filter, set| doc! { "update": name, "updates": [{ "q": filter, "u": { "$set": set }, "multi": true }] };
    let unseen = [
        (update(doc! { "b": 45 }, doc! { "other": 1 }), 0),
        (update(doc! { "_id": 901 }, doc! { "other": 1 }), 0),
        (update(doc! { "_id": 46 }, doc! { "a": 0 }), 1),
        (update(doc! { "_id": 902 }, doc! { "a": 800 }), 1),
        (
            doc! { "insert": name, "documents": [{ "_id": -1, "a": 0, "b": 47 }, { "_id": -2, "a": 700, "b": 3 }] },
            0,
        ),
        (doc! { "delete": name, "deletes": [{ "q": { "_id": 904 }, "limit": 1 }] }, 0),
    ];
    for (write, look_ups) in unseen {
        assert_eq!(cost_of(write.clone()).await, (0, look_ups), "{write}");
    }

    raw(&rows).update_one(doc! { "_id": 49 }, doc! { "$set": { "b": 5 } }).await.unwrap();
    for (copy, (page, updates)) in (0..).zip(&mut pages).skip(5).step_by(40) {
        for _ in 0..3 {
            page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
        }
        assert_eq!(ids(&page.items), [5, 49, 55]);
        let next = page.next.as_ref().unwrap().to_string();
        assert_eq!(of(5).scope(copy).after(next).await.unwrap().items[0]._id, 105);
    }
    // One read for the five equal pages, and the five plain pages just above.
    assert_eq!(work(&recorder), [0, 1 + 5, 1, 0]);
}

#[tokio::test]
async fn the_stream_closes_with_the_last_page() {
    let recorder = CommandRecorder::new().await;
    let rows = pager::<Row>(&recorder.db, column([1])).await;
    let (first, (mut page, mut updates)) =
        (rows.page().limit(1).live().await.unwrap(), rows.page().live().await.unwrap());
    drop(first);
    raw(&rows).insert_one(doc! { "_id": 2, "a": 2 }).await.unwrap();
    page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
    drop(updates);
    await_with_timeout(async {
        let mut quiet = 0;
        while quiet < 25 {
            tokio::time::sleep(Duration::from_millis(100)).await;
            quiet = if recorder.take().is_empty() { quiet + 1 } else { 0 };
        }
    })
    .await;
    assert_eq!(rows.page().live().await.unwrap().0.items.len(), 2);
    assert_eq!(work(&recorder)[0], 1);
}

#[tokio::test]
async fn a_slow_consumer_gets_the_net_difference_and_holds_nobody_up() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1, 2])).await;
    let ((mut slow, mut slow_updates), (mut quick, mut updates)) =
        (rows.page().live().await.unwrap(), rows.page().live().await.unwrap());
    for b in 1..=20 {
        raw(&rows).update_one(doc! { "_id": 1 }, doc! { "$set": { "b": b } }).await.unwrap();
        catch_up(&mut quick, &mut updates, &rows.page().await.unwrap()).await;
    }
    slow.apply(slow_updates.try_next().await.unwrap().unwrap());
    assert_eq!(slow.items, quick.items);
}

#[tokio::test]
async fn counts_follow_and_are_taken_at_most_once_a_second() {
    let recorder = CommandRecorder::new().await;
    let rows = pager::<Row>(&recorder.db, column(1..=3)).await;
    let query = || rows.page().limit(2).with_total().lookahead(50);
    let started = Instant::now();
    let mut pages = Vec::new();
    for id in 4..40 {
        pages.push(query().live().await.unwrap());
        raw(&rows).insert_one(doc! { "_id": id, "a": id }).await.unwrap();
    }
    raw(&rows).delete_one(doc! { "_id": 30 }).await.unwrap();
    let fresh = query().await.unwrap();
    assert_eq!((fresh.total, fresh.pages_ahead), (Some(38), Some(18)));
    for (page, updates) in &mut pages {
        catch_up(page, updates, &fresh).await;
    }
    assert!(work(&recorder)[3] as u64 <= started.elapsed().as_secs() + 2);
}

#[tokio::test]
async fn waiting_holds_few_connections_and_misses_nothing() {
    let (sender, waits) = std::sync::mpsc::channel();
    let db = Scratch::new(keyset_support::uri(), |options| {
        options.command_event_handler = Some(EventHandler::callback(move |event| _ = sender.send(event)));
    })
    .await;
    let (mut pages, mut feeds, mut collections) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..12 {
        let rows = pager::<Row>(&db, column([1])).await;
        pages.push(rows.page().live().await.unwrap());
        for _ in 0..2 {
            feeds.push(rows.follow().from_now().await.unwrap());
        }
        collections.push(rows);
    }
    for rows in &collections {
        raw(rows).insert_one(doc! { "_id": 2, "a": 2 }).await.unwrap();
    }
    for (page, updates) in &mut pages {
        page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
    }
    for feed in &mut feeds {
        assert_eq!(next(feed).await.unwrap().changes.len(), 1);
    }
    let (mut waiting, mut most) = (HashSet::new(), 0);
    for event in waits.try_iter() {
        match event {
            CommandEvent::Started(sent) if sent.command.get_i32("maxTimeMS").is_ok_and(|wait| wait > 0) => {
                waiting.insert(sent.request_id);
            }
            CommandEvent::Succeeded(reply) => _ = waiting.remove(&reply.request_id),
            _ => {}
        }
        most = most.max(waiting.len());
    }
    assert!(most <= 3, "{most} streams waited on the server at once");
}

#[tokio::test]
async fn busy_feeds_and_live_pages_leave_a_connection_for_other_queries() {
    let server = keyset_support::Deployment::replica_set(1).await;
    let (recorder, db) = (CommandRecorder::on(server.uri()).await, server.database().await);
    let quiet = db.client().database(recorder.db.name());
    let (mut collections, mut feeds, mut pages) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..6 {
        let rows = raw(&pager::<Row>(&quiet, column(1..=5)).await);
        let watched = Pager::new(recorder.db.collection::<Row>(rows.name()));
        for limit in 1..=5 {
            feeds.push(
                watched
                    .follow()
                    .allow_unmatched_removes()
                    .filter(doc! { "a": { "$gt": -limit } })
                    .from_now()
                    .await
                    .unwrap(),
            );
            pages.push(watched.page().limit(limit).live().await.unwrap());
        }
        collections.push(rows);
    }
    // Slow reads make them all overlap.
    fail_commands(
        &server.admin().await,
        1_000,
        doc! { "failCommands": ["find"], "blockConnection": true, "blockTimeMS": 30 },
    )
    .await;
    recorder.take();
    for rows in &collections {
        rows.update_one(doc! { "_id": 1 }, doc! { "$set": { "a": 0 } }).await.unwrap();
    }
    for (feed, (_, updates)) in feeds.iter_mut().zip(&mut pages) {
        next(feed).await.unwrap();
        await_with_timeout(updates.try_next()).await.unwrap();
    }
    let (mut in_flight, mut most) = (HashSet::new(), 0);
    for event in recorder.take() {
        match event {
            CommandEvent::Started(event) if event.command_name == "find" => {
                in_flight.insert(event.request_id);
            }
            CommandEvent::Succeeded(event) => _ = in_flight.remove(&event.request_id),
            _ => {}
        }
        most = most.max(in_flight.len());
    }
    assert!((2..=6).contains(&most), "{most} reads at once");
}
