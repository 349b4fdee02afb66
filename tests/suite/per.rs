//! One page for each of many parents.

use std::time::Duration;

use crate::common::*;
use crate::proxy;
use crate::tickets::{self, Ticket, TicketColumns};

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(prefix("ticket"), desc("at", _id))]
#[keyset(name = ByText, prefix("ticket"), "text", _id, collation(locale = "en", strength = 2))]
struct Comment {
    _id: i32,
}

impl Id for Comment {
    fn id(&self) -> i32 {
        self._id
    }
}

/// Ticket `n` has `n % 7` comments, some of them with no time.
async fn comments(db: &Database, tickets: i32) -> Pager<Comment> {
    let of_ticket = |ticket| (0..ticket % 7).map(move |at| (ticket, at));
    let rows = (0..tickets).flat_map(of_ticket).zip(1..).map(|((ticket, at), id)| {
        let mut row = doc! { "_id": id, "ticket": ticket };
        row.extend((at != 2).then(|| ("at".to_owned(), (at != 4).then_some(at % 3).into())));
        row
    });
    let comments = pager::<Comment>(db, rows).await;
    comments.create_indexes().await.unwrap();
    comments
}

/// All that a caller can see of a page.
fn shown<T: Id, O>(page: &Page<T, O>) -> (Vec<i32>, [Option<String>; 3], [Option<u64>; 3]) {
    let cursors =
        [&page.next, &page.previous, &page.end].map(|cursor| cursor.as_ref().map(Cursor::to_string));
    (ids(&page.items), cursors, [page.total, page.offset, page.pages_ahead.map(u64::from)])
}

async fn assert_each_is_its_own_page<T, O: Sort>(
    query: PageQuery<'static, T, O>,
    field: &str,
    values: &[Bson],
) where
    T: Id + serde::de::DeserializeOwned + Send + 'static,
{
    let pages = query.clone().per(field, values).await.unwrap();
    assert_eq!(pages.len(), values.len());
    for (page, value) in pages.iter().zip(values) {
        let alone = query.clone().filter(doc! { field: value }).await.unwrap();
        assert_eq!(shown(page), shown(&alone), "{value} in {query:?}");
    }
}

#[tokio::test]
async fn a_thousand_parents_take_one_command_and_their_cursors_go_on() {
    let recorder = CommandRecorder::new().await;
    let comments = comments(&recorder.db, 1_000)
        .await
        .secret(Secret::new([1; 32]))
        .pinned(doc! { "hidden": { "$exists": false } });
    recorder.take();
    let pages = comments.page().limit(3).per("ticket", (0..1_000).rev()).await.unwrap();
    assert_eq!(recorder.reads().len(), 1);
    for (ticket, page) in (0..1_000_usize).rev().zip(&pages) {
        let rows = ticket % 7;
        assert_eq!(
            (page.items.len(), page.next.is_some(), page.previous.is_some()),
            (rows.min(3), rows > 3, false)
        );
    }
    let (token, filter) = (pages[0].next.as_ref().unwrap().to_string(), doc! { "ticket": 999 });
    let rest = comments.page().filter(filter.clone()).after(&token).await.unwrap();
    assert_eq!(
        [ids(&pages[0].items), ids(&rest.items)].concat(),
        sorted(&comments, filter, Comment::sort()).await
    );
    assert_invalid(comments.pinned(doc! { "x": null }).page().after(&token).await, "scope");

    recorder.take();
    let pages = comments.page().limit(3).with_total().per("ticket", 0..50).await.unwrap();
    assert!(
        recorder.reads().len() == 1
            && pages.iter().zip(0..).all(|(page, ticket)| page.total == Some(ticket % 7))
    );
}

#[tokio::test]
async fn each_parent_gets_the_page_that_its_own_query_would() {
    let db = database().await;
    let comments = comments(&db, 20).await;
    let values: Vec<Bson> = (0..9).chain([6, 99]).map(Bson::from).chain([Bson::Null, 5.0.into()]).collect();
    let query = || comments.page().limit(2);
    let middle = query().skip_pages(6).await.unwrap().end;
    let queries = [
        query(),
        query().last().with_offset(),
        query().reversed().skip_pages(1).lookahead(2),
        query().after(&middle).with_total_up_to(3),
        query().before(&middle),
        query().around(&middle),
        query().seek([1]),
        query().filter(doc! { "$or": [{ "at": null }, { "at": 1 }] }),
        query().filter(doc! { "$where": "this._id % 2" }),
        query().hint(Hint::Keys(doc! { "_id": 1 })),
        query().pipeline([doc! { "$set": { "at": { "$mod": ["$_id", 4] } } }]),
        query().then([doc! { "$match": { "at": 1 } }]),
        query().then([doc! { "$set": { "seen": true } }]),
    ];
    for query in queries {
        assert_each_is_its_own_page(query, "ticket", &values).await;
    }

    let (tickets, _) = tickets::indexed(&db, 120).await;
    let tickets = Pager::<Ticket>::new(tickets.collection().clone());
    for columns in ["due", "-priority", "price,-subject", "priority,due"] {
        let query = tickets.page_by(columns.parse::<TicketColumns>().unwrap()).limit(25);
        assert_each_is_its_own_page(query, "tenant", &[0.into(), 1.into(), 2.into()]).await;
    }
}

