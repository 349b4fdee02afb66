//! Reads the rows of a range of one collection, in order. This is the only code that plans again.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::row_stream::{
    BoxedStream, ReplanReason, RowBatch, RowStream, ScanContext, StopReason, count_rows,
};
use super::{operator, ranks, speculation, uniqueness};
use crate::catalog::FeatureLevel;
use crate::driver::row::Row;
use crate::driver::{CollectionReader, Persistence, metadata};
use crate::error::{Error, ErrorKind, Result};
use crate::key::range::KeyBound;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::RecheckCause;
use crate::planner::{self, PlannerOptions};
use crate::query::limits::ScanLimits;

/// The most plans in a row that may return no row. Only a catalog that changes continually can reach it.
const MAX_REPLANS: u32 = 32;

pub(crate) struct AdaptiveScan<'s> {
    reader: CollectionReader<'s>,
    /// What is left to read, as a stack. The last is the one that `running` reads.
    pending_scans: Vec<LogicalScan>,
    /// The remaining skip and limit.
    limits: ScanLimits,
    options: PlannerOptions,
    running: Option<RunningPlan<'s>>,
    /// The last row that was returned from the last of `pending_scans`.
    last_row: Option<Row>,
    /// The whole scan, until its `skip` has been applied.
    scan_to_skip_in: Option<LogicalScan>,
    /// The bounds of the last of `pending_scans` need no [`ranks::normalize_bounds`].
    has_normalized_bounds: bool,
    replans: Replans,
    started_at: Instant,
    /// The access path of the first command that was answered.
    access_path: Option<&'static str>,
    command_count: u32,
}

struct RunningPlan<'s> {
    root: BoxedStream<'s>,
    context: ScanContext<'s>,
    has_sent_command: bool,
}

/// The history of the plans since the last one that made progress.
#[derive(Default)]
struct Replans {
    count: u32,
    was_killed: bool,
    /// The pager learns of a rejection only after a lower feature level has worked. Until then, the user's filter may be
    /// the cause.
    rejection: Option<Persistence>,
}

/// All that a scan has returned.
#[derive(Default)]
pub(crate) struct ScanOutput {
    pub(crate) rows: Vec<Row>,
    pub(crate) access_path: Option<&'static str>,
}

impl<'s> AdaptiveScan<'s> {
    /// Sends nothing yet.
    pub(crate) fn new(reader: CollectionReader<'s>, scan: LogicalScan, limits: ScanLimits) -> Self {
        let options = PlannerOptions {
            feature_level: reader.collection.catalog.get_feature_level(),
            can_validate_hints: metadata::reads_from_primary(&reader.collection.collection),
            is_batched: reader.sender.is_batched(),
            ..PlannerOptions::default()
        };
        Self {
            reader,
            scan_to_skip_in: (limits.skip > 0).then(|| scan.clone()),
            pending_scans: vec![scan],
            limits,
            options,
            running: None,
            last_row: None,
            has_normalized_bounds: false,
            replans: Replans::default(),
            started_at: Instant::now(),
            access_path: None,
            command_count: 0,
        }
    }

    /// A scan inside the plan that has `context`. It inherits what the enclosing scan has learned.
    pub(super) fn nest(context: &ScanContext<'s>, scan: LogicalScan, limits: ScanLimits) -> Self {
        Self {
            options: context.options,
            started_at: context.started_at,
            has_normalized_bounds: true,
            ..Self::new(context.reader.clone(), scan, limits)
        }
    }

    /// Whether it has returned its last row. If not, there may still be no other.
    pub(crate) fn is_finished(&self) -> bool {
        self.limits.limit == Some(0) || self.pending_scans.is_empty()
    }

    /// How many commands for rows have been answered.
    pub(crate) fn get_command_count(&self) -> u32 {
        self.command_count
    }

