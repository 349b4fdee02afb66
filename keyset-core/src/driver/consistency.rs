//! Which state of the data a query's commands read, and the session that each command needs for that.

use mongodb::Client;
use mongodb::bson::Timestamp;
use mongodb::options::{ReadConcern, SessionOptions};

use super::session::Session;
use crate::error::Result;

#[derive(Clone, Default)]
pub(super) enum Consistency<'s> {
    /// The collection's read concern, with no session.
    #[default]
    Latest,
    /// The user's session, which may be in a transaction.
    UserSession(Session<'s>),
    /// A snapshot whose time the first command in this session fixes.
    NewSnapshot(Session<'static>),
    /// The snapshot at this time.
    Snapshot(Timestamp),
    /// The same, wherever the server supports a snapshot. A command that it rejects for that reads the latest state.
    SnapshotIfSupported(Timestamp),
    /// The collection's read concern, on a member that has replicated every write up to this time.
    After(Timestamp),
    /// Majority reads in this causally consistent session.
    Majority(Session<'static>),
    /// Majority reads with no session.
    ChangeStream,
}

impl Consistency<'_> {
    /// The read concern to send in place of the collection's. The driver keeps an inherited level even in a
    /// snapshot session.
    pub(super) fn get_read_concern(&self) -> Option<ReadConcern> {
        match self {
            Self::Latest | Self::UserSession(_) | Self::After(_) => None,
            Self::NewSnapshot(_) | Self::Snapshot(_) | Self::SnapshotIfSupported(_) => {
                Some(ReadConcern::snapshot())
            }
            Self::Majority(_) | Self::ChangeStream => Some(ReadConcern::majority()),
        }
    }

    /// Whether all commands use one session, and so cannot run concurrently.
    pub(super) fn shares_session(&self) -> bool {
        matches!(self, Self::UserSession(_) | Self::NewSnapshot(_) | Self::Majority(_))
    }

    /// The session for one command, unless it is the user's or there is none.
    pub(super) async fn get_own_session(&self, client: &Client) -> Result<Option<Session<'static>>> {
        Ok(match self {
            Self::Latest | Self::UserSession(_) | Self::ChangeStream => None,
            Self::NewSnapshot(session) | Self::Majority(session) => Some(session.clone()),
            Self::Snapshot(time) | Self::SnapshotIfSupported(time) => {
                Some(start_snapshot_session(client, Some(*time)).await?)
            }
            Self::After(time) => Some(start_causal_session(client, *time).await?),
        })
    }
}

pub(super) async fn start_snapshot_session(
    client: &Client,
    time: Option<Timestamp>,
) -> Result<Session<'static>> {
    let mut options = SessionOptions::builder().snapshot(true).build();
    options.snapshot_time = time;
    Ok(Session::new(client.start_session().with_options(options).await?))
}

pub(super) async fn start_causal_session(client: &Client, after: Timestamp) -> Result<Session<'static>> {
    let mut session = client.start_session().causal_consistency(true).await?;
    session.advance_operation_time(after);
    Ok(Session::new(session))
}
