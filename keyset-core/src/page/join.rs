//! Runs the stages of `then` on the rows of one page.
//!
//! They run in the page's command where possible. Otherwise, or if the page has other rows than they ran on, they run in
//! a second command.

use std::collections::HashMap;
use std::sync::Arc;

use super::CursorSource;
use super::facets::Facets;
use super::reader::PageReader;
use super::settings::Start;
use super::window::Window;
use crate::bson::codec;
use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::{ErrorKind, Result};
use crate::filter::stages;
use crate::planner::join;
use crate::query::Query;
use crate::query::selection::{Join, Selection};

/// The output of the stages, each item with its source row.
pub(super) type Joined = Vec<(Row, CursorSource)>;

impl PageReader<'_> {
    /// The window, and the output of the stages for its rows. That is `None` if the rows are already the output.
    pub(super) async fn read_joined_window(&self) -> Result<(Window, Option<Joined>)> {
        let selection = &self.query.selection;
        let unprojected = Selection { projection: None, ..selection.clone() };
        let mut window = None;
        if let Some(join) = self.plan_combined_join().await? {
            let is_inline = matches!(join, Join::Inline(_));
            match self.read_window(&Selection { join: Some(Arc::new(join)), ..unprojected.clone() }).await {
                Ok(window) if is_inline => return Ok((window, None)),
                // A stage may corrupt a key, or fail on a row that is not on the page, and a facet holds only 16 MiB.
                Err(error) if error.is_about_values() || error.kind() == ErrorKind::UnsupportedKey => {}
                read => window = Some(read?),
            }
        }
        let mut window = match window {
            Some(window) => window,
            None if self.executor.is_union() => self.read_window(&unprojected).await?,
            None => self.read_window(&selection.keys_and_id()).await?,
        };
        let joined = match window.facets.take().filter(|facets| facets.has_inputs(&window.rows)) {
            _ if window.rows.is_empty() => Vec::new(),
            Some(Facets { items, .. }) => self.match_items_to_rows(items, &window.rows),
            None if self.executor.is_union() => self.join_union(&window.rows).await?,
            None => self.join_separately(&self.executor.get_reader(), &window.rows).await?,
        };
        Ok((window, Some(joined)))
    }

    async fn plan_combined_join(&self) -> Result<Option<Join>> {
        let Self { query, request, executor } = self;
        // An error would abort the user's transaction, so there could be no fallback.
        if request.limit == 0 || executor.sender.is_in_user_session() {
            return Ok(None);
        }
        let catalog = executor.get_reader().get_catalog().await?;
        let direction = request.range.direction;
        let join =
            join::plan_combined_join(&query.selection, &request.then, direction, request.limit, &catalog);
        Ok(join.filter(|join| match join {
            Join::Inline(_) => self.has_one_database(),
            Join::Facet { .. } => !self.executor.is_union() && !matches!(request.start, Start::Around(_)),
        }))
    }

    /// Whether a `$lookup` finds the same collection, whichever collection its row is from.
    fn has_one_database(&self) -> bool {
        let collections = &self.executor.collections;
        let database = collections.get_first().collection.namespace().db;
        collections.iter().skip(1).all(|other| other.collection.namespace().db == database)
    }

    /// Runs the stages on `rows`, which are all in the collection of `reader`.
    async fn join_separately(&self, reader: &CollectionReader<'_>, rows: &[Row]) -> Result<Joined> {
        let selection = &self.query.selection;
        let positions =
            rows.iter().map(|row| row.get_position(&selection.spec)).collect::<Result<Vec<_>>>()?;
        let ids: Option<Vec<_>> = rows.iter().map(|row| Some(row.id().ok()?.0)).collect();
        let catalog = reader.get_catalog().await?;
        let may_hint = !reader.sender.is_batched();
        let stages = &self.request.then;
        let command =
            join::write_separate_join(selection, &positions, ids.as_deref(), stages, may_hint, &catalog)?;
        Ok(self.match_items_to_rows(reader.read_all(command).await?, rows))
    }

    /// Each collection joins its own rows, if their items can then be put back in order. Otherwise the rows are
    /// sent back to the server together.
    async fn join_union(&self, rows: &[Row]) -> Result<Joined> {
        let Self { query: Query { selection, .. }, request, executor } = self;
        if request.then.iter().all(stages::is_row_by_row) && self.has_one_database() {
            let joins = executor.get_readers().zip(0..).map(async |(reader, collection_index)| {
                let collection_rows: Vec<_> =
                    rows.iter().filter(|row| row.collection_index == collection_index).cloned().collect();
                if collection_rows.is_empty() {
                    Ok(Vec::new())
                } else {
                    Box::pin(self.join_separately(&reader, &collection_rows)).await
                }
            });
            let mut joined = executor.sender.run_all(joins.collect()).await?.concat();
            let index: HashMap<_, _> = rows.iter().map(Row::address).zip(0_usize..).collect();
            let index = |(_, source): &(Row, CursorSource)| index.get(&source.row()?.address());
            if joined.iter().all(|item| index(item).is_some()) {
                joined.sort_by_key(index);
                return Ok(joined);
            }
        }
        let documents = rows.iter().map(|row| codec::to_document(row.raw())).collect::<Result<_>>()?;
        let collation = executor.get_common_collation(&selection.spec).await?;
        let catalog = executor.get_reader().get_catalog().await?;
        let command =
            join::write_literal_join(selection, documents, &request.then, collation.as_ref(), &catalog);
        Ok(self.match_items_to_rows(executor.get_reader().read_all(command).await?, rows))
    }

    /// Pairs each of `items` with its source among `rows`.
    fn match_items_to_rows(&self, items: Vec<Row>, rows: &[Row]) -> Joined {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for (row, id) in rows.iter().filter_map(|row| Some((row, row.id().ok()?))) {
            by_id.entry(id).or_default().push(row);
        }
        let spec = &self.query.selection.spec;
        let preserves_id = self.request.then.iter().all(stages::keeps_id);
        let find_source = |item: &Row| {
            // If several rows have its `_id`, or a stage may have taken that from elsewhere, the keys must agree too.
            let same_id = by_id.get(&item.id().ok()?)?;
            let has_keys = |row: &&&Row| {
                row.get_position(spec).is_ok_and(|position| position.matches_row(spec, item.raw()))
            };
            let mut found = same_id.iter().filter(|row| preserves_id && same_id.len() == 1 || has_keys(row));
            let row = *found.next()?;
            if found.next().is_some() { None } else { Some(row.clone()) }
        };
        let sources: Vec<_> = items
            .iter()
            .map(|item| find_source(item).map_or(CursorSource::Unknown, CursorSource::Row))
            .collect();
        items.into_iter().zip(sources).collect()
    }
}
