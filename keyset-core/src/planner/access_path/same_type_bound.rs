//! Bounds the first key by a plain `$gte` or `$lte`, where no index can use the general filter for the range.
//!
//! A partial, sparse or wildcard index cannot answer a negation or a list of types, and neither is correct on a positional
//! key. A plain comparison matches only the type of its operand, so the other types are read afterwards.

use mongodb::bson::{Document, doc};

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, filter_scan, hint};
use crate::bson::adjacent;
use crate::error::Result;
use crate::filter::predicate::all_of;
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::planner::comparison::{ComparisonStyle, get_operator, to_operand};
use crate::planner::context::PlanContext;
use crate::planner::index_use;
use crate::planner::physical::PhysicalPlan;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let Some(start) = context.interval.start else { return Ok(None) };
    let needs_plain_bound = context.spec().has_positional_key()
        || context.index_match.is_none() && !index_use::may_bound_first_key(context);
    if !context.scan.is_divisible
        || context.limits.is_count()
        || !needs_plain_bound
        || !index_use::has_index_on_first_key(context)
    {
        return Ok(None);
    }
    let value = &start.values[0];
    let Some([type_start, type_end]) = adjacent::get_type_bracket(value) else { return Ok(None) };
    let key = &context.spec().keys[0];
    let ascends = key.ascends(context.comparator.direction);
    let bound = doc! { &*key.path: { get_operator(ascends, true): to_operand(value) } };
    let exact =
        context.get_filter_writer(ComparisonStyle::Expression).write(&context.interval, &Document::new());
    let builder = ServerScanBuilder::new(hint::choose(context).map(|found| found.index));
    let mut access = filter_scan::build_find(context, builder, all_of([bound, exact]))?;

    let position = KeyTuple::from_values(vec![if ascends { type_end } else { type_start }])?;
    let remainder =
        context.scan.clone().into_indivisible().with_start(KeyBound { position, inclusive: ascends });
    access.plan = PhysicalPlan::Append { input: Box::new(access.plan), remainder };
    Ok(Some(access))
}
