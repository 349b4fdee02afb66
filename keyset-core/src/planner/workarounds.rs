//! Workarounds for server bugs and undocumented behaviour. Each comment describes one, and names the affected versions
//! where they are known.

use mongodb::bson::{Bson, Document, RawBsonRef, RawDocument, Timestamp, doc};
use mongodb::options::Hint;

use crate::bson::ordering::is_plain;
use crate::catalog::{CollectionInfo, IndexInfo, ServerCapabilities};
use crate::filter::predicate::{Predicate, all_of, get_operators, get_predicates, is_within};
use crate::order::spec::{NO_FIELD, OrderSpec};
use crate::query::selection::Selection;

/// Conditions to add to every branch of an unhinted `$or`, where an index provides the order.
///
/// Only the last branch tests `_id`, so only it can use the `_id` index, and the server's lockstep enumeration gives it
/// different index choices from the other branches. The plan that merges all branches from the order's index may then
/// never be enumerated. The same applies to any later key that leads an index. An always-true condition gives all
/// branches the same choices. `$gte: MinKey` is unsuitable: a sparse index and a clustered scan both lose rows under it.
pub(super) fn get_branch_padding(spec: &OrderSpec, catalog: &CollectionInfo) -> Document {
    if !catalog.server.plans_branches_in_lockstep() {
        return Document::new();
    }
    let leads_an_index = |path: &&str| catalog.indexes.iter().any(|index| index.fields[0].0 == *path);
    let paths = spec.paths().skip(1).filter(leads_an_index);
    paths.map(|path| (path.to_owned(), doc! { "$not": { "$lt": Bson::MinKey } }.into())).collect()
}

/// Whether an unhinted scan from a cursor may examine far more rows than it returns. A clustered scan is bounded only
/// within one type.
pub(crate) fn bounds_need_hint(catalog: &CollectionInfo) -> bool {
    catalog.is_clustered() || may_exceed_or_plan_limit(catalog)
}

/// The server enumerates ten plans for an `$or`. If many indexes have the same first field, it may miss the right one.
fn may_exceed_or_plan_limit(catalog: &CollectionInfo) -> bool {
    let first_fields = || catalog.indexes.iter().map(|index| &index.fields[0].0);
    first_fields().any(|field| first_fields().filter(|other| *other == field).count() > 5)
}

/// The server merges one index scan for each value of an `$in` by itself, up to 200 scans. A null can
/// take two.
pub(super) const MAX_SERVER_MERGED_RANGES: usize = 100;

/// The comparison that the server derives from an `$expr` to narrow an index scan.
///
/// Unlike `$gt` and `$lt`, it compares across types, so one branch replaces up to six. It is not exact: it matches every
/// array, and from 8.0 on the planner drops it wherever it does not become an index bound. So it is always paired with
/// an `$expr`. The planner may also apply it to a sparse index and lose the rows that lack the field, so it is sent
/// only with a hint.
pub(super) fn get_internal_operator(is_ascending: bool, inclusive: bool) -> &'static str {
    match (is_ascending, inclusive) {
        (true, false) => "$_internalExprGt",
        (true, true) => "$_internalExprGte",
        (false, false) => "$_internalExprLt",
        (false, true) => "$_internalExprLte",
    }
}

/// Whether the server may answer `filter` by merging several index scans.
///
/// If such a merge fetches the documents first, it puts a missing key before a null one, unlike both the index and the
/// sort. `executor::operator::null_group_sort` corrects that.
pub(super) fn may_merge(filter: &Document, server: ServerCapabilities) -> bool {
    let is_null = |predicate: Predicate| predicate.allowed_values() == Some(&[Bson::Null]);
    get_predicates(filter).into_iter().any(|predicate| {
        predicate.uses_operator(&["$or", "$in", "$nor"])
            || is_null(predicate) && !server.reads_null_as_one_value()
    })
}

/// `sort`, with a last key that no index has, so that the server can neither merge nor skip the sort.
pub(super) fn force_blocking_sort(mut sort: Document) -> Option<Document> {
    sort.insert(NO_FIELD, 1);
    (sort.len() <= 32).then_some(sort)
}

/// The same filter, in a form that no index can answer. The planner copies any other test of an indexed
/// field into every branch of the `$or` beside it. An `_id` is never an array, so it has no size.
pub(super) fn prevent_pushdown(filter: Document) -> Document {
    if filter.is_empty() {
        filter
    } else {
        doc! { "$or": [filter, { "_id": { "$size": 0 } }] }
    }
}

/// Whether `predicate` has an operator for which the server chooses the index, and rejects a hint.
pub(super) fn forbids_hint(predicate: Predicate) -> bool {
    predicate.uses_operator(&["$text", "$near", "$nearSphere"])
}

/// Whether `predicate` has an operator that `find` accepts and `$match` rejects.
pub(super) fn is_for_find_only(predicate: Predicate) -> bool {
    predicate.uses_operator(&["$near", "$nearSphere", "$where"])
}

/// Whether `predicate` has an operator that works only in a scan of the collection itself.
pub(super) fn needs_collection(predicate: Predicate) -> bool {
    forbids_hint(predicate) || is_for_find_only(predicate)
}

