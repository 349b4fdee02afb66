//! Servers that ignore or refuse a part of a command, and filters that have rules of their own.

use keyset_support::Deployment;
use mongodb::bson::bson;

use crate::common::*;
use crate::proxy::{self, CommandRewriter};
use crate::scan::scanned;

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(prefix("tenant"), "a", _id)]
#[keyset(name = Words, prefix("tenant"), "word", _id, collation(locale = "en", strength = 2))]
struct Row {
    _id: i32,
}

impl Id for Row {
    fn id(&self) -> i32 {
        self._id
    }
}

/// Both `a` and `word` fall as `_id` rises. Tenant "b" has every third row.
fn rows() -> impl Iterator<Item = Document> {
    let tenant = |id: i32| ["b", "a", "c"][usize::try_from(id % 3).unwrap()];
    (1..=60)
        .map(move |id| doc! { "_id": id, "tenant": tenant(id), "a": -id, "word": format!("w{}", 99 - id) })
}

fn not_supported() -> Document {
    doc! { "ok": 0, "code": 303, "errmsg": "Feature not supported" }
}

#[tokio::test]
async fn a_server_that_ignores_or_refuses_a_seek_gives_the_right_rows() {
    let ignores_both: CommandRewriter = |command| {
        command.remove("min");
        command.remove("max");
        None
    };
    let ignores_max: CommandRewriter = |command| command.remove("max").and(None);
    let refuses: CommandRewriter = |command| has_seek(command).then(not_supported);
    let refuses_all: CommandRewriter = |command| {
        let is_unusual = has_internal_comparison(command) || command.contains_key("includeBuildUUIDs");
        (is_unusual || has_seek(command)).then(not_supported)
    };
    let server = Deployment::standalone(&[]).await;
    let db = server.database().await;
    let loaded = pager::<Row>(&db, rows()).await;
    loaded.create_indexes().await.unwrap();
    let of_b: Vec<i32> = (1..=20).rev().map(|n| n * 3).collect();

    for rewrite in [ignores_both, ignores_max, refuses, refuses_all] {
        let recorder =
            CommandRecorder::through(server.uri(), &proxy::start(server.uri(), rewrite).await).await;
        let collection =
            recorder.db.client().database(db.name()).collection::<Row>(loaded.collection().name());
        for sort in [RowSort::Default, RowSort::Words] {
            // A new pager for each, since each must be right before the pager has learnt anything.
            let page =
                || Pager::new(collection.clone()).page_by(sort).filter(doc! { "tenant": "b" }).limit(3);
            assert_eq!(walk_ids(page).await.concat(), of_b);
            let all = page().limit(20).await.unwrap();
            let at = |index| all.cursor_at(index);
            assert_eq!(ids(&page().after(at(0)).skip_pages(2).await.unwrap().items), of_b[7..10]);
            assert_eq!(ids(&page().after(at(0)).before(at(3)).await.unwrap().items), of_b[1..3]);
            assert_eq!(ids(&page().around(at(9)).await.unwrap().items), of_b[8..11]);

            let scan =
                || Pager::new(collection.clone()).scan_by(sort).filter(doc! { "tenant": "b" }).batch_size(2);
            let mut seen = Vec::new();
            for part in scan().split(3).await.unwrap() {
                seen.extend(scanned(scan().part(part)).await);
            }
            assert_eq!(seen, of_b);
        }

        let pager = Pager::new(collection);
        let page = |tenants: Bson| pager.page().filter(doc! { "tenant": tenants }).limit(3);
        assert_eq!(walk_ids(|| page(bson!({ "$in": ["b", "z"] }))).await.concat(), of_b);
        walk(|| page("b".into())).await;
        recorder.take();
        walk(|| page("b".into())).await;
        let reads = recorder.reads();
        // Seven pages in each direction, and a query for array keys beside each of the six that go back from a cursor.
        assert_eq!(reads.len(), 7 + 7 + 6, "{reads:?}");
        assert!(!reads.iter().any(has_seek), "the pager still sends `min` or `max`: {reads:?}");
    }
}

