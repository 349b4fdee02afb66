//! Translates events into changes to the filtered collection.
//!
//! Where an event does not determine a row's state, the row is read again under the filter. Unlike `updateLookup` in
//! the stream, that takes one query for many rows, shows whether each still matches, and keeps resume tokens valid.

use std::collections::{HashMap, HashSet};

use serde::de::DeserializeOwned;

use super::change::{Cause, Change};
use crate::change_stream::event::{Event, Operation};
use crate::driver::CollectionReader;
use crate::driver::id::Id;
use crate::driver::limiter::ConcurrencyLimiter;
use crate::driver::row::Row;
use crate::error::{Error, ErrorKind, Result};
use crate::executor::decode;
use crate::executor::look_up::{AdaptiveBatchSize, find_matching, test_filter};
use crate::filter::predicate::{self, get_predicates};
use crate::query::Query;

/// A batch ends once it holds this many bytes of rows.
const MAX_BATCH_BYTES: usize = 8 << 20;

pub(super) struct EventTranslator<'a> {
    pub(super) reader: &'a CollectionReader<'static>,
    pub(super) query: &'a Query,
    pub(super) policy: PreImagePolicy,
    /// The stream has evaluated the whole filter on each image of an event.
    pub(super) stream_evaluates_filter: bool,
}

/// How a feed uses a row's state before an event.
#[derive(Clone, Copy)]
pub(super) struct PreImagePolicy {
    pub(super) with_before: bool,
    /// A `Remove` may name only a row that matched the filter.
    pub(super) verifies_removes: bool,
}

/// Whether a `Remove` may name an event's row.
#[derive(Clone, Copy, PartialEq)]
enum Removal {
    Allowed,
    /// The row did not match, so no sink has it.
    NotNeeded,
    /// That depends on a pre-image that is missing.
    Unverifiable,
}

/// What is known of a row before an event.
struct PriorState<T> {
    /// The pre-image, if it was requested and matched the filter.
    before: Option<T>,
    removal: Removal,
}

/// What an event alone shows of its row.
enum EventOutcome<T> {
    Irrelevant,
    /// The row matches the filter.
    Matches {
        row: T,
        byte_count: usize,
    },
    Deleted,
    /// The row must be read to learn its content, or whether it matches.
    NeedsLookup,
}

/// The current state of the rows that were looked up.
struct CurrentRows<'a> {
    /// Each id that was looked up, with its row if that matches the filter.
    by_id: HashMap<&'a Id, Option<Row>>,
    /// Rows whose `_id` equals one of those only under the collection's collation.
    collation_matches: Vec<Row>,
}

