//! Pages through twelve sales, and shows what `skip` gets wrong and what it costs.

use futures_util::TryStreamExt;
use keyset_core::{Keyset, Pager};
use keyset_support::bookstore;
use mongodb::bson::{Document, doc};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Keyset)]
#[keyset(kategori, judul_buku, _id)]
struct Penjualan {
    _id: i32,
    kategori: String,
    judul_buku: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = keyset_support::database().await;
    let collection = db.collection::<Penjualan>("penjualan");
    bookstore::load(&collection, bookstore::sales()).await;

    let sales = Pager::new(collection.clone());
    sales.create_indexes().await?;
    let first = sales.page().limit(4).await?;
    let second = sales.page().limit(4).after(first.next.clone()).await?;
    let third = sales.page().limit(4).after(second.next.clone()).await?;

    let cursor = first.next.ok_or("the first page has a next")?;
    println!("Sort:  {}", Penjualan::sort());
    println!("Index: {}", Penjualan::index().keys);
    println!("Token after page 1: {cursor}");
    println!("Its filter, for the plain driver, has these branches:");
    for branch in cursor.filter_after()?.get_array("$or")? {
        println!("  {branch}");
    }
    show("Page 1", &first.items);
    show("Page 2", &second.items);
    show("Page 3", &third.items);

    let keyset = sales.page().limit(4).after(second.next).explain().await?;
    let skip = doc! { "find": "penjualan", "sort": Penjualan::sort(), "skip": 8, "limit": 4 };
    let skip = db.run_command(doc! { "explain": skip, "verbosity": "executionStats" }).await?;

    println!("\nA sale that sorts first arrives after page 1 was read.");
    collection.clone_with_type::<Document>().insert_one(bookstore::late_sale()).await?;
    show("Page 2 by keyset is unchanged", &sales.page().limit(4).after(cursor).await?.items);
    let skipped = collection.find(doc! {}).sort(Penjualan::sort()).skip(4).limit(4).await?;
    show("Page 2 by skip repeats #1", &skipped.try_collect::<Vec<_>>().await?);

    let skip_keys = skip.get_document("executionStats")?.get_i32("totalKeysExamined")?;
    println!("\nKeys examined for page 3: keyset {}, skip {skip_keys}", keyset.keys_examined);
    Ok(())
}

fn show(title: &str, sales: &[Penjualan]) {
    println!("\n{title}");
    for Penjualan { _id, kategori, judul_buku } in sales {
        println!("  {kategori} | {judul_buku} (#{_id})");
    }
}
