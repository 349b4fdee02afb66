//! One collection together with the sender of a query's commands.

use std::sync::Arc;
use std::time::Instant;

use mongodb::bson::Timestamp;

use super::replies::Replies;
use super::row::Row;
use super::{CollectionHandle, CommandSender};
use crate::catalog::CollectionInfo;
use crate::error::Result;
use crate::planner::command::Command;

/// Every method waits no longer than the sender's deadline.
#[derive(Clone)]
pub(crate) struct CollectionReader<'s> {
    pub(crate) collection: Arc<CollectionHandle>,
    pub(crate) sender: CommandSender<'s>,
}

impl<'s> CollectionReader<'s> {
    pub(crate) fn with_sender<'a>(&self, sender: CommandSender<'a>) -> CollectionReader<'a> {
        CollectionReader { collection: self.collection.clone(), sender }
    }

    /// The last catalog. It waits only if none has been loaded.
    pub(crate) async fn get_catalog(&self) -> Result<Arc<CollectionInfo>> {
        match self.collection.catalog.get_cached() {
            Some(catalog) => Ok(catalog),
            None => Box::pin(self.sender.deadline.wait(self.collection.catalog.get())).await,
        }
    }

    pub(crate) async fn get_catalog_listed_after(&self, instant: Instant) -> Result<Arc<CollectionInfo>> {
        Box::pin(self.sender.deadline.wait(self.collection.catalog.get_listed_after(instant))).await
    }

    /// See [`CommandSender::read_majority_after`].
    pub(crate) async fn read_majority_after(&mut self, time: Timestamp) -> Result<()> {
        self.sender.read_majority_after(&self.collection, time).await
    }

    pub(crate) fn send(&self, command: Command) -> impl Future<Output = Result<Replies<'s>>> {
        self.sender.send(&self.collection, command)
    }

    /// Sends `command`, and reads all its replies.
    pub(crate) fn read_all(&self, command: Command) -> impl Future<Output = Result<Vec<Row>>> {
        self.sender.read_all(&self.collection, command)
    }
}
