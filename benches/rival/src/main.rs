//! Walks the first pages with `mongodb-cursor-pagination`, for the benchmark to compare. Each line is
//! one page: its time in microseconds, and then its ids.

use std::time::Instant;

use mongodb::bson::{DateTime, doc};
use mongodb::options::FindOptions;
use mongodb_cursor_pagination::{FindResult, Pagination};

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "decoding the fields is part of the work")]
struct Penjualan {
    _id: i32,
    waktu: DateTime,
    kategori: String,
    judul_buku: String,
    jumlah: i32,
    harga_total: i32,
    kota: String,
    channel: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [uri, database] = [1, 2].map(|at| std::env::args().nth(at).expect("arguments: URI DATABASE"));
    let client = mongodb::Client::with_uri_str(uri).await?;
    let sales = client.database(&database).collection::<Penjualan>("penjualan");
    let options =
        FindOptions::builder().sort(doc! { "kategori": 1, "judul_buku": 1, "_id": 1 }).limit(20).build();
    let mut cursor = None;
    for _ in 0..15 {
        let start = Instant::now();
        let page: FindResult<Penjualan> = sales.find_paginated(None, Some(options.clone()), cursor).await?;
        let micros = start.elapsed().as_micros();
        let ids: Vec<_> = page.items.iter().map(|sale| sale._id.to_string()).collect();
        println!("{micros} {}", ids.join(" "));
        cursor = page.page_info.end_cursor;
    }
    Ok(())
}
