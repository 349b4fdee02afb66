//! An existence test on an order with a rank or moved nulls after its first key.
//!
//! An index bounds only the keys before that one, so one command would examine every row that ties with the start in those.
//! Instead the later groups are searched first, and then the start's group, in which those keys are constant.

use super::AccessPlan;
use crate::error::Result;
use crate::key::range::KeyBound;
use crate::key::tuple::KeyTuple;
use crate::planner::context::PlanContext;
use crate::planner::index_match::{IndexMatch, accepts_hint};
use crate::planner::physical::PhysicalPlan;
use crate::query::limits::ScanMode;

pub(super) fn plan(context: &PlanContext) -> Result<Option<AccessPlan>> {
    let PlanContext { scan, selection, predicates, catalog, .. } = *context;
    let key_count = context.spec().native_key_count();
    let Some(start) = context.interval.start else { return Ok(None) };
    if context.limits.mode != ScanMode::Unordered
        || !context.is_divisible()
        || key_count <= context.interval.common_prefix.len()
        || key_count >= start.values.len()
        || !accepts_hint(selection, predicates)
        || IndexMatch::find(key_count + 1, selection, predicates, catalog).is_none()
    {
        return Ok(None);
    }
    let group = KeyTuple::from_values(start.values[..key_count].to_vec())?;
    let later_groups = scan.clone().with_start(KeyBound::excluding(group.clone()));
    let own_group = scan.clone().with_point(&group).with_equalities(&group);
    Ok(Some(AccessPlan::delegate(PhysicalPlan::Concat(vec![later_groups.into_indivisible(), own_group]))))
}
