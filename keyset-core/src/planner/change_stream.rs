//! Plans a change stream: which events the server drops, and what it sends of the others.

use std::time::Duration;

use mongodb::bson::{Bson, Document, Timestamp, bson, doc};
use mongodb::options::{AggregateOptions, Collation};

use super::command::Command;
use super::resolved::ResolvedSelection;
use super::workarounds;
use crate::bson::ordering::contains_text;
use crate::catalog::{CollectionInfo, CollectionKind};
use crate::error::{Error, Result};
use crate::filter::predicate::{Predicate, all_of, get_clauses, get_predicates};
use crate::order::spec;
use crate::query::selection::Selection;

/// An event must fit in 16 MiB, and its two images and its list of changed paths can each be that large.
/// A part that would exceed these limits is omitted, and the row is read from the collection instead.
const MAX_IMAGES_BYTES: i32 = 14 << 20;
const MAX_PATHS_BYTES: i32 = 1 << 20;

/// No read can recover a pre-image, so it may fill the whole event, including the server's margin.
const MAX_PRE_IMAGE_BYTES: i32 = (16 << 20) + 8_000;

/// The options of a change stream.
pub(crate) struct StreamPlan {
    pub(crate) event_filter: EventFilter,
    /// The collection may store pre- and post-images. Requesting them doubles the server's work for an update, even if
    /// there are none.
    pub(crate) has_images: bool,
    /// Events include the pre-image.
    pub(crate) with_before: bool,
    /// A `Remove` may name only a row that matched the filter.
    pub(crate) verifies_removes: bool,
}

/// The part of a query's filter that can be tested on an event. The default matches every event.
#[derive(Default)]
pub(crate) struct EventFilter {
    filter: Document,
    /// The part of `filter` that is the pager's pin. It keeps other tenants' events on the server.
    pin: Document,
    collation: Option<Collation>,
    /// `filter` is the query's whole filter, so every delivered insert matches.
    pub(crate) is_complete: bool,
}

pub(crate) enum Start {
    Now,
    At(Timestamp),
    /// After this resume token.
    After(Document),
}

impl EventFilter {
    pub(crate) fn new(selection: &Selection, catalog: &CollectionInfo) -> Result<Self> {
        let (filter, is_complete) = extract_path_conditions(selection, catalog)?;
        let (pin, true) = extract_path_conditions(&selection.only_pin(), catalog)? else {
            return Err(Error::misuse(
                "a change stream cannot test this pager's pin; pin it by tests of paths, with no `$expr` or the like, \
                 and by text only if the collection exists and this user may list its indexes",
            ));
        };
        // A stream does not inherit the collection's collation.
        let collation = catalog.collation_of(&selection.spec).map(spec::collation);
        Ok(Self { filter, pin, collation, is_complete })
    }

    /// Whether it drops events that a stream with only the pin would give.
    pub(crate) fn can_widen(&self) -> bool {
        self.filter != self.pin
    }

    /// Keeps only the pin.
    pub(crate) fn widen(&mut self) {
        self.filter = self.pin.clone();
        self.is_complete = false;
    }

    fn drops_events(&self) -> bool {
        !self.filter.is_empty()
    }

    /// Stages that drop the events that cannot affect a matching row.
    fn write_stages(&self) -> Option<[Document; 2]> {
        if !self.drops_events() {
            return None;
        }
        let matches = prefix_paths(&self.filter, "fullDocument")?;
        let did_match = prefix_paths(&self.filter, "fullDocumentBeforeChange")?;
        // An image that has expired, or was never taken, proves nothing: the row may be leaving the filter.
        let lacks_before = doc! { "fullDocumentBeforeChange": null };
        let lacks_after = doc! { "fullDocument": null, "operationType": { "$ne": "delete" } };
        let enters = doc! { "$and": [{ "fullDocument": { "$ne": null } }, &matches] };
        Some([
            doc! { "$match": { "$or": [{ "operationType": { "$ne": "insert" } }, matches] } },
            doc! { "$match": { "$or": [lacks_before, lacks_after, did_match, enters] } },
        ])
    }
}

/// The path conditions of the selection's filter, and whether they are all of it. Other conditions cannot be applied to
/// a subdocument of an event, and an `$expr` that failed on one event would block the stream permanently.
fn extract_path_conditions(selection: &Selection, catalog: &CollectionInfo) -> Result<(Document, bool)> {
    let knows_collation = catalog.kind == CollectionKind::Collection || catalog.is_collated(&selection.spec);
    let filter = ResolvedSelection::new(selection, catalog)?.to_filter();
    let (kept, omitted): (Vec<_>, Vec<_>) = get_predicates(&filter).into_iter().partition(|predicate| {
        (knows_collation || !contains_text(predicate.operand))
            && !workarounds::needs_collection(*predicate)
            && prefix_paths(&predicate.to_filter(), "").is_some()
    });
    Ok((all_of(kept.into_iter().map(Predicate::to_filter)), omitted.is_empty()))
}

