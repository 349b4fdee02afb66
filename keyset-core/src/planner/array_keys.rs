//! The rule for array keys: **a row with an array key fails the scan, unless it is certain to be returned at its sort
//! position.**
//!
//! An array sorts by one element and matches by any, so a command can omit it or return it in the wrong position. No access
//! path handles that. Each reports how it bounds the keys, and this module adds a `KeyCheck` for the rows that are
//! returned, and a validation query for those that could be omitted:
//!
//! | Row | Key | Sorts | Is omitted by |
//! |---|---|---|---|
//! | `{ c: [] }` | `c.x` | among the nulls | an equality with null |
//! | `{ a: [[1]] }` | `a` | between documents and binary values | a list of types |
//! | `{ a: [1, 9] }` | `a` | at 1, but at 9 in a reverse scan | the negated comparison for the rows before 5 |
//! | `{ a: [1, 9] }` | `a` | at 1, although it matches `a >= 3` | bounds that are derived from that filter |
//!
//! More `$or` branches for these rows would prevent the merge that returns the others in order. The index's multikey
//! flag is no substitute for the query either: rows outside a pin set it, and a transaction cannot read it.

use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, Document, doc};

use super::access_path::{AccessPlan, FilterBounds, RangeForm};
use super::comparison::{self, ComparisonStyle};
use super::context::PlanContext;
use super::index_use;
use super::logical::LogicalScan;
use super::physical::{PhysicalPlan, ValidationTiming};
use super::range_filter::RangeFilterWriter;
use crate::bson::ordering::TypeOrder;
use crate::filter::predicate::any_of;
use crate::key::interval::{Segment, ValueBound};
use crate::key::range::KeyRange;
use crate::order::key::SortKey;
use crate::query::limits::{ScanLimits, ScanMode};
use crate::query::selection::Selection;

/// Whether the range should be written as an `$expr`, which matches the arrays itself. With no index on the keys that
/// costs nothing, and the validation query would examine every row again.
pub(super) fn prefers_expression(context: &PlanContext, range_form: RangeForm) -> bool {
    !context.limits.is_count()
        && !find_omitted_by_comparisons(context, range_form).is_empty()
        && !index_use::may_bound_first_key(context)
}

/// Adds the checks that the plan of an access path needs.
pub(super) fn add_checks(context: &PlanContext, access: AccessPlan) -> AccessPlan {
    let mut access = add_key_check(context, access);
    let mut prefixes = find_omitted_by_comparisons(context, access.range_form);
    let mut timing = ValidationTiming::Concurrent;
    if let Some(bounds) = &access.filter_bounds {
        prefixes.extend(find_omitted_by_filter_bounds(context, bounds));
        // Those rows precede all others in the display direction, so a reverse scan would return them last.
        if context.is_reverse_scan() && !context.limits.is_count() {
            timing = ValidationTiming::OnExhaustion;
        }
    }
    if context.limits.mode == ScanMode::Unordered {
        timing = ValidationTiming::OnExhaustion;
    }
    if !prefixes.is_empty() {
        let validation = Box::new(plan_validation(context, &prefixes));
        access.plan = PhysicalPlan::Validate { input: Box::new(access.plan), validation, timing };
    }
    access
}

/// Whether the server may sort a row with an array key elsewhere than the user sees it. An array sorts by its least
/// element in ascending order and by its greatest in descending order. An `_id` is never an array.
pub(super) fn may_misorder_arrays(context: &PlanContext) -> bool {
    context.is_reverse_scan() && context.spec().paths().any(|path| path != "_id")
}

/// A forward seek and a scan of all rows need none: they return an array at its sort position. A later seek that reaches it again
/// returns it first, and fails in its recheck.
pub(super) fn add_key_check(context: &PlanContext, mut access: AccessPlan) -> AccessPlan {
    if matches!(access.range_form, RangeForm::Delegated) || context.limits.is_count() {
        return access;
    }
    // A scan could not resume from a symbol under a collation, and a stage may corrupt a key.
    let is_full_scan = context.limits.limit.is_none()
        && !context.interval.is_bounded()
        && !context.catalog.is_collated(context.spec())
        && context.selection.pipeline.is_empty();
    let is_in_display_order = !context.is_reverse_scan() && context.spec().is_declared();
    if !(is_in_display_order && (is_full_scan || matches!(access.range_form, RangeForm::Seek))) {
        access.plan = PhysicalPlan::KeyCheck { input: Box::new(access.plan) };
    }
    access
}

/// The values of the first keys of rows that may be omitted if their next key is an array.
type KeyPrefix<'a> = &'a [Bson];

