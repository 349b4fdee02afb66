//! Plans the stages of `then`: in the page's command where possible, and otherwise in a separate command.

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{AggregateOptions, Hint};

use super::aggregation::{remove_find_only_predicates, write_pipeline, write_range_filter};
use super::command::{Command, MAX_BATCH_SIZE};
use super::resolved::{ResolvedSelection, get_rewriter};
use super::{comparison, index_match, literal_rows, sort, workarounds};
use crate::catalog::{CollectionInfo, CollectionKind};
use crate::error::Result;
use crate::filter::predicate::{all_of, get_predicates};
use crate::filter::stages;
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::order::key::SortKey;
use crate::order::spec::Direction;
use crate::query::selection::{Join, Selection};

/// The field of a [`Join::Facet`]'s one reply that holds the keys and `_id` of each row.
pub(crate) const KEYS_FIELD: &str = "keys";

/// The field that holds the output of its stages.
pub(crate) const ITEMS_FIELD: &str = "items";

/// The join that runs `stages` in the page's command, if one can. The page has `limit` rows, read in `scan_direction`.
pub(crate) fn plan_combined_join(
    selection: &Selection,
    stages: &[Document],
    scan_direction: Direction,
    limit: u32,
    catalog: &CollectionInfo,
) -> Option<Join> {
    if get_predicates(&selection.filter).into_iter().any(workarounds::is_for_find_only) {
        return None;
    }
    // A command has one collation, and the order's must not reach a stage that compares text.
    let mut stages = match get_rewriter(selection, catalog) {
        Some(rewriter) => rewriter.rewrite_stages(stages).ok()?,
        None => stages.to_vec(),
    };
    stages.extend(write_projection_stage(selection));
    let preserved_paths: Vec<_> = selection.spec.paths().chain(["_id"]).collect();
    if stages.iter().all(|stage| stages::preserves_rows_and_paths(stage, &preserved_paths)) {
        return Some(Join::Inline(stages));
    }
    if scan_direction != selection.display_direction {
        stages.splice(..0, sort::write_stages(&selection.spec, selection.display_direction, []));
    }
    let can_be_facet = !stages.iter().any(|stage| stage.contains_key("$facet"));
    can_be_facet.then_some(Join::Facet { stages, skip: 0, limit })
}

/// `command`, which reads rows of `selection`, with the selection's join if it has one.
pub(super) fn append_stages(command: Command, selection: &Selection) -> Command {
    let Some(join) = selection.join.as_deref() else { return command };
    let (mut pipeline, mut options) = command.into_pipeline();
    match join {
        Join::Inline(stages) => pipeline.extend_from_slice(stages),
        Join::Facet { stages, skip, limit } => {
            let keys = Selection { spec: selection.spec.declared().clone().into(), ..selection.clone() }
                .keys_and_id();
            let items = [&[doc! { "$skip": skip }, doc! { "$limit": limit }], &stages[..]].concat();
            pipeline.push(
                doc! { "$facet": { KEYS_FIELD: [{ "$project": keys.projection() }], ITEMS_FIELD: items } },
            );
        }
    }
    options.batch_size = Some(MAX_BATCH_SIZE);
    Command::Aggregate(pipeline, options)
}

/// The `$project` stage of `selection`. It keeps `_id`, which identifies an item's source row.
fn write_projection_stage(selection: &Selection) -> Option<Document> {
    selection.projection.as_ref()?;
    let mut projected = selection.clone();
    projected.keep_id();
    projected.projection().map(|projection| doc! { "$project": projection })
}

