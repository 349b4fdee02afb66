//! Decides whether to hint an index. Without a hint the server chooses, as it does for a hand-written query.
//!
//! An index is hinted only if it is provably best. An untrusted one also costs a listing after the reply, so it is hinted
//! only where the server's own plan could examine far more.

use crate::catalog::{FeatureLevel, IndexInfo};
use crate::filter::predicate;
use crate::planner::context::PlanContext;
use crate::planner::index_match::{IndexMatch, constrains};
use crate::planner::workarounds;

/// The context's index match, if the command should hint it.
pub(super) fn choose<'a>(context: &PlanContext<'a>) -> Option<&'a IndexMatch<'a>> {
    let found = context.index_match?;
    // The server merges the ranges of an `$in` by itself only if they are few, and the key range is one interval in each.
    let range_count = found.count_ranges();
    let needs_explicit_merge = range_count > workarounds::MAX_SERVER_MERGED_RANGES
        || range_count > 1 && context.interval.is_bounded();
    should_hint(context, found, needs_explicit_merge).then_some(found)
}

/// `is_required` says that the plan is not possible without a hint.
pub(super) fn should_hint(context: &PlanContext, found: &IndexMatch, is_required: bool) -> bool {
    can_hint(context, found.index)
        && (is_required || found.index.is_trusted(context.spec()) || may_get_worse_plan(context, found))
        && found.is_provably_best(context.spec(), context.catalog)
}

pub(super) fn can_hint(context: &PlanContext, index: &IndexInfo) -> bool {
    context.options.feature_level >= FeatureLevel::Hints
        && (context.options.can_validate_hints || index.is_trusted(context.spec()))
}

/// Whether the server might choose another index, or bound this one loosely, for a plain filter.
fn may_get_worse_plan(context: &PlanContext, found: &IndexMatch) -> bool {
    let PlanContext { catalog, limits, interval, .. } = context;
    // A listing adds little to a scan with no limit.
    if limits.limit.is_none() && !limits.is_count() {
        return true;
    }
    if interval.is_bounded() && workarounds::bounds_need_hint(catalog) {
        return true;
    }
    // Otherwise the sort leads the server to the index, unless it reaches its enumeration limit on the branches of an `$or`.
    let is_guided_by_sort =
        limits.is_ordered() && (catalog.server.plans_branches_in_lockstep() || !interval.is_bounded());
    !is_guided_by_sort && has_competing_index(context, found)
}

/// Whether the server could use an index other than that of `found` and the one on `_id`.
pub(super) fn has_competing_index(context: &PlanContext, found: &IndexMatch) -> bool {
    let filtered = predicate::get_read_paths(context.predicates.iter().copied());
    context.catalog.indexes.iter().any(|other| {
        let first_path = other.fields[0].0.as_str();
        let is_filtered = filtered.as_ref().is_none_or(|paths| constrains(paths, first_path));
        other.name != found.index.name
            && !other.is_primary()
            && (found.index.holds(first_path) || is_filtered)
    })
}
