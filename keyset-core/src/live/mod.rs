//! Live pages: read again when a write may have changed them, and delivered as diffs.
//!
//! A pager's live queries are in one `registry`, which consumes the shared change stream. Equal page queries share one
//! `query`, whose `refresh` task reads the page. It gives the `router` an `invalidation` filter, and is woken only by
//! events that pass it. Each subscriber's stream computes the `diff` from the result that it last delivered to the latest.

mod diff;
mod invalidation;
mod query;
mod refresh;
mod registry;
mod router;
pub(crate) mod update;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use mongodb::bson::Document;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::filter::stages;
use crate::order::Sort;
use crate::page::Page;
use crate::page::reader::PageReader;
use crate::query::nondeterminism;
use crate::token::binding::Snapshot;
use query::Subscription;
use update::Update;

/// Reads the page of `page_reader`, and subscribes to its updates.
pub(crate) async fn open_page<R: DeserializeOwned + Send + 'static, O: Sort>(
    mut page_reader: PageReader<'static>,
    in_session: bool,
) -> Result<(Page<R, O>, BoxStream<'static, Result<Update<R, O>>>)> {
    page_reader.executor.collections.get_single("a live page")?;
    if page_reader.query.selection.pipeline.iter().any(reads_another_collection) {
        return Err(Error::misuse("a live page watches one collection, so its pipeline cannot read another"));
    }
    if page_reader.query.binding.snapshot != Snapshot::Off
        || in_session
        || !page_reader.request.then.is_empty()
    {
        return Err(Error::misuse(
            "a live page reads the latest state of one collection; remove `snapshot`, `session` and `then`",
        ));
    }
    nondeterminism::check_rows(&page_reader.query.selection)?;
    page_reader.query.selection.keep_id();
    // The page keeps the pivot's position, even if that row moves or is deleted.
    Box::pin(page_reader.find_pivot()).await?;

    let query = page_reader.query.clone();
    let (subscription, delivered) = Box::pin(Subscription::open(page_reader)).await?;
    let page = delivered.page.clone().decode(&query)?;
    let updates = stream::try_unfold(
        (subscription, delivered, query),
        |(mut subscription, delivered, query)| async move {
            let latest = subscription.next_result().await?;
            let updates = diff::diff_pages(&delivered.page, &latest.page, &query)?;
            Ok::<_, Error>(Some((stream::iter(updates).map(Ok), (subscription, latest, query))))
        },
    );
    Ok((page, updates.try_flatten().fuse().boxed()))
}

fn reads_another_collection(stage: &Document) -> bool {
    let is_join = |stage: &&Document| {
        ["$lookup", "$graphLookup", "$unionWith"].iter().any(|name| stage.contains_key(name))
    };
    stages::flatten(stage, &["$facet"]).iter().any(is_join)
}
