//! Matches a filter and an order against the indexes.

use mongodb::bson::Bson;

use super::workarounds;
use crate::bson::ordering::{is_nan, is_plain};
use crate::catalog::{CollectionInfo, IndexInfo};
use crate::filter::implication::implies;
use crate::filter::predicate::{self, Predicate, get_operators, get_predicates, is_within};
use crate::order::key::SortKey;
use crate::order::spec::{Direction, OrderSpec};
use crate::query::selection::Selection;

/// The most index ranges that are merged. Planning time grows with each.
const MAX_RANGES: usize = 2_000;

/// A merge reads one index entry from each branch before it returns a row. Up to this many branches, no other plan can be
/// much cheaper.
const MAX_CHEAP_BRANCHES: usize = 90;

/// An index that provides a selection's rows in order, and how it answers the filter.
pub(super) struct IndexMatch<'a> {
    pub(super) index: &'a IndexInfo,
    /// The direction of the order in which the index is stored.
    pub(super) direction: Direction,
    /// The values that the filter allows for each field before the keys. Each combination is one index range, which is
    /// sorted by itself.
    pub(super) equality_prefix: Vec<&'a [Bson]>,
    /// The one value that the filter allows for each of the first keys.
    pub(super) constant_keys: Vec<&'a Bson>,
    /// The filter's `$gt`, `$gte`, `$lt` and `$lte` on the key after those.
    pub(super) key_comparisons: Vec<(&'a str, &'a Bson)>,
    /// The predicates that the three fields above come from, in that order.
    pub(super) bounding: Vec<Predicate<'a>>,
    /// An `$in`, a null, a `$ne` or a `$nin` on that same key. It bounds a filtered scan, but not a seek.
    pub(super) key_list: Option<Predicate<'a>>,
    /// The predicates that every row of a partial index matches.
    guaranteed: Vec<Predicate<'a>>,
    /// The other predicates. They only reject rows that the scan has already examined.
    pub(super) residual: Vec<Predicate<'a>>,
}

