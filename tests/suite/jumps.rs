//! Going to a value or a row, polling from a page's end, counts, and pinned pagers.

use mongodb::event::command::CommandEvent;

use crate::common::*;
use crate::follow::set_images;
use crate::tickets::*;

#[tokio::test]
async fn seek_goes_to_the_first_row_at_or_past_a_value() {
    let recorder = CommandRecorder::new().await;
    let (tickets, all) = indexed(&recorder.db, 2_000).await;
    let tickets = tickets.secret(Secret::new([1; 32]));
    let subject = |id: &i32| all.iter().find(|ticket| ticket._id == *id).unwrap().subject.as_str();
    for (text, value) in
        [("subject", "m"), ("-subject", "m"), ("subject,due", subject(&1)), ("-subject", subject(&1))]
    {
        let (sort, expected) = (text.parse::<TicketColumns>().unwrap(), by_columns(&all, text));
        let is_reached = |id| if text.starts_with('-') { subject(id) <= value } else { subject(id) >= value };
        let at = expected.iter().position(is_reached).unwrap();
        recorder.take();
        let page = tickets.page_by(sort).seek([value]).await.unwrap();
        assert!(recorder.cost().await.keys <= 40);
        assert_eq!(ids(&page.items), expected[at..at + 20]);
        let before =
            tickets.page_by(sort).cursor(page.previous.unwrap().to_string()).with_offset().await.unwrap();
        assert_eq!(
            (ids(&before.items), before.offset),
            (expected[at - 20..at].to_vec(), Some(at as u64 - 20))
        );
    }
    let page = tickets.page_by(TicketSort::Urgent).seek([Priority::Low]).await.unwrap();
    assert_eq!(page.items[0].priority, Priority::Low);
    assert_eq!(tickets.page_by(Due).seek([Bson::Null]).await.unwrap().items[0].due, None);
    assert_eq!(
        tickets.page().seek(None::<DateTime>).await.unwrap().items,
        tickets.page().await.unwrap().items
    );

    assert_invalid(tickets.page().seek([1, 2, 3]).await, "more values");
    assert_invalid(tickets.page().seek([[1]]).await, "cannot hold the value [1]");
    assert_invalid(tickets.page().seek([DateTime::now()]).last().await, "are mutually exclusive");
}

#[tokio::test]
async fn an_empty_page_of_a_seek_has_cursors_that_lead_both_ways() {
    let db = database().await;
    let rows = pager::<Item>(&db, column([1, 2, 2])).await;
    let page = rows.page_by(Up).seek([3]).with_offset().await.unwrap();
    assert_eq!((page.items.len(), page.offset, &page.next), (0, Some(3), &None));
    let (previous, end) = (page.previous.unwrap().to_string(), page.end.unwrap());
    assert_invalid(end.key(), "only the first keys");
    raw(&rows).insert_many([doc! { "_id": 4, "a": 3 }, doc! { "_id": 5, "a": 3 }]).await.unwrap();
    assert_eq!(ids(&rows.page_by(Up).cursor(previous).await.unwrap().items), [1, 2, 3]);
    assert_eq!(ids(&rows.page_by(Up).after(end.to_string()).await.unwrap().items), [4, 5]);
    let scanned: Vec<_> = rows.scan_by(Up).after(&end).rows().await.unwrap().try_collect().await.unwrap();
    assert_eq!(ids(&scanned), [4, 5]);
}

#[tokio::test]
async fn polling_from_the_end_gives_each_new_row_once() {
    let db = database().await;
    let rows = pager::<Item>(&db, []).await.secret(Secret::new([1; 32]));
    let (mut end, mut seen, mut last_id) = (String::new(), Vec::new(), 0);
    for new_rows in [0, 0, 3, 0, 0, 0, 1, 0] {
        for _ in 0..new_rows {
            last_id += 1;
            raw(&rows).insert_one(doc! { "_id": last_id }).await.unwrap();
        }
        let page = rows.page().after(end).limit(2).await.unwrap();
        assert!(!serde_json::to_string(&page).unwrap().contains("\"end\""));
        seen.extend(ids(&page.items));
        end = page.end.map_or_default(|end| end.to_string());
    }
    assert_eq!(seen, [1, 2, 3, 4]);
}

#[tokio::test]
async fn around_id_finds_only_a_row_of_the_list() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 100).await;
    let page = tickets.page_by(TicketSort::DueReversed).around_id(50).limit(5).await.unwrap();
    assert_eq!(page.items[2]._id, 50);
    // Ticket 4 is another tenant's.
    for id in [Bson::from(4), 101.into(), doc! { "$gt": 0 }.into(), vec![50].into()] {
        assert_invalid(tickets.page().around_id(id).await, "`_id`");
    }
    let piped = tickets.page_by(Due).pipeline([doc! { "$set": { "due": "$price" } }]).around_id(50).limit(1);
    assert_eq!(ids(&piped.await.unwrap().items), [50]);
}

