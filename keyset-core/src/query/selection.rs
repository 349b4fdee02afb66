//! The rows that a query selects.

use std::sync::Arc;

use mongodb::bson::{Bson, Document};
use mongodb::options::Hint;

use crate::filter::predicate::{all_of, is_within};
use crate::order::spec::{Direction, OrderSpec};

/// Which rows, in which order, and which fields of them.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) spec: Arc<OrderSpec>,
    /// The direction in which the user gets the rows. A page that ends at a cursor is read against it.
    pub(crate) display_direction: Direction,
    pub(crate) filter: Document,
    /// The part of `filter` that the pager is pinned to. No collation of an order applies to it.
    pub(crate) pinned: Document,
    /// The filter and the stages compare text under the order's collation.
    pub(crate) collate_filter: bool,
    /// Stages that run after the filter and before the key range and the limit.
    pub(crate) pipeline: Vec<Document>,
    /// A condition on the keys that the planner has added. It runs after `pipeline`, under the order's collation.
    pub(crate) key_filter: Document,
    /// The paths to return, the keys among them. `None` is the whole row.
    pub(crate) projection: Option<Vec<String>>,
    /// The user's index hint.
    pub(crate) hint: Option<Hint>,
    /// Stages that run in the same command, after the limit.
    pub(crate) join: Option<Arc<Join>>,
}

/// How the stages of `then` are combined with the scan of a page.
#[derive(Clone, Debug)]
pub(crate) enum Join {
    /// The stages output one row for each input row, with its keys unchanged, so they run on every scanned row.
    Inline(Vec<Document>),
    /// The stages are arbitrary, so they run only on the rows that are expected on the page. The reply has their output
    /// and the keys of all scanned rows.
    Facet {
        stages: Vec<Document>,
        /// The number of sentinel rows expected before the page. Each scan sets its own.
        skip: u32,
        limit: u32,
    },
}

impl Selection {
    pub(crate) fn new(spec: Arc<OrderSpec>, display_direction: Direction) -> Self {
        Self {
            filter: spec.partial.clone(),
            spec,
            display_direction,
            pinned: Document::new(),
            collate_filter: false,
            pipeline: Vec::new(),
            key_filter: Document::new(),
            projection: None,
            hint: None,
            join: None,
        }
    }

    /// This selection, restricted to the rows whose keys also match `filter`.
    pub(crate) fn with_key_filter(&self, filter: Document) -> Self {
        Self { key_filter: all_of([self.key_filter.clone(), filter]), ..self.clone() }
    }

    /// All the rows of the pin.
    pub(crate) fn only_pin(&self) -> Self {
        Self { filter: self.pinned.clone(), key_filter: Document::new(), ..self.clone() }
    }

    pub(crate) fn restrict(&mut self, filter: Document) {
        // All filters go in one flat `$and`.
        let has_one_field = self.filter.len() == 1;
        match self.filter.get_array_mut("$and") {
            Ok(filters) if has_one_field && !filter.is_empty() => filters.push(filter.into()),
            _ => self.filter = all_of([std::mem::take(&mut self.filter), filter]),
        }
    }

    /// Returns only `paths` and the keys.
    pub(crate) fn project(&mut self, paths: Option<Vec<String>>) {
        let keys = self.spec.keys.iter().map(|key| key.get_projected_path().to_owned());
        self.projection = paths.map(|paths| paths.into_iter().chain(keys).collect());
    }

    /// Returns `_id` too, whatever else it returns.
    pub(crate) fn keep_id(&mut self) {
        self.projection.iter_mut().for_each(|paths| paths.push("_id".to_owned()));
    }

    /// The same rows, with only their keys, which an index can give without the documents.
    pub(crate) fn keys_only(&self) -> Self {
        let mut keys = Self { join: None, ..self.clone() };
        keys.project(Some(Vec::new()));
        keys
    }

    pub(crate) fn has_only_keys(&self) -> bool {
        let is_key =
            |path: &String| self.spec.declared().keys.iter().any(|key| key.get_projected_path() == path);
        self.projection.as_ref().is_some_and(|paths| paths.iter().all(is_key))
    }

    /// The same rows, with only their keys and `_id`.
    pub(crate) fn keys_and_id(&self) -> Self {
        let mut keys = self.keys_only();
        keys.keep_id();
        keys
    }

    /// The projection document for a command.
    pub(crate) fn projection(&self) -> Option<Document> {
        self.projection.as_deref().map(projection)
    }
}

/// A projection to exactly `paths`. The server rejects a path together with one of its ancestors.
pub(crate) fn projection(paths: &[String]) -> Document {
    let inside_another = |path: &&String| paths.iter().any(|outer| outer != *path && is_within(path, outer));
    let mut outermost: Vec<_> = paths.iter().filter(|path| !inside_another(path)).collect();
    outermost.sort();
    let mut projection: Document = outermost.into_iter().map(|path| (path.clone(), Bson::Int32(1))).collect();
    if !paths.iter().any(|path| is_within(path, "_id")) {
        projection.insert("_id", 0);
    }
    projection
}
