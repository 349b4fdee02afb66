//! Saves a new pager a round trip.
//!
//! A plan needs the catalog, which a new pager has not loaded. But the collection usually has the order's generated index.
//! So the command for that case is sent concurrently with the listing, and its reply is used if the real plan has the same
//! command.

use std::sync::Arc;

use futures_util::future::join;
use mongodb::bson::Document;

use crate::catalog::CollectionInfo;
use crate::driver::CollectionReader;
use crate::driver::replies::Replies;
use crate::driver::row::Row;
use crate::error::Result;
use crate::planner::command::Command;
use crate::planner::logical::LogicalScan;
use crate::planner::{self, PlannerOptions, index_use};
use crate::query::limits::ScanLimits;

pub(super) struct SpeculativeReply {
    command: Document,
    rows: Result<Vec<Row>>,
}

impl SpeculativeReply {
    pub(super) fn get_replies(&self, command: &Command) -> Option<Result<Replies<'static>>> {
        let is_same = command.to_document("").is_ok_and(|command| command == self.command);
        is_same.then(|| self.rows.clone().map(Replies::from_rows))
    }
}

pub(super) async fn load_catalog(
    reader: &CollectionReader<'_>,
    scan: &LogicalScan,
    limits: ScanLimits,
    options: PlannerOptions,
) -> Result<(Arc<CollectionInfo>, Option<Box<SpeculativeReply>>)> {
    let speculate = async {
        if !reader.sender.allows_concurrency() || reader.sender.is_batched() {
            return None;
        }
        let command = predict_command(scan, limits, options)?;
        let document = command.to_document("").ok()?;
        let rows = match reader.send(command).await {
            // An open cursor may pin a connection that the listing needs.
            Ok(replies) if replies.has_open_cursor() => return None,
            Ok(mut replies) => replies.rows().await.map(Option::unwrap_or_default),
            Err(error) => Err(error),
        };
        Some(Box::new(SpeculativeReply { command: document, rows }))
    };
    let (reply, catalog) = join(speculate, reader.get_catalog()).await;
    Ok((catalog?, reply))
}

/// Only a command that is cheap on any collection: it hints an index that answers its whole filter, so it either reads one
/// page or is rejected.
fn predict_command(scan: &LogicalScan, limits: ScanLimits, options: PlannerOptions) -> Option<Command> {
    let spec = &scan.selection.spec;
    if !spec.is_derived || limits.limit.is_none() || limits.skip > 0 || limits.is_count() {
        return None;
    }
    let catalog = CollectionInfo::expected_for(spec);
    let plan = planner::plan(scan, limits, &catalog, options).ok()?;
    let server_scan = plan.find_server_scan()?;
    let is_cheap = server_scan.index.is_some() && index_use::is_one_range(&scan.selection, &catalog);
    is_cheap.then(|| server_scan.command.clone())
}
