//! For an index that has only the first keys: scans in the order of those, and sorts each group of rows that tie in them.

use super::AccessPlan;
use crate::error::Result;
use crate::planner::context::PlanContext;
use crate::planner::index_match::{IndexMatch, accepts_hint};
use crate::planner::logical::LogicalScan;
use crate::planner::physical::PhysicalPlan;
use crate::planner::skip;
use crate::query::limits::ScanLimits;
use crate::query::selection::{Join, Selection};

/// Rows that are read beyond the limit, so that a few ties at the two ends need no second command.
const EXTRA_ROWS: u32 = 8;

/// The fewest rows that a scan with no limit sorts at once, whatever its batch size.
const MIN_BATCH_ROWS: u32 = 100;

/// The most rows that are sorted on the client at once.
const MAX_SORTED_ROWS: u32 = 4_000;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { selection, predicates, limits, catalog, .. } = *context;
    let spec = &selection.spec;
    if !context.is_divisible() || !limits.is_ordered() || !accepts_hint(selection, predicates) {
        return Ok(None);
    }
    let Some((prefix_length, found)) =
        IndexMatch::find_longest(spec.native_key_count(), selection, predicates, catalog)
    else {
        return Ok(None);
    };
    // Within one group, the prefix decides nothing.
    if prefix_length <= context.interval.common_prefix.len() || prefix_length == spec.keys.len() {
        return Ok(None);
    }
    // A scan with no limit reads every match. If the filter has a better index, one blocking sort of those is cheaper.
    if limits.limit.is_none() && selection.hint.is_none() && !found.is_provably_best(spec, catalog) {
        return Ok(None);
    }
    if limits.skip > 0 {
        let method = skip::choose_method(selection, limits.skip);
        return Ok(Some(AccessPlan::delegate(PhysicalPlan::Limit { limits, method })));
    }
    let presorted = Selection {
        spec: spec.sub_order(None, spec.keys[..prefix_length].to_vec()),
        // A facet runs on the rows of the page, which are not known before the sort.
        join: selection.join.clone().filter(|join| matches!(**join, Join::Inline(_))),
        ..selection.clone()
    };
    let row_count = limits.limit.or(limits.batch_size.map(|size| size.max(MIN_BATCH_ROWS)));
    let input = Box::new(PhysicalPlan::Subquery {
        scan: LogicalScan::new(presorted, context.scan.range.widen_to_prefix(prefix_length)?),
        limits: ScanLimits::first(row_count.unwrap_or(u32::MAX).min(MAX_SORTED_ROWS) + EXTRA_ROWS),
    });
    let has_next_key_index = !spec.keys[prefix_length].is_native()
        && IndexMatch::find(prefix_length + 1, selection, predicates, catalog).is_some();
    Ok(Some(AccessPlan::delegate(PhysicalPlan::IncrementalSort { input, prefix_length, has_next_key_index })))
}
