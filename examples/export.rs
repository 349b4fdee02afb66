//! Exports 200,000 sales to JSON Lines, in parallel parts. Stop it with Ctrl-C and run it again: it resumes.
//!
//! A part belongs to its collection, so that takes a server that outlives the run. Without `MONGODB_URI`, each run has a
//! new server and starts again.
//!
//! `cargo run --example export [OUTPUT_DIRECTORY]` writes to `target/export` by default.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use keyset_core::{Keyset, Pager, Part};
use keyset_support::bookstore;
use mongodb::Client;
use mongodb::bson::oid::ObjectId;
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROWS: i32 = 200_000;
const PARTS: u32 = 4;

#[derive(Serialize, Deserialize, Keyset)]
#[keyset(_id)]
struct Penjualan {
    _id: i32,
    kategori: String,
    judul_buku: String,
    harga_total: i32,
    kota: String,
}

/// How far one part has come. It is saved after the rows that it counts are on disk.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    cursor: Option<PenjualanCursor>,
    rows: u64,
    bytes: u64,
}

/// What a later run needs to resume. It is saved before any row is written.
#[derive(Serialize, Deserialize)]
struct Job {
    database_name: String,
    parts: Vec<Part<PenjualanOrder>>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).map_or_else(|| PathBuf::from("target/export"), PathBuf::from);
    fs::create_dir_all(&directory)?;
    let client = Client::with_uri_str(keyset_support::uri()).await?;
    let job = match load::<Option<Job>>(&directory.join("job.json"))? {
        Some(job) if client.list_database_names().await?.contains(&job.database_name) => {
            println!("Resuming the last export.");
            job
        }
        _ => create_job(&client, &directory).await?,
    };
    let db = client.database(&job.database_name);
    let sales = Pager::new(db.collection("penjualan"));
    tokio::select! {
        row_count = export_parts(&sales, job.parts, &directory) => {
            println!("{} rows are in {}", row_count?, directory.display());
            db.drop().await?;
        }
        _ = tokio::signal::ctrl_c() => println!("Stopped. With the same MONGODB_URI, the next run resumes."),
    }
    Ok(())
}

/// Loads the sales into a new database, splits them, and resets the progress of any earlier job.
async fn create_job(client: &Client, directory: &Path) -> Result<Job> {
    let database_name = format!("keyset_{}", ObjectId::new());
    let sales = Pager::new(client.database(&database_name).collection::<Penjualan>("penjualan"));
    bookstore::load(sales.collection(), (1..=ROWS).map(bookstore::generated)).await;
    let job = Job { database_name, parts: sales.scan().split(PARTS).await? };
    for index in 0..job.parts.len() {
        save(&directory.join(format!("part-{index}.progress")), &Progress::default())?;
    }
    save(&directory.join("job.json"), &job)?;
    Ok(job)
}

async fn export_parts(
    sales: &Pager<Penjualan>,
    parts: Vec<Part<PenjualanOrder>>,
    directory: &Path,
) -> Result<u64> {
    let bar = ProgressBar::new(sales.collection().estimated_document_count().await?);
    let tasks = parts.into_iter().enumerate().map(|(index, part)| {
        let path = directory.join(format!("part-{index}.jsonl"));
        tokio::spawn(export_part(sales.clone(), part, path, bar.clone()))
    });
    let row_count = try_join_all(tasks).await?.into_iter().sum();
    bar.finish();
    row_count
}

async fn export_part(
    sales: Pager<Penjualan>,
    part: Part<PenjualanOrder>,
    path: PathBuf,
    bar: ProgressBar,
) -> Result<u64> {
    let saved = path.with_extension("progress");
    let mut progress: Progress = load(&saved)?;
    let mut file = File::options().create(true).append(true).open(&path)?;
    if file.metadata()?.len() < progress.bytes {
        progress = Progress::default();
    }
    // Rows written after the last save will be read again.
    file.set_len(progress.bytes)?;
    bar.inc(progress.rows);

    let mut batches = sales.scan().part(part).after(progress.cursor.take()).batches().await?;
    while let Some(batch) = batches.try_next().await? {
        let mut lines = Vec::new();
        for sale in &batch.items {
            serde_json::to_writer(&mut lines, sale)?;
            lines.push(b'\n');
        }
        file.write_all(&lines)?;
        file.sync_data()?;
        let rows = batch.items.len() as u64;
        progress = Progress {
            cursor: Some(batch.cursor),
            rows: progress.rows + rows,
            bytes: progress.bytes + lines.len() as u64,
        };
        save(&saved, &progress)?;
        bar.inc(rows);
    }
    Ok(progress.rows)
}

fn load<T: Default + serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        bytes => Ok(serde_json::from_slice(&bytes?).map_err(|error| format!("{}: {error}", path.display()))?),
    }
}

/// A rename replaces the file whole, so a stop at any point leaves the old state or the new.
fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    Ok(fs::rename(draft, path)?)
}
