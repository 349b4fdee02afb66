//! One collection, and what its indexes can do for an order.

use mongodb::bson::{Document, doc};

use super::collation::resolves_to;
use super::{IndexInfo, ServerCapabilities};
use crate::bson::ordering::contains_text;
use crate::filter::implication::implies;
use crate::filter::predicate::{Predicate, get_predicates};
use crate::key::comparator::KeyComparator;
use crate::order::spec::{Direction, OrderSpec};
use crate::query::selection::Selection;

/// A collection at the time of one listing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CollectionInfo {
    pub(crate) kind: CollectionKind,
    /// The finished, visible indexes. Only a [`CollectionKind::Collection`] has any.
    pub(crate) indexes: Vec<IndexInfo>,
    /// The collection's default collation, unless it is the simple one.
    pub(crate) collation: Option<Document>,
    /// The indexes that are still being built. `None` if the server lists them as if they were finished.
    unfinished_indexes: Option<Vec<IndexInfo>>,
    /// The indexes of a time series. They hold buckets of rows, so no plan names them.
    bucket_indexes: Vec<IndexInfo>,
    pub(crate) server: ServerCapabilities,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CollectionKind {
    Collection,
    /// It does not exist yet.
    Missing,
    View,
    TimeSeries,
    /// This user may not list its indexes, or the server has no `listIndexes`.
    Unlisted,
}

impl CollectionInfo {
    /// From the entries of `listIndexes`. `lists_builds` says that the command had `includeBuildUUIDs`.
    pub(crate) fn new(entries: &[Document], lists_builds: bool, server: ServerCapabilities) -> Self {
        let mut info = Self::without_indexes(CollectionKind::Collection, server);
        let unfinished =
            entries.iter().filter_map(|entry| IndexInfo::parse(entry.get_document("spec").ok()?));
        info.unfinished_indexes = lists_builds.then(|| unfinished.collect());
        let indexes: Vec<_> = entries.iter().filter_map(IndexInfo::parse).collect();
        if let Some(primary) = indexes.iter().find(|index| index.is_primary()) {
            // The index on `_id` always has the collection's collation.
            info.collation.clone_from(&primary.collation);
            info.indexes = indexes;
        } else {
            info.kind = CollectionKind::TimeSeries;
            info.bucket_indexes = indexes;
        }
        info
    }

    /// A plain collection that has the generated index of `spec`.
    pub(crate) fn expected_for(spec: &OrderSpec) -> Self {
        let index = spec.index();
        let own = index.options.and_then(|options| options.name).map(|name| {
            doc! {
                "name": name,
                "key": index.keys,
                "unique": spec.unique,
                "partialFilterExpression": &spec.partial,
                "collation": &spec.collation,
            }
        });
        let entries: Vec<_> = [doc! { "name": "_id_", "key": { "_id": 1 } }].into_iter().chain(own).collect();
        Self::new(&entries, true, ServerCapabilities::TYPICAL)
    }

    pub(crate) fn without_indexes(kind: CollectionKind, server: ServerCapabilities) -> Self {
        let unfinished_indexes = Some(Vec::new());
        Self {
            kind,
            indexes: Vec::new(),
            collation: None,
            unfinished_indexes,
            bucket_indexes: Vec::new(),
            server,
        }
    }

    pub(crate) fn lists_builds(&self) -> bool {
        self.unfinished_indexes.is_some()
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.indexes.iter().any(|index| index.clustered)
    }

    pub(crate) fn get_index(&self, name: &str) -> Option<&IndexInfo> {
        self.indexes.iter().chain(&self.bucket_indexes).find(|index| index.name == name)
    }

    /// Whether a plan that was made from `other`, and hints `index_name`, returns the right rows here.
    pub(crate) fn agrees_with(&self, other: &Self, index_name: Option<&str>) -> bool {
        self.kind == other.kind
            && self.collation == other.collation
            && index_name.is_none_or(|name| self.get_index(name) == other.get_index(name))
    }

    /// The collation that queries in this order run under, if it is known and not the simple one.
    pub(crate) fn collation_of<'a>(&'a self, spec: &'a OrderSpec) -> Option<&'a Document> {
        let collation = spec.collation.as_ref().or(self.collation.as_ref());
        collation.filter(|collation| collation.get_str("locale").ok() != Some("simple"))
    }

    /// Whether `index` compares text as a query with no collation of its own does.
    pub(crate) fn has_default_collation(&self, index: &IndexInfo) -> bool {
        index.collation == self.collation
    }

    /// Whether there is such a collation.
    pub(crate) fn is_collated(&self, spec: &OrderSpec) -> bool {
        self.collation_of(spec).is_some()
    }

