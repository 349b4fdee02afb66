//! Reads the key fields of a raw row, and builds the errors for keys that pagination does not support.

use mongodb::bson::spec::{BinarySubtype, ElementType};
use mongodb::bson::{Bson, RawBsonRef, RawDocument};

use crate::error::{Error, ErrorKind, Result};
use crate::order::key::SortKey;
use crate::order::spec::OrderSpec;

/// The maximum nesting depth of one key value. Converting raw BSON recurses with no depth check.
const MAX_NESTING: usize = 32;

pub(super) const UNREADABLE: &str = "a key is not valid BSON";

/// Whether `row` has every key of `spec` as a top-level field of a common type, for which `accepts` is true given the
/// key's index. It reads the row once, so the checks of every row of a large page try it before they look up each key.
pub(crate) fn has_common_keys(
    spec: &OrderSpec,
    row: &RawDocument,
    accepts: impl Fn(usize, ElementType) -> bool,
) -> bool {
    use ElementType::{Binary, Boolean, DateTime, Double, Int32, Int64, ObjectId, String};
    let mut unseen_keys = u64::MAX >> (64 - spec.keys.len());
    for element in row.iter_elements().map_while(Result::ok) {
        let Some(index) = spec.paths().position(|path| *element.key() == *path) else { continue };
        let is_common = match element.element_type() {
            Double => {
                element.value().is_ok_and(|value| value.as_f64().is_some_and(|number| !number.is_nan()))
            }
            other => matches!(other, Binary | Boolean | DateTime | Int32 | Int64 | ObjectId | String),
        };
        if !is_common || !accepts(index, element.element_type()) {
            return false;
        }
        unseen_keys &= !(1 << index);
        if unseen_keys == 0 {
            return true;
        }
    }
    false
}

/// The value that `row` sorts by at `path`.
pub(crate) fn get_key_value<'a>(row: &'a RawDocument, path: &str) -> Result<RawBsonRef<'a>> {
    Ok(get_stored_key(row, path)?.unwrap_or(RawBsonRef::Null))
}

/// The key of `row` at `path`, or `None` if it is missing. Fails if no range can continue after it.
pub(crate) fn get_stored_key<'a>(row: &'a RawDocument, path: &str) -> Result<Option<RawBsonRef<'a>>> {
    let to_error = |_| build_unsupported_key_error(row, path, "not valid UTF-8 or not valid BSON");
    let mut value = Some(RawBsonRef::Document(row));
    for name in path.split('.') {
        value = match value {
            Some(RawBsonRef::Document(document)) => document.get(name).map_err(to_error)?,
            Some(RawBsonRef::Array(array)) => match SortKey::parse_array_index(name) {
                Some(index) => array.get(index.unsigned_abs() as usize).map_err(to_error)?,
                None => break,
            },
            _ => None,
        };
    }
    value
        .and_then(get_unsortable_type)
        .map_or(Ok(value), |kind| Err(build_unsupported_key_error(row, path, kind)))
}

/// An array sorts by one element but matches by any, and the server rejects ranges over the other two types.
pub(super) fn get_unsortable_type(value: RawBsonRef) -> Option<&'static str> {
    match value {
        RawBsonRef::Array(_) => Some("an array"),
        RawBsonRef::RegularExpression(_) => Some("a regular expression"),
        RawBsonRef::Undefined => Some("undefined"),
        _ => None,
    }
}

pub(crate) fn build_unsupported_key_error(row: &RawDocument, path: &str, kind: &str) -> Error {
    let message = format!(
        "the key `{path}` of {} is {kind}, which no query can page past exactly; store one plain value \
         there, or leave such rows out with a filter",
        describe_row(row)
    );
    Error::new(ErrorKind::UnsupportedKey, message)
}

pub(super) fn build_unsupported_row_error(row: &RawDocument, cause: &str) -> Error {
    Error::new(ErrorKind::UnsupportedKey, format!("cannot page past {}: {cause}", describe_row(row)))
}

/// Names a row in an error message.
pub(crate) fn describe_row(row: &RawDocument) -> String {
    let id = row.get("_id").ok().flatten().filter(|id| check_contents(*id).is_ok());
    match id.and_then(|id| Bson::try_from(id).ok()) {
        Some(id) => format!("the row with `_id` {id}"),
        None => "a row without a readable `_id`".to_owned(),
    }
}

/// Rejects a value that is nested too deeply to convert, or that the server would reject in a query.
pub(crate) fn check_contents(value: RawBsonRef) -> Result<(), String> {
    fn check_at_depth(value: RawBsonRef, remaining_depth: usize) -> Result<(), String> {
        let document = match value {
            RawBsonRef::Document(document) => document,
            RawBsonRef::Array(array) => RawDocument::from_bytes(array.as_bytes()).map_err(|_| UNREADABLE)?,
            RawBsonRef::JavaScriptCodeWithScope(code) => code.scope,
            // The server unpacks this subtype as soon as it receives it.
            RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Column => {
                return Err("a key holds a compressed column (binary subtype 7)".to_owned());
            }
            _ => return Ok(()),
        };
        let too_deep = || format!("a key is nested more than {MAX_NESTING} levels deep");
        let remaining_depth = remaining_depth.checked_sub(1).ok_or_else(too_deep)?;
        document
            .iter()
            .try_for_each(|element| check_at_depth(element.map_err(|_| UNREADABLE)?.1, remaining_depth))
    }
    check_at_depth(value, MAX_NESTING)
}
