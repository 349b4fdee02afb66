//! One event of a change stream, in the shape that `planner::change_stream` projects.

use mongodb::bson::{RawArray, RawBsonRef, RawDocumentBuf, Timestamp};

use crate::driver::id::Id;
use crate::driver::row::Row;
use crate::error::{Error, Result};
use crate::filter::predicate::have_overlap;

pub(crate) struct Event {
    raw: Row,
    pub(crate) operation: Operation,
    pub(crate) time: Timestamp,
    /// `None` if the event is not about a row, or the `_id` is not valid BSON.
    pub(crate) id: Option<Id>,
    pub(crate) pre_image: Option<Row>,
    pub(crate) post_image: Option<Row>,
    /// The stream lacked an image to evaluate its filter or its pin on, so the row may never have matched.
    pub(crate) is_untested: bool,
}

#[derive(PartialEq)]
pub(crate) enum Operation {
    Insert,
    /// These paths were set, removed or truncated.
    Update(Vec<String>),
    /// Also an update of more paths than an event can list.
    Replace,
    Delete,
    /// The collection was dropped or renamed. The text says which, for an error message.
    Invalidate(&'static str),
    /// The event is not about a row.
    Other,
}

impl Event {
    pub(super) fn parse(raw: Row) -> Result<Self> {
        let mut operation_type = "";
        let mut time = None;
        let mut id = None;
        let mut paths = None;
        let mut pre_image = None;
        let mut post_image = None;
        let mut is_untested = false;
        for element in raw.raw().iter_elements() {
            let element = element.map_err(|_| Error::bad_reply("event"))?;
            #[allow(clippy::useless_asref, reason = "bson 3 needs it")]
            let field: &str = element.key().as_ref();
            match (field, element.value()) {
                ("operationType", Ok(RawBsonRef::String(value))) => operation_type = value,
                ("clusterTime", Ok(RawBsonRef::Timestamp(value))) => time = Some(value),
                ("id", Ok(value)) => id = Id::new(value),
                ("paths", Ok(RawBsonRef::Array(array))) => paths = parse_strings(array),
                ("before", Ok(RawBsonRef::Document(row))) => pre_image = Some(raw.to_nested_row(row)),
                ("after", Ok(RawBsonRef::Document(row))) => post_image = Some(raw.to_nested_row(row)),
                ("untested", Ok(RawBsonRef::Boolean(value))) => is_untested = value,
                _ => {}
            }
        }
        let operation = match operation_type {
            "insert" => Operation::Insert,
            "update" | "replace" => paths.map_or(Operation::Replace, Operation::Update),
            "delete" => Operation::Delete,
            "rename" => Operation::Invalidate("renamed or replaced by a rename"),
            "drop" | "dropDatabase" | "invalidate" => Operation::Invalidate("dropped"),
            _ => Operation::Other,
        };
        let time = time.ok_or_else(|| Error::bad_reply("cluster time"))?;
        Ok(Self { raw, operation, time, id, pre_image, post_image, is_untested })
    }

    /// The token that resumes a stream after this event.
    pub(crate) fn get_resume_token(&self) -> Result<RawDocumentBuf> {
        Ok(self.raw.raw().get_document("_id").map_err(|_| Error::bad_reply("resume token"))?.to_owned())
    }

    /// Whether the event may have changed a value at one of `paths`. `None` means any path.
    pub(crate) fn may_modify(&self, paths: Option<&[impl AsRef<str>]>) -> bool {
        match (&self.operation, paths) {
            (Operation::Invalidate(_) | Operation::Other, _) => false,
            (Operation::Update(changed_paths), Some(paths)) => have_overlap(changed_paths, paths),
            _ => true,
        }
    }
}

fn parse_strings(array: &RawArray) -> Option<Vec<String>> {
    array.into_iter().map(|item| Some(item.ok()?.as_str()?.to_owned())).collect()
}
