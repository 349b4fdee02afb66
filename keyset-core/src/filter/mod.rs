//! Analysis and rewriting of query filters and pipeline stages. Nothing here knows of indexes.

pub(crate) mod collation;
pub(crate) mod disjunction;
pub(crate) mod implication;
pub(crate) mod predicate;
pub(crate) mod stages;
mod text_comparisons;
mod text_patterns;
