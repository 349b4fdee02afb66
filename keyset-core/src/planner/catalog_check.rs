//! Decides when a reply is used only if a newer catalog confirms the plan.
//!
//! The server runs a hint on whichever index has that name, and no reply shows its definition. A
//! [trusted](IndexInfo::is_trusted) name determines the definition, so it needs no check. Any other index must be listed
//! by the same member before the read and after it.

use mongodb::options::Hint;

use super::context::PlanContext;
use super::physical::CatalogCheck;
use crate::bson::ordering::contains_text;
use crate::catalog::{CollectionInfo, CollectionKind, IndexInfo};
use crate::error::{Error, Result};
use crate::query::selection::Selection;

/// The check for a command that hints `index`. `is_unindexed` says that no index provides the first key.
pub(super) fn choose(context: &PlanContext, index: Option<&IndexInfo>, is_unindexed: bool) -> CatalogCheck {
    let PlanContext { selection, catalog, .. } = context;
    if matches!(catalog.kind, CollectionKind::View | CollectionKind::Unlisted) {
        return CatalogCheck::NotNeeded;
    }
    let is_trusted = |index: Option<&IndexInfo>| index.is_some_and(|index| index.is_trusted(context.spec()));
    let has_untrusted_hint = match (index, &selection.hint) {
        (Some(_), _) => !is_trusted(index),
        (None, Some(hint)) => !is_collection_scan(hint) && !is_trusted(find_hinted(hint, catalog).next()),
        (None, None) => false,
    };
    if has_untrusted_hint {
        return CatalogCheck::AfterReply;
    }
    // An index or the collection may have been created since the listing, and a scan with no index is slow anyway.
    let may_be_outdated = is_unindexed || catalog.kind == CollectionKind::Missing;
    if may_be_outdated
        || depends_on_default_collation(selection)
            && !is_trusted(catalog.index_for(context.spec().declared()))
    {
        return CatalogCheck::DuringScan;
    }
    CatalogCheck::NotNeeded
}

/// Whether the filter is rewritten according to the collection's default collation.
fn depends_on_default_collation(selection: &Selection) -> bool {
    let mut documents = std::iter::once(&selection.filter).chain(&selection.pipeline);
    selection.spec.collation.is_some() && documents.any(|document| document.values().any(contains_text))
}

fn is_collection_scan(hint: &Hint) -> bool {
    matches!(hint, Hint::Keys(keys) if keys.contains_key("$natural"))
}

fn find_hinted<'a>(hint: &Hint, catalog: &'a CollectionInfo) -> impl Iterator<Item = &'a IndexInfo> {
    catalog.indexes.iter().filter(|index| index.is_named_by(hint))
}

/// Fails if the user's hint names an index that may lack some of the selection's rows.
pub(crate) fn check_user_hint(selection: &Selection, catalog: &CollectionInfo) -> Result<()> {
    let mut hinted = selection.hint.iter().flat_map(|hint| find_hinted(hint, catalog));
    match hinted.find(|index| !catalog.holds_all_rows(index, selection)) {
        None => Ok(()),
        Some(index) => Err(Error::misuse(format!(
            "`hint` names the partial or sparse index `{}`, which may lack rows that match; remove the hint, or add the \
             index's condition to the filter",
            index.name
        ))),
    }
}
