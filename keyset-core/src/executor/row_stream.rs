//! The interface between operators.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::speculation::SpeculativeReply;
use crate::catalog::{CollectionInfo, FeatureLevel};
use crate::driver::row::Row;
use crate::driver::{CollectionReader, Persistence};
use crate::error::{Error, Result};
use crate::key::comparator::KeyComparator;
use crate::planner::PlannerOptions;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::RecheckCause;

/// An operator. It is not called again after an error, or after a batch that has a `stop`.
pub(super) trait RowStream<'s>: Send {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>>;
}

pub(super) type BoxedStream<'s> = Box<dyn RowStream<'s> + 's>;

/// What the operators of one plan share.
pub(super) struct ScanContext<'s> {
    pub(super) reader: CollectionReader<'s>,
    /// The scan, the catalog and the options that the plan was made from.
    pub(super) scan: LogicalScan,
    pub(super) catalog: Arc<CollectionInfo>,
    pub(super) options: PlannerOptions,
    /// Orders the query against catalog listings. No duration is computed from it.
    pub(super) started_at: Instant,
    pub(super) speculative_reply: Option<Box<SpeculativeReply>>,
}

impl ScanContext<'_> {
    pub(super) fn get_comparator(&self) -> KeyComparator<'_> {
        self.catalog.comparator(&self.scan.selection.spec, self.scan.range.direction)
    }
}

#[derive(Default)]
pub(super) struct RowBatch {
    /// There may be none, even if the stream continues.
    pub(super) rows: Vec<Row>,
    /// Set in the last batch.
    pub(super) stop: Option<StopReason>,
    /// Set in the first batch of each command.
    pub(super) access_path: Option<&'static str>,
}

impl RowBatch {
    pub(super) fn stop(reason: StopReason) -> Self {
        Self { stop: Some(reason), ..Self::default() }
    }

    pub(super) fn replan(reason: ReplanReason) -> Self {
        Self::stop(StopReason::Replan(reason))
    }
}

pub(super) enum StopReason {
    /// The range has no more rows.
    Exhausted,
    /// The plan has returned as many rows as its limit. The range may have more.
    LimitReached,
    /// These scans, in sequence, have the rest of the range.
    Continue(Vec<LogicalScan>),
    /// The rest of the range needs a new plan. The rows that were returned stand.
    Replan(ReplanReason),
}

impl StopReason {
    /// For a command that has ended, and whose limit allowed `remaining_limit` more rows.
    pub(super) fn from_remaining_limit(remaining_limit: Option<u32>) -> Self {
        if remaining_limit == Some(0) { Self::LimitReached } else { Self::Exhausted }
    }
}

/// Each variant says what the next plan does differently.
pub(super) enum ReplanReason {
    /// It uses the newer catalog.
    CatalogChanged,
    /// The listing that would validate a hint has failed. It hints only trusted indexes.
    HintUnverified,
    /// The server has rejected or ignored a feature of this level. It uses the level below.
    CapabilityRejected(FeatureLevel, Persistence),
    /// A row is not provably in the range. It does not use the optimization that allowed that.
    RecheckFailed(RecheckCause),
    /// The reply does not show which rows the server skipped. It skips on the client.
    SkipUnresolved,
    /// It knows the approximate size of the collection.
    RowCountEstimated(usize),
    /// The server's cursor can no longer be used. It opens a new one.
    CursorExpired,
    /// An index that the server was trying has been dropped. It is the same plan, and a second such error is returned.
    PlanKilled(Error),
}

impl fmt::Display for ReplanReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CatalogChanged => f.write_str("CatalogChanged"),
            Self::HintUnverified => f.write_str("HintUnverified"),
            Self::CapabilityRejected(level, _) => write!(f, "CapabilityRejected({level:?})"),
            Self::RecheckFailed(cause) => write!(f, "RecheckFailed({cause:?})"),
            Self::SkipUnresolved => f.write_str("SkipUnresolved"),
            Self::RowCountEstimated(_) => f.write_str("RowCountEstimated"),
            Self::CursorExpired => f.write_str("CursorExpired"),
            Self::PlanKilled(_) => f.write_str("PlanKilled"),
        }
    }
}

/// A reply of 16 MiB has far fewer rows than `u32::MAX`.
pub(super) fn count_rows(rows: &[Row]) -> u32 {
    u32::try_from(rows.len()).unwrap_or(u32::MAX)
}
