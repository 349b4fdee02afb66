//! Feeds: what each change says, what ends a feed, and that a sink ends equal to the collection.

use std::assert_matches;
use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::stream::BoxStream;
use keyset_support::Deployment;
use mongodb::event::command::CommandEvent;

use crate::common::*;

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(a, _id)]
pub struct Row {
    pub _id: i32,
    pub a: i32,
    #[serde(default)]
    pub b: i32,
}

impl Id for Row {
    fn id(&self) -> i32 {
        self._id
    }
}

/// The next batch that has changes.
pub async fn next<T, O>(feed: &mut BoxStream<'static, Result<Changes<T, O>>>) -> Result<Changes<T, O>> {
    await_with_timeout(async {
        loop {
            let batch = feed.next().await.expect("a feed is endless")?;
            if !batch.changes.is_empty() {
                return Ok(batch);
            }
        }
    })
    .await
}

pub async fn set_images<T: Send + Sync>(db: &Database, rows: &Pager<T>, enabled: bool) {
    let name = rows.collection().name();
    db.create_collection(name).await.ok();
    let command = doc! { "collMod": name, "changeStreamPreAndPostImages": { "enabled": enabled } };
    db.run_command(command).await.unwrap();
}

fn events_received(recorder: &CommandRecorder) -> usize {
    let count = |event: CommandEvent| match event {
        CommandEvent::Succeeded(event) => find_values(&event.reply, "operationType").len(),
        _ => 0,
    };
    recorder.take().into_iter().map(count).sum()
}

#[tokio::test]
async fn each_change_says_what_caused_it() {
    let db = database().await;
    for (images, filter) in [
        (false, doc! { "a": { "$lt": 10 } }),
        (true, doc! { "a": { "$lt": 10 } }),
        (false, doc! { "$expr": { "$lt": ["$a", 10] } }),
    ] {
        let pager = pager::<Row>(&db, column([1, 50])).await;
        if images {
            set_images(&db, &pager, true).await;
        }
        let (rows, third) = (raw(&pager), || doc! { "_id": 3 });
        let mut feed = pager.follow().allow_unmatched_removes().filter(filter).await.unwrap();
        let mut expect = async |change| assert_eq!(next(&mut feed).await.unwrap().changes, [change]);
        let upsert = |_id: i32, a, b, cause| Change::upsert(_id, Row { _id, a, b }, cause);

        expect(upsert(1, 1, 0, Cause::Existing)).await;
        rows.insert_many([doc! { "_id": 4, "a": 99 }, doc! { "_id": 3, "a": 2, "c": 0 }]).await.unwrap();
        expect(upsert(3, 2, 0, Cause::Insert)).await;
        rows.update_one(third(), doc! { "$set": { "b": 5 }, "$unset": { "c": 1 } }).await.unwrap();
        expect(upsert(3, 2, 5, Cause::Update { fields: vec!["b".into(), "c".into()] })).await;
        rows.replace_one(third(), doc! { "a": 3 }).await.unwrap();
        expect(upsert(3, 3, 0, Cause::Replace)).await;
        rows.update_one(third(), doc! { "$set": { "a": 10 } }).await.unwrap();
        expect(Change::remove(3, Cause::LeftFilter)).await;
        rows.delete_one(doc! { "_id": 1 }).await.unwrap();
        expect(Change::remove(1, Cause::Delete)).await;
    }
}

#[tokio::test]
async fn what_cannot_match_never_leaves_the_server() {
    let recorder = CommandRecorder::new().await;
    for (images, events) in [(false, 3), (true, 1)] {
        let orders = pager::<Row>(&recorder.db, column([500_000])).await;
        if images {
            set_images(&recorder.db, &orders, true).await;
        }
        let mut feed = orders
            .follow()
            .allow_unmatched_removes()
            .filter(doc! { "a": { "$gte": 200_000 } })
            .from_now()
            .await
            .unwrap();
        let rows = raw(&orders);
        rows.insert_one(doc! { "_id": 2, "a": 90_000 }).await.unwrap();
        rows.update_one(doc! { "_id": 2 }, doc! { "$set": { "b": 1 } }).await.unwrap();
        rows.update_one(doc! { "_id": 2 }, doc! { "$set": { "b": 2 } }).await.unwrap();
        rows.insert_one(doc! { "_id": 3, "a": 310_000 }).await.unwrap();
        let changes = next(&mut feed).await.unwrap().changes;
        assert_matches!(changes[..], [Change::Upsert { row: Row { a: 310_000, .. }, .. }]);
        assert_eq!(events_received(&recorder), events);
    }
}

