//! `Pager` and its query builders. A builder only collects settings; `page`, `scan`, `feed` and `live` run them.

pub(crate) mod follow_query;
pub(crate) mod page_query;
pub(crate) mod pager;
pub(crate) mod scan_query;
mod setters;