#[tokio::test]
async fn a_parent_gets_only_its_own_rows() {
    let recorder = CommandRecorder::new().await;
    let parents = [bson("acme"), bson("ACME"), bson("$ticket"), doc! { "$ne": null }.into()];
    let rows =
        parents[..3].iter().zip(1..).map(|(ticket, id)| doc! { "_id": id, "ticket": ticket, "text": "a" });
    let both = doc! { "_id": 4, "ticket": ["acme", "ACME"], "text": "b" };
    let comments = pager::<Comment>(&recorder.db, rows.chain([both])).await;
    comments.create_indexes().await.unwrap();
    recorder.take();
    let pages = comments.page_by(ByText).per("ticket", &parents).await.unwrap();
    let found: Vec<_> = pages.iter().map(|page| ids(&page.items)).collect();
    assert_eq!(found, [vec![1, 4], vec![2, 4], vec![3], vec![]]);
    assert_eq!(recorder.reads().len(), 1);
}

fn bson(text: &str) -> Bson {
    text.into()
}

#[tokio::test]
async fn parents_are_read_in_a_transaction_and_in_a_snapshot() {
    let db = database().await;
    let comments = comments(&db, 8).await;
    let sizes = |pages: &[Page<Comment>]| pages.iter().map(|page| page.items.len()).collect::<Vec<_>>();
    let mut session = db.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    raw(&comments).insert_one(doc! { "_id": 0, "ticket": 0 }).session(&mut session).await.unwrap();
    assert_eq!(sizes(&comments.page().session(&mut session).per("ticket", 0..3).await.unwrap()), [1, 1, 2]);
    session.commit_transaction().await.unwrap();

    let pages = comments.page().snapshot().limit(1).per("ticket", [5, 6]).await.unwrap();
    raw(&comments).delete_many(doc! {}).await.unwrap();
    let rest = comments.page().filter(doc! { "ticket": 6 }).after(&pages[1].next).await.unwrap();
    assert_eq!(rest.items.len(), 5);
}

#[tokio::test]
async fn bad_parents_are_refused_by_name() {
    let recorder = CommandRecorder::new().await;
    let comments = comments(&recorder.db, 8).await;
    recorder.take();
    assert_eq!(comments.page().per("ticket", [0; 0]).await.unwrap().len(), 0);
    assert_invalid(comments.page().per("ticket", 0..).await, "at most 1000");
    assert_invalid(comments.page().per("ticket", [[1, 2]]).await, "an array");
    assert_names(comments.page().per("$where", ["true"]).await, ErrorKind::Misuse, "$where");
    assert_eq!(recorder.reads().len(), 0);

    let wrong = comments.page().filter(doc! { "at": { "$nonsense": 1 } }).max_time(Duration::from_secs(9));
    assert_names(wrong.per("ticket", 0..500).await, ErrorKind::Driver, "$nonsense");
    assert_eq!(recorder.reads().len(), 2);
}

#[tokio::test]
async fn parents_are_read_one_by_one_where_the_server_cannot_combine_them() {
    let server = keyset_support::Deployment::standalone(&[]).await;
    let refuse = |command: &mut Document| {
        has_field(command, "$lookup").then(|| doc! { "ok": 0, "code": 40324, "errmsg": "no such stage" })
    };
    let recorder = CommandRecorder::through(server.uri(), &proxy::start(server.uri(), refuse).await).await;
    let pages = comments(&recorder.db, 4).await.page().per("ticket", 0..4).await.unwrap();
    assert!(pages.iter().map(|page| page.items.len()).eq(0..4));
}

#[tokio::test]
async fn a_second_round_is_one_more_command_and_a_stage_may_fail_off_the_page() {
    let recorder = CommandRecorder::new().await;
    let row = |id: i32| doc! { "_id": id, "ticket": id % 50, "at": id, "text": format!("t{id}") };
    let (recent, old) = (
        pager::<Comment>(&recorder.db, (0..200).map(row)).await,
        pager::<Comment>(&recorder.db, (200..400).map(row)).await,
    );
    let both = recent.clone().union(old.collection().clone());
    both.create_indexes().await.unwrap();
    let look_up =
        doc! { "$lookup": { "from": "none", "localField": "at", "foreignField": "_id", "as": "found" } };
    let queries = [(recent.page_by(ByText).then::<Comment>([look_up]), 2), (both.page_by(ByText), 3)];
    for (query, commands) in queries {
        recorder.take();
        query.clone().limit(3).per("ticket", 0..50).await.unwrap();
        assert_eq!(recorder.reads().len(), commands);
        assert_each_is_its_own_page(query.limit(3), "ticket", &[1.into(), 2.into()]).await;
    }
    let share = doc! { "$set": { "share": { "$divide": [1, { "$subtract": ["$at", 101] }] } } };
    assert_each_is_its_own_page(
        recent.page().limit(1).then::<Comment>([share]).with_total(),
        "ticket",
        &[1.into()],
    )
    .await;
}

#[tokio::test]
async fn parents_past_a_cursor_name_their_index_where_the_server_would_miss_it() {
    let recorder = CommandRecorder::new().await;
    let comments =
        pager::<Comment>(&recorder.db, (0..2_000).map(|id| doc! { "_id": id, "ticket": id % 2, "at": 7 }))
            .await;
    for rival in 0..12 {
        index(&comments, doc! { "ticket": 1, format!("a{rival}"): 1, "_id": 1 }, IndexOptions::default())
            .await;
    }
    comments.create_indexes().await.unwrap();
    let cursor = comments.page().filter(doc! { "ticket": 1 }).skip_pages(25).await.unwrap().next;
    recorder.take();
    comments.page().limit(5).after(cursor).per("ticket", [0, 1]).await.unwrap();
    let cost = recorder.cost().await;
    assert!(cost.command_count == 3 && cost.keys <= 30, "{cost:?}");
}
