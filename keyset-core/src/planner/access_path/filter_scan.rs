//! The general access path: one `find` with the user's filter and a filter for the key range.

use mongodb::bson::Document;

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, hint};
use crate::catalog::IndexInfo;
use crate::error::Result;
use crate::filter::predicate::all_of;
use crate::planner::command::Command;
use crate::planner::context::PlanContext;
use crate::planner::workarounds;

pub(super) fn plan(context: &PlanContext) -> Result<AccessPlan> {
    plan_on_index(context, hint::choose(context).map(|found| found.index))
}

/// With no `index`, the server chooses.
pub(super) fn plan_on_index(context: &PlanContext, index: Option<&IndexInfo>) -> Result<AccessPlan> {
    let mut padding = Document::new();
    // With no competing index, the server has so few plans that it tries them all.
    if index.is_none() && context.index_match.is_some_and(|found| hint::has_competing_index(context, found)) {
        padding = workarounds::get_branch_padding(context.spec(), context.catalog);
    }
    let style = context.get_comparison_style();
    let range_filter = context.get_filter_writer(style).write(&context.interval, &padding);
    build_find(context, ServerScanBuilder::new(index).with_style(style), range_filter)
}

/// A `find` for the conjunction of the user's filter and `range_filter`.
pub(super) fn build_find(
    context: &PlanContext,
    builder: ServerScanBuilder,
    range_filter: Document,
) -> Result<AccessPlan> {
    let filter = workarounds::make_id_range_inclusive(all_of([context.resolved.to_filter(), range_filter]));
    let may_merge = workarounds::may_merge(&filter, context.catalog.server);
    builder.build_sorted(context, may_merge, |sort| {
        Ok(Command::Find(filter, context.build_find_options(builder.index, sort)))
    })
}
