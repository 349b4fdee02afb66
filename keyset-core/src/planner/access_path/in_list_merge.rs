//! A hinted `$or` with a branch for each index range and segment, each of which has every predicate that the index answers.
//!
//! The server has only one plan for that: it merges an index scan for each branch. This is what keeps an `$in` before the
//! keys in index order.

use mongodb::bson::{Bson, Document, doc};

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, filter_scan, hint};
use crate::bson::ordering::has_range;
use crate::error::Result;
use crate::filter::predicate::{Predicate, all_of, any_of};
use crate::planner::command::Command;
use crate::planner::comparison::ComparisonStyle;
use crate::planner::context::PlanContext;
use crate::planner::index_match::IndexMatch;
use crate::planner::physical::PhysicalPlan;
use crate::planner::{range_filter, workarounds};

/// Planning one range of a merge takes the server about as long as sorting this many rows.
const ROWS_PER_RANGE: usize = 10;

/// A negation takes longer to plan than an internal comparison, but needs no `$expr` beside it. They break even here.
const MAX_NEGATED_RANGES: usize = 10;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let Some(found) = hint::choose(context) else { return Ok(None) };
    let interval = &context.interval;
    let range_count = found.count_ranges();
    if !interval.is_bounded() && range_count <= workarounds::MAX_SERVER_MERGED_RANGES {
        return Ok(None);
    }
    if found.is_wide(context.spec()) {
        let Some(row_count) = context.options.row_count else {
            return Ok(Some(AccessPlan::delegate(PhysicalPlan::EstimateRowCount)));
        };
        if row_count <= range_count * ROWS_PER_RANGE {
            return filter_scan::plan_on_index(context, None).map(Some);
        }
    }
    let writer = context.get_filter_writer(choose_style(context, range_count));
    let has_null_equality = found.has_null_prefix() || writer.first_sorted_key > 0;
    let segments = interval.segments();
    let max_branch_count = range_count * segments.len() * writer.style.get_max_branches_per_segment();
    let copied_values =
        interval.values().chain(found.get_index_predicates().map(|predicate| predicate.operand));
    if has_null_equality && !context.catalog.server.reads_null_as_one_value()
        || !range_filter::can_copy(max_branch_count, copied_values)
    {
        return Ok(None);
    }

    let key_ranges = if interval.is_bounded() {
        writer.write_branches(&segments)
    } else {
        // The server would rewrite bare equalities back into an `$in`.
        let any_value = doc! { workarounds::get_internal_operator(true, true): Bson::MinKey };
        vec![doc! { &*context.spec().keys[0].path: any_value }]
    };
    let branches = write_branches(found, &key_ranges);
    // On a multikey index, which no listing shows, even these branches fetch before they merge.
    let may_merge = branches.len() > 1 || found.has_null_prefix();
    let filter = all_of(found.get_document_predicates().map(Predicate::to_filter).chain([
        workarounds::prevent_pushdown(context.resolved.exact_text_filter.clone()),
        writer.write_residual(interval),
        any_of(branches),
    ]));
    let mut builder = ServerScanBuilder::new(Some(found.index)).with_style(writer.style);
    if range_count > 1 {
        builder = builder.with_name("merge");
    }
    let write_command = |sort| Ok(Command::Find(filter, context.build_find_options(Some(found.index), sort)));
    builder.build_sorted(context, may_merge, write_command).map(Some)
}

fn choose_style(context: &PlanContext, range_count: usize) -> ComparisonStyle {
    let interval = &context.interval;
    let style = context.get_comparison_style();
    let is_fully_negated =
        style == ComparisonStyle::Negated && interval.end.is_none() && interval.values().all(has_range);
    let has_few_branches = range_count == 1 || is_fully_negated && range_count <= MAX_NEGATED_RANGES;
    let lacks_internal_form = interval.values().any(|value| matches!(value, Bson::DbPointer(_)));
    if has_few_branches || lacks_internal_form { style } else { ComparisonStyle::Internal }
}

/// A branch for each combination of the equality prefix's values and each of `key_ranges`.
fn write_branches(found: &IndexMatch, key_ranges: &[Document]) -> Vec<Document> {
    let mut branches = Vec::with_capacity(found.count_ranges() * key_ranges.len());
    for mut combination in 0..found.count_ranges() {
        let mut prefix = Document::new();
        for (path, values) in found.index.paths().zip(&found.equality_prefix) {
            prefix.insert(path, &values[combination % values.len()]);
            combination /= values.len();
        }
        for key_range in key_ranges {
            let bounds = prefix.clone().into_iter().chain(key_range.clone()).collect();
            branches.push(all_of(
                [bounds].into_iter().chain(found.get_index_predicates().map(Predicate::to_filter)),
            ));
        }
    }
    branches
}
