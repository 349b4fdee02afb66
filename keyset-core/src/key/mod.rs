//! Key tuples and key ranges as plain data, and the reading of keys from rows.

pub(crate) mod comparator;
pub(crate) mod interval;
pub(crate) mod range;
pub(crate) mod row_fields;
pub(crate) mod tuple;
