//! Serde to and from raw BSON, under either version of the `bson` crate.
//!
//! Any crate in the build can switch `mongodb::bson` from version 2 to 3, so no `cfg` here can know
//! which is in use. Instead, a glob import inside a function shadows a function of this module
//! exactly when that version has one of the same name.

#![allow(dead_code, unused_imports, clippy::wildcard_imports, clippy::implicit_clone)]

use std::marker::PhantomData;

use mongodb::bson::{Document, RawBsonRef, RawDocument, RawDocumentBuf, Regex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_path_to_error::{Path, Segment};

use crate::error::{Error, Result};

/// Serialises as an insert does. `to_bson` would not: it is human-readable serde.
pub(crate) fn encode(value: &impl Serialize) -> Result<RawDocumentBuf> {
    use mongodb::bson::*;
    to_raw_document_buf(value)
        .map_err(|error| crate::error::Error::misuse(format!("cannot serialise to BSON: {error}")))
}

/// Deserialises as a cursor of the driver does. If that fails, [`describe_decode_error`] says why.
pub(crate) fn decode<T: DeserializeOwned>(document: &RawDocument) -> Option<T> {
    use mongodb::bson::*;
    from_slice(document.as_bytes()).ok()
}

pub(crate) fn to_document(document: &RawDocument) -> Result<Document> {
    document.try_into().map_err(|_| Error::bad_reply("document"))
}

/// A regular expression. `pattern` must hold no NUL character.
#[allow(clippy::unnecessary_fallible_conversions, clippy::useless_conversion, reason = "bson 3 needs them")]
pub(crate) fn build_regex(pattern: String) -> Option<Regex> {
    Some(Regex { pattern: pattern.try_into().ok()?, options: String::new().try_into().ok()? })
}

/// Describes why `document` does not decode as `T`: the path, the stored type and the expected type.
///
/// Serde's own message quotes the stored value, so only the parts of it that describe `T` are kept.
pub(crate) fn describe_decode_error<T: DeserializeOwned>(document: &RawDocument) -> String {
    let Some(DecodeFailure(Some((path, message)), _)) = decode::<DecodeFailure<T>>(document) else {
        return "it is not valid BSON".to_owned();
    };
    let subject = if path.iter().len() == 0 { "it".to_owned() } else { format!("field `{path}`") };
    let quotes_value =
        ["invalid type: ", "invalid value: ", "unknown variant "].iter().any(|start| message.contains(start));
    let missing = message.split_once("missing field `").and_then(|(_, rest)| rest.split_once('`'));
    if !quotes_value && let Some((name, _)) = missing {
        return format!("{subject} lacks the field `{name}`");
    }
    let expected = match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_value => format!(" (expected {})", expected.trim_end_matches('.')),
        _ => String::new(),
    };
    match get_value_at(document, &path) {
        Some(value) if path.iter().len() > 0 => {
            format!("{subject} holds a value of type {:?} that does not fit{expected}", value.element_type())
        }
        // Serde cannot follow a path into a flattened field or an untagged enum.
        Some(_) => format!("one of its fields does not fit{expected}"),
        None => format!("{subject} holds text that is not valid UTF-8, or is otherwise unreadable"),
    }
}

fn get_value_at<'a>(document: &'a RawDocument, path: &Path) -> Option<RawBsonRef<'a>> {
    path.iter().try_fold(RawBsonRef::Document(document), |value, segment| match (value, segment) {
        (RawBsonRef::Document(inner), Segment::Map { key: name } | Segment::Enum { variant: name }) => {
            Some(inner.get(name).ok()?.unwrap_or(value))
        }
        (RawBsonRef::Array(items), Segment::Seq { index }) => items.get(*index).ok()?,
        _ => Some(value),
    })
}

/// The path at which `T` fails to deserialise, and serde's message. Tracking the path is slow, so it
/// is a second pass.
struct DecodeFailure<T>(Option<(Path, String)>, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for DecodeFailure<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let failure = serde_path_to_error::deserialize::<D, T>(deserializer).err();
        Ok(Self(failure.map(|failure| (failure.path().clone(), failure.inner().to_string())), PhantomData))
    }
}

// bson 2's names, in terms of bson 3's.

fn to_raw_document_buf(value: &impl Serialize) -> Result<RawDocumentBuf, String> {
    use mongodb::bson::*;
    serialize_to_raw_document_buf(value).map_err(|error| error.to_string())
}

fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    use mongodb::bson::*;
    deserialize_from_slice(bytes).map_err(|error| error.to_string())
}

// bson 3's names. Under bson 2 they only let the two functions above compile.

fn serialize_to_raw_document_buf(_: &impl Serialize) -> Result<RawDocumentBuf, String> {
    Err("unsupported version of bson".to_owned())
}

fn deserialize_from_slice<T>(_: &[u8]) -> Result<T, String> {
    Err("unsupported version of bson".to_owned())
}
