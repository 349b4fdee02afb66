//! Announces large orders as they are placed. The small ones never leave the server.

use futures_util::TryStreamExt;
use keyset_core::{Cause, Change, Keyset, Pager};
use mongodb::bson::doc;

#[derive(serde::Serialize, serde::Deserialize, Keyset)]
#[keyset(_id)]
struct Pesanan {
    _id: i32,
    total: i32,
}

#[tokio::main]
async fn main() -> keyset_core::Result<()> {
    let db = keyset_support::database().await;
    // With these, the feed can tell whether a changed or deleted order was a large one.
    db.run_command(doc! { "create": "pesanan", "changeStreamPreAndPostImages": { "enabled": true } }).await?;
    let orders = Pager::new(db.collection::<Pesanan>("pesanan"));
    let mut feed = orders.follow().filter(doc! { "total": { "$gte": 200_000 } }).from_now().await?;

    for (_id, total) in (1..).zip([90_000, 310_000, 45_000, 520_000]) {
        orders.collection().insert_one(Pesanan { _id, total }).await?;
    }

    // A service would go on for ever, and save `batch.checkpoint` to resume from.
    let mut announced = 0;
    while announced < 2
        && let Some(batch) = feed.try_next().await?
    {
        for change in batch.changes {
            if let Change::Upsert { row, cause: Cause::Insert, .. } = change {
                println!("Large order #{}: Rp{}", row._id, row.total);
                announced += 1;
            }
        }
    }
    Ok(())
}
