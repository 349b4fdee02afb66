//! One operator for each variant of [`PhysicalPlan`]. An operator knows its inputs only as [`RowStream`]s.

mod append;
mod estimate_row_count;
mod incremental_sort;
mod key_check;
mod limit;
mod null_group_sort;
mod recheck;
mod server_scan;
mod unnest_facet;
mod validate;

use futures_util::future::BoxFuture;

use super::AdaptiveScan;
use super::row_stream::{BoxedStream, RowBatch, RowStream, ScanContext, StopReason};
use crate::error::Result;
use crate::planner::physical::PhysicalPlan;

/// Builds the operator tree for `plan`. It sends nothing.
pub(super) fn build<'s>(plan: PhysicalPlan, context: &ScanContext<'s>) -> BoxedStream<'s> {
    let build_input = |input: Box<PhysicalPlan>| build(*input, context);
    match plan {
        PhysicalPlan::Empty => Box::new(RowBatch::stop(StopReason::Exhausted)),
        PhysicalPlan::Concat(scans) => Box::new(RowBatch::stop(StopReason::Continue(scans))),
        PhysicalPlan::ServerScan(scan) => Box::new(server_scan::ServerScanStream::new(scan)),
        PhysicalPlan::Subquery { scan, limits } => Box::new(AdaptiveScan::nest(context, scan, limits)),
        PhysicalPlan::Append { input, remainder } => {
            Box::new(append::Append { input: build_input(input), remainder })
        }
        PhysicalPlan::UnnestFacet { input, limit } => {
            Box::new(unnest_facet::UnnestFacet { input: build_input(input), remaining_limit: limit })
        }
        PhysicalPlan::KeyCheck { input } => Box::new(key_check::KeyCheck { input: build_input(input) }),
        PhysicalPlan::Recheck { input, cause } => Box::new(recheck::Recheck::new(build_input(input), cause)),
        PhysicalPlan::NullGroupSort { input, keys, follows_skip } => {
            Box::new(null_group_sort::NullGroupSort::new(build_input(input), keys, follows_skip))
        }
        PhysicalPlan::IncrementalSort { input, prefix_length, has_next_key_index } => {
            Box::new(incremental_sort::IncrementalSort {
                input: build_input(input),
                prefix_length,
                has_next_key_index,
            })
        }
        PhysicalPlan::Limit { limits, method } => Box::new(limit::Limit::new(limits, method)),
        PhysicalPlan::Validate { input, validation, timing } => Box::new(validate::Validate {
            input: build_input(input),
            validation: Some(build_input(validation)),
            timing,
        }),
        PhysicalPlan::EstimateRowCount => Box::new(estimate_row_count::EstimateRowCount),
    }
}

/// A plan whose result is known without a command.
impl<'s> RowStream<'s> for RowBatch {
    fn next_batch<'a>(&'a mut self, _: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(std::future::ready(Ok(std::mem::take(self))))
    }
}
