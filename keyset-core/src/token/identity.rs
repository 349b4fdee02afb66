//! Distinguishes a collection from a later one of the same name.
//!
//! A read of a dropped collection finds no rows, and a read of its replacement finds other rows. Neither fails, so a
//! scan or a feed must compare identities, and its tokens must hold one.

use sha2::{Digest, Sha256};

use super::envelope::{Body, Kind};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CollectionIdentity {
    Uuid([u8; 16]),
    /// The name exists, and the collection that holds its rows cannot be determined.
    Named,
    /// No collection has this name.
    Missing,
    /// This user may not list even the name.
    Unknown,
}

impl CollectionIdentity {
    /// Fails if `current`, the identity that the name has now, is known to be another collection's.
    pub(crate) fn check(self, current: Self) -> Result<()> {
        match (self, current) {
            (Self::Uuid(_) | Self::Named, Self::Missing) => Err(Error::collection_gone("dropped or renamed")),
            (Self::Uuid(old), Self::Uuid(new)) if old != new => {
                Err(Error::collection_gone("replaced by another of its name, or resharded"))
            }
            _ => Ok(()),
        }
    }
}

/// The collections that a scan read, for its cursors and parts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScanOrigin {
    /// A digest of their namespaces, in order.
    namespaces: [u8; 8],
    identities: Vec<CollectionIdentity>,
}

impl ScanOrigin {
    pub(crate) fn new<'a>(
        namespaces: impl Iterator<Item = &'a str>,
        identities: Vec<CollectionIdentity>,
    ) -> Self {
        Self { namespaces: digest_prefix(namespaces.collect::<Vec<_>>().join("\0").as_bytes()), identities }
    }

    /// Fails unless a token of this `kind` and origin can resume a scan of `current`.
    pub(crate) fn check(&self, current: &Self, kind: Kind) -> Result<()> {
        if self.namespaces != current.namespaces {
            return Err(kind.invalid("it belongs to another collection"));
        }
        self.identities.iter().zip(&current.identities).try_for_each(|(saved, current)| saved.check(*current))
    }

    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.namespaces);
        for identity in &self.identities {
            match identity {
                CollectionIdentity::Unknown => bytes.push(0),
                CollectionIdentity::Missing => bytes.push(1),
                CollectionIdentity::Named => bytes.push(2),
                CollectionIdentity::Uuid(uuid) => bytes.extend([3].iter().chain(uuid)),
            }
        }
    }

    /// An origin is the last field of a body, so this reads to its end.
    pub(crate) fn read(body: &mut Body) -> Result<Self> {
        let (namespaces, mut identities) = (body.take()?, Vec::new());
        while identities.is_empty() || !body.rest.is_empty() {
            identities.push(match body.take()? {
                [0] => CollectionIdentity::Unknown,
                [1] => CollectionIdentity::Missing,
                [2] => CollectionIdentity::Named,
                [3] => CollectionIdentity::Uuid(body.take()?),
                _ => return Err(body.kind.malformed()),
            });
        }
        Ok(Self { namespaces, identities })
    }
}

/// The first 8 bytes of SHA-256.
pub(crate) fn digest_prefix(bytes: &[u8]) -> [u8; 8] {
    Sha256::digest(bytes).first_chunk().copied().unwrap_or_default()
}