/// Whether `value` is a `MinKey` or `MaxKey` that a stage after a `$lookup` has wrapped in a document, under the empty
/// name. A cursor with that value would sort among the documents.
pub(crate) fn is_corrupted_extreme(value: RawBsonRef) -> bool {
    value
        .as_document()
        .is_some_and(|inner| matches!(inner.get(""), Ok(Some(RawBsonRef::MinKey | RawBsonRef::MaxKey))))
}

/// The cluster time of a resume token. No reply gives it otherwise for a stream that has no events.
///
/// The token's text is a key in hexadecimal, which begins with the type 0x82 and that time.
pub(crate) fn get_resume_token_time(token: &RawDocument) -> Option<Timestamp> {
    let digits = token.get_str("_data").ok()?.strip_prefix("82")?;
    let number = |offset| u32::from_str_radix(digits.get(offset..offset + 8)?, 16).ok();
    Some(Timestamp { time: number(0)?, increment: number(8)? })
}

/// Whether a resume token identifies an event, and not only a time. A reply of `mongos` can end at an internal event, as
/// when a shard gains its first chunk, and no stream can resume from that.
///
/// After the time come the token's version, in two bytes, and its type: 128 for an event.
pub(crate) fn is_event_token(token: &RawDocument) -> bool {
    token.get_str("_data").is_ok_and(|key| key.get(22..28) == Some("2C0100"))
}

/// Whether the server accepts `stage` only as the first of a pipeline.
pub(crate) fn must_be_first_stage(stage: &Document) -> bool {
    const FIRST_STAGES: [&str; 10] = [
        "$collStats",
        "$geoNear",
        "$indexStats",
        "$listSearchIndexes",
        "$planCacheStats",
        "$rankFusion",
        "$scoreFusion",
        "$search",
        "$searchMeta",
        "$vectorSearch",
    ];
    FIRST_STAGES.iter().any(|name| stage.contains_key(name))
}

/// `filter`, with each strict bound on `_id` rewritten as an inclusive one and a `$ne`.
///
/// In a backward scan of a clustered collection, 8.0 swaps the inclusivity of the two bounds on `_id`. That is harmless
/// if both are inclusive. A view may be defined on such a collection, so this is applied to every collection.
pub(super) fn make_id_range_inclusive(filter: Document) -> Document {
    let is_strict = |operator: &str, value: &Bson| matches!(operator, "$gt" | "$lt") && is_plain(value);
    let get_strict_condition = |predicate: Predicate<'_>| {
        let condition = get_operators(predicate.operand)?;
        let has_strict_bound = condition.iter().any(|(operator, value)| is_strict(operator, value));
        (predicate.name == "_id" && has_strict_bound).then(|| condition.clone())
    };
    if get_predicates(&filter).into_iter().all(|predicate| get_strict_condition(predicate).is_none()) {
        return filter;
    }
    let mut parts = Vec::new();
    for predicate in get_predicates(&filter) {
        let Some(condition) = get_strict_condition(predicate) else {
            parts.push(predicate.to_filter());
            continue;
        };
        let mut others = Document::new();
        for (operator, value) in condition {
            if is_strict(&operator, &value) {
                parts.push(doc! { "_id": { format!("{operator}e"): &value, "$ne": value } });
            } else {
                others.insert(operator, value);
            }
        }
        if !others.is_empty() {
            parts.push(doc! { "_id": others });
        }
    }
    all_of(parts)
}

/// Whether a clustered scan supports `min` and `max`. A backward scan does not, and if the filter also bounds `_id`,
/// 6.0 treats the filter's inclusive end as an exclusive `max`.
pub(super) fn can_seek_clustered(is_backward: bool, filter_bounds_id: bool) -> bool {
    !is_backward && !filter_bounds_id
}

/// Whether the server may assume that a clustered scan provides `sort`, and omit the sort.
pub(super) fn may_omit_sort(sort: &Document, selection: &Selection, catalog: &CollectionInfo) -> bool {
    sort.keys().eq(["_id"]) && (may_omit_hinted_sort(selection) || may_omit_collated_sort(selection, catalog))
}

/// Under a `$natural` hint, 6.0 always omits that sort, also through a view.
fn may_omit_hinted_sort(selection: &Selection) -> bool {
    matches!(&selection.hint, Some(Hint::Keys(keys)) if keys.contains_key("$natural"))
}

/// The server omits that sort, and scans forward, if `_id` has a bound and the collation is not the collection's.
fn may_omit_collated_sort(selection: &Selection, catalog: &CollectionInfo) -> bool {
    catalog.is_clustered() && catalog.is_overridden_by(&selection.spec)
}

/// The selection's projection, in a form that gives each value as it is stored.
///
/// From an index on both `c` and `c.x`, the server rebuilds `c` from its subfields, so 5 is returned as `{ x: null }`.
/// Projecting a field that no index has forces a fetch of the document.
pub(super) fn get_exact_projection(selection: &Selection, catalog: &CollectionInfo) -> Option<Document> {
    let mut projection = selection.projection()?;
    let indexed = catalog.indexes.iter().flat_map(IndexInfo::paths).chain(selection.spec.paths());
    let mut inner = indexed.filter(|path| path.contains('.'));
    if inner.any(|path| projection.keys().any(|outer| outer != path && is_within(path, outer))) {
        projection.insert(NO_FIELD, 1);
    }
    Some(projection)
}
