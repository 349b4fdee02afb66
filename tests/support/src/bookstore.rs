//! The sales of an Indonesian bookstore: twelve fixed ones, and as many generated ones as wanted.

use mongodb::Collection;
use mongodb::bson::{Bson, DateTime, Document, doc};

/// The cities of the generated sales.
pub const CITIES: [&str; 8] =
    ["Bandung", "Denpasar", "Jakarta", "Makassar", "Medan", "Semarang", "Surabaya", "Yogyakarta"];

const CATEGORIES: [&str; 6] = ["anak", "filsafat", "novel", "pengembangan diri", "sains", "sejarah"];
const NOUNS: [&str; 20] = [
    "Angin", "Bulan", "Cerita", "Danau", "Embun", "Fajar", "Gunung", "Hujan", "Ingatan", "Jalan", "Kota",
    "Laut", "Malam", "Negeri", "Ombak", "Pulau", "Rumah", "Senja", "Tanah", "Waktu",
];
const QUALITIES: [&str; 10] =
    ["Abadi", "Biru", "Hilang", "Jauh", "Kecil", "Merah", "Pertama", "Sunyi", "Terakhir", "Tua"];

fn fixed<T: serde::de::DeserializeOwned>(name: &str) -> T {
    let mut file: serde_json::Value =
        serde_json::from_str(include_str!("../bookstore.json")).expect("valid JSON");
    serde_json::from_value(file[name].take()).expect("valid extended JSON")
}

/// The twelve sales.
#[must_use]
pub fn sales() -> Vec<Document> {
    fixed::<Vec<Document>>("penjualan").into_iter().map(narrow).collect()
}

/// A sale that sorts before all twelve, to insert in the middle of a walk.
#[must_use]
pub fn late_sale() -> Document {
    narrow(fixed("late_sale"))
}

/// JSON does not say how wide a number is.
fn narrow(sale: Document) -> Document {
    let narrow =
        |value: Bson| value.as_i64().and_then(|number| i32::try_from(number).ok()).map_or(value, Bson::Int32);
    sale.into_iter().map(|(name, value)| (name, narrow(value))).collect()
}

/// The generated sale with this `_id`, the same on every run. Later ids tend to be later in 2026.
#[must_use]
pub fn generated(id: i32) -> Document {
    let mut random = fastrand::Rng::with_seed(id.unsigned_abs().into());
    let (noun, quality, volume) =
        (random.usize(..NOUNS.len()), random.usize(..QUALITIES.len()), random.i32(1..=5));
    let jumlah = random.i32(1..=3);
    doc! {
        "_id": id,
        "waktu": DateTime::from_millis(1_767_225_600_000 + (i64::from(id) * 30 + random.i64(0..600)) * 1_000),
        "kategori": CATEGORIES[(noun + quality) % CATEGORIES.len()],
        "judul_buku": format!("{} {} {volume}", NOUNS[noun], QUALITIES[quality]),
        "jumlah": jumlah,
        "harga_total": jumlah * (60_000 + volume * 11_000),
        "kota": CITIES[random.usize(..CITIES.len())],
        "channel": if random.bool() { "online" } else { "toko" },
    }
}

/// Inserts `rows` in batches.
pub async fn load<T: Send + Sync>(collection: &Collection<T>, rows: impl IntoIterator<Item = Document>) {
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let batch: Vec<Document> = rows.by_ref().take(10_000).collect();
        collection.clone_with_type::<Document>().insert_many(batch).await.expect("an insert");
    }
}
