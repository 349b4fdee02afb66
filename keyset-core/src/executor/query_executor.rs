//! The reads that a query can make, on one collection or on a union.

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use mongodb::bson::{Document, RawBsonRef};

use super::background::Batches;
use super::sort_merge::SortMerge;
use super::{AdaptiveScan, ScanOutput, uniqueness};
use crate::catalog::CollectionKind;
use crate::driver::row::Row;
use crate::driver::{CollectionReader, CollectionSet, CommandSender};
use crate::error::{Error, Result};
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::order::spec::OrderSpec;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::SkipMethod;
use crate::planner::{aggregation, skip};
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;
use crate::token::binding::Snapshot;

#[derive(Clone)]
pub(crate) struct Executor<'s> {
    pub(crate) collections: CollectionSet,
    pub(crate) sender: CommandSender<'s>,
}

impl<'s> Executor<'s> {
    pub(crate) fn with_sender<'a>(&self, sender: CommandSender<'a>) -> Executor<'a> {
        Executor { collections: self.collections.clone(), sender }
    }

    /// An executor with the same options, which reads the latest state and has no deadline.
    pub(crate) fn reset(&self) -> Executor<'static> {
        self.with_sender(self.sender.reset())
    }

    pub(crate) fn is_union(&self) -> bool {
        self.collections.is_union()
    }

    /// A reader of the first collection.
    pub(crate) fn get_reader(&self) -> CollectionReader<'s> {
        CollectionReader { collection: self.collections.get_first().clone(), sender: self.sender.clone() }
    }

    /// A reader of each collection.
    pub(crate) fn get_readers(&self) -> impl Iterator<Item = CollectionReader<'s>> {
        self.collections
            .iter()
            .cloned()
            .map(|collection| CollectionReader { collection, sender: self.sender.clone() })
    }

    /// From now on, reads `snapshot` unless it is off, and otherwise all the collections of a union at one cluster time.
    pub(crate) async fn enter_snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        // A batched page reads the snapshot of its batch.
        if self.sender.is_batched() {
            return Ok(());
        }
        if snapshot != Snapshot::Off {
            Box::pin(self.sender.enter_snapshot(self.collections.get_first(), snapshot)).await
        } else if self.is_union() {
            Box::pin(self.sender.enter_shared_snapshot(&self.collections)).await
        } else {
            Ok(())
        }
    }

    /// See [`CommandSender::fix_snapshot`].
    pub(crate) async fn fix_snapshot(&self) -> Result<Snapshot> {
        if !self.sender.is_in_user_snapshot() {
            return Ok(Snapshot::Off);
        }
        Box::pin(self.sender.fix_snapshot(self.collections.get_first())).await
    }

    /// Runs `job` on each collection, with that collection's part of `range`.
    pub(crate) async fn run_on_each<'a, T>(
        &self,
        range: &KeyRange,
        job: impl Fn(CollectionReader<'s>, KeyRange) -> BoxFuture<'a, Result<T>>,
    ) -> Result<Vec<T>> {
        let get_range = |index| if self.is_union() { range.in_collection(index) } else { range.clone() };
        let jobs = self.get_readers().zip(0..).map(|(reader, index)| job(reader, get_range(index)));
        self.sender.run_all(jobs.collect()).await
    }

    /// Reads the rows of `selection` in `range`.
    pub(crate) fn scan(
        &self,
        selection: &Selection,
        range: KeyRange,
        limits: ScanLimits,
    ) -> BoxFuture<'_, Result<ScanOutput>> {
        let scan = LogicalScan::new(selection.clone(), range);
        if self.is_union() {
            Box::pin(self.scan_union(scan, limits))
        } else {
            AdaptiveScan::new(self.get_reader(), scan, limits).collect()
        }
    }

    pub(crate) async fn read_rows(
        &self,
        selection: &Selection,
        range: KeyRange,
        limits: ScanLimits,
    ) -> Result<Vec<Row>> {
        Ok(self.scan(selection, range, limits).await?.rows)
    }

    /// Any one row of `range`, with only its keys and `_id`.
    pub(crate) async fn find_any_row(&self, selection: &Selection, range: KeyRange) -> Result<Option<Row>> {
        Ok(self.read_rows(&selection.keys_and_id(), range, ScanLimits::any(1)).await?.pop())
    }

    /// The position of the row that follows the first `skip` rows of `range`. It reads only keys.
    pub(crate) async fn find_position(
        &self,
        selection: &Selection,
        range: KeyRange,
        skip: u32,
    ) -> Result<Option<KeyTuple>> {
        let rows =
            self.read_rows(&selection.keys_only(), range, ScanLimits::first(1).with_skip(skip)).await?;
        rows.first().map(|row| row.get_position(&selection.spec)).transpose()
    }

    /// The number of rows in `range`. A `limit` needs an unbounded range, and applies to each collection separately.
    pub(crate) async fn count_rows(
        &self,
        selection: &Selection,
        range: KeyRange,
        limit: Option<u32>,
    ) -> Result<u64> {
        let counts =
            self.run_on_each(&range, |reader, range| Box::pin(count_rows(reader, selection, range, limit)));
        Ok(counts.await?.into_iter().sum())
    }

    /// Fails if the adjacent rows `last` and `next` are in one collection and have equal keys.
    pub(crate) async fn check_boundary(&self, selection: &Selection, last: &Row, next: &Row) -> Result<()> {
        match self.get_readers().nth(last.collection_index.into()) {
            Some(reader) if last.collection_index == next.collection_index => {
                uniqueness::check_boundary(&reader, selection, last, next).await
            }
            _ => Ok(()),
        }
    }

    /// Fails if several rows of one collection are at `position`.
    pub(crate) async fn check_position(&self, selection: &Selection, position: &KeyTuple) -> Result<()> {
        let keys = &position.clone().in_collection(None);
        let mut checks = Vec::new();
        for (reader, index) in self.get_readers().zip(0..) {
            if !self.is_union() || position.collection_index.is_none_or(|own_index| own_index == index) {
                checks.push(Box::pin(
                    async move { uniqueness::check_position(&reader, selection, keys).await },
                ));
            }
        }
        self.sender.run_all(checks).await.map(drop)
    }

    /// The collation that all the collections read `spec` under, unless it is the simple one.
    pub(crate) async fn get_common_collation(&self, spec: &OrderSpec) -> Result<Option<Document>> {
        let mut common = None;
        for reader in self.get_readers() {
            let catalog = reader.get_catalog().await?;
            if catalog.kind == CollectionKind::Missing {
                continue;
            }
            let own = catalog.collation_of(spec).cloned();
            if *common.get_or_insert_with(|| own.clone()) != own {
                return Err(Error::misuse(format!(
                    "the collections of a union compare text differently, and `{}` is one that differs; give \
                     the order a `collation`",
                    reader.collection.namespace
                )));
            }
        }
        Ok(common.flatten())
    }

    /// Starts a merge of `inputs`, which are the batches of each collection from its part of `scan`.
    pub(crate) async fn start_merge(&self, scan: &LogicalScan, inputs: Vec<Batches>) -> Result<SortMerge> {
        let collation = self.get_common_collation(&scan.selection.spec).await?;
        let reader = self.get_reader().with_sender(self.sender.without_session());
        Ok(SortMerge::new(reader, scan, collation, inputs))
    }

    /// Each collection runs the whole scan, so that each can use its own indexes.
    async fn scan_union(&self, mut scan: LogicalScan, mut limits: ScanLimits) -> Result<ScanOutput> {
        if skip::choose_method(&scan.selection, limits.skip) == SkipMethod::SeekByKeys {
            let Some(start) = self.find_position(&scan.selection, scan.range.clone(), limits.skip).await?
            else {
                return Ok(ScanOutput::default());
            };
            scan = scan.with_start(KeyBound::including(start));
            limits.skip = 0;
        }
        // No collection knows how many of the skipped rows are its own.
        let input_limits = limits.including_skipped_rows();
        let start_scan = |reader, range| {
            AdaptiveScan::new(reader, LogicalScan::new(scan.selection.clone(), range), input_limits).collect()
        };
        let outputs = self.run_on_each(&scan.range, start_scan).await?;
        let access_path = outputs[0].access_path;
        let inputs = outputs.into_iter().map(|output| output.rows);
        let max_rows = input_limits.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut rows = Vec::new();
        if limits.is_ordered() {
            let mut merge = self
                .start_merge(&scan, inputs.map(|rows| stream::iter([Ok(rows)]).boxed()).collect())
                .await?;
            while rows.len() < max_rows
                && let Some(more) = merge.next_rows(max_rows - rows.len()).await?
            {
                rows.extend(more);
            }
        } else {
            rows.extend(inputs.flatten().take(max_rows));
        }
        rows.drain(..rows.len().min(limits.skip as usize));
        Ok(ScanOutput { rows, access_path })
    }
}

/// The number of rows of one collection in `range`.
pub(crate) async fn count_rows(
    reader: CollectionReader<'_>,
    selection: &Selection,
    range: KeyRange,
    limit: Option<u32>,
) -> Result<u64> {
    let mut scan =
        AdaptiveScan::new(reader, LogicalScan::new(selection.clone(), range), ScanLimits::count(limit));
    let mut total = 0;
    while let Some(rows) = scan.next_rows().await? {
        for row in rows {
            total += match row.raw().get(aggregation::COUNT_FIELD) {
                Ok(Some(RawBsonRef::Int32(count))) => count.unsigned_abs().into(),
                Ok(Some(RawBsonRef::Int64(count))) => count.unsigned_abs(),
                _ => 1,
            };
        }
    }
    Ok(total)
}
