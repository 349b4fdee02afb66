//! How each field of a derived struct converts between its Rust type and its stored value.
//!
//! The derive writes a [`FieldCodec`] for each field. `field_value` and `partial` use them.

#![allow(missing_docs, clippy::must_use_candidate)]

use std::any::type_name;
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use mongodb::bson::{Bson, doc};
use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::key::to_stored;
use super::type_checks::Probe;
use crate::bson::codec;

pub struct FieldCodec {
    /// The stored name. `None` if the field is flattened.
    pub name: Option<&'static str>,
    pub value: &'static dyn ValueCodec,
    /// It is an `Option`.
    pub optional: bool,
    /// It is an array, a set or a map.
    pub many: bool,
    /// It has `skip_serializing_if`, so an insert may leave its default out.
    pub sometimes_skipped: bool,
    /// The fields of the struct inside it, if that derives `Fields`. A function lets the type be recursive.
    pub inner: Option<GetCodecs>,
}

type GetCodecs = fn() -> &'static [FieldCodec];

/// A struct that derives `Fields`, or a wrapper or a list of one.
pub trait HasCodecs {
    fn get_codecs() -> &'static [FieldCodec];
}

macro_rules! forward_codecs {
    ($($wrapper:ident),*) => {$(
        impl<T: HasCodecs> HasCodecs for $wrapper<T> {
            fn get_codecs() -> &'static [FieldCodec] {
                T::get_codecs()
            }
        }
    )*};
}
forward_codecs!(Option, Box, Arc, Rc, Vec, VecDeque, BTreeSet);

impl<T: HasCodecs, S> HasCodecs for HashSet<T, S> {
    fn get_codecs() -> &'static [FieldCodec] {
        T::get_codecs()
    }
}

type Decode<T> = fn(&Bson) -> Option<T>;
type Encode<T> = fn(&T) -> Option<Bson>;

/// The serde functions of one field. Each is `None` where the type or its attributes have none.
pub struct TypedCodec<T> {
    /// The type's own `Deserialize` and `Serialize`.
    pub decode: Option<Decode<T>>,
    pub encode: Option<Encode<T>>,
    /// From `with`, `deserialize_with` and `serialize_with`.
    pub decode_with: Option<Decode<T>>,
    pub encode_with: Option<Encode<T>>,
    /// The function returns `None` if the derive cannot name the default, as for a generic struct's.
    pub default: Option<fn() -> Option<T>>,
}

/// A [`TypedCodec`] of any type.
pub trait ValueCodec: Sync {
    fn get_type_name(&self) -> &'static str;
    fn has_decode_with(&self) -> bool;
    fn has_encode_with(&self) -> bool;
    /// Reads `stored` as the field, and writes it again.
    fn round_trip(&self, stored: &Bson) -> RoundTripped;
    /// Reads `plain` as the field's type, ignoring its attributes, and writes it as the field.
    fn store_plain(&self, plain: &Bson) -> Option<Bson>;
    /// The stored form of the field's `#[serde(default)]`.
    fn store_default(&self) -> StoredDefault;
}

pub enum RoundTripped {
    /// The field cannot be read from the value.
    Rejected,
    /// It can, or its type has no `Deserialize` to ask. This is what an insert would write, if the type has a `Serialize`.
    Accepted(Option<Bson>),
}

pub enum StoredDefault {
    None,
    Value(Bson),
    Unserializable,
    /// It comes from the `Default` of a generic struct, which the derive cannot name.
    Generic,
}

impl<T> TypedCodec<T> {
    fn store(&self, value: &T) -> Option<Bson> {
        self.encode_with.or(self.encode)?(value)
    }
}

impl<T: Serialize + DeserializeOwned> TypedCodec<T> {
    const PLAIN: Self = Self {
        decode: Probe::<T>::DECODE,
        encode: Probe::<T>::ENCODE,
        decode_with: None,
        encode_with: None,
        default: None,
    };
}

