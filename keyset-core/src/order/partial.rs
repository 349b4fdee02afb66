//! The filter of `partial(..)`. It matches the rows whose *decoded* field has the value, so where serde fills in that
//! value as a default, it matches the rows that lack the field too.

use mongodb::bson::{Bson, Document, doc};

use super::field_codec::{FieldCodec, RoundTripped, StoredDefault, resolve_path};
use crate::bson::ordering::are_equal;
use crate::error::{Error, Result};

/// The field at a path, or a struct on the way to it, that a row may lack.
struct OptionalLevel<'a> {
    path: &'a str,
    /// A row that lacks it decodes with the value.
    matches_if_missing: bool,
}

/// Adds the condition that `path` has the stored `value` to `filter`.
pub(super) fn add_condition(
    filter: &mut Document,
    fields: &'static [FieldCodec],
    path: &str,
    value: Bson,
) -> Result<()> {
    let levels = find_optional_levels(fields, path, &value)?;
    // An equality with null already matches a row that lacks any of them.
    let outermost_match =
        levels.iter().position(|level| level.matches_if_missing).filter(|_| value != Bson::Null);
    let Some(outermost_match) = outermost_match else {
        filter.insert(path, value);
        return Ok(());
    };
    let (outer_levels, inner_levels) = levels.split_at(outermost_match);
    if let Some(required) = outer_levels.last() {
        filter.insert(required.path, doc! { "$type": "object" });
    }
    if inner_levels.iter().all(|level| level.matches_if_missing) {
        filter.insert(path, doc! { "$in": [value, null] });
        return Ok(());
    }
    let mut branches = vec![doc! { path: value }];
    let mut required = Document::new();
    for level in inner_levels {
        if level.matches_if_missing {
            branches.push(required.clone().into_iter().chain(doc! { level.path: null }).collect());
        } else {
            required = doc! { level.path: { "$type": "object" } };
        }
    }
    let mut conditions = filter.get_array("$and").cloned().unwrap_or_default();
    conditions.push(doc! { "$or": branches }.into());
    filter.insert("$and", conditions);
    Ok(())
}

/// Outermost first. A row that lacks any other level does not decode.
fn find_optional_levels<'a>(
    fields: &'static [FieldCodec],
    path: &'a str,
    value: &Bson,
) -> Result<Vec<OptionalLevel<'a>>> {
    let ends = path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]);
    let mut levels = Vec::new();
    let resolved = resolve_path(fields, path).unwrap_or_default();
    // A filter cannot tell an element that lacks the field from an empty array.
    if resolved.iter().rev().skip(1).any(|outer| outer.many) {
        return Ok(levels);
    }
    for (field, end) in resolved.into_iter().zip(ends) {
        let (level_path, rest) = path.split_at(end);
        let matches_if_null = field.optional.then_some(*value == Bson::Null);
        let matches_if_missing = match field.value.store_default() {
            StoredDefault::None => matches_if_null,
            StoredDefault::Value(default) => Some(are_equal(get_nested(&default, rest), value)),
            // The field serialises `value` and not its default, so the two differ.
            StoredDefault::Unserializable
                if rest.is_empty()
                    && matches!(field.value.round_trip(value), RoundTripped::Accepted(Some(_))) =>
            {
                Some(false)
            }
            StoredDefault::Generic => {
                return Err(Error::misuse(format!(
                    "`partial` cannot compute the `#[serde(default)]` of a generic struct; give `{level_path}` a default of its own"
                )));
            }
            StoredDefault::Unserializable => {
                return Err(Error::misuse(format!(
                    "`partial` must compare `{path}` with the `#[serde(default)]` of `{level_path}`, which does not \
                     serialise; derive `Serialize` for its type"
                )));
            }
        };
        if matches_if_null.is_some() && matches_if_null != matches_if_missing {
            return Err(Error::misuse(format!(
                "`partial` cannot tell a null `{level_path}` from a missing one, which serde reads as its default; remove \
                 the field's default or its `Option`"
            )));
        }
        levels.extend(
            matches_if_missing
                .map(|matches_if_missing| OptionalLevel { path: level_path, matches_if_missing }),
        );
    }
    Ok(levels)
}

/// The value at `rest` inside `value`. `rest` is empty, or begins with a dot.
fn get_nested<'a>(value: &'a Bson, rest: &str) -> &'a Bson {
    let nested = rest.split('.').skip(1).try_fold(value, |outer, name| outer.as_document()?.get(name));
    nested.unwrap_or(&Bson::Null)
}
