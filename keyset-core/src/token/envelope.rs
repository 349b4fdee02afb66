//! The envelope of everything that users store as text: a version, a kind, a body and a checksum,
//! in URL-safe base64. `docs/tokens.md` gives the formats.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mongodb::bson::{RawDocument, Timestamp};

use crate::error::{Error, Result};
use crate::key::tuple::KeyTuple;
use crate::order::spec::{DerivedSpec, OrderSpec};

/// The newest format version, of every kind. Each older one is read too.
const MAX_VERSION: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Cursor = 0,
    Sealed = 1,
    Part = 2,
    Checkpoint = 3,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Cursor, Self::Sealed, Self::Part, Self::Checkpoint];

    fn noun(self) -> &'static str {
        match self {
            Self::Cursor | Self::Sealed => "cursor",
            Self::Part => "scan part",
            Self::Checkpoint => "checkpoint",
        }
    }

    /// The longest text that is read, in KiB. A part holds two positions, and a checkpoint a position
    /// and the server's resume token.
    fn max_kib(self) -> usize {
        match self {
            Self::Cursor | Self::Sealed => 64,
            Self::Part | Self::Checkpoint => 256,
        }
    }

    pub(crate) fn invalid(self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("invalid {}: {cause}", self.noun()))
    }

    pub(crate) fn malformed(self) -> Error {
        self.invalid("its contents are malformed")
    }

    pub(crate) fn of_another_order(self) -> Error {
        self.invalid(
            "it belongs to another order (other keys, directions or collation); start again without it",
        )
    }

    /// Fails unless a token with this fingerprint and these positions is of the order `spec`.
    pub(crate) fn check_order<'a>(
        self,
        spec: &OrderSpec,
        fingerprint: u32,
        positions: impl IntoIterator<Item = &'a KeyTuple>,
    ) -> Result<()> {
        if spec.fingerprint != fingerprint {
            return Err(self.of_another_order());
        }
        let mut lengths = positions.into_iter().map(|position| position.values().len());
        lengths.all(|len| len == spec.keys.len()).ok_or_else(|| self.malformed())
    }

    /// The one of `orders` that has this fingerprint. With no orders, the check is left to the query that gets
    /// the token.
    pub(crate) fn find_order(
        self,
        orders: &[DerivedSpec],
        fingerprint: u32,
    ) -> Result<Option<&'static OrderSpec>> {
        match orders.iter().map(|order| order()).find(|spec| spec.fingerprint == fingerprint) {
            None if !orders.is_empty() => Err(self.of_another_order()),
            found => Ok(found.map(|spec| &**spec)),
        }
    }
}

pub(crate) fn encode(version: u8, kind: Kind, body: &[u8]) -> String {
    let mut bytes = Vec::with_capacity(body.len() + 6);
    bytes.extend([version, kind as u8]);
    bytes.extend(body);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    URL_SAFE_NO_PAD.encode(bytes)
}

/// The version, kind and body of `text`. Asking for a cursor accepts a sealed one too.
pub(crate) fn decode(wanted: Kind, text: &str) -> Result<(u8, Kind, Vec<u8>)> {
    if text.len() > wanted.max_kib() * 1024 {
        return Err(wanted.invalid(format!("it is longer than {} KiB", wanted.max_kib())));
    }
    // A token saved in a file or pasted into a shell gains these.
    let text = text.trim_start_matches('\u{feff}').trim().trim_end_matches('=');
    if text.is_empty() {
        return Err(wanted.invalid("it is empty"));
    }
    if !has_header(text) {
        return Err(wanted.invalid(describe_foreign_text(text)));
    }
    let bytes = URL_SAFE_NO_PAD
        .decode(text)
        .map_err(|_| wanted.invalid("it is not URL-safe base64; it may have been cut short or changed"))?;
    let checked = bytes.split_last_chunk().filter(|(rest, sum)| crc32fast::hash(rest).to_le_bytes() == **sum);
    let Some(([version, kind, body @ ..], _)) = checked else {
        return Err(wanted.invalid("its checksum is wrong; it has been cut short or changed"));
    };
    match Kind::ALL.get(usize::from(*kind)) {
        Some(kind) if kind.noun() != wanted.noun() => Err(wanted.invalid(format!("it is a {}", kind.noun()))),
        _ if !(1..=MAX_VERSION).contains(version) => Err(wanted
            .invalid(format!("it has format version {version}, and this release reads up to {MAX_VERSION}"))),
        Some(&kind) => Ok((*version, kind, body.to_vec())),
        None => Err(wanted.invalid("it is of an unknown kind")),
    }
}