impl EventTranslator<'_> {
    /// Returns the changes for a prefix of `events`, and the length of that prefix, which is at least 1.
    pub(super) async fn translate_events<T: DeserializeOwned>(
        &self,
        events: &[Event],
        lookup_size: &mut AdaptiveBatchSize,
    ) -> Result<(Vec<Change<T>>, usize)> {
        let selection = &self.query.selection;
        let filter_paths = predicate::get_read_paths(get_predicates(&selection.filter));
        // The projection includes the keys: the initial copy can miss a row that moves while it runs.
        let mut relevant_paths: Option<Vec<_>> = None;
        if let (Some(projection), Some(filter_paths)) = (&selection.projection, &filter_paths) {
            relevant_paths =
                Some(projection.iter().map(String::as_str).chain(filter_paths.clone()).collect());
        }
        let outcomes: Vec<_> =
            events.iter().map(|event| self.classify_event(event, relevant_paths.as_deref())).collect();

        // Shards deliver a row's delete and its insert on another shard in either order, so a delete is not final.
        let is_sharded = self.reader.get_catalog().await?.server.sharded;
        let lookup_ids = events.iter().zip(&outcomes).map(|(event, outcome)| match outcome {
            EventOutcome::NeedsLookup => event.id.as_ref(),
            EventOutcome::Deleted if is_sharded => event.id.as_ref(),
            _ => None,
        });
        let lookup_ids: Vec<_> = lookup_ids.collect();
        let current_rows =
            self.look_up_rows(lookup_ids.iter().copied().flatten().collect(), lookup_size).await?;
        let events = &events[..count_batch_events(events, &outcomes, &lookup_ids, &current_rows)];

        let prior_states = self.get_prior_states(events, filter_paths.as_deref()).await?;
        let mut last_delete_indexes = HashMap::new();
        for (index, (event, prior_state)) in events.iter().zip(&prior_states).enumerate() {
            if event.operation == Operation::Delete && prior_state.removal != Removal::NotNeeded {
                last_delete_indexes.insert(&event.id, index);
            }
        }
        let mut changes = Vec::with_capacity(events.len());
        let mut event_count = 0;
        for ((event, outcome), prior_state) in events.iter().zip(outcomes).zip(prior_states) {
            // If this event did not take the row out of the filter, it never matched, or a later event does.
            let may_leave_filter = !selection.filter.is_empty()
                && event.operation != Operation::Insert
                && event.may_modify(filter_paths.as_deref())
                && (prior_state.before.is_some() || last_delete_indexes.get(&event.id) < Some(&event_count));
            match self.build_changes(event, outcome, &current_rows, may_leave_filter, prior_state) {
                Ok(event_changes) => changes.extend(event_changes.into_iter().flatten()),
                // The changes before an error are delivered, and the next batch starts with the failed event.
                Err(_) if event_count > 0 => break,
                Err(error) => return Err(error),
            }
            event_count += 1;
        }
        // Under a collation, "a" and "A" are one `_id`. A sink with the same collation loses "A" to the `Remove` of
        // "a", so it is delivered again.
        for row in &current_rows.collation_matches {
            changes.extend(decode_upsert(self.query, row, Cause::Existing, None)?);
        }
        Ok((changes, event_count))
    }

    fn classify_event<T: DeserializeOwned>(
        &self,
        event: &Event,
        relevant_paths: Option<&[&str]>,
    ) -> EventOutcome<T> {
        let is_known_match = self.query.selection.filter.is_empty()
            || event.operation == Operation::Insert && self.stream_evaluates_filter;
        if !event.may_modify(relevant_paths) {
            EventOutcome::Irrelevant
        } else if event.operation == Operation::Delete {
            EventOutcome::Deleted
        } else if is_known_match
            && let Some(post_image) = &event.post_image
            && let Ok(row) = self.decode_row(post_image)
        {
            EventOutcome::Matches { row, byte_count: post_image.len() }
        } else {
            // This includes a post-image that does not decode: an event is immutable, but its row can be repaired.
            EventOutcome::NeedsLookup
        }
    }

    /// Reads the rows for a prefix of `ids`.
    async fn look_up_rows<'e>(
        &self,
        mut ids: Vec<&'e Id>,
        lookup_size: &mut AdaptiveBatchSize,
    ) -> Result<CurrentRows<'e>> {
        let mut seen_ids = HashSet::new();
        ids.retain(|id| seen_ids.insert(*id));
        let values: Vec<_> = ids.iter().map(|id| &id.0).collect();
        let server = self.reader.get_catalog().await?.server;
        let _permit = if values.is_empty() { None } else { ConcurrencyLimiter::Events.acquire(server).await };
        let found = find_matching(self.reader, &self.query.selection, &values, lookup_size).await?;
        let mut by_id: HashMap<_, _> = ids[..found.id_count].iter().map(|id| (*id, None)).collect();
        let mut collation_matches = Vec::new();
        for row in found.rows {
            match by_id.get_mut(&row.id()?) {
                Some(entry) => *entry = Some(row),
                None => collation_matches.push(row),
            }
        }
        Ok(CurrentRows { by_id, collation_matches })
    }

    async fn get_prior_states<T: DeserializeOwned>(
        &self,
        events: &[Event],
        filter_paths: Option<&[&str]>,
    ) -> Result<Vec<PriorState<T>>> {
        let PreImagePolicy { with_before, verifies_removes } = self.policy;
        let evaluates_removes = verifies_removes && !self.stream_evaluates_filter;
        let needs_evaluation = |event: &Event| {
            event.pre_image.is_some() && (with_before || evaluates_removes && event.may_modify(filter_paths))
        };
        let pre_images: Vec<_> = events
            .iter()
            .filter(|event| needs_evaluation(event))
            .filter_map(|event| event.pre_image.clone())
            .collect();
        let mut matches = self.evaluate_filter(&pre_images).await?.into_iter();
        let get_prior_state = |event: &Event| {
            let did_match = if needs_evaluation(event) { matches.next() } else { None };
            let removal = match did_match {
                Some(true) => Removal::Allowed,
                Some(false) if verifies_removes => Removal::NotNeeded,
                _ if event.is_untested || evaluates_removes => Removal::Unverifiable,
                _ => Removal::Allowed,
            };
            // The feed must not expose a pre-image that did not match. One that does not decode cannot be repaired.
            let mut before = None;
            if with_before && did_match == Some(true) {
                before = event.pre_image.as_ref().and_then(|row| self.decode_row(row).ok());
            }
            PriorState { before, removal }
        };
        Ok(events.iter().map(get_prior_state).collect())
    }

    /// Whether each of `pre_images` matches the filter. An `$expr` can fail on a pre-image, which cannot be repaired,
    /// so that counts as no match.
    async fn evaluate_filter(&self, pre_images: &[Row]) -> Result<Vec<bool>> {
        if self.query.selection.filter.is_empty() {
            return Ok(vec![true; pre_images.len()]);
        }
        let mut matches = Vec::with_capacity(pre_images.len());
        let mut pending_chunks = vec![pre_images];
        while let Some(rows) = pending_chunks.pop() {
            match test_filter(self.reader, &self.query.selection, rows).await {
                Err(error) if error.is_about_values() && rows.len() == 1 => matches.push(false),
                Err(error) if error.is_about_values() => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    pending_chunks.extend([second, first]);
                }
                outcome => matches.extend(outcome?),
            }
        }
        Ok(matches)
    }

    /// The cause of an update of `paths`. It includes no path that the feed must not expose.
    fn describe_update(&self, event: &Event, paths: &[String]) -> Cause {
        let pin = &self.query.selection.pinned;
        // The row may have come from outside the pin, and the changed paths would describe its state there.
        if !pin.is_empty()
            && (event.is_untested
                || event.may_modify(predicate::get_read_paths(get_predicates(pin)).as_deref()))
        {
            return Cause::Replace;
        }
        let mut fields = paths.to_vec();
        if let Some(projected_paths) = &self.query.projected {
            fields
                .retain(|changed| projected_paths.iter().any(|projected| paths_overlap(changed, projected)));
        }
        Cause::Update { fields }
    }

    fn build_changes<T: DeserializeOwned>(
        &self,
        event: &Event,
        outcome: EventOutcome<T>,
        current_rows: &CurrentRows,
        may_leave_filter: bool,
        PriorState { before, removal }: PriorState<T>,
    ) -> Result<[Option<Change<T>>; 2]> {
        let cause = match &event.operation {
            Operation::Invalidate(reason) => return Err(Error::collection_gone(reason)),
            Operation::Other => return Ok([None, None]),
            Operation::Insert => Cause::Insert,
            Operation::Update(fields) => self.describe_update(event, fields),
            Operation::Replace => Cause::Replace,
            Operation::Delete => Cause::Delete,
        };
        let Some(id) = decode::handle_decode_error(event.id.as_ref().ok_or_else(Id::unreadable), self.query)?
        else {
            return Ok([None, None]);
        };
        let get_current_row = || current_rows.by_id.get(id).and_then(Option::as_ref);
        let build_remove = |cause, before| match removal {
            Removal::Allowed => Ok(Some(Change::Remove { id: id.0.clone(), cause, before })),
            Removal::NotNeeded => Ok(None),
            Removal::Unverifiable => Err(missing_pre_image_error(self.query.selection.pinned.is_empty())),
        };
        Ok(match outcome {
            EventOutcome::Matches { row, .. } => {
                let id = match &event.post_image {
                    // A replacement can change the type of the `_id`.
                    Some(post_image) if cause == Cause::Replace => post_image.id()?.0,
                    _ => id.0.clone(),
                };
                [Some(Change::Upsert { id, row, cause, before }), None]
            }
            EventOutcome::Deleted if let Some(row) = get_current_row() => {
                let upsert = decode_upsert(self.query, row, Cause::Existing, None)?;
                [build_remove(cause, before)?, upsert]
            }
            EventOutcome::Deleted => [build_remove(cause, before)?, None],
            EventOutcome::NeedsLookup if let Some(row) = get_current_row() => {
                [decode_upsert(self.query, row, cause, before)?, None]
            }
            EventOutcome::NeedsLookup if may_leave_filter => [build_remove(Cause::LeftFilter, before)?, None],
            EventOutcome::Irrelevant | EventOutcome::NeedsLookup => [None, None],
        })
    }

    fn decode_row<T: DeserializeOwned>(&self, row: &Row) -> Result<T> {
        decode::decode_row(row.raw(), self.query.projected.as_deref())
    }
}

