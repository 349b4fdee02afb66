//! Static analysis of aggregation stages.

use mongodb::bson::{Bson, Document};

use super::predicate::{get_clauses, have_overlap, is_within};
use crate::bson::ordering::to_exact_integer;

/// Whether the output of `stage` for a row is independent of the other rows.
pub(crate) fn is_row_by_row(stage: &Document) -> bool {
    const NAMES: [&str; 13] = [
        "$addFields",
        "$geoNear",
        "$graphLookup",
        "$lookup",
        "$match",
        "$project",
        "$redact",
        "$replaceRoot",
        "$replaceWith",
        "$search",
        "$set",
        "$unset",
        "$unwind",
    ];
    stage.keys().all(|name| NAMES.contains(&name.as_str()))
}

/// Whether `stage` outputs exactly one row for each input row, with `preserved_paths` unchanged.
pub(crate) fn preserves_rows_and_paths(stage: &Document, preserved_paths: &[&str]) -> bool {
    let preserves = |changed: Vec<&str>| !have_overlap(&changed, preserved_paths);
    stage.iter().all(|(name, body)| match (name.as_str(), body) {
        ("$lookup" | "$graphLookup", Bson::Document(options)) => {
            options.get_str("as").is_ok_and(|path| preserves(vec![path]))
        }
        ("$set" | "$addFields", Bson::Document(fields)) => {
            preserves(fields.keys().map(String::as_str).collect())
        }
        ("$unset", Bson::String(path)) => preserves(vec![path]),
        ("$unset", Bson::Array(paths)) => preserves(paths.iter().filter_map(Bson::as_str).collect()),
        ("$project", Bson::Document(fields)) => {
            let get_paths = |is_included: bool| {
                let fields = fields
                    .iter()
                    .filter(move |(_, value)| (to_inclusion(value) == Some(true)) == is_included);
                fields.map(|(path, _)| path.as_str())
            };
            let is_listed =
                |path: &&str| is_within(path, "_id") || get_paths(true).any(|outer| is_within(path, outer));
            let only_excludes = fields.values().all(|value| to_inclusion(value) == Some(false));
            let projects_part_of_id = get_paths(true).any(|path| path.starts_with("_id."));
            preserves(get_paths(false).collect())
                && !projects_part_of_id
                && (only_excludes || preserved_paths.iter().all(is_listed))
        }
        _ => false,
    })
}

/// Whether each output document of `stage` has the same value at `path` as its input.
pub(crate) fn keeps_path(stage: &Document, path: &str) -> bool {
    stage.iter().all(|(name, body)| match name.as_str() {
        "$limit" | "$match" | "$sample" | "$skip" | "$sort" | "$unionWith" | "$unwind" => true,
        // It removes only whole documents.
        "$redact" => !path.contains('.'),
        "$fill" | "$setWindowFields" => {
            let output = body.as_document().and_then(|options| options.get_document("output").ok());
            output.is_some_and(|output| !have_overlap(&output.keys().collect::<Vec<_>>(), &[path]))
        }
        _ => preserves_rows_and_paths(stage, &[path]),
    })
}

/// `stage`, and the stages at any depth inside those that are named in `containers`.
pub(crate) fn flatten<'a>(stage: &'a Document, containers: &[&str]) -> Vec<&'a Document> {
    let options = containers.iter().filter_map(|name| stage.get_document(name).ok());
    let inner = options.flat_map(Document::values).filter_map(get_clauses).flatten();
    std::iter::once(stage).chain(inner.flat_map(|stage| flatten(stage, containers))).collect()
}

/// Whether a projection's `value` includes or excludes its field. `None` if it computes the field.
fn to_inclusion(value: &Bson) -> Option<bool> {
    value.as_bool().or_else(|| to_exact_integer(value).map(|number| number != 0))
}

/// Whether each output document of `stage` that has an `_id` has that of its input.
pub(crate) fn keeps_id(stage: &Document) -> bool {
    stage.iter().all(|(name, body)| match name.as_str() {
        "$addFields" | "$group" | "$project" | "$set" => {
            let id = body.as_document().and_then(|fields| fields.get("_id"));
            let is_flag = |id: &Bson| name == "$project" && to_inclusion(id).is_some();
            id.is_none_or(|id| id.as_str() == Some("$_id") || is_flag(id))
        }
        "$graphLookup" | "$limit" | "$lookup" | "$match" | "$redact" | "$skip" | "$sort" | "$unset"
        | "$unwind" => true,
        _ => false,
    })
}
