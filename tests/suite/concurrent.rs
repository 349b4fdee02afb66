//! Walks while others write.

use crate::common::*;

/// Inserts, deletes and moves rows with odd ids, and touches the others without moving them.
async fn disturb(rows: &Collection<Document>, random: &mut fastrand::Rng) {
    let (odd, value) = (random.i32(0..200) * 2 + 1, random.i32(0..20));
    match random.u8(..4) {
        0 => _ = rows.delete_one(doc! { "_id": odd }).await.unwrap(),
        1 => _ = rows.update_one(doc! { "_id": odd + 1 }, doc! { "$inc": { "touched": 1 } }).await.unwrap(),
        _ => {
            _ = rows
                .update_one(doc! { "_id": odd }, doc! { "$set": { "a": value } })
                .upsert(true)
                .await
                .unwrap();
        }
    }
}

#[tokio::test]
async fn every_row_that_stays_put_is_seen_once() {
    let db = database().await;
    for seed in seeds(4) {
        let mut random = fastrand::Rng::with_seed(seed);
        let items = pager::<Item>(&db, column((0..400).map(|_| random.i32(0..20)))).await;
        if seed % 2 == 0 {
            items.collection().create_index(Up::index()).await.unwrap();
        }
        let steady: Vec<_> =
            sorted(&items, doc! {}, Up::sort()).await.into_iter().filter(|id| id % 2 == 0).collect();
        let (rows, mut own) = (raw(&items), random.fork());
        let writer = tokio::spawn(async move {
            loop {
                disturb(&rows, &mut random).await;
            }
        });

        let backward = seed % 4 >= 2;
        let query = || items.page_by(Up).limit(7);
        let (mut seen, mut cursor) = (Vec::new(), None);
        loop {
            let page = if backward { query().last() } else { query() }.cursor(cursor).await.unwrap();
            let at = if backward { 0 } else { seen.len() };
            seen.splice(at..at, ids(&page.items));
            cursor = if backward { page.previous } else { page.next };
            disturb(&raw(&items), &mut own).await;
            if cursor.is_none() {
                break;
            }
        }
        assert!(!writer.is_finished());
        writer.abort();
        seen.retain(|id| id % 2 == 0);
        assert_eq!(seen, steady, "seed {seed}");
    }
}
