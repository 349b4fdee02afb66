//! A feed's change to one row.

use mongodb::bson::Bson;
use serde::{Deserialize, Serialize};

/// One change to the rows that match a feed's filter.
///
/// A change may be delivered more than once, and a `Remove` may name a row that the feed never delivered, so apply
/// them by `id`. As on the server, a number is the same id whatever its type.
///
/// ```
/// # keyset_core::__example!();
/// fn apply(titles: &mut std::collections::HashMap<String, String>, change: Change<Penjualan>) {
///     match change {
///         Change::Upsert { id, row, .. } => titles.insert(id.to_string(), row.judul_buku),
///         Change::Remove { id, .. } => titles.remove(&id.to_string()),
///         other => panic!("unknown kind of change: {other:?}"),
///     };
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change<T> {
    /// The row matches, and this is its content: as the change left it, or newer.
    #[non_exhaustive]
    Upsert {
        /// The row's `_id`.
        id: Bson,
        /// The row.
        row: T,
        /// What happened to it.
        cause: Cause,
        /// The row as it was, if it matched, after [`with_before`](crate::FollowQuery::with_before).
        #[serde(skip_serializing_if = "Option::is_none")]
        before: Option<T>,
    },
    /// The row was deleted, or does not match.
    #[non_exhaustive]
    Remove {
        /// The row's `_id`.
        id: Bson,
        /// What happened to it.
        cause: Cause,
        /// The row as it was, if it matched, after [`with_before`](crate::FollowQuery::with_before).
        #[serde(skip_serializing_if = "Option::is_none")]
        before: Option<T>,
    },
}

impl<T> Change<T> {
    /// Creates an [`Upsert`](Self::Upsert) with no `before`, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let change = Change::upsert(7, "Saman", Cause::Insert);
    /// assert!(matches!(change, Change::Upsert { row: "Saman", before: None, .. }));
    /// ```
    #[must_use]
    pub fn upsert(id: impl Into<Bson>, row: T, cause: Cause) -> Self {
        Self::Upsert { id: id.into(), row, cause, before: None }
    }

    /// Creates a [`Remove`](Self::Remove) with no `before`, for a test.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let change = Change::<Penjualan>::remove(7, Cause::Delete);
    /// assert!(matches!(change, Change::Remove { cause: Cause::Delete, before: None, .. }));
    /// ```
    #[must_use]
    pub fn remove(id: impl Into<Bson>, cause: Cause) -> Self {
        Self::Remove { id: id.into(), cause, before: None }
    }

    /// Sets `before`, the row as it was.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let change = Change::remove(7, Cause::Delete).with_before("Saman");
    /// assert!(matches!(change, Change::Remove { before: Some("Saman"), .. }));
    /// ```
    #[must_use]
    pub fn with_before(mut self, row: T) -> Self {
        let (Self::Upsert { before, .. } | Self::Remove { before, .. }) = &mut self;
        *before = Some(row);
        self
    }

    /// Converts the row, and the row as it was before.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// fn title(change: Change<Penjualan>) -> Change<String> {
    ///     change.map(|sale| sale.judul_buku)
    /// }
    /// ```
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Change<U> {
        match self {
            Self::Upsert { id, row, cause, before } => {
                Change::Upsert { id, row: convert(row), cause, before: before.map(convert) }
            }
            Self::Remove { id, cause, before } => Change::Remove { id, cause, before: before.map(convert) },
        }
    }
}

/// What caused a [`Change`].
///
/// ```
/// # keyset_core::__example!();
/// fn is_new(change: &Change<Penjualan>) -> bool {
///     matches!(change, Change::Upsert { cause: Cause::Insert, .. })
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The row was read from the collection, not from an event.
    Existing,
    /// The row was inserted.
    Insert,
    /// The row was updated.
    Update {
        /// The dotted paths that were set, removed or shortened. Under a projection, only projected ones are listed.
        fields: Vec<String>,
    },
    /// The row was replaced, or updated at more than a megabyte of paths, or in a field of the pager's pin.
    Replace,
    /// The row was deleted.
    Delete,
    /// The row was updated or replaced, and does not match the filter now.
    LeftFilter,
}
