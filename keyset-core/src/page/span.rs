//! The tracing span of one page.

use tracing::field::{Empty, display};
use tracing::instrument::Instrumented;
use tracing::{Instrument, Span};

use crate::driver::CollectionHandle;
use crate::error::Result;

pub(super) struct PageSpan(Span);

impl PageSpan {
    pub(super) fn open(source: &CollectionHandle, order: &str) -> Self {
        let namespace = &source.namespace;
        Self(tracing::info_span!("keyset.page", namespace, order, way = Empty, rows = Empty, error = Empty))
    }

    pub(super) fn instrument<F: Future>(&self, future: F) -> Instrumented<F> {
        future.instrument(self.0.clone())
    }

    /// Returns `outcome` unchanged.
    pub(super) fn record_error<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| _ = self.0.record("error", display(error)))
    }

    pub(super) fn record_success(&self, access_path: Option<&'static str>, row_count: usize) {
        self.0.record("way", access_path).record("rows", row_count);
    }
}