#[tokio::test]
async fn a_feed_uses_the_collections_collation() {
    let db = database().await;
    let blind = mongodb::options::Collation::builder()
        .locale("en")
        .strength(mongodb::options::CollationStrength::Primary);
    db.create_collection("blind").collation(blind.build()).await.unwrap();
    let rows = Pager::new(db.collection::<Row>("blind"));
    let mut feed =
        rows.follow().allow_unmatched_removes().filter(doc! { "kota": "medan" }).from_now().await.unwrap();
    raw(&rows).insert_one(doc! { "_id": 1, "a": 1, "kota": "MEDAN" }).await.unwrap();
    assert_eq!(next(&mut feed).await.unwrap().changes.len(), 1);
}

#[tokio::test]
async fn a_fault_ends_the_feed_and_is_met_again_on_resuming() {
    let db = database().await;
    let gone = ErrorKind::CollectionGone;
    for (kind, words) in
        [(ErrorKind::Decode, "`_id` 3 is not a"), (gone, "was dropped"), (gone, "was renamed")]
    {
        let pager = pager::<Row>(&db, column([1])).await;
        let follow = || pager.follow().allow_unmatched_removes().filter(doc! { "b": null });
        let mut feed = follow().from_now().await.unwrap();
        let rows = raw(&pager);
        rows.insert_one(doc! { "_id": 2, "a": 2 }).await.unwrap();
        match words {
            "was dropped" => rows.drop().await.unwrap(),
            "was renamed" => rename(&rows, "renamed").await,
            _ => _ = rows.insert_one(doc! { "_id": 3, "a": "three" }).await.unwrap(),
        }
        rows.insert_one(doc! { "_id": 4, "a": 4 }).await.unwrap();

        let before = next(&mut feed).await.unwrap();
        assert_eq!(before.changes.len(), 1);
        assert_names(next(&mut feed).await, kind, words);
        assert!(feed.next().await.is_none());
        assert_kind(async { next(&mut follow().resume(before.checkpoint).await?).await }.await, kind);
    }
}

#[tokio::test]
async fn a_standalone_server_and_a_view_say_why_they_have_no_changes() {
    let server = Deployment::standalone(&[]).await;
    let db = server.database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    assert_names(rows.follow().await, ErrorKind::Misuse, "need a replica set");
    assert_names(rows.page().live().await, ErrorKind::Misuse, "need a replica set");
    assert_names(rows.page().snapshot().await, ErrorKind::Misuse, "need a replica set");

    let db = database().await;
    db.create_collection("view").view_on("rows".to_owned()).await.unwrap();
    assert_names(Pager::new(db.collection::<Row>("view")).follow().await, ErrorKind::Misuse, "a view");
}

/// One random write: rows come and go, move across the order, and enter and leave the filter.
pub async fn write(rows: &Collection<Document>, random: &mut Rng, ids: i32) -> mongodb::error::Result<()> {
    let (id, a, b) = (doc! { "_id": random.i32(1..=ids) }, random.i32(0..100), random.i32(0..3));
    match random.u8(..13) {
        0 | 1 => _ = rows.delete_one(id).await?,
        2 => _ = rows.replace_one(id, doc! { "a": a, "b": b }).upsert(true).await?,
        3..=5 => _ = rows.update_one(id, doc! { "$set": { "a": a } }).upsert(true).await?,
        6..=8 => _ = rows.update_one(id, doc! { "$set": { "b": b } }).await?,
        9 => _ = rows.update_many(doc! { "a": a }, doc! { "$set": { "a": 99 - a } }).await?,
        10 => _ = rows.delete_many(doc! { "a": a, "b": b }).await?,
        11 => {
            // The same `_id` to the server.
            let retyped = i64::from(id.get_i32("_id").unwrap());
            rows.replace_one(id, doc! { "_id": retyped, "a": a, "b": b }).await?;
        }
        _ => {
            let mut session = rows.client().start_session().await?;
            session.start_transaction().await?;
            rows.delete_one(id.clone()).session(&mut session).await?;
            rows.update_many(doc! { "a": a }, doc! { "$set": { "b": b } }).session(&mut session).await?;
            rows.update_one(id, doc! { "$set": { "a": a, "b": b } })
                .upsert(true)
                .session(&mut session)
                .await?;
            session.commit_transaction().await?;
        }
    }
    Ok(())
}

