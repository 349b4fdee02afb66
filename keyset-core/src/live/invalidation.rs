//! Which writes may invalidate a live query.
//!
//! Only the server evaluates filters and order. This module only excludes writes that cannot change the result: those
//! to a row that is not on the page, and that fails the filter's equalities or sorts outside the page's neighbours. In
//! every other case the page is read again.

use std::cmp::Ordering;
use std::sync::Arc;

use mongodb::bson::{Bson, Timestamp};

use crate::bson::ordering;
use crate::catalog::CollectionInfo;
use crate::change_stream::dispatcher::RowState;
use crate::change_stream::event::{Event, Operation};
use crate::driver::id::Id;
use crate::driver::row::Row;
use crate::filter::predicate::{self, Predicate, get_predicates};
use crate::key::comparator::KeyComparator;
use crate::key::row_fields::get_key_value;
use crate::key::tuple::KeyTuple;
use crate::order::rules;
use crate::order::spec::{Direction, OrderSpec};
use crate::page::reader::PageReader;
use crate::page::window::Window;
use crate::planner::workarounds;

/// The most buckets that a query is indexed by. An `$in` that would exceed this is evaluated only by the server.
const MAX_BUCKETS: usize = 1_000;

/// What queries have in common when they differ only in values, as one screen's do for many tenants. An event is
/// analysed once for each shape.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct QueryShape {
    /// The paths that the filter restricts to one value or a list. A row's values at these are its *bucket*.
    pub(super) equality_paths: Vec<String>,
    /// The filter may treat different strings as equal.
    is_collated: bool,
    /// The paths of the sort keys. Empty if a pipeline may compute them.
    pub(super) key_paths: Vec<String>,
    /// The paths that determine whether a row matches, and where it sorts. `None` means any path.
    dependent_paths: Option<Vec<String>>,
    /// Rows outside the page matter too, because they are counted, skipped or input to a pipeline.
    depends_on_all_rows: bool,
}

/// What one event means for the queries of one shape.
#[derive(Clone)]
pub(super) struct EventEffect {
    pub(super) time: Timestamp,
    /// A hash of the row's `_id`.
    row_hash: Option<u64>,
    /// The bucket that the row may have entered.
    pub(super) new_bucket: Bucket,
    /// The bucket that it may have left, if the shape depends on all rows.
    pub(super) old_bucket: Bucket,
    /// The row's current sort keys, if they are known.
    keys: Option<Vec<Bson>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bucket {
    None,
    /// A hash of the values at the equality paths.
    One(u64),
    Any,
}

/// The writes that one live query depends on.
pub(super) struct InvalidationFilter {
    pub(super) shape: Arc<QueryShape>,
    /// The sorted hashes of the buckets that the filter allows.
    pub(super) bucket_hashes: Vec<u64>,
    /// The sorted hashes of the `_id` of each row that was read, including the page's neighbours.
    pub(super) row_hashes: Vec<u64>,
    /// The keys of the neighbours before and after the page. A row that enters outside them changes nothing.
    neighbour_keys: [Option<KeyTuple>; 2],
    spec: Arc<OrderSpec>,
    direction: Direction,
    keys_are_collated: bool,
    /// Any matching row can shift the page.
    can_shift: bool,
    has_counts: bool,
}

/// The parts of a live query that must be read again.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Staleness {
    pub(super) rows: bool,
    pub(super) counts: bool,
}

impl Staleness {
    pub(super) const ALL: Self = Self { rows: true, counts: true };
}

impl QueryShape {
    /// Whether routing `event` needs the row's current values.
    pub(super) fn needs_row(&self, event: &Event) -> bool {
        let reads_values = !self.equality_paths.is_empty() || !self.key_paths.is_empty();
        reads_values && event.may_modify(self.dependent_paths.as_deref())
    }

    pub(super) fn get_effect(&self, event: &Event, state: RowState) -> EventEffect {
        let time = event.time;
        let row_hash = event.id.as_ref().map(hash_id);
        if !event.may_modify(self.dependent_paths.as_deref()) {
            return EventEffect {
                time,
                row_hash,
                new_bucket: Bucket::None,
                old_bucket: Bucket::None,
                keys: None,
            };
        }
        let (new_bucket, keys) = match state {
            RowState::Deleted => (Bucket::None, None),
            RowState::Present(row) => (self.get_bucket(row), get_values(row, &self.key_paths)),
            RowState::Unknown => (Bucket::Any, None),
        };
        let old_bucket = if !self.depends_on_all_rows || event.operation == Operation::Insert {
            Bucket::None
        } else if let Some(pre_image) = &event.pre_image {
            self.get_bucket(pre_image)
        } else if event.may_modify(Some(&self.equality_paths)) {
            Bucket::Any
        } else {
            new_bucket
        };
        EventEffect { time, row_hash, new_bucket, old_bucket, keys }
    }

    fn get_bucket(&self, row: &Row) -> Bucket {
        get_values(row, &self.equality_paths)
            .map_or(Bucket::Any, |values| Bucket::One(ordering::hash(&values, self.is_collated)))
    }
}

