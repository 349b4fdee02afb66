//! A position in an order: the key values of one row, exactly as they are stored.

use std::sync::Arc;

use mongodb::bson::{Bson, RawBsonRef, RawDocument, RawDocumentBuf};
use serde::{Serialize, Serializer};

use crate::bson::codec;
use crate::bson::ordering::is_nan;
use crate::error::Result;
use crate::key::row_fields::{
    UNREADABLE, build_unsupported_row_error, check_contents, get_key_value, get_unsortable_type,
    has_common_keys,
};
use crate::order::spec::OrderSpec;

/// The most bytes of keys that are put in a token. A sealed one is then still within its 64 KiB.
const MAX_TOKEN_KEY_BYTES: usize = 49_000;

/// The values of an order's keys, or of a prefix of them. Clones are cheap.
#[derive(Clone, Debug)]
pub(crate) struct KeyTuple {
    values: Arc<Values>,
    /// The index of the row's collection in a union, if another collection has a row with the same keys. Without
    /// it, a position stands for all such rows.
    pub(crate) collection_index: Option<u8>,
}

#[derive(Debug)]
struct Values {
    /// A BSON document whose names are all empty. A missing key is null here, as in an index.
    raw: RawDocumentBuf,
    parsed: Vec<Bson>,
}

impl PartialEq for KeyTuple {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes() && self.collection_index == other.collection_index
    }
}

impl KeyTuple {
    fn new(raw: RawDocumentBuf, parsed: Vec<Bson>) -> Self {
        Self { values: Arc::new(Values { raw, parsed }), collection_index: None }
    }

    #[must_use]
    pub(crate) fn in_collection(self, collection_index: Option<u8>) -> Self {
        Self { collection_index, ..self }
    }

    pub(crate) fn from_row(spec: &OrderSpec, row: &RawDocument) -> Result<Self> {
        let values = spec.paths().map(|path| get_key_value(row, path)).collect::<Result<Vec<_>>>()?;
        Self::from_raw(&values).map_err(|cause| build_unsupported_row_error(row, &cause))
    }

    /// Like [`from_row`](Self::from_row), but fails if the keys exceed `MAX_TOKEN_KEY_BYTES`.
    pub(crate) fn for_token(spec: &OrderSpec, row: &RawDocument) -> Result<Self> {
        let position = Self::from_row(spec, row)?;
        if position.bytes().len() > MAX_TOKEN_KEY_BYTES {
            let cause = format!("its keys take more than the {MAX_TOKEN_KEY_BYTES} bytes that a token holds");
            return Err(build_unsupported_row_error(row, &format!("{cause}; sort by a shorter field")));
        }
        Ok(position)
    }

    /// For trusted values: those that the planner generated or copied from another tuple.
    pub(crate) fn from_values(values: Vec<Bson>) -> Result<Self> {
        Ok(Self::new(codec::encode(&UnnamedFields(&values))?, values))
    }

    /// Validates values from the user.
    pub(crate) fn from_user_values(values: &[Bson]) -> Result<Self, String> {
        let raw = codec::encode(&UnnamedFields(values)).map_err(|_| UNREADABLE)?;
        if raw.as_bytes().len() > MAX_TOKEN_KEY_BYTES {
            return Err(format!(
                "the keys take more than the {MAX_TOKEN_KEY_BYTES} bytes that a token holds"
            ));
        }
        Self::from_bytes(raw.as_bytes())
    }

    /// Parses untrusted bytes. The error is a message fragment, to follow a colon.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let document = RawDocument::from_bytes(bytes).map_err(|_| UNREADABLE)?;
        let values = document.iter().map(|element| Ok(element.map_err(|_| UNREADABLE)?.1));
        Self::from_raw(&values.collect::<Result<Vec<_>, String>>()?)
    }

    fn from_raw(raw_values: &[RawBsonRef]) -> Result<Self, String> {
        let mut parsed = Vec::with_capacity(raw_values.len());
        for &raw in raw_values {
            if let Some(kind) = get_unsortable_type(raw) {
                return Err(format!("a key is {kind}"));
            }
            check_contents(raw)?;
            parsed.push(Bson::try_from(raw).map_err(|_| UNREADABLE)?);
        }
        let raw = codec::encode(&UnnamedFields(raw_values)).map_err(|_| UNREADABLE)?;
        // Queries are built from `parsed`, and a `Document` keeps only one of two equal names.
        let has_nested_document =
            parsed.iter().any(|value| matches!(value, Bson::Document(_) | Bson::JavaScriptCodeWithScope(_)));
        if has_nested_document && codec::encode(&UnnamedFields(&parsed)).ok().as_ref() != Some(&raw) {
            return Err("a key holds a document with a repeated field name".to_owned());
        }
        Ok(Self::new(raw, parsed))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.values.raw.as_bytes()
    }

    pub(crate) fn values(&self) -> &[Bson] {
        &self.values.parsed
    }

    /// The values of the first `key_count` keys.
    pub(crate) fn prefix(&self, key_count: usize) -> Result<Self> {
        Self::from_values(self.values()[..key_count].to_vec())
    }

    /// Whether each key of `row` has the same type as here, where neither is null. NaN and `MinKey` each count as a type of
    /// their own, and so does a null `_id`.
    pub(crate) fn has_types_of(&self, spec: &OrderSpec, row: &RawDocument) -> bool {
        let values = self.values();
        let has_same_type =
            |index: usize, found| values.get(index).is_none_or(|value| value.element_type() == found);
        if has_common_keys(spec, row, has_same_type) {
            return true;
        }
        spec.paths().zip(values).all(|(path, value)| match get_key_value(row, path) {
            Ok(RawBsonRef::Null) => *value == Bson::Null || path != "_id",
            Ok(RawBsonRef::MinKey) => *value == Bson::MinKey,
            Ok(RawBsonRef::Double(number)) if number.is_nan() => false,
            Ok(RawBsonRef::Decimal128(number)) if is_nan(&number.into()) => false,
            stored => {
                *value == Bson::Null
                    || stored.is_ok_and(|stored| stored.element_type() == value.element_type())
            }
        })
    }

    /// Whether the first key of `row` has the same bytes as here.
    pub(crate) fn matches_first_key(&self, spec: &OrderSpec, row: &RawDocument) -> bool {
        let first_value = self.values.raw.iter().flatten().next().map(|(_, value)| value);
        get_key_value(row, &spec.keys[0].path).ok() == first_value
    }

    /// Whether the keys of `row` equal these values. It allocates no tuple for `row`.
    pub(crate) fn matches_row(&self, spec: &OrderSpec, row: &RawDocument) -> bool {
        let mut pairs = spec.paths().zip(self.values.raw.iter().flatten());
        pairs.all(|(path, (_, value))| get_key_value(row, path).is_ok_and(|stored| stored == value))
    }
}

struct UnnamedFields<'a, T>(&'a [T]);

impl<T: Serialize> Serialize for UnnamedFields<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|value| ("", value)))
    }
}
