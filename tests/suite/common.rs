//! Types and helpers that many tests share.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

pub use futures_util::{StreamExt, TryStreamExt};
pub use keyset_core::*;
pub use keyset_support::{Scratch, bookstore, database};
pub use mongodb::bson::oid::ObjectId;
pub use mongodb::bson::{Bson, DateTime, Document, doc};
use mongodb::event::EventHandler;
use mongodb::event::command::CommandEvent;
pub use mongodb::options::{Collation, CollationStrength, Hint, IndexOptions};
pub use mongodb::{Collection, Database, IndexModel};
use serde::de::DeserializeOwned;
pub use serde::{Deserialize, Serialize};

pub use crate::bson_search::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Keyset)]
#[keyset(kategori, judul_buku, _id)]
#[keyset(name = Terbaru, desc(waktu, _id))]
#[keyset(name = PerKota, prefix(kota), desc(waktu, _id))]
pub struct Penjualan {
    pub _id: i32,
    pub waktu: DateTime,
    pub kategori: String,
    pub judul_buku: String,
    pub harga_total: i32,
    pub kota: String,
}

/// A row whose keys may hold anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Keyset)]
#[keyset(_id)]
#[keyset(name = Up, "a", _id)]
#[keyset(name = Down, desc("a"), _id)]
#[keyset(name = UpUp, "a", "b", _id)]
#[keyset(name = UpDown, "a", desc("b"), _id)]
#[keyset(name = Blind, "a", _id, collation(locale = "en", strength = 2))]
#[keyset(name = Unique, "a", unique = true)]
#[keyset(name = UniqueBlind, "a", unique = true, collation(locale = "en", strength = 2))]
pub struct Item {
    pub _id: i32,
}

pub trait Id {
    fn id(&self) -> i32;
}

impl Id for Penjualan {
    fn id(&self) -> i32 {
        self._id
    }
}

impl Id for Item {
    fn id(&self) -> i32 {
        self._id
    }
}

pub fn ids(rows: &[impl Id]) -> Vec<i32> {
    rows.iter().map(Id::id).collect()
}

pub async fn pager<T: Keyset + Send + Sync>(
    db: &Database,
    rows: impl IntoIterator<Item = Document>,
) -> Pager<T> {
    let collection = db.collection(&ObjectId::new().to_hex());
    bookstore::load(&collection, rows).await;
    Pager::new(collection)
}

pub async fn sales(db: &Database, rows: impl IntoIterator<Item = Document>) -> Pager<Penjualan> {
    let sales = pager(db, rows).await;
    sales.create_indexes().await.unwrap();
    sales
}

pub fn generated(rows: i32) -> impl Iterator<Item = Document> {
    (1..=rows).map(bookstore::generated)
}

/// Rows with ids from 1 and these values of `a`.
pub fn column<V: Into<Bson>>(values: impl IntoIterator<Item = V>) -> Vec<Document> {
    (1..).zip(values).map(|(id, value)| doc! { "_id": id, "a": value.into() }).collect()
}

pub fn raw<T: Keyset + Send + Sync>(pager: &Pager<T>) -> Collection<Document> {
    pager.collection().clone_with_type()
}

pub async fn index<T: Keyset + Send + Sync>(pager: &Pager<T>, keys: Document, options: IndexOptions) {
    pager.collection().create_index(IndexModel::builder().keys(keys).options(options).build()).await.unwrap();
}

/// The right answer: one unpaged read that uses no index.
pub async fn sorted<T: Keyset + Id + DeserializeOwned + Send + Sync>(
    pager: &Pager<T>,
    filter: Document,
    sort: Document,
) -> Vec<i32> {
    let rows =
        pager.collection().find(filter).sort(sort).hint(Hint::Keys(doc! { "$natural": 1 })).await.unwrap();
    ids(&rows.try_collect::<Vec<_>>().await.unwrap())
}

/// Every page from the first on, or from the last back, going through tokens.
pub async fn try_walk<R: DeserializeOwned + 'static, O: Sort>(
    backward: bool,
    query: impl Fn() -> PageQuery<'static, R, O>,
) -> Result<Vec<Vec<R>>> {
    let mut pages = Vec::new();
    let mut page = if backward { query().last() } else { query() }.await?;
    loop {
        let (behind, ahead) = if backward { (page.next, page.previous) } else { (page.previous, page.next) };
        assert_eq!(
            behind.is_some(),
            !pages.is_empty(),
            "the cursor that leads back, on page {}",
            pages.len()
        );
        assert!(pages.is_empty() || !page.items.is_empty(), "a cursor led to an empty page");
        assert!(pages.len() < 10_000, "the walk does not end");
        pages.push(page.items);
        let Some(cursor) = ahead else { break };
        page = query().cursor(cursor.to_string()).await?;
    }
    if backward {
        pages.reverse();
    }
    Ok(pages)
}

