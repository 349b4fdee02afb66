//! An aggregation: the user's stages, and then the range, the sort and the limit.

use mongodb::bson::{Document, doc};

use super::AccessPlan;
use super::server_scan::ServerScanBuilder;
use crate::error::Result;
use crate::planner::context::PlanContext;
use crate::planner::{aggregation, workarounds};

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    if context.selection.pipeline.is_empty() {
        return Ok(None);
    }
    let style = context.get_comparison_style();
    let range_filter = context.get_filter_writer(style).write(&context.interval, &Document::new());
    let matches = context.resolved.pipeline.iter().filter_map(|stage| stage.get_document("$match").ok());
    let may_merge = matches
        .chain([&*context.resolved.filter, &range_filter])
        .any(|filter| workarounds::may_merge(filter, context.catalog.server));
    let builder = ServerScanBuilder::new(None).with_name("pipeline").with_style(style);
    let plan = builder.build_sorted(context, may_merge, |sort| {
        let mut stages = vec![doc! { "$match": workarounds::make_id_range_inclusive(range_filter) }];
        if !sort.is_empty() {
            stages.push(doc! { "$sort": sort });
        }
        stages.extend(aggregation::write_limit_stages(context.limits));
        aggregation::write_scan(context, stages)
    });
    plan.map(Some)
}
