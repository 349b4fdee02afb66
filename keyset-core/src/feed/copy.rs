//! The initial copy: reads a feed's existing rows in order, one batch at a time.
//!
//! Where an index provides the order, each batch has its own command. Elsewhere that would sort the collection once
//! for each batch, so one scan serves many. Its rows may then be older than the events that were delivered between
//! those batches. Each row that such an event may have changed is read again by `_id`, so no stale row follows a
//! newer change.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::bson::ordering;
use crate::catalog::CollectionInfo;
use crate::driver::CollectionReader;
use crate::driver::id::Id;
use crate::driver::row::Row;
use crate::error::{Result, code};
use crate::executor::look_up::{AdaptiveBatchSize, find_matching};
use crate::executor::{AdaptiveScan, uniqueness};
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::order::spec::Direction;
use crate::planner::index_use;
use crate::planner::logical::LogicalScan;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// The most bytes of scanned rows in a batch, which is the size of one reply.
const MAX_BATCH_BYTES: usize = 16 << 20;
/// The `limit` of a [`ScanMode::KeyWindow`]. About this many small keys fit in one reply.
const KEY_WINDOW_ROWS: u32 = 400_000;
/// The number of distinct id hashes, which bounds the memory of `changed_ids`. A collision costs one needless lookup.
const ID_HASH_COUNT: u64 = 1 << 19;

#[derive(Clone, Copy, Default, PartialEq)]
enum ScanMode {
    /// One command for each batch.
    #[default]
    SingleBatch,
    /// One server cursor that stays open between batches.
    OpenCursor,
    /// One reply of keys and ids, for where an open cursor would pin a connection. Every row is looked up by `_id`.
    KeyWindow,
}

pub(super) struct InitialCopy {
    batch_size: u32,
    lookup_size: AdaptiveBatchSize,
    /// False once the server has rejected a sort for its size. A sort with a small `limit` needs little memory.
    can_sort_all_rows: bool,
    scan: Scan,
}

/// One sorted read, which starts after a row that was delivered.
#[derive(Default)]
struct Scan {
    mode: ScanMode,
    /// `None` before the read starts, and once no more rows will be taken from it.
    read: Option<AdaptiveScan<'static>>,
    /// Rows that were received and are in no batch yet. Each batch but the last leaves at least one.
    buffered_rows: VecDeque<Row>,
    /// No row follows `buffered_rows`.
    is_exhausted: bool,
    /// The hashed `_id` of each event that was delivered after the read started.
    changed_ids: HashSet<u64>,
}

pub(super) struct CopyBatch {
    pub(super) rows: Vec<CopiedRow>,
    pub(super) is_last: bool,
}

pub(super) struct CopiedRow {
    /// The row as the scan returned it. Its keys are the copy's position, even if they have changed since.
    pub(super) scanned: Row,
    /// The row to deliver. `None` if it no longer exists or matches.
    pub(super) current: Option<Row>,
}

impl InitialCopy {
    pub(super) fn new(batch_size: u32) -> Self {
        Self {
            batch_size,
            lookup_size: AdaptiveBatchSize::new(),
            can_sort_all_rows: true,
            scan: Scan::default(),
        }
    }

    /// Records that an event of the row `id` was delivered.
    pub(super) fn record_change(&mut self, id: &Id) {
        if self.scan.serves_next_batch() {
            self.scan.changed_ids.insert(hash_id(id));
        }
    }

    /// Discards the scan, so that the next batch starts from the position that it is given.
    pub(super) fn reset(&mut self) {
        self.scan = Scan::default();
    }

    /// Reads the rows that follow `position`, which is that of the previous batch's last row. If this fails, or
    /// the batch is not delivered whole, the caller must [`reset`](Self::reset) the copy.
    pub(super) async fn read_batch(
        &mut self,
        reader: &CollectionReader<'static>,
        selection: &Selection,
        position: Option<&KeyTuple>,
    ) -> Result<CopyBatch> {
        let catalog = reader.get_catalog().await?;
        loop {
            if !self.scan.serves_next_batch() {
                let mode = self.choose_mode(selection, &catalog)?;
                self.scan = Scan::start(reader, selection, position, mode, self.batch_size);
            }
            match self.scan.fill_buffer(self.batch_size).await {
                Ok(()) => break,
                Err(error) if error.code() == Some(code::SORT_MEMORY_EXCEEDED) && self.can_sort_all_rows => {
                    self.can_sort_all_rows = false;
                    self.reset();
                }
                Err(error) => return Err(error),
            }
        }
        let rows = self.take_rows(reader, selection).await?;
        if self.scan.mode == ScanMode::OpenCursor {
            // A read with no limit leaves this check out, but a checkpoint may resume past any row.
            let is_collated = catalog.is_collated(&selection.spec);
            for row in &rows {
                row.scanned.check_keys(&selection.spec, is_collated)?;
            }
        }
        if let (Some(last), Some(next)) = (rows.last(), self.scan.buffered_rows.front()) {
            uniqueness::check_boundary(reader, selection, &last.scanned, next).await?;
        }
        Ok(CopyBatch { rows, is_last: self.scan.buffered_rows.is_empty() })
    }