#[tokio::test]
async fn a_cursor_from_a_key_is_stored_as_its_fields_are() {
    fn as_text<S: serde::Serializer>(number: &impl std::fmt::Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(number)
    }
    #[derive(Serialize, Fields)]
    struct Inner {
        #[serde(serialize_with = "as_text")]
        code: u8,
    }
    #[derive(Serialize, Keyset)]
    #[keyset(code, inner.code, uuid, _id)]
    struct Coded {
        _id: i32,
        #[serde(serialize_with = "as_text")]
        code: u8,
        inner: Option<Inner>,
        uuid: uuid::Uuid,
    }
    let uuid = uuid::Uuid::new_v4();
    let of_row = CodedCursor::of(&Coded { _id: 1, code: 2, inner: Some(Inner { code: 3 }), uuid });
    assert_eq!(
        CodedCursor::from_key(CodedKey { code: 2, inner_code: Some(3), uuid, _id: 1 }).unwrap(),
        of_row.unwrap()
    );

    let db = database().await;
    let (tickets, all) = indexed(&db, 100).await;
    let (tickets, expected) = (tickets.secret(Secret::new([1; 32])), by_columns(&all, "due"));
    let cursor = DueCursor::from_key(DueKey { due: None, _id: 0 }).unwrap();
    let nulls = &expected[all.iter().filter(|ticket| ticket.due.is_some()).count()..][..20];
    assert_eq!(ids(&tickets.page_by(Due).after(&cursor).await.unwrap().items), nulls);
    assert_invalid(tickets.page_by(Due).after(cursor.to_string()).await, "not sealed");
    let token = tickets.seal(cursor).to_string();
    assert_eq!(ids(&tickets.page_by(TicketSort::Due).after(&token).await.unwrap().items), nulls);
    assert_invalid(tickets.pinned(doc! { "price": 1 }).page_by(Due).after(&token).await, "another scope");
}

#[tokio::test]
async fn a_capped_total_reads_no_further_than_its_cap() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 2_000).await;
    for (most, total, is_capped) in
        [(0, 0, true), (100, 100, true), (1_500, 1_500, false), (u32::MAX, 1_500, false)]
    {
        let page = tickets.page().with_total_up_to(most).with_total().await.unwrap();
        assert_eq!((page.total, page.total_is_capped), (Some(total), is_capped));
        assert_eq!(serde_json::to_string(&page).unwrap().contains("total_is_capped"), is_capped);
    }
    assert!(tickets.page().with_total_up_to(100).explain().await.unwrap().keys_examined <= 125);
}

#[tokio::test]
async fn an_offset_reads_only_the_index_entries_before_the_page() {
    let db = database().await;
    let (tickets, _) = indexed(&db, 2_000).await;
    for sort in [TicketSort::Default, TicketSort::Due, TicketSort::Urgent] {
        assert_eq!(tickets.page_by(sort).with_offset().explain().await.unwrap().commands.len(), 1);
        let query = tickets
            .page_by(sort)
            .after(tickets.page_by(sort).skip_pages(1).await.unwrap().next)
            .with_offset();
        assert_eq!(query.clone().await.unwrap().offset, Some(40));
        assert!(query.explain().await.unwrap().keys_examined <= 80);
    }
}

#[tokio::test]
async fn a_pinned_pager_never_shows_another_tenants_rows() {
    let db = database().await;
    let rows = (1..)
        .zip(["acme", "ACME", "acme", "other"])
        .map(|(id, tenant)| doc! { "_id": id, "a": "X", "tenant": tenant, "b": 1 });
    let rows = pager::<Item>(&db, rows).await;
    let mine = rows.pinned(doc! { "tenant": "acme", "b": 1 });
    let blind = || mine.page_by(Blind).filter(doc! { "a": "x" }).collate_filter();
    let page = blind().with_total().await.unwrap();
    assert_eq!((ids(&page.items), page.total), (vec![1, 3], Some(2)));
    assert_invalid(blind().around_id(2).await, "`_id`");
    assert_names(
        rows.pinned(doc! { "a": { "$gte": ["x"] } }).page_by(Blind).await,
        ErrorKind::Misuse,
        "pinned",
    );
    let either = rows.pinned(doc! { "$or": [{ "tenant": "acme" }, { "public": true }] });
    assert_eq!(ids(&either.page_by(Blind).collate_filter().await.unwrap().items), [1, 3]);
    let scanned: Vec<_> =
        mine.scan_by(Blind).collate_filter().rows().await.unwrap().try_collect().await.unwrap();
    assert_eq!(ids(&scanned), [1, 3]);
    set_images(&db, &rows, true).await;
    let feed = mine.follow_by(Blind).collate_filter().until_caught_up().await.unwrap();
    assert_eq!(feed.map_ok(|batch| batch.changes).try_concat().await.unwrap().len(), 2);

    let token = mine.page().limit(1).await.unwrap().next.unwrap().to_string();
    assert_eq!(
        ids(&rows.pinned(doc! { "b": 1_i64, "tenant": "acme" }).page().after(&token).await.unwrap().items),
        [3]
    );
    for other in [rows.clone(), rows.pinned(doc! { "tenant": "ACME", "b": 1 })] {
        assert_invalid(other.page().after(&token).await, "another scope");
    }
}

