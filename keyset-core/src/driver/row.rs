//! A row as the server sent it.

use std::sync::Arc;

use mongodb::bson::{RawBsonRef, RawDocument};
use mongodb::raw_batch_cursor::RawBatch;

use super::id::Id;
use crate::error::{Error, Result};
use crate::key::row_fields::{build_unsupported_key_error, get_key_value};
use crate::key::tuple::KeyTuple;
use crate::order::spec::OrderSpec;

/// A document inside a reply. It is copied and parsed only on demand.
#[derive(Clone)]
pub(crate) struct Row {
    reply: Arc<RawBatch>,
    bytes: std::ops::Range<usize>,
    /// The index of its collection in a union.
    pub(crate) collection_index: u8,
    /// Another collection has a row with the same keys, so its position must name the collection too.
    pub(crate) is_tied: bool,
}

impl Row {
    pub(crate) fn parse_batch(reply: &Arc<RawBatch>) -> Result<Vec<Self>> {
        // Enough capacity for a typical page.
        let mut rows = Vec::with_capacity(32);
        for value in reply.doc_slices()? {
            let document =
                value.ok().and_then(RawBsonRef::as_document).ok_or_else(|| Error::bad_reply("row"))?;
            rows.push(Self::from_document(reply, document));
        }
        Ok(rows)
    }

    fn from_document(reply: &Arc<RawBatch>, document: &RawDocument) -> Self {
        let start = document.as_bytes().as_ptr().addr() - reply.as_raw_document().as_bytes().as_ptr().addr();
        Self {
            reply: reply.clone(),
            bytes: start..start + document.as_bytes().len(),
            collection_index: 0,
            is_tied: false,
        }
    }

    /// A row for `inner`, which must be a slice of the same reply.
    pub(crate) fn to_nested_row(&self, inner: &RawDocument) -> Self {
        Self::from_document(&self.reply, inner)
    }

    /// The documents in its array field `name`.
    pub(crate) fn get_nested_rows(&self, name: &str) -> Option<Vec<Self>> {
        let values = self.raw().get_array(name).ok()?.into_iter();
        values.map(|value| Some(self.to_nested_row(value.ok()?.as_document()?))).collect()
    }

    /// The innermost other document of the reply that contains it.
    pub(crate) fn get_parent(&self) -> Self {
        let start = self.raw().as_bytes().as_ptr();
        let mut parent = self.reply.as_raw_document();
        let mut values = parent.iter();
        while let Some(Ok((_, value))) = values.next() {
            let bytes = match value {
                RawBsonRef::Document(document) => document.as_bytes(),
                RawBsonRef::Array(array) => array.as_bytes(),
                _ => continue,
            };
            if bytes[1..].as_ptr_range().contains(&start)
                && let Ok(container) = RawDocument::from_bytes(bytes)
            {
                parent = value.as_document().unwrap_or(parent);
                values = container.iter();
            }
        }
        self.to_nested_row(parent)
    }

    /// An identity that it shares with its clones, and with no other row in memory.
    pub(crate) fn address(&self) -> usize {
        self.raw().as_bytes().as_ptr().addr()
    }

    /// Its size in bytes.
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn raw(&self) -> &RawDocument {
        RawDocument::from_bytes(&self.reply.as_raw_document().as_bytes()[self.bytes.clone()])
            .expect("checked in `Row::parse_batch`")
    }

    /// Its collection's index, if another collection has a row with the same keys.
    pub(crate) fn get_tied_collection_index(&self) -> Option<u8> {
        self.is_tied.then_some(self.collection_index)
    }

    pub(crate) fn get_position(&self, spec: &OrderSpec) -> Result<KeyTuple> {
        Ok(KeyTuple::from_row(spec, self.raw())?.in_collection(self.get_tied_collection_index()))
    }

    /// Its position, for a cursor or a checkpoint.
    pub(crate) fn get_position_for_token(&self, spec: &OrderSpec) -> Result<KeyTuple> {
        Ok(KeyTuple::for_token(spec, self.raw())?.in_collection(self.get_tied_collection_index()))
    }

    /// Fails if no range can continue after one of its keys.
    pub(crate) fn check_keys(&self, spec: &OrderSpec, is_collated: bool) -> Result<()> {
        spec.paths().try_for_each(|path| match get_key_value(self.raw(), path)? {
            RawBsonRef::Symbol(_) if is_collated => {
                Err(build_unsupported_key_error(self.raw(), path, "a symbol under a collation"))
            }
            _ => Ok(()),
        })
    }

    /// A fast check that the keys differ, for common tiebreaker types. False if that is unknown.
    pub(crate) fn last_key_differs(&self, other: &Self, spec: &OrderSpec) -> Result<bool> {
        let path = &spec.keys[spec.keys.len() - 1].path;
        Ok(match (get_key_value(self.raw(), path)?, get_key_value(other.raw(), path)?) {
            (RawBsonRef::ObjectId(a), RawBsonRef::ObjectId(b)) => a != b,
            (RawBsonRef::Int32(a), RawBsonRef::Int32(b)) => a != b,
            (RawBsonRef::Int64(a), RawBsonRef::Int64(b)) => a != b,
            (RawBsonRef::Binary(a), RawBsonRef::Binary(b)) => a != b,
            _ => false,
        })
    }

    pub(crate) fn id(&self) -> Result<Id> {
        match self.raw().get("_id") {
            Ok(None) => Err(Error::misuse("a row has no `_id`")),
            id => id.ok().flatten().and_then(Id::new).ok_or_else(Id::unreadable),
        }
    }
}