impl StreamPlan {
    /// `max_await_time` is how long the server holds a request while it has no event.
    pub(crate) fn write_command(&self, start: Start, max_await_time: Duration) -> Command {
        let mut stream = Document::new();
        if self.has_images {
            stream.insert("fullDocument", "whenAvailable");
        }
        if self.has_images && (self.includes_pre_images() || self.event_filter.drops_events()) {
            stream.insert("fullDocumentBeforeChange", "whenAvailable");
        }
        match start {
            Start::Now => None,
            Start::At(time) => stream.insert("startAtOperationTime", time),
            Start::After(token) => stream.insert("resumeAfter", token),
        };
        let mut stages = vec![doc! { "$changeStream": stream }];
        stages.extend(self.event_filter.write_stages().into_iter().flatten());
        stages.push(doc! { "$project": self.write_event_projection() });
        // The first reply then holds no events, and its token is where the stream starts.
        let options = AggregateOptions::builder().batch_size(0).max_await_time(max_await_time);
        Command::Aggregate(stages, options.collation(self.event_filter.collation.clone()).build())
    }

    /// Where the stream cannot test the whole filter on a pre-image, the feed must.
    fn includes_pre_images(&self) -> bool {
        self.with_before || self.verifies_removes && !self.event_filter.is_complete
    }

    /// The projection of an event, as `change_stream::event` reads it.
    fn write_event_projection(&self) -> Document {
        let size = |value: Bson| bson!({ "$ifNull": [{ "$bsonSize": value }, 0] });
        let before =
            if self.includes_pre_images() { size("$fullDocumentBeforeChange".into()) } else { 0.into() };
        // The resume token encodes the row's `_id`, and a reply contains it up to three times.
        let ids = bson!({ "$add": [{ "$multiply": [3, size("$_id".into())] }, size("$documentKey".into())] });
        let fits = |part: Bson, max_bytes: i32| bson!({ "$lte": [{ "$add": [&ids, &before, size(part)] }, max_bytes] });
        let paths = doc! { "$concatArrays": [
            { "$map": { "input": { "$objectToArray": "$updateDescription.updatedFields" }, "in": "$$this.k" } },
            "$updateDescription.removedFields",
            { "$ifNull": ["$updateDescription.truncatedArrays.field", []] },
        ] };
        let list = bson!({ "paths": "$$paths" });
        let paths_fit = doc! { "$and": [
            { "$lte": [size(list.clone()), MAX_PATHS_BYTES] },
            fits(list, MAX_IMAGES_BYTES + MAX_PATHS_BYTES),
        ] };
        let short_paths = doc! { "$let": { "vars": { "paths": paths }, "in": { "$cond": [paths_fit, "$$paths", "$$REMOVE"] } } };
        let mut event = doc! {
            "operationType": 1,
            "clusterTime": 1,
            "id": "$documentKey._id",
            "paths": { "$cond": ["$updateDescription", short_paths, "$$REMOVE"] },
            "after": { "$cond": [fits("$fullDocument".into(), MAX_IMAGES_BYTES), "$fullDocument", "$$REMOVE"] },
        };
        if self.includes_pre_images() {
            let is_small = fits(Bson::Null, MAX_PRE_IMAGE_BYTES);
            event.insert("before", doc! { "$cond": [is_small, "$fullDocumentBeforeChange", "$$REMOVE"] });
        }
        if self.verifies_removes || !self.event_filter.pin.is_empty() {
            let has_after = doc! { "$or": ["$fullDocument", { "$eq": ["$operationType", "delete"] }] };
            event.insert("untested", doc! { "$not": { "$and": ["$fullDocumentBeforeChange", has_after] } });
        }
        event
    }
}

/// `filter` applied to the subdocument `parent`. `None` unless it has only path conditions.
fn prefix_paths(filter: &Document, parent: &str) -> Option<Document> {
    let conditions = filter.iter().map(|(name, operand)| match name.as_str() {
        "$and" | "$or" | "$nor" => {
            let clauses = get_clauses(operand)?.into_iter().map(|clause| prefix_paths(clause, parent));
            Some((name.clone(), clauses.collect::<Option<Vec<_>>>()?.into()))
        }
        _ if name.starts_with('$') => None,
        _ => Some((format!("{parent}.{name}"), Bson::clone(operand))),
    });
    conditions.collect()
}
