//! Records the commands of one query, for `explain`.

use std::sync::{Arc, Mutex};

use mongodb::bson::Document;

use super::CollectionHandle;
use super::task::lock;

/// Clones share one recording.
#[derive(Clone, Default)]
pub(crate) struct CommandRecorder(Arc<Mutex<Recording>>);

#[derive(Default)]
pub(crate) struct Recording {
    /// The commands that the server has accepted, in order, each with its collection.
    pub(crate) commands: Vec<(Arc<CollectionHandle>, Document)>,
    /// The plan of each scan and the reason for each new plan, in order.
    pub(crate) plans: String,
    /// The client has sorted rows, which no plan of the server's shows.
    pub(crate) has_client_sort: bool,
}

impl CommandRecorder {
    pub(super) fn record_command(&self, source: Arc<CollectionHandle>, command: Document) {
        lock(&self.0).commands.push((source, command));
    }

    pub(crate) fn record_plan(&self, lines: &str) {
        lock(&self.0).plans.push_str(lines);
    }

    pub(crate) fn record_client_sort(&self) {
        lock(&self.0).has_client_sort = true;
    }

    pub(crate) fn take_recording(&self) -> Recording {
        std::mem::take(&mut lock(&self.0))
    }
}