impl<T> ValueCodec for TypedCodec<T> {
    fn get_type_name(&self) -> &'static str {
        type_name::<T>()
    }

    fn has_decode_with(&self) -> bool {
        self.decode_with.is_some()
    }

    fn has_encode_with(&self) -> bool {
        self.encode_with.is_some()
    }

    fn round_trip(&self, stored: &Bson) -> RoundTripped {
        let Some(decode) = self.decode_with.or(self.decode) else { return RoundTripped::Accepted(None) };
        decode(stored).map_or(RoundTripped::Rejected, |value| RoundTripped::Accepted(self.store(&value)))
    }

    fn store_plain(&self, plain: &Bson) -> Option<Bson> {
        self.store(&self.decode?(plain)?)
    }

    fn store_default(&self) -> StoredDefault {
        let Some(default) = self.default else { return StoredDefault::None };
        let Some(value) = default() else { return StoredDefault::Generic };
        self.store(&value).map_or(StoredDefault::Unserializable, StoredDefault::Value)
    }
}

impl FieldCodec {
    /// For a standard scalar type with no serde function and no default. It is the quickest form to compile.
    pub const fn plain<T: Serialize + DeserializeOwned + 'static>(
        name: &'static str,
        optional: bool,
    ) -> Self {
        Self {
            name: Some(name),
            value: &TypedCodec::<T>::PLAIN,
            optional,
            many: false,
            sometimes_skipped: false,
            inner: None,
        }
    }
}

impl fmt::Debug for FieldCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.unwrap_or(".."), self.value.get_type_name())
    }
}

/// The field for each name in the dotted `path`, outermost first. `None` unless the derives describe them all.
pub(super) fn resolve_path(
    mut fields: &'static [FieldCodec],
    path: &str,
) -> Option<Vec<&'static FieldCodec>> {
    fn find(fields: &'static [FieldCodec], name: &str) -> Option<&'static FieldCodec> {
        let mut flattened =
            fields.iter().filter(|field| field.name.is_none()).filter_map(|field| field.inner);
        fields
            .iter()
            .find(|field| field.name == Some(name))
            .or_else(|| flattened.find_map(|inner| find(inner(), name)))
    }
    let resolve_name = |name| {
        let field = find(fields, name)?;
        fields = field.inner.map_or_default(|inner| inner());
        Some(field)
    };
    path.split('.').map(resolve_name).collect()
}

/// Deserialises one value as a cursor of the driver would.
pub fn decode_value<T: DeserializeOwned>(stored: &Bson) -> Option<T> {
    #[derive(Deserialize)]
    struct Holder<T> {
        value: T,
    }
    codec::decode(&codec::encode(&doc! { "value": stored }).ok()?).map(|Holder { value }| value)
}

impl<T: DeserializeOwned> Probe<T> {
    pub const DECODE: Option<Decode<T>> = Some(decode_value);
}

impl<T: Serialize> Probe<T> {
    pub const ENCODE: Option<Encode<T>> = Some(|value| to_stored(value).ok());
}

impl<T: Default> Probe<T> {
    pub const DEFAULT: Option<fn() -> T> = Some(T::default);
}

impl<T: HasCodecs> Probe<T> {
    pub const CODECS: Option<GetCodecs> = Some(T::get_codecs);
}

/// The answers of [`Probe`] for a type that lacks one of those traits.
pub trait WithoutTrait<T> {
    const DECODE: Option<Decode<T>> = None;
    const ENCODE: Option<Encode<T>> = None;
    const DEFAULT: Option<fn() -> T> = None;
    const CODECS: Option<GetCodecs> = None;
}

impl<T> WithoutTrait<T> for Probe<T> {}

/// Stands in for the function that a `#[serde(with)]` lacks, as it may on a struct that derives only one serde trait.
pub mod missing {
    use super::{Deserializer, Serializer, WithoutFunctions};

    #[allow(clippy::missing_errors_doc)]
    pub fn serialize<T, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        <() as WithoutFunctions>::serialize(value, to)
    }

    #[allow(clippy::missing_errors_doc)]
    pub fn deserialize<'de, T, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        <() as WithoutFunctions>::deserialize(from)
    }
}

/// The same, where `with` names a type. Its inherent functions take precedence.
#[allow(clippy::missing_errors_doc)]
pub trait WithoutFunctions {
    fn serialize<T, S: Serializer>(_: &T, _: S) -> Result<S::Ok, S::Error> {
        Err(S::Error::custom("the field's `with` has no `serialize`"))
    }

    fn deserialize<'de, T, D: Deserializer<'de>>(_: D) -> Result<T, D::Error> {
        Err(D::Error::custom("the field's `with` has no `deserialize`"))
    }
}

impl<T: ?Sized> WithoutFunctions for T {}
