//! Merges the collections of a union, reading all of them at one cluster time.
//!
//! A row that is copied to another collection and then deleted is in at least one of them at any time. So a key range
//! that is read at one time cannot lose it. When the server no longer has that time, the scan continues after its last
//! row at a new one.

use super::range_reader::RangeReader;
use crate::driver::row::Row;
use crate::error::Result;
use crate::executor::Executor;
use crate::executor::background::{self, Producer, Step};
use crate::executor::sort_merge::SortMerge;
use crate::key::range::KeyBound;
use crate::planner::logical::LogicalScan;
use crate::token::identity::CollectionIdentity;

pub(super) struct UnionScan {
    executor: Executor<'static>,
    scan: LogicalScan,
    batch_size: u32,
    identities: Vec<CollectionIdentity>,
    /// `None` after its snapshot has expired.
    merge: Option<SortMerge>,
    last_row: Option<Row>,
    /// How many snapshots have expired since `last_row` was returned.
    expired_count: u32,
}

impl UnionScan {
    /// `readers` has a reader of `scan` for each collection of `executor`.
    pub(super) async fn new(
        executor: Executor<'static>,
        scan: LogicalScan,
        batch_size: u32,
        readers: Vec<RangeReader>,
    ) -> Result<Self> {
        let identities = readers.iter().map(|reader| reader.identity).collect();
        let merge = executor.start_merge(&scan, readers.into_iter().map(background::spawn).collect()).await?;
        Ok(Self {
            executor,
            scan,
            batch_size,
            identities,
            merge: Some(merge),
            last_row: None,
            expired_count: 0,
        })
    }

    async fn read_batch(&mut self) -> Result<Option<Vec<Row>>> {
        if let Some(merge) = &mut self.merge {
            return merge.next_rows(self.batch_size as usize).await;
        }
        self.executor.sender.enter_shared_snapshot(&self.executor.collections).await?;
        let mut scan = self.scan.clone();
        if let Some(last_row) = &self.last_row {
            let position = last_row.get_position(&scan.selection.spec)?;
            self.executor.check_position(&scan.selection, &position).await?;
            scan = scan.with_start(KeyBound::excluding(position));
        }
        let mut inputs = Vec::new();
        for ((reader, identity), index) in self.executor.get_readers().zip(&self.identities).zip(0..) {
            let own_scan = scan.clone().with_range(scan.range.in_collection(index));
            inputs.push(background::spawn(RangeReader::new(reader, own_scan, self.batch_size, *identity)));
        }
        let merge = self.executor.start_merge(&scan, inputs).await?;
        self.merge.insert(merge).next_rows(self.batch_size as usize).await
    }
}

impl Producer for UnionScan {
    type Item = Vec<Row>;

    async fn step(&mut self) -> Result<Step<Vec<Row>>> {
        match self.read_batch().await {
            Ok(Some(rows)) => {
                self.last_row = rows.last().cloned();
                self.expired_count = 0;
                Ok(Step::Item(rows))
            }
            Ok(None) => Ok(Step::End),
            Err(error) if self.executor.sender.should_renew_snapshot(&error, &mut self.expired_count) => {
                self.merge = None;
                Ok(Step::Pending)
            }
            Err(error) => Err(error),
        }
    }
}
