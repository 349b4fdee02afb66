//! Removes the first key from the order if the filter allows it only one value, so that an index on the later keys applies.

use std::cmp::Ordering;
use std::slice;

use mongodb::bson::Bson;

use super::{AccessPlan, FilterBounds};
use crate::error::Result;
use crate::filter::predicate::get_predicates;
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::planner::context::PlanContext;
use crate::planner::index_match::find_constant;
use crate::planner::logical::LogicalScan;
use crate::planner::physical::PhysicalPlan;
use crate::query::selection::Selection;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { scan, selection, .. } = *context;
    let [key, _, ..] = &context.spec().keys[..] else { return Ok(None) };
    let lacks_index =
        !context.spec().is_native() || context.can_choose_index() && context.index_match.is_none();
    // A stage may change the key after the filter has tested it.
    if !context.is_divisible() || !lacks_index || !selection.pipeline.is_empty() {
        return Ok(None);
    }
    let Some(constant) = find_constant(context.predicates, &key.path) else { return Ok(None) };
    let compare =
        |value: &Bson| context.comparator.compare(slice::from_ref(value), slice::from_ref(constant));
    if scan.range.bounds().any(|bound| compare(&bound.position.values()[0]).is_none()) {
        return Ok(None);
    }
    let locate = |value: &Bson| compare(value).unwrap_or(Ordering::Equal);
    let reduced = remove_first_key(selection.clone(), &scan.range, constant, locate)?;
    // The planner's own equalities are on a value that it has found in sort order, so they imply nothing further.
    let is_from_user =
        key.is_native() && find_constant(&get_predicates(&selection.key_filter), &key.path).is_none();
    let is_open =
        |bounds: &[KeyBound]| bounds.iter().all(|bound| locate(&bound.position.values()[0]).is_ne());
    let filter_bounds = is_from_user.then(|| FilterBounds {
        constants: vec![constant.clone()],
        has_range: false,
        sets_start: is_open(&scan.range.starts),
        sets_end: is_open(&scan.range.ends),
    });
    let plan =
        reduced.map_or(PhysicalPlan::Empty, |scan| PhysicalPlan::Subquery { scan, limits: context.limits });
    Ok(Some(AccessPlan { filter_bounds, ..AccessPlan::delegate(plan) }))
}

/// The scan of `range` by the later keys, for a `selection` whose rows all have `constant` in the first key. `None` if the
/// range excludes them. `locate` compares another value with `constant`, in the direction of the scan.
pub(super) fn remove_first_key(
    mut selection: Selection,
    range: &KeyRange,
    constant: &Bson,
    locate: impl Fn(&Bson) -> Ordering,
) -> Result<Option<LogicalScan>> {
    let mut reduced = KeyRange::unbounded(range.direction);
    let sides = [
        (&range.starts, &mut reduced.starts, Ordering::Less),
        (&range.ends, &mut reduced.ends, Ordering::Greater),
    ];
    for (bounds, reduced_bounds, redundant) in sides {
        for KeyBound { position, inclusive } in bounds {
            match (locate(&position.values()[0]), &position.values()[1..]) {
                (Ordering::Equal, []) if *inclusive => {}
                (Ordering::Equal, later_values @ [_, ..]) => {
                    let position = KeyTuple::from_values(later_values.to_vec())?;
                    reduced_bounds.push(KeyBound { position, inclusive: *inclusive });
                }
                (order, _) if order == redundant => {}
                _ => return Ok(None),
            }
        }
    }
    selection.spec = match &selection.spec.keys[..] {
        [only_key] => selection.spec.sub_order(None, vec![only_key.to_native()]),
        keys => selection.spec.sub_order(Some(constant), keys[1..].to_vec()),
    };
    Ok(Some(LogicalScan::new(selection, reduced)))
}
