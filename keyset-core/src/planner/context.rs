//! What every planning function is given.

use mongodb::bson::Document;
use mongodb::options::{FindOptions, Hint};

use super::comparison::ComparisonStyle;
use super::index_match::{self, IndexMatch};
use super::logical::LogicalScan;
use super::options::PlannerOptions;
use super::range_filter::RangeFilterWriter;
use super::resolved::ResolvedSelection;
use super::{sort, workarounds};
use crate::catalog::{CollectionInfo, IndexInfo};
use crate::filter::predicate::Predicate;
use crate::key::comparator::KeyComparator;
use crate::key::interval::KeyInterval;
use crate::order::spec::OrderSpec;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// The server's default size of a first batch.
const DEFAULT_FIRST_BATCH_SIZE: u32 = 101;

#[derive(Clone)]
pub(super) struct PlanContext<'a> {
    pub(super) scan: &'a LogicalScan,
    pub(super) selection: &'a Selection,
    pub(super) resolved: &'a ResolvedSelection<'a>,
    /// The conjuncts of `resolved.filter`.
    pub(super) predicates: &'a [Predicate<'a>],
    /// The scan's range, reduced to its tightest bounds.
    pub(super) interval: KeyInterval<'a>,
    pub(super) comparator: KeyComparator<'a>,
    pub(super) limits: ScanLimits,
    pub(super) catalog: &'a CollectionInfo,
    pub(super) options: PlannerOptions,
    /// The best index that provides the whole order, if the planner may choose one.
    pub(super) index_match: Option<&'a IndexMatch<'a>>,
    /// A filter for the range must be written as an `$expr`.
    pub(super) forces_expression: bool,
}

impl<'a> PlanContext<'a> {
    pub(super) fn spec(&self) -> &'a OrderSpec {
        self.comparator.spec
    }

    pub(super) fn can_choose_index(&self) -> bool {
        index_match::can_choose_index(self.selection, self.predicates)
    }

    /// Whether splitting the scan is allowed, and could give a better plan than one command.
    pub(super) fn is_divisible(&self) -> bool {
        let has_exact_index = self.index_match.is_some_and(|found| found.residual.is_empty());
        let needs_no_order = !self.limits.is_ordered() && self.spec().is_native();
        self.scan.is_divisible && !has_exact_index && !needs_no_order
    }

    /// Whether the scan runs against the direction in which the user gets the rows, as for a previous page.
    pub(super) fn is_reverse_scan(&self) -> bool {
        self.comparator.direction != self.selection.display_direction
    }

    /// Whether the client sees the first row that the command finds, and so can recheck it. A count returns no row.
    /// After a `skip` from a start bound, a validation query returns that row.
    pub(super) fn can_recheck(&self) -> bool {
        !self.limits.is_count() && (self.limits.skip == 0 || self.interval.start.is_some())
    }

    /// The style that the server plans fastest, of those that any index supports.
    pub(super) fn get_comparison_style(&self) -> ComparisonStyle {
        if self.forces_expression {
            ComparisonStyle::Expression
        } else if self.options.allows_negation && self.can_recheck() && self.interval.start.is_some() {
            ComparisonStyle::Negated
        } else {
            ComparisonStyle::Exact
        }
    }

    pub(super) fn get_filter_writer(&self, style: ComparisonStyle) -> RangeFilterWriter<'a> {
        let first_sorted_key = sort::get_first_sorted_key(&self.interval, self.spec());
        RangeFilterWriter { spec: self.spec(), direction: self.comparator.direction, style, first_sorted_key }
    }

    /// The sort document of the whole order.
    pub(super) fn get_sort(&self) -> Document {
        self.spec().sort(self.comparator.direction)
    }

    /// The options of a `find` that hints `index`, or else has the user's hint. An empty `sort` is omitted.
    pub(super) fn build_find_options(&self, index: Option<&IndexInfo>, sort: Document) -> FindOptions {
        let ScanLimits { skip, limit, batch_size, .. } = self.limits;
        FindOptions::builder()
            .sort((!sort.is_empty()).then_some(sort))
            .projection(workarounds::get_exact_projection(self.selection, self.catalog))
            .collation(self.spec().collation())
            .hint(index.map(|index| Hint::Name(index.name.clone())).or_else(|| self.selection.hint.clone()))
            .skip((skip > 0).then_some(skip.into()))
            .limit(limit.map(i64::from))
            .batch_size(limit.filter(|limit| *limit >= DEFAULT_FIRST_BATCH_SIZE).or(batch_size))
            .build()
    }
}
