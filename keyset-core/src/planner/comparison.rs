//! Comparisons of one key with a value that are correct across BSON types.

use mongodb::bson::{Bson, Document, bson, doc};

use super::workarounds::get_internal_operator;
use crate::bson::adjacent;
use crate::bson::ordering::{TypeOrder, has_range, is_nan, needs_document};
use crate::key::interval::ValueBound;
use crate::order::key::{Placement, SortKey};
use crate::order::spec::Direction;

/// The operators that a filter for a key range is written with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ComparisonStyle {
    /// `$gt`, `$lt` and `$type`. They are exact, and take up to six branches for a segment.
    Exact,
    /// `$not: { $lte }` for `$gt`. That is one branch, so the server plans it as fast as the textbook filter, and it loses
    /// no row. It also matches the types before the start, so the rows need a recheck.
    Negated,
    /// Those of [`get_internal_operator`]. They take one branch for a segment, and the index alone answers them.
    Internal,
    /// One `$expr`, which is exact and which no index answers.
    Expression,
}

impl ComparisonStyle {
    /// Alternative conditions for the values of `key` above `bound` if `ascends`, and otherwise below it.
    pub(super) fn write_conditions(self, key: &SortKey, bound: ValueBound, ascends: bool) -> Vec<Document> {
        if self == Self::Internal {
            write_internal(bound, ascends)
        } else if self.negates(bound, ascends) {
            vec![write_negated(key, bound, ascends)]
        } else {
            write_exact(key, bound, ascends)
        }
    }

    /// Whether [`write_conditions`](Self::write_conditions) returns one negated condition for `bound`.
    pub(super) fn negates(self, ValueBound { value, inclusive }: ValueBound, ascends: bool) -> bool {
        let can_negate = match value {
            Bson::Null => ascends && !inclusive,
            // A symbol is written as a string.
            _ => has_range(value) && (matches!(value, Bson::Symbol(_)) || !needs_document(value)),
        };
        self == Self::Negated && can_negate
    }

    pub(super) fn get_max_branches_per_segment(self) -> usize {
        if self == Self::Internal { 2 } else { 6 }
    }
}

fn write_negated(key: &SortKey, bound: ValueBound, ascends: bool) -> Document {
    if *bound.value == Bson::Null {
        return doc! { "$ne": null };
    }
    let mut condition =
        doc! { "$not": { get_operator(!ascends, !bound.inclusive): to_operand(bound.value) } };
    // A null `_id` is as rare as any other type, so it is left to the recheck.
    if ascends && key.path != "_id" {
        condition.insert("$ne", Bson::Null);
    }
    condition
}

/// A filter that matches every row from `value` on, and some types before it. It is empty if there is none.
pub(super) fn write_outer_bound(key: &SortKey, value: &Bson, direction: Direction) -> Document {
    let bound = ValueBound { value, inclusive: true };
    if !ComparisonStyle::Negated.negates(bound, key.ascends(direction)) {
        return Document::new();
    }
    doc! { &*key.path: write_negated(key, bound, key.ascends(direction)) }
}

/// The rows after `values`, as one `$expr`, which compares across types and which the server's planner does not split.
///
/// Each key gives 1 if it is after its value, 0 if equal and -1 if before. Arrays compare element by element, so the
/// first key that is not 0 decides.
pub(super) fn write_expression(
    keys: &[SortKey],
    values: &[Bson],
    direction: Direction,
    inclusive: bool,
) -> Document {
    let signs = keys.iter().zip(values).map(|(key, value)| {
        let to_sort_value = |value: Bson| {
            if key.is_native() { value } else { bson!([get_partition(&key.placement, &value), value]) }
        };
        let mut operands =
            vec![to_sort_value(get_value(key)), to_sort_value(bson!({ "$literal": to_operand(value) }))];
        if !key.ascends(direction) {
            operands.reverse();
        }
        // Such a row must be returned, so that `KeyCheck` rejects it.
        let is_unsortable = doc! { "$in": [{ "$type": get_field(key) }, ["array", "undefined"]] };
        doc! { "$cond": [is_unsortable, 1, { "$cmp": operands }] }
    });
    let signs: Vec<_> = signs.collect();
    doc! { "$expr": { get_operator(true, inclusive): [signs, vec![0; values.len()]] } }
}

