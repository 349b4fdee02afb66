//! Questions about what the indexes can do for a selection.

use mongodb::bson::Bson;

use super::context::PlanContext;
use super::index_match::{IndexMatch, accepts_hint, can_choose_index, constrains};
use super::resolved::ResolvedSelection;
use crate::catalog::{CollectionInfo, CollectionKind, IndexInfo};
use crate::error::Result;
use crate::filter::predicate::{
    Predicate, all_of, get_clauses, get_operators, get_predicates, remove_predicates,
};
use crate::order::spec::OrderSpec;
use crate::query::selection::Selection;

/// Whether the server might use the general filter for a range as bounds on the first key, in some index.
pub(super) fn may_bound_first_key(context: &PlanContext) -> bool {
    if !context.selection.pipeline.is_empty() || context.catalog.kind != CollectionKind::Collection {
        return context.catalog.may_give_order(context.spec());
    }
    has_bounded_index(context, |index, filter| !index.is_sparse() && index.has_every_match(filter, false))
}

/// The same for a plain comparison, which may imply the condition of a partial or sparse index.
pub(super) fn has_index_on_first_key(context: &PlanContext) -> bool {
    has_bounded_index(context, |_, _| true)
}

/// Whether an index that `accepts` has the first key, and begins with that key or with a field that the filter tests.
fn has_bounded_index(context: &PlanContext, accepts: fn(&IndexInfo, &[Predicate]) -> bool) -> bool {
    let key = [&*context.spec().keys[0].path];
    let has_index = |filter: &[Predicate]| {
        let bounded_paths: Vec<_> = filter.iter().map(|predicate| predicate.name).chain(key).collect();
        context.catalog.indexes.iter().any(|index| {
            constrains(&bounded_paths, &index.fields[0].0)
                && index.paths().any(|field| constrains(&key, field))
                && accepts(index, filter)
        })
    };
    accepts_hint(context.selection, context.predicates)
        && holds_in_every_branch(context.predicates, &has_index)
}

/// Whether the server can read the matches of `filter` in the order of the first key.
pub(super) fn can_provide_first_key(
    spec: &OrderSpec,
    filter: &[Predicate],
    catalog: &CollectionInfo,
) -> bool {
    holds_in_every_branch(filter, &|filter| {
        let is_point = |field: &str| {
            filter.iter().any(|predicate| predicate.name == field && selects_points(*predicate))
        };
        catalog.usable_under(spec, filter).any(|index| {
            index.locate(&spec.keys[..1]).is_some_and(|(length, _)| index.paths().take(length).all(is_point))
        })
    })
}

/// Whether `has_index` is true for `filter`, or for each branch of one of its `$or`s, whose index scans the server merges.
fn holds_in_every_branch(filter: &[Predicate], has_index: &dyn Fn(&[Predicate]) -> bool) -> bool {
    let (disjunctions, others): (Vec<_>, Vec<_>) =
        filter.iter().partition(|predicate| predicate.name == "$or");
    let holds_in =
        |branch| holds_in_every_branch(&[&others[..], &get_predicates(branch)].concat(), has_index);
    has_index(filter)
        || disjunctions
            .iter()
            .filter_map(|or| get_clauses(or.operand))
            .any(|branches| branches.into_iter().all(holds_in))
}

/// Whether the server's index bounds for `predicate` are single values.
fn selects_points(predicate: Predicate) -> bool {
    let is_point = |(name, operand): (&String, &Bson)| match name.as_str() {
        "$eq" | "$in" | "$all" => true,
        "$exists" => *operand == Bson::Boolean(false),
        "$elemMatch" => {
            get_operators(operand).is_some() && selects_points(Predicate { operand, ..predicate })
        }
        _ => false,
    };
    predicate.allowed_values().is_some()
        || get_operators(predicate.operand).is_some_and(|all| all.iter().any(is_point))
}

/// `selection` with only its pin and the predicates that an index's bounds answer. `None` if there are no others.
/// The cost of reading some rows of the result does not depend on the selectivity of the residual.
pub(crate) fn remove_residual(selection: &Selection, catalog: &CollectionInfo) -> Result<Option<Selection>> {
    let resolved = ResolvedSelection::new(selection, catalog)?;
    let filter = get_predicates(&resolved.filter);
    if filter.is_empty() || !can_choose_index(selection, &filter) {
        return Ok(None);
    }
    let spec = &*selection.spec;
    let Some((_, mut found)) = IndexMatch::find_longest(spec.keys.len(), selection, &filter, catalog) else {
        return Ok(None);
    };
    let only_pin = selection.only_pin();
    let pin = ResolvedSelection::new(&only_pin, catalog)?.filter;
    if remove_predicates(found.residual.clone(), &pin).next().is_none() {
        return Ok(None);
    }
    // A wide merge first reads an entry from each range. An index without the `$in` field is cheaper.
    if found.is_wide(spec) && !found.is_provably_best(spec, catalog) {
        let mut without_lists = filter.clone();
        without_lists.retain(|predicate| predicate.allowed_values().is_none_or(|values| values.len() == 1));
        let Some(narrow) = IndexMatch::find(spec.keys.len(), selection, &without_lists, catalog) else {
            return Ok(None);
        };
        found = narrow;
    }
    let answered =
        remove_predicates(found.get_answered_predicates().collect(), &pin).map(Predicate::to_filter);
    let filter = all_of(answered.chain([found.index.partial_filter.clone(), selection.pinned.clone()]));
    Ok(Some(Selection { filter, collate_filter: true, ..selection.clone() }))
}

/// Whether the selection's rows are exactly one range of an index, in order.
pub(crate) fn is_one_range(selection: &Selection, catalog: &CollectionInfo) -> bool {
    has_exact_range(selection, catalog, |_| true)
}

/// Whether skipping rows of the selection reads nothing but one range of an index.
pub(crate) fn can_skip_by_index(selection: &Selection, catalog: &CollectionInfo) -> bool {
    // An index does not store text under a collation, and a shard fetches each row to test whether it owns it.
    let stores_keys = !catalog.is_collated(&selection.spec) && !catalog.server.sharded;
    stores_keys && has_exact_range(selection, catalog, |found| !found.index.clustered)
}

/// Whether one range of an index has the selection's rows, and every field that it reads.
pub(crate) fn is_covered(selection: &Selection, catalog: &CollectionInfo) -> bool {
    has_exact_range(selection, catalog, |found| found.covers(selection))
}

fn has_exact_range(
    selection: &Selection,
    catalog: &CollectionInfo,
    accepts: impl Fn(&IndexMatch) -> bool,
) -> bool {
    let Ok(resolved) = ResolvedSelection::new(selection, catalog) else { return false };
    let found = IndexMatch::find_for_hint(selection, &get_predicates(&resolved.filter), catalog);
    resolved.exact_text_filter.is_empty()
        && found
            .is_some_and(|found| found.residual.is_empty() && found.count_ranges() == 1 && accepts(&found))
}
