//! What is known about a collection, its indexes and its server, as plain data.
//!
//! `driver::catalog_cache` loads it. Nothing here does I/O.

mod collation;
mod collection;
mod index;
mod server;

pub(crate) use collection::{CollectionInfo, CollectionKind};
pub(crate) use index::IndexInfo;
pub(crate) use server::{FeatureLevel, ServerCapabilities};
