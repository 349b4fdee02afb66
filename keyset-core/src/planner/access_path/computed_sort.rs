//! For a key with a rank or moved nulls that no index serves: the server computes each row's partition and sorts by it.

use mongodb::bson::{Document, doc};

use super::AccessPlan;
use super::server_scan::ServerScanBuilder;
use crate::error::Result;
use crate::planner::comparison::ComparisonStyle;
use crate::planner::context::PlanContext;
use crate::planner::{aggregation, sort};

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    if context.spec().is_native() {
        return Ok(None);
    }
    let style = if context.forces_expression { ComparisonStyle::Expression } else { ComparisonStyle::Exact };
    let range_filter = context.get_filter_writer(style).write(&context.interval, &Document::new());
    let mut stages = aggregation::write_limit_stages(context.limits);
    if context.limits.is_ordered() {
        stages = sort::write_stages(context.spec(), context.comparator.direction, stages);
    }
    stages.insert(0, doc! { "$match": range_filter });
    let builder = ServerScanBuilder::new(None).with_name("computed sort").with_style(style);
    Ok(Some(builder.build(context, aggregation::write_scan(context, stages)?)))
}