    /// The next rows, at least one. After an error, another call continues after the last row that was returned.
    pub(crate) async fn next_rows(&mut self) -> Result<Option<Vec<Row>>> {
        while !self.is_finished() {
            let rows = self.step().await?.rows;
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// Boxed, because an operator may run a scan of its own.
    pub(crate) fn collect(mut self) -> BoxFuture<'s, Result<ScanOutput>> {
        Box::pin(async move {
            let mut rows = self.next_rows().await?.unwrap_or_default();
            while let Some(more) = self.next_rows().await? {
                rows.extend(more);
            }
            Ok(ScanOutput { rows, access_path: self.access_path })
        })
    }

    /// Reads one batch from the running plan, or from a new one, and acts on its `stop`.
    async fn step(&mut self) -> Result<RowBatch> {
        let mut plan = match self.running.take() {
            Some(plan) => plan,
            None => self.start_plan().await?,
        };
        let mut batch = plan.root.next_batch(&plan.context).await?;
        plan.has_sent_command |= batch.access_path.is_some();
        self.record_progress(&mut batch);
        match batch.stop.take() {
            None => self.running = Some(plan),
            Some(StopReason::Replan(reason)) => self.replan(reason)?,
            Some(_) if self.limits.limit == Some(0) => {}
            // An operator has dropped rows that counted toward the command's limit, so a new cursor reads the rest.
            Some(StopReason::LimitReached) => self.replan(ReplanReason::CursorExpired)?,
            Some(StopReason::Exhausted) => self.continue_with(Vec::new(), plan.has_sent_command)?,
            Some(StopReason::Continue(scans)) => self.continue_with(scans, plan.has_sent_command)?,
        }
        Ok(batch)
    }

    /// Plans what is left of the last of `pending_scans`.
    async fn start_plan(&mut self) -> Result<RunningPlan<'s>> {
        let scan = self.pending_scans.last_mut().expect("an unfinished scan has a pending one");
        if let Some(last_row) = &self.last_row {
            let position = last_row.get_position(&scan.selection.spec)?;
            uniqueness::check_position(&self.reader, &scan.selection, &position).await?;
            scan.range.starts = vec![KeyBound::excluding(position)];
            self.last_row = None;
            self.has_normalized_bounds = false;
        }
        if !self.has_normalized_bounds && scan.selection.spec.has_rank() {
            Box::pin(ranks::normalize_bounds(&self.reader, scan)).await?;
        }
        self.has_normalized_bounds = true;

        let (mut catalog, speculative_reply) = match self.reader.collection.catalog.get_cached() {
            Some(catalog) => (catalog, None),
            None => {
                Box::pin(speculation::load_catalog(&self.reader, scan, self.limits, self.options)).await?
            }
        };
        let mut plan = planner::plan(scan, self.limits, &catalog, self.options);
        // The cause may be a collation or an index that the collection no longer has.
        if plan.is_err()
            && let Ok(listed) = self.reader.get_catalog_listed_after(self.started_at).await
        {
            catalog = listed;
            plan = planner::plan(scan, self.limits, &catalog, self.options);
        }
        let plan = plan?;
        if let Some(recorder) = &self.reader.sender.recorder {
            recorder.record_plan(&format!("AdaptiveScan {scan}{}\n{plan:2}", self.limits));
        }
        let context = ScanContext {
            reader: self.reader.clone(),
            scan: scan.clone(),
            catalog,
            options: self.options,
            started_at: self.started_at,
            speculative_reply,
        };
        Ok(RunningPlan { root: operator::build(plan, &context), context, has_sent_command: false })
    }

    /// Truncates `batch` to the remaining limit, and accounts for its rows.
    fn record_progress(&mut self, batch: &mut RowBatch) {
        if batch.access_path.is_some() {
            self.access_path = self.access_path.or(batch.access_path);
            self.command_count += 1;
            if let Some(persistence) = self.replans.rejection.take() {
                self.reader.collection.catalog.lower_feature_level(self.options.feature_level, persistence);
            }
        }
        if let Some(limit) = &mut self.limits.limit {
            batch.rows.truncate(*limit as usize);
            *limit -= count_rows(&batch.rows);
        }
        let Some(last_row) = batch.rows.last() else { return };
        if self.limits.is_ordered() {
            self.last_row = Some(last_row.clone());
        }
        self.limits.skip = 0;
        self.scan_to_skip_in = None;
        self.replans = Replans::default();
    }