impl InvalidationFilter {
    /// The filter of a query that has not been read yet.
    pub(super) fn new(page_reader: &PageReader, has_counts: bool, catalog: &CollectionInfo) -> Self {
        let selection = &page_reader.query.selection;
        let spec = &selection.spec;
        let has_pipeline = !selection.pipeline.is_empty();
        // After a stage that must be first, the filter applies to that stage's output, and not to the stored row.
        let filter = if selection.pipeline.first().is_some_and(workarounds::must_be_first_stage) {
            Vec::new()
        } else {
            get_predicates(&selection.filter)
        };
        let is_collated = catalog.collates_filter(selection);
        let (equality_paths, bucket_hashes) = list_buckets(&filter, is_collated);
        let mut key_paths = Vec::new();
        let mut dependent_paths = None;
        if !has_pipeline {
            key_paths.extend(spec.paths().map(str::to_owned));
            dependent_paths = predicate::get_read_paths(filter)
                .map(|paths| paths.into_iter().chain(spec.paths()).map(str::to_owned).collect());
        }
        let can_shift = has_pipeline || page_reader.request.skip > 0;
        let depends_on_all_rows = can_shift || has_counts;
        let direction = page_reader.query.binding.direction;
        Self {
            shape: Arc::new(QueryShape {
                equality_paths,
                is_collated,
                key_paths,
                dependent_paths,
                depends_on_all_rows,
            }),
            bucket_hashes,
            row_hashes: Vec::new(),
            neighbour_keys: [None, None],
            spec: spec.clone(),
            direction,
            keys_are_collated: catalog.comparator(spec, direction).collated,
            can_shift,
            has_counts,
        }
    }

    /// The filter of the same query, once it has read `window`.
    pub(super) fn with_window(self, window: &Window) -> Self {
        let adjacent_sides = [&window.behind, &window.ahead].map(Option::as_ref);
        let adjacent_rows = adjacent_sides.into_iter().filter_map(|adjacent| adjacent?.get_known_row());
        let ids = window.rows.iter().chain(adjacent_rows).filter_map(|row| row.id().ok());
        let neighbour_keys =
            adjacent_sides.map(|adjacent| Some(adjacent?.get_start_bound(&self.spec).ok()?.position));
        Self { row_hashes: sort_hashes(ids.map(|id| hash_id(&id))), neighbour_keys, ..self }
    }

    /// The parts of the query that an event with this `effect` may have changed.
    pub(super) fn evaluate(&self, effect: &EventEffect) -> Staleness {
        let allows_bucket = |bucket| match bucket {
            Bucket::One(hash) => self.bucket_hashes.binary_search(&hash).is_ok(),
            other => other == Bucket::Any,
        };
        let may_enter = allows_bucket(effect.new_bucket);
        let may_match = may_enter || allows_bucket(effect.old_bucket);
        let was_read = effect.row_hash.is_some_and(|hash| self.row_hashes.binary_search(&hash).is_ok());
        Staleness {
            rows: was_read
                || may_match && self.can_shift
                || may_enter && self.may_contain(effect.keys.as_deref()),
            counts: may_match && self.has_counts,
        }
    }

    /// Whether a row with these `keys` may sort between the page's neighbours.
    fn may_contain(&self, keys: Option<&[Bson]>) -> bool {
        let comparator =
            KeyComparator { spec: &self.spec, direction: self.direction, collated: self.keys_are_collated };
        let compare_with =
            |adjacent: &Option<KeyTuple>| comparator.compare(keys?, adjacent.as_ref()?.values());
        let [previous, next] = &self.neighbour_keys;
        compare_with(previous) != Some(Ordering::Less) && compare_with(next) != Some(Ordering::Greater)
    }
}

/// The equality paths of `filter`, and the sorted hashes of the combinations of values that it allows at them.
fn list_buckets(filter: &[Predicate], is_collated: bool) -> (Vec<String>, Vec<u64>) {
    let mut equalities: Vec<_> = filter
        .iter()
        // A row's lookup names these paths in a projection, which accepts fewer names than a filter.
        .filter(|predicate| rules::check_path(predicate.name).is_none())
        .filter_map(|predicate| Some((predicate.name, predicate.allowed_values()?)))
        .collect();
    equalities.sort_by_key(|(path, values)| (values.len(), *path));
    let mut paths = Vec::new();
    let mut combinations = vec![Vec::new()];
    for (path, values) in equalities {
        if combinations.len() * values.len() <= MAX_BUCKETS {
            paths.push(path.to_owned());
            let extend_prefix = |prefix: &Vec<_>| {
                values.iter().map(|value| [&prefix[..], &[value]].concat()).collect::<Vec<_>>()
            };
            combinations = combinations.iter().flat_map(extend_prefix).collect();
        }
    }
    (paths, sort_hashes(combinations.into_iter().map(|values| ordering::hash(values, is_collated))))
}

/// The values of `row` at `paths`. `None` if one is an array, or otherwise not a valid key.
fn get_values(row: &Row, paths: &[String]) -> Option<Vec<Bson>> {
    paths.iter().map(|path| Bson::try_from(get_key_value(row.raw(), path).ok()?).ok()).collect()
}

pub(super) fn hash_id(id: &Id) -> u64 {
    ordering::hash([&id.0], false)
}

fn sort_hashes(hashes: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut hashes: Vec<_> = hashes.collect();
    hashes.sort_unstable();
    hashes
}
