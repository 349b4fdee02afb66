//! Checks the values that `seek`, `around_id` and `per` are given, and converts each to its field's stored form.

use mongodb::bson::{Bson, Document, doc};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::filter::predicate::get_operators;
use crate::key::tuple::KeyTuple;
use crate::order::field_value::{FieldValue, is_omitted_default};
use crate::order::spec::OrderSpec;
use crate::query::selection::Selection;

pub(crate) fn to_seek_position(
    spec: &OrderSpec,
    values: impl IntoIterator<Item = impl Serialize>,
) -> Result<KeyTuple> {
    let reject = |cause| Error::invalid(format!("invalid `seek`: {cause}"));
    let key_count = spec.keys.len();
    let values: Vec<_> = values.into_iter().take(key_count + 1).collect();
    if values.len() > key_count {
        return Err(reject(format!("it has more values than the order's {key_count} keys")));
    }
    let mut stored = Vec::new();
    for (value, path) in values.iter().zip(spec.paths()) {
        stored.push(FieldValue::new(value)?.store_as(spec.fields, path).map_err(reject)?);
    }
    KeyTuple::from_user_values(&stored).map_err(reject)
}

pub(crate) fn to_stored_id(spec: &OrderSpec, id: &impl Serialize) -> Result<Bson> {
    let id = FieldValue::new(id)?.store_as(spec.fields, "_id");
    let id = id.map_err(|cause| Error::invalid(format!("invalid `around_id`: {cause}")))?;
    match KeyTuple::from_user_values(std::slice::from_ref(&id)) {
        Ok(_) if get_operators(&id).is_none() => Ok(id),
        _ => Err(Error::invalid("the value for `around_id` cannot be an `_id`")),
    }
}

/// The filter for the rows of one parent.
pub(super) fn to_parent_filter(selection: &Selection, path: &str, value: FieldValue) -> Result<Document> {
    let reject = |cause| Error::invalid(format!("invalid value for `per`: {cause}"));
    let stored = match value.store_as(selection.spec.fields, path) {
        // The struct describes the pipeline's output, and a stage may have replaced the stored field with another type.
        Err(_) if !selection.pipeline.is_empty() => value.plain,
        stored => stored.map_err(reject)?,
    };
    KeyTuple::from_user_values(std::slice::from_ref(&stored)).map_err(reject)?;
    if is_omitted_default(selection.spec.fields, path, &stored) {
        return Ok(doc! { path: { "$in": [stored, null] } });
    }
    Ok(doc! { path: { "$eq": stored } })
}
