//! One page for each of many parents.

use mongodb::bson::Document;
use serde::de::DeserializeOwned;

use super::Page;
use super::reader::PageReader;
use super::settings::Start;
use super::user_values::to_parent_filter;
use crate::bson::codec;
use crate::driver::CommandBatcher;
use crate::error::{Error, Result};
use crate::order::field_value::FieldValue;
use crate::order::{Sort, rules};
use crate::query::Query;

pub(crate) const MAX_PARENTS: usize = 1_000;

/// Each parent has a copy of the query. This is the approximate maximum size of the copies in one batch.
const MAX_COPIED_BYTES: usize = 2 << 20;

/// Reads the page of `reader` once for each of `filters`, which are equalities on `field`.
pub(crate) async fn read_pages<R: DeserializeOwned + Send, O: Sort>(
    mut reader: PageReader<'_>,
    field: &str,
    filters: &[Document],
) -> Result<Vec<Page<R, O>>> {
    reader.executor.enter_snapshot(reader.query.binding.snapshot).await?;
    let mut pages = Vec::with_capacity(filters.len());
    for filters in filters.chunks((MAX_COPIED_BYTES / reader.estimate_command_bytes()?).max(1)) {
        let batcher = CommandBatcher {
            sender: &reader.executor.sender,
            field,
            can_recover: !reader.request.then.is_empty(),
        };
        let results = batcher.run(filters.to_vec(), |filter, sender| {
            let executor = reader.executor.with_sender(sender);
            let mut parent_reader =
                PageReader { query: reader.query.clone(), request: reader.request.clone(), executor };
            parent_reader.query.selection.restrict(filter);
            Box::pin(parent_reader.into_page())
        });
        pages.extend(results.await.into_iter().collect::<Result<Vec<_>>>()?);
    }
    Ok(pages)
}

pub(crate) fn to_filters(
    query: &Query,
    field: &str,
    values: Result<Vec<FieldValue>>,
) -> Result<Vec<Document>> {
    if rules::check_path(field).is_some() {
        return Err(Error::misuse(format!(
            "`per` takes the stored name of a field, and {field:?} is not one"
        )));
    }
    let values = values?;
    if values.len() > MAX_PARENTS {
        return Err(Error::invalid(format!("`per` takes at most {MAX_PARENTS} values")));
    }
    values.into_iter().map(|value| to_parent_filter(&query.selection, field, value)).collect()
}

impl PageReader<'_> {
    /// The approximate size of its command.
    fn estimate_command_bytes(&self) -> Result<usize> {
        let selection = &self.query.selection;
        let request = &self.request;
        let start =
            if let Start::At(start) | Start::Around(start) = &request.start { Some(start) } else { None };
        let keys: usize = request.range.bounds().chain(start).map(|bound| bound.position.bytes().len()).sum();
        let parts = std::iter::once(&selection.filter).chain(&selection.pipeline).chain(&request.then);
        let document_bytes =
            parts.map(|part| Ok(codec::encode(part)?.as_bytes().len())).sum::<Result<usize>>()?;
        // A filter repeats a cursor's keys in each of its branches.
        Ok(document_bytes + keys * selection.spec.keys.len())
    }
}
