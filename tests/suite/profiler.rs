//! Counts the keys and documents that the server examines, over every command of an operation.

use std::fmt::{self, Display};

use crate::common::*;

/// What the server examined for one operation.
#[derive(Clone, Debug, Default)]
pub struct ProfiledCost {
    /// The greater of the total `keysExamined` and the total `docsExamined`.
    pub examined_count: i32,
    /// The `planSummary` of each command, oldest first.
    pub plans: Vec<String>,
}

impl Display for ProfiledCost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plans: Vec<_> = self.plans.iter().map(|plan| format!("{plan:.70}")).collect();
        plans.dedup();
        let (examined_count, command_count) = (self.examined_count, self.plans.len());
        write!(formatter, "{examined_count} in {command_count} commands by {:.220}", plans.join(" + "))
    }
}

/// The server's profiler for one collection. Nothing else may read the collection during a measurement.
pub struct Profiler {
    db: Database,
    collection_name: String,
}

impl Profiler {
    /// Enables the profiler on the database of `collection`.
    pub async fn start<T: Send + Sync>(collection: &Collection<T>) -> Self {
        let db = collection.client().database(&collection.namespace().db);
        // The default size of 1 MB does not hold every command of a scan in small batches.
        if db.list_collection_names().filter(doc! { "name": "system.profile" }).await.unwrap().is_empty() {
            db.create_collection("system.profile").capped(true).size(32 << 20).await.unwrap();
            db.run_command(doc! { "profile": 2 }).await.unwrap();
        }
        Self { db, collection_name: collection.name().to_owned() }
    }

    /// Runs `operation` with an empty plan cache. Change streams read the oplog, and are not counted.
    pub async fn measure_cost<T>(&self, operation: impl IntoFuture<Output = T>) -> (T, ProfiledCost) {
        // The profile entry of this command marks the start of the measurement.
        let marker = ObjectId::new();
        let clear_plan_cache = doc! { "planCacheClear": &self.collection_name, "comment": marker };
        self.db.run_command(clear_plan_cache).await.unwrap();
        let output = operation.await;

        let is_read = doc! {
            "ns": format!("{}.{}", self.db.name(), self.collection_name),
            "keysExamined": { "$exists": true },
            "command.pipeline.$changeStream": { "$exists": false },
            "originatingCommand.pipeline.$changeStream": { "$exists": false },
        };
        let mut entries = self
            .db
            .collection::<Document>("system.profile")
            .find(doc! { "$or": [is_read, { "command.comment": marker }] })
            .sort(doc! { "$natural": -1 })
            .projection(doc! { "keysExamined": 1, "docsExamined": 1, "planSummary": 1 })
            .batch_size(8)
            .await
            .unwrap();
        let mut key_count = 0;
        let mut document_count = 0;
        let mut plans = Vec::new();
        loop {
            let entry =
                entries.try_next().await.unwrap().expect("the start marker is not in `system.profile`");
            // Of the selected entries, only the marker has no `keysExamined`.
            if !entry.contains_key("keysExamined") {
                break;
            }
            key_count += entry.get_i32("keysExamined").unwrap();
            document_count += entry.get_i32("docsExamined").unwrap();
            plans.insert(0, entry.get_str("planSummary").unwrap_or("no plan").to_owned());
        }
        assert!(!plans.is_empty(), "the profiler recorded no read of `{}`", self.collection_name);
        (output, ProfiledCost { examined_count: key_count.max(document_count), plans })
    }
}
