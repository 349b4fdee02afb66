//! The optimizations that a plan may use.

use super::workarounds;
use crate::catalog::{CollectionInfo, FeatureLevel};

/// A scan starts with every optimization enabled, and disables one each time that it fails.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::struct_excessive_bools, reason = "independent switches")]
pub(crate) struct PlannerOptions {
    pub(crate) feature_level: FeatureLevel,
    /// A listing after the reply can show that an untrusted index kept its definition.
    pub(crate) can_validate_hints: bool,
    /// Commands are combined with those of other pages, which is possible only without a hint.
    pub(crate) is_batched: bool,
    /// Comparisons may be negated, which assumes that each key holds one type, or null.
    pub(crate) allows_negation: bool,
    /// The start may be a bound on the first key alone, which assumes that few rows share a value of that key.
    pub(crate) allows_lossy_bound: bool,
    /// The server may apply the `skip`, which assumes that one command covers the skipped rows.
    pub(crate) allows_server_skip: bool,
    /// The approximate number of rows in the collection, once a plan has asked for it.
    pub(crate) row_count: Option<usize>,
}

impl Default for PlannerOptions {
    fn default() -> Self {
        Self {
            feature_level: FeatureLevel::Seeks,
            can_validate_hints: true,
            is_batched: false,
            allows_negation: true,
            allows_lossy_bound: true,
            allows_server_skip: true,
            row_count: None,
        }
    }
}

impl PlannerOptions {
    /// Lowers `feature_level` to what the server supports. A batched scan gets no hint unless it is slow without one.
    pub(super) fn restrict_to(mut self, catalog: &CollectionInfo, is_bounded: bool) -> Self {
        self.feature_level = self.feature_level.min(catalog.server.feature_level);
        if self.is_batched && !(is_bounded && workarounds::bounds_need_hint(catalog)) {
            self.feature_level = FeatureLevel::Standard;
        }
        self
    }
}
