//! Runs plans and checks their replies. The planner decides what a command says, and `driver` sends it.
//!
//! [`Executor`] is the entry point for a query. It starts an [`AdaptiveScan`] on each collection, which runs a tree of
//! `operator`s. Only `decode` knows the row type.

mod adaptive_scan;
pub(crate) mod background;
pub(crate) mod decode;
pub(crate) mod explain;
pub(crate) mod indexes;
pub(crate) mod look_up;
mod operator;
mod query_executor;
mod ranks;
mod row_stream;
mod sort_buffer;
pub(crate) mod sort_merge;
mod speculation;
pub(crate) mod uniqueness;
mod warnings;

pub(crate) use adaptive_scan::{AdaptiveScan, ScanOutput};
pub(crate) use query_executor::{Executor, count_rows};
