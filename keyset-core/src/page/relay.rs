//! Relay's four arguments, and what a page keeps so that it can become a connection.

#![cfg_attr(not(feature = "async-graphql"), allow(dead_code, reason = "only a connection asks for these"))]

use std::ops::Range;

use super::reader::PageReader;
use super::settings::{Anchor, Settings};
use crate::error::{Error, Result};
use crate::order::Sort;
use crate::query::check_range;
use crate::token::binding::{Binding, Holder};
use crate::token::cursor::{IntoCursor, Token};

#[derive(Clone, Debug)]
pub(crate) struct Arguments {
    counts: FirstLast,
    after: Option<Token>,
    before: Option<Token>,
}

/// Relay's `first` and `last`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FirstLast {
    first: Option<u32>,
    last: Option<u32>,
}

pub(crate) struct RelayQuery {
    pub(crate) counts: FirstLast,
    /// The query, to count its rows with. A user's session cannot be kept, so there is none then.
    reader: Option<PageReader<'static>>,
}

/// The range of a page's items that a connection returns, and its flags.
pub(crate) struct ConnectionSlice {
    pub(crate) items: Range<usize>,
    pub(crate) has_previous: bool,
    pub(crate) has_next: bool,
}

impl FirstLast {
    /// How many rows to read. With both counts, the flags compare each with the whole range.
    pub(super) fn get_row_count(self) -> Option<u32> {
        self.first.max(self.last)
    }

    /// The connection's slice of a page that has `items` items and these flags.
    pub(crate) fn get_slice(self, items: usize, has_previous: bool, has_next: bool) -> ConnectionSlice {
        let Self { first: Some(first), last: Some(last) } = self else {
            return ConnectionSlice { items: 0..items, has_previous, has_next };
        };
        let exceeds = |count: u32| has_next || items > count as usize;
        let end = items.min(first as usize);
        ConnectionSlice {
            items: end.saturating_sub(last as usize)..end,
            has_previous: exceeds(last),
            has_next: exceeds(first),
        }
    }
}

impl RelayQuery {
    pub(super) fn new(counts: FirstLast, PageReader { query, request, executor }: PageReader) -> Self {
        if executor.sender.is_in_user_session() {
            return Self { counts, reader: None };
        }
        Self { counts, reader: Some(PageReader { query, request, executor: executor.reset() }) }
    }

    /// Counts the rows on all pages. `None` if the query cannot be run again.
    pub(crate) async fn count_total(&self) -> Result<Option<u64>> {
        let Some(PageReader { query, request, executor }) = &self.reader else { return Ok(None) };
        let mut reader =
            PageReader { query: query.clone(), request: request.clone(), executor: executor.clone() };
        reader.executor.sender.start_deadline();
        reader.executor.enter_snapshot(query.binding.snapshot).await?;
        Ok(reader.count_total().await?.0)
    }
}

impl Arguments {
    pub(crate) fn parse<O: Sort>(
        [after, before]: [Option<String>; 2],
        [first, last]: [Option<i32>; 2],
        max_limit: u32,
    ) -> Result<Self> {
        let count = |name, value: Option<i32>| {
            value.map(|value| check_range(name, value.into(), 0, max_limit)).transpose()
        };
        let token = |name, text| match IntoCursor::<O>::into_cursor(text) {
            Ok(cursor) => Ok(cursor.map(|cursor| cursor.token)),
            Err(error) => Err(add_argument_name(name, error)),
        };
        let counts = FirstLast { first: count("first", first)?, last: count("last", last)? };
        Ok(Self { counts, after: token("after", after)?, before: token("before", before)? })
    }

    /// Converts the arguments to page settings. It runs last, so that setters may be called in any order.
    pub(super) fn apply(self, settings: &mut Settings, binding: &Binding) -> Result<FirstLast> {
        let Self { counts: FirstLast { first, last }, after, before } = self;
        // The cursors are validated again later, where an error could not name the argument.
        for (name, token) in [("after", &after), ("before", &before)] {
            let admitted = token.clone().map(|token| binding.clone().admit(token, Holder::Client));
            admitted.transpose().map_err(|error| add_argument_name(name, error))?;
        }
        // `seek` and `around_id` choose only the first page. A cursor or `last` overrides them.
        if after.is_some() || before.is_some() || first.is_none() && last.is_some() {
            settings.anchor.take_if(|anchor| matches!(anchor, Anchor::Seek(_) | Anchor::AroundId(_)));
        }
        match (first, last) {
            (Some(_), _) => settings.set_anchor(Anchor::First)?,
            (None, Some(_)) => settings.set_anchor(Anchor::Last)?,
            // The query's own `after` is an outer bound, and does not determine from which end a client reads.
            (None, None) if after.is_none() && before.is_some() => settings.set_anchor(Anchor::Last)?,
            (None, None) => {}
        }
        settings.after.extend(after);
        settings.before.extend(before);
        Ok(FirstLast { first, last })
    }
}

fn add_argument_name(argument: &str, error: Error) -> Error {
    if error.is_invalid_request() { Error::invalid(format!("`{argument}`: {error}")) } else { error }
}