    /// Whether this order makes a query compare text differently from the collection.
    pub(crate) fn is_overridden_by(&self, spec: &OrderSpec) -> bool {
        // The server rejects any collation but a view's own.
        if spec.collation.is_none() || self.kind == CollectionKind::View {
            return false;
        }
        // An index that was generated for this order shows all the options that its collation resolves to.
        let is_shown_by_index = || self.usable(spec).any(|index| index.collation == self.collation);
        !resolves_to(self.collation_of(spec), self.collation.as_ref(), is_shown_by_index)
    }

    /// Whether the selection's filter may treat two different texts as equal.
    pub(crate) fn collates_filter(&self, selection: &Selection) -> bool {
        self.kind != CollectionKind::Collection
            || self.collation.is_some()
            || selection.collate_filter && self.is_collated(&selection.spec)
    }

    pub(crate) fn comparator<'a>(&self, spec: &'a OrderSpec, direction: Direction) -> KeyComparator<'a> {
        let is_unknown = self.kind != CollectionKind::Collection && spec.collation.is_none();
        KeyComparator { spec, direction, collated: is_unknown || self.is_collated(spec) }
    }

    /// The indexes that hold every row and compare text as this order does.
    pub(crate) fn usable<'a>(&'a self, spec: &OrderSpec) -> impl Iterator<Item = &'a IndexInfo> {
        self.usable_under(spec, &[])
    }

    /// The same for the rows that match `filter`, which a partial index may hold all of.
    pub(crate) fn usable_under<'a>(
        &'a self,
        spec: &OrderSpec,
        filter: &[Predicate],
    ) -> impl Iterator<Item = &'a IndexInfo> {
        self.indexes.iter().filter(move |index| self.is_usable(index, spec, filter))
    }

    fn is_usable(&self, index: &IndexInfo, spec: &OrderSpec, filter: &[Predicate]) -> bool {
        let collation = self.collation_of(spec);
        index.ordered
            && !index.is_sparse()
            && index.has_collation(collation, spec)
            && index.has_every_match(filter, collation.is_some())
    }

    /// Whether `index` has an entry for every row of `selection`.
    pub(crate) fn holds_all_rows(&self, index: &IndexInfo, selection: &Selection) -> bool {
        let spec = &*selection.spec;
        let leading_matches = selection.pipeline.iter().map_while(|stage| stage.get_document("$match").ok());
        let filter: Vec<_> =
            [&selection.filter].into_iter().chain(leading_matches).flat_map(get_predicates).collect();
        // A partial filter compares text under its index's collation, which may match fewer texts than the query's.
        let has_stricter_filter = index.partial_filter.values().any(contains_text)
            && self.collates_filter(selection)
            && !index.has_collation(self.collation_of(spec), spec);
        let collated = self.is_collated(spec) || index.collation.is_some();
        !has_stricter_filter && index.has_every_match(&filter, collated)
    }

    /// Whether the server might read rows in this order from an index, under some filter.
    pub(crate) fn may_give_order(&self, spec: &OrderSpec) -> bool {
        self.kind != CollectionKind::Collection
            || self.indexes.iter().any(|index| spec.paths().all(|path| index.holds(path)))
    }

    /// Whether a trusted index keeps any two rows from having equal keys.
    pub(crate) fn proves_unique(&self, spec: &OrderSpec) -> bool {
        // Each shard checks `_id` for itself alone.
        self.usable(spec).any(|index| {
            index.is_unique_within(&spec.paths())
                && index.is_trusted(spec)
                && !(self.server.sharded && index.is_primary())
        })
    }

    /// Whether an index will be equivalent to the order's own, once the builds in progress have finished.
    pub(crate) fn will_have_index_for(&self, spec: &OrderSpec) -> bool {
        let mut finished = self.clone();
        finished.indexes.extend(self.unfinished_indexes.iter().flatten().cloned());
        finished.index_for(spec).is_some()
    }

    /// Whether an index leads with the order's prefix and its first key.
    pub(crate) fn begins_order(&self, spec: &OrderSpec) -> bool {
        let field_count = spec.prefix.len() + 1;
        self.usable_under(spec, &get_predicates(&spec.partial))
            .any(|index| index.paths().take(field_count).eq(spec.index_paths().take(field_count)))
    }

    /// An index that is equivalent to the order's own. A trusted one is preferred.
    pub(crate) fn index_for(&self, spec: &OrderSpec) -> Option<&IndexInfo> {
        let partial = get_predicates(&spec.partial);
        let mut candidates = self.indexes.iter().chain(&self.bucket_indexes).filter(|index| {
            self.is_usable(index, spec, &partial)
                && implies(&get_predicates(&index.partial_filter), &partial, false)
        });
        let has_keys = |index: &&IndexInfo| {
            index.locate(&spec.keys).is_some_and(|(offset, _)| index.paths().take(offset).eq(&spec.prefix))
        };
        let index = candidates.clone().filter(has_keys).min_by_key(|index| !index.is_trusted(spec))?;
        (!spec.unique || candidates.any(|index| index.is_unique_within(&spec.index_paths()))).then_some(index)
    }
}
