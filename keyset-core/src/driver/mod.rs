//! All I/O: the only module that calls the MongoDB driver to read.
//!
//! Invariant: no request waits on another request's future. State that requests share is behind a synchronous mutex
//! that is never held across an `await`, and work that they share runs in a task of its own (`task`).

mod batcher;
mod catalog_cache;
mod collection;
mod collection_set;
mod consistency;
pub(crate) mod deadline;
pub(crate) mod id;
mod identity;
pub(crate) mod limiter;
pub(crate) mod metadata;
mod reader;
pub(crate) mod recorder;
pub(crate) mod replies;
pub(crate) mod retry;
pub(crate) mod row;
mod sender;
pub(crate) mod session;
pub(crate) mod task;

pub(crate) use batcher::CommandBatcher;
pub(crate) use catalog_cache::Persistence;
pub(crate) use collection::{CollectionHandle, Memo};
pub(crate) use collection_set::CollectionSet;
pub(crate) use reader::CollectionReader;
pub(crate) use sender::CommandSender;
