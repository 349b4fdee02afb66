//! Determines which value partition of a ranked key each bound of a range is in.
//!
//! Under a case-insensitive collation "URGENT" ranks as "urgent" does, and only the server can evaluate that.

use std::cmp::Ordering;
use std::slice;

use mongodb::bson::{Bson, RawBsonRef};

use crate::bson::ordering::compare;
use crate::driver::{CollectionReader, Memo};
use crate::error::{Error, Result};
use crate::key::comparator::find_partition;
use crate::key::tuple::KeyTuple;
use crate::order::key::Placement;
use crate::order::spec::OrderSpec;
use crate::planner::aggregation;
use crate::planner::logical::LogicalScan;

/// Replaces each value of a bound that equals a listed value with the listed one. Afterwards a binary comparison finds
/// each value's partition.
pub(super) async fn normalize_bounds(reader: &CollectionReader<'_>, scan: &mut LogicalScan) -> Result<()> {
    let LogicalScan { selection, range, .. } = scan;
    let spec = &*selection.spec;
    let collated = reader.get_catalog().await?.comparator(spec, range.direction).collated;
    for (key_index, key) in spec.keys.iter().enumerate() {
        let Placement::Ranked(list) = &key.placement else { continue };
        check_distinct(reader, spec, key_index, collated).await?;
        for bound in range.starts.iter_mut().chain(&mut range.ends) {
            if let Some(value) = bound.position.values().get(key_index)
                && find_partition(&key.placement, value, collated).is_none()
                && let [Some(list_index)] =
                    find_in_list(reader, spec, list, slice::from_ref(value)).await?[..]
            {
                let mut values = bound.position.values().to_vec();
                values[key_index] = list[list_index].clone();
                bound.position = KeyTuple::from_values(values)?;
            }
        }
    }
    Ok(())
}

/// Fails if the key's rank lists two equal values, whose rows would be returned twice.
async fn check_distinct(
    reader: &CollectionReader<'_>,
    spec: &OrderSpec,
    key_index: usize,
    collated: bool,
) -> Result<()> {
    let memo = Memo::DistinctRank { order: spec.fingerprint, key_index, collated };
    if reader.collection.has_memo(memo) {
        return Ok(());
    }
    let key = &spec.keys[key_index];
    let (list, _) = key.placement.listed();
    let differ = |a, b| compare(a, b, collated).is_some_and(Ordering::is_ne);
    if !list.iter().enumerate().all(|(index, a)| list[..index].iter().all(|b| differ(a, b))) {
        let indexes = find_in_list(reader, spec, list, list).await?;
        if indexes.is_empty() {
            return Ok(());
        }
        if !indexes.into_iter().eq((0..list.len()).map(Some)) {
            let message =
                format!("the rank of `{}` lists two values that compare as equal; remove one", key.path);
            return Err(Error::misuse(message));
        }
    }
    reader.collection.add_memo(memo);
    Ok(())
}

/// The index in `list` of each of `values`. Through `mongos`, the result is empty if the database does not exist.
async fn find_in_list(
    reader: &CollectionReader<'_>,
    spec: &OrderSpec,
    list: &[Bson],
    values: &[Bson],
) -> Result<Vec<Option<usize>>> {
    let Some(row) = reader.read_all(aggregation::write_list_search(spec, list, values)).await?.pop() else {
        return Ok(Vec::new());
    };
    let indexes =
        row.raw().get_array(aggregation::LIST_INDEXES_FIELD).map_err(|_| Error::bad_reply("list"))?;
    let to_index =
        |value: RawBsonRef| usize::try_from(value.as_i32()?).ok().filter(|index| *index < list.len());
    Ok(indexes.into_iter().map(|value| to_index(value.ok()?)).collect())
}
