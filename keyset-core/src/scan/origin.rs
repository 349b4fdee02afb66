//! Checks that a scan resumes on the collections, and under the pin, that its part and its cursors came from.

use std::sync::Arc;

use super::part::PartSource;
use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::token::claims::Scope;
use crate::token::envelope::Kind;
use crate::token::identity::{CollectionIdentity, ScanOrigin};

/// What a scan's part and cursors record of their collections.
#[derive(Default)]
pub(super) struct SavedOrigins {
    origins: Vec<(Kind, Arc<ScanOrigin>)>,
    /// From a part of format version 1: a bit for each collection that existed at its split.
    existing_collections: u32,
    /// The scan starts or ends at a row, so some collection existed. Only this is known from a page's cursor.
    pub(super) has_position: bool,
}

impl SavedOrigins {
    /// `pin_scope` is the scope of the pager that reads the part.
    pub(super) fn add_part(&mut self, source: &PartSource, pin_scope: Option<Scope>) -> Result<()> {
        match source {
            PartSource::Unbound { existing_collections } => self.existing_collections = *existing_collections,
            PartSource::Bound { scope, .. } if *scope != pin_scope => {
                return Err(Kind::Part.invalid("it belongs to a pager with another pin"));
            }
            PartSource::Bound { origin, .. } => self.origins.push((Kind::Part, origin.clone())),
        }
        Ok(())
    }

    pub(super) fn add_cursor(&mut self, origin: Option<Arc<ScanOrigin>>) {
        self.origins.extend(origin.map(|origin| (Kind::Cursor, origin)));
    }

    pub(super) fn is_resumed(&self) -> bool {
        self.has_position || self.existing_collections != 0 || !self.origins.is_empty()
    }

    /// The origin of a scan of `collections`, which now have `identities`. Fails if a saved origin differs.
    pub(super) fn check(
        &self,
        collections: &CollectionSet,
        identities: Vec<CollectionIdentity>,
    ) -> Result<Arc<ScanOrigin>> {
        let is_missing = |identity: &CollectionIdentity| *identity == CollectionIdentity::Missing;
        let was_dropped =
            |(index, identity)| is_missing(identity) && self.existing_collections >> index & 1 == 1;
        let is_gone = identities.iter().enumerate().any(was_dropped)
            || self.has_position && identities.iter().all(is_missing);
        let current = ScanOrigin::new(collections.iter().map(|handle| handle.namespace.as_str()), identities);
        self.origins.iter().try_for_each(|(kind, saved)| saved.check(&current, *kind))?;
        if is_gone {
            return Err(Error::collection_gone("dropped or renamed"));
        }
        Ok(Arc::new(current))
    }
}
