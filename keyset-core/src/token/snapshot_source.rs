//! The tokens that can identify a snapshot's time.

use mongodb::bson::Timestamp;

use super::cursor::{Cursor, Token};

/// A [`Part`](crate::Part) or a [`Cursor`] from a snapshot, for [`since`](crate::FollowQuery::since). It may be of any order.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let parts = sales.scan().snapshot().split(8).await?;
/// let later = sales.follow().since(&parts[0]).await?;
/// # });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a snapshot",
    note = "give a `Part` or a `Cursor` from a query with `.snapshot()`"
)]
pub trait InSnapshot {
    #[doc(hidden)]
    fn get_snapshot_source(&self) -> SnapshotSource;
}

/// Not part of the API.
#[derive(Clone, Debug)]
pub struct SnapshotSource(pub(crate) SnapshotTime);

#[derive(Clone, Debug)]
pub(crate) enum SnapshotTime {
    /// `None` if the token is not from a snapshot.
    Decoded(Option<Timestamp>),
    /// The token may be encrypted, so only a pager can read its time.
    InCursor(Token),
}

impl<O> InSnapshot for Cursor<O> {
    fn get_snapshot_source(&self) -> SnapshotSource {
        SnapshotSource(SnapshotTime::InCursor(self.token.clone()))
    }
}

impl<S: InSnapshot> InSnapshot for &S {
    fn get_snapshot_source(&self) -> SnapshotSource {
        S::get_snapshot_source(self)
    }
}
