//! Combines several commands on one collection into one aggregation. Each result row has the index of its command.

use std::collections::BTreeMap;

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{AggregateOptions, FindOptions};

use super::command::{Command, MAX_BATCH_SIZE};
use super::workarounds;
use crate::bson::codec;
use crate::bson::ordering::is_plain;
use crate::error::Result;
use crate::filter::predicate::{Predicate, all_of, get_predicates};

/// The field of a row of the reply that holds the index of its command.
pub(crate) const COMMAND: &str = "command";

/// The field that holds the row itself.
pub(crate) const ROW: &str = "row";

/// The maximum number of pipelines in one union. Some servers accept at most 200 stages, and each row passes through
/// all the stages after its own.
const FAN_OUT: usize = 64;

/// Commands can be combined only if their keys are equal.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchKey {
    has_literal_rows: bool,
    collation: String,
}

/// `None` if `command` cannot be a subpipeline.
pub(crate) fn get_batch_key(command: &Command) -> Option<BatchKey> {
    let (Command::Find(_, FindOptions { hint, collation, .. })
    | Command::Aggregate(_, AggregateOptions { hint, collation, .. })
    | Command::DatabaseAggregate(_, AggregateOptions { hint, collation, .. })) = command;
    let has_literal_rows = matches!(command, Command::DatabaseAggregate(..));
    let collation = format!("{collation:?}");
    // A subpipeline cannot have a hint.
    ((has_literal_rows || command.can_convert_to_pipeline()) && hint.is_none())
        .then_some(BatchKey { has_literal_rows, collation })
}

/// One command that returns the rows of all `commands`, which have equal [`BatchKey`]s. Each reads the rows that have
/// one value of `field`.
pub(crate) fn combine_commands(
    collection: &str,
    field: &str,
    commands: impl Iterator<Item = Command>,
) -> Result<Command> {
    let mut options = AggregateOptions::default();
    let mut pipelines = Vec::new();
    let mut has_literal_rows = false;
    // Commands that differ only in that value share a `$lookup`, which the server parses once.
    let mut look_up_groups = BTreeMap::<_, (Vec<Document>, Vec<Document>)>::new();
    for (command, index) in commands.zip(0_i32..) {
        has_literal_rows = matches!(command, Command::DatabaseAggregate(..));
        let (mut stages, command_options) = command.into_pipeline();
        options = command_options;
        if let Some(value) = take_equality_value(&mut stages, field) {
            let bytes = codec::encode(&BTreeMap::from([("", &stages)]))?.into_bytes();
            let (_, parents) = look_up_groups.entry(bytes).or_insert((stages, Vec::new()));
            parents.push(doc! { COMMAND: index, ROW: value });
        } else {
            stages.push(doc! { "$replaceWith": { COMMAND: index, ROW: "$$ROOT" } });
            pipelines.push(stages);
        }
    }
    pipelines.extend(look_up_groups.into_values().map(|(stages, parents)| {
        vec![
            // Unlike `$documents`, a scan of the collection inherits its default collation.
            doc! { "$limit": 1 },
            doc! { "$replaceWith": { "parents": { "$literal": parents } } },
            doc! { "$unwind": "$parents" },
            doc! { "$replaceWith": "$parents" },
            doc! { "$lookup": { "from": collection, "localField": ROW, "foreignField": field, "pipeline": stages, "as": ROW } },
            doc! { "$unwind": format!("${ROW}") },
        ]
    }));
    while pipelines.len() > 1 {
        let mut rest = pipelines.into_iter();
        let next_union = || {
            let mut stages = rest.next()?;
            let write_union_stage = |pipeline: Vec<Document>| {
                let mut union = doc! { "pipeline": pipeline };
                if !has_literal_rows {
                    union.insert("coll", collection);
                }
                doc! { "$unionWith": union }
            };
            stages.extend(rest.by_ref().take(FAN_OUT - 1).map(write_union_stage));
            Some(stages)
        };
        pipelines = std::iter::from_fn(next_union).collect();
    }
    options.batch_size = Some(MAX_BATCH_SIZE);
    let stages = pipelines.pop().unwrap_or_default();
    Ok(if has_literal_rows {
        Command::DatabaseAggregate(stages, options)
    } else {
        Command::Aggregate(stages, options)
    })
}

/// Removes an equality on `field` from the first of `stages` and returns its value, if a `$lookup` can replace it.
fn take_equality_value(stages: &mut Vec<Document>, field: &str) -> Option<Bson> {
    let filter = stages.first_mut()?.get_document_mut("$match").ok()?;
    let mut rest = get_predicates(filter);
    let index = rest.iter().rposition(|predicate| predicate.name == field)?;
    let [value] = rest.remove(index).allowed_values()? else { return None };
    if !is_plain(value) || rest.iter().copied().any(workarounds::needs_collection) {
        return None;
    }
    let value = value.clone();
    *filter = all_of(rest.into_iter().map(Predicate::to_filter));
    // The server would parse even an empty stage once for each parent.
    if filter.is_empty() {
        stages.remove(0);
    }
    Some(value)
}
