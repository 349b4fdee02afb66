//! Bounds only the first key, if that is a date, an `ObjectId` or a timestamp, which few rows share.
//!
//! The server then has no `$or` to plan, and merges the ranges of an `$in` by itself. The recheck drops the rows that tie
//! with the start in the first key and precede it.

use mongodb::bson::{Bson, Document, doc};

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, filter_scan, hint};
use crate::bson::adjacent;
use crate::error::Result;
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::planner::comparison::{self, ComparisonStyle};
use crate::planner::context::PlanContext;
use crate::planner::physical::{LOSSY_BOUND_EXTRA_ROWS, PhysicalPlan, RecheckCause};
use crate::planner::workarounds;
use crate::query::limits::ScanLimits;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let (Some(found), Some(limit), Some(value)) =
        (context.index_match, context.limits.limit, get_first_value(context))
    else {
        return Ok(None);
    };
    let key = &context.spec().keys[0];
    let direction = context.comparator.direction;
    let Some(last_of_type) = adjacent::get_extreme(value, key.ascends(direction)) else { return Ok(None) };
    // Rows that tie and fail a residual would be examined without counting toward the limit.
    if !found.residual.is_empty()
        || found.has_null_prefix()
        || !found.is_provably_best(context.spec(), context.catalog)
        || found.count_ranges() > workarounds::MAX_SERVER_MERGED_RANGES
            && hint::can_hint(context, found.index)
    {
        return Ok(None);
    }
    let index = hint::should_hint(context, found, false).then_some(found.index);
    let builder =
        ServerScanBuilder { recheck: Some(RecheckCause::LossyBound), ..ServerScanBuilder::new(index) };
    let widened = PlanContext {
        interval: context.interval.widen_to_prefix(1),
        limits: ScanLimits { limit: Some(limit + LOSSY_BOUND_EXTRA_ROWS), ..context.limits },
        ..context.clone()
    };
    if !context.is_reverse_scan() {
        let bound = comparison::write_outer_bound(key, value, direction);
        return filter_scan::build_find(&widened, builder, bound).map(Some);
    }
    // In a reverse scan a negation needs a validation query. This comparison does not, but it matches only its own type.
    let bound: Document =
        doc! { &*key.path: { comparison::get_operator(key.ascends(direction), true): value } };
    let mut access = filter_scan::build_find(&widened, builder, bound)?;
    let other_types = KeyBound::excluding(KeyTuple::from_values(vec![last_of_type])?);
    let remainder = context.scan.clone().with_start(other_types);
    access.plan = PhysicalPlan::Append { input: Box::new(access.plan), remainder };
    Ok(Some(access))
}

/// The start's first value, if the scan is a plain page from a start with more keys than that one.
fn get_first_value<'a>(context: &PlanContext<'a>) -> Option<&'a Bson> {
    let PlanContext { interval, limits, .. } = context;
    let [value, _, ..] = interval.start?.values else { return None };
    let is_applicable = context.options.allows_lossy_bound
        && context.get_comparison_style() == ComparisonStyle::Negated
        && interval.end.is_none()
        && interval.incomparable.is_empty()
        && limits.is_ordered()
        && limits.skip == 0
        && context.selection.join.is_none();
    is_applicable.then_some(value)
}
