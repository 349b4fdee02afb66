//! The one error type.

use std::fmt;

use mongodb::bson::doc;
use mongodb::error::{CommandError, ErrorKind as DriverKind, RESUMABLE_CHANGE_STREAM_ERROR, RETRYABLE_ERROR};
use serde::Deserialize;

/// A result whose error is [`Error`].
///
/// ```
/// # keyset_core::__example!();
/// fn parse(token: &str) -> keyset_core::Result<PenjualanCursor> {
///     token.parse()
/// }
/// assert!(parse("nonsense").is_err());
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed.
///
/// The message names the cause and, where there is one, the cure. It quotes no stored value but a
/// row's `_id`, so it is fit for a log. If MongoDB or its driver failed,
/// [`source`](std::error::Error::source) is the [`mongodb::error::Error`].
///
/// ```
/// # keyset_core::__example!();
/// fn status(error: &keyset_core::Error) -> u16 {
///     if error.is_invalid_request() {
///         400
///     } else if error.is_expired() {
///         410
///     } else {
///         500
///     }
/// }
/// assert_eq!(status(&"nonsense".parse::<PenjualanCursor>().unwrap_err()), 400);
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    driver: Option<Box<mongodb::error::Error>>,
    is_past_retries: bool,
}

/// What kind of failure an [`Error`] is.
///
/// ```
/// # keyset_core::__example!();
/// let error = DynOrder::try_from(doc! { "kategori": 1 }).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Misuse);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The client sent a bad cursor, limit or sort.
    InvalidRequest,
    /// A token, snapshot or checkpoint is too old to go on from.
    Expired,
    /// The collection was dropped, renamed or replaced while it was being scanned or followed.
    CollectionGone,
    /// Two rows have equal keys, and a cut between them would lose one.
    Tie,
    /// A row's key is a value that no query can page past, or that no token can hold.
    UnsupportedKey,
    /// A row or a key does not fit its Rust type.
    Decode,
    /// The program asked for something that cannot be done. Its code or its set-up must change.
    Misuse,
    /// MongoDB or its driver failed.
    Driver,
}

