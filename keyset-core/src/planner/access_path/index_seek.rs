//! `min` and `max` start an index scan at a key tuple, with no `$or` to plan.
//!
//! `min` is inclusive and `max` exclusive, in the index's own order, whichever way the scan runs. So both name the boundary
//! just *before* a tuple. The boundary just after a tuple is the one before its successor, and not every value has one.

use std::cmp::Ordering;

use mongodb::bson::{Bson, Document};

use super::server_scan::ServerScanBuilder;
use super::{AccessPlan, FilterBounds, RangeForm, hint};
use crate::bson::adjacent;
use crate::bson::ordering::contains_text;
use crate::catalog::FeatureLevel;
use crate::error::Result;
use crate::key::comparator::KeyComparator;
use crate::key::interval::Boundary;
use crate::key::range::Side;
use crate::key::tuple::KeyTuple;
use crate::order::key::SortKey;
use crate::planner::command::Command;
use crate::planner::context::PlanContext;
use crate::planner::index_match::IndexMatch;
use crate::planner::physical::{PhysicalPlan, RecheckCause};
use crate::planner::workarounds;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { comparator, interval, .. } = context;
    let Some(found) = hint::choose(context).filter(|found| can_seek(context, found)) else { return Ok(None) };
    // A filter does not narrow a seek, so its predicates on the keys must become bounds too.
    let Some(derived_bounds) = derive_bounds(found, *comparator) else { return Ok(None) };
    let mut narrowed = interval.clone();
    for (side, values, inclusive) in &derived_bounds {
        narrowed.narrow(*side, Boundary::new(*side, values, *inclusive), *comparator);
    }
    let (Some(start), Some(end), []) = (narrowed.start, narrowed.end, &narrowed.incomparable[..]) else {
        return Ok(None);
    };
    let to_endpoint = |boundary: Boundary<'_>| Endpoint {
        values: boundary.values.to_vec(),
        is_after: boundary.after == (comparator.direction == found.direction),
        is_from_filter: !interval.endpoints().any(|(_, own)| std::ptr::eq(own.values, boundary.values)),
    };
    let order = start.compare(end, *comparator);
    let [start, end] = [start, end].map(to_endpoint);
    let filter_bounds = FilterBounds {
        constants: found.constant_keys.iter().copied().cloned().collect(),
        has_range: !found.key_comparisons.is_empty(),
        sets_start: start.is_from_filter,
        sets_end: end.is_from_filter,
    };
    let access = match order {
        None => None,
        Some(Ordering::Less) => build_seek(context, found, start, end)?,
        Some(_) => Some(AccessPlan::delegate(PhysicalPlan::Empty)),
    };
    Ok(access.map(|access| AccessPlan { filter_bounds: Some(filter_bounds), ..access }))
}

fn can_seek(context: &PlanContext, found: &IndexMatch) -> bool {
    let is_against_index = context.comparator.direction != found.direction;
    context.options.feature_level == FeatureLevel::Seeks
        && context.interval.is_bounded()
        && context.selection.join.is_none()
        // The one tuple that `max` can omit is read afterwards by its keys, which must be unique.
        && context.spec().is_total()
        && can_detect_ignored_bounds(context)
        && found.count_ranges() == 1
        && found.key_list.is_none()
        && !found.has_residual_on_index()
        // A filter beside a seek is evaluated on the document, so the index would no longer cover the query.
        && (context.predicates.is_empty() || !found.covers(context.selection))
        && (!found.has_null_prefix() || context.catalog.server.reads_null_as_one_value())
        && (!found.index.clustered || workarounds::can_seek_clustered(is_against_index, !found.bounding.is_empty()))
}

/// Under a collation, only a row with the exact text of a bound can be compared with it on the client, and only an
/// inclusive start is expected to return such a row.
fn can_detect_ignored_bounds(context: &PlanContext) -> bool {
    let can_compare = |(side, boundary): (Side, Boundary)| {
        let has_collated_text = context.comparator.collated && boundary.values.iter().any(contains_text);
        match side {
            Side::Start => {
                boundary.values.len() == context.spec().keys.len()
                    && (!has_collated_text || boundary.is_inclusive(side))
            }
            Side::End => !has_collated_text,
        }
    };
    context.can_recheck() && context.interval.endpoints().all(can_compare)
}

