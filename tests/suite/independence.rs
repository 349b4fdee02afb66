//! No request waits on another: not on a suspended future, a slow command, an unpolled stream or another runtime.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, stream};
use keyset_support::Deployment;

use crate::common::*;
use crate::follow::{Row, next, set_images};
use crate::proxy;
use crate::scan::scanned;

type Operation = fn(Pager<Penjualan>) -> BoxFuture<'static, Result<()>>;

/// Every public future. Those that return a stream also poll it.
const OPERATIONS: [(&str, Operation); 12] = [
    ("page", |sales| async move { sales.page().await.map(drop) }.boxed()),
    ("counts", |sales| {
        async move { sales.page().around_id(7).with_total().with_offset().lookahead(2).await.map(drop) }
            .boxed()
    }),
    ("snapshot", |sales| async move { sales.page().snapshot().await.map(drop) }.boxed()),
    ("session", |sales| {
        async move {
            let mut session = sales.collection().client().start_session().await?;
            sales.page().session(&mut session).await.map(drop)
        }
        .boxed()
    }),
    ("explain", |sales| async move { sales.page().explain().await.map(drop) }.boxed()),
    ("per", |sales| {
        async move { sales.page_by(PerKota).per("kota", ["Bandung", "Medan"]).await.map(drop) }.boxed()
    }),
    ("create_indexes", |sales| async move { sales.create_indexes().await }.boxed()),
    ("check_indexes", |sales| async move { sales.check_indexes().await.map(drop) }.boxed()),
    ("scan", |sales| {
        async move { sales.scan().batch_size(4).rows().await?.try_collect::<Vec<_>>().await.map(drop) }
            .boxed()
    }),
    ("split", |sales| async move { sales.scan().split(2).await.map(drop) }.boxed()),
    ("feed", |sales| {
        async move { sales.follow().until_caught_up().await?.try_collect::<Vec<_>>().await.map(drop) }.boxed()
    }),
    ("live", |sales| {
        async move {
            let (_, mut updates) = sales.page().with_total().live().await?;
            assert!(updates.next().now_or_never().is_none());
            Ok(())
        }
        .boxed()
    }),
];

/// Polls `future` once, and waits until it asks to be polled again.
async fn poll_once(future: &mut BoxFuture<'static, Result<()>>) -> Poll<Result<()>> {
    struct Signal(tokio::sync::Notify);
    impl std::task::Wake for Signal {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.notify_one();
        }
    }
    let signal = std::sync::Arc::new(Signal(tokio::sync::Notify::new()));
    let outcome = future.as_mut().poll(&mut Context::from_waker(&Waker::from(signal.clone())));
    if outcome.is_pending() {
        signal.0.notified().await;
    }
    outcome
}

#[tokio::test]
async fn a_future_that_is_suspended_at_any_poll_blocks_no_other_request() {
    let db = database().await;
    let collection = sales(&db, bookstore::sales()).await.collection().clone();
    for (name, operation) in OPERATIONS {
        // Each suspension point gets a new pager, so that the suspended future is the first to load its state.
        'suspension_points: for poll_count in 1.. {
            let sales = Pager::new(collection.clone());
            let mut suspended = operation(sales.clone());
            for _ in 0..poll_count {
                if let Poll::Ready(outcome) = await_with_timeout(poll_once(&mut suspended)).await {
                    outcome.unwrap();
                    break 'suspension_points;
                }
            }
            let others = OPERATIONS.iter().map(|(_, other)| tokio::spawn(other(sales.clone())));
            let others =
                tokio::time::timeout(Duration::from_secs(60), futures_util::future::join_all(others));
            let outcomes =
                others.await.unwrap_or_else(|_| panic!("`{name}` blocks others at poll {poll_count}"));
            for outcome in outcomes {
                outcome.unwrap().unwrap();
            }
            await_with_timeout(suspended).await.unwrap();
        }
    }
}

