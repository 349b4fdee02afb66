//! What a server, and this build of the driver, support.

use std::time::Duration;

use mongodb::bson::Document;
use mongodb::bson::oid::ObjectId;

/// The query features that a command may use. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FeatureLevel {
    /// Only the filters that every server accepts.
    Standard,
    /// Also a hint, and the server's internal comparison operators.
    Hints,
    /// Also `min` and `max`. The strict stable API and Amazon DocumentDB reject them, and some other
    /// servers that implement MongoDB's protocol ignore them.
    Seeks,
}

impl FeatureLevel {
    /// The highest level that this build of the driver allows.
    ///
    /// Automatic encryption rewrites a filter, but not `min` and `max`: a pinned value would be sent in
    /// plaintext and match nothing. A client does not report whether it encrypts, so this tests whether
    /// the driver can. If so, it has the module `client_encryption`, which shadows the one below.
    pub(crate) fn of_driver() -> Self {
        #[allow(dead_code)]
        mod client_encryption {
            pub(super) struct ClientEncryption;
        }
        {
            #[allow(unused_imports, clippy::wildcard_imports)]
            use mongodb::*;
            let can_encrypt = size_of::<client_encryption::ClientEncryption>() > 0;
            if can_encrypt { Self::Standard } else { Self::Seeks }
        }
    }

    /// The level to try after the server has rejected this one.
    pub(crate) fn downgrade(self) -> Self {
        if self == Self::Seeks { Self::Hints } else { Self::Standard }
    }
}

/// What `hello` reports, and how the client reaches the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ServerCapabilities {
    pub(crate) sharded: bool,
    /// An open cursor holds its connection between commands, as it does behind a load balancer.
    pub(crate) pins_connections: bool,
    /// Identifies one running `mongod` or `mongos`.
    pub(crate) process_id: Option<ObjectId>,
    pub(crate) feature_level: FeatureLevel,
    wire_version: i32,
}

impl ServerCapabilities {
    /// An unsharded MongoDB 8.0, for a plan that is made before any server has replied.
    pub(super) const TYPICAL: Self = Self {
        sharded: false,
        pins_connections: false,
        process_id: None,
        feature_level: FeatureLevel::Seeks,
        wire_version: 25,
    };

    /// For a server that rejects `hello`. Each value is the one that plans assume least from.
    pub(crate) const UNKNOWN: Self = Self {
        sharded: true,
        pins_connections: false,
        process_id: None,
        feature_level: FeatureLevel::Standard,
        wire_version: 0,
    };

    pub(crate) fn from_hello(hello: &Document) -> Self {
        let topology_version = hello.get_document("topologyVersion");
        Self {
            sharded: hello.get_str("msg").ok() == Some("isdbgrid"),
            pins_connections: false,
            process_id: topology_version.and_then(|version| version.get_object_id("processId")).ok(),
            feature_level: FeatureLevel::Seeks,
            wire_version: hello.get_i32("maxWireVersion").unwrap_or(0),
        }
    }

    /// How long a cursor may be read from, if there is a limit. `open_duration` is how long its command took,
    /// where that may have included a sort.
    ///
    /// Before 8.3, a cursor that was opened before its collection was sharded skips the rows that then
    /// move to another shard and are deleted from this one. The limit is kept on later versions too.
    pub(crate) fn cursor_lifetime(self, open_duration: Option<Duration>) -> Option<Duration> {
        self.sharded.then(|| (20 * open_duration.unwrap_or_default()).max(Duration::from_millis(100)))
    }

    /// Before 8.0, `{ a: null }` reads two index ranges: undefined and null. An `$or` of such
    /// branches is then sorted in memory.
    pub(crate) fn reads_null_as_one_value(self) -> bool {
        self.wire_version >= 25
    }

    /// A sharded 6.0 rejects a `$lookup` after `$documents`. The workaround is kept on later versions too.
    pub(crate) fn looks_up_from_own_rows(self) -> bool {
        !self.sharded
    }

    /// The server's planner tries only ten assignments of indexes to the branches of an `$or`. From 7.0 on, it
    /// tries the first choice of every branch, then the second of every branch, and so on.
    pub(crate) fn plans_branches_in_lockstep(self) -> bool {
        self.wire_version >= 21
    }
}
