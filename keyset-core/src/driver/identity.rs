//! Looks up the [`CollectionIdentity`] of a name, on the primary.

use mongodb::Collection;
use mongodb::bson::{Bson, Document, doc};

use super::metadata::{Target, describe_collection, is_forbidden, list_entries};
use crate::error::Result;
use crate::token::identity::CollectionIdentity;

/// The server's limit on views of views.
const MAX_VIEW_DEPTH: usize = 20;

/// The identity of a view or a time series is that of the collection that holds its rows.
pub(super) async fn look_up_identity(collection: &Collection<Document>) -> Result<CollectionIdentity> {
    let mut name = collection.name().to_owned();
    for _ in 0..=MAX_VIEW_DEPTH {
        let Some(entry) = describe_collection(collection, &name).await? else {
            return look_up_name(collection).await;
        };
        let get_nested = |outer, inner| entry.get_document(outer).ok()?.get(inner);
        name = match (get_nested("info", "uuid"), get_nested("options", "viewOn")) {
            (Some(Bson::Binary(uuid)), _) => {
                return Ok(uuid.bytes[..]
                    .try_into()
                    .map_or(CollectionIdentity::Named, CollectionIdentity::Uuid));
            }
            // Such a view can have rows with no collection under it.
            _ if get_nested("options", "pipeline").is_some_and(adds_rows) => break,
            (_, Some(Bson::String(underlying))) => underlying.clone(),
            _ if get_nested("options", "timeseries").is_some() => format!("system.buckets.{name}"),
            _ if entry.is_empty() => return Ok(CollectionIdentity::Missing),
            _ => break,
        };
    }
    Ok(CollectionIdentity::Named)
}

/// Any user who may read a collection may see its name.
async fn look_up_name(collection: &Collection<Document>) -> Result<CollectionIdentity> {
    let filter = doc! { "name": collection.name() };
    let command =
        doc! { "listCollections": 1, "filter": filter, "nameOnly": true, "authorizedCollections": true };
    match list_entries(collection, Target::Primary, command).await {
        Err(error) if is_forbidden(&error) => Ok(CollectionIdentity::Unknown),
        names => Ok(if names?.is_empty() { CollectionIdentity::Missing } else { CollectionIdentity::Named }),
    }
}

fn adds_rows(pipeline: &Bson) -> bool {
    let mut stages = pipeline.as_array().into_iter().flatten().filter_map(Bson::as_document);
    stages.any(|stage| stage.contains_key("$unionWith"))
}
