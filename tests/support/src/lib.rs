//! A MongoDB server and bookstore data for keyset's tests, examples and benchmarks.
//!
//! The server is `MONGODB_URI` if that is set. Otherwise it is a single-node replica set that this
//! process starts, and that ends with it.

#![allow(clippy::missing_panics_doc, reason = "set-up that fails ends the test or example")]

pub mod bookstore;
mod deployment;
mod install;
mod process;

use std::ops::Deref;
use std::sync::OnceLock;

use mongodb::bson::oid::ObjectId;
use mongodb::options::ClientOptions;
use mongodb::{Client, Database};

pub use deployment::Deployment;

/// The address of this process's server.
#[must_use]
pub fn uri() -> &'static str {
    static SERVER: OnceLock<Result<(String, Option<Deployment>), String>> = OnceLock::new();
    let server = SERVER.get_or_init(|| {
        if let Some(uri) = std::env::var("MONGODB_URI").ok().filter(|uri| !uri.trim().is_empty()) {
            return Ok((uri.trim().to_owned(), None));
        }
        install::program("mongod")?;
        let deployment = block_on(Deployment::replica_set(1));
        Ok((deployment.uri().to_owned(), Some(deployment)))
    });
    &server.as_ref().unwrap_or_else(|message| panic!("{message}")).0
}

/// A database with a fresh name, on this process's server.
pub async fn database() -> Scratch {
    Scratch::new(uri(), |_| {}).await
}

/// A database with a fresh name. It is dropped with this value.
pub struct Scratch {
    database: Database,
    uri: String,
}

impl Scratch {
    /// Connects to `uri`, with the options as `configure` leaves them.
    pub async fn new(uri: &str, configure: impl FnOnce(&mut ClientOptions)) -> Self {
        let mut options = ClientOptions::parse(uri).await.expect("a MongoDB connection string");
        configure(&mut options);
        let client = Client::with_options(options).expect("valid client options");
        Self { database: client.database(&format!("keyset_{}", ObjectId::new())), uri: uri.to_owned() }
    }
}

impl Deref for Scratch {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The caller's runtime may be blocked by this very call, so its client cannot be used.
        let dropped = block_on(async {
            let mut options = ClientOptions::parse(&self.uri).await?;
            options.server_selection_timeout = Some(std::time::Duration::from_secs(5));
            Client::with_options(options)?.database(self.database.name()).drop().await
        });
        if let Err(error) = dropped {
            eprintln!("could not drop the database {}: {error}", self.database.name());
        }
    }
}

/// Runs `future` on a thread of its own, which works inside another runtime too.
fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let run = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime")
            .block_on(future)
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
