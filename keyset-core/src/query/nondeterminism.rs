//! Finds the operators whose result differs between two reads of the same data.

use mongodb::bson::{Bson, Document};

use super::selection::Selection;
use crate::error::{Error, Result};
use crate::filter::predicate::{collect_expression_paths, have_overlap};

/// Fails if the selection's rows can change with no write, since no change event would report that.
pub(crate) fn check_rows(selection: &Selection) -> Result<()> {
    let in_stages = || selection.pipeline.iter().find_map(|stage| find_in_document(stage, true));
    match find_in_document(&selection.filter, false).or_else(in_stages) {
        None => Ok(()),
        Some(operator) => Err(Error::misuse(format!(
            "`{operator}` changes which rows match with no write, so no feed or live page could stay true; \
             use a fixed value, or store the result in the rows"
        ))),
    }
}

/// Fails if the selection's pipeline may compute other keys on each read, since a cursor would then skip or repeat rows.
pub(crate) fn check_keys(selection: &Selection) -> Result<()> {
    if selection.pipeline.is_empty() {
        return Ok(());
    }
    match find_in_inputs(&selection.pipeline, selection.spec.paths().collect()) {
        None => Ok(()),
        Some(operator) => Err(Error::misuse(format!(
            "`{operator}` in `pipeline` can change the sort keys on each read, so pages would skip and repeat rows; \
             use a fixed value, or store the result in the rows"
        ))),
    }
}

/// The first such operator that the values at `paths` may depend on, after `stages`.
fn find_in_inputs<'a>(stages: &'a [Document], mut paths: Vec<&'a str>) -> Option<&'static str> {
    // After a stage whose inputs are not analysed, any path may be one.
    let mut reads_any_path = false;
    for (name, body) in stages.iter().rev().flatten() {
        let mut inputs = Vec::new();
        let is_input = |path: &str| reads_any_path || have_overlap(&[path], &paths);
        let mut is_analysed = true;
        match (name.as_str(), body) {
            ("$sample", _) => return Some("$sample"),
            ("$limit" | "$match" | "$skip" | "$unset" | "$unwind", _) => {}
            // With a `$limit` after it, a sort chooses the rows.
            ("$sort", Bson::Document(sort)) => inputs.extend(sort.keys().map(String::as_str)),
            ("$addFields" | "$project" | "$set", Bson::Document(fields)) => {
                for (_, expression) in fields.iter().filter(|(path, _)| is_input(path)) {
                    if let found @ Some(_) = find_in_value(expression, true) {
                        return found;
                    }
                    is_analysed &= collect_expression_paths(expression, &mut inputs).is_some();
                }
            }
            ("$lookup", Bson::Document(options))
                if options.get_str("as").is_ok_and(|path| !is_input(path)) => {}
            _ if let found @ Some(_) = find_in_value(body, true) => return found,
            _ => is_analysed = false,
        }
        reads_any_path |= !is_analysed;
        paths.extend(inputs);
    }
    None
}

/// In an expression, text that begins with `$$` is a variable. In a filter it is only text.
fn find_in_document(document: &Document, is_expression: bool) -> Option<&'static str> {
    document.iter().find_map(|(name, value)| match name.as_str() {
        "$literal" => None,
        "$expr" => find_in_value(value, true),
        "$match" => find_in_value(value, false),
        _ => ["$rand", "$sample", "$sampleRate"]
            .into_iter()
            .find(|random| name == random)
            .or_else(|| find_in_value(value, is_expression)),
    })
}

fn find_in_value(value: &Bson, is_expression: bool) -> Option<&'static str> {
    match value {
        Bson::String(text) if is_expression => {
            ["$$NOW", "$$CLUSTER_TIME"].into_iter().find(|name| text == name)
        }
        Bson::Array(items) => items.iter().find_map(|item| find_in_value(item, is_expression)),
        Bson::Document(inner) => find_in_document(inner, is_expression),
        _ => None,
    }
}
