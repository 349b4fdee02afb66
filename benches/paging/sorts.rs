//! Sorts for which the server has no good plan: columns with an index each, nulls last, and ranks.

use futures_util::TryStreamExt;
use keyset_core::{DynOrder, Keyset, OrderOf, Pager};
use keyset_support::bookstore;
use mongodb::bson::{Bson, DateTime, Document, bson, doc};
use mongodb::options::{FindOptions, Hint};
use mongodb::{Database, IndexModel};
use serde::Deserialize;

use crate::by_hand;
use crate::measure::{Contender, Report, contender, race, time};

const ROWS: i32 = 1_000_000;
const LIMIT: usize = 20;
const PRIORITIES: [&str; 3] = ["urgent", "high", "low"];

#[derive(Deserialize, Keyset)]
#[keyset(columns(price, subject, status, nulls_last(due), rank(priority, ["urgent", "high", "low"])))]
#[expect(dead_code, reason = "decoding it is the work")]
struct Ticket {
    _id: i32,
    created: DateTime,
    price: i32,
    subject: String,
    status: String,
    due: Option<DateTime>,
    priority: String,
}

/// A hundred rows share a price, and a quarter have no due date.
fn row(id: i32) -> Document {
    let mut random = fastrand::Rng::with_seed(id.unsigned_abs().into());
    let date = |second: i32| DateTime::from_millis(i64::from(second) * 1_000);
    doc! {
        "_id": id,
        "created": date(id + random.i32(0..100)),
        "price": random.i32(0..ROWS / 100),
        "subject": (0..12).map(|_| random.lowercase()).collect::<String>(),
        "status": (["open", "pending", "closed"][random.usize(..3)]),
        "due": (random.u8(..4) > 0).then(|| date(random.i32(0..ROWS))),
        "priority": PRIORITIES[random.usize(..3)],
    }
}

/// Rows at random places.
fn places(keep: impl Fn(&Document) -> bool) -> Vec<Document> {
    (1..ROWS).step_by(4_999).map(row).filter(keep).collect()
}

fn ids(tickets: &[Ticket]) -> Vec<i32> {
    tickets.iter().map(|ticket| ticket._id).collect()
}

/// The page after each of `places`, or before it.
async fn pages<'a, O: OrderOf<Ticket>>(
    tickets: &'a Pager<Ticket>,
    order: O,
    places: &[Document],
    backward: bool,
) -> Contender<'a> {
    let mut cursors = Vec::new();
    for place in places {
        let page = tickets.page_by(order.clone()).around_id(place.get("_id")).limit(1);
        cursors.push(page.await.unwrap().end);
    }
    contender(move |case| {
        let (query, cursor) = (tickets.page_by(order.clone()), cursors[case].clone());
        let query = if backward { query.before(cursor) } else { query.after(cursor) };
        async { ids(&query.await.unwrap().items) }
    })
}

/// The textbook `$or` with a bound on its first key, on the server's choice of index or with `hint`. If a key
/// must be `computed`, it is in an aggregation.
fn by_hand<'a>(
    tickets: &'a Pager<Ticket>,
    sort: Document,
    computed: Option<Computed>,
    hint: Option<Hint>,
    places: &'a [Document],
) -> Contender<'a> {
    contender(move |case| {
        let (sort, mut place) = (sort.clone(), places[case].clone());
        place.extend(
            computed.iter().map(|computed| ("computed".to_owned(), (computed.of_row)(&places[case]))),
        );
        let key = by_hand::key(&sort, &place);
        let cut = by_hand::after(&by_hand::first_key_bound(&sort, &key), &sort, &key);
        let set = computed.as_ref().map(|computed| doc! { "$set": { "computed": &computed.expression } });
        let options = FindOptions::builder().sort(sort.clone()).hint(hint.clone()).build();
        async move {
            let Some(set) = set else {
                return ids(&by_hand::page(tickets.collection(), cut, options, LIMIT).await);
            };
            let stages = [set, doc! { "$match": cut }, doc! { "$sort": sort }, doc! { "$limit": 21 }];
            let rows = tickets.collection().aggregate(stages).with_type::<Ticket>().await.unwrap();
            ids(&rows.try_collect::<Vec<_>>().await.unwrap()[..LIMIT])
        }
    })
}

/// A key that a hand-written query computes.
struct Computed {
    expression: Bson,
    of_row: fn(&Document) -> Bson,
}

