//! One city's sales, dearest first. `prefix` leads the index with the field that the filter pins.

use keyset_core::{Keyset, Pager};
use keyset_support::bookstore;
use mongodb::bson::doc;

#[derive(serde::Deserialize, Keyset)]
#[keyset(prefix(kota), desc(harga_total), _id)]
struct Penjualan {
    judul_buku: String,
    harga_total: i32,
    kota: String,
}

#[tokio::main]
async fn main() -> keyset_core::Result<()> {
    let db = keyset_support::database().await;
    let sales = Pager::new(db.collection::<Penjualan>("penjualan"));
    bookstore::load(sales.collection(), bookstore::sales()).await;
    sales.create_indexes().await?;

    let mut cursor = None;
    loop {
        let page = sales.page().filter(doc! { "kota": "Jakarta" }).limit(2).after(cursor).await?;
        for sale in page.items {
            println!("Rp{:>7} | {} | {}", sale.harga_total, sale.judul_buku, sale.kota);
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(());
        }
        println!("-- next page --");
    }
}
