//! The commands that describe a collection or its server, and read no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join;
use mongodb::action::{Action, RunCommand};
use mongodb::bson::{Bson, Document, RawDocument, Timestamp, doc};
use mongodb::options::{DatabaseOptions, ReadPreference, SelectionCriteria};
use mongodb::{Collection, Database, ServerType};

use super::retry::retry_once;
use crate::catalog::{CollectionInfo, CollectionKind, FeatureLevel, ServerCapabilities};
use crate::error::{Error, Result, code};

/// The member of a replica set that a metadata command goes to.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// One that the collection's read preference allows.
    Reader,
    /// The primary, if there is one. A secondary may not have replicated the latest changes.
    Primary,
}

/// Loads the catalog. What cannot change while the server runs is taken from `previous`.
pub(super) async fn load_catalog(
    collection: &Collection<Document>,
    previous: Option<&CollectionInfo>,
) -> Result<CollectionInfo> {
    let server = async {
        match previous {
            Some(previous) => Ok(previous.server),
            None => get_server_capabilities(collection).await,
        }
    };
    let may_list_builds = previous.is_none_or(CollectionInfo::lists_builds);
    let (server, listing) = join(server, list_indexes(collection, may_list_builds)).await;
    let mut server = server?;
    let mut catalog = match listing {
        Ok((entries, lists_builds)) => {
            if !lists_builds {
                // `includeBuildUUIDs` is outside the stable API, as `min` and `max` are.
                server.feature_level = server.feature_level.min(FeatureLevel::Hints);
            }
            CollectionInfo::new(&entries, lists_builds, server)
        }
        Err(error) => CollectionInfo::without_indexes(get_kind_from_error(&error).ok_or(error)?, server),
    };
    if !matches!(catalog.kind, CollectionKind::Collection | CollectionKind::Missing) {
        catalog.collation = get_default_collation(collection).await?;
    }
    Ok(catalog)
}

async fn get_server_capabilities(collection: &Collection<Document>) -> Result<ServerCapabilities> {
    let mut server = match run_command(collection, Target::Reader, doc! { "hello": 1 }).await {
        Err(error) if error.is_rejection() => ServerCapabilities::UNKNOWN,
        reply => ServerCapabilities::from_hello(&reply?),
    };
    // Only `mongos` accepts connections from a load balancer.
    server.pins_connections = server.sharded && detect_load_balancer(collection).await?;
    Ok(server)
}

/// The entries, and whether they tell unfinished indexes apart.
async fn list_indexes(
    collection: &Collection<Document>,
    may_list_builds: bool,
) -> Result<(Vec<Document>, bool)> {
    if may_list_builds {
        let command = doc! { "listIndexes": collection.name(), "includeBuildUUIDs": true };
        match list_entries(collection, Target::Reader, command).await {
            // The server may have rejected only the option.
            Err(error)
                if error.is_rejection()
                    && !error.has_code_in(&[code::NAMESPACE_NOT_FOUND, code::NOT_SUPPORTED_ON_VIEW]) => {}
            entries => return Ok((entries?, true)),
        }
    }
    Ok((list_entries(collection, Target::Reader, doc! { "listIndexes": collection.name() }).await?, false))
}

/// What an error from `listIndexes` shows about the collection, if anything.
fn get_kind_from_error(error: &Error) -> Option<CollectionKind> {
    match error.code()? {
        code::NAMESPACE_NOT_FOUND => Some(CollectionKind::Missing),
        code::NOT_SUPPORTED_ON_VIEW => Some(CollectionKind::View),
        _ => is_forbidden(error).then_some(CollectionKind::Unlisted),
    }
}

/// Whether this user may never run the command on this server.
pub(super) fn is_forbidden(error: &Error) -> bool {
    error.code() == Some(code::UNAUTHORIZED) || error.is_unsupported()
}

/// The default collation, where no index on `_id` shows it.
async fn get_default_collation(collection: &Collection<Document>) -> Result<Option<Document>> {
    if let Some(entry) = describe_collection(collection, collection.name()).await? {
        return Ok(get_option(&entry, "collation").cloned());
    }
    // A user who may only `find` can still explain a query, and the plan shows its collation.
    let command = doc! { "explain": { "find": collection.name() }, "verbosity": "queryPlanner" };
    match run_command(collection, Target::Reader, command).await {
        Err(error) if is_forbidden(&error) => Ok(None),
        reply => Ok(find_collation(&Bson::Document(reply?)).cloned()),
    }
}

/// The reply to `explain` has another shape for a view and through `mongos`.
fn find_collation(explained: &Bson) -> Option<&Document> {
    match explained {
        Bson::Array(items) => items.iter().find_map(find_collation),
        Bson::Document(fields) => match fields.get_document("collation") {
            Ok(collation) if collation.contains_key("strength") => Some(collation),
            _ => fields.values().find_map(find_collation),
        },
        _ => None,
    }
}