#[tokio::test]
async fn an_index_filter_does_not_stop_the_second_page() {
    let db = database().await;
    let items = pager::<Item>(&db, column([3, 2, 1])).await;
    items.collection().create_index(Up::index()).await.unwrap();
    let only_id = doc! {
        "planCacheSetFilter": items.collection().name(), "query": {}, "sort": Up::sort(), "indexes": [{ "_id": 1 }],
    };
    db.run_command(only_id).await.unwrap();
    assert_eq!(walk_ids(|| items.page_by(Up).limit(1)).await, [[3], [2], [1]]);
}

/// `.ci/run` also runs this with the driver's feature `in-use-encryption`.
#[tokio::test]
async fn a_driver_that_can_encrypt_keeps_pinned_values_in_the_filter() {
    let recorder = CommandRecorder::new().await;
    let pager = pager::<Row>(&recorder.db, rows()).await;
    pager.create_indexes().await.unwrap();
    recorder.take();
    assert_eq!(walk_ids(|| pager.page().filter(doc! { "tenant": "b" }).limit(7)).await.concat().len(), 20);
    let shows_pin = |mut command: Document| {
        command.remove("filter");
        has_value(&command, &"b".into())
    };
    assert_eq!(recorder.reads().into_iter().any(shows_pin), !cfg!(feature = "in-use-encryption"));
}

#[tokio::test]
async fn filters_that_only_find_takes_work_with_totals_joins_and_splits() {
    let db = database().await;
    let items = pager::<Item>(&db, (1..=9).map(|id| doc! { "_id": id, "a": -id, "at": [id, 0] })).await;
    index(&items, doc! { "at": "2d" }, IndexOptions::default()).await;
    items.collection().create_index(Up::index()).await.unwrap();
    for filter in [doc! { "at": { "$near": [0, 0], "$maxDistance": 5.5 } }, doc! { "$where": "this._id < 6" }]
    {
        let page = || items.page_by(Up).filter(filter.clone()).limit(2);
        assert_eq!(walk_ids(page).await.concat(), [5, 4, 3, 2, 1]);
        assert_eq!(page().with_total().await.unwrap().total, Some(5));
        assert_eq!(ids(&page().then::<Item>([doc! { "$unset": "at" }]).await.unwrap().items), [5, 4]);
        let (scan, mut seen) = (items.scan_by(Up).filter(filter.clone()), Vec::new());
        for part in scan.clone().split(2).await.unwrap() {
            seen.extend(scanned(scan.clone().part(part)).await);
        }
        assert_eq!(seen, [5, 4, 3, 2, 1]);
        assert_names(page().pipeline([doc! { "$unset": "at" }]).await, ErrorKind::Misuse, "`$geoNear`");
    }
}

#[tokio::test]
async fn the_filter_follows_a_stage_that_must_lead() {
    let db = database().await;
    let items = pager::<Item>(&db, (1..=5).map(|id| doc! { "_id": id, "at": [id, 0] })).await;
    index(&items, doc! { "at": "2d" }, IndexOptions::default()).await;
    let page = |stage: &Document| {
        items.page().filter(doc! { "_id": { "$ne": 2 } }).pipeline([stage.clone()]).limit(3)
    };
    let near = doc! { "$geoNear": { "near": [0, 0], "distanceField": "a" } };
    assert_eq!(walk_ids(|| page(&near)).await.concat(), [1, 3, 4, 5]);

    let fusion = doc! { "$rankFusion": { "input": { "pipelines": { "all": [{ "$sort": { "_id": 1 } }] } } } };
    match page(&fusion).with_total().await {
        Ok(page) => assert_eq!((ids(&page.items), page.total), (vec![1, 3, 4], Some(4))),
        Err(error) => assert!(server_version(&db).await < (8, 1), "{error}"),
    }
}