/// How many of `events` fit in a batch. It ends at [`MAX_BATCH_BYTES`], or at a row that the lookup left out.
fn count_batch_events<T>(
    events: &[Event],
    outcomes: &[EventOutcome<T>],
    lookup_ids: &[Option<&Id>],
    current_rows: &CurrentRows,
) -> usize {
    let mut batch_bytes = 0;
    for (index, event) in events.iter().enumerate() {
        if batch_bytes >= MAX_BATCH_BYTES {
            return index;
        }
        if let Some(id) = lookup_ids[index] {
            let Some(row) = current_rows.by_id.get(id) else { return index };
            batch_bytes += row.as_ref().map_or(0, Row::len);
        }
        if let EventOutcome::Matches { byte_count, .. } = &outcomes[index] {
            batch_bytes += byte_count;
        }
        batch_bytes += event.pre_image.as_ref().map_or(0, Row::len);
    }
    events.len()
}

/// The `Upsert` of `row`. `None` if the row does not decode and `query` skips such rows.
pub(super) fn decode_upsert<T: DeserializeOwned>(
    query: &Query,
    row: &Row,
    cause: Cause,
    before: Option<T>,
) -> Result<Option<Change<T>>> {
    let decoded = decode::decode_row(row.raw(), query.projected.as_deref());
    let upsert =
        decoded.and_then(|decoded| Ok(Change::Upsert { id: row.id()?.0, row: decoded, cause, before }));
    decode::handle_decode_error(upsert, query)
}

/// Whether one of the paths is a prefix of the other. Only `changed` can contain array indexes.
fn paths_overlap(changed: &str, projected: &str) -> bool {
    let mut projected = projected.split('.').peekable();
    changed.split('.').all(|name| {
        let is_array_index = name.bytes().all(|byte| byte.is_ascii_digit());
        projected.next_if_eq(&name).is_some() || is_array_index || projected.peek().is_none()
    })
}

/// A `Remove` could name a row that never matched, and without one the sink could keep a deleted row.
fn missing_pre_image_error(can_allow_unmatched: bool) -> Error {
    let alternative = if can_allow_unmatched { ", or resume with `allow_unmatched_removes()`" } else { "" };
    let message = format!(
        "the server has no pre-image of a row that may have left this feed; enable `changeStreamPreAndPostImages` with \
         `collMod` and start again{alternative}"
    );
    Error::new(ErrorKind::Expired, message)
}