impl Error {
    /// An error of your own, for a test or for a handler's own checks.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert!(Error::new(ErrorKind::InvalidRequest, "there is no shop in that city").is_invalid_request());
    /// ```
    #[must_use]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), driver: None, is_past_retries: false }
    }

    /// The kind of failure, for a program to match.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// let error = "nonsense".parse::<PenjualanCursor>().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::InvalidRequest);
    /// ```
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the client sent a bad cursor, limit or sort. Answer 400; the message is safe to show.
    ///
    /// ```
    /// # keyset_core::__example!();
    /// assert!("cheapest".parse::<PenjualanSort>().unwrap_err().is_invalid_request());
    /// ```
    #[must_use]
    pub fn is_invalid_request(&self) -> bool {
        self.kind == ErrorKind::InvalidRequest
    }

    /// Whether the cure is to start again: a token, snapshot or checkpoint is too old, or its
    /// collection is gone. Answer 410; the message is safe to show.
    ///
    /// ```
    /// # keyset_core::__example!(|sales, saved| {
    /// let page = match sales.page().snapshot().after(saved).await {
    ///     Err(error) if error.is_expired() => sales.page().snapshot().await?,
    ///     page => page?,
    /// };
    /// # });
    /// ```
    #[must_use]
    pub fn is_expired(&self) -> bool {
        matches!(self.kind, ErrorKind::Expired | ErrorKind::CollectionGone)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn misuse(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    /// `how` completes "the collection was".
    pub(crate) fn collection_gone(how: &str) -> Self {
        Self::new(ErrorKind::CollectionGone, format!("the collection was {how}; start again from its rows"))
    }

    /// For a task of this crate's that is no longer there.
    pub(crate) fn task_stopped() -> Self {
        Self::new(ErrorKind::Driver, "the read's task panicked or was stopped before its end")
    }

    /// For a reply that lacks a part that every such reply has.
    pub(crate) fn bad_reply(lacking: &str) -> Self {
        Self::new(ErrorKind::Driver, format!("MongoDB sent a reply with no valid {lacking}"))
    }

    /// The error that the server gives when `maxTimeMS` expires, for a deadline that expired in the client.
    pub(crate) fn max_time_expired() -> Self {
        let reply = doc! {
            "code": code::MAX_TIME_EXPIRED,
            "codeName": "MaxTimeMSExpired",
            "errmsg": "the page exceeded its `max_time`",
        };
        match CommandError::deserialize(mongodb::bson::Deserializer::new(reply.into())) {
            Ok(expired) => mongodb::error::Error::from(DriverKind::Command(expired)).into(),
            Err(_) => Self::bad_reply("error"),
        }
    }

    /// The server's error code, if the server refused.
    pub(crate) fn code(&self) -> Option<i32> {
        refusal(self.driver.as_ref()?).map(|refusal| refusal.code)
    }

    pub(crate) fn has_code_in(&self, codes: &[i32]) -> bool {
        self.code().is_some_and(|code| codes.contains(&code))
    }

    /// Whether the server failed on what it was given, and not for a passing cause, a limit or a lack of rights.
    pub(crate) fn is_about_values(&self) -> bool {
        self.is_rejection() && self.code() != Some(code::UNAUTHORIZED)
    }

    /// Whether the server answered that it does not implement a command or an option.
    pub(crate) fn is_unsupported(&self) -> bool {
        self.has_code_in(&code::UNSUPPORTED)
    }

    /// Whether the server rejected the command, and would reject it again.
    pub(crate) fn is_rejection(&self) -> bool {
        self.code().is_some_and(|code| code != code::MAX_TIME_EXPIRED) && !self.is_transient()
    }

    /// Whether the server has no snapshots of this collection or for this command, at any time.
    pub(crate) fn is_snapshot_unsupported(&self) -> bool {
        let is_capped = self.code() == Some(code::SNAPSHOT_UNAVAILABLE) && self.kind == ErrorKind::Misuse;
        is_capped
            || self.is_unsupported()
            || self.has_code_in(&[code::INVALID_OPTIONS, code::NOT_A_REPLICA_SET])
    }

    /// Whether the server refused the time that a read was to be at. Its code stands for any invalid option.
    pub(crate) fn is_about_read_time(&self) -> bool {
        let refusal = self.driver.as_deref().and_then(refusal);
        refusal.is_some_and(|refusal| {
            refusal.code == code::INVALID_OPTIONS && refusal.message.contains("ClusterTime")
        })
    }

    /// Whether the driver has already waited for a server, in vain.
    pub(crate) fn found_no_server(&self) -> bool {
        self.driver.as_ref().is_some_and(|error| matches!(*error.kind, DriverKind::ServerSelection { .. }))
    }

    /// An error with the same source, and another kind and message.
    pub(crate) fn reclassify(self, kind: ErrorKind, message: &str) -> Self {
        Self { kind, message: message.to_owned(), ..self }
    }

    /// The same error, from a read that has given up and cannot be sent again.
    pub(crate) fn past_retries(self) -> Self {
        Self { is_past_retries: true, ..self }
    }

    /// Whether the same read may succeed if it is sent again.
    pub(crate) fn is_transient(&self) -> bool {
        self.driver.as_ref().filter(|_| !self.is_past_retries).is_some_and(|error| match &*error.kind {
            DriverKind::Io(_)
            | DriverKind::ConnectionPoolCleared { .. }
            | DriverKind::ServerSelection { .. } => true,
            DriverKind::Command(refusal) => {
                let labels = [RESUMABLE_CHANGE_STREAM_ERROR, RETRYABLE_ERROR];
                code::TRANSIENT.contains(&refusal.code)
                    || labels.iter().any(|label| error.contains_label(label))
            }
            _ => false,
        })
    }
}

fn refusal(error: &mongodb::error::Error) -> Option<&CommandError> {
    match &*error.kind {
        DriverKind::Command(refusal) => Some(refusal),
        _ => None,
    }
}

/// Drops what the server's message may quote of stored values.
///
/// A fault that the server meets while it reads rows comes as "context :: caused by :: cause", and the
/// cause often quotes the value. So a message of that shape is kept only where it is known to be about
/// the command. An error with labels is kept too: they tell a transaction to try again, and cannot be copied.
fn without_stored_values(error: mongodb::error::Error) -> mongodb::error::Error {
    let Some(refusal) = refusal(&error).filter(|_| error.labels().is_empty()) else { return error };
    let is_wrapped = refusal.message.contains(":: caused by ::") && !refusal.message.starts_with("Invalid $");
    // The planner first repeats the filter, which holds a cursor's keys.
    let message = match refusal.message.rsplit_once("planner returned error :: caused by :: ") {
        Some((context, cause)) if context.contains("error processing query") => cause,
        _ if refusal.code == code::DOCUMENT_TOO_LARGE => "a row, or the command, is larger than 16 MiB",
        _ if is_wrapped || refusal.code == code::DUPLICATE_KEY => {
            "the message may quote stored values; send the same command with the plain driver to see it"
        }
        _ => return error,
    };
    let mut kept = refusal.clone();
    message.clone_into(&mut kept.message);
    DriverKind::Command(kept).into()
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        let is_about_capped =
            refusal(&error).is_some_and(|refusal| refusal.message.contains("capped collection"));
        let error = without_stored_values(error);
        let described = match refusal(&error).map(|refusal| refusal.code) {
            Some(code::SNAPSHOT_UNAVAILABLE) if is_about_capped => {
                Self::misuse("a snapshot of a capped collection needs MongoDB 8.0; remove `.snapshot()`")
            }
            Some(code::SNAPSHOT_TOO_OLD | code::SNAPSHOT_UNAVAILABLE | code::STALE_CHUNK_HISTORY) => {
                Self::new(
                    ErrorKind::Expired,
                    "the snapshot has expired: the server no longer has its snapshot time; start again",
                )
            }
            Some(code::CHANGE_STREAM_HISTORY_LOST) => Self::new(
                ErrorKind::Expired,
                "the checkpoint has expired: the oplog no longer reaches back to it; follow again from \
                 the start",
            ),
            Some(code::CHANGE_STREAM_FATAL) => Self::misuse(
                "the server cannot find the checkpoint's event; it may belong to another collection",
            ),
            Some(code::NOT_A_REPLICA_SET | code::CHANGE_STREAM_ON_STANDALONE) => Self::misuse(
                "snapshots and change streams need a replica set, and this server is standalone; start \
                 it with `--replSet`",
            ),
            _ => Self::new(ErrorKind::Driver, format!("MongoDB failed: {}", error.kind)),
        };
        Self { driver: Some(Box::new(error)), ..described }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.driver.as_deref().map(|error| error as _)
    }
}

