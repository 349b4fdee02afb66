//! Deserialises rows into the user's type.

use mongodb::bson::{Bson, Document, RawDocument};
use serde::de::DeserializeOwned;

use crate::bson::codec;
use crate::driver::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::predicate::is_within;
use crate::key::row_fields;
use crate::query::{DecodeErrorHandler, Query};

/// Deserialises `row`. `projection` are the fields of `R`, if it is a projection.
pub(crate) fn decode_row<R: DeserializeOwned>(row: &RawDocument, projection: Option<&[String]>) -> Result<R> {
    if let Some(item) = codec::decode(row) {
        return Ok(item);
    }
    // A projection also returns the keys, which `deny_unknown_fields` rejects, and an index returns null
    // for a missing field, which `default` does not cover.
    let normalize =
        |projection| codec::encode(&retain_paths(codec::to_document(row).ok()?, projection, "")).ok();
    projection.and_then(normalize).and_then(|row| codec::decode(&row)).ok_or_else(|| {
        let name = std::any::type_name::<R>();
        let cause = codec::describe_decode_error::<R>(row);
        Error::new(ErrorKind::Decode, format!("{} is not a `{name}`: {cause}", row_fields::describe_row(row)))
    })
}

fn retain_paths(document: Document, projection: &[String], parent: &str) -> Document {
    let kept = document.into_iter().filter_map(|(name, value)| {
        let path = format!("{parent}{name}");
        match value {
            Bson::Null => None,
            _ if projection.contains(&path) => Some((name, value)),
            Bson::Document(inner) if projection.iter().any(|projected| is_within(projected, &path)) => {
                Some((name, retain_paths(inner, projection, &format!("{path}.")).into()))
            }
            _ => None,
        }
    });
    kept.collect()
}

/// Returns `outcome`, unless it is a decode error and `query` has a handler: then it calls that, and returns `None`.
pub(crate) fn handle_decode_error<T>(outcome: Result<T>, query: &Query) -> Result<Option<T>> {
    match (outcome, &query.on_undecodable) {
        (Err(error), Some(DecodeErrorHandler(handler))) if error.kind() == ErrorKind::Decode => {
            handler(error);
            Ok(None)
        }
        (outcome, _) => outcome.map(Some),
    }
}

/// The items of the rows before the first error. They can still be delivered.
pub(crate) struct DecodedRows<'a, T> {
    pub(crate) items: Vec<T>,
    /// The last row that was decoded or skipped.
    pub(crate) last: Option<&'a Row>,
    pub(crate) outcome: Result<()>,
}

/// Decodes each of `rows` for `query`, and converts it with `map_item`.
pub(crate) fn decode_rows<'a, R: DeserializeOwned, T>(
    rows: &'a [Row],
    query: &Query,
    map_item: impl Fn(R, &Row) -> Result<T>,
) -> DecodedRows<'a, T> {
    let mut items = Vec::with_capacity(rows.len());
    let mut last = None;
    let outcome = rows.iter().try_for_each(|row| {
        let item = decode_row(row.raw(), query.projected.as_deref()).and_then(|item| map_item(item, row));
        items.extend(handle_decode_error(item, query)?);
        last = Some(row);
        Ok(())
    });
    DecodedRows { items, last, outcome }
}
