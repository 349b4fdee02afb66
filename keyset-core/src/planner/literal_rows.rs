//! Commands that contain their input rows as literals, for the server to filter, sort or join.

use std::sync::Arc;

use mongodb::bson::{Document, doc};
use mongodb::options::AggregateOptions;

use super::command::{Command, MAX_BATCH_SIZE};
use crate::key::tuple::KeyTuple;
use crate::order::key::SortKey;
use crate::order::spec::{self, Direction, OrderSpec};

/// The field that holds the result of [`write_key_sort`].
pub(crate) const INDEXES: &str = "indexes";

/// Runs `stages` on `rows`.
pub(super) fn write_database_pipeline(
    rows: Vec<Document>,
    stages: impl IntoIterator<Item = Document>,
    collation: Option<&Document>,
) -> Command {
    let options =
        AggregateOptions::builder().collation(collation.map(spec::collation)).batch_size(MAX_BATCH_SIZE);
    let stages = std::iter::once(doc! { "$documents": { "$literal": rows } }).chain(stages);
    Command::DatabaseAggregate(stages.collect(), options.build())
}

/// Runs `stages` on `rows` in a command on a collection, and reads none of that collection's rows.
pub(super) fn write_collection_pipeline(
    rows: Vec<Document>,
    stages: impl IntoIterator<Item = Document>,
    collation: Option<&Document>,
) -> Command {
    // With no collation named, the collection's own would apply.
    let collation = spec::collation(collation.unwrap_or(&Document::new()));
    let options = AggregateOptions::builder().collation(collation).batch_size(MAX_BATCH_SIZE);
    let source = replace_rows_with(doc! { "rows": { "$literal": rows } });
    let unwound = [doc! { "$unwind": "$rows" }, doc! { "$replaceWith": "$rows" }];
    Command::Aggregate(source.into_iter().chain(unwound).chain(stages).collect(), options.build())
}

/// Stages that output one document, the result of `expression`, whatever rows the collection has.
pub(super) fn replace_rows_with(expression: Document) -> [Document; 3] {
    [
        doc! { "$match": { "_id": { "$in": [] } } },
        // `$facet` outputs one document for an empty input.
        doc! { "$facet": { "rows": [{ "$limit": 1 }] } },
        doc! { "$replaceWith": expression },
    ]
}

/// Sorts `positions`. The reply has one row for each group of equal positions, with their indexes.
pub(crate) fn write_key_sort(
    spec: &Arc<OrderSpec>,
    direction: Direction,
    positions: &[KeyTuple],
    collation: Option<&Document>,
) -> Command {
    let rename_key =
        |(index, key): (usize, &SortKey)| SortKey { path: format!("key{index}").into(), ..key.clone() };
    let keys: Vec<_> = spec.keys.iter().enumerate().map(rename_key).collect();
    let row = |(position, index): (&KeyTuple, i32)| {
        let values = keys.iter().map(|key| key.path.to_string()).zip(position.values().iter().cloned());
        doc! { "keys": values.collect::<Document>(), "index": index }
    };
    let rows = positions.iter().zip(0..).map(row).collect();
    let grouped = [
        doc! { "$group": { "_id": "$keys", INDEXES: { "$push": "$index" } } },
        doc! { "$replaceWith": { "$mergeObjects": ["$_id", { INDEXES: format!("${INDEXES}") }] } },
    ];
    let sorted = super::sort::write_stages(&spec.sub_order(None, keys), direction, []);
    let stages = grouped.into_iter().chain(sorted).chain([doc! { "$project": { INDEXES: 1 } }]);
    write_database_pipeline(rows, stages, collation)
}
