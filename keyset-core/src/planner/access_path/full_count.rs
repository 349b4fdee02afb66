//! A count with no key range, such as a page's total. The order does not affect its result.

use mongodb::bson::Document;

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, hint};
use crate::bson::ordering::contains_text;
use crate::catalog::IndexInfo;
use crate::error::Result;
use crate::filter::implication::implies;
use crate::filter::predicate::{self, get_predicates};
use crate::planner::command::Command;
use crate::planner::context::PlanContext;
use crate::planner::index_match::constrains;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::PhysicalPlan;
use crate::planner::{aggregation, resolved, workarounds};
use crate::query::selection::Selection;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { selection, resolved, limits, .. } = *context;
    if !limits.is_count() || context.interval.is_bounded() {
        return Ok(None);
    }
    if should_drop_collation(context) {
        let uncollated = Selection { spec: selection.spec.without_collation().into(), ..selection.clone() };
        let scan = LogicalScan::new(uncollated, context.scan.range.clone());
        return Ok(Some(AccessPlan::delegate(PhysicalPlan::Concat(vec![scan]))));
    }
    if !selection.pipeline.is_empty() {
        let command = aggregation::write_scan(context, aggregation::write_limit_stages(limits))?;
        return Ok(Some(ServerScanBuilder::new(None).with_name("pipeline").build(context, command)));
    }
    let index = find_exact_index(context).filter(|index| hint::can_hint(context, index));
    let filter = match index {
        Some(_) => resolved.exact_text_filter.clone(),
        None => workarounds::make_id_range_inclusive(resolved.to_filter()),
    };
    let command = Command::Find(filter, context.build_find_options(index, Document::new()));
    Ok(Some(ServerScanBuilder::new(index).build(context, command)))
}

/// Whether the order's collation would keep the server from an index on a text that the filter tests.
fn should_drop_collation(context: &PlanContext) -> bool {
    let PlanContext { selection, catalog, .. } = *context;
    if resolved::get_rewriter(selection, catalog).is_none()
        || selection.hint.is_some()
        || !selection.key_filter.is_empty()
        || context.index_match.is_some_and(|found| found.residual.is_empty())
    {
        return false;
    }
    let leading_matches = selection.pipeline.iter().map_while(|stage| stage.get_document("$match").ok());
    let filter = std::iter::once(&selection.filter).chain(leading_matches).flat_map(get_predicates);
    let text_paths = predicate::get_read_paths(filter.filter(|predicate| contains_text(predicate.operand)));
    let has_text_path = |field| text_paths.as_ref().is_none_or(|paths| constrains(paths, field));
    catalog
        .indexes
        .iter()
        .any(|index| catalog.has_default_collation(index) && index.paths().any(has_text_path))
}

/// An index that has exactly the matching rows, so that its entries can be counted. The server finds an index for a count
/// by itself only if the filter tests its first field.
fn find_exact_index<'a>(context: &PlanContext<'a>) -> Option<&'a IndexInfo> {
    let PlanContext { predicates: filter, catalog, .. } = *context;
    // A shard fetches each row to test whether it owns it.
    if catalog.server.sharded || !context.can_choose_index() {
        return None;
    }
    if filter.is_empty() {
        return catalog.indexes.iter().find(|index| index.is_primary() && !index.clustered);
    }
    let collated = catalog.is_collated(context.spec());
    let has_only_matches =
        |index: &&IndexInfo| implies(&get_predicates(&index.partial_filter), filter, collated);
    catalog
        .usable_under(context.spec(), filter)
        .filter(has_only_matches)
        .min_by_key(|index| index.fields.len())
}