/// The server's error codes that this crate acts on.
pub(crate) mod code {
    pub(crate) const UNAUTHORIZED: i32 = 13;
    pub(crate) const NAMESPACE_NOT_FOUND: i32 = 26;
    pub(crate) const MAX_TIME_EXPIRED: i32 = 50;
    pub(crate) const INVALID_OPTIONS: i32 = 72;
    pub(crate) const NOT_A_REPLICA_SET: i32 = 123;
    pub(crate) const CAPPED_POSITION_LOST: i32 = 136;
    pub(crate) const NOT_SUPPORTED_ON_VIEW: i32 = 166;
    pub(crate) const QUERY_PLAN_KILLED: i32 = 175;
    pub(crate) const SNAPSHOT_TOO_OLD: i32 = 239;
    pub(crate) const SNAPSHOT_UNAVAILABLE: i32 = 246;
    pub(crate) const STALE_CHUNK_HISTORY: i32 = 250;
    pub(crate) const CHANGE_STREAM_FATAL: i32 = 280;
    pub(crate) const CHANGE_STREAM_HISTORY_LOST: i32 = 286;
    /// `QueryExceededMemoryLimitNoDiskUseAllowed`.
    pub(crate) const SORT_MEMORY_EXCEEDED: i32 = 292;
    pub(crate) const DOCUMENT_TOO_LARGE: i32 = 10334;
    pub(crate) const DUPLICATE_KEY: i32 = 11000;
    pub(crate) const CHANGE_STREAM_ON_STANDALONE: i32 = 40573;

    /// An unknown command (59), a feature that another server lacks (115, 238, and 303 from Amazon DocumentDB), one
    /// outside the strict stable API (323), or an unknown option (40415).
    pub(crate) const UNSUPPORTED: [i32; 6] = [59, 115, 238, 303, 323, 40415];

    /// A hint, `min` or `max` that cannot be used at present: the index is gone or has another definition, an index
    /// filter forbids it (51173), or the collection has become a view (168).
    pub(crate) const HINT_REJECTED: [i32; 11] =
        [2, 27, 168, 175, 291, 51173, 51174, 51175, 51176, 6_137_401, 6_137_402];

    /// A lost host (6, 7, 89, 9001), a lost or killed cursor (43, 175, 237, 262, 11601), or a change of
    /// primary or shard (the rest).
    pub(crate) const TRANSIENT: [i32; 21] = [
        6, 7, 43, 63, 89, 91, 133, 134, 150, 175, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13388,
        13435, 13436,
    ];
}
