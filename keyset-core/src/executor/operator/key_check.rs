//! Fails on a row with a key that no range can continue after.

use futures_util::future::BoxFuture;
use mongodb::bson::RawDocument;

use crate::error::Result;
use crate::executor::row_stream::{BoxedStream, RowBatch, RowStream, ScanContext};
use crate::key::row_fields;
use crate::planner::workarounds;

pub(super) struct KeyCheck<'s> {
    pub(super) input: BoxedStream<'s>,
}

impl<'s> RowStream<'s> for KeyCheck<'s> {
    fn next_batch<'a>(&'a mut self, context: &'a ScanContext<'s>) -> BoxFuture<'a, Result<RowBatch>> {
        Box::pin(async move {
            let batch = self.input.next_batch(context).await?;
            let selection = &context.scan.selection;
            let spec = selection.spec.declared();
            let is_collated = context.catalog.is_collated(spec);
            let has_stages = selection.join.is_some() || !selection.pipeline.is_empty();
            for row in &batch.rows {
                if row_fields::has_common_keys(spec, row.raw(), |_, _| true) {
                    continue;
                }
                row.check_keys(spec, is_collated)?;
                if has_stages {
                    spec.paths().try_for_each(|path| check_uncorrupted(row.raw(), path))?;
                }
            }
            Ok(batch)
        })
    }
}

fn check_uncorrupted(row: &RawDocument, path: &str) -> Result<()> {
    if workarounds::is_corrupted_extreme(row_fields::get_key_value(row, path)?) {
        let kind = "a MinKey or MaxKey that a `$lookup` has changed";
        return Err(row_fields::build_unsupported_key_error(row, path, kind));
    }
    Ok(())
}
