//! The planner's output: a tree of plain data that prints itself. `executor::operator` runs each variant.

use std::fmt;
use std::ops::Range;

use super::command::Command;
use super::logical::LogicalScan;
use crate::catalog::FeatureLevel;
use crate::query::limits::ScanLimits;

#[derive(Debug)]
pub(crate) enum PhysicalPlan {
    /// No row is in the range.
    Empty,
    /// Sends one command.
    ServerScan(Box<ServerScan>),
    /// Another scan, which is planned when it is first read.
    Subquery { scan: LogicalScan, limits: ScanLimits },
    /// These scans in sequence. Each is planned when the one before it has ended.
    Concat(Vec<LogicalScan>),
    /// `input`, and then the end of the range that its command cannot reach.
    Append { input: Box<Self>, remainder: LogicalScan },
    /// Turns the one reply of a `$facet` join into its rows' keys. `limit` is that of the command.
    UnnestFacet { input: Box<Self>, limit: Option<u32> },
    /// Fails on a row with a key that no range can continue after, such as an array.
    KeyCheck { input: Box<Self> },
    /// Tests rows against the range, because `input` may return a superset.
    Recheck { input: Box<Self>, cause: RecheckCause },
    /// Sorts the groups of rows that are null or missing in one of `keys`, which a server-side merge misorders.
    NullGroupSort { input: Box<Self>, keys: Range<usize>, follows_skip: bool },
    /// Sorts the groups of rows that tie in the first `prefix_length` keys, by which `input` is sorted.
    /// `has_next_key_index` says that an index holds the next key too, though in another order.
    IncrementalSort { input: Box<Self>, prefix_length: usize, has_next_key_index: bool },
    /// Applies `limits` to the scan where the server's `skip` cannot be used.
    Limit { limits: ScanLimits, method: SkipMethod },
    /// Returns the rows of `input` unless `validation` fails or asks for a new plan. It ignores the rows of `validation`.
    Validate { input: Box<Self>, validation: Box<Self>, timing: ValidationTiming },
    /// The plan depends on [`PlannerOptions::row_count`](super::PlannerOptions::row_count).
    EstimateRowCount,
}

#[derive(Debug)]
pub(crate) struct ServerScan {
    /// The access path's name, which a page's span reports.
    pub(crate) access_path: &'static str,
    pub(crate) command: Command,
    /// The name of the index that the planner has hinted.
    pub(crate) index: Option<String>,
    /// The features that `command` uses.
    pub(crate) feature_level: FeatureLevel,
    pub(crate) catalog_check: CatalogCheck,
    /// No index provides even the first key, which deserves a warning.
    pub(crate) is_unindexed: bool,
    /// The limit on the documents that `command` returns.
    pub(crate) limit: Option<u32>,
    /// The rows are sorted, so a new command can continue after the last of them.
    pub(crate) is_resumable: bool,
}

/// The listing that must agree with a plan before its reply is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CatalogCheck {
    NotNeeded,
    /// One that was sent after the scan began.
    DuringScan,
    /// One that was sent after the reply arrived.
    AfterReply,
}

/// Why a command may return rows outside the range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RecheckCause {
    /// Some servers ignore `min` and `max`.
    IgnoredSeek,
    /// The seek starts slightly before the range.
    InexactSeek,
    /// A negated comparison matches values of every other type.
    Negation,
    /// Only the first key is bounded. The limit has been raised by [`LOSSY_BOUND_EXTRA_ROWS`].
    LossyBound,
}

/// Extra rows added to `limit` for a lossy bound. A higher value adds fetches; a lower value causes more re-plans.
pub(crate) const LOSSY_BOUND_EXTRA_ROWS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SkipMethod {
    /// Reads the skipped rows and drops them.
    DiscardRows,
    /// Finds the first row that is not skipped by reading only keys, and scans from there.
    SeekByKeys,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ValidationTiming {
    /// Concurrently with the first batch of the input.
    Concurrent,
    /// Only if the input ends before its limit.
    OnExhaustion,
}

impl PhysicalPlan {
    /// The node whose command supplies the rows, unless the plan delegates to another scan.
    pub(crate) fn find_server_scan(&self) -> Option<&ServerScan> {
        match self {
            Self::ServerScan(scan) => Some(scan),
            _ => self.describe().1.first()?.find_server_scan(),
        }
    }

    /// One line of text for this node, and its inputs. The first input is the one that supplies the rows.
    fn describe(&self) -> (String, Vec<&Self>) {
        match self {
            Self::Empty => ("Empty".to_owned(), vec![]),
            Self::ServerScan(scan) => (format!("ServerScan {scan}"), vec![]),
            Self::Subquery { scan, limits } => (format!("Subquery {scan}{limits}"), vec![]),
            Self::Concat(scans) => {
                let lines: Vec<_> = scans.iter().map(|scan| format!("\n{scan}")).collect();
                (format!("Concat{}", lines.concat()), vec![])
            }
            Self::Append { input, remainder } => (format!("Append {remainder}"), vec![input]),
            Self::UnnestFacet { input, .. } => ("UnnestFacet".to_owned(), vec![input]),
            Self::KeyCheck { input } => ("KeyCheck".to_owned(), vec![input]),
            Self::Recheck { input, cause } => (format!("Recheck {cause:?}"), vec![input]),
            Self::NullGroupSort { input, keys, .. } => (format!("NullGroupSort keys={keys:?}"), vec![input]),
            Self::IncrementalSort { input, prefix_length, .. } => {
                (format!("IncrementalSort prefix_length={prefix_length}"), vec![input])
            }
            Self::Limit { limits, method } => (format!("Limit {method:?}{limits}"), vec![]),
            Self::Validate { input, validation, timing } => {
                (format!("Validate {timing:?}"), vec![input, validation])
            }
            Self::EstimateRowCount => ("EstimateRowCount".to_owned(), vec![]),
        }
    }

    fn write_tree(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let (text, inputs) = self.describe();
        for (index, line) in text.lines().enumerate() {
            let indent = if index == 0 { indent } else { indent + 2 };
            writeln!(f, "{:indent$}{line}", "")?;
        }
        inputs.into_iter().try_for_each(|input| input.write_tree(f, indent + 2))
    }
}

/// The format's width is the indentation of the root.
impl fmt::Display for PhysicalPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_tree(f, f.width().unwrap_or(0))
    }
}

impl fmt::Display for ServerScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.access_path)?;
        if self.catalog_check != CatalogCheck::NotNeeded {
            write!(f, " catalog_check={:?}", self.catalog_check)?;
        }
        write!(f, "\n{}", self.command)
    }
}
