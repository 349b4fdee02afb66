//! Rejects a page or a batch that ends between rows with equal keys, because the next read would skip one of them.

use std::cmp::Ordering;

use super::AdaptiveScan;
use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::key::range::KeyRange;
use crate::key::row_fields;
use crate::key::tuple::KeyTuple;
use crate::order::spec::{Direction, OrderSpec};
use crate::planner::logical::LogicalScan;
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// Fails if the adjacent rows `last` and `next` have equal keys.
pub(crate) async fn check_boundary(
    reader: &CollectionReader<'_>,
    selection: &Selection,
    last: &Row,
    next: &Row,
) -> Result<()> {
    let spec = &*selection.spec;
    if !spec.is_total() || last.last_key_differs(next, spec)? {
        return Ok(());
    }
    let last_position = KeyTuple::from_row(spec, last.raw())?;
    let next_position = KeyTuple::from_row(spec, next.raw())?;
    let comparator = reader.get_catalog().await?.comparator(spec, Direction::Forward);
    match comparator.compare(last_position.values(), next_position.values()) {
        Some(Ordering::Equal) => Err(to_tie_error(spec, next)),
        None if comparator.may_equal(last_position.values(), next_position.values()) => {
            check_position(reader, selection, &last_position).await
        }
        _ => Ok(()),
    }
}

/// Fails if several rows have the keys `position`. It sends a query unless a unique index rules that out.
pub(crate) async fn check_position(
    reader: &CollectionReader<'_>,
    selection: &Selection,
    position: &KeyTuple,
) -> Result<()> {
    // A position with only the first keys is a boundary between groups of rows.
    if position.values().len() < selection.spec.keys.len() {
        return Ok(());
    }
    // An index may be newer than a snapshot.
    let reads_indexed_rows = selection.pipeline.is_empty() && !reader.sender.is_in_user_snapshot();
    if reads_indexed_rows && reader.get_catalog().await?.proves_unique(&selection.spec) {
        return Ok(());
    }
    let scan = LogicalScan::new(
        selection.keys_and_id(),
        KeyRange::unbounded(Direction::Forward).with_point(position),
    );
    match AdaptiveScan::new(reader.clone(), scan, ScanLimits::any(2)).collect().await?.rows.get(1) {
        Some(duplicate) => Err(to_tie_error(&selection.spec, duplicate)),
        None => Ok(()),
    }
}

fn to_tie_error(spec: &OrderSpec, row: &Row) -> Error {
    let spec = spec.declared();
    let keys: Vec<_> = spec.paths().collect();
    let prefix_hint =
        if spec.unique && !spec.prefix.is_empty() { "pin the prefix to one value, " } else { "" };
    let message = format!(
        "{} has the same keys ({}) as its neighbour, so paging would lose one of them; {prefix_hint}end the \
         order with a key that is unique here, or create the unique index with `Pager::create_indexes`",
        row_fields::describe_row(row.raw()),
        keys.join(", "),
    );
    Error::new(ErrorKind::Tie, message)
}
