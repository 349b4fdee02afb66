//! Validates a scan's settings, and then opens or splits the scan.

use futures_util::future::try_join_all;

use super::origin::SavedOrigins;
use super::part::{Part, PartClaims, PartSource};
use super::range_reader::RangeReader;
use super::union::UnionScan;
use super::{prefetch, split};
use crate::driver::{CollectionSet, CommandSender};
use crate::error::Result;
use crate::executor::Executor;
use crate::executor::background::{self, Batches};
use crate::key::range::{KeyBound, KeyRange};
use crate::planner::logical::LogicalScan;
use crate::query::{Query, check_batch_size, check_range};
use crate::token::binding::{Holder, Snapshot};
use crate::token::cursor::Token;
use crate::token::envelope::Kind;

const MAX_PARTS: u32 = 1_024;

pub(crate) struct ScanRequest {
    pub(crate) query: Query,
    pub(crate) settings: Settings,
    pub(crate) collections: CollectionSet,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) after: Vec<Token>,
    pub(crate) part: Option<PartClaims>,
    pub(crate) batch_size: u32,
}

struct ValidatedScan {
    executor: Executor<'static>,
    range: KeyRange,
    saved: SavedOrigins,
}

impl ScanRequest {
    pub(crate) async fn split<O>(mut self, parts: u32) -> Result<Vec<Part<O>>> {
        let parts = check_range("parts", parts.into(), 1, MAX_PARTS)?;
        let scope = self.query.binding.scope;
        let ValidatedScan { executor, range, saved } = self.prepare().await?;
        let identities =
            try_join_all(self.collections.iter().map(|reader| reader.look_up_identity())).await?;
        let source = PartSource::Bound { scope, origin: saved.check(&self.collections, identities)? };
        let parts = split::split(&executor, &self.query.selection, range, parts, &source).await?;
        Ok(parts.into_iter().map(Part::new).collect())
    }

    /// Validates the query, its part and its cursors.
    async fn prepare(&mut self) -> Result<ValidatedScan> {
        self.query.check()?;
        check_batch_size(self.settings.batch_size)?;
        let Query { selection, binding, options, .. } = &mut self.query;
        let mut range = KeyRange::unbounded(binding.direction);
        let mut saved = SavedOrigins::default();
        if let Some(part) = self.settings.part.take() {
            part.check_order(&selection.spec)?;
            if part.direction != binding.direction {
                return Err(Kind::Part.of_another_order());
            }
            saved.add_part(&part.source, binding.scope)?;
            binding.add_scope(part.scope().into())?;
            binding.snapshot = part.snapshot_time.map_or(binding.snapshot, Snapshot::At);
            range = range.with_start(part.start).with_end(part.end_inclusive.map(KeyBound::including));
        }
        let cursors = self.settings.after.drain(..).map(|token| binding.admit(token, Holder::Program));
        let cursors = cursors.collect::<Result<Vec<_>>>()?;

        let mut executor = Executor {
            collections: self.collections.clone(),
            sender: CommandSender::new(options.clone(), None),
        };
        executor.enter_snapshot(binding.snapshot).await?;
        for cursor in cursors {
            executor.check_position(selection, &cursor.position).await?;
            range.starts.push(cursor.to_start(binding.direction));
            saved.add_cursor(cursor.origin);
        }
        saved.has_position = range.is_bounded();
        Ok(ValidatedScan { executor, range, saved })
    }

    /// Sends the first command, so that a bad query fails here and not in the stream. The rest is left to a task.
    pub(crate) async fn open(&mut self) -> Result<Batches> {
        let is_part = self.settings.part.is_some();
        let ValidatedScan { mut executor, range, saved } = self.prepare().await?;
        let scan = LogicalScan::new(self.query.selection.clone(), range);
        let batch_size = self.settings.batch_size;
        // Identities come from the primary, so the rows must not come from an older collection of the same name.
        executor.sender.wait_for_replication(&self.collections).await?;
        let is_resumed = saved.is_resumed();
        let readers = executor.run_on_each(&scan.range, |reader, range| {
            Box::pin(RangeReader::open(reader, scan.clone().with_range(range), batch_size, is_resumed))
        });
        let mut readers = readers.await?;
        let identities = readers.iter().map(|reader| reader.identity).collect();
        self.query.binding.origin = Some(saved.check(&self.collections, identities)?);
        self.query.binding.snapshot = executor.fix_snapshot().await?;
        if readers.len() > 1 {
            return Ok(background::spawn(UnionScan::new(executor, scan, batch_size, readers).await?));
        }
        // A new snapshot's session takes one command at a time, and parts are read concurrently already.
        Ok(match readers.remove(0) {
            reader if executor.sender.is_in_user_snapshot() || is_part => background::spawn(reader),
            reader => prefetch::read(reader, executor.get_reader(), scan, batch_size),
        })
    }
}
