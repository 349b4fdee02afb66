//! Scans a clustered collection by `_id` where no seek is possible, as in the backward direction.
//!
//! The server bounds such a scan only by a plain `$gte` or `$lte`, which matches one type. So the rows of the start's type
//! are read first. The rows of other types, usually none, are read afterwards.

use mongodb::bson::{Bson, Document, doc};

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, hint, index_seek};
use crate::bson::adjacent;
use crate::catalog::FeatureLevel;
use crate::error::Result;
use crate::filter::predicate::all_of;
use crate::key::interval::Boundary;
use crate::key::range::{KeyBound, Side};
use crate::key::tuple::KeyTuple;
use crate::planner::command::Command;
use crate::planner::comparison::{ComparisonStyle, get_operator, to_operand};
use crate::planner::context::PlanContext;
use crate::planner::index_match::IndexMatch;
use crate::planner::physical::PhysicalPlan;
use crate::planner::workarounds;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let Some(found) = IndexMatch::find_clustered(context.spec(), context.predicates, context.catalog) else {
        return Ok(None);
    };
    let hints_other_index = hint::choose(context).is_some_and(|hinted| !hinted.index.clustered);
    if context.index_match.is_none() || hints_other_index || context.limits.is_count() {
        return Ok(None);
    }
    // If its bounds cross, such a scan applies only one of them.
    if is_disjoint_from_filter(context, &found) {
        return Ok(Some(AccessPlan::delegate(PhysicalPlan::Empty)));
    }
    let Some(start) = context.interval.start else { return Ok(None) };
    let value = &start.values[0];
    let ascends = context.spec().keys[0].ascends(context.comparator.direction);
    let Some([type_start, type_end]) = adjacent::get_type_bracket(value) else {
        let starts_at_last_type = matches!(value, Bson::Timestamp(_)) && ascends && !start.after;
        return Ok(if starts_at_last_type {
            plan_other_types(context, &found, value, ascends)
        } else {
            None
        });
    };
    if *value == type_start && start.is_inclusive(Side::Start) == ascends {
        return Ok(plan_other_types(context, &found, value, ascends));
    }

    let mut bounds = doc! { get_operator(ascends, true): to_operand(value) };
    let mut remainder = None;
    let has_same_type =
        |end: &Bson| adjacent::get_type_bracket(end).is_some_and(|[first, _]| first == type_start);
    match context.interval.end.map(|end| &end.values[0]) {
        Some(end) if has_same_type(end) => _ = bounds.insert(get_operator(!ascends, true), to_operand(end)),
        _ => {
            let position = KeyTuple::from_values(vec![if ascends { type_end } else { type_start }])?;
            remainder = Some(context.scan.clone().with_start(KeyBound { position, inclusive: ascends }));
        }
    }
    let options = context.build_find_options(None, context.get_sort());
    let command = Command::Find(write_filter(context, doc! { "_id": bounds }), options);
    let mut access = ServerScanBuilder::new(None).build(context, command);
    if let Some(remainder) = remainder {
        access.plan = PhysicalPlan::Append { input: Box::new(access.plan), remainder };
    }
    Ok(Some(access))
}

/// For a range that starts at a type boundary. `boundary` is the lowest value of the type above it.
fn plan_other_types(
    context: &PlanContext,
    found: &IndexMatch,
    boundary: &Bson,
    ascends: bool,
) -> Option<AccessPlan> {
    if context.options.feature_level < FeatureLevel::Seeks
        || context.selection.join.is_some()
        || !workarounds::can_seek_clustered(false, !found.bounding.is_empty())
    {
        return None;
    }
    let mut options = context.build_find_options(Some(found.index), context.get_sort());
    if ascends {
        options.min = Some(doc! { "_id": boundary });
    } else {
        // The seek can only run forward, so the server must sort.
        options.max = Some(doc! { "_id": boundary });
        options.sort = workarounds::force_blocking_sort(context.get_sort());
    }
    let builder =
        ServerScanBuilder { feature_level: FeatureLevel::Seeks, ..ServerScanBuilder::new(Some(found.index)) };
    Some(builder.build(context, Command::Find(write_filter(context, Document::new()), options)))
}

fn write_filter(context: &PlanContext, bounds: Document) -> Document {
    let range_filter =
        context.get_filter_writer(ComparisonStyle::Expression).write(&context.interval, &Document::new());
    all_of([workarounds::make_id_range_inclusive(context.resolved.to_filter()), bounds, range_filter])
}

/// Whether the filter's bounds on `_id` exclude the whole interval.
fn is_disjoint_from_filter(context: &PlanContext, found: &IndexMatch) -> bool {
    let PlanContext { interval, comparator, .. } = context;
    index_seek::derive_bounds(found, *comparator).into_iter().flatten().any(|(side, values, inclusive)| {
        let boundary = Boundary::new(side, &values, inclusive);
        let order = match side {
            Side::Start => interval.end.and_then(|end| boundary.compare(end, *comparator)),
            Side::End => interval.start.and_then(|start| start.compare(boundary, *comparator)),
        };
        order.is_some_and(std::cmp::Ordering::is_ge)
    })
}
