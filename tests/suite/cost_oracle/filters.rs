//! Random filters, with every operator that an index can serve.

use std::cmp::Ordering;

use fastrand::Rng;
use mongodb::bson::bson;

use super::rows::{FIELD_PATHS, draw_row, draw_value, is_multikey};
use crate::common::*;

pub struct Filter {
    pub document: Document,
    /// The same filter with `$in`, if `document` gives the prefix's values as an `$or`.
    pub equivalent_with_in: Option<Document>,
}

/// A filter that mostly tests `indexed_paths`. It gives `prefix_path`, if there is one, a value or a list.
pub fn draw_filter(random: &mut Rng, prefix_path: Option<&str>, indexed_paths: &[&'static str]) -> Filter {
    let mut conjuncts = vec![doc! {}];
    for _ in 0..pick(random, &[0, 1, 1, 1, 2]) {
        conjuncts.push(draw_conjunct(random, indexed_paths));
    }
    let conjoin = |last: Document| doc! { "$and": ([&conjuncts[..], &[last]].concat()) };
    let Some(path) = prefix_path else {
        return Filter { document: doc! { "$and": conjuncts }, equivalent_with_in: None };
    };
    if random.u8(..6) == 0 {
        let equivalent_with_in = Some(conjoin(doc! { path: { "$in": [0, 3] } }));
        return Filter { document: conjoin(doc! { "$or": [{ path: 0 }, { path: 3 }] }), equivalent_with_in };
    }
    let build_list = |length: i32| bson!({ "$in": (1..=length).collect::<Vec<_>>() });
    let tests =
        [bson!(0), bson!(0), bson!(3), build_list(3), build_list(25), build_list(150), build_list(400)];
    Filter { document: conjoin(doc! { path: pick(random, &tests) }), equivalent_with_in: None }
}

/// A range on `path` that matches about a fifth of the rows. An index on `path` reads a whole result more cheaply than an
/// index on the order does, though not a page of it.
pub fn draw_selective_filter(random: &mut Rng, path: &str) -> Filter {
    let bound = (0..4).map(|_| draw_value(random, path)).min_by(compare_values);
    Filter { document: doc! { path: { "$lte": bound } }, equivalent_with_in: None }
}

fn compare_values(left: &Bson, right: &Bson) -> Ordering {
    match (left, right) {
        (Bson::Boolean(left), Bson::Boolean(right)) => left.cmp(right),
        (Bson::Int32(left), Bson::Int32(right)) => left.cmp(right),
        (Bson::Double(left), Bson::Double(right)) => left.total_cmp(right),
        (Bson::String(left), Bson::String(right)) => left.cmp(right),
        (Bson::DateTime(left), Bson::DateTime(right)) => left.cmp(right),
        _ => panic!("{left} and {right} are not scalars of one type"),
    }
}

fn draw_conjunct(random: &mut Rng, indexed_paths: &[&'static str]) -> Document {
    let mut paths = indexed_paths.to_vec();
    random.shuffle(&mut paths);
    if random.u8(..5) == 0 {
        paths[0] = pick(random, &FIELD_PATHS);
    }
    let [first, second] = [paths[0], paths[1]];
    match random.u8(..20) {
        0..7 => draw_common_predicate(random),
        7..9 => doc! { "$or": [draw_equality(random, first), draw_equality(random, second)] },
        9 => doc! { "$or": [draw_predicate(random, first), draw_predicate(random, second)] },
        10 => doc! { "$nor": [draw_predicate(random, first), draw_equality(random, second)] },
        11..13 => draw_equality(random, first),
        _ => draw_predicate(random, first),
    }
}

/// A predicate that the field stores one given value, or none if it is optional.
fn draw_equality(random: &mut Rng, path: &str) -> Document {
    if path == "deleted_at" {
        doc! { path: { "$exists": false } }
    } else {
        doc! { path: draw_value(random, path) }
    }
}

/// A predicate on `path`, with any operator that applies to its type.
fn draw_predicate(random: &mut Rng, path: &str) -> Document {
    let value = draw_value(random, path);
    let other_value = draw_value(random, path);
    let mut tests = vec![
        doc! { "$eq": &value },
        doc! { "$ne": &value },
        doc! { pick(random, &["$gt", "$gte", "$lt", "$lte"]): &value },
        doc! { "$gte": &value, "$lte": &other_value },
        doc! { "$in": [&value, &other_value] },
        doc! { "$nin": [&value, &other_value] },
        doc! { "$exists": random.bool() },
        doc! { "$type": value.element_type() as i32 },
        doc! { "$not": { pick(random, &["$gt", "$lte", "$eq"]): &value } },
        doc! { "$all": [&value] },
    ];
    match &value {
        Bson::String(text) => tests.push(doc! { "$regex": format!("^{}", &text[..text.len() - 1]) }),
        Bson::Int32(number) => tests.push(doc! { "$mod": [50, number % 50] }),
        _ => {}
    }
    if matches!(path, "due" | "deleted_at") {
        tests.extend([doc! { "$eq": null }, doc! { "$ne": null }, doc! { "$in": [null, &value] }]);
    }
    let mut predicates: Vec<_> = tests.into_iter().map(|test| doc! { path: test }).collect();
    if !is_multikey(path) {
        let operator = pick(random, &["$eq", "$gt", "$lte"]);
        predicates.push(doc! { "$expr": { operator: [format!("${path}"), value] } });
    } else if random.bool() {
        predicates = if path == "tags" {
            vec![
                doc! { path: { "$all": [random.i32(0..5), &value] } },
                doc! { path: { "$elemMatch": { "$gte": value, "$lte": other_value } } },
                doc! { path: { "$size": random.i32(2..=3) } },
            ]
        } else {
            vec![
                doc! { "items": { "$elemMatch": { "sku": value, "quantity": { "$gt": 3 } } } },
                doc! { "items": { "$size": 1 } },
            ]
        };
    }
    pick(random, &predicates)
}

/// A predicate of a typical application. Some imply the filter of a partial index, or correlate with an order.
fn draw_common_predicate(random: &mut Rng) -> Document {
    let row = draw_row(random);
    let other_row = draw_row(random);
    let predicates = [
        doc! { "done": false },
        doc! { "done": true },
        doc! { "_id": row.get("_id") },
        doc! { "_id": { "$gt": row.get("_id") } },
        doc! { "_id": { "$gte": row.get("_id"), "$lt": other_row.get("_id") } },
        doc! { "order": row.get("order") },
        doc! { "order": { "$gte": 995 } },
        doc! { "created": { "$gte": row.get("created") } },
        doc! { "created": { "$lt": row.get("created"), "$gt": other_row.get("created") } },
        doc! { "kind": row.get("kind") },
        doc! { "kind": { "$in": ["bug", "task"] } },
        doc! { "kind": { "$gt": "idea" } },
        doc! { "title": row.get("title") },
        doc! { "due": { "$lt": 30 } },
        doc! { "due": null },
        doc! { "tags": random.i32(0..20) },
        doc! { "address.zip": value_at(&row, "address.zip") },
        doc! { "$or": [{ "order": 7 }, { "title": "title 7" }] },
        doc! { "$or": [{ "kind": "bug" }, { "done": false }] },
        doc! { "$expr": { "$eq": ["$order", row.get("order")] } },
    ];
    pick(random, &predicates)
}

/// Whether `filter` tests text other than by equality, or has an `$expr`. Without `collate_filter`, a collated order
/// rejects such an `$expr`, and no collated index can serve such a test, so no hand-written query is comparable.
pub fn needs_collate_filter(filter: &Document) -> bool {
    let has_text = |operand: &Bson| match operand {
        Bson::Array(elements) => elements.iter().any(|element| element.as_str().is_some()),
        operand => operand.as_str().is_some(),
    };
    let operators = ["$gt", "$gte", "$lt", "$lte", "$ne", "$nin"];
    let has_negation = has_field(filter, "$not") || has_field(filter, "$nor");
    let is_text_path = |path| has_field(filter, path);
    has_field(filter, "$expr")
        || operators.iter().flat_map(|operator| find_values(filter, operator)).any(has_text)
        || has_negation && ["kind", "title", "brand"].into_iter().any(is_text_path)
}
