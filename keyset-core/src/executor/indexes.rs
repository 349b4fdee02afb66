//! Creates and checks the indexes of orders.

use std::sync::Arc;
use std::time::Duration;

use mongodb::bson::Document;

use super::Executor;
use crate::catalog::CollectionKind;
use crate::driver::metadata;
use crate::driver::{CollectionHandle, CollectionSet, CommandSender};
use crate::error::{Error, Result};
use crate::order::index::Naming;
use crate::order::spec::{self, Direction, OrderSpec};
use crate::query::CommandOptions;

/// How often to check whether another client's index build has finished.
const BUILD_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The index that serves one order. [`Pager::check_indexes`](crate::Pager::check_indexes) returns these.
///
/// ```
/// # keyset_core::__example!(run |sales| {
/// let newest = &sales.check_indexes().await?[1];
/// assert_eq!(newest.keys, Terbaru::index().keys);
/// assert!(newest.index.starts_with("keyset_waktu__id"));
/// # });
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IndexInUse {
    /// The database and the collection, with a dot between them.
    pub namespace: String,
    /// The order's name, as `?sort=` has it.
    pub order: &'static str,
    /// The keys of the index that the order asks for.
    pub keys: Document,
    /// The name of the index that does that job.
    pub index: String,
}

/// Creates the indexes of `orders` in each of `collections`.
pub(crate) async fn create_indexes(collections: &CollectionSet, orders: &[Arc<OrderSpec>]) -> Result<()> {
    let mut catalogs = Vec::new();
    for handle in collections.iter() {
        catalogs.push(handle.catalog.refresh().await?);
    }
    let collation = catalogs.iter().find_map(|catalog| catalog.collation.as_ref());
    for (handle, catalog) in collections.iter().zip(&catalogs) {
        // A new collection must compare text as the others do.
        if catalog.kind == CollectionKind::Missing
            && let Some(collation) = collation
        {
            metadata::get_database(&handle.collection)
                .create_collection(handle.collection.name())
                .collation(spec::collation(collation))
                .await?;
            handle.catalog.refresh().await?;
        }
        create_in_collection(handle, orders).await?;
    }
    Ok(())
}

/// The index that serves each of `orders` in each of `collections`. The error lists every missing index.
pub(crate) async fn check_indexes(
    collections: &CollectionSet,
    orders: &[Arc<OrderSpec>],
) -> Result<Vec<IndexInUse>> {
    let mut found = Vec::new();
    let mut errors = Vec::new();
    for handle in collections.iter() {
        let namespace = &handle.namespace;
        let catalog = handle.catalog.refresh().await?;
        let collection_error = match catalog.kind {
            CollectionKind::Collection | CollectionKind::TimeSeries => None,
            CollectionKind::Missing => Some("does not exist"),
            CollectionKind::View => Some("is a view; check the collection under it"),
            CollectionKind::Unlisted => Some("does not let this user list its indexes"),
        };
        if let Some(reason) = collection_error {
            errors.push(format!("`{namespace}` {reason}"));
            continue;
        }
        let mut missing: Vec<&OrderSpec> = Vec::new();
        for spec in orders {
            spec.check()?;
            let order = spec.name;
            let keys = spec.index().keys;
            match catalog.index_for(spec) {
                Some(index) => {
                    let index = index.name.clone();
                    found.push(IndexInUse { namespace: namespace.clone(), order, keys, index });
                }
                // A time series has no index on `_id`, and `create_indexes` makes none.
                None if spec.index().options.is_none() => {}
                None if catalog.will_have_index_for(spec) => {
                    errors.push(format!(
                        "`{namespace}` is still building the index {keys} of the order `{order}`"
                    ));
                }
                None if missing.iter().any(|listed| have_same_index(listed, spec)) => {}
                None => {
                    missing.push(spec);
                    errors.push(format!(
                        "`{namespace}` needs the index {} of the order `{order}`, which is missing or hidden",
                        describe_index(spec)
                    ));
                }
            }
        }
    }
    if !errors.is_empty() {
        return Err(Error::misuse(errors.join("\n")));
    }
    let sender = CommandSender::new(CommandOptions::default(), None);
    let executor = Executor { collections: collections.clone(), sender };
    for spec in orders {
        executor.get_common_collation(spec).await?;
    }
    Ok(found)
}

/// Whether one index serves both orders, read in the same direction or in opposite ones.
fn have_same_index(a: &OrderSpec, b: &OrderSpec) -> bool {
    let has_keys = |direction| a.sort(Direction::Forward).iter().eq(&b.sort(direction));
    (&a.prefix, a.unique, &a.collation, &a.partial) == (&b.prefix, b.unique, &b.collation, &b.partial)
        && (has_keys(Direction::Forward) || has_keys(Direction::Backward))
}

/// An order's index, as `createIndex` takes it.
fn describe_index(spec: &OrderSpec) -> String {
    let mut options = Document::new();
    if spec.unique {
        options.insert("unique", true);
    }
    if let Some(collation) = &spec.collation {
        options.insert("collation", collation);
    }
    if !spec.partial.is_empty() {
        options.insert("partialFilterExpression", &spec.partial);
    }
    let keys = spec.index().keys;
    if options.is_empty() { keys.to_string() } else { format!("{keys} with {options}") }
}

async fn create_in_collection(handle: &CollectionHandle, orders: &[Arc<OrderSpec>]) -> Result<()> {
    let mut catalog = handle.catalog.get().await?;
    for spec in orders {
        spec.check()?;
        while catalog.index_for(spec).is_none() && catalog.will_have_index_for(spec) {
            tokio::time::sleep(BUILD_POLL_INTERVAL).await;
            catalog = handle.catalog.refresh().await?;
        }
        let definition = spec.index_definition();
        let mut model = definition.to_model(Naming::Plain);
        let same_name_index = catalog.get_index(&definition.to_name(Naming::Plain));
        let is_name_taken = same_name_index.is_some_and(|index| !index.paths().eq(model.keys.keys()));
        if is_name_taken {
            model = definition.to_model(Naming::Qualified);
        }
        // Where listings do not show builds, creating the same index again waits for it.
        let may_be_unfinished = !catalog.lists_builds() && same_name_index.is_some();
        // `_id` alone needs no index of ours, even where the collection is clustered by it.
        if model.options.is_some() && (catalog.index_for(spec).is_none() || may_be_unfinished) {
            handle.collection.create_index(model).await?;
            catalog = handle.catalog.refresh().await?;
        }
    }
    Ok(())
}
