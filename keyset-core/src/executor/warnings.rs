//! The one warning that an order gets if a missing index makes its pages slow.

use crate::catalog::CollectionInfo;
use crate::driver::{CollectionHandle, Memo};
use crate::order::spec::{Direction, OrderSpec};

/// `row_count` rows, which is all that were read, tie in the first `prefix_length` keys of `spec`.
pub(super) fn warn_of_large_group(
    collection: &CollectionHandle,
    spec: &OrderSpec,
    prefix_length: usize,
    row_count: usize,
) {
    warn_once(collection, spec.declared(), || {
        let keys = spec.paths().take(prefix_length).collect::<Vec<_>>().join(", ");
        let index = spec.declared().index().keys;
        format!(
            "at least {row_count} rows tie in `{keys}`, and a page among them sorts them all; create the index {index}"
        )
    });
}

pub(super) fn warn_of_missing_index(
    collection: &CollectionHandle,
    spec: &OrderSpec,
    catalog: &CollectionInfo,
) {
    warn_once(collection, spec, || {
        let remedy = if !spec.prefix.is_empty() && catalog.begins_order(spec) {
            format!(
                "pin `{}` in the filter, or create the index {}",
                spec.prefix.join(", "),
                spec.sort(Direction::Forward)
            )
        } else {
            format!("create the index {}, as `Pager::create_indexes` does", spec.index().keys)
        };
        format!("no index serves this page, so its cost grows with the collection; {remedy}")
    });
}

fn warn_once(collection: &CollectionHandle, spec: &OrderSpec, write_message: impl FnOnce() -> String) {
    if collection.add_memo(Memo::Warned { order: spec.fingerprint }) {
        tracing::warn!(namespace = collection.namespace, "{}", write_message());
    }
}
