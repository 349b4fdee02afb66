//! The collections that a pager reads.

use std::sync::Arc;

use mongodb::Collection;
use mongodb::bson::Document;

use super::CollectionHandle;
use crate::error::{Error, Result};

/// One collection, or several for a union. Clones share the handles.
#[derive(Clone)]
pub(crate) struct CollectionSet(Arc<[Arc<CollectionHandle>]>);

impl CollectionSet {
    pub(crate) fn new(collection: Collection<Document>) -> Self {
        Self(Arc::new([Arc::new(CollectionHandle::new(collection))]))
    }

    pub(crate) fn with_collection(&self, collection: Collection<Document>) -> Self {
        Self(self.iter().cloned().chain([Arc::new(CollectionHandle::new(collection))]).collect())
    }

    /// The collection that the pager was created with.
    pub(crate) fn get_first(&self) -> &Arc<CollectionHandle> {
        &self.0[0]
    }

    /// Fails for a union. `feature` names what needs a change stream.
    pub(crate) fn get_single(&self, feature: &str) -> Result<&Arc<CollectionHandle>> {
        if self.is_union() {
            return Err(Error::misuse(format!(
                "{feature} watches one collection, and this pager reads a union; make a pager for each"
            )));
        }
        Ok(self.get_first())
    }

    pub(crate) fn is_union(&self) -> bool {
        self.0.len() > 1
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Arc<CollectionHandle>> {
        self.0.iter()
    }
}