/// The pages from the first on, after checking that a walk back gives the same rows.
pub async fn walk<R, O: Sort>(query: impl Fn() -> PageQuery<'static, R, O>) -> Vec<Vec<R>>
where
    R: DeserializeOwned + Clone + Debug + PartialEq + 'static,
{
    let pages = try_walk(false, &query).await.unwrap();
    assert_eq!(try_walk(true, &query).await.unwrap().concat(), pages.concat());
    pages
}

pub async fn walk_ids<R, O: Sort>(query: impl Fn() -> PageQuery<'static, R, O>) -> Vec<Vec<i32>>
where
    R: Id + DeserializeOwned + Clone + Debug + PartialEq + 'static,
{
    walk(query).await.iter().map(|page| ids(page)).collect()
}

/// The existing rows that `feed` gives. The collection must not be written meanwhile.
pub async fn read_feed_copy<R, O: Sort>(feed: FollowQuery<R, O>) -> Result<Vec<R>>
where
    R: DeserializeOwned + Debug + Send + 'static,
{
    let mut batches = feed.until_caught_up().await?;
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        for change in batch.changes {
            let Change::Upsert { row, cause: Cause::Existing, .. } = change else {
                panic!("expected an existing row, got {change:?}");
            };
            rows.push(row);
        }
    }
    Ok(rows)
}

#[track_caller]
pub fn assert_kind<T>(result: Result<T>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("expected an error of the kind {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// For an error whose message must also name its cause.
#[track_caller]
pub fn assert_names<T>(result: Result<T>, kind: ErrorKind, cause: &str) -> Error {
    let error = assert_kind(result, kind);
    assert!(error.to_string().contains(cause), "{error:?} does not name {cause:?}");
    error
}

#[track_caller]
pub fn assert_invalid<T>(result: Result<T>, cause: &str) {
    assert_names(result, ErrorKind::InvalidRequest, cause);
}

/// English, blind to case.
pub fn blind() -> Collation {
    Collation::builder().locale("en").strength(CollationStrength::Secondary).build()
}

/// The server's version, as `(8, 0)`.
pub async fn server_version(db: &Database) -> (i32, i32) {
    let build = db.run_command(doc! { "buildInfo": 1 }).await.unwrap();
    let version = build.get_array("versionArray").unwrap();
    (version[0].as_i32().unwrap(), version[1].as_i32().unwrap())
}

pub fn pick<T: Clone>(random: &mut fastrand::Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

/// The same sort, the other way round.
pub fn flipped(sort: &Document) -> Document {
    sort.iter().map(|(path, direction)| (path.clone(), (-direction.as_i32().unwrap()).into())).collect()
}

/// The keys of an index on `path`, and then on `sort`.
pub fn led_by(path: &str, sort: &Document) -> Document {
    doc! { path: 1 }.into_iter().chain(sort.clone()).collect()
}

/// The filter for the rows after `row` that a textbook gives. It is right while a key holds one type.
pub fn textbook_filter(sort: &Document, row: &Document) -> Document {
    let (mut branches, mut tied) = (Vec::new(), doc! {});
    for (path, direction) in sort {
        let value = value_at(row, path).cloned().unwrap_or(Bson::Null);
        let mut branch = tied.clone();
        branch.insert(path, doc! { if *direction == Bson::Int32(1) { "$gt" } else { "$lt" }: &value });
        branches.push(branch);
        tied.insert(path, value);
    }
    doc! { "$or": branches }
}

pub fn value_at<'a>(row: &'a Document, path: &str) -> Option<&'a Bson> {
    match path.split_once('.') {
        Some((name, rest)) => match row.get(name)? {
            Bson::Array(elements) => {
                let (index, rest) = rest.split_once('.')?;
                value_at(elements.get(index.parse::<usize>().ok()?)?.as_document()?, rest)
            }
            value => value_at(value.as_document()?, rest),
        },
        None => row.get(path),
    }
}

/// The number of cases of a property test: `quick`, or `KEYSET_CASES` times as many.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|value: String| value.parse::<u64>().expect("a number"));
    number("KEYSET_SEED").map_or(0..quick * number("KEYSET_CASES").unwrap_or(1), |seed| seed..seed + 1)
}

/// A database whose client records what it sends and receives.
pub struct CommandRecorder {
    pub db: Scratch,
    events: Arc<Mutex<Vec<CommandEvent>>>,
}

impl CommandRecorder {
    pub async fn new() -> Self {
        Self::on(keyset_support::uri()).await
    }

    pub async fn on(uri: &str) -> Self {
        Self::through(uri, uri).await
    }

    /// Its client connects to `proxy`, which stands in front of the server at `uri`.
    pub async fn through(uri: &str, proxy: &str) -> Self {
        let proxy = mongodb::options::ClientOptions::parse(proxy).await.unwrap();
        let events = Arc::new(Mutex::new(Vec::new()));
        let sink = events.clone();
        let record = EventHandler::callback(move |event| sink.lock().unwrap().push(event));
        let configure = |options: &mut mongodb::options::ClientOptions| {
            *options = proxy;
            options.command_event_handler = Some(record);
        };
        Self { db: Scratch::new(uri, configure).await, events }
    }

    pub fn take(&self) -> Vec<CommandEvent> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    /// Every command sent since the last call.
    pub fn commands(&self) -> Vec<Document> {
        let started =
            |event| if let CommandEvent::Started(event) = event { Some(event.command) } else { None };
        self.take().into_iter().filter_map(started).collect()
    }

    /// Those of them that read rows.
    pub fn reads(&self) -> Vec<Document> {
        let is_read = |command: &Document| matches!(name_of(command), "find" | "aggregate" | "getMore");
        self.commands().into_iter().filter(is_read).collect()
    }

    /// The server's account of running `command` again.
    pub async fn explain(&self, mut command: Document) -> Document {
        for envelope in ["lsid", "$db", "$clusterTime", "$readPreference", "readConcern"] {
            command.remove(envelope);
        }
        self.db.run_command(doc! { "explain": command, "verbosity": "executionStats" }).await.unwrap()
    }

    /// The cost of the reads sent since the last call.
    pub async fn cost(&self) -> Cost {
        let mut cost = Cost::default();
        for command in self.reads() {
            cost.command_count += 1;
            let reply = self.explain(command).await;
            // An aggregation that is more than a query has the query as its first stage.
            let first_stage = reply
                .get_array("stages")
                .ok()
                .and_then(|stages| stages[0].as_document()?.get_document("$cursor").ok());
            let reply = first_stage.unwrap_or(&reply);
            let stats = reply.get_document("executionStats").unwrap();
            cost.keys += stats.get_i32("totalKeysExamined").unwrap();
            cost.docs += stats.get_i32("totalDocsExamined").unwrap();
            let plan = reply.get_document("queryPlanner").unwrap().get_document("winningPlan").unwrap();
            cost.sorts |= has_plan_stage(plan, "SORT");
        }
        cost
    }
}

pub fn has_seek(command: &Document) -> bool {
    command.contains_key("min") || command.contains_key("max")
}

pub fn name_of(command: &Document) -> &str {
    command.keys().next().unwrap()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Every `find`, `aggregate` and `getMore`, including the queries for array keys.
    pub command_count: u32,
    pub keys: i32,
    pub docs: i32,
    pub sorts: bool,
}

/// Collects what `tracing` emits on this thread.
pub fn capture_logs() -> (tracing::subscriber::DefaultGuard, impl Fn() -> String) {
    let file = Arc::new(tempfile::NamedTempFile::new().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_writer(Arc::new(file.reopen().unwrap()))
        .with_max_level(tracing::Level::TRACE);
    let subscriber = subscriber.with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE).finish();
    // With one subscriber alone, a thread that has none can switch a call site off for all.
    let other = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let guard = tracing::subscriber::set_default(subscriber);
    (guard, move || {
        let _ = &other;
        std::fs::read_to_string(file.path()).unwrap()
    })
}

/// Fails instead of hanging. It is no measure of speed.
pub async fn await_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(std::time::Duration::from_secs(90), future).await.expect("no answer in time")
}

/// Serves `app` on loopback, and returns its address.
pub async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// What `command` prints. It must succeed.
pub fn output(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Renames `from`, over `to` if that exists.
pub async fn rename<T: Send + Sync>(from: &Collection<T>, to: &str) {
    let to = format!("{}.{to}", from.namespace().db);
    let command = doc! { "renameCollection": from.namespace().to_string(), "to": to, "dropTarget": true };
    from.client().database("admin").run_command(command).await.unwrap();
}

/// Has the server fail the next `times` commands that `data` names.
pub async fn fail_commands(admin: &Database, times: i32, data: Document) {
    let command = doc! { "configureFailPoint": "failCommand", "mode": { "times": times }, "data": data };
    admin.run_command(command).await.unwrap();
}
