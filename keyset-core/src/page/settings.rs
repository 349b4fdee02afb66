//! The settings of a page query, and their validation.

use mongodb::bson::{Bson, Document};
use serde::Serialize;

use super::{relay, stage_checks};
use crate::driver::CollectionSet;
use crate::error::{Error, Result};
use crate::key::range::{KeyBound, KeyRange};
use crate::key::tuple::KeyTuple;
use crate::query::{Query, check_range};
use crate::token::binding::{Holder, Snapshot};
use crate::token::claims::Edge;
use crate::token::cursor::Token;
use crate::token::envelope::Kind;

const DEFAULT_LIMIT: u32 = 20;

/// The maximum number of rows that `skip_pages` or `lookahead` skips.
const MAX_SKIP: u32 = 100_000;

/// The settings of a page query, as given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) after: Vec<Token>,
    pub(crate) before: Vec<Token>,
    /// With none, the page is the first rows, unless `before` alone is given.
    pub(crate) anchor: Option<Anchor>,
    pub(crate) limit: Option<i64>,
    pub(crate) max_limit: u32,
    pub(crate) skip_pages: i64,
    pub(crate) count_options: CountOptions,
    pub(crate) then: Vec<Document>,
    pub(crate) is_live: bool,
    pub(crate) relay: Option<relay::Arguments>,
}

/// The counts to compute with a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct CountOptions {
    pub(crate) total: bool,
    /// The maximum total. It implies `total`, except for a connection, which counts only on demand.
    pub(crate) cap: Option<u32>,
    pub(crate) offset: bool,
    pub(crate) lookahead: Option<u32>,
}

/// Where a page is among the rows between its bounds.
#[derive(Clone, Debug)]
pub(crate) enum Anchor {
    First,
    Last,
    /// Just past a page's `next` or `previous`.
    Cursor(Token),
    StartingAt(Token),
    Around(Token),
    /// At the first row with these values in its first keys, or past them.
    Seek(KeyTuple),
    AroundId(Bson),
}

/// A page request after validation.
#[derive(Clone)]
pub(crate) struct ValidatedPageRequest {
    /// The bounds, in scan direction. That is opposite to the display direction for a page that is read from its end.
    pub(crate) range: KeyRange,
    pub(crate) start: Start,
    pub(crate) limit: u32,
    pub(crate) skip: u32,
    pub(crate) count_options: CountOptions,
    pub(crate) then: Vec<Document>,
    pub(crate) relay: Option<relay::FirstLast>,
}

/// Where in its range the scan of a page starts.
#[derive(Clone)]
pub(crate) enum Start {
    /// At the range's own start. A row before that one still makes a `previous`.
    OfRange,
    /// At a client's cursor. The range's bounds are then outer bounds, and rows outside them are ignored.
    At(KeyBound),
    /// Half a page before this.
    Around(KeyBound),
    /// Like `Around`, for the row with this `_id`, until its position is resolved.
    AroundId(Bson),
}

impl Settings {
    pub(crate) fn set_anchor(&mut self, new: Anchor) -> Result<()> {
        use Anchor::{Cursor, First, Last};
        match (&self.anchor, &new) {
            // `First` and `Last` choose only the initial page, so a cursor overrides them.
            (None, _) | (Some(First | Last), First | Last | Cursor(_)) => self.anchor = Some(new),
            // The other anchors read forward already, so `First` adds nothing to them.
            (Some(Cursor(_)), Last) | (Some(_), First) => {}
            (Some(old), _) => {
                let message = format!("`{}` and `{}` are mutually exclusive", old.name(), new.name());
                return Err(Error::invalid(message));
            }
        }
        Ok(())
    }

    /// Validates the settings, and checks their cursors against `query`.
    pub(crate) fn validate(
        mut self,
        query: &mut Query,
        collections: &CollectionSet,
        has_session: bool,
    ) -> Result<ValidatedPageRequest> {
        query.check()?;
        let forbids_snapshot = (has_session || self.is_live) && query.binding.snapshot == Snapshot::Off;
        let relay =
            self.relay.take().map(|arguments| arguments.apply(&mut self, &query.binding)).transpose()?;
        // Unlike a page, a connection may ask for no rows.
        let relay_rows = relay.and_then(relay::FirstLast::get_row_count);
        let limit = relay_rows.map(|rows| rows.max(1).into()).or(self.limit);
        let limit = limit.unwrap_or(DEFAULT_LIMIT.min(self.max_limit).into());
        let limit = check_range("limit", limit, 1, self.max_limit)?;
        let skip = limit * check_range("skip_pages", self.skip_pages, 0, MAX_SKIP / limit)?;
        check_range("lookahead", self.count_options.lookahead.unwrap_or(0).into(), 0, MAX_SKIP / limit + 1)?;

        let display_direction = query.binding.direction;
        let mut admit = |token| query.binding.admit(token, Holder::Client);
        let mut range = KeyRange::unbounded(display_direction);
        for token in self.after {
            range.starts.push(admit(token)?.to_start(display_direction));
        }
        for token in self.before {
            range.ends.push(admit(token)?.to_start(display_direction.reversed()));
        }
        // The bound includes the cursor's row, unless the cursor's edge is after that row.
        let mut to_row_bound = |token| {
            admit(token).map(|cursor| KeyBound {
                inclusive: cursor.edge != Edge::facing(display_direction.reversed()),
                position: cursor.position,
            })
        };
        let (direction, start) = match self.anchor {
            None if range.starts.is_empty() && !range.ends.is_empty() => {
                (display_direction.reversed(), Start::OfRange)
            }
            None | Some(Anchor::First) => (display_direction, Start::OfRange),
            Some(Anchor::Last) => (display_direction.reversed(), Start::OfRange),
            Some(Anchor::StartingAt(token)) => (display_direction, Start::At(to_row_bound(token)?)),
            Some(Anchor::Seek(keys)) => (display_direction, Start::At(KeyBound::including(keys))),
            Some(Anchor::Around(_) | Anchor::AroundId(_)) if skip > 0 => {
                return Err(Error::invalid("`skip_pages` has no direction around a row"));
            }
            Some(Anchor::Around(token)) => (display_direction, Start::Around(to_row_bound(token)?)),
            Some(Anchor::AroundId(id)) => (display_direction, Start::AroundId(id)),
            Some(Anchor::Cursor(token)) => {
                let cursor = admit(token)?;
                let direction =
                    if cursor.leads_back { display_direction.reversed() } else { display_direction };
                (direction, Start::At(cursor.to_start(direction)))
            }
        };
        let range = if direction == display_direction { range } else { range.reversed() };
        let Self { mut count_options, then, .. } = self;
        stage_checks::check_all(query, &then, collections)?;
        if forbids_snapshot && query.binding.snapshot != Snapshot::Off {
            return Err(Kind::Cursor.invalid("it belongs to a snapshot, and this query reads the present"));
        }
        if relay.is_some() {
            // A connection has no fields to show these in.
            count_options.lookahead = None;
            count_options.offset = false;
        }
        let limit = relay_rows.unwrap_or(limit);
        Ok(ValidatedPageRequest { range, start, limit, skip, count_options, then, relay })
    }
}

impl Anchor {
    fn name(&self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Last => "last",
            Self::Cursor(_) => "cursor",
            Self::StartingAt(_) => "starting_at",
            Self::Around(_) => "around",
            Self::Seek(_) => "seek",
            Self::AroundId(_) => "around_id",
        }
    }
}