/// Copies `pager` into a sink that crashes at random while `disturb` runs, and compares the two.
pub async fn mirror(
    pager: &Pager<Row>,
    filter: Document,
    keeps_images: bool,
    seed: u64,
    disturb: impl Future<Output = ()>,
) {
    const END: i32 = -1;
    let rows = raw(pager);
    let writer = async {
        disturb.await;
        rows.insert_one(doc! { "_id": END, "a": 0, "b": 1 }).await.unwrap();
    };
    let consumer = async {
        let mut random = Rng::with_seed(seed);
        let (mut sink, mut saved, mut done) = (BTreeMap::new(), None::<String>, false);
        'crashed: loop {
            // A feed with no checkpoint tells nothing of rows that an earlier feed gave.
            if saved.is_none() {
                sink.clear();
            }
            let checkpoint = saved.as_ref().map(|saved| saved.parse().unwrap());
            let query = pager.follow().filter(filter.clone()).batch_size(pick(&mut random, &[300, 2_000]));
            let query = if keeps_images { query } else { query.allow_unmatched_removes() };
            let mut feed = query.resume(checkpoint).await.unwrap();
            while let Some(batch) = feed.try_next().await.unwrap() {
                let crash = (random.u8(..5) == 0).then(|| random.usize(..=batch.changes.len()));
                for change in batch.changes.into_iter().take(crash.unwrap_or(usize::MAX)) {
                    match change {
                        Change::Upsert { row, cause, .. } => {
                            done |= row._id == END && cause == Cause::Insert && crash.is_none();
                            sink.insert(row._id, row)
                        }
                        Change::Remove { id, .. } => sink.remove(&id.to_string().parse().unwrap()),
                        other => panic!("{other:?}"),
                    };
                }
                if crash.is_some() {
                    continue 'crashed;
                }
                saved = Some(batch.checkpoint.to_string());
                if done && !batch.checkpoint.is_copying() {
                    return sink;
                }
                if !done && sink.contains_key(&END) && !batch.checkpoint.is_copying() {
                    // The feed began after the last write, so its insert will not come as an event.
                    rows.delete_one(doc! { "_id": END }).await.unwrap();
                    rows.insert_one(doc! { "_id": END, "a": 0, "b": 1 }).await.unwrap();
                }
            }
        }
    };
    let ((), sink) = await_with_timeout(async { tokio::join!(writer, consumer) }).await;
    let expected: Vec<Row> =
        pager.collection().find(filter).sort(doc! { "_id": 1 }).await.unwrap().try_collect().await.unwrap();
    let wrong = expected.iter().filter(|row| sink.get(&row._id) != Some(row)).count();
    assert!(
        wrong == 0 && sink.len() == expected.len(),
        "seed {seed}: {wrong} wrong; {} rows for {}",
        sink.len(),
        expected.len()
    );
}

pub async fn many_rows(db: &Database) -> Pager<Row> {
    let rows = pager::<Row>(db, (1..=7_000).map(|id| doc! { "_id": id, "a": id % 100, "b": id % 3 })).await;
    rows.create_indexes().await.unwrap();
    rows
}

#[tokio::test]
async fn a_sink_that_crashes_at_random_ends_equal_to_the_collection() {
    let db = database().await;
    let filters = [
        doc! {},
        doc! { "b": { "$ne": 0 } },
        doc! { "$expr": { "$gt": ["$b", 0] } },
        doc! { "$or": [{ "b": 1 }, { "a": { "$lt": 50 } }] },
    ];
    for seed in seeds(9) {
        let pager = many_rows(&db).await;
        let keeps_images = seed % 9 >= 6;
        if keeps_images || seed % 2 == 1 {
            set_images(&db, &pager, true).await;
        }
        let pager = Pager::new(pager.collection().clone());
        let mut random = Rng::with_seed(seed);
        let filter = filters
            [usize::try_from(if keeps_images { seed % 9 - 5 } else { seed / 2 + seed % 2 }).unwrap() % 4]
            .clone();
        let writes = async {
            for count in 0..150 {
                // Few ids, so that one row often has several events in a batch.
                let ids = pick(&mut random, &[10, 7_100]);
                write(&raw(&pager), &mut random, ids).await.unwrap();
                match count {
                    1 => raw(&pager).drop_indexes().await.unwrap(),
                    3 => pager.create_indexes().await.unwrap(),
                    50 | 100 if !keeps_images => set_images(&db, &pager, random.bool()).await,
                    20 | 70 => {
                        let large = doc! { "$set": { "text": "x".repeat(random.usize(5 << 20..9 << 20)) } };
                        raw(&pager)
                            .update_many(doc! { "_id": { "$in": [11, 12, 13] } }, large)
                            .await
                            .unwrap();
                    }
                    _ => {}
                }
            }
        };
        mirror(&pager, filter, keeps_images, seed, writes).await;
    }
}

