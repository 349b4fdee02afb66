//! Writes aggregation commands: a scan's stages, a count, a sample, and a search in a rank's list.

use mongodb::bson::{Bson, Document, doc};
use mongodb::options::AggregateOptions;

use super::command::Command;
use super::comparison::to_operand;
use super::context::PlanContext;
use super::range_filter::RangeFilterWriter;
use super::resolved::ResolvedSelection;
use super::{literal_rows, sort, workarounds};
use crate::catalog::CollectionInfo;
use crate::error::{Error, Result};
use crate::filter::predicate::{Predicate, all_of, any_of, get_predicates};
use crate::key::interval::KeyInterval;
use crate::key::range::KeyRange;
use crate::order::spec::{NO_FIELD, OrderSpec};
use crate::query::limits::ScanLimits;
use crate::query::selection::Selection;

/// The field in which a count is returned.
pub(crate) const COUNT_FIELD: &str = "rows";

/// The field in which [`write_list_search`] returns its result.
pub(crate) const LIST_INDEXES_FIELD: &str = "indexes";

/// The selection's filter and stages, and then `more_stages`.
pub(super) fn write_pipeline(
    selection: &Selection,
    resolved: &ResolvedSelection,
    more_stages: impl IntoIterator<Item = Document>,
) -> Result<(Vec<Document>, AggregateOptions)> {
    if get_predicates(&resolved.filter).into_iter().any(workarounds::is_for_find_only) {
        return Err(Error::misuse(
            "`$near`, `$nearSphere` and `$where` cannot filter a pipeline, nor a sort with nulls or a rank \
             after its first key; begin a pipeline with `$geoNear`, or use `$geoWithin` or `$expr`",
        ));
    }
    let filter = workarounds::make_id_range_inclusive(resolved.to_filter());
    let mut stages = resolved.pipeline.to_vec();
    if !filter.is_empty() {
        // A `$match` with `$text` must be the first stage, so the filter is merged into a leading `$match`.
        if let Some(Ok(leading)) = stages.first_mut().map(|first| first.get_document_mut("$match")) {
            *leading = all_of([filter, std::mem::take(leading)]);
        } else {
            let index = usize::from(stages.first().is_some_and(workarounds::must_be_first_stage));
            stages.insert(index, doc! { "$match": filter });
        }
    }
    stages.extend(more_stages);
    let options =
        AggregateOptions::builder().collation(selection.spec.collation()).hint(selection.hint.clone());
    Ok((stages, options.build()))
}

/// The context's filter and stages, then `more_stages`, and then the projection.
pub(super) fn write_scan(context: &PlanContext, mut more_stages: Vec<Document>) -> Result<Command> {
    let PlanContext { selection, limits, .. } = *context;
    if !limits.is_count()
        && let Some(projection) = workarounds::get_exact_projection(selection, context.catalog)
    {
        more_stages.push(doc! { "$project": projection });
    }
    let (stages, mut options) = write_pipeline(selection, context.resolved, more_stages)?;
    // If the batch could hold one more row, the first reply also closes the cursor.
    options.batch_size = limits.limit.map(|limit| limit.saturating_add(1)).or(limits.batch_size);
    Ok(Command::Aggregate(stages, options))
}

pub(super) fn write_limit_stages(ScanLimits { skip, limit, .. }: ScanLimits) -> Vec<Document> {
    let mut stages = Vec::new();
    if skip > 0 {
        stages.push(doc! { "$skip": skip });
    }
    stages.extend(limit.map(|limit| doc! { "$limit": i64::from(limit) }));
    stages
}

/// Makes an unsorted command return its number of rows in [`COUNT_FIELD`], or else an empty document for each row.
pub(super) fn into_count(mut command: Command) -> Command {
    let can_convert_to_pipeline = command.can_convert_to_pipeline();
    if let Command::Find(_, options) = &mut command {
        // The `count` command accepts such a filter too, but not in a transaction or a snapshot.
        if !can_convert_to_pipeline {
            options.projection = Some(doc! { "_id": 0, NO_FIELD: 1 });
            options.batch_size = Some(100_000);
            return command;
        }
        options.sort = None;
        options.projection = None;
    }
    let (mut stages, mut options) = command.into_pipeline();
    // `$count` is this and a `$project`, which takes a tenth of a small count's time.
    stages.push(doc! { "$group": { "_id": null, COUNT_FIELD: { "$sum": 1 } } });
    options.batch_size = None;
    Command::Aggregate(stages, options)
}

/// A command for the index in `list` of each of `values`, or -1. It runs on the collection, so that it has the same
/// collation as a scan.
pub(crate) fn write_list_search(spec: &OrderSpec, list: &[Bson], values: &[Bson]) -> Command {
    let values: Vec<_> = values.iter().map(to_operand).collect();
    let indexes = doc! { "$map": {
        "input": { "$literal": values },
        "in": { "$indexOfArray": [{ "$literal": list }, "$$this"] },
    } };
    let stages = literal_rows::replace_rows_with(doc! { LIST_INDEXES_FIELD: indexes }).to_vec();
    Command::Aggregate(stages, AggregateOptions::builder().collation(spec.collation()).build())
}

/// A command for the keys of about `size` random rows of `range`, in order.
pub(crate) fn write_sample(
    selection: &Selection,
    range: &KeyRange,
    size: u32,
    catalog: &CollectionInfo,
) -> Result<Command> {
    // Parts cover the whole order wherever they are split, so a sample of a superset is correct too.
    let keys = remove_find_only_predicates(selection).keys_only();
    let range_filter = write_range_filter(&keys, range, catalog);
    let mut stages = Vec::new();
    // `$sample` reads only its own rows if it is the first stage, and otherwise all that match.
    if !range_filter.is_empty() {
        stages.push(doc! { "$match": range_filter });
    }
    stages.push(doc! { "$sample": { "size": size } });
    stages.extend(keys.projection().map(|projection| doc! { "$project": projection }));
    stages.extend(sort::write_stages(&keys.spec, range.direction, []));
    let (stages, mut options) = write_pipeline(&keys, &ResolvedSelection::new(&keys, catalog)?, stages)?;
    options.batch_size = Some(10_000);
    Ok(Command::Aggregate(stages, options))
}

/// `selection` without the predicates that `$match` rejects.
pub(super) fn remove_find_only_predicates(selection: &Selection) -> Selection {
    let mut kept = get_predicates(&selection.filter);
    kept.retain(|predicate| !workarounds::is_for_find_only(*predicate));
    Selection { filter: all_of(kept.into_iter().map(Predicate::to_filter)), ..selection.clone() }
}

/// An exact filter for the rows of `range`.
pub(super) fn write_range_filter(
    selection: &Selection,
    range: &KeyRange,
    catalog: &CollectionInfo,
) -> Document {
    let spec = &*selection.spec;
    match KeyInterval::of(range, catalog.comparator(spec, range.direction)) {
        Some(interval) => RangeFilterWriter::exact(spec, range.direction).write(&interval, &Document::new()),
        None => any_of(Vec::new()),
    }
}
