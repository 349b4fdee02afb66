//! A value that is given for a field is stored as that field stores it.

use chrono::{TimeZone, Utc};
use uuid::Uuid;

use crate::common::*;

mod uuid_as_binary {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(id: &uuid::Uuid, to: S) -> Result<S::Ok, S::Error> {
        mongodb::bson::Uuid::from_bytes(id.into_bytes()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<uuid::Uuid, D::Error> {
        Ok(uuid::Uuid::from_bytes(mongodb::bson::Uuid::deserialize(from)?.bytes()))
    }
}

mod chrono_as_date {
    use chrono::{DateTime, Utc};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(time: &DateTime<Utc>, to: S) -> Result<S::Ok, S::Error> {
        mongodb::bson::DateTime::from_millis(time.timestamp_millis()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<DateTime<Utc>, D::Error> {
        Ok(mongodb::bson::DateTime::deserialize(from)?.to_system_time().into())
    }
}

/// Both forms are an `i64`.
mod seconds_as_milliseconds {
    use serde::{Deserialize, Deserializer, Serializer};

    #[allow(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub fn serialize<S: Serializer>(seconds: &i64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i64(seconds * 1_000)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
        Ok(i64::deserialize(from)? / 1_000)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Fields)]
struct Audit {
    #[serde(with = "chrono_as_date")]
    reviewed: chrono::DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Keyset)]
#[keyset(created, id)]
#[keyset(name = ByReview, audit.reviewed, id)]
#[keyset(name = ByDuration, duration, id)]
#[keyset(name = ByRate, rate, id)]
#[keyset(name = Discounted, id, partial(rate = 0.1))]
#[keyset(columns(created, rate))]
struct Invoice {
    #[serde(rename = "_id", with = "uuid_as_binary")]
    id: Uuid,
    #[serde(with = "uuid_as_binary")]
    owner: Uuid,
    #[serde(with = "chrono_as_date")]
    created: chrono::DateTime<Utc>,
    #[serde(with = "seconds_as_milliseconds")]
    duration: i64,
    rate: f32,
    shop: ObjectId,
    tags: Vec<String>,
    audit: Audit,
}

fn day(number: u8) -> chrono::DateTime<Utc> {
    Utc.with_ymd_and_hms(2026, 3, number.into(), 0, 0, 0).unwrap()
}

async fn load_invoices(db: &Database) -> (Pager<Invoice>, Vec<Invoice>) {
    let invoice = |number: u8| Invoice {
        id: Uuid::from_bytes([number; 16]),
        owner: Uuid::from_bytes([number % 2; 16]),
        created: day(number),
        duration: 1_000 * i64::from(number),
        rate: [0.1, 0.7][usize::from(number > 3)],
        shop: ObjectId::from_bytes([number % 3; 12]),
        tags: vec![format!("tag {number}"), "all".to_owned()],
        audit: Audit { reviewed: day(number) },
    };
    let (invoices, rows) = (Pager::new(db.collection("invoices")), (1..=6).map(invoice).collect::<Vec<_>>());
    invoices.collection().insert_many(&rows).await.unwrap();
    invoices.create_indexes().await.unwrap();
    (invoices, rows)
}

#[tokio::test]
async fn a_value_of_the_fields_type_goes_through_its_serde_functions() {
    let db = database().await;
    let (invoices, rows) = load_invoices(&db).await;
    assert_eq!(invoices.page().around_id(rows[2].id).limit(1).await.unwrap().items, rows[2..3]);
    assert_eq!(invoices.page().per("owner", [&rows[0].owner]).await.unwrap()[0].items.len(), 3);
    assert_eq!(invoices.page().seek([day(4)]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page().reversed().seek(Some(day(2))).await.unwrap().items.len(), 2);
    assert_eq!(invoices.page_by(ByReview).seek([day(4)]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page_by(InvoiceColumns::default()).seek([day(4)]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page_by(ByDuration).seek([rows[3].duration]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page_by(ByRate).seek([0.7]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page_by(Discounted).await.unwrap().items, rows[..3]);
    assert_eq!(invoices.page().per("shop", [rows[0].shop.to_hex()]).await.unwrap()[0].items.len(), 2);
}

#[tokio::test]
async fn a_value_in_its_stored_form_is_kept() {
    let db = database().await;
    let (invoices, rows) = load_invoices(&db).await;
    let stored_id = mongodb::bson::Uuid::from_bytes([3; 16]);
    let stored_date = DateTime::from_millis(day(4).timestamp_millis());
    assert_eq!(invoices.page().around_id(stored_id).limit(1).await.unwrap().items, rows[2..3]);
    assert_eq!(invoices.page().seek([stored_date]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page().seek([Bson::from(stored_date), Bson::MaxKey]).await.unwrap().items, rows[4..]);
    assert_eq!(invoices.page_by(ByDuration).seek([Bson::Int64(4_000_000)]).await.unwrap().items, rows[3..]);
    assert_eq!(invoices.page().per("tags", ["tag 2"]).await.unwrap()[0].items, rows[1..2]);
    assert_eq!(invoices.page().per("undeclared", [1]).await.unwrap()[0].items, []);
}

#[tokio::test]
async fn a_value_that_the_field_cannot_hold_is_named() {
    let db = database().await;
    let (invoices, _) = load_invoices(&db).await;
    assert_invalid(
        invoices.page().seek(["yesterday"]).await,
        r#"`created` cannot hold the value "yesterday""#,
    );
    assert_invalid(invoices.page().around_id(7).await, "`_id` cannot hold the value 7");
    assert_invalid(invoices.page().per("tags", [true]).await, "`tags` cannot hold the value true");
    let long = assert_kind(invoices.page().seek(["é".repeat(9_000)]).await, ErrorKind::InvalidRequest);
    assert!(long.to_string().len() < 250, "{long}");
}

#[tokio::test]
async fn a_literal_that_the_field_cannot_hold_is_named() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Priority {
        Urgent,
        Low,
    }
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset(rank(priority, ["urgent", "low"]), _id, partial(price = 5))]
    #[keyset(name = Misspelt, rank(priority, ["Urgent"]), _id)]
    #[keyset(name = Numeric, _id, partial(deleted = 0))]
    #[allow(dead_code)]
    struct Task {
        priority: Priority,
        deleted: bool,
        price: mongodb::bson::Decimal128,
    }
    let db = database().await;
    let price: mongodb::bson::Decimal128 = "5".parse().unwrap();
    let tasks = pager::<Task>(&db, [doc! { "priority": "low", "deleted": false, "price": price }]).await;
    assert_eq!(tasks.page().await.unwrap().items.len(), 1);
    assert_names(
        tasks.page_by(Misspelt).await,
        ErrorKind::Misuse,
        r#"`priority` cannot hold the value "Urgent""#,
    );
    assert_names(tasks.page_by(Numeric).await, ErrorKind::Misuse, "`deleted` cannot hold the value 0");
}

#[tokio::test]
async fn partial_matches_the_rows_that_decode_with_its_value() {
    #[derive(Debug, Default, Serialize, Deserialize, Fields)]
    struct Meta {
        #[serde(default)]
        deleted: bool,
    }
    type Predicate = fn(&Note) -> bool;
    fn deleted_meta() -> Meta {
        Meta { deleted: true }
    }
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset(name = Required, _id, partial(required.deleted = false))]
    #[keyset(name = Optional, _id, partial(optional.deleted = false))]
    #[keyset(name = Defaulted, _id, partial(defaulted.deleted = false))]
    #[keyset(name = Kept, _id, partial(inverted.deleted = false))]
    #[keyset(name = Deleted, _id, partial(inverted.deleted = true))]
    struct Note {
        _id: i32,
        required: Meta,
        optional: Option<Meta>,
        #[serde(default)]
        defaulted: Meta,
        #[serde(default = "deleted_meta")]
        inverted: Meta,
    }
    let db = database().await;
    let with_meta = |id: i32, meta: Document| doc! { "_id": id, "required": &meta, "optional": &meta, "defaulted": &meta, "inverted": meta };
    let rows = [
        with_meta(1, doc! { "deleted": false }),
        with_meta(2, doc! { "deleted": true }),
        with_meta(3, doc! {}),
        doc! { "_id": 4, "required": {} },
    ];
    let notes = pager::<Note>(&db, rows).await;
    notes.create_indexes().await.unwrap();
    let decoded: Vec<Note> = notes.collection().find(doc! {}).await.unwrap().try_collect().await.unwrap();
    let cases: [(NoteSort, Predicate); 5] = [
        (NoteSort::Required, |note| !note.required.deleted),
        (NoteSort::Optional, |note| note.optional.as_ref().is_some_and(|meta| !meta.deleted)),
        (NoteSort::Defaulted, |note| !note.defaulted.deleted),
        (NoteSort::Kept, |note| !note.inverted.deleted),
        (NoteSort::Deleted, |note| note.inverted.deleted),
    ];
    for (sort, predicate) in cases {
        let expected: Vec<_> = decoded.iter().filter(|note| predicate(note)).map(|note| note._id).collect();
        let page = notes.page_by(sort).with_total().await.unwrap().map(|note| note._id);
        assert_eq!((page.total, page.items), (Some(expected.len() as u64), expected), "{sort}");
    }
}

#[tokio::test]
async fn a_number_that_is_not_of_the_fields_type_is_its_stored_form() {
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset(duration, _id)]
    #[allow(dead_code)]
    struct Call {
        _id: i32,
        #[serde(with = "seconds_as_milliseconds")]
        duration: i64,
        rate: f32,
    }
    let db = database().await;
    let rows = (1..)
        .zip([5, 2_500, 5_000])
        .map(|(id, duration)| doc! { "_id": id, "duration": duration, "rate": 0.1 });
    let calls = pager::<Call>(&db, rows).await;
    let get_ids =
        |pages: Vec<Page<Call>>| pages.into_iter().flatten().map(|call| call._id).collect::<Vec<_>>();
    assert_eq!(get_ids(calls.page().per("duration", [5_i64]).await.unwrap()), [3]);
    assert_eq!(get_ids(calls.page().per("duration", [5_i32, 5_000]).await.unwrap()), [1, 3]);
    assert_eq!(get_ids(calls.page().per("duration", [Bson::Int64(2_500)]).await.unwrap()), [2]);
    assert_eq!(get_ids(calls.page().per("rate", [Bson::Double(0.1)]).await.unwrap()), [1, 2, 3]);
}

#[tokio::test]
async fn values_reach_boxed_listed_omitted_and_output_only_fields() {
    fn as_hex<S: serde::Serializer>(id: &ObjectId, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_str(&id.to_hex())
    }
    #[derive(Debug, Serialize, Deserialize, Fields)]
    struct Line {
        #[serde(with = "seconds_as_milliseconds")]
        duration: i64,
        next: Option<Box<Line>>,
    }
    #[derive(Debug, Serialize, Deserialize, Keyset)]
    #[keyset(_id)]
    struct Bill {
        #[serde(serialize_with = "as_hex")]
        _id: ObjectId,
        lines: Vec<Line>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        paid: bool,
    }
    let db = database().await;
    let (id, line) = (ObjectId::new(), doc! { "duration": 5_000, "next": { "duration": 6_000 } });
    let bills =
        pager::<Bill>(&db, [doc! { "_id": id, "lines": [line] }, doc! { "lines": [], "paid": false }]).await;
    assert_eq!(bills.page().around_id(id).limit(1).await.unwrap().items[0]._id, id);
    assert_eq!(bills.page().per("lines.duration", [5_i64]).await.unwrap()[0].items.len(), 1);
    assert_eq!(bills.page().per("lines.next.duration", [6_i64]).await.unwrap()[0].items.len(), 1);
    assert_eq!(bills.page().per("paid", [false]).await.unwrap()[0].items.len(), 2);
}

#[tokio::test]
async fn partial_names_a_default_that_it_cannot_compute() {
    #[derive(Debug, Default, Deserialize, Keyset)]
    #[keyset(_id, partial(deleted = false))]
    #[serde(default)]
    #[allow(dead_code)]
    struct Wrapper<T: Default> {
        deleted: bool,
        payload: T,
    }
    let db = database().await;
    let rows = pager::<Wrapper<i32>>(&db, [doc! {}]).await;
    assert_names(rows.page().await, ErrorKind::Misuse, "give `deleted` a default of its own");
}

#[test]
fn a_field_that_is_no_key_needs_no_serde_trait_that_its_struct_lacks() {
    #[derive(Serialize)]
    struct WithoutDefault;
    #[derive(Serialize, Keyset)]
    #[keyset(_id)]
    struct Written {
        name: &'static str,
        #[serde(default)]
        extra: WithoutDefault,
    }
    #[derive(Deserialize, Keyset, Fields)]
    #[keyset(_id)]
    #[allow(dead_code)]
    struct Read {
        #[serde(deserialize_with = "Option::deserialize")]
        required: Option<i32>,
        #[serde(deserialize_with = "i64::deserialize")]
        number: i64,
        #[serde(with = "String")]
        text: String,
    }
    assert_eq!(Written::sort(), Read::sort());
}

#[tokio::test]
async fn a_with_that_lacks_one_function_still_compiles_and_checks_values() {
    mod only_reads {
        use serde::{Deserialize, Deserializer};

        pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
            Ok(String::deserialize(from)?.len())
        }
    }
    #[derive(Deserialize)]
    #[serde(remote = "std::ops::Range<i32>")]
    struct RangeDefinition {
        start: i32,
        end: i32,
    }
    #[derive(Debug, Deserialize, Keyset)]
    #[keyset(_id)]
    #[allow(dead_code)]
    struct Label {
        #[serde(with = "only_reads")]
        text: usize,
        #[serde(with = "RangeDefinition")]
        span: std::ops::Range<i32>,
    }
    let db = database().await;
    let labels = pager::<Label>(&db, [doc! { "text": "abc", "span": { "start": 1, "end": 2 } }]).await;
    assert_eq!(labels.page().per("text", ["abc"]).await.unwrap()[0].items.len(), 1);
    assert_invalid(labels.page().per("text", [3_usize]).await, "`text` cannot hold");
}
