//! The bodies of generated impls, written once here so that each derive emits little.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use mongodb::bson::{Bson, RawDocumentBuf, doc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Sort;
use super::spec::{Direction, OrderSpec};
use crate::bson::codec;
use crate::error::{Error, ErrorKind, Result};

/// One key value of a cursor, on its way into the generated key struct.
pub struct Stored {
    path: String,
    is_null: bool,
    /// `{ "value": .. }`
    document: RawDocumentBuf,
}

#[allow(clippy::missing_errors_doc)]
impl Stored {
    /// One for each key of `spec`.
    pub(crate) fn all(spec: &OrderSpec, values: &[Bson]) -> Result<Vec<Self>> {
        let stored = spec.paths().zip(values).map(|(path, value)| {
            let document = codec::encode(&doc! { "value": value })?;
            Ok(Self { path: path.to_owned(), is_null: *value == Bson::Null, document })
        });
        stored.collect()
    }

    /// The value as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct Holder<T> {
            value: T,
        }
        codec::decode(&self.document).map(|Holder { value }| value).ok_or_else(|| {
            let (path, cause) = (&self.path, codec::describe_decode_error::<Holder<T>>(&self.document));
            Error::new(ErrorKind::Decode, format!("the cursor's key `{path}` is of another type: {cause}"))
        })
    }

    /// Applies `#[serde(default)]`. A cursor holds a missing key as null, as an index does.
    pub fn or_default<T>(&self, decoded: Result<T>, default: impl FnOnce() -> T) -> Result<T> {
        decoded.or_else(|error| if self.is_null { Ok(default()) } else { Err(error) })
    }
}

/// Names the type of a struct's `N`th field, for the key struct of an order that reaches into it.
/// Where it cannot be named, `TYPED` is false and the type is `Bson`.
#[allow(missing_docs, clippy::missing_errors_doc)]
pub trait FieldAt<const N: usize, const TYPED: bool> {
    type Type;
    fn decode(stored: &Stored) -> Result<Self::Type>;
}

impl<T: FieldAt<N, true>, const N: usize> FieldAt<N, true> for Option<T> {
    type Type = Option<T::Type>;

    fn decode(stored: &Stored) -> Result<Self::Type> {
        (!stored.is_null).then(|| T::decode(stored)).transpose()
    }
}

impl<T, const N: usize> FieldAt<N, false> for T {
    type Type = Bson;

    fn decode(stored: &Stored) -> Result<Bson> {
        stored.decode()
    }
}

/// Serialises the same field, as an insert of its struct would.
#[allow(missing_docs, clippy::missing_errors_doc)]
pub trait StoreAt<const N: usize, const TYPED: bool>: FieldAt<N, TYPED> {
    fn store(value: &Self::Type) -> Result<Bson>;
}

impl<T: StoreAt<N, true>, const N: usize> StoreAt<N, true> for Option<T> {
    fn store(value: &Self::Type) -> Result<Bson> {
        value.as_ref().map_or(Ok(Bson::Null), T::store)
    }
}

impl<T, const N: usize> StoreAt<N, false> for T {
    fn store(value: &Bson) -> Result<Bson> {
        Ok(value.clone())
    }
}

/// A key struct whose fields can all be serialised.
#[diagnostic::on_unimplemented(
    message = "a field of `{Self}` cannot be serialised",
    note = "derive `Serialize` on the type of each key"
)]
#[allow(missing_docs)]
pub trait StoredKey {
    fn store(&self, values: &mut KeyValues);
}

/// The stored values of a key struct's fields, in turn.
#[derive(Default)]
pub struct KeyValues(pub(crate) Vec<Result<Bson>>);

#[allow(missing_docs)]
impl KeyValues {
    pub fn add(&mut self, value: Result<Bson>) {
        self.0.push(value);
    }
}

/// A value and the function that a `#[serde(serialize_with)]` names for it.
#[doc(hidden)]
#[macro_export]
macro_rules! __stored_with {
    ($value:expr, $ty:ty, $function:path) => {{
        use $crate::__private::serde as __serde;
        struct __With<'a>(&'a $ty);
        impl __serde::Serialize for __With<'_> {
            fn serialize<__S: __serde::Serializer>(
                &self,
                to: __S,
            ) -> ::core::result::Result<__S::Ok, __S::Error> {
                $function(self.0, to)
            }
        }
        $crate::__private::to_stored(&__With($value))
    }};
}

/// No order has it. It is the bound of the `sort()` that hides the trait's, where that would be wrong.
#[diagnostic::on_unimplemented(
    message = "no sort document can express the order `{Self}`",
    label = "it has a `rank`, or puts nulls where the server does not",
    note = "read it with a `Pager`"
)]
pub trait HasSortDocument {}

/// What `Sort::resolve` returns.
pub type Resolution = (Arc<OrderSpec>, Direction);

/// `Sort::resolve` for the variant of a sort enum at this index.
#[must_use]
pub fn resolve_choice<S: Sort>(variant: usize) -> Resolution {
    let direction = if variant.is_multiple_of(2) { Direction::Forward } else { Direction::Backward };
    (S::ORDERS[variant / 2]().clone(), direction)
}

