//! Feeds: the existing rows, then every change, with no gap.
//!
//! The change stream opens first. Each read of rows then waits until it sees every write that the stream has delivered
//! or will omit, and batches of rows and of events alternate in one task. So the last change delivered for a row is
//! its latest state.

pub(crate) mod change;
pub(crate) mod checkpoint;
mod copy;
pub(crate) mod request;
mod task;
mod translator;

use mongodb::bson::{Timestamp, rawdoc};

use crate::order::{Keyset, Sort};
use change::Change;
use checkpoint::{Checkpoint, Progress};

/// One batch of a feed, and the checkpoint to resume from once it is processed.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let mut feed = sales.follow().await?;
/// while let Some(Changes { changes, checkpoint, .. }) = feed.try_next().await? {
///     println!("{changes:?}");
///     std::fs::write("checkpoint", checkpoint.to_string())?;
/// }
/// # });
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Changes<T, O = <T as Keyset>::Order> {
    /// The changes, in the order to apply them. An idle feed delivers none, with a newer checkpoint.
    pub changes: Vec<Change<T>>,
    /// The position after these changes.
    pub checkpoint: Checkpoint<O>,
    /// The cluster time that the feed has reached. Its `time` is in seconds since 1970, and shows how far
    /// the feed lags. An idle server's clock advances every ten seconds.
    pub time: Timestamp,
}

impl<T, O: Sort + Default> Changes<T, O> {
    /// Creates a batch for a test. Its checkpoint differs with `time`, and can be saved and parsed, but
    /// no feed resumes from it.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// # use mongodb::bson::Timestamp;
    /// let removal = Change::remove(7, Cause::Delete);
    /// let batch: Changes<Penjualan> = Changes::new(vec![removal], Timestamp { time: 1, increment: 0 });
    /// assert_eq!(batch.checkpoint, batch.checkpoint.to_string().parse()?);
    /// # Ok::<(), keyset_core::Error>(())
    /// ```
    #[must_use]
    pub fn new(changes: Vec<Change<T>>, time: Timestamp) -> Self {
        let progress = Progress {
            order: O::default().resolve().0.fingerprint,
            resume_token: rawdoc! { "time": time },
            is_copying: false,
            copy_position: None,
            origin: None,
        };
        Self { changes, checkpoint: Checkpoint::new(progress), time }
    }
}
