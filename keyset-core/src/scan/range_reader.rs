//! Reads one range of a scan in batches, and fails if its collection is dropped or replaced.
//!
//! One server cursor detects that by itself, but a new cursor would just find other rows or none.

use futures_util::future::join;

use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::{Error, Result, code};
use crate::executor::AdaptiveScan;
use crate::executor::background::{Producer, Step};
use crate::planner::logical::LogicalScan;
use crate::query::limits::ScanLimits;
use crate::token::identity::CollectionIdentity;

pub(super) struct RangeReader {
    reader: CollectionReader<'static>,
    scan: AdaptiveScan<'static>,
    batch_size: usize,
    pub(super) identity: CollectionIdentity,
    /// How many of the scan's commands are known to have read the collection with that identity.
    verified_command_count: u32,
    /// Rows that have been read and not yet returned.
    buffered_rows: Vec<Row>,
}

impl Producer for RangeReader {
    type Item = Vec<Row>;

    async fn step(&mut self) -> Result<Step<Vec<Row>>> {
        if let Err(error) = self.fill_buffer().await {
            return Err(self.find_cause(error).await);
        }
        // Before 7.0, a snapshot's cursor ends with no error when its collection is dropped.
        let sender = &self.reader.sender;
        let is_snapshot_end =
            self.buffered_rows.is_empty() && (sender.is_in_user_snapshot() || sender.is_in_shared_snapshot());
        if is_snapshot_end || self.verified_command_count < self.scan.get_command_count() {
            self.verify_identity().await?;
            self.verified_command_count = self.scan.get_command_count();
        }
        if self.buffered_rows.is_empty() {
            return Ok(Step::End);
        }
        // An operator that buffers rows may return more than one reply has.
        let later_rows = self.buffered_rows.split_off(self.batch_size.min(self.buffered_rows.len()));
        Ok(Step::Item(std::mem::replace(&mut self.buffered_rows, later_rows)))
    }
}

impl RangeReader {
    /// Sends nothing yet.
    pub(super) fn new(
        reader: CollectionReader<'static>,
        scan: LogicalScan,
        batch_size: u32,
        identity: CollectionIdentity,
    ) -> Self {
        let limits = ScanLimits { batch_size: Some(batch_size), ..ScanLimits::default() };
        Self {
            scan: AdaptiveScan::new(reader.clone(), scan, limits),
            reader,
            batch_size: batch_size as usize,
            identity,
            verified_command_count: 0,
            buffered_rows: Vec::new(),
        }
    }

    /// The first reader of a scan, which has read its first rows. `is_resumed` says that the scan continues from a cursor or
    /// a part, so that even its first command must be verified.
    pub(super) async fn open(
        reader: CollectionReader<'static>,
        scan: LogicalScan,
        batch_size: u32,
        is_resumed: bool,
    ) -> Result<Self> {
        let open_with = async |identity| {
            let mut opened = Self::new(reader.clone(), scan.clone(), batch_size, identity);
            opened.fill_buffer().await?;
            opened.verified_command_count = u32::from(!is_resumed).min(opened.scan.get_command_count());
            Ok(opened)
        };
        // The identity must be from before the first command. An earlier one will do, if it is still current.
        let Some(earlier) = reader.collection.get_last_identity() else {
            return open_with(reader.collection.look_up_identity().await?).await;
        };
        let (opened, current) = join(open_with(earlier), reader.collection.look_up_identity()).await;
        let current = current?;
        if current == earlier { opened } else { open_with(current).await }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.buffered_rows.is_empty() && self.scan.is_finished()
    }

    async fn fill_buffer(&mut self) -> Result<()> {
        if self.buffered_rows.is_empty() {
            self.buffered_rows = self.scan.next_rows().await?.unwrap_or_default();
        }
        Ok(())
    }

    async fn verify_identity(&mut self) -> Result<()> {
        self.identity.check(self.reader.collection.look_up_identity().await?)
    }

    /// `error`, unless its cause is that the collection has been dropped or replaced.
    async fn find_cause(&mut self, error: Error) -> Error {
        match error.code() {
            None => error,
            Some(code::QUERY_PLAN_KILLED) if !matches!(self.identity, CollectionIdentity::Uuid(_)) => {
                Error::collection_gone("dropped or renamed, or else the index that was being read")
            }
            Some(_) => self.verify_identity().await.err().filter(Error::is_expired).unwrap_or(error),
        }
    }
}