/// Whether the collection's change events may have pre- and post-images. It is true if this user cannot tell.
pub(crate) async fn may_have_images(collection: &Collection<Document>) -> Result<bool> {
    Ok(describe_collection(collection, collection.name()).await?.is_none_or(|entry| {
        let images = get_option(&entry, "changeStreamPreAndPostImages");
        images.is_some_and(|images| images.get_bool("enabled").unwrap_or(false))
    }))
}

/// The entry in `listCollections` for `name`, in the database of `collection`. It is empty if there is no such
/// collection, and `None` if this user may not see it.
pub(super) async fn describe_collection(
    collection: &Collection<Document>,
    name: &str,
) -> Result<Option<Document>> {
    let command = doc! { "listCollections": 1, "filter": { "name": name } };
    match list_entries(collection, Target::Primary, command).await {
        Err(error) if is_forbidden(&error) => Ok(None),
        entries => Ok(Some(entries?.pop().unwrap_or_default())),
    }
}

fn get_option<'a>(entry: &'a Document, name: &str) -> Option<&'a Document> {
    entry.get_document("options").ok()?.get_document(name).ok()
}

/// The approximate number of rows, if the server will report it.
pub(crate) async fn estimate_row_count(collection: &Collection<Document>) -> Result<Option<usize>> {
    match collection.estimated_document_count().await.map_err(Error::from) {
        Err(error) if error.is_transient() => Err(error),
        row_count => Ok(row_count.ok().and_then(|row_count| row_count.try_into().ok())),
    }
}

/// A cluster time that is not before any acknowledged write. `None` on a standalone server, which has no such clock.
pub(crate) async fn get_operation_time(collection: &Collection<Document>) -> Result<Option<Timestamp>> {
    let reply = run_command(collection, Target::Primary, doc! { "ping": 1 }).await?;
    Ok(reply.get_timestamp("operationTime").ok())
}

/// The cluster time in a reply from a replica set.
pub(crate) fn get_cluster_time(reply: &RawDocument) -> Result<Timestamp> {
    let time = reply.get_document("$clusterTime").and_then(|clock| clock.get_timestamp("clusterTime"));
    time.map_err(|_| Error::bad_reply("cluster time"))
}

/// Whether the client has `loadBalanced=true`. The driver shows that only to a server selection predicate.
async fn detect_load_balancer(collection: &Collection<Document>) -> Result<bool> {
    let is_load_balanced = Arc::new(AtomicBool::new(false));
    let observed = is_load_balanced.clone();
    let any_server = SelectionCriteria::Predicate(Arc::new(move |server| {
        observed.fetch_or(server.server_type() == ServerType::LoadBalancer, Ordering::Relaxed);
        true
    }));
    run_command_on(collection, Some(any_server), doc! { "ping": 1 }).await?;
    Ok(is_load_balanced.load(Ordering::Relaxed))
}

/// The collection's database, with the collection's read preference as its default. A transaction overrides a
/// default, and rejects an explicit option.
pub(crate) fn get_database(collection: &Collection<Document>) -> Database {
    let options = DatabaseOptions::builder().selection_criteria(collection.selection_criteria().cloned());
    collection.client().database_with_options(&collection.namespace().db, options.build())
}

/// The entries of a listing command. They fit in its first reply.
pub(super) async fn list_entries(
    collection: &Collection<Document>,
    target: Target,
    command: Document,
) -> Result<Vec<Document>> {
    let mut reply = run_command(collection, target, command).await?;
    let entries = reply.get_document_mut("cursor").ok().and_then(|cursor| cursor.remove("firstBatch"));
    let Some(Bson::Array(entries)) = entries else { return Err(Error::bad_reply("list")) };
    let into_document = |entry| if let Bson::Document(entry) = entry { Some(entry) } else { None };
    Ok(entries.into_iter().filter_map(into_document).collect())
}

/// Runs a command that reads no rows. The driver's own helpers for these fail where there is no primary.
pub(crate) async fn run_command(
    collection: &Collection<Document>,
    target: Target,
    command: Document,
) -> Result<Document> {
    let criteria = match target {
        Target::Reader => collection.selection_criteria().cloned(),
        Target::Primary if reads_from_primary(collection) => None,
        Target::Primary => Some(ReadPreference::PrimaryPreferred { options: None }.into()),
    };
    run_command_on(collection, criteria, command).await
}

async fn run_command_on(
    collection: &Collection<Document>,
    criteria: Option<SelectionCriteria>,
    command: Document,
) -> Result<Document> {
    let database = get_database(collection);
    retry_once(|| async {
        Ok(database
            .run_command(command.clone())
            .optional(criteria.clone(), RunCommand::selection_criteria)
            .await?)
    })
    .await
}

/// Whether every read and listing of `collection` goes to the primary, and so to the same member.
pub(crate) fn reads_from_primary(collection: &Collection<Document>) -> bool {
    collection.selection_criteria().is_none_or(|criteria| *criteria == ReadPreference::Primary.into())
}
