//! JSON with its names in camel case.

use serde::{Serialize, Serializer};

use crate::live::update::Update;
use crate::page::Page;
use crate::page::counts::Counts;
use crate::token::cursor::Cursor;

/// Serialises a [`Page`] or an [`Update`] with `totalIsCapped` and `pagesAhead`. The items keep their own names.
///
/// Nothing is needed the other way: a page, an update and a [`PageRequest`](crate::PageRequest) deserialise from
/// either spelling.
///
/// ```
/// # keyset_core::__example!(run |sales| {
/// let page = sales.page().limit(4).lookahead(5).await?;
/// assert_eq!(serde_json::to_value(CamelCase(page))?["pagesAhead"], 2);
/// # });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(transparent)]
pub struct CamelCase<T>(pub T);

impl<T: Serialize, O> Serialize for CamelCase<Page<T, O>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(bound = "T: Serialize")]
        struct Fields<'a, T, O> {
            items: &'a [T],
            next: Option<&'a Cursor<O>>,
            previous: Option<&'a Cursor<O>>,
            #[serde(flatten)]
            counts: Counts,
        }
        let Page { items, next, previous, .. } = &self.0;
        Fields { items, next: next.as_ref(), previous: previous.as_ref(), counts: self.0.counts() }
            .serialize(to)
    }
}

impl<T: Serialize, O> Serialize for CamelCase<Update<T, O>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(tag = "type", rename_all = "snake_case")]
        enum Tagged {
            Counts(Counts),
        }
        match self.0 {
            Update::Counts { total, total_is_capped, offset, pages_ahead } => {
                Tagged::Counts(Counts { total, total_is_capped, offset, pages_ahead }).serialize(to)
            }
            // Its names are all single words.
            ref other => other.serialize(to),
        }
    }
}