impl<'a> IndexMatch<'a> {
    /// The best index that provides the whole order, if the planner may choose one. `filter` is the predicates of `selection`.
    pub(super) fn find_for_hint(
        selection: &Selection,
        filter: &[Predicate<'a>],
        catalog: &'a CollectionInfo,
    ) -> Option<Self> {
        if !selection.spec.is_native() || !can_choose_index(selection, filter) {
            return None;
        }
        Self::find(selection.spec.keys.len(), selection, filter, catalog)
    }

    /// The index with the smallest residual, of those that provide the first `key_count` keys.
    pub(super) fn find(
        key_count: usize,
        selection: &Selection,
        filter: &[Predicate<'a>],
        catalog: &'a CollectionInfo,
    ) -> Option<Self> {
        let spec = &*selection.spec;
        let is_allowed =
            |index: &&IndexInfo| selection.hint.as_ref().is_none_or(|hint| index.is_named_by(hint));
        let collated = catalog.is_collated(spec);
        let indexes = catalog.usable_under(spec, filter).filter(is_allowed);
        let matches = indexes.filter_map(|index| Self::new(&spec.keys[..key_count], index, filter, collated));
        matches.min_by_key(|found| {
            (
                found.residual.len(),
                found.count_ranges(),
                !found.covers(selection),
                found.index.partial_filter.is_empty(),
                !found.index.is_trusted(spec),
                found.index.fields.len(),
            )
        })
    }

    /// The index with the smallest residual, of those that provide any of the first `max_key_count` keys, and how many it
    /// provides. In a tie, more keys are better.
    pub(super) fn find_longest(
        max_key_count: usize,
        selection: &Selection,
        filter: &[Predicate<'a>],
        catalog: &'a CollectionInfo,
    ) -> Option<(usize, Self)> {
        let find = |key_count| Some((key_count, Self::find(key_count, selection, filter, catalog)?));
        (1..=max_key_count).rev().filter_map(find).min_by_key(|(_, found)| found.residual.len())
    }

    /// The collection itself, if it is clustered in this order.
    pub(super) fn find_clustered(
        spec: &OrderSpec,
        filter: &[Predicate<'a>],
        catalog: &'a CollectionInfo,
    ) -> Option<Self> {
        Self::new(&spec.keys, catalog.usable(spec).find(|index| index.clustered)?, filter, false)
    }

    fn new(keys: &[SortKey], index: &'a IndexInfo, filter: &[Predicate<'a>], collated: bool) -> Option<Self> {
        let (prefix_length, direction) = index.locate(keys)?;
        let mut found = Self {
            index,
            direction,
            equality_prefix: Vec::new(),
            constant_keys: Vec::new(),
            key_comparisons: Vec::new(),
            bounding: Vec::new(),
            key_list: None,
            guaranteed: Vec::new(),
            residual: filter.to_vec(),
        };
        for path in index.paths().take(prefix_length) {
            let (predicate, values) = take_values(&mut found.residual, path)?;
            found.equality_prefix.push(values);
            found.bounding.push(predicate);
        }
        found.match_keys(keys);
        let partial = get_predicates(&index.partial_filter);
        if !partial.is_empty() {
            let is_guaranteed = |predicate: &mut Predicate| implies(&partial, &[*predicate], collated);
            found.guaranteed = found.residual.extract_if(.., is_guaranteed).collect();
        }
        (found.count_ranges() <= MAX_RANGES).then_some(found)
    }

    /// Moves the predicates that bound `keys` out of the residual.
    fn match_keys(&mut self, keys: &[SortKey]) {
        for path in keys.iter().map(|key| &*key.path) {
            self.key_list = match take_values(&mut self.residual, path) {
                Some((predicate, [value])) if is_plain(value) => {
                    self.constant_keys.push(value);
                    self.bounding.push(predicate);
                    continue;
                }
                Some((predicate, _)) => Some(predicate),
                None => self.residual.extract_if(.., |predicate| is_exclusion_on(*predicate, path)).next(),
            };
            for predicate in self.residual.extract_if(.., |predicate| is_range_on(*predicate, path)) {
                let comparisons = get_operators(predicate.operand).into_iter().flatten();
                self.key_comparisons.extend(comparisons.map(|(name, value)| (name.as_str(), value)));
                self.bounding.push(predicate);
            }
            break;
        }
    }

    pub(super) fn count_ranges(&self) -> usize {
        self.equality_prefix.iter().fold(1, |count, values| count.saturating_mul(values.len()))
    }

    /// Whether the equality prefix has a null, which the server must test on the document.
    pub(super) fn has_null_prefix(&self) -> bool {
        self.equality_prefix.iter().any(|values| values.contains(&Bson::Null))
    }

    pub(super) fn has_residual_on_index(&self) -> bool {
        self.residual.iter().any(|predicate| self.index.holds(predicate.name))
    }

    /// The predicates that the index's bounds answer.
    pub(super) fn get_answered_predicates(&self) -> impl Iterator<Item = Predicate<'a>> {
        self.bounding.iter().copied().chain(self.key_list)
    }

    /// The predicates on the index's fields, except the equality prefix.
    pub(super) fn get_index_predicates(&self) -> impl Iterator<Item = Predicate<'a>> {
        let residual = self.residual.iter().copied().filter(|predicate| self.index.holds(predicate.name));
        self.get_answered_predicates().skip(self.equality_prefix.len()).chain(residual)
    }

    /// The predicates that the server evaluates on the document.
    pub(super) fn get_document_predicates(&self) -> impl Iterator<Item = Predicate<'a>> {
        let residual = self.residual.iter().filter(|predicate| !self.index.holds(predicate.name));
        residual.chain(&self.guaranteed).copied()
    }

    /// Whether the index has every field that the query reads.
    pub(super) fn covers(&self, selection: &Selection) -> bool {
        let has_all = |paths: &Vec<String>| paths.iter().all(|path| self.index.holds(path));
        selection.projection.as_ref().is_some_and(has_all) && self.get_document_predicates().next().is_none()
    }

    /// Whether a merge of its ranges reads many entries before it returns a row.
    pub(super) fn is_wide(&self, spec: &OrderSpec) -> bool {
        self.count_ranges() > 1 && self.count_ranges() * spec.keys.len() > MAX_CHEAP_BRANCHES
    }

