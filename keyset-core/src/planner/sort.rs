//! Chooses a command's sort. It is the order's own, except where the server would apply that incorrectly.

use std::ops::Range;

use mongodb::bson::{Bson, Document, doc};

use super::{comparison, workarounds};
use crate::catalog::CollectionInfo;
use crate::key::comparator::KeyComparator;
use crate::key::interval::KeyInterval;
use crate::order::key;
use crate::order::spec::{Direction, OrderSpec};
use crate::query::selection::Selection;

/// What is known of how the server will find a command's rows.
#[derive(Clone, Copy)]
pub(super) struct SortInput {
    /// It may merge several index scans, and fetch the documents before the merge.
    pub(super) may_merge: bool,
    pub(super) is_hinted: bool,
}

pub(super) enum SortChoice<'a> {
    /// `null_group_keys` are the keys at which the reply may have missing and null in the wrong order.
    Sort { sort: Document, null_group_keys: Range<usize> },
    /// The interval starts inside the null group with these keys, which needs a scan of its own.
    SplitAtNullGroup(&'a [Bson]),
}

pub(super) fn choose<'a>(
    interval: &KeyInterval<'a>,
    comparator: KeyComparator,
    input: SortInput,
    selection: &Selection,
    catalog: &CollectionInfo,
) -> SortChoice<'a> {
    let KeyComparator { spec, direction, .. } = comparator;
    let first_sorted_key = get_first_sorted_key(interval, spec);
    let sort = key::sort(&spec.keys[first_sorted_key..], direction);
    // Two nulls in the last key are a tie, so only the keys before it matter.
    let null_group_keys = if input.may_merge { first_sorted_key..spec.keys.len() - 1 } else { 0..0 };
    // With no index to merge from, the server sorts anyway. Forcing that is correct even if an index is built meanwhile.
    let has_no_index = !null_group_keys.is_empty() && !catalog.may_give_order(spec);
    if (has_no_index || !input.is_hinted && workarounds::may_omit_sort(&sort, selection, catalog))
        && let Some(sort) = workarounds::force_blocking_sort(sort.clone())
    {
        return SortChoice::Sort { sort, null_group_keys: 0..0 };
    }
    let group_length = interval.common_prefix.len() + 1;
    match interval.start.and_then(|start| start.values.split_at_checked(group_length)) {
        Some((group @ [.., Bson::Null], [_, ..])) if !null_group_keys.is_empty() => {
            SortChoice::SplitAtNullGroup(group)
        }
        _ => SortChoice::Sort { sort, null_group_keys },
    }
}

/// Inside a null group, rows are sorted by the later keys alone, so that no merge compares the nulls.
/// This is the index of the first of those keys, or 0 outside such a group.
pub(super) fn get_first_sorted_key(interval: &KeyInterval, spec: &OrderSpec) -> usize {
    let prefix = &interval.common_prefix[..interval.common_prefix.len().min(spec.keys.len() - 1)];
    prefix.iter().rposition(|value| *value == Bson::Null).map_or(0, |index| index + 1)
}

/// The stages that sort rows with no index, and then apply `limit_stages`. The partition number of each key with a rank or
/// moved nulls is added before the sort and removed afterwards.
pub(super) fn write_stages(
    spec: &OrderSpec,
    direction: Direction,
    limit_stages: impl IntoIterator<Item = Document>,
) -> Vec<Document> {
    let mut partitions = Document::new();
    let mut sort = Document::new();
    for (index, (key, (path, sign))) in spec.keys.iter().zip(spec.sort(direction)).enumerate() {
        if !key.is_native() {
            let name = format!("_keyset_partition_{index}");
            partitions.insert(&name, comparison::get_partition(&key.placement, &comparison::get_value(key)));
            sort.insert(name, &sign);
        }
        sort.insert(path, sign);
    }
    let mut stages = vec![doc! { "$sort": workarounds::force_blocking_sort(sort.clone()).unwrap_or(sort) }];
    stages.extend(limit_stages);
    if !partitions.is_empty() {
        stages.push(doc! { "$unset": partitions.keys().collect::<Vec<_>>() });
        stages.insert(0, doc! { "$set": partitions });
    }
    stages
}