/// Whether `text` begins as the token of some release could: with a small version and a small kind.
fn has_header(text: &str) -> bool {
    let header = text.get(..4).and_then(|start| URL_SAFE_NO_PAD.decode(start).ok());
    matches!(header.as_deref(), Some([0..16, 0..16, _]))
}

/// Quotes the start of a text that is no token of this library's. No character of it has a meaning in HTML or a log.
fn describe_foreign_text(text: &str) -> String {
    const MAX_QUOTED: usize = 20;
    let sanitize = |character: char| {
        if character.is_ascii_alphanumeric() || " -_+/=.,:[]{}".contains(character) { character } else { '?' }
    };
    let quoted: String = text.chars().take(MAX_QUOTED).map(sanitize).collect();
    let ellipsis = if text.chars().nth(MAX_QUOTED).is_some() { "…" } else { "" };
    format!(
        "received `{quoted}{ellipsis}`, which is not a keyset token; leave it out to start from the beginning"
    )
}

/// Packs `bits` into a byte, the first as the lowest.
pub(crate) fn flags<const N: usize>(bits: [bool; N]) -> u8 {
    bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))
}

pub(crate) fn timestamp_bytes(time: Timestamp) -> impl Iterator<Item = u8> {
    time.increment.to_le_bytes().into_iter().chain(time.time.to_le_bytes())
}

/// Reads the fields of a body in turn.
pub(crate) struct Body<'a> {
    pub(crate) kind: Kind,
    pub(crate) rest: &'a [u8],
}

impl<'a> Body<'a> {
    pub(crate) fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.kind.malformed())?;
        self.rest = rest;
        Ok(*bytes)
    }

    pub(crate) fn fingerprint(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub(crate) fn flags<const N: usize>(&mut self) -> Result<[bool; N]> {
        let [byte] = self.take()?;
        let bits = std::array::from_fn(|bit| byte >> bit & 1 == 1);
        if flags(bits) == byte { Ok(bits) } else { Err(self.kind.malformed()) }
    }

    pub(crate) fn timestamp(&mut self) -> Result<Timestamp> {
        let increment = u32::from_le_bytes(self.take()?);
        match u32::from_le_bytes(self.take()?) {
            0 => Err(self.kind.malformed()),
            time => Ok(Timestamp { time, increment }),
        }
    }

    pub(crate) fn document(&mut self) -> Result<&'a RawDocument> {
        let len = self.rest.first_chunk().map(|len| u32::from_le_bytes(*len) as usize);
        let (bytes, rest) =
            len.and_then(|len| self.rest.split_at_checked(len)).ok_or_else(|| self.kind.malformed())?;
        self.rest = rest;
        RawDocument::from_bytes(bytes).map_err(|_| self.kind.malformed())
    }

    /// A position, after the index of its collection if it `has_collection_index`.
    pub(crate) fn read_position_with_collection(&mut self, has_collection_index: bool) -> Result<KeyTuple> {
        let collection = has_collection_index.then(|| self.take().map(u8::from_le_bytes)).transpose()?;
        Ok(self.position()?.in_collection(collection))
    }

    pub(crate) fn position(&mut self) -> Result<KeyTuple> {
        KeyTuple::from_bytes(self.document()?.as_bytes()).map_err(|cause| self.kind.invalid(cause))
    }

    pub(crate) fn finish<T>(self, value: T) -> Result<T> {
        if self.rest.is_empty() { Ok(value) } else { Err(self.kind.malformed()) }
    }
}

/// Gives a type that has `Display` and `FromStr` the same text under `Debug` and serde.
macro_rules! as_text {
    ($name:ident) => {
        impl<O> std::fmt::Debug for $name<O> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl<O> serde::Serialize for $name<O> {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de, O: $crate::order::Sort> serde::Deserialize<'de> for $name<O> {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use as_text;

/// Makes two values of a token's type equal if their texts are.
macro_rules! equal_as_text {
    ($name:ident) => {
        impl<O> PartialEq for $name<O> {
            fn eq(&self, other: &Self) -> bool {
                self.to_string() == other.to_string()
            }
        }

        impl<O> Eq for $name<O> {}

        impl<O> std::hash::Hash for $name<O> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.to_string().hash(state);
            }
        }
    };
}

pub(crate) use equal_as_text;
