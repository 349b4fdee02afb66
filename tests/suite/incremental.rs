//! Sorts that an index only begins: what they cost, and that they lose no row.

use mongodb::event::EventHandler;
use mongodb::event::command::CommandEvent;

use crate::common::*;
use crate::tickets::*;

#[tokio::test]
async fn a_page_costs_its_size_and_the_ties_at_its_ends() {
    let recorder = CommandRecorder::new().await;
    let (tickets, all) = indexed(&recorder.db, 6_000).await;
    let (_logging, logs) = capture_logs();
    let open: Vec<_> = all.iter().filter(|ticket| !ticket.deleted).cloned().collect();
    // One row in fifteen passes the filter.
    for (filter, rows, spread) in [(doc! {}, &all, 1), (doc! { "deleted": { "$ne": true } }, &open, 15)] {
        for text in [
            "price,-subject",
            "-created,price,subject",
            "price,due",
            "due,price",
            "subject,priority",
            "priority,-created",
        ] {
            let (sort, expected) = (text.parse::<TicketColumns>().unwrap(), by_columns(rows, text));
            for at in (25..expected.len() - 25).step_by(expected.len() / 7) {
                let (token, query) = (
                    token_of(&tickets, sort, expected[at]).await,
                    tickets.page_by(sort).filter(filter.clone()),
                );
                for (query, rows) in
                    [(query.clone().after(&token), at + 1..at + 21), (query.before(&token), at - 20..at)]
                {
                    recorder.take();
                    assert_eq!(ids(&query.await.unwrap().items), expected[rows]);
                    let cost = recorder.cost().await;
                    // Where the first column is one of a few values, the second column's index is read instead.
                    let most =
                        if text.starts_with(['d', 'p']) && !text.starts_with("price") { 260 } else { 110 };
                    assert!(
                        cost.keys.max(cost.docs) <= most * spread,
                        "{text} at {at} of {filter}: {cost:?}"
                    );
                }
            }
        }
    }
    assert!(!logs().contains("WARN"), "{}", logs());
}

#[tokio::test]
async fn a_date_index_without_the_id_serves_pages_and_scans_with_no_sort() {
    let recorder = CommandRecorder::new().await;
    let (tickets, _) = unindexed(&recorder.db, 3_000).await;
    let tickets = Pager::new(tickets.collection().clone());
    index(&tickets, doc! { "created": 1 }, IndexOptions::default()).await;
    let expected = sorted(&tickets, doc! {}, Ticket::sort()).await;
    let token = token_of(&tickets, TicketOrder, expected[2_000]).await;
    for query in [tickets.page(), tickets.page().hint(Hint::Keys(doc! { "created": 1 }))] {
        recorder.take();
        assert_eq!(ids(&query.after(&token).await.unwrap().items), expected[2_001..2_021]);
        let cost = recorder.cost().await;
        assert!(cost.command_count == 1 && cost.keys <= 32 && !cost.sorts, "{cost:?}");
    }
    let rows: Vec<_> = tickets.scan().batch_size(500).rows().await.unwrap().try_collect().await.unwrap();
    assert_eq!(ids(&rows), expected);
    let cost = recorder.cost().await;
    assert!(cost.docs < 3_100 && !cost.sorts, "{cost:?}");
}

