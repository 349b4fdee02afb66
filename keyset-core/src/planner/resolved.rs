//! A selection's filter and stages in the form that is sent to the server.

use std::borrow::Cow;

use mongodb::bson::{Document, doc};

use crate::catalog::CollectionInfo;
use crate::error::{Error, Result};
use crate::filter::collation::CollationRewriter;
use crate::filter::disjunction::convert_or_to_in;
use crate::filter::predicate::{Predicate, all_of, get_predicates, remove_predicates};
use crate::query::selection::Selection;

/// The order's collation no longer affects which rows match, and the selection's `key_filter` is included.
pub(super) struct ResolvedSelection<'a> {
    /// It keeps its equalities, which an index under the collation can answer.
    pub(super) filter: Cow<'a, Document>,
    /// Rejects the rows that pass those equalities only because of the collation.
    pub(super) exact_text_filter: Document,
    pub(super) pipeline: Cow<'a, [Document]>,
}

impl<'a> ResolvedSelection<'a> {
    pub(super) fn new(selection: &'a Selection, catalog: &CollectionInfo) -> Result<Self> {
        let mut resolved = Self {
            filter: convert_or_to_in(&selection.filter),
            exact_text_filter: Document::new(),
            pipeline: Cow::Borrowed(&selection.pipeline),
        };
        if catalog.is_overridden_by(&selection.spec) {
            let rewriter = CollationRewriter::new(&selection.spec, catalog.collation.is_some());
            resolved.rewrite_text_comparisons(selection, &rewriter)?;
        }
        if selection.key_filter.is_empty() {
            return Ok(resolved);
        }
        if selection.pipeline.is_empty() {
            let filter = all_of([resolved.filter.into_owned(), selection.key_filter.clone()]);
            resolved.filter = Cow::Owned(filter);
        } else {
            resolved.pipeline.to_mut().push(doc! { "$match": &selection.key_filter });
        }
        Ok(resolved)
    }

    fn rewrite_text_comparisons(
        &mut self,
        selection: &Selection,
        rewriter: &CollationRewriter,
    ) -> Result<()> {
        let (pin, exact_pin) = rewriter.rewrite_filter(&selection.pinned).map_err(|_| {
            Error::misuse(
                "the pager is pinned by a comparison of text that this order's collation would change; \
                 pin it by equality, or use an order with the collection's collation",
            )
        })?;
        if !selection.collate_filter {
            let (filter, exact_filter) = rewriter.rewrite_filter(&self.filter)?;
            self.filter = Cow::Owned(filter);
            self.exact_text_filter = exact_filter;
            self.pipeline = rewriter.rewrite_stages(&selection.pipeline)?.into();
        } else if !pin.is_empty() {
            let unpinned = remove_predicates(get_predicates(&selection.filter), &selection.pinned);
            self.filter = Cow::Owned(all_of([pin].into_iter().chain(unpinned.map(Predicate::to_filter))));
            self.exact_text_filter = exact_pin;
        }
        Ok(())
    }

    /// The conjunction of `filter` and `exact_text_filter`.
    pub(super) fn to_filter(&self) -> Document {
        let filter = self.filter.clone().into_owned();
        if self.exact_text_filter.is_empty() {
            filter
        } else {
            all_of([filter, self.exact_text_filter.clone()])
        }
    }
}

/// The rewriter for further stages of `selection`. `None` if they can be sent unchanged.
pub(super) fn get_rewriter<'a>(
    selection: &'a Selection,
    catalog: &CollectionInfo,
) -> Option<CollationRewriter<'a>> {
    if selection.collate_filter || !catalog.is_overridden_by(&selection.spec) {
        return None;
    }
    Some(CollationRewriter::new(&selection.spec, catalog.collation.is_some()))
}
