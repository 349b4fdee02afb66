//! Normalizes `$or`.

use std::borrow::Cow;

use mongodb::bson::{Document, doc};

use super::predicate::{Predicate, all_of, get_clauses, get_predicates};

/// `filter`, with each top-level `$or` of equalities on one field written as an `$in`, which can match an index's prefix.
pub(crate) fn convert_or_to_in(filter: &Document) -> Cow<'_, Document> {
    let conjuncts = get_predicates(filter);
    if conjuncts.iter().all(|predicate| to_in_list(*predicate).is_none()) {
        return Cow::Borrowed(filter);
    }
    Cow::Owned(all_of(
        conjuncts.into_iter().map(|predicate| to_in_list(predicate).unwrap_or_else(|| predicate.to_filter())),
    ))
}

fn to_in_list(disjunction: Predicate) -> Option<Document> {
    if disjunction.name != "$or" {
        return None;
    }
    let mut path = None;
    let mut values = Vec::new();
    for branch in get_clauses(disjunction.operand)? {
        let [equality] = get_predicates(branch)[..] else { return None };
        if *path.get_or_insert(equality.name) != equality.name {
            return None;
        }
        values.extend_from_slice(equality.allowed_values()?);
    }
    Some(doc! { path?: { "$in": values } })
}