/// The side, values and inclusiveness of each bound that the filter puts on the keys. There is always a start and an end,
/// though they may have no values. `None` if a comparison has an operand of a rare type.
pub(super) fn derive_bounds(
    found: &IndexMatch,
    comparator: KeyComparator,
) -> Option<Vec<(Side, Vec<Bson>, bool)>> {
    let constants = || found.constant_keys.iter().copied().cloned();
    let mut bounds =
        vec![(Side::Start, constants().collect(), true), (Side::End, constants().collect(), true)];
    let mut add_bound = |is_lower: bool, value: Bson, inclusive| {
        let ascends = comparator.spec.keys[found.constant_keys.len()].ascends(comparator.direction);
        let side = if is_lower == ascends { Side::Start } else { Side::End };
        bounds.push((side, constants().chain([value]).collect(), inclusive));
    };
    for &(operator, value) in &found.key_comparisons {
        let is_lower = operator.starts_with("$g");
        add_bound(is_lower, value.clone(), operator.ends_with('e'));
        // A comparison matches only its operand's type. Without this bound, `$lt` would scan every null.
        let [type_start, type_end] = adjacent::get_type_bracket(value)?;
        if is_lower { add_bound(false, type_end, false) } else { add_bound(true, type_start, true) }
    }
    Some(bounds)
}

/// One end of a seek.
struct Endpoint {
    values: Vec<Bson>,
    /// In the index's order, it is after the entries that begin with `values`.
    is_after: bool,
    is_from_filter: bool,
}

/// `None` if no `min` and `max` give exactly the rows from `start` to `end`.
fn build_seek(
    context: &PlanContext,
    found: &IndexMatch,
    start: Endpoint,
    end: Endpoint,
) -> Result<Option<AccessPlan>> {
    let collated = context.comparator.collated;
    let is_against_index = context.comparator.direction != found.direction;
    let (low, high) = if is_against_index { (end, start) } else { (start, end) };
    let mut options = context.build_find_options(Some(found.index), context.get_sort());
    options.min = match find_first_keys_after(&low, found, collated) {
        Some(keys) => write_bound(found, keys, Fill::First),
        // The filter rejects the one extra tuple.
        None if low.is_from_filter => write_bound(found, low.values, Fill::Last),
        None => return Ok(None),
    };
    let mut cause = RecheckCause::IgnoredSeek;
    let mut omitted_position = None;
    options.max = match find_first_keys_after(&high, found, collated) {
        Some(keys) => write_bound(found, keys, Fill::First),
        None if high.is_from_filter && !is_against_index => {
            omitted_position = Some(get_last_position(context, high.values.clone())?);
            write_bound(found, high.values, Fill::Last)
        }
        // A string has no predecessor, but the scan can start very close to it.
        None if is_against_index && !collated => {
            let mut keys = high.values;
            let Some(Bson::String(text)) = keys.pop() else { return Ok(None) };
            let Some(lower_text) = adjacent::get_string_predecessor(&text) else { return Ok(None) };
            keys.push(lower_text.into());
            cause = RecheckCause::InexactSeek;
            write_bound(found, keys, Fill::First)
        }
        None => return Ok(None),
    };
    let builder = ServerScanBuilder {
        access_path: "seek",
        index: Some(found.index),
        feature_level: FeatureLevel::Seeks,
        range_form: RangeForm::Seek,
        recheck: Some(cause),
    };
    let mut access = builder.build(context, Command::Find(context.resolved.to_filter(), options));
    if let Some(position) = omitted_position {
        let remainder = context.scan.clone().into_indivisible().with_point(&position);
        access.plan = PhysicalPlan::Append { input: Box::new(access.plan), remainder };
    }
    Ok(Some(access))
}

/// The keys of the first index entry that can follow `endpoint`. `None` if its last value has no successor.
fn find_first_keys_after(endpoint: &Endpoint, found: &IndexMatch, collated: bool) -> Option<Vec<Bson>> {
    let mut keys = endpoint.values.clone();
    if endpoint.is_after {
        let last = keys.pop()?;
        let (_, descending) = found.index.fields[found.equality_prefix.len() + keys.len()];
        keys.push(adjacent::get_adjacent_value(&last, !descending, collated)?);
    }
    Some(keys)
}

/// The last position that begins with `values`, such as `(MaxKey, MaxKey)`, which an exclusive `max` omits.
fn get_last_position(context: &PlanContext, mut values: Vec<Bson>) -> Result<KeyTuple> {
    let get_last_value =
        |key: &SortKey| if key.ascends(context.comparator.direction) { Bson::MaxKey } else { Bson::MinKey };
    values.extend(context.spec().keys[values.len()..].iter().map(get_last_value));
    KeyTuple::from_values(values)
}

/// Which possible value, in the index's order, an index field gets if a bound has none for it.
#[derive(Clone, Copy, PartialEq)]
enum Fill {
    First,
    Last,
}

/// The value of `min` or `max`. `None` for an end of the whole index, which is the default.
fn write_bound(found: &IndexMatch, keys: Vec<Bson>, fill: Fill) -> Option<Document> {
    if found.equality_prefix.is_empty() && keys.is_empty() {
        return None;
    }
    let mut values = found.equality_prefix.iter().map(|values| values[0].clone()).chain(keys);
    let fields = found.index.fields.iter().map(|(path, descending)| {
        let filler = if (fill == Fill::Last) == *descending { Bson::MinKey } else { Bson::MaxKey };
        (path.clone(), values.next().unwrap_or(filler))
    });
    Some(fields.collect())
}