/// Which of `names` a word such as `-due_at` means, and whether it has the `-`. If none is exact, one may differ in case
/// and underscores, as `dueAt` does.
pub(super) fn read_word<'a>(
    names: &(impl Iterator<Item = &'a str> + Clone),
    word: &str,
) -> Option<(usize, bool)> {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    let name = word.trim_prefix(['-', '+']).trim_start();
    let exact = names.clone().position(|known| known == name);
    let at = exact.or_else(|| names.clone().position(|known| letters(known).eq(letters(name))))?;
    Some((at, word.starts_with('-')))
}

/// Rejects a client's `sort` text that no list of names could need, before any of it is parsed.
pub(super) fn check_sort_length(text: &str) -> Result<()> {
    const MAX_SORT_BYTES: usize = 4_096;
    if text.len() > MAX_SORT_BYTES {
        return Err(Error::invalid(format!(
            "`sort` is {} bytes long, and the limit is {MAX_SORT_BYTES}",
            text.len()
        )));
    }
    Ok(())
}

/// `FromStr` for a sort enum.
#[allow(clippy::missing_errors_doc)]
pub fn parse_choice<S: Sort>(text: &str, variants: &[S]) -> Result<S> {
    check_sort_length(text)?;
    let text = text.trim();
    let names = || S::ORDERS.iter().map(|order| order().name);
    let found = if text.is_empty() { Some((0, false)) } else { read_word(&names(), text) };
    found.map(|(at, is_reversed)| variants[2 * at + usize::from(is_reversed)].clone()).ok_or_else(|| {
        let names = names().collect::<Vec<_>>().join(", ");
        Error::invalid(format!("`sort` must be one of {names}, with `-` in front to reverse it"))
    })
}

/// `Deserialize` for a sort enum or a choice of columns.
#[allow(clippy::missing_errors_doc)]
pub fn deserialize_choice<'de, S: FromStr<Err = Error>, D: Deserializer<'de>>(
    from: D,
) -> Result<S, D::Error> {
    String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
}

/// `Display` for a sort enum.
#[allow(clippy::missing_errors_doc)]
pub fn display_choice(sort: &impl Sort, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (spec, direction) = sort.resolve();
    f.pad(&format!("{}{}", if direction == Direction::Backward { "-" } else { "" }, spec.name))
}

/// `Debug` for a key struct.
#[allow(clippy::missing_errors_doc)]
pub fn debug_key(f: &mut fmt::Formatter<'_>, name: &str, fields: &[(&str, &dyn fmt::Debug)]) -> fmt::Result {
    let mut output = f.debug_struct(name);
    for (name, value) in fields {
        output.field(name, value);
    }
    output.finish()
}

// `#[inline]` leaves a function uncompiled until it is used, which keeps a derive cheap to build.

#[doc(hidden)]
#[macro_export]
macro_rules! __key_struct {
    ($name:ident [$($member:ident)*] [$($ty:ty,)*]) => {
        #[automatically_derived]
        impl ::core::fmt::Debug for $name where $(for<'__> $ty: ::core::fmt::Debug,)* {
            #[inline]
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                $crate::__private::debug_key(f, stringify!($name), &[$((stringify!($member), &self.$member)),*])
            }
        }

        #[automatically_derived]
        impl ::core::cmp::PartialEq for $name where $(for<'__> $ty: ::core::cmp::PartialEq,)* {
            #[inline]
            fn eq(&self, _other: &Self) -> bool {
                true $(&& self.$member == _other.$member)*
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __sort_enum {
    ($name:ident [$($order:ident)*] [$($variant:ident)*]) => {
        impl $name {
            /// Every variant: each order, and then its reverse.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
        }

        impl $crate::Sort for $name {
            const ORDERS: &'static [$crate::__private::DerivedSpec] = &[$(<$order as $crate::Order>::spec),*];
            #[inline]
            fn resolve(&self) -> $crate::__private::Resolution {
                $crate::__private::resolve_choice::<Self>(*self as usize)
            }
        }

        impl ::core::cmp::Eq for $name {}

        impl ::core::default::Default for $name {
            #[inline]
            fn default() -> Self {
                Self::ALL[0]
            }
        }

        impl ::core::str::FromStr for $name {
            type Err = $crate::Error;
            #[inline]
            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::__private::parse_choice(text, Self::ALL)
            }
        }

        impl ::core::fmt::Display for $name {
            #[inline]
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                $crate::__private::display_choice(self, f)
            }
        }

        impl ::core::fmt::Debug for $name {
            #[inline]
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.pad(match self { $(Self::$variant => stringify!($variant),)* })
            }
        }

        $crate::__sort_as_text!($name, sort_schema(Self::ALL));
        $crate::__utoipa!(orders $($order)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __sort_as_text {
    ($name:ident, $($schema:tt)*) => {
        impl $crate::__private::serde::Serialize for $name {
            fn serialize<__S>(&self, to: __S) -> ::core::result::Result<__S::Ok, __S::Error>
            where
                __S: $crate::__private::serde::Serializer,
            {
                to.collect_str(self)
            }
        }

        impl<'de> $crate::__private::serde::Deserialize<'de> for $name {
            fn deserialize<__D>(from: __D) -> ::core::result::Result<Self, __D::Error>
            where
                __D: $crate::__private::serde::Deserializer<'de>,
            {
                $crate::__private::deserialize_choice(from)
            }
        }

        $crate::__axum!($name);
        $crate::__schemars!($name, $($schema)*);
        $crate::__utoipa!(sort $name, $($schema)*);
    };
}
