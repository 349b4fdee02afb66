//! The generated sort, index, cursor and filter, with the plain driver and no `Pager`.

use futures_util::TryStreamExt;
use keyset_core::Keyset;
use keyset_support::bookstore;
use mongodb::bson::doc;

#[derive(serde::Serialize, serde::Deserialize, Keyset)]
#[keyset(kategori, judul_buku, _id)]
struct Penjualan {
    _id: i32,
    kategori: String,
    judul_buku: String,
}

#[tokio::main]
async fn main() -> keyset_core::Result<()> {
    let db = keyset_support::database().await;
    let collection = db.collection::<Penjualan>("penjualan");
    bookstore::load(&collection, bookstore::sales()).await;
    collection.create_index(Penjualan::index()).await?;

    let mut filter = doc! {};
    loop {
        let rows: Vec<_> =
            collection.find(filter).sort(Penjualan::sort()).limit(4).await?.try_collect().await?;
        let Some(last) = rows.last() else { return Ok(()) };
        let token = PenjualanCursor::of(last)?.to_string();

        let cursor: PenjualanCursor = token.parse()?;
        println!("{:?}, up to {:?}", rows.iter().map(|row| row._id).collect::<Vec<_>>(), cursor.key()?);
        filter = cursor.filter_after()?;
    }
}
