//! A feed's position in the change stream and in the initial copy, and its text format.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use derive_where::derive_where;
use mongodb::bson::{RawBsonRef, RawDocumentBuf};

use crate::error::{Error, Result};
use crate::key::row_fields::check_contents;
use crate::key::tuple::KeyTuple;
use crate::order::Sort;
use crate::query::digest;
use crate::query::selection::Selection;
use crate::token::envelope::{self, Body, Kind};
use crate::token::identity::{CollectionIdentity, digest_prefix};

/// The longest resume token. With the longest key tuple too, a checkpoint stays within its limit of 256 KiB.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// A position in a feed. Save its text once a batch is processed, and
/// [`resume`](crate::FollowQuery::resume) from it.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let saved: Checkpoint<PenjualanOrder> = std::fs::read_to_string("checkpoint")?.parse()?;
/// let feed = sales.follow().resume(saved).await?;
/// # });
/// ```
#[derive_where(Clone)]
pub struct Checkpoint<O> {
    pub(crate) progress: Progress,
    order: PhantomData<fn() -> O>,
}

#[derive(Clone, Debug)]
pub(crate) struct Progress {
    /// The fingerprint of the order that the existing rows are read in.
    pub(super) order: u32,
    pub(super) resume_token: RawDocumentBuf,
    /// Existing rows remain to be read.
    pub(super) is_copying: bool,
    /// The keys of the last row that was copied.
    pub(super) copy_position: Option<KeyTuple>,
    /// `None` in a checkpoint of format version 1.
    pub(super) origin: Option<Origin>,
}

/// The collection and filter of a feed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// A digest of the database's name and the collection's.
    namespace: [u8; 8],
    /// A digest of the filter.
    filter: [u8; 8],
    pub(super) collection: CollectionIdentity,
}

impl Origin {
    pub(super) fn new(
        namespace: &str,
        selection: &Selection,
        collection: CollectionIdentity,
    ) -> Result<Self> {
        let filter =
            [&digest::hash_filter(&selection.filter)?[..], &[selection.collate_filter.into()]].concat();
        Ok(Self {
            namespace: digest_prefix(namespace.as_bytes()),
            filter: digest_prefix(&filter),
            collection,
        })
    }

    /// Fails unless a feed with the origin `other` can resume from a checkpoint with this one.
    pub(super) fn check_matches(&self, other: &Self) -> Result<()> {
        let reject = |owner| Err(Kind::Checkpoint.invalid(format!("it belongs to {owner}")));
        if self.namespace != other.namespace {
            reject("another collection")
        } else if self.filter != other.filter {
            reject("another filter; give the same one, or empty the sink and start again without it")
        } else {
            self.collection.check(other.collection)
        }
    }
}

impl Progress {
    /// Advances to `token`, unless a large `_id` makes that too long for a checkpoint. The only effect is that a
    /// resumed feed repeats the changes since the previous token.
    pub(super) fn advance_to(&mut self, token: RawDocumentBuf) {
        if token.as_bytes().len() <= MAX_TOKEN_BYTES {
            self.resume_token = token;
        }
    }
}

impl<O> Checkpoint<O> {
    pub(super) fn new(progress: Progress) -> Self {
        Self { progress, order: PhantomData }
    }

    /// Whether some of the existing rows are still to come.
    ///
    /// ```
    /// # keyset_core::__example!(|sales| {
    /// let mut feed = sales.follow().await?;
    /// while feed.try_next().await?.is_some_and(|batch| batch.checkpoint.is_copying()) {}
    /// # });
    /// ```
    #[must_use]
    pub fn is_copying(&self) -> bool {
        self.progress.is_copying
    }
}

impl<O> fmt::Display for Checkpoint<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Progress { order, resume_token, is_copying, copy_position, origin } = &self.progress;
        let uuid = if let Some(Origin { collection: CollectionIdentity::Uuid(uuid), .. }) = origin {
            Some(uuid)
        } else {
            None
        };
        let mut body = order.to_le_bytes().to_vec();
        body.push(envelope::flags([*is_copying, copy_position.is_some(), uuid.is_some()]));
        body.extend(origin.iter().flat_map(|origin| [origin.namespace, origin.filter]).flatten());
        body.extend(uuid.into_iter().flatten());
        body.extend(resume_token.as_bytes());
        body.extend(copy_position.iter().flat_map(KeyTuple::bytes));
        let version = if origin.is_some() { 2 } else { 1 };
        f.write_str(&envelope::encode(version, Kind::Checkpoint, &body))
    }
}

impl<O: Sort> FromStr for Checkpoint<O> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (version, kind, bytes) = envelope::decode(Kind::Checkpoint, text)?;
        let mut body = Body { kind, rest: &bytes };
        let order = body.fingerprint()?;
        let [is_copying, has_position, has_uuid] = body.flags()?;
        let origin = match version {
            1 if has_uuid => return Err(kind.malformed()),
            1 => None,
            _ => Some(Origin {
                namespace: body.take()?,
                filter: body.take()?,
                collection: if has_uuid {
                    CollectionIdentity::Uuid(body.take()?)
                } else {
                    CollectionIdentity::Unknown
                },
            }),
        };
        let token = body.document()?;
        check_contents(RawBsonRef::Document(token)).map_err(|_| kind.malformed())?;
        let copy_position = if has_position { Some(body.position()?) } else { None };
        if let Some(spec) = kind.find_order(O::ORDERS, order)? {
            kind.check_order(spec, order, &copy_position)?;
        }
        body.finish(Self::new(Progress {
            order,
            resume_token: token.to_owned(),
            is_copying,
            copy_position,
            origin,
        }))
    }
}

envelope::as_text!(Checkpoint);
envelope::equal_as_text!(Checkpoint);