/// An expression for the field at the path of `key`. A field path in an expression never indexes an array, as a sort does.
pub(super) fn get_field(key: &SortKey) -> Bson {
    if !key.is_positional() {
        return format!("${}", key.path).into();
    }
    key.path.split('.').fold("$$ROOT".into(), |parent: Bson, name| {
        let mut child = Bson::from(format!("$$parent.{name}"));
        if let Some(index) = SortKey::parse_array_index(name) {
            child = bson!({ "$cond": [{ "$isArray": "$$parent" }, { "$arrayElemAt": ["$$parent", index] }, child] });
        }
        bson!({ "$let": { "vars": { "parent": parent }, "in": child } })
    })
}

/// An expression for the value of `key`, which is null if the field is missing.
pub(super) fn get_value(key: &SortKey) -> Bson {
    bson!({ "$ifNull": [get_field(key), null] })
}

/// An expression for the number of the value partition that the expression `value` is in.
pub(super) fn get_partition(placement: &Placement, value: &Bson) -> Bson {
    let (listed, first) = placement.listed();
    let [first, count] = [first, listed.len() + 1].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
    // An unlisted value has the index -1, which this maps to the one remaining partition.
    bson!({ "$mod": [{ "$add": [{ "$indexOfArray": [{ "$literal": listed }, value] }, first + count] }, count] })
}

/// `$gt` and `$lt` compare within one type, so this adds the later types, null and NaN.
fn write_exact(key: &SortKey, ValueBound { value, inclusive }: ValueBound, ascends: bool) -> Vec<Document> {
    let value_type = TypeOrder::of(value);
    let mut conditions = Vec::new();
    if has_range(value) {
        conditions.push(doc! { get_operator(ascends, inclusive): to_operand(value) });
    } else if inclusive {
        conditions.push(doc! { "$eq": value });
    }
    // Every branch on `_id` could use its index too. With more than two, the server's planner reaches its limit of ten
    // enumerations before it tries the order's index. An `_id` is never missing, so its null has a type.
    let is_id = key.path == "_id";
    match (value_type, is_nan(value), ascends) {
        (TypeOrder::Number, true, true) => conditions.push(doc! { "$gte": f64::NEG_INFINITY }),
        (TypeOrder::Number, false, false) if is_id => {
            conditions.push(doc! { "$in": [Bson::MinKey, null, f64::NAN] });
            return conditions;
        }
        (TypeOrder::Number, false, false) => conditions.push(doc! { "$eq": f64::NAN }),
        _ => {}
    }
    let is_later = |other: TypeOrder| if ascends { other > value_type } else { other < value_type };
    let mut type_names = adjacent::get_type_names_beyond(value_type, ascends);
    if is_id && is_later(TypeOrder::Null) {
        type_names.push("null");
    }
    if !type_names.is_empty() {
        conditions.push(doc! { "$type": type_names });
    }
    if !is_id && is_later(TypeOrder::Null) {
        conditions.push(doc! { "$eq": null });
    }
    if !is_id && is_later(TypeOrder::Undefined) {
        // An empty array sorts as undefined. Such a row must be returned, so that `KeyCheck` rejects it.
        conditions.extend([doc! { "$type": "undefined" }, doc! { "$eq": [] }]);
    }
    conditions
}

/// Equality with null in the internal operators.
pub(super) fn write_internal_null() -> Document {
    doc! { get_internal_operator(true, false): Bson::MinKey, get_internal_operator(false, false): f64::NAN }
}

fn write_internal(ValueBound { value, inclusive }: ValueBound, ascends: bool) -> Vec<Document> {
    let compare = |ascends, inclusive, value: Bson| doc! { get_internal_operator(ascends, inclusive): value };
    // Any comparison with null needs the document. But null is the only value between MinKey and NaN.
    match (value, ascends, inclusive) {
        (Bson::Null, true, true) => vec![compare(true, false, Bson::MinKey)],
        (Bson::Null, true, false) => vec![compare(true, true, f64::NAN.into())],
        (Bson::Null, false, true) => vec![compare(false, false, f64::NAN.into())],
        (Bson::Null, false, false) => vec![compare(false, true, Bson::MinKey), doc! { "$type": "undefined" }],
        _ => vec![compare(ascends, inclusive, to_operand(value))],
    }
}

pub(super) fn get_operator(is_greater: bool, inclusive: bool) -> &'static str {
    match (is_greater, inclusive) {
        (true, false) => "$gt",
        (true, true) => "$gte",
        (false, false) => "$lt",
        (false, true) => "$lte",
    }
}

/// `value` for a query. A symbol equals the string with its text, which the server's planner handles better.
pub(super) fn to_operand(value: &Bson) -> Bson {
    match value {
        Bson::Symbol(text) => text.as_str().into(),
        _ => value.clone(),
    }
}
