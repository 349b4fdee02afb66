//! Converts a value that a user gives for a field into what that field stores.

use std::any::type_name;

use mongodb::bson::Bson;
use serde::Serialize;

use super::field_codec::{FieldCodec, RoundTripped, StoredDefault, ValueCodec, resolve_path};
use super::key::to_stored;
use crate::bson::ordering::{TypeOrder, are_equal, to_double, to_exact_integer};
use crate::error::Result;

/// The most characters of a value that an error quotes.
const MAX_QUOTED: usize = 64;

/// A user's value, serialised by its own type, which knows nothing of the field's attributes.
#[derive(Clone, Debug)]
pub(crate) struct FieldValue {
    pub(crate) plain: Bson,
    type_name: &'static str,
}

impl FieldValue {
    pub(crate) fn new<V: Serialize>(value: &V) -> Result<Self> {
        Ok(Self { plain: to_stored(value)?, type_name: type_name::<V>() })
    }

    /// For a value whose Rust type is not known.
    pub(super) fn from_bson(plain: Bson) -> Self {
        Self { plain, type_name: "" }
    }

    /// The value as the field at `path` stores it, or as one element if that field is an array. It may be of the
    /// field's type, or in its stored form already. It is unchanged where `fields` do not describe the path.
    ///
    /// The error is a cause, to follow a colon.
    pub(crate) fn store_as(&self, fields: &'static [FieldCodec], path: &str) -> Result<Bson, String> {
        let Some(codec) = resolve_path(fields, path).and_then(|mut fields| Some(fields.pop()?.value)) else {
            return Ok(self.plain.clone());
        };
        let form = match strip_wrappers(self.type_name) {
            name if name == strip_wrappers(codec.get_type_name()) => Form::Field,
            name if name == type_name::<Bson>() => Form::Stored,
            _ => Form::Unknown,
        };
        let as_element = || match convert(codec, &Bson::Array(vec![self.plain.clone()]), Form::Unknown)? {
            Bson::Array(mut elements) if elements.len() == 1 => elements.pop(),
            _ => None,
        };
        convert(codec, &self.plain, form).or_else(as_element).ok_or_else(|| {
            let mut quoted = self.plain.to_string();
            if let Some((end, _)) = quoted.char_indices().nth(MAX_QUOTED) {
                quoted.replace_range(end.., "…");
            }
            format!("`{path}` cannot hold the value {quoted}")
        })
    }
}

/// Whether an insert may leave the field at `path` out when it has the value `stored`, because that is its default.
pub(crate) fn is_omitted_default(fields: &'static [FieldCodec], path: &str, stored: &Bson) -> bool {
    resolve_path(fields, path).and_then(|mut fields| fields.pop()).is_some_and(|field| {
        field.sometimes_skipped
            && matches!(field.value.store_default(), StoredDefault::Value(default) if are_equal(&default, stored))
    })
}

/// What a value's Rust type says of the form that it is in.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// It has the field's own type.
    Field,
    /// It is a `Bson`.
    Stored,
    Unknown,
}

/// `None` if the field cannot hold `value`.
fn convert(codec: &dyn ValueCodec, value: &Bson, form: Form) -> Option<Bson> {
    // `serialize_with` alone usually shapes JSON output, and says nothing of what the rows hold.
    if codec.has_encode_with() && !codec.has_decode_with() {
        return Some(value.clone());
    }
    let is_readable = |stored: &Bson| matches!(codec.round_trip(stored), RoundTripped::Accepted(_));
    let store_plain = || codec.store_plain(value).filter(is_readable);
    // Both forms may have one BSON type, as seconds and milliseconds do. Then only the Rust type tells which is meant.
    if form == Form::Field
        && codec.has_encode_with()
        && let Some(stored) = store_plain()
    {
        return Some(stored);
    }
    // Any field can be missing from a row, and the two extremes bound any field.
    if matches!(value, Bson::Null | Bson::MinKey | Bson::MaxKey) {
        return Some(value.clone());
    }
    match codec.round_trip(value) {
        RoundTripped::Accepted(Some(rewritten))
            if form != Form::Stored && is_input_form(codec, value, &rewritten) =>
        {
            Some(rewritten)
        }
        RoundTripped::Accepted(_) => Some(value.clone()),
        RoundTripped::Rejected => {
            let has_readable_equivalent = || get_equivalent_numbers(value).iter().any(is_readable);
            store_plain().or_else(|| has_readable_equivalent().then(|| value.clone()))
        }
    }
}

/// Whether the field reads `value` but never stores it, and stores `rewritten` instead. An `f32` is stored rounded, and an
/// `ObjectId` is not stored as its text. Any other form that the field reads, such as an alias, may be in the rows.
fn is_input_form(codec: &dyn ValueCodec, value: &Bson, rewritten: &Bson) -> bool {
    match (TypeOrder::of(value), TypeOrder::of(rewritten)) {
        (TypeOrder::Number, TypeOrder::Number) => !codec.has_decode_with() && !are_equal(value, rewritten),
        (TypeOrder::Text, stored) => {
            stored != TypeOrder::Text && codec.has_decode_with() == codec.has_encode_with()
        }
        _ => false,
    }
}

/// The same number in the other numeric types. The server compares them all by value.
fn get_equivalent_numbers(value: &Bson) -> Vec<Bson> {
    let Some((double, _)) = to_double(value) else { return Vec::new() };
    let decimal = format!("{double:e}").parse().ok().map(Bson::Decimal128);
    [to_exact_integer(value).map(Bson::Int64), Some(Bson::Double(double)), decimal]
        .into_iter()
        .flatten()
        .collect()
}

/// A type's name without the references and `Option`s around it.
fn strip_wrappers(name: &str) -> &str {
    let name = name.trim_start_matches('&');
    let inside_option = name.strip_prefix("core::option::Option<").and_then(|inner| inner.strip_suffix('>'));
    inside_option.map_or(name, strip_wrappers)
}
