//! A help desk's tickets, with every kind of order, and their right order worked out in Rust.

use std::cmp::Ordering;

use crate::common::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Urgent,
    High,
    Low,
    Someday,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Keyset)]
#[keyset(prefix(tenant), desc(created, _id))]
#[keyset(name = Due, prefix(tenant), nulls_last(due), _id)]
#[keyset(name = Latest, prefix(tenant), desc(nulls_first(due), _id))]
#[keyset(name = Urgent, prefix(tenant), rank(priority, ["urgent", "high", "low"]), desc(created, _id))]
#[keyset(name = Open, prefix(tenant), desc(created, _id), partial(deleted = false))]
#[keyset(name = Backfill, _id, private = true)]
#[keyset(prefix(tenant), columns(created, price, subject, nulls_last(due), rank(priority, [Urgent, High, Low])))]
pub struct Ticket {
    pub _id: i32,
    pub tenant: i32,
    pub created: DateTime,
    pub price: i32,
    pub subject: String,
    #[serde(default)]
    pub due: Option<i32>,
    pub priority: Priority,
    pub deleted: bool,
}

impl Id for Ticket {
    fn id(&self) -> i32 {
        self._id
    }
}

/// Tenant 1 has three tickets in four. Ten tickets share a price, and a third have no due date.
pub fn ticket(id: i32, tickets: i32) -> Ticket {
    let random = &mut fastrand::Rng::with_seed(id.unsigned_abs().into());
    Ticket {
        _id: id,
        tenant: i32::from(id % 4 > 0),
        created: DateTime::from_millis(i64::from(random.i32(0..tickets)) * 1_000),
        price: random.i32(0..=tickets / 13),
        subject: (0..3).map(|_| random.lowercase()).collect(),
        due: (id % 3 > 0).then(|| random.i32(0..tickets / 2)),
        priority: pick(random, &[Priority::Urgent, Priority::High, Priority::Low, Priority::Someday]),
        deleted: id % 10 > 0,
    }
}

/// Tenant 1's pager, with no indexes yet, and that tenant's tickets.
pub async fn unindexed(db: &Database, tickets: i32) -> (Pager<Ticket>, Vec<Ticket>) {
    let pager = pager::<Ticket>(db, []).await;
    let all: Vec<_> = (1..=tickets).map(|id| ticket(id, tickets)).collect();
    pager.collection().insert_many(&all).await.unwrap();
    // Half of those with no due date lack the field.
    let odd_nulls = doc! { "due": null, "_id": { "$mod": [2, 1] } };
    pager.collection().update_many(odd_nulls, doc! { "$unset": { "due": 1 } }).await.unwrap();
    (pager.pinned(doc! { "tenant": 1 }), all.into_iter().filter(|ticket| ticket.tenant == 1).collect())
}

pub async fn indexed(db: &Database, tickets: i32) -> (Pager<Ticket>, Vec<Ticket>) {
    let loaded = unindexed(db, tickets).await;
    loaded.0.create_indexes().await.unwrap();
    loaded
}

/// The ids in the order of a `columns` text.
pub fn by_columns(tickets: &[Ticket], text: &str) -> Vec<i32> {
    let compare = |a: &&Ticket, b: &&Ticket| {
        let turned =
            |order: Ordering, word: &str| if word.starts_with('-') { order.reverse() } else { order };
        let by_column = |word: &str| match word.trim_start_matches('-') {
            "created" => turned(a.created.cmp(&b.created), word),
            "price" => turned(a.price.cmp(&b.price), word),
            "subject" => turned(a.subject.cmp(&b.subject), word),
            "due" => a.due.is_none().cmp(&b.due.is_none()).then(turned(a.due.cmp(&b.due), word)),
            _ => turned((a.priority as u8).cmp(&(b.priority as u8)), word),
        };
        let by_id = turned(a._id.cmp(&b._id), text.rsplit(',').next().unwrap());
        text.split(',').map(by_column).find(|order| order.is_ne()).unwrap_or(by_id)
    };
    let mut sorted: Vec<_> = tickets.iter().collect();
    sorted.sort_by(compare);
    sorted.into_iter().map(Id::id).collect()
}

/// The cursor of the ticket `id`, as a token.
pub async fn token_of<O: OrderOf<Ticket>>(tickets: &Pager<Ticket>, order: O, id: i32) -> String {
    tickets.page_by(order).around_id(id).limit(1).await.unwrap().end.unwrap().to_string()
}