    /// Replaces the scan whose plan has ended with `scans`.
    fn continue_with(&mut self, mut scans: Vec<LogicalScan>, has_sent_command: bool) -> Result<()> {
        let finished = self.pending_scans.pop().expect("a plan reads a pending scan");
        let has_more_scans = !scans.is_empty() || !self.pending_scans.is_empty();
        if self.limits.skip > 0 && has_sent_command && has_more_scans {
            // The command has skipped an unknown number of rows.
            return self.replan(ReplanReason::SkipUnresolved);
        }
        if let Some(last_row) = self.last_row.take() {
            let spec = &finished.selection.spec;
            for scan in scans.iter_mut().filter(|scan| Arc::ptr_eq(&scan.selection.spec, spec)) {
                scan.range.starts.push(KeyBound::excluding(last_row.get_position(spec)?));
            }
        }
        self.pending_scans.extend(scans.into_iter().rev());
        self.replans.count = 0;
        Ok(())
    }

    /// Changes the options so that the next plan does not stop for `reason` again.
    fn replan(&mut self, reason: ReplanReason) -> Result<()> {
        let description = reason.to_string();
        tracing::debug!(reason = description, "planning again");
        if let Some(recorder) = &self.reader.sender.recorder {
            recorder.record_plan(&format!("Replan {description}\n"));
        }
        self.replans.count += 1;
        if self.replans.count > MAX_REPLANS {
            let message =
                format!("{MAX_REPLANS} plans in a row returned no row; the last stopped with {description}");
            return Err(Error::new(ErrorKind::Driver, message));
        }
        let options = &mut self.options;
        match reason {
            ReplanReason::CatalogChanged | ReplanReason::CursorExpired => {}
            ReplanReason::HintUnverified => options.can_validate_hints = false,
            ReplanReason::CapabilityRejected(level, persistence) => self.downgrade(level, persistence),
            ReplanReason::RecheckFailed(RecheckCause::IgnoredSeek | RecheckCause::InexactSeek) => {
                options.feature_level = options.feature_level.min(FeatureLevel::Hints);
            }
            ReplanReason::RecheckFailed(RecheckCause::Negation) => options.allows_negation = false,
            ReplanReason::RecheckFailed(RecheckCause::LossyBound) => options.allows_lossy_bound = false,
            ReplanReason::SkipUnresolved => {
                options.allows_server_skip = false;
                self.pending_scans = self.scan_to_skip_in.iter().cloned().collect();
                self.has_normalized_bounds = false;
            }
            ReplanReason::RowCountEstimated(row_count) => options.row_count = Some(row_count),
            ReplanReason::PlanKilled(error) if self.replans.was_killed => return Err(error),
            ReplanReason::PlanKilled(_) => self.replans.was_killed = true,
        }
        Ok(())
    }

    fn downgrade(&mut self, rejected_level: FeatureLevel, persistence: Persistence) {
        let CollectionReader { collection, sender } = &self.reader;
        self.options.feature_level = rejected_level.downgrade();
        if persistence == Persistence::Permanent && sender.is_in_user_session() {
            // In a transaction no second command can succeed, so the retry of that transaction must know already.
            collection.catalog.lower_feature_level(self.options.feature_level, Persistence::Temporary);
        }
        // A snapshot rejects an index that is newer than it, which says nothing about other queries.
        if persistence == Persistence::Permanent || !sender.is_in_user_snapshot() {
            self.replans.rejection = Some(persistence);
        }
    }
}

/// The operator for `PhysicalPlan::Subquery`.
impl<'s> RowStream<'s> for AdaptiveScan<'s> {
    fn next_batch<'a>(&'a mut self, _: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let mut batch = if self.is_finished() { RowBatch::default() } else { self.step().await? };
            if self.is_finished() {
                batch.stop = Some(StopReason::from_remaining_limit(self.limits.limit));
            }
            Ok(batch)
        })
    }
}