#[tokio::test]
async fn a_long_jump_is_sent_only_the_keys_of_the_rows_that_it_passes() {
    let recorder = CommandRecorder::new().await;
    let (tickets, all) = indexed(&recorder.db, 2_000).await;
    for text in ["due", "priority", "price,due"] {
        let (query, expected) =
            (tickets.page_by(text.parse::<TicketColumns>().unwrap()), by_columns(&all, text));
        recorder.take();
        assert_eq!(ids(&query.clone().skip_pages(60).await.unwrap().items), expected[1_200..1_220]);
        let count_whole_rows = |event| match event {
            CommandEvent::Succeeded(event) => find_values(&event.reply, "subject").len(),
            _ => 0,
        };
        let whole_rows: usize = recorder.take().into_iter().map(count_whole_rows).sum();
        assert!((20..100).contains(&whole_rows), "{text}: {whole_rows}");
        let past_the_end = query.skip_pages(90).await.unwrap();
        assert!(past_the_end.items.is_empty() && past_the_end.previous.is_some());
    }
}

#[tokio::test]
async fn around_id_matches_text_exactly_after_a_pipeline() {
    let db = database().await;
    let rows = pager::<Item>(&db, [doc! { "_id": "a", "a": 1 }, doc! { "_id": "A", "a": 2 }]).await;
    let rows = Pager::new(raw(&rows));
    let order = DynOrder::builder(doc! { "a": 1 }).unique().collation(blind()).build().unwrap();
    let page =
        rows.page_by(order).pipeline([doc! { "$set": { "b": 1 } }]).around_id("A").limit(1).await.unwrap();
    assert_eq!(page.items[0].get_i32("a").unwrap(), 2);
}

#[tokio::test]
async fn a_connection_pages_on_from_a_seek_and_counts_only_on_request() {
    use async_graphql::{Context, EmptyMutation, EmptySubscription, Object, Schema, SimpleObject};
    #[derive(Deserialize, Keyset, SimpleObject)]
    #[keyset(a, _id)]
    struct Node {
        a: i32,
    }
    struct Query(Pager<Node>);
    #[Object]
    impl Query {
        async fn nodes(
            &self,
            context: &Context<'_>,
            before: Option<String>,
            last: Option<i32>,
        ) -> async_graphql::Result<Connection<Node>> {
            self.0
                .page()
                .seek([5])
                .limit(1)
                .with_total_up_to(3)
                .connection(context, None, before, None, last)
                .await
        }
    }
    let recorder = CommandRecorder::new().await;
    let schema =
        Schema::new(Query(pager(&recorder.db, column(1..=9)).await), EmptyMutation, EmptySubscription);
    let ask = async |query: String| {
        schema.execute(query).await.into_result().unwrap().data.into_json().unwrap()["nodes"].clone()
    };
    let cursor =
        ask("{ nodes { pageInfo { startCursor } } }".into()).await["pageInfo"]["startCursor"].clone();
    assert!(recorder.reads().iter().all(|command| name_of(command) == "find"));
    let earlier = ask(format!("{{ nodes(before: {cursor}, last: 1) {{ totalCount nodes {{ a }} }} }}")).await;
    assert_eq!(earlier, serde_json::json!({ "totalCount": 3, "nodes": [{ "a": 4 }] }));
}

#[tokio::test]
async fn a_page_whose_offset_is_zero_has_no_previous() {
    let db = database().await;
    let items = pager::<Item>(&db, (0..100).map(|id| doc! { "_id": id, "a": id, "open": id >= 90 })).await;
    index(&items, Up::sort(), IndexOptions::default()).await;
    let page = items.page_by(Up).filter(doc! { "open": true }).seek([90]).with_offset().await.unwrap();
    assert_eq!((page.items.len(), page.offset, page.previous), (10, Some(0), None));
}