#[tokio::test]
async fn collated_text_is_sorted_by_the_server_one_stretch_at_a_time() {
    let recorder = CommandRecorder::new().await;
    let word = |id: i32| if id % 2 == 0 { format!("w{:04}", id / 4) } else { format!("W{:04}", id / 4) };
    let rows = pager::<Item>(&recorder.db, column((1..=3_000).rev().map(word))).await;
    index(&rows, doc! { "a": 1 }, IndexOptions::builder().collation(blind()).build()).await;
    let pages = walk_ids(|| rows.page_by(Blind).limit(250)).await;
    let mut expected: Vec<_> = (1..=3_000).collect();
    expected.sort_by_key(|id| ((3_001 - id) / 4, *id));
    assert_eq!(pages.concat(), expected);
    let token = rows.page_by(Blind).around_id(1_500).await.unwrap().next;
    // One read finds the first keys and another sorts them. Going back, each has a query for array keys beside it.
    for (query, command_count) in
        [(rows.page_by(Blind).after(token.clone()), 2), (rows.page_by(Blind).before(token), 4)]
    {
        recorder.take();
        query.await.unwrap();
        let cost = recorder.cost().await;
        assert!(cost.command_count == command_count && cost.keys <= 75, "{cost:?}");
    }
}

#[tokio::test]
async fn many_ties_cost_no_more_than_the_plain_query_and_get_one_warning() {
    let recorder = CommandRecorder::new().await;
    let rows = pager::<Item>(
        &recorder.db,
        (1..=6_000).map(|id| doc! { "_id": id, "a": id % 3, "b": id * 37 % 1_009 }),
    )
    .await;
    index(&rows, doc! { "a": 1 }, IndexOptions::default()).await;
    let (_logging, logs) = capture_logs();
    rows.page_by(UpDown).await.unwrap();
    for id in [300, 301, 302] {
        let at = rows.page_by(UpDown).around_id(id).limit(1).await.unwrap().end;
        recorder.take();
        rows.page_by(UpDown).after(at).await.unwrap();
        let ours = recorder.cost().await;
        let cut = textbook_filter(
            &UpDown::sort(),
            &raw(&rows).find_one(doc! { "_id": id }).await.unwrap().unwrap(),
        );
        recorder.take();
        raw(&rows).find(cut).sort(UpDown::sort()).limit(21).await.unwrap();
        let plain = recorder.cost().await;
        assert!(10 * ours.docs <= 11 * plain.docs, "{ours:?} against {plain:?}");
    }
    assert_eq!(logs().matches("WARN").count(), 1, "{}", logs());
    assert!(logs().contains(r#"create the index { "a": 1, "b": -1, "_id": 1 }"#), "{}", logs());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_that_are_deleted_between_two_reads_do_not_end_the_walk() {
    let db = database().await;
    let rows = pager::<Item>(&db, column((0..120).map(|at| format!("{}", at / 40)))).await;
    for collation in [None, Some(blind())] {
        let name = format!("a{}", collation.is_some());
        index(&rows, doc! { "a": 1 }, IndexOptions::builder().name(name).collation(collation).build()).await;
    }
    // As soon as a read has found where the page must end, every row up to there is deleted.
    let (collection, runtime) = (raw(&rows), tokio::runtime::Handle::current());
    let armed = std::sync::Arc::new(std::sync::Mutex::new(None));
    let doomed = armed.clone();
    let mut options = mongodb::options::ClientOptions::parse(keyset_support::uri()).await.unwrap();
    options.command_event_handler = Some(EventHandler::callback(move |event| {
        if matches!(event, CommandEvent::Succeeded(event) if event.command_name == "find")
            && let Some(filter) = doomed.lock().unwrap().take()
        {
            tokio::task::block_in_place(|| runtime.block_on(collection.delete_many(filter).into_future()))
                .unwrap();
        }
    }));
    let client = mongodb::Client::with_options(options).unwrap();
    let watched = Pager::new(client.database(db.name()).collection::<Item>(rows.collection().name()));
    *armed.lock().unwrap() = Some(doc! { "a": "0" });
    let page = watched.page_by(Up).limit(3).await.unwrap();
    assert_eq!((ids(&page.items), page.next.is_some()), (vec![41, 42, 43], true));
    *armed.lock().unwrap() = Some(doc! { "a": "1" });
    let page = watched.page_by(Blind).limit(3).await.unwrap();
    assert_eq!((ids(&page.items), page.next.is_some()), (vec![81, 82, 83], true));
}
