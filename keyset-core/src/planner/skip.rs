//! Chooses whether the server or the client skips rows.
//!
//! The server's `skip` is faster, but its reply hides the skipped rows. So whatever the client would have checked in those
//! rows becomes a validation query.

use super::access_path::{self, AccessPlan, RangeForm};
use super::array_keys;
use super::context::PlanContext;
use super::logical::LogicalScan;
use super::options::PlannerOptions;
use super::physical::{PhysicalPlan, SkipMethod, ValidationTiming};
use crate::error::Result;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// For a longer skip on the client, an extra read of only the keys is cheaper than reading the rows.
const MAX_DISCARDED_ROWS: u32 = 100;

/// A shorter skip of keys alone is cheaper on the client than on the server with a validation query.
const MAX_DISCARDED_KEYS: u32 = 250;

/// Completes or replaces `access`, which was planned with the scan's `skip`.
pub(super) fn plan_skip(context: &PlanContext, access: AccessPlan) -> Result<PhysicalPlan> {
    let PlanContext { selection, limits, .. } = *context;
    let mut plan = access.plan;
    if limits.skip == 0 {
        return Ok(plan);
    }
    let hides_first_row = context.interval.start.is_some() && !limits.is_skip_approximate;
    let may_skip_arrays = limits.is_ordered() && array_keys::may_misorder_arrays(context);
    let is_client_cheaper = if selection.has_only_keys() {
        may_skip_arrays || (hides_first_row && limits.skip <= MAX_DISCARDED_KEYS)
    } else {
        may_skip_arrays && limits.skip <= MAX_DISCARDED_ROWS
    };
    if is_client_cheaper || !context.options.allows_server_skip {
        return Ok(PhysicalPlan::Limit { limits, method: choose_method(selection, limits.skip) });
    }
    if matches!(access.range_form, RangeForm::Delegated) {
        return Ok(plan);
    }
    if hides_first_row {
        // Each out-of-range row that a command returns sorts before the start, so the same command with no `skip` shows one.
        let options = PlannerOptions { allows_lossy_bound: false, ..context.options };
        let first_row = PlanContext { limits: ScanLimits::first(1), options, ..context.clone() };
        plan = validate(plan, array_keys::add_key_check(&first_row, access_path::choose(&first_row)?).plan);
    }
    if may_skip_arrays {
        let scan = LogicalScan::new(selection.keys_only(), context.scan.range.clone());
        plan = validate(
            plan,
            PhysicalPlan::Subquery { scan, limits: ScanLimits::first(1).with_skip(limits.skip) },
        );
    }
    Ok(plan)
}

/// The cheaper way to skip `skip` rows of `selection` on the client.
pub(crate) fn choose_method(selection: &Selection, skip: u32) -> SkipMethod {
    if skip > MAX_DISCARDED_ROWS && !selection.has_only_keys() {
        SkipMethod::SeekByKeys
    } else {
        SkipMethod::DiscardRows
    }
}

fn validate(input: PhysicalPlan, validation: PhysicalPlan) -> PhysicalPlan {
    PhysicalPlan::Validate {
        input: Box::new(input),
        validation: Box::new(validation),
        timing: ValidationTiming::Concurrent,
    }
}
