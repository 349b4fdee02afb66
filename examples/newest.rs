//! Newest first by ObjectId, with jumps of several pages either way.

use keyset_core::{Keyset, Page, Pager};
use mongodb::bson::oid::ObjectId;

#[derive(serde::Serialize, serde::Deserialize, Keyset)]
#[keyset(desc(id))]
struct Ulasan {
    #[serde(rename = "_id", skip_serializing_if = "Option::is_none")]
    id: Option<ObjectId>,
    nomor: i32,
}

#[tokio::main]
async fn main() -> keyset_core::Result<()> {
    let db = keyset_support::database().await;
    let reviews = Pager::new(db.collection::<Ulasan>("ulasan"));
    reviews.collection().insert_many((1..=50).map(|nomor| Ulasan { id: None, nomor })).await?;

    let first = reviews.page().limit(5).await?;
    show("page 1", &first);
    let fifth = reviews.page().limit(5).after(first.next).skip_pages(3).await?;
    show("page 5", &fifth);
    show("page 3", &reviews.page().limit(5).before(fifth.previous).skip_pages(1).await?);
    show("last page", &reviews.page().limit(5).last().await?);
    Ok(())
}

fn show(title: &str, page: &Page<Ulasan>) {
    println!("{title}: {:?}", page.items.iter().map(|review| review.nomor).collect::<Vec<_>>());
}
