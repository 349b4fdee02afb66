//! A command for the server.

use std::fmt;
use std::time::Duration;

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::{AggregateOptions, FindOptions, ReadConcern};

use super::workarounds;
use crate::bson::codec;
use crate::error::Result;
use crate::filter::predicate::get_predicates;

/// A batch size with which a reply holds as many rows as fit in it.
pub(super) const MAX_BATCH_SIZE: u32 = 1 << 30;

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "built once and sent at once")]
pub(crate) enum Command {
    Find(Document, FindOptions),
    Aggregate(Vec<Document>, AggregateOptions),
    /// An aggregation on literal rows, which names no collection.
    DatabaseAggregate(Vec<Document>, AggregateOptions),
}

impl Command {
    /// A minimal read. Unlike a `find`, it returns a snapshot time even if the collection does not exist.
    pub(crate) fn read_any_id() -> Self {
        let stages = vec![doc! { "$limit": 1 }, doc! { "$project": { "_id": 1 } }];
        Self::Aggregate(stages, AggregateOptions::default())
    }

    /// Sets the options that every command of a query has.
    pub(crate) fn set_options(
        &mut self,
        new_max_time: Option<Duration>,
        new_comment: Option<Bson>,
        new_read_concern: Option<ReadConcern>,
    ) {
        let (Self::Find(_, FindOptions { max_time, comment, read_concern, .. })
        | Self::Aggregate(_, AggregateOptions { max_time, comment, read_concern, .. })
        | Self::DatabaseAggregate(_, AggregateOptions { max_time, comment, read_concern, .. })) = self;
        *max_time = new_max_time;
        *comment = new_comment;
        *read_concern = new_read_concern;
    }

    /// The command as the driver sends it to `collection`.
    pub(crate) fn to_document(&self, collection: &str) -> Result<Document> {
        let (mut document, options) = match self {
            Self::Find(filter, options) => {
                (doc! { "find": collection, "filter": filter }, codec::encode(options)?)
            }
            Self::Aggregate(stages, options) => {
                (doc! { "aggregate": collection, "pipeline": stages, "cursor": {} }, codec::encode(options)?)
            }
            Self::DatabaseAggregate(stages, options) => {
                (doc! { "aggregate": 1, "pipeline": stages, "cursor": {} }, codec::encode(options)?)
            }
        };
        document.extend(codec::to_document(&options)?);
        Ok(document)
    }

    /// Whether an equivalent aggregation on its collection exists.
    pub(super) fn can_convert_to_pipeline(&self) -> bool {
        match self {
            Self::Find(filter, FindOptions { min: None, max: None, .. }) => {
                !get_predicates(filter).into_iter().any(workarounds::is_for_find_only)
            }
            Self::Aggregate(..) => true,
            Self::Find(..) | Self::DatabaseAggregate(..) => false,
        }
    }

    /// The stages and options of the equivalent aggregation.
    pub(super) fn into_pipeline(self) -> (Vec<Document>, AggregateOptions) {
        match self {
            Self::Aggregate(stages, options) | Self::DatabaseAggregate(stages, options) => (stages, options),
            Self::Find(filter, FindOptions { sort, skip, limit, projection, collation, hint, .. }) => {
                let stages = [
                    Some(doc! { "$match": filter }),
                    sort.map(|sort| doc! { "$sort": sort }),
                    skip.map(|skip| doc! { "$skip": skip.cast_signed() }),
                    limit.map(|limit| doc! { "$limit": limit }),
                    projection.map(|projection| doc! { "$project": projection }),
                ];
                let options = AggregateOptions::builder().collation(collation).hint(hint).build();
                (stages.into_iter().flatten().collect(), options)
            }
        }
    }
}

/// A `find` of every row.
impl Default for Command {
    fn default() -> Self {
        Self::Find(Document::new(), FindOptions::default())
    }
}

/// Prints the command's fields, without the name of its collection.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let document = self.to_document("").map_err(|_| fmt::Error)?;
        let mut fields = document.iter().filter(|(name, _)| *name != "cursor");
        f.write_str(fields.next().map_or("", |(name, _)| name))?;
        fields.try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