fn find_omitted_by_comparisons<'a>(context: &PlanContext<'a>, range_form: RangeForm) -> Vec<KeyPrefix<'a>> {
    let is_count = context.limits.is_count();
    let style = match range_form {
        // An `$expr` matches every array so that `KeyCheck` sees it, but a count would only count it.
        RangeForm::Comparisons(style) if is_count || style != ComparisonStyle::Expression => style,
        _ => return Vec::new(),
    };
    let spec = context.spec();
    let key_count = if is_count { spec.keys.len() } else { spec.native_key_count() };
    let mut prefixes: Vec<KeyPrefix> = Vec::new();
    for segment in context.interval.widen_to_prefix(key_count).segments() {
        let Segment { equal, from, to } = segment;
        for (index, key) in spec.keys.iter().enumerate().take(equal.len() + 1) {
            let may_be_omitted = match equal.get(index) {
                // The segment has an equality on this key.
                Some(value) => *value == Bson::Null && is_nested(key),
                // It has a range on this key, unless that is unbounded.
                None if key.path == "_id" || (from.is_none() && to.is_none()) => false,
                None => {
                    is_count
                        || may_misorder_arrays(context)
                        || lists_types_across_arrays(context, style, segment)
                }
            };
            if may_be_omitted && !prefixes.contains(&&equal[..index]) {
                prefixes.push(&equal[..index]);
            }
        }
    }
    prefixes
}

/// Whether the comparison of the segment's last key is a list of types, and an array could sort inside the segment.
fn lists_types_across_arrays(context: &PlanContext, style: ComparisonStyle, segment: Segment) -> bool {
    let Segment { equal, from, to } = segment;
    let key = &context.spec().keys[equal.len()];
    let ascends = key.ascends(context.comparator.direction);
    let lists_types = style != ComparisonStyle::Internal
        && (to.is_some() || from.is_some_and(|from| !style.negates(from, ascends)));
    let (low, high) = if ascends { (from, to) } else { (to, from) };
    let get_type = |bound: ValueBound| TypeOrder::of(bound.value);
    let types = low.map_or(TypeOrder::MinKey, get_type)..=high.map_or(TypeOrder::MaxKey, get_type);
    lists_types && (types.contains(&TypeOrder::Array) || is_nested(key) && types.contains(&TypeOrder::Null))
}

/// An array that matches the filter sorts no later than the matching element. So it can be omitted only at the end of
/// the range that comes first in the display direction.
fn find_omitted_by_filter_bounds<'b>(context: &PlanContext, bounds: &'b FilterBounds) -> Vec<KeyPrefix<'b>> {
    let sets_first_bound = if context.is_reverse_scan() { bounds.sets_end } else { bounds.sets_start };
    if !sets_first_bound {
        return Vec::new();
    }
    let key_count = bounds.constants.len() + usize::from(bounds.has_range);
    let may_be_array = |index: &usize| context.spec().keys[*index].path != "_id";
    (0..key_count).filter(may_be_array).map(|index| &bounds.constants[..index]).collect()
}

/// A query for any row with an array key after one of `prefixes`. Its own `KeyCheck` fails with an error that names that row.
fn plan_validation(context: &PlanContext, prefixes: &[KeyPrefix]) -> PhysicalPlan {
    let spec = &context.selection.spec;
    let writer = RangeFilterWriter::exact(spec, context.comparator.direction);
    let mut branches = Vec::new();
    for equal in prefixes {
        let key = &spec.keys[equal.len()];
        let mut tests = vec![match_arrays(key)];
        if context.limits.is_count() {
            tests.push(doc! { &*key.path: { "$type": "undefined" } });
        }
        branches.extend(
            tests.into_iter().map(|test| writer.write_equalities(equal).into_iter().chain(test).collect()),
        );
    }
    let native_order = spec.sub_order(None, spec.keys.iter().map(SortKey::to_native).collect());
    let selection = Selection { spec: native_order, ..context.selection.keys_and_id() };
    let range = KeyRange::unbounded(context.comparator.direction);
    let scan = LogicalScan::new(selection.with_key_filter(any_of(branches)), range);
    PhysicalPlan::Subquery { scan, limits: ScanLimits::any(1) }
}

fn is_nested(key: &SortKey) -> bool {
    key.path.contains('.')
}

/// A filter for the rows that have an array at `key`, or on the path to it.
///
/// `$type: "array"` would scan a whole index. From this form the server derives bounds that contain no entry, unless the
/// index is multikey.
fn match_arrays(key: &SortKey) -> Document {
    let field = comparison::get_field(key);
    let last_document = doc! { char::MAX.to_string(): Bson::MaxKey };
    let first_binary = Binary { subtype: BinarySubtype::Generic, bytes: Vec::new() };
    doc! { "$expr": { "$and": [{ "$gt": [&field, last_document] }, { "$lt": [&field, first_binary] }] } }
}
