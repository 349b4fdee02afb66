//! Finds the stages and expressions whose result a collation could change.
//!
//! The types of fields are not known here, so a comparison of two fields counts as one of text.

use mongodb::bson::Bson;

use crate::bson::ordering::contains_text;
use crate::order::spec::OrderSpec;

/// The expression operators that compare their operands with each other.
const OPERAND_COMPARISONS: [&str; 11] =
    ["$cmp", "$eq", "$gt", "$gte", "$in", "$indexOfArray", "$lt", "$lte", "$max", "$min", "$ne"];

/// The operators that also compare the items of one operand with each other.
const ITEM_COMPARISONS: [&str; 8] = [
    "$maxN",
    "$minN",
    "$setDifference",
    "$setEquals",
    "$setIntersection",
    "$setIsSubset",
    "$setUnion",
    "$sortArray",
];

/// Common operators whose result is a number, a date or a boolean.
const NON_TEXT_OPERATORS: [&str; 24] = [
    "$abs",
    "$add",
    "$avg",
    "$ceil",
    "$dateAdd",
    "$dateDiff",
    "$dateSubtract",
    "$dateTrunc",
    "$divide",
    "$floor",
    "$mod",
    "$month",
    "$multiply",
    "$round",
    "$size",
    "$strLenCP",
    "$subtract",
    "$sum",
    "$toBool",
    "$toDate",
    "$toDouble",
    "$toInt",
    "$toLong",
    "$year",
];

/// The name of a stage, or of an operator in it, that may compare text.
pub(crate) fn find_in_stage<'a>(name: &'a str, body: &'a Bson, spec: &OrderSpec) -> Option<&'a str> {
    match (name, body) {
        ("$addFields" | "$project" | "$redact" | "$replaceRoot" | "$replaceWith" | "$set", _) => {
            find_in_expression(body)
        }
        ("$sort", Bson::Document(sort)) if sort.keys().all(|path| spec.has_key(path)) => None,
        (
            "$count" | "$limit" | "$sample" | "$search" | "$skip" | "$unset" | "$unwind" | "$vectorSearch",
            _,
        )
        | ("$unionWith", Bson::String(_)) => None,
        _ => Some(name),
    }
}

/// The name of an operator in `expression` that may compare text with text.
pub(crate) fn find_in_expression(expression: &Bson) -> Option<&str> {
    match expression {
        Bson::Array(items) => items.iter().find_map(find_in_expression),
        Bson::Document(fields) => fields.iter().find_map(|(name, operands)| match name.as_str() {
            "$literal" => None,
            name if ITEM_COMPARISONS.contains(&name) => Some(name),
            name if OPERAND_COMPARISONS.contains(&name) && !has_at_most_one_text_operand(operands) => {
                Some(name)
            }
            _ => find_in_expression(operands),
        }),
        _ => None,
    }
}

/// A lone operand is an array, whose items are compared with each other.
fn has_at_most_one_text_operand(operands: &Bson) -> bool {
    operands.as_array().is_some_and(|operands| {
        operands.len() > 1 && operands.iter().filter(|operand| may_be_text(operand)).count() < 2
    })
}

fn may_be_text(expression: &Bson) -> bool {
    match expression {
        Bson::String(text) => text != "$$NOW",
        Bson::Array(items) => items.iter().any(may_be_text),
        Bson::Document(fields) if let Some(value) = fields.get("$literal") => contains_text(value),
        Bson::Document(fields) => !fields.keys().any(|name| NON_TEXT_OPERATORS.contains(&name.as_str())),
        _ => contains_text(expression),
    }
}
