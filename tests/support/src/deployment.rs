//! Standalone servers, replica sets and sharded clusters on loopback.

use std::time::Duration;

use mongodb::bson::{Document, doc};
use mongodb::{Client, Database};

use crate::Scratch;
use crate::process::Process;

/// Server processes, which end when this is dropped.
pub struct Deployment {
    uri: String,
    processes: Vec<Process>,
}

impl Deployment {
    /// One `mongod` with no replication, started with `arguments`.
    pub async fn standalone(arguments: &[&str]) -> Self {
        let process = Process::start("mongod", arguments).await;
        Self { uri: format!("mongodb://{}", process.address), processes: vec![process] }
    }

    /// A replica set of `members` nodes.
    pub async fn replica_set(members: usize) -> Self {
        Self::set("keyset", members, &[]).await
    }

    /// A single-node replica set whose oplog holds about a megabyte.
    pub async fn with_small_oplog() -> Self {
        Self::set("keyset", 1, &["--oplogSize", "1", "--syncdelay", "1"]).await
    }

    /// A `mongos` over the shards `a` and `b`.
    pub async fn sharded() -> Self {
        let config = Self::set("config", 1, &["--configsvr"]).await;
        let router =
            Process::start("mongos", &["--configdb", &format!("config/{}", config.processes[0].address)])
                .await;
        let mut cluster = Self { uri: format!("mongodb://{}", router.address), processes: vec![router] };
        cluster.processes.extend(config.processes);
        for name in ["a", "b"] {
            let shard = Self::set(name, 1, &["--shardsvr"]).await;
            let command = doc! { "addShard": format!("{name}/{}", shard.processes[0].address), "name": name };
            cluster.admin().await.run_command(command).await.expect("addShard");
            cluster.processes.extend(shard.processes);
        }
        cluster
    }

    async fn set(name: &str, members: usize, arguments: &[&str]) -> Self {
        let mut processes = Vec::new();
        for _ in 0..members {
            processes.push(Process::start("mongod", &[&["--replSet", name], arguments].concat()).await);
        }
        let hosts: Vec<&str> = processes.iter().map(|process| process.address.as_str()).collect();
        let config: Vec<Document> =
            (0..).zip(&hosts).map(|(id, host)| doc! { "_id": id, "host": host }).collect();
        let settings = doc! { "electionTimeoutMillis": 4_000, "heartbeatIntervalMillis": 500 };
        let mut set = Self { uri: format!("mongodb://{}/?replicaSet={name}", hosts.join(",")), processes };

        let first = set.member(0).await;
        let is_config = arguments == ["--configsvr"];
        let config = doc! { "_id": name, "members": config, "configsvr": is_config, "settings": settings };
        first.run_command(doc! { "replSetInitiate": config }).await.expect("replSetInitiate");
        for _ in 0..3_000 {
            for member in 0..members {
                let node = if member == 0 { first.clone() } else { set.member(member).await };
                if node
                    .run_command(doc! { "hello": 1 })
                    .await
                    .is_ok_and(|reply| reply.get_bool("isWritablePrimary").unwrap_or(false))
                {
                    set.processes.swap(0, member);
                    return set;
                }
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("the replica set elected no primary");
    }

    /// The connection string.
    #[must_use]
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// A database with a fresh name.
    pub async fn database(&self) -> Scratch {
        Scratch::new(&self.uri, |_| {}).await
    }

    /// The `admin` database.
    pub async fn admin(&self) -> Database {
        Client::with_uri_str(&self.uri).await.expect("a client").database("admin")
    }

    /// The `admin` database of one node. In a replica set, node 0 is the first primary.
    pub async fn member(&self, index: usize) -> Database {
        let uri = format!("mongodb://{}/?directConnection=true", self.processes[index].address);
        Client::with_uri_str(uri).await.expect("a client").database("admin")
    }
}