#[tokio::test]
async fn buffered_pages_complete_while_the_loop_body_reads_another() {
    let db = database().await;
    let collection = sales(&db, bookstore::sales()).await.collection().clone();
    let sales = Pager::new(collection);
    let mut pages = stream::iter(0..40).map(|_| sales.page().into_future()).buffered(4);
    await_with_timeout(async {
        while let Some(page) = pages.try_next().await.unwrap() {
            tokio::time::sleep(Duration::from_millis(3)).await;
            assert_eq!(sales.page().await.unwrap().items, page.items);
        }
    })
    .await;
}

#[tokio::test]
async fn max_time_bounds_the_whole_page_whichever_command_is_slow() {
    for command in ["listIndexes", "find"] {
        // A fail point cannot be set again while it blocks a command.
        let server = Deployment::standalone(&[]).await;
        let (db, admin) = (server.database().await, server.admin().await);
        let collection = sales(&db, bookstore::sales()).await.collection().clone();
        // The block outlasts `await_with_timeout`, so only the deadline can end the page.
        let block = doc! { "failCommands": [command], "blockConnection": true, "blockTimeMS": 600_000 };
        fail_commands(&admin, 1, block).await;
        let page = Pager::new(collection.clone()).page().max_time(Duration::from_millis(200));
        assert_names(await_with_timeout(page.into_future()).await, ErrorKind::Driver, "MaxTimeMSExpired");
    }
}

