//! The reply to a scan with a `$facet` join. `planner::join` writes the command.

use crate::driver::row::Row;
use crate::planner::join::{ITEMS_FIELD, KEYS_FIELD};

#[derive(Clone)]
pub(super) struct Facets {
    /// The rows that the stages ran on, with only their keys and `_id`.
    pub(super) inputs: Vec<Row>,
    /// The output of the stages.
    pub(super) items: Vec<Row>,
}

impl Facets {
    /// From the reply that has `row` among its keys, if it is such a reply. The stages ran on `limit` rows after the first `skip`.
    pub(super) fn from_row(row: &Row, skip: u32, limit: u32) -> Option<Self> {
        let reply = row.get_parent();
        let keys = reply.get_nested_rows(KEYS_FIELD)?;
        let inputs = keys.into_iter().skip(skip as usize).take(limit as usize).collect();
        Some(Self { inputs, items: reply.get_nested_rows(ITEMS_FIELD)? })
    }

    pub(super) fn has_inputs(&self, rows: &[Row]) -> bool {
        self.inputs.iter().map(Row::raw).eq(rows.iter().map(Row::raw))
    }
}
