//! Turns a [`LogicalScan`], the catalog and [`PlannerOptions`] into a [`PhysicalPlan`].
//!
//! Planning is a pure function: it does no I/O and keeps no state. `access_path` chooses how the rows are found, and
//! `array_keys` and `skip` wrap that plan in the checks that it needs. The public submodules write the commands that are
//! not scans.

mod access_path;
pub(crate) mod aggregation;
mod array_keys;
pub(crate) mod batch;
mod catalog_check;
pub(crate) mod change_stream;
pub(crate) mod command;
mod comparison;
mod context;
mod index_match;
pub(crate) mod index_use;
pub(crate) mod join;
pub(crate) mod literal_rows;
pub(crate) mod logical;
pub(crate) mod look_up;
mod options;
pub(crate) mod physical;
mod plain_driver;
mod range_filter;
mod resolved;
pub(crate) mod skip;
mod sort;
#[cfg(test)]
mod tests;
pub(crate) mod workarounds;

pub(crate) use catalog_check::check_user_hint;
use context::PlanContext;
use index_match::IndexMatch;
use logical::LogicalScan;
pub(crate) use options::PlannerOptions;
use physical::PhysicalPlan;
use resolved::ResolvedSelection;

use crate::bson::ordering::contains_symbol;
use crate::catalog::CollectionInfo;
use crate::error::Result;
use crate::filter::predicate::get_predicates;
use crate::key::interval::KeyInterval;
use crate::query::limits::ScanLimits;
use crate::token::envelope::Kind;

pub(crate) fn plan(
    scan: &LogicalScan,
    limits: ScanLimits,
    catalog: &CollectionInfo,
    options: PlannerOptions,
) -> Result<PhysicalPlan> {
    let selection = &*scan.selection;
    let spec = &*selection.spec;
    check_user_hint(selection, catalog)?;
    let resolved = ResolvedSelection::new(selection, catalog)?;
    let mut bound_values = scan.range.bounds().flat_map(|bound| bound.position.values());
    if catalog.is_collated(spec) && bound_values.any(contains_symbol) {
        return Err(Kind::Cursor.invalid("it holds a symbol, which has no sort position under a collation"));
    }
    let comparator = catalog.comparator(spec, scan.range.direction);
    let Some(interval) = KeyInterval::of(&scan.range, comparator) else { return Ok(PhysicalPlan::Empty) };
    let predicates = get_predicates(&resolved.filter);
    let index_match = IndexMatch::find_for_hint(selection, &predicates, catalog);
    let mut context = PlanContext {
        scan,
        selection,
        resolved: &resolved,
        predicates: &predicates,
        index_match: index_match.as_ref(),
        options: options.restrict_to(catalog, interval.is_bounded()),
        forces_expression: spec.has_positional_key(),
        interval,
        comparator,
        limits,
        catalog,
    };
    let mut access = access_path::choose(&context)?;
    if array_keys::prefers_expression(&context, access.range_form) {
        context.forces_expression = true;
        access = access_path::choose(&context)?;
    }
    skip::plan_skip(&context, array_keys::add_checks(&context, access))
}