#[tokio::test]
async fn a_blocked_listing_delays_no_page_of_a_pager_that_has_a_catalog() {
    let server = Deployment::standalone(&[]).await;
    let recorder = CommandRecorder::on(server.uri()).await;
    let sales = sales(&recorder.db, bookstore::sales()).await;
    let block = doc! { "failCommands": ["listIndexes"], "blockConnection": true, "blockTimeMS": 600_000 };
    fail_commands(&server.admin().await, 1, block).await;
    recorder.take();
    let blocked = tokio::spawn({
        let sales = sales.clone();
        async move { sales.check_indexes().await }
    });
    while recorder.commands().iter().all(|command| name_of(command) != "listIndexes") {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(await_with_timeout(sales.page().into_future()).await.unwrap().items.len(), 12);
    assert!(!blocked.is_finished());
}

fn new_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[tokio::test]
async fn a_runtime_that_stops_or_shuts_down_affects_no_other() {
    let db = database().await;
    for shuts_down in [false, true] {
        let rows = pager::<Row>(&db, column([1])).await;
        let (on_other_runtime, unused) = (rows.clone(), Pager::new(rows.collection().clone()));
        let first_to_load = unused.clone();
        let open = move || {
            let runtime = new_runtime();
            let live = runtime.block_on(on_other_runtime.page().live()).unwrap();
            // This leaves a catalog refresh on a runtime that is no longer driven.
            let mut page = first_to_load.page().into_future();
            assert!(runtime.block_on(async { (&mut page).now_or_never() }).is_none());
            (runtime, live, page)
        };
        let (runtime, _live, _page) = tokio::task::spawn_blocking(open).await.unwrap();
        let (mut page, mut updates) = await_with_timeout(rows.page().live()).await.unwrap();
        assert_eq!(await_with_timeout(unused.page().into_future()).await.unwrap().items.len(), 1);
        let mut runtime = Some(runtime);
        if shuts_down {
            runtime.take().unwrap().shutdown_background();
        }

        raw(&rows).insert_one(doc! { "_id": 2, "a": 2 }).await.unwrap();
        page.apply(await_with_timeout(updates.next()).await.unwrap().unwrap());
        assert_eq!(ids(&page.items), [1, 2]);
        if let Some(stopped) = runtime {
            stopped.shutdown_background();
        }
    }
}

/// The long-poll permits belong to the process, so this runs in one of its own.
#[test]
fn feeds_that_nobody_polls_hold_no_long_poll_permit() {
    const NAME: &str = "independence::feeds_that_nobody_polls_hold_no_long_poll_permit";
    if std::env::var_os("KEYSET_IS_CHILD").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", NAME]).env("KEYSET_IS_CHILD", "1").env("MONGODB_URI", keyset_support::uri());
        return assert!(output(&mut child).contains("1 passed"));
    }
    new_runtime().block_on(async {
        let (db, recorder) = (database().await, CommandRecorder::new().await);
        let (rows, mut unpolled) = (pager::<Row>(&db, column([1])).await, Vec::new());
        for _ in 0..3 {
            unpolled.push(rows.follow().from_now().batch_size(1).await.unwrap());
        }
        raw(&rows).insert_many((2..9).map(|id| doc! { "_id": id, "a": id })).await.unwrap();

        let mut feed = pager::<Row>(&recorder.db, column([1])).await.follow().from_now().await.unwrap();
        tokio::spawn(async move { while feed.next().await.is_some() {} });
        let is_long_poll = |command: &Document| {
            name_of(command) == "getMore" && command.get_i32("maxTimeMS").is_ok_and(|wait| wait >= 1_000)
        };
        await_with_timeout(async {
            while !recorder.commands().iter().any(is_long_poll) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
        .await;
    });
}

/// Opens more feeds and live pages than the default pool has connections, through a load balancer at `server_uri`.
pub async fn check_streams_behind_load_balancer(server_uri: &str) {
    let recorder = CommandRecorder::through(server_uri, &proxy::start_load_balancer(server_uri).await).await;
    let rows = pager::<Row>(&recorder.db, column(1..=5)).await;
    set_images(&recorder.db, &rows, true).await;
    await_with_timeout(async {
        let (mut feeds, mut copying, mut live_pages) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..12 {
            feeds.push(rows.follow().from_now().await.unwrap());
            copying.push(rows.follow().batch_size(1).await.unwrap());
            live_pages.push(Pager::new(rows.collection().clone()).page().live().await.unwrap());
        }
        assert!(rows.collection().find_one(doc! {}).await.unwrap().is_some());
        raw(&rows).insert_one(doc! { "_id": 6, "a": 6 }).await.unwrap();
        for feed in &mut feeds {
            let changes = next(feed).await.unwrap().changes;
            std::assert_matches!(changes[..], [Change::Upsert { id: Bson::Int32(6), .. }]);
        }
        for (page, updates) in &mut live_pages {
            page.apply(updates.next().await.unwrap().unwrap());
            assert_eq!(ids(&page.items), [1, 2, 3, 4, 5, 6]);
        }
    })
    .await;
}

#[tokio::test]
async fn streams_leave_the_pool_free_behind_a_load_balancer() {
    check_streams_behind_load_balancer(Deployment::replica_set(1).await.uri()).await;
}

#[tokio::test]
async fn scans_leave_the_pool_free_behind_a_load_balancer() {
    let server = Deployment::replica_set(1).await;
    let recorder =
        CommandRecorder::through(server.uri(), &proxy::start_load_balancer(server.uri()).await).await;
    let row = |id: i32| {
        if id % 3 == 0 {
            doc! { "_id": id }
        } else {
            doc! { "_id": id, "a": id % 7 }
        }
    };
    for index in [None, Some(Up::index()), Some(IndexModel::builder().keys(Up::sort()).build())] {
        let items = pager::<Item>(&recorder.db, (1..=240).map(row)).await;
        if let Some(index) = index {
            items.collection().create_index(index).await.unwrap();
        }
        let expected = sorted(&items, doc! {}, Up::sort()).await;
        await_with_timeout(async {
            // Twelve open scans are more than the default pool has connections.
            let mut streams = Vec::new();
            for part in items.scan_by(Up).split(12).await.unwrap() {
                streams.push(items.scan_by(Up).part(part).batch_size(3).rows().await.unwrap());
            }
            assert!(items.collection().find_one(doc! {}).await.unwrap().is_some());
            let parts = try_join_all(streams.into_iter().map(TryStreamExt::try_collect::<Vec<_>>)).await;
            assert_eq!(ids(&parts.unwrap().concat()), expected);
        })
        .await;
    }

    let items = pager::<Item>(&recorder.db, column(1..=9)).await;
    let twelve_times = (1..12).fold(items.clone(), |union, _| union.union(items.collection().clone()));
    assert_eq!(await_with_timeout(scanned(twelve_times.scan().batch_size(2))).await.len(), 12 * 9);
}
