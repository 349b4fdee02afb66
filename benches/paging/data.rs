//! The collections. Every contender gets the same rows and the same indexes.

use keyset_core::{Fields, Keyset, Pager};
use keyset_support::bookstore;
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Document, doc};
use mongodb::{Database, IndexModel};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Keyset)]
#[keyset(kategori, judul_buku, _id)]
#[keyset(name = Terbaru, desc(waktu, _id))]
#[keyset(name = PerToko, prefix("toko"), desc(waktu, _id))]
#[keyset(name = KategoriPerToko, prefix("toko"), kategori, _id)]
#[keyset(name = Enam, kota, desc(channel), kategori, desc(jumlah), judul_buku, _id)]
#[keyset(name = Disukai, desc("disukai"), _id)]
pub struct Penjualan {
    pub _id: i32,
    pub waktu: DateTime,
    pub kategori: String,
    pub judul_buku: String,
    pub jumlah: i32,
    pub harga_total: i32,
    pub kota: String,
    pub channel: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catatan: Option<String>,
}

#[derive(Deserialize, Fields)]
pub struct Kartu {
    pub _id: i32,
    #[expect(dead_code, reason = "decoding it is the work")]
    kategori: String,
    #[expect(dead_code, reason = "decoding it is the work")]
    judul_buku: String,
}

#[derive(Deserialize)]
pub struct Joined {
    pub _id: i32,
    #[expect(dead_code, reason = "decoding it is the work")]
    toko: Bson,
}

/// Key types that nothing was tuned on.
#[derive(Deserialize, Keyset)]
#[keyset(name = ByScore, desc("score"), "oid", unique = true)]
#[keyset(name = ByUuid, "uuid", unique = true)]
#[keyset(name = BySlug, desc("meta.slug"), unique = true)]
#[keyset(name = ByTitle, "judul_buku", _id, collation(locale = "id", strength = 2))]
pub struct Fresh {
    pub _id: i32,
    #[expect(dead_code, reason = "decoding it is the work")]
    judul_buku: String,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Small,
    Large,
    Fresh,
}

/// Shops: one for each thousand rows, and at least ten.
pub fn shops(rows: i32) -> i32 {
    (rows / 1_000).max(10)
}

pub fn row(id: i32, rows: i32, shape: Shape) -> Document {
    let mut random = fastrand::Rng::with_seed(!u64::from(id.unsigned_abs()));
    let mut sale = bookstore::generated(id);
    // Likes are skewed: half the rows have 1, a sixth have 2, and a few have thousands.
    sale.extend(doc! { "toko": random.i32(0..shops(rows)), "disukai": 100_000 / random.i32(1..=100_000) });
    match shape {
        Shape::Small => {}
        Shape::Large => {
            _ = sale.insert("catatan", (0..10_000).map(|_| random.alphanumeric()).collect::<String>());
        }
        Shape::Fresh => sale.extend(doc! {
            "score": (random.f64() * 500.0).round() / 100.0,
            "oid": ObjectId::from_bytes(std::array::from_fn(|_| random.u8(..))),
            "uuid": Binary { subtype: BinarySubtype::Uuid, bytes: random.u128(..).to_be_bytes().to_vec() },
            "meta": { "slug": format!("buku/{:x}/{id}", random.u64(..)) },
        }),
    }
    sale
}

pub async fn load(db: &Database, rows: i32, shape: Shape) -> Pager<Penjualan> {
    eprintln!("Loading {rows} rows...");
    let collection = db.collection::<Penjualan>("penjualan");
    bookstore::load(&collection, (1..=rows).map(|id| row(id, rows, shape))).await;
    let rivals = ["toko", "channel"].map(|path| IndexModel::builder().keys(doc! { path: 1 }).build());
    let indexes = if let Shape::Fresh = shape { Fresh::indexes() } else { Penjualan::indexes() };
    collection.create_indexes(indexes.into_iter().chain(rivals)).await.unwrap();

    let toko = db.collection::<Document>("toko");
    toko.drop().await.unwrap();
    bookstore::load(&toko, (0..shops(rows)).map(|id| doc! { "_id": id, "nama": format!("Toko {id}") })).await;
    // Lets the server finish writing, which would otherwise compete with the first workloads.
    db.client().database("admin").run_command(doc! { "fsync": 1 }).await.ok();
    Pager::new(collection)
}
