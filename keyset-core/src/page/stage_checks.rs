//! Rejects the projections and stages that would make a page wrong, or reveal what it must not.

use mongodb::bson::{Bson, Document};

use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::filter::predicate::is_within;
use crate::filter::stages;
use crate::planner::workarounds;
use crate::query::{Query, nondeterminism};

/// `then` is the stages that run after the limit.
pub(super) fn check_all(query: &Query, then: &[Document], collections: &CollectionSet) -> Result<()> {
    let pipeline = &query.selection.pipeline;
    check_projection(query)?;
    check_keys_stay_visible(query, then)?;
    nondeterminism::check_keys(&query.selection)?;
    if collections.is_union() {
        check_row_by_row(pipeline)?;
    }
    if !query.selection.pinned.is_empty() {
        pipeline.iter().chain(then).try_for_each(|stage| check_within_pin(stage, collections))?;
    }
    Ok(())
}

/// The keys that a token would reveal. A sealed token reveals none, and `_id` is never hidden.
fn get_revealed_keys(query: &Query) -> impl Iterator<Item = &str> {
    let is_plain = query.binding.secret.is_none();
    query.selection.spec.paths().filter(move |key| is_plain && *key != "_id")
}

/// Fails if a plain token would show a key that the projection hides.
pub(crate) fn check_projection(query: &Query) -> Result<()> {
    let Some(projected) = &query.projected else { return Ok(()) };
    match get_revealed_keys(query).find(|key| !projected.iter().any(|path| is_within(key, path))) {
        None => Ok(()),
        Some(key) => Err(Error::misuse(format!(
            "the projection hides `{key}`, and a plain token would show it; give the pager a secret, or \
             add the field to the projection"
        ))),
    }
}

/// Fails if a plain token would show a key that a stage of `then` may remove or overwrite.
fn check_keys_stay_visible(query: &Query, then: &[Document]) -> Result<()> {
    for stage in then {
        if let Some(key) = get_revealed_keys(query).find(|key| !stages::keeps_path(stage, key)) {
            let name = get_name(stage);
            return Err(Error::misuse(format!(
                "`{name}` in `then` may remove or change `{key}`, and a plain token would show it; give the pager a \
                 secret, or keep the field"
            )));
        }
    }
    Ok(())
}

fn check_row_by_row(pipeline: &[Document]) -> Result<()> {
    match pipeline.iter().find(|stage| !stages::is_row_by_row(stage)).map(get_name) {
        None => Ok(()),
        Some(name) => Err(Error::misuse(format!(
            "a `pipeline` runs on each collection of a union by itself, so it cannot hold `{name}`; join the \
             collections with `$unionWith` in the pipeline instead"
        ))),
    }
}

/// Fails if the output of `stage` can depend on a row outside the pin.
fn check_within_pin(stage: &Document, collections: &CollectionSet) -> Result<()> {
    let is_own = |name: &str| collections.iter().any(|handle| handle.collection.name() == name);
    let reads_own_rows = |stage: &&Document| get_foreign_collection(stage).is_some_and(is_own);
    // These add rows of their own, or rank and limit the collection's rows before any filter applies.
    let bypasses_filter = |stage: &&Document| {
        stage.contains_key("$unionWith")
            || workarounds::must_be_first_stage(stage) && !stage.contains_key("$geoNear")
    };
    let mut on_page_rows = stages::flatten(stage, &["$facet"]).into_iter();
    let mut at_any_depth = stages::flatten(stage, &["$facet", "$lookup", "$unionWith"]).into_iter();
    match on_page_rows.find(bypasses_filter).or_else(|| at_any_depth.find(reads_own_rows)).map(get_name) {
        None => Ok(()),
        Some(name) => Err(Error::misuse(format!(
            "`{name}` reads rows outside this pager's pin; use the unpinned pager with `filter` and `scope`, and repeat \
             the filter inside the stage"
        ))),
    }
}

/// The name of the collection that `stage` reads, other than its input.
fn get_foreign_collection(stage: &Document) -> Option<&str> {
    fn get_collection_name(target: &Bson) -> Option<&str> {
        target.as_str().or_else(|| target.as_document()?.get_str("coll").ok())
    }
    match stage.iter().next()? {
        (name, target) if name == "$unionWith" => get_collection_name(target),
        (name, Bson::Document(options)) if name == "$lookup" || name == "$graphLookup" => {
            get_collection_name(options.get("from")?)
        }
        _ => None,
    }
}

fn get_name(stage: &Document) -> &str {
    stage.keys().next().map_or("", String::as_str)
}
