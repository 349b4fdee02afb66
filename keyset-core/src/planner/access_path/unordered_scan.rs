//! A count or an existence test where no index has all the keys.
//!
//! With no sort to guide it, the server may read any index that has the filter's equalities. One that also has the first
//! keys bounds the range too.

use super::{AccessPlan, filter_scan, hint};
use crate::error::Result;
use crate::planner::context::PlanContext;
use crate::planner::index_match::IndexMatch;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { selection, predicates, catalog, .. } = *context;
    if context.limits.is_ordered()
        || context.index_match.is_some()
        || !context.spec().is_native()
        || !context.can_choose_index()
    {
        return Ok(None);
    }
    let longest = IndexMatch::find_longest(context.spec().keys.len(), selection, predicates, catalog);
    let hinted = longest.filter(|(key_count, found)| {
        *key_count > context.interval.common_prefix.len() && hint::should_hint(context, found, false)
    });
    filter_scan::plan_on_index(context, hinted.map(|(_, found)| found.index)).map(Some)
}