    /// Whether no other plan could examine far less than a scan of this index.
    pub(super) fn is_provably_best(&self, spec: &OrderSpec, catalog: &CollectionInfo) -> bool {
        let mut others = catalog.indexes.iter().filter(|index| !std::ptr::eq(*index, self.index));
        // An index without the `$in` field may find a page's rows in fewer keys than a merge has branches.
        let has_shorter_prefix = |index: &IndexInfo| {
            let is_answered = |path| self.get_answered_predicates().any(|predicate| predicate.name == path);
            index.locate(&spec.keys).is_some_and(|(prefix_length, _)| {
                prefix_length < self.equality_prefix.len()
                    && index.paths().take(prefix_length).all(is_answered)
            })
        };
        if self.is_wide(spec) && others.clone().any(has_shorter_prefix) {
            return false;
        }
        if self.residual.is_empty() {
            return true;
        }
        let Some(residual) = predicate::get_read_paths(self.residual.iter().copied()) else { return false };
        // Inside an `$or` or an `$expr`, the server may derive bounds even from this index's own fields.
        let nested = predicate::get_read_paths(self.get_document_predicates()).unwrap_or_default();
        if self.index.paths().any(|field| constrains(&nested, field)) {
            return false;
        }
        let answered = self.get_answered_predicates().map(|predicate| predicate.name);
        let constrained: Vec<_> = residual.iter().copied().chain(answered).chain(spec.paths()).collect();
        !others.any(|index| {
            let partial = get_predicates(&index.partial_filter);
            let mut fields = index.paths().chain(predicate::get_read_paths(partial).unwrap_or_default());
            constrains(&constrained, &index.fields[0].0) && fields.any(|field| constrains(&residual, field))
        })
    }
}

/// Whether the command's rows come directly from an index that can be hinted.
pub(super) fn accepts_hint(selection: &Selection, filter: &[Predicate]) -> bool {
    selection.pipeline.is_empty() && !filter.iter().copied().any(workarounds::forbids_hint)
}

/// Whether the planner, and not the user, may choose that index.
pub(super) fn can_choose_index(selection: &Selection, filter: &[Predicate]) -> bool {
    selection.hint.is_none() && accepts_hint(selection, filter)
}

/// The one value that `filter` allows for `path`.
pub(super) fn find_constant<'a>(filter: &[Predicate<'a>], path: &str) -> Option<&'a Bson> {
    if let (_, [value]) = take_values(&mut filter.to_vec(), path)? { Some(value) } else { None }
}

/// Removes the predicate that lists the fewest values for `path`.
fn take_values<'a>(filter: &mut Vec<Predicate<'a>>, path: &str) -> Option<(Predicate<'a>, &'a [Bson])> {
    let on_path = filter.iter().enumerate().filter(|(_, predicate)| predicate.name == path);
    let lists = on_path.filter_map(|(index, predicate)| Some((index, predicate.allowed_values()?)));
    let (index, values) =
        lists.filter(|(_, values)| values.iter().all(is_indexable)).min_by_key(|(_, values)| values.len())?;
    Some((filter.remove(index), values))
}

fn is_exclusion_on(predicate: Predicate, path: &str) -> bool {
    let is_exclusion = |(name, operand): (&String, &Bson)| match (name.as_str(), operand) {
        ("$nin", Bson::Array(values)) => values.iter().all(is_indexable),
        (name, value) => name == "$ne" && is_indexable(value),
    };
    predicate.name == path && get_operators(predicate.operand).is_some_and(|all| all.iter().all(is_exclusion))
}

/// Whether `value` can be an index bound.
fn is_indexable(value: &Bson) -> bool {
    is_plain(value) || *value == Bson::Null
}

fn is_range_on(predicate: Predicate, path: &str) -> bool {
    let is_comparison =
        |(name, value): (&String, _)| predicate::is_range_operator(name) && is_plain(value) && !is_nan(value);
    predicate.name == path
        && get_operators(predicate.operand).is_some_and(|all| all.iter().all(is_comparison))
}

/// Whether a predicate on one of `paths` could bound the index field `field`, which may be a wildcard.
pub(super) fn constrains(paths: &[&str], field: &str) -> bool {
    let field = field.trim_end_matches("$**").trim_end_matches('.');
    paths.iter().any(|path| field.is_empty() || is_within(path, field) || is_within(field, path))
}
