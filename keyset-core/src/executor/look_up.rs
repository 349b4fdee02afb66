//! Reads rows by `_id`, a bounded number of bytes at a time, and tests rows against a filter.

use std::collections::HashSet;

use mongodb::bson::{Bson, Document};

use crate::bson::codec;
use crate::driver::CollectionReader;
use crate::driver::row::Row;
use crate::error::Result;
use crate::filter::predicate::{self, get_predicates, get_top_level_field};
use crate::planner::command::Command;
use crate::planner::look_up::{self, LookUp};
use crate::query::selection::Selection;

/// The approximate maximum size of the rows that one command tests.
const MAX_TEST_BYTES: usize = 4 << 20;

/// The number of ids in one command. It adapts to the row size, so that the rows fit in one reply.
pub(crate) struct AdaptiveBatchSize(usize);

/// The rows found for the first `id_count` of the requested ids.
#[derive(Default)]
pub(crate) struct LookUpResult {
    pub(crate) id_count: usize,
    pub(crate) rows: Vec<Row>,
}

impl AdaptiveBatchSize {
    const MAX: usize = 5_000;

    pub(crate) fn new() -> Self {
        Self(Self::MAX)
    }
}

/// Looks up one batch from the start of `ids`, and returns the rows that match `selection`.
pub(crate) async fn find_matching(
    reader: &CollectionReader<'_>,
    selection: &Selection,
    ids: &[&Bson],
    batch_size: &mut AdaptiveBatchSize,
) -> Result<LookUpResult> {
    let catalog = reader.get_catalog().await?;
    let mut is_filtered = true;
    let plan = |ids: &[&Bson]| {
        let plan = look_up::plan_look_up(selection, ids, &catalog)?;
        is_filtered = matches!(plan, LookUp::Filtered(_));
        let (LookUp::Filtered(command) | LookUp::Unfiltered(command)) = plan;
        Ok(command)
    };
    let mut found = find_by_id(reader, ids, batch_size, plan).await?;
    if !is_filtered {
        let mut results = test_filter(reader, selection, &found.rows).await?.into_iter();
        found.rows.retain(|_| results.next() == Some(true));
    }
    Ok(found)
}

/// Sends the command that `plan` writes for a prefix of `ids`: at least one id, and no more than fit in one reply.
pub(crate) async fn find_by_id(
    reader: &CollectionReader<'_>,
    ids: &[&Bson],
    batch_size: &mut AdaptiveBatchSize,
    mut plan: impl FnMut(&[&Bson]) -> Result<Command>,
) -> Result<LookUpResult> {
    loop {
        let id_count = ids.len().min(batch_size.0);
        let rows = match id_count {
            0 => return Ok(LookUpResult::default()),
            // Each shard may have a row with this `_id`.
            1 => reader.read_all(plan(&ids[..1])?).await?,
            _ => {
                let mut replies = reader.send(plan(&ids[..id_count])?).await?;
                let rows = replies.rows().await?.unwrap_or_default();
                if !replies.is_exhausted() {
                    batch_size.0 = (rows.len().min(id_count) / 2).max(1);
                    continue;
                }
                rows
            }
        };
        if id_count == batch_size.0 && rows.iter().map(Row::len).sum::<usize>() < 4 << 20 {
            batch_size.0 = (2 * batch_size.0).min(AdaptiveBatchSize::MAX);
        }
        return Ok(LookUpResult { id_count, rows });
    }
}

/// Whether each of `rows` matches the selection's filter, as evaluated by the server.
pub(crate) async fn test_filter(
    reader: &CollectionReader<'_>,
    selection: &Selection,
    rows: &[Row],
) -> Result<Vec<bool>> {
    let catalog = reader.get_catalog().await?;
    let paths = predicate::get_read_paths(get_predicates(&selection.filter));
    let is_read = |name: &str| {
        paths.as_ref().is_none_or(|paths| paths.iter().any(|path| get_top_level_field(path) == name))
    };
    let mut results = Vec::with_capacity(rows.len());
    let mut rows = rows.iter().peekable();
    while rows.peek().is_some() {
        let mut sent = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.next_if(|row| sent.is_empty() || bytes + row.len() <= MAX_TEST_BYTES) {
            // A row that is not valid BSON cannot be sent. It will not decode either.
            let fields = codec::to_document(row.raw()).unwrap_or_default().into_iter();
            sent.push(fields.filter(|(name, _)| is_read(name)).collect::<Document>());
            bytes += row.len();
        }
        // Results are matched to rows by their bytes, since an added index field could change the filter's result.
        let encoded = sent.iter().map(codec::encode).collect::<Result<Vec<_>>>()?;
        let matching_rows = reader
            .sender
            .without_session()
            .read_all(&reader.collection, look_up::write_filter_test(selection, sent, &catalog)?)
            .await?;
        let matching_rows: HashSet<_> = matching_rows.iter().map(|row| row.raw().as_bytes()).collect();
        results.extend(encoded.iter().map(|row| matching_rows.contains(row.as_bytes())));
    }
    Ok(results)
}
