//! Finds the operators in a filter that can fail on a row.
//!
//! The server tests a filter's conditions in an order of its own. So it may evaluate such an operator on a row outside a
//! pager's pin, and the error would reveal that row's values.

use mongodb::bson::{Bson, Document};

use super::selection::Selection;
use crate::error::{Error, Result};
use crate::filter::predicate::{get_clauses, get_predicates};

/// The expression operators that accept operands of any type.
const INFALLIBLE: [&str; 20] = [
    "$and",
    "$avg",
    "$cmp",
    "$cond",
    "$eq",
    "$gt",
    "$gte",
    "$ifNull",
    "$isArray",
    "$isNumber",
    "$lt",
    "$lte",
    "$max",
    "$min",
    "$ne",
    "$not",
    "$or",
    "$sum",
    "$toBool",
    "$type",
];

/// Fails if the selection is pinned, and its filter can fail on a row. The server may move a `$match` into the filter.
pub(super) fn check_within_pin(selection: &Selection) -> Result<()> {
    if selection.pinned.is_empty() {
        return Ok(());
    }
    let matches = selection.pipeline.iter().filter_map(|stage| stage.get_document("$match").ok());
    match std::iter::once(&selection.filter).chain(matches).find_map(find_in_filter) {
        None => Ok(()),
        Some(operator) => Err(Error::misuse(format!(
            "`{operator}` in a filter can fail on a row outside this pager's pin; compute it in a `$set` stage of \
             `pipeline` and match the result, or use the unpinned pager with `filter`"
        ))),
    }
}

fn find_in_filter(filter: &Document) -> Option<&str> {
    get_predicates(filter).into_iter().find_map(|predicate| match predicate.name {
        "$where" => Some("$where"),
        "$expr" => find_in_expression(predicate.operand),
        "$or" | "$nor" => get_clauses(predicate.operand)?.into_iter().find_map(find_in_filter),
        _ => None,
    })
}

fn find_in_expression(expression: &Bson) -> Option<&str> {
    match expression {
        Bson::Array(items) => items.iter().find_map(find_in_expression),
        Bson::Document(fields) => {
            fields.iter().find_map(|(name, operands)| match (name.as_str(), operands) {
                ("$literal", _) => None,
                // It fails only if its second operand is not an array.
                ("$in", Bson::Array(pair)) if matches!(pair[..], [_, Bson::Array(_)]) => {
                    find_in_expression(operands)
                }
                (operator, _) if operator.starts_with('$') && !INFALLIBLE.contains(&operator) => {
                    Some(operator)
                }
                _ => find_in_expression(operands),
            })
        }
        _ => None,
    }
}
