//! Turns an access path's command into a plan, with the operators that its reply needs.

use mongodb::bson::Document;

use super::{AccessPlan, RangeForm};
use crate::catalog::{CollectionKind, FeatureLevel, IndexInfo};
use crate::error::Result;
use crate::key::tuple::KeyTuple;
use crate::planner::command::Command;
use crate::planner::comparison::ComparisonStyle;
use crate::planner::context::PlanContext;
use crate::planner::physical::{PhysicalPlan, RecheckCause, ServerScan};
use crate::planner::sort::{self, SortChoice, SortInput};
use crate::planner::{aggregation, catalog_check, index_use, join};
use crate::query::selection::Join;

#[derive(Clone, Copy)]
pub(super) struct ServerScanBuilder<'a> {
    /// The name that a page's span reports.
    pub(super) access_path: &'static str,
    /// The index that the command hints.
    pub(super) index: Option<&'a IndexInfo>,
    pub(super) feature_level: FeatureLevel,
    pub(super) range_form: RangeForm,
    pub(super) recheck: Option<RecheckCause>,
}

impl<'a> ServerScanBuilder<'a> {
    /// For a filter that needs no recheck, on `index` if one is given.
    pub(super) fn new(index: Option<&'a IndexInfo>) -> Self {
        let (access_path, feature_level) = match index {
            Some(_) => ("hinted filter", FeatureLevel::Hints),
            None => ("filter", FeatureLevel::Standard),
        };
        Self { access_path, index, feature_level, range_form: RangeForm::Other, recheck: None }
    }

    /// For a range filter that was written in `style`.
    pub(super) fn with_style(self, style: ComparisonStyle) -> Self {
        let recheck = (style == ComparisonStyle::Negated).then_some(RecheckCause::Negation);
        Self { range_form: RangeForm::Comparisons(style), recheck, ..self }
    }

    pub(super) fn with_name(self, access_path: &'static str) -> Self {
        Self { access_path, ..self }
    }

    /// `command` has its sort already. This adds the count or the join.
    pub(super) fn build(self, context: &PlanContext, command: Command) -> AccessPlan {
        let PlanContext { selection, limits, .. } = *context;
        let command = if limits.is_count() {
            aggregation::into_count(command)
        } else {
            join::append_stages(command, selection)
        };
        let is_facet = matches!(selection.join.as_deref(), Some(Join::Facet { .. }));
        let is_unindexed = is_unindexed(context);
        let mut plan = PhysicalPlan::ServerScan(Box::new(ServerScan {
            access_path: self.access_path,
            command,
            index: self.index.map(|index| index.name.clone()),
            feature_level: self.feature_level,
            catalog_check: catalog_check::choose(context, self.index, is_unindexed),
            is_unindexed,
            limit: if is_facet { None } else { limits.limit },
            is_resumable: limits.is_ordered(),
        }));
        if is_facet {
            plan = PhysicalPlan::UnnestFacet { input: Box::new(plan), limit: limits.limit };
        }
        if let Some(cause) = self.recheck {
            plan = PhysicalPlan::Recheck { input: Box::new(plan), cause };
        }
        AccessPlan::new(plan, self.range_form)
    }

    /// Chooses the sort, and passes it to `write_command`. `may_merge` says that the server may merge fetched documents.
    pub(super) fn build_sorted(
        self,
        context: &PlanContext,
        may_merge: bool,
        write_command: impl FnOnce(Document) -> Result<Command>,
    ) -> Result<AccessPlan> {
        if !context.limits.is_ordered() {
            return Ok(self.build(context, write_command(Document::new())?));
        }
        let input = SortInput { may_merge, is_hinted: self.index.is_some() };
        match sort::choose(&context.interval, context.comparator, input, context.selection, context.catalog) {
            SortChoice::SplitAtNullGroup(group) => {
                let scans = context.scan.split_at_group(&KeyTuple::from_values(group.to_vec())?, false);
                Ok(AccessPlan::delegate(PhysicalPlan::Concat(scans)))
            }
            SortChoice::Sort { sort, null_group_keys: keys } => {
                let mut access = self.build(context, write_command(sort)?);
                if !keys.is_empty() {
                    let follows_skip = context.limits.skip > 0;
                    access.plan =
                        PhysicalPlan::NullGroupSort { input: Box::new(access.plan), keys, follows_skip };
                }
                Ok(access)
            }
        }
    }
}

fn is_unindexed(context: &PlanContext) -> bool {
    let PlanContext { predicates, catalog, .. } = *context;
    let spec = context.spec();
    let is_full_count = context.limits.is_count() && !context.interval.is_bounded();
    context.index_match.is_none()
        && context.is_divisible()
        && !is_full_count
        && context.can_choose_index()
        && catalog.kind == CollectionKind::Collection
        && !(spec.keys[0].is_native() && index_use::can_provide_first_key(spec, predicates, catalog))
}
