//! The rows that every scenario reads.

use fastrand::Rng;

use crate::common::*;

pub const ROW_COUNT: i32 = 5_000;

pub fn build_row(id: i32) -> Document {
    let random = &mut Rng::with_seed(id.unsigned_abs().into());
    let mut row = doc! {
        "_id": id,
        // Tenant 0 has a third of the rows.
        "tenant": if id % 3 == 0 { 0 } else { random.i32(1..200) },
        "created": DateTime::from_millis(i64::from(id / 2 + random.i32(0..20)) * 1_000),
        "kind": pick(random, &["bug", "idea", "question", "task"]),
        // The capitals make a case-insensitive order differ from the binary one.
        "title": format!("{} {}", if id % 7 == 0 { "Title" } else { "title" }, random.i32(0..300)),
        "score": f64::from(random.i32(0..2_000)) / 8.0,
        // The older rows are all done.
        "done": id < ROW_COUNT * 4 / 5,
        "order": id / 5,
        "address": { "zip": random.i32(0..800) },
        "sender": random.i32(0..8),
        "brand": format!("b{}", random.i32(0..60)),
        "items": [{ "sku": random.i32(0..100), "quantity": random.i32(1..10) }],
    };
    row.insert("authors", vec![doc! { "rank": random.i32(0..1_000) }, doc! { "rank": id % 13 }]);
    let mut tags = vec![random.i32(0..5), random.i32(5..400)];
    if id % 11 == 0 {
        tags.push(random.i32(400..410));
    }
    row.insert("tags", tags);
    if id % 4 == 0 {
        row.insert("deleted_at", DateTime::from_millis(i64::from(id) * 1_000));
    }
    match id % 5 {
        0 => row.insert("due", Bson::Null),
        1 => None,
        _ => row.insert("due", random.i32(0..500)),
    };
    row
}

pub fn draw_row(random: &mut Rng) -> Document {
    build_row(random.i32(1..=ROW_COUNT))
}

/// The fields that filters test and that indexes start with.
pub const FIELD_PATHS: [&str; 14] = [
    "tenant",
    "created",
    "kind",
    "title",
    "score",
    "done",
    "order",
    "address.zip",
    "sender",
    "brand",
    "due",
    "deleted_at",
    "tags",
    "items.sku",
];

/// A key that selects one element of an array.
pub const POSITIONAL_PATH: &str = "authors.0.rank";

pub fn is_multikey(path: &str) -> bool {
    matches!(path, "tags" | "items.sku")
}

/// A value that some row has at `path`, or in its array there. It is never null.
pub fn draw_value(random: &mut Rng, path: &str) -> Bson {
    loop {
        let row = draw_row(random);
        let (array_path, element_path) = path.split_once('.').unwrap_or((path, ""));
        let value = match row.get_array(array_path) {
            Ok(elements) => match pick(random, elements) {
                Bson::Document(element) => element.get(element_path).cloned(),
                element => Some(element),
            },
            Err(_) => value_at(&row, path).cloned(),
        };
        if let Some(value) = value
            && value != Bson::Null
        {
            return value;
        }
    }
}
