//! Finds a key whose place a struct cannot tell.
//!
//! With `#[serde(default)] stock: i32`, a row that is stored without `stock` and one that is stored with
//! 0 read as the same struct. But the first sorts as null and the second as 0.

use mongodb::bson::{Bson, Document, RawDocument};

use crate::bson::codec;
use crate::error::{Error, Result};
use crate::key::row_fields::get_key_value;
use crate::order::spec::OrderSpec;
use crate::order::type_checks::RoundTrip;

/// Fails if `row`, an encoded struct, could have been read from rows with different keys.
pub(super) fn check(spec: &OrderSpec, row: &RawDocument, round_trip: RoundTrip) -> Result<()> {
    let document = codec::to_document(row)?;
    let reread = |path: &str, value| round_trip(&codec::encode(&with(&document, path, value)).ok()?);
    for path in spec.paths().filter(|path| *path != "_id") {
        // `a` and `a.b`, for the key `a.b`.
        let mut steps = path.match_indices('.').map(|(dot, _)| &path[..dot]).chain([path]);
        let in_doubt = if let Some(skipped) = steps.clone().find(|step| !has(&document, step)) {
            // Serde left the field out. Unless that stands for null, it stands for the default.
            reread(skipped, Some(Bson::Null)).is_none() && round_trip(row).is_some()
        } else {
            let value = get_key_value(row, path)?;
            let reads_the_same = |step| {
                reread(step, None).is_some_and(|row| get_key_value(&row, path).is_ok_and(|key| key == value))
            };
            value.as_null().is_none() && steps.any(reads_the_same)
        };
        if in_doubt {
            return Err(Error::misuse(format!(
                "`{path}` holds its serde default, so the stored row may or may not have it, and the two \
                 sort apart; take the cursor from a page with `Page::cursor_at`, or make the field an \
                 `Option`"
            )));
        }
    }
    Ok(())
}

/// Whether `path` is written out, or lies inside a value that is.
fn has(document: &Document, path: &str) -> bool {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    match document.get(name) {
        Some(Bson::Document(inner)) if !rest.is_empty() => has(inner, rest),
        found => found.is_some(),
    }
}

/// A copy of `document` with `path` set to `value`, or removed.
fn with(document: &Document, path: &str, value: Option<Bson>) -> Document {
    let mut copy = document.clone();
    let (name, value) = match path.split_once('.') {
        Some((name, rest)) => {
            (name, document.get_document(name).ok().map(|inner| with(inner, rest, value).into()))
        }
        None => (path, value),
    };
    match value {
        Some(value) => copy.insert(name, value),
        None => copy.remove(name),
    };
    copy
}