/// Runs `stages` on `rows`, which come from several collections. `collation` is the one that they were read under.
pub(crate) fn write_literal_join(
    selection: &Selection,
    rows: Vec<Document>,
    stages: &[Document],
    collation: Option<&Document>,
    catalog: &CollectionInfo,
) -> Command {
    let collation =
        if get_rewriter(selection, catalog).is_some() { catalog.collation.as_ref() } else { collation };
    let stages = stages.iter().cloned().chain(write_projection_stage(selection));
    if catalog.server.looks_up_from_own_rows() || catalog.kind != CollectionKind::Collection {
        literal_rows::write_database_pipeline(rows, stages, collation)
    } else {
        literal_rows::write_collection_pipeline(rows, stages, collation)
    }
}

/// Reads a page's rows again by their `positions`, and by `ids` if every row has one, and runs `stages` on them.
pub(crate) fn write_separate_join(
    selection: &Selection,
    positions: &[KeyTuple],
    ids: Option<&[Bson]>,
    stages: &[Document],
    may_hint: bool,
    catalog: &CollectionInfo,
) -> Result<Command> {
    let spec = &*selection.spec;
    let direction = selection.display_direction;
    let projection = write_projection_stage(selection);
    let rewriter = get_rewriter(selection, catalog);
    let id_filter = ids.map_or_default(|ids| doc! { "_id": { "$in": ids } });
    // The rows are chosen already. The filter is tested again in case one has changed since.
    let mut selection = remove_find_only_predicates(selection);
    let can_use_id_index = !id_filter.is_empty()
        && catalog.kind == CollectionKind::Collection
        // A clustered collection is scanned from the lowest id of a list to the highest.
        && !catalog.is_clustered()
        && index_match::can_choose_index(&selection, &get_predicates(&selection.filter));
    let id_hint = (may_hint && can_use_id_index).then(|| Hint::Keys(doc! { "_id": 1 }));

    if rewriter.is_some()
        && selection.pipeline.is_empty()
        && let Some(ids) = ids
    {
        // The positions choose the rows and give their order, so the command needs no collation, and a
        // `$lookup` matches exactly.
        // Under the collection's default collation, two positions may differ only in their ids.
        let row_keys: Vec<_> =
            spec.keys.iter().chain([&SortKey::native("_id", false)]).map(comparison::get_value).collect();
        let page_keys = positions
            .iter()
            .zip(ids)
            .map(|(position, id)| [position.values(), std::slice::from_ref(id)].concat());
        let page_keys: Vec<_> = page_keys.collect();
        let page = [
            doc! { "$match": all_of([id_filter, selection.filter.clone()]) },
            doc! { "$set": { "_keyset_place": { "$indexOfArray": [{ "$literal": page_keys }, row_keys] } } },
            doc! { "$match": { "_keyset_place": { "$gte": 0 } } },
            doc! { "$sort": { "_keyset_place": 1 } },
            doc! { "$unset": "_keyset_place" },
        ];
        let options = AggregateOptions::builder().hint(id_hint);
        let pipeline = page.into_iter().chain(stages.to_vec()).chain(projection);
        return Ok(Command::Aggregate(pipeline.collect(), options.build()));
    }

    // An `_id` is unique only within one shard, and only under the collation of its index.
    let range_filter = if can_use_id_index && !catalog.server.sharded && !catalog.is_collated(spec) {
        selection.hint = id_hint;
        Document::new()
    } else {
        let first = positions.first().cloned().map(KeyBound::including);
        let last = positions.last().cloned().map(KeyBound::including);
        let range = KeyRange::unbounded(direction).with_start(first).with_end(last);
        write_range_filter(&selection, &range, catalog)
    };
    let page = std::iter::once(doc! { "$match": all_of([id_filter, range_filter]) })
        .chain(sort::write_stages(spec, direction, []));
    let stages = rewriter.map_or_else(|| Ok(stages.to_vec()), |rewriter| rewriter.rewrite_stages(stages))?;
    let extra_stages = page.into_iter().chain(stages).chain(projection);
    let (stages, options) =
        write_pipeline(&selection, &ResolvedSelection::new(&selection, catalog)?, extra_stages)?;
    Ok(Command::Aggregate(stages, options))
}