pub async fn run(db: &Database, report: &mut Report) {
    eprintln!("Loading {ROWS} rows...");
    let tickets = Pager::new(db.collection::<Ticket>("tickets"));
    bookstore::load(tickets.collection(), (1..=ROWS).map(row)).await;
    let by_date = IndexModel::builder().keys(doc! { "created": 1 }).build();
    tickets.collection().create_indexes(Ticket::indexes().into_iter().chain([by_date])).await.unwrap();
    db.client().database("admin").run_command(doc! { "fsync": 1 }).await.ok();

    let columns = |text: &str| text.parse::<TicketColumns>().unwrap();
    let nulls_last = || Computed {
        expression: bson!({ "$ifNull": ["$due", DateTime::MAX] }),
        of_row: |row| row.get_datetime("due").copied().unwrap_or(DateTime::MAX).into(),
    };
    let rank = || Computed {
        expression: bson!({ "$indexOfArray": [&PRIORITIES[..], "$priority"] }),
        of_row: |row| {
            (PRIORITIES.iter().position(|name| row.get_str("priority").unwrap() == *name).unwrap() as u32)
                .into()
        },
    };
    let workloads = [
        ("two columns", "price,-subject", doc! { "price": 1, "subject": -1, "_id": -1 }, None),
        (
            "three columns",
            "-price,status,subject",
            doc! { "price": -1, "status": 1, "subject": 1, "_id": 1 },
            None,
        ),
        ("nulls last", "due", doc! { "computed": 1, "_id": 1 }, Some(nulls_last())),
        ("a rank", "priority", doc! { "computed": 1, "_id": 1 }, Some(rank())),
        (
            "a rank, then a column",
            "priority,-subject",
            doc! { "computed": 1, "subject": -1, "_id": -1 },
            Some(rank()),
        ),
        (
            "a column of three values, then another",
            "status,subject",
            doc! { "status": 1, "subject": 1, "_id": 1 },
            None,
        ),
    ];
    report.start("Sorts with no good plan, on 1,000,000 rows");
    let mut anywhere = places(|row| (10_000..ROWS - 10_000).contains(&row.get_i32("_id").unwrap()));
    fastrand::Rng::with_seed(1).shuffle(&mut anywhere);
    anywhere.truncate(18);
    let mut compare = async |name: &str, ours, sort: Document, computed: Option<Computed>| {
        // To fetch half the rows through an index can take longer than to read them all.
        let whole = computed.is_none().then(|| {
            by_hand(&tickets, sort.clone(), None, Some(Hint::Keys(doc! { "$natural": 1 })), &anywhere)
        });
        let chosen = by_hand(&tickets, sort, computed, None, &anywhere);
        let times =
            race(&[&ours, &chosen].into_iter().chain(&whole).collect::<Vec<_>>(), anywhere.len(), 15, 0.0)
                .await;
        let forms = [if whole.is_some() { "bounded" } else { "computed key" }, "collection scan"];
        let fastest = forms
            .into_iter()
            .zip(times[1..].iter().copied())
            .min_by(|a, b| a.1.median.total_cmp(&b.1.median));
        report.row(name, times[0], fastest.unwrap(), None);
    };
    let sort = doc! { "created": -1, "_id": -1 };
    let ours = pages(&tickets, DynOrder::try_from(sort.clone()).unwrap(), &anywhere, false).await;
    compare("a date index that lacks `_id`", ours, sort, None).await;
    for (name, text, sort, computed) in workloads {
        compare(name, pages(&tickets, columns(text), &anywhere, false).await, sort, computed).await;
    }
    report.finish();

    println!(
        "\n| Away from the seams | keyset | The same page of a plain order | Ratio |\n|---|--:|--:|--:|"
    );
    let has_date = |row: &Document| row.get_datetime("due").is_ok();
    let is_inside = |row: &Document| (10_000..ROWS - 10_000).contains(&row.get_i32("_id").unwrap());
    let cases = [
        ("nulls last, among dates", "due", places(has_date)),
        ("nulls last, among nulls", "due", places(|row| !has_date(row) && is_inside(row))),
        ("a rank", "priority", places(is_inside)),
    ];
    for (name, column, places) in cases {
        for (backward, suffix) in [(false, ""), (true, ", backward")] {
            let plain = DynOrder::try_from(doc! { column: 1, "_id": 1 }).unwrap();
            let ours = pages(&tickets, columns(column), &places, backward).await;
            let times =
                race(&[&ours, &pages(&tickets, plain, &places, backward).await], places.len(), 500, 2.0)
                    .await;
            let [ours, plain] = [times[0].median, times[1].median];
            println!("| {name}{suffix} | {} | {} | {:.2} |", time(ours), time(plain), ours / plain);
        }
    }
    tickets.collection().drop().await.unwrap();
}
