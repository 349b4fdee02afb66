//! A query as plain data. Nothing here depends on indexes or does I/O.

pub(crate) mod digest;
mod fallibility;
pub(crate) mod limits;
pub(crate) mod nondeterminism;
pub(crate) mod selection;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mongodb::bson::Bson;

use crate::error::{Error, Result};
use crate::order::Sort;
use crate::token::binding::{Binding, Snapshot};
use crate::token::cursor::{IntoCursor, Token};
use crate::token::secret::Secret;
use selection::Selection;

/// The settings that pages, scans and feeds have in common.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub(crate) selection: Selection,
    pub(crate) binding: Binding,
    pub(crate) options: CommandOptions,
    /// The paths that a projected row type reads.
    pub(crate) projected: Option<Vec<String>>,
    pub(crate) on_undecodable: Option<DecodeErrorHandler>,
    /// The first error from a setter. Running the query returns it.
    deferred_error: Option<Error>,
}

/// The user's callback for the error of a row that is skipped because it does not decode.
#[derive(Clone)]
pub(crate) struct DecodeErrorHandler(pub(crate) Arc<dyn Fn(Error) + Send + Sync>);

impl fmt::Debug for DecodeErrorHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DecodeErrorHandler(..)")
    }
}

/// Options that are sent with every command of a query.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommandOptions {
    pub(crate) max_time: Option<Duration>,
    pub(crate) comment: Option<Bson>,
}

impl Query {
    pub(crate) fn new(order: &impl Sort, secret: Option<Arc<Secret>>) -> Self {
        let (spec, direction) = order.resolve();
        Self {
            deferred_error: spec.deferred_error.clone(),
            selection: Selection::new(spec.clone(), direction),
            binding: Binding { spec, direction, secret, scope: None, snapshot: Snapshot::Off, origin: None },
            options: CommandOptions::default(),
            projected: None,
            on_undecodable: None,
        }
    }

    pub(crate) fn reverse(&mut self) {
        self.binding.direction = self.binding.direction.reversed();
        self.selection.display_direction = self.binding.direction;
    }

    /// A setter cannot fail, so its error is kept for [`check`](Self::check).
    pub(crate) fn defer<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.deferred_error.get_or_insert(error)).ok()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.deferred_error.clone().map_or(Ok(()), Err)?;
        fallibility::check_within_pin(&self.selection)
    }

    /// The token of a setter's `cursor` argument, if it has one. A parse error is deferred.
    pub(crate) fn parse_cursor<O>(&mut self, cursor: impl IntoCursor<O>) -> Option<Token> {
        Some(self.defer(cursor.into_cursor())??.token)
    }

    pub(crate) fn project(&mut self, paths: Option<Vec<String>>) {
        self.selection.project(paths.clone());
        self.projected = paths;
    }
}

/// The default maximum number of rows in a batch of a scan or a feed.
pub(crate) const DEFAULT_BATCH_SIZE: u32 = 2_000;

pub(crate) fn check_batch_size(batch_size: u32) -> Result<u32> {
    check_range("batch_size", batch_size.into(), 1, 1_000_000)
}

/// Returns `value` if it is in `min..=max`. The error names the parameter `name`.
pub(crate) fn check_range(name: &str, value: i64, min: u32, max: u32) -> Result<u32> {
    let checked = u32::try_from(value).ok().filter(|value| (min..=max).contains(value));
    checked.ok_or_else(|| Error::invalid(format!("`{name}` must be from {min} to {max}")))
}
