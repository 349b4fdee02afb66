//! Proves that every row which matches one filter matches another. A partial index holds all of a query's
//! rows only if the query's filter implies the index's.

use std::cmp::Ordering;

use mongodb::bson::{Bson, Document};

use super::predicate::{Predicate, get_clauses, get_operators, get_predicates, is_range_operator};
use crate::bson::ordering::{TypeOrder, compare, has_range, is_plain};

/// Whether `known` implies `required` in a way that the server also detects; otherwise it scans the index with no bounds.
/// If `collated`, both compare text under one collation.
pub(crate) fn implies(known: &[Predicate], required: &[Predicate], collated: bool) -> bool {
    required.iter().all(|required| {
        let implies_clause = |clause| implies(known, &get_predicates(clause), collated);
        let is_implied = |required_condition| {
            let on_same_field = known.iter().copied().filter(|known| known.name == required.name);
            let mut conditions = on_same_field.flat_map(get_conditions);
            conditions.any(|known| implies_condition(known, required_condition, collated))
        };
        let is_direct = match get_or_branches(*required) {
            Some(branches) => branches.into_iter().any(implies_clause),
            None => !required.name.starts_with('$') && get_conditions(*required).into_iter().all(is_implied),
        };
        is_direct
            || known.iter().filter_map(|known| get_or_branches(*known)).any(|branches| {
                branches.into_iter().all(|branch| implies(&get_predicates(branch), &[*required], collated))
            })
    })
}

fn get_or_branches(predicate: Predicate<'_>) -> Option<Vec<&Document>> {
    if predicate.name == "$or" { get_clauses(predicate.operand) } else { None }
}

/// An operator and its operand.
type Condition<'a> = (&'a str, &'a Bson);

fn get_conditions(predicate: Predicate<'_>) -> Vec<Condition<'_>> {
    match (get_operators(predicate.operand), predicate.operand) {
        (Some(conditions), _) => conditions.iter().map(|(name, operand)| (name.as_str(), operand)).collect(),
        (None, Bson::RegularExpression(_)) => vec![("$regex", predicate.operand)],
        (None, value) => vec![("$eq", value)],
    }
}

fn implies_condition(known: Condition, required: Condition, collated: bool) -> bool {
    let order = |a, b| compare(a, b, collated);
    match (known, required) {
        (("$in", Bson::Array(values)), _) => {
            let is_value = |value| !matches!(value, &Bson::RegularExpression(_));
            values
                .iter()
                .all(|value| is_value(value) && implies_condition(("$eq", value), required, collated))
        }
        (("$eq", value), ("$eq", other)) => order(value, other) == Some(Ordering::Equal),
        (("$eq", value), ("$in", Bson::Array(others))) => {
            others.iter().any(|other| order(value, other) == Some(Ordering::Equal))
        }
        (("$type" | "$exists", _), _) if known == required => true,
        (("$type" | "$regex", _), ("$exists", Bson::Boolean(true))) => true,
        // The remaining cases need one value, or a range of values of one type.
        ((operator, value), _)
            if !(operator == "$eq" || is_range_operator(operator))
                || !is_plain(value)
                || !has_range(value) =>
        {
            false
        }
        (_, ("$exists", Bson::Boolean(true))) => true,
        ((operator, value), (required_operator, other)) => {
            let inward = if required_operator.starts_with("$g") { Ordering::Greater } else { Ordering::Less };
            let allows_equality = required_operator.ends_with('e') || operator == required_operator;
            is_range_operator(required_operator)
                && (operator == "$eq" || operator[..2] == required_operator[..2])
                && has_range(other)
                && TypeOrder::of(value) == TypeOrder::of(other)
                && order(value, other)
                    .is_some_and(|order| order == inward || order.is_eq() && allows_equality)
        }
    }
}