    fn choose_mode(&self, selection: &Selection, catalog: &CollectionInfo) -> Result<ScanMode> {
        let indexed_part = index_use::remove_residual(selection, catalog)?;
        let is_indexed = index_use::is_one_range(indexed_part.as_ref().unwrap_or(selection), catalog);
        Ok(if is_indexed || !self.can_sort_all_rows {
            ScanMode::SingleBatch
        } else if catalog.server.pins_connections {
            ScanMode::KeyWindow
        } else {
            ScanMode::OpenCursor
        })
    }

    /// Removes a batch from the buffer, and looks up those of its rows that may be stale.
    async fn take_rows(
        &mut self,
        reader: &CollectionReader<'static>,
        selection: &Selection,
    ) -> Result<Vec<CopiedRow>> {
        let mut row_count = self.scan.count_batch_rows(self.batch_size);
        let candidates = self.scan.buffered_rows.range(..row_count).enumerate();
        let mut stale_rows: Vec<_> =
            candidates.filter_map(|(index, row)| Some((index, self.scan.get_id_if_stale(row)?))).collect();
        let ids: Vec<_> = stale_rows.iter().map(|(_, id)| &id.0).collect();
        let found = find_matching(reader, selection, &ids, &mut self.lookup_size).await?;
        // One lookup bounds the bytes, so the batch ends before the first row that it left out.
        if let Some((index, _)) = stale_rows.get(found.id_count) {
            row_count = *index;
            stale_rows.truncate(found.id_count);
        }
        let mut current_rows = HashMap::new();
        for row in found.rows {
            current_rows.insert(row.id()?, row);
        }
        let scanned_rows = self.scan.buffered_rows.drain(..row_count);
        let mut rows: Vec<_> =
            scanned_rows.map(|row| CopiedRow { current: Some(row.clone()), scanned: row }).collect();
        for (index, id) in stale_rows {
            rows[index].current = current_rows.get(&id).cloned();
        }
        Ok(rows)
    }
}

impl Scan {
    /// Sends no command yet.
    fn start(
        reader: &CollectionReader<'static>,
        selection: &Selection,
        position: Option<&KeyTuple>,
        mode: ScanMode,
        batch_size: u32,
    ) -> Self {
        let range =
            KeyRange::unbounded(Direction::Forward).with_start(position.cloned().map(KeyBound::excluding));
        let limits = match mode {
            ScanMode::SingleBatch => ScanLimits::first(batch_size + 1),
            ScanMode::OpenCursor => ScanLimits { batch_size: Some(batch_size + 1), ..ScanLimits::default() },
            ScanMode::KeyWindow => ScanLimits::first(KEY_WINDOW_ROWS),
        };
        let selection = if mode == ScanMode::KeyWindow { selection.keys_and_id() } else { selection.clone() };
        Self {
            mode,
            read: Some(AdaptiveScan::new(reader.clone(), LogicalScan::new(selection, range), limits)),
            ..Self::default()
        }
    }

    fn serves_next_batch(&self) -> bool {
        self.read.is_some() || self.is_exhausted || self.buffered_rows.len() > 1
    }

    /// Buffers a batch, and one more row that shows whether another batch follows.
    async fn fill_buffer(&mut self, batch_size: u32) -> Result<()> {
        let Some(read) = &mut self.read else { return Ok(()) };
        let mut byte_count: usize = self.buffered_rows.iter().map(Row::len).sum();
        loop {
            let row_count = self.buffered_rows.len();
            let is_full = row_count > batch_size as usize || byte_count >= MAX_BATCH_BYTES / 2;
            // In the other modes one reply bounds the bytes, and a second command may sort again.
            if row_count > 1 && (is_full || self.mode != ScanMode::OpenCursor) {
                break;
            }
            let Some(rows) = read.next_rows().await? else { break };
            byte_count += rows.iter().map(Row::len).sum::<usize>();
            self.buffered_rows.extend(rows);
        }
        let is_at_limit = match self.mode {
            ScanMode::SingleBatch => self.buffered_rows.len() > batch_size as usize,
            ScanMode::OpenCursor => false,
            ScanMode::KeyWindow => self.buffered_rows.len() >= KEY_WINDOW_ROWS as usize,
        };
        self.is_exhausted = read.is_finished() && !is_at_limit;
        if self.is_exhausted || self.mode != ScanMode::OpenCursor {
            self.read = None;
        }
        Ok(())
    }

    /// How many of the buffered rows belong in the next batch.
    fn count_batch_rows(&self, batch_size: u32) -> usize {
        let available_count = self.buffered_rows.len() - usize::from(!self.is_exhausted);
        let mut byte_count = 0;
        for (index, row) in self.buffered_rows.iter().enumerate() {
            byte_count += row.len();
            if index == available_count.min(batch_size as usize) || index > 0 && byte_count > MAX_BATCH_BYTES
            {
                return index;
            }
        }
        available_count
    }

    /// The `_id` of `row`, if the row must be looked up. An unreadable `_id` is reported when the row is decoded.
    fn get_id_if_stale(&self, row: &Row) -> Option<Id> {
        if self.mode == ScanMode::KeyWindow {
            return row.id().ok();
        }
        if self.changed_ids.is_empty() {
            return None;
        }
        row.id().ok().filter(|id| self.changed_ids.contains(&hash_id(id)))
    }
}

fn hash_id(id: &Id) -> u64 {
    ordering::hash([&id.0], false) % ID_HASH_COUNT
}
