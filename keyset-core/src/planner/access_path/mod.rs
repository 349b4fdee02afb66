//! The ways to find a scan's rows. Each file has one function `plan`, which returns `None` if it does not apply.

mod clustered_scan;
mod computed_sort;
mod constant_key;
mod filter_scan;
mod full_count;
mod group_split;
mod hint;
mod in_list_merge;
mod incremental_sort;
mod index_seek;
mod lossy_bound;
mod pipeline_scan;
mod same_type_bound;
mod server_scan;
mod unordered_scan;
mod value_partitions;

use mongodb::bson::Bson;

use super::comparison::ComparisonStyle;
use super::context::PlanContext;
use super::physical::PhysicalPlan;
use crate::error::Result;

type AccessPath = fn(&PlanContext) -> Result<Option<AccessPlan>>;

/// The first that applies is used, and `filter_scan` if none does. Those after `pipeline_scan` write a `find`, and rely on
/// the earlier ones to have taken every scan with stages, a rank or moved nulls.
const ACCESS_PATHS: &[AccessPath] = &[
    full_count::plan,
    unordered_scan::plan,
    constant_key::plan,
    value_partitions::plan,
    group_split::plan,
    incremental_sort::plan,
    computed_sort::plan,
    pipeline_scan::plan,
    index_seek::plan,
    clustered_scan::plan,
    lossy_bound::plan,
    in_list_merge::plan,
    same_type_bound::plan,
];

/// Those that never compare a key with null in a query operator. On a path such as `authors.0.name`, an operator also
/// matches the missing field `0` of each element, so every row equals null.
const POSITIONAL_ACCESS_PATHS: &[AccessPath] =
    &[full_count::plan, computed_sort::plan, pipeline_scan::plan, index_seek::plan, same_type_bound::plan];

/// An access path's plan, and what `array_keys` and `skip` must know about it.
pub(super) struct AccessPlan {
    pub(super) plan: PhysicalPlan,
    pub(super) range_form: RangeForm,
    pub(super) filter_bounds: Option<FilterBounds>,
}

/// How a plan restricts its rows to the key range.
#[derive(Clone, Copy)]
pub(super) enum RangeForm {
    /// It sends no command of its own. Any scans that it delegates to are checked when they are planned.
    Delegated,
    /// By `min` and `max`.
    Seek,
    /// By a filter from `RangeFilterWriter`.
    Comparisons(ComparisonStyle),
    /// By another filter, which matches every array that sorts in the range.
    Other,
}

/// The predicates of the user's filter from which a plan infers where in the order its rows are.
pub(super) struct FilterBounds {
    /// The values of equalities on the first keys.
    pub(super) constants: Vec<Bson>,
    /// There is a range on the key after those.
    pub(super) has_range: bool,
    /// They are tighter than the scan's own start.
    pub(super) sets_start: bool,
    /// They are tighter than the scan's own end.
    pub(super) sets_end: bool,
}

impl AccessPlan {
    fn new(plan: PhysicalPlan, range_form: RangeForm) -> Self {
        Self { plan, range_form, filter_bounds: None }
    }

    fn delegate(plan: PhysicalPlan) -> Self {
        Self::new(plan, RangeForm::Delegated)
    }
}

/// The plan of the first access path that applies.
pub(super) fn choose(context: &PlanContext) -> Result<AccessPlan> {
    let access_paths =
        if context.spec().has_positional_key() { POSITIONAL_ACCESS_PATHS } else { ACCESS_PATHS };
    for access_path in access_paths {
        if let Some(plan) = access_path(context)? {
            return Ok(plan);
        }
    }
    filter_scan::plan(context)
}
