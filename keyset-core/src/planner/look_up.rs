//! Plans look-ups by `_id`, and filter tests on rows that the client already has.

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::FindOptions;

use super::command::{Command, MAX_BATCH_SIZE};
use super::resolved::ResolvedSelection;
use super::{literal_rows, workarounds};
use crate::bson::ordering::contains_text;
use crate::catalog::CollectionInfo;
use crate::error::Result;
use crate::filter::predicate::{Predicate, all_of, get_predicates};
use crate::query::selection::{self, Selection};

/// A command that reads rows by `_id` for a selection.
pub(crate) enum LookUp {
    Filtered(Command),
    /// It returns whole rows, and the caller must test the filter.
    Unfiltered(Command),
}

/// The index on `_id` has the collection's collation, and cannot find text under another. So the order's
/// collation is sent only if the filter needs it, and then only if the ids hold no text.
pub(crate) fn plan_look_up(selection: &Selection, ids: &[&Bson], catalog: &CollectionInfo) -> Result<LookUp> {
    let filter = get_predicates(&selection.filter);
    let needs_order_collation =
        |predicate: &Predicate| selection.collate_filter && contains_text(predicate.operand);
    let mut options = build_find_options(selection.projection.as_deref());
    let filter = if !catalog.is_overridden_by(&selection.spec) || !filter.iter().any(needs_order_collation) {
        selection.filter.clone()
    } else if ids.iter().copied().any(contains_text) && can_test_filter(selection) {
        return Ok(LookUp::Unfiltered(write_find_by_id(ids, None)));
    } else {
        options.collation = selection.spec.collation();
        ResolvedSelection::new(selection, catalog)?.to_filter()
    };
    Ok(LookUp::Filtered(Command::Find(all_of([doc! { "_id": { "$in": ids } }, filter]), options)))
}

/// Selects the row that has `id` after the pipeline. A stage may have computed that `_id`, so no index has it.
pub(crate) fn select_id_after_stages(selection: &Selection, id: &Bson) -> Selection {
    let mut row = selection.clone();
    row.pipeline.push(doc! { "$match": { "_id": { "$eq": id } } });
    row
}

/// Reads the rows `ids`, or only their `paths`.
pub(crate) fn write_find_by_id(ids: &[&Bson], paths: Option<&[String]>) -> Command {
    Command::Find(doc! { "_id": { "$in": ids } }, build_find_options(paths))
}

fn build_find_options(paths: Option<&[String]>) -> FindOptions {
    FindOptions::builder().projection(paths.map(selection::projection)).batch_size(MAX_BATCH_SIZE).build()
}

/// Whether the filter can be tested on rows that are not in the collection.
pub(crate) fn can_test_filter(selection: &Selection) -> bool {
    !get_predicates(&selection.filter).into_iter().any(workarounds::needs_collection)
}

/// A command that returns those of `rows` that match the filter, in order.
pub(crate) fn write_filter_test(
    selection: &Selection,
    rows: Vec<Document>,
    catalog: &CollectionInfo,
) -> Result<Command> {
    let filter = ResolvedSelection::new(selection, catalog)?.to_filter();
    let collation = catalog.collation_of(&selection.spec);
    Ok(literal_rows::write_database_pipeline(rows, [doc! { "$match": filter }], collation))
}
