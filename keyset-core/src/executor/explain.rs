//! Asks the server what a query's commands cost.

use mongodb::bson::{Bson, Document, doc};

use crate::driver::CommandSender;
use crate::driver::metadata::{self, Target};
use crate::driver::recorder::CommandRecorder;
use crate::error::Result;

/// What the server did to answer a page, over all the reads that it took.
/// [`PageQuery::explain`](crate::PageQuery::explain) returns it.
///
/// ```
/// # keyset_core::__example!(run |sales, cursor| {
/// let cost = sales.page().after(cursor).limit(4).explain().await?;
/// assert!(cost.keys_examined <= 6 && !cost.sorted_in_memory);
/// assert_eq!(cost.commands.len(), 1);
/// assert!(cost.plan.contains("ServerScan (seek)"), "{}", cost.plan);
/// # });
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Explain {
    /// The name of the index that `command` read, or `None` for a collection scan.
    pub index: Option<String>,
    /// Index entries read.
    pub keys_examined: u64,
    /// Documents read.
    pub docs_examined: u64,
    /// Some rows were sorted after they were found, by the server or by the pager: no index held them in order.
    pub sorted_in_memory: bool,
    /// The first `find` or `aggregate`, which reads the page's rows.
    pub command: Document,
    /// Every `find` and `aggregate`: those for `previous`, a total, a lookahead and a join too.
    pub commands: Vec<Document>,
    /// The plan tree of each scan, in the order that they were planned, and the reason for each new plan. It shows key
    /// values. The text is for people, and may change in any release.
    pub plan: String,
}

/// Has the server run each command that `sender` has recorded again, and adds up what it reports.
pub(crate) async fn explain_recorded(sender: &CommandSender<'_>) -> Result<Explain> {
    let recording = sender.recorder.as_ref().map_or_default(CommandRecorder::take_recording);
    let mut explain =
        Explain { sorted_in_memory: recording.has_client_sort, plan: recording.plans, ..Explain::default() };
    let mut first_index = None;
    for (handle, command) in recording.commands {
        let request = doc! { "explain": &command, "verbosity": "executionStats" };
        let reply = async move { metadata::run_command(&handle.collection, Target::Reader, request).await };
        explain.add_statistics(&sender.deadline.run(reply).await?);
        first_index.get_or_insert_with(|| explain.index.clone());
        explain.commands.push(command);
    }
    let command = explain.commands.first().cloned().unwrap_or_default();
    Ok(Explain { index: first_index.flatten(), command, ..explain })
}

impl Explain {
    /// The reply's shape differs by version, by command and through `mongos`, but its names do not.
    fn add_statistics(&mut self, reply: &Document) {
        let count =
            |value: &Bson| value.as_i64().or(value.as_i32().map(i64::from)).unwrap_or(0).unsigned_abs();
        for (name, value) in reply {
            match (name.as_str(), value) {
                ("totalKeysExamined", _) => self.keys_examined += count(value),
                ("totalDocsExamined", _) => self.docs_examined += count(value),
                ("indexName", Bson::String(index)) => _ = self.index.get_or_insert_with(|| index.clone()),
                ("stage", Bson::String(stage)) => self.sorted_in_memory |= stage == "SORT",
                ("$sort", _) => self.sorted_in_memory = true,
                (
                    "rejectedPlans" | "executionStages" | "command" | "parsedQuery" | "filter"
                    | "splitPipeline",
                    _,
                ) => {}
                (_, Bson::Document(inner)) => self.add_statistics(inner),
                (_, Bson::Array(items)) => {
                    items.iter().filter_map(Bson::as_document).for_each(|inner| self.add_statistics(inner));
                }
                _ => {}
            }
        }
    }
}