#[tokio::test]
async fn a_filter_that_the_stream_would_misread_is_tested_on_the_row() {
    let db = database().await;
    let fields = doc! { "_id": {}, "a": {}, "kota": {} };
    let closed = doc! { "$jsonSchema": { "additionalProperties": false, "properties": fields } };
    let blind = doc! { "locale": "en", "strength": 1 };
    for filter in [closed, doc! { "kota": "medan" }] {
        // The collection, and so its collation, does not exist when the feed starts.
        let rows = pager::<Row>(&db, []).await;
        let mut feed = rows.follow().allow_unmatched_removes().filter(filter).from_now().await.unwrap();
        db.run_command(doc! { "create": rows.collection().name(), "collation": &blind }).await.unwrap();
        raw(&rows)
            .insert_many([doc! { "_id": 1, "a": 1, "b": 1 }, doc! { "_id": 2, "a": 1, "kota": "MEDAN" }])
            .await
            .unwrap();
        assert_matches!(
            next(&mut feed).await.unwrap().changes[..],
            [Change::Upsert { row: Row { _id: 2, .. }, .. }]
        );
    }
}

#[tokio::test]
async fn a_feed_goes_on_once_a_bad_row_is_mended() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let mut feed = rows.follow_by(RowOrder).await.unwrap();
    let saved = next(&mut feed).await.unwrap().checkpoint;
    raw(&rows).insert_one(doc! { "_id": 2, "a": "two" }).await.unwrap();
    assert_names(next(&mut feed).await, ErrorKind::Decode, "field `a`");
    raw(&rows).update_one(doc! { "_id": 2 }, doc! { "$set": { "a": 2 } }).await.unwrap();
    let resumed = next(&mut rows.follow().resume(saved).await.unwrap()).await.unwrap();
    assert_matches!(
        resumed.changes[0],
        Change::Upsert { row: Row { _id: 2, a: 2, .. }, cause: Cause::Insert, .. }
    );
}

#[tokio::test]
async fn with_images_and_no_filter_a_feed_gives_each_state() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    set_images(&db, &rows, true).await;
    let saved = next(&mut rows.follow().await.unwrap()).await.unwrap().checkpoint;
    for a in [2, 3] {
        raw(&rows).update_one(doc! {}, doc! { "$set": { "a": a } }).await.unwrap();
    }
    raw(&rows).delete_one(doc! {}).await.unwrap();
    let (mut feed, mut states) = (rows.follow().resume(saved).await.unwrap(), Vec::new());
    while states.last() != Some(&None) {
        let changes = next(&mut feed).await.unwrap().changes.into_iter();
        states.extend(
            changes.map(|change| if let Change::Upsert { row, .. } = change { Some(row.a) } else { None }),
        );
    }
    assert_eq!(states, [Some(2), Some(3), None]);
}

#[tokio::test]
#[ignore = "slow: waits ten seconds"]
async fn a_quiet_feed_gives_newer_checkpoints() {
    let db = database().await;
    let rows = pager::<Row>(&db, column([1])).await;
    let mut feed = rows.follow().allow_unmatched_removes().filter(doc! { "a": 1 }).await.unwrap();
    let first = next(&mut feed).await.unwrap().checkpoint;
    raw(&rows).insert_one(doc! { "a": 2 }).await.unwrap();
    // On a busy machine, the first quiet batch can come before the stream has passed that insert.
    await_with_timeout(async {
        while let Some(quiet) = feed.try_next().await.unwrap() {
            assert_eq!(quiet.changes, []);
            if quiet.checkpoint.to_string() != first.to_string() {
                return;
            }
        }
        panic!("a feed is endless");
    })
    .await;
}
