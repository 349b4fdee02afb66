//! Splits a scan whose first key has a rank or moved nulls into its value partitions: one for each listed value, and one for
//! all the others. Inside a partition the key is constant or has its native order, so an index can provide it.

use std::cmp::Ordering;

use mongodb::bson::{Bson, doc};

use super::AccessPlan;
use super::constant_key::remove_first_key;
use crate::bson::ordering::TypeOrder;
use crate::catalog::CollectionKind;
use crate::error::Result;
use crate::key::comparator;
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::order::key::Placement;
use crate::planner::context::PlanContext;
use crate::planner::index_match::{IndexMatch, accepts_hint};
use crate::planner::logical::LogicalScan;
use crate::planner::physical::PhysicalPlan;
use crate::planner::{index_use, workarounds};
use crate::query::selection::Selection;

/// The most listed values that are scanned one by one where the cost of each scan is unknown.
const MAX_UNCOSTED_VALUES: usize = 8;

/// The first partition that the range reaches, and then the rest of the range.
pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { scan, selection, .. } = *context;
    let key = &context.spec().keys[0];
    if key.is_native() || !context.is_divisible() || !is_cheaper_than_computed_sort(context) {
        return Ok(None);
    }
    let placement = &key.placement;
    let last_index = placement.listed().0.len();
    // Converts a partition's number to its index in scan order, and back.
    let convert =
        |number: usize| if key.ascends(scan.range.direction) { number } else { last_index - number };
    // `executor::ranks` has normalized each value that only the server could find in the list.
    let get_index = |value: &Bson| {
        convert(
            comparator::find_partition(placement, value, false).unwrap_or(placement.get_unlisted_partition()),
        )
    };
    let get_bound_index = |bound: &KeyBound| get_index(&bound.position.values()[0]);
    let start_index = scan.range.starts.iter().map(get_bound_index).max().unwrap_or(0);
    let end_index = scan.range.ends.iter().map(get_bound_index).min().unwrap_or(last_index);

    for index in start_index..=end_index {
        let value = placement.get_partition_value(convert(index));
        let locate = |other: &Bson| get_index(other).cmp(&index);
        let mut scans = match value {
            Some(value) => {
                let selection = selection.with_key_filter(doc! { &*key.path: { "$eq": value } });
                Vec::from_iter(remove_first_key(selection, &scan.range, value, locate)?)
            }
            None => plan_unlisted_values(scan, locate)?,
        };
        if scans.is_empty() {
            continue;
        }
        if index < end_index {
            // Of two adjacent partitions, at least one is a single value.
            let next_value = placement.get_partition_value(convert(index + 1));
            let position = KeyTuple::from_values(next_value.or(value).into_iter().cloned().collect())?;
            let starts = vec![KeyBound { position, inclusive: next_value.is_some() }];
            scans.push(LogicalScan::new(scan.selection.clone(), KeyRange { starts, ..scan.range.clone() }));
        }
        return Ok(Some(AccessPlan::delegate(PhysicalPlan::Concat(scans))));
    }
    Ok(Some(AccessPlan::delegate(PhysicalPlan::Empty)))
}

/// Without an index, one computed sort is cheaper than a collection scan for each partition.
fn is_cheaper_than_computed_sort(context: &PlanContext) -> bool {
    let PlanContext { selection, predicates, catalog, .. } = *context;
    // A computed sort is an aggregation, which rejects these operators.
    if predicates.iter().copied().any(workarounds::is_for_find_only) {
        return true;
    }
    let has_few_values = context.spec().keys[0].placement.listed().0.len() <= MAX_UNCOSTED_VALUES;
    if catalog.kind != CollectionKind::Collection {
        return has_few_values;
    }
    let found = IndexMatch::find(1, selection, predicates, catalog);
    let has_index = match (&selection.hint, found) {
        (Some(_), found) => found.is_some(),
        // A scan with no limit reads every match. If the filter has a better index, each partition would read that again.
        (None, Some(found)) if context.limits.limit.is_none() => {
            found.is_provably_best(context.spec(), catalog)
        }
        (None, _) => index_use::can_provide_first_key(context.spec(), predicates, catalog),
    };
    has_index && (has_few_values || accepts_hint(selection, predicates))
}

/// The scans of the partition of unlisted values. `locate` compares the partition of a value with that one.
fn plan_unlisted_values(scan: &LogicalScan, locate: impl Fn(&Bson) -> Ordering) -> Result<Vec<LogicalScan>> {
    let spec = &scan.selection.spec;
    let key = &spec.keys[0];
    let mut range = scan.range.clone();
    for bounds in [&mut range.starts, &mut range.ends] {
        bounds.retain(|bound| locate(&bound.position.values()[0]).is_eq());
    }
    let keys = std::iter::once(key.to_native()).chain(spec.keys[1..].iter().cloned());
    let selection = Selection { spec: spec.sub_order(None, keys.collect()), ..(*scan.selection).clone() };
    let starts_above_null =
        range.starts.iter().any(|start| TypeOrder::of(&start.position.values()[0]) > TypeOrder::Null);
    // A predicate on the key prevents a seek, so one is sent only if the range cannot exclude the listed values.
    let exclusion = match &key.placement {
        Placement::Ranked(values) => doc! { "$nin": &values[..] },
        _ if !starts_above_null => doc! { "$ne": null },
        _ if key.ascends(range.direction) => return Ok(vec![LogicalScan::new(selection, range)]),
        _ => {
            let scan = LogicalScan::new(selection, range);
            let nulls = KeyBound::excluding(KeyTuple::from_values(vec![Bson::Null])?);
            return Ok(vec![scan.clone().with_end(nulls.clone()), scan.with_start(nulls)]);
        }
    };
    Ok(vec![LogicalScan::new(selection.with_key_filter(doc! { &*key.path: exclusion }), range)])
}
