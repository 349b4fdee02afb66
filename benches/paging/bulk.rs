//! Scans, splits and feeds.

use std::time::Instant;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use keyset_core::{Keyset, Pager, ScanQuery};
use keyset_support::bookstore;
use mongodb::Database;
use mongodb::bson::doc;
use mongodb::options::FindOptions;

use crate::data::{Penjualan, PenjualanOrder};
use crate::measure::{Report, Timing, contender, race, time};

async fn ids(scan: ScanQuery<Penjualan, PenjualanOrder>) -> Vec<i32> {
    scan.rows().await.unwrap().map_ok(|sale| sale._id).try_collect().await.unwrap()
}

pub async fn scans(sales: &Pager<Penjualan>, report: &mut Report) {
    let scan = contender(async |_| ids(sales.scan()).await);
    let split = contender(async |_| {
        let parts = sales
            .scan()
            .split(2)
            .await
            .unwrap()
            .into_iter()
            .map(|part| tokio::spawn(ids(sales.scan().part(part))));
        join_all(parts).await.into_iter().flat_map(Result::unwrap).collect()
    });
    let finds =
        [("one `find`", None), ("one `find`, small batches", Some(2_000))].map(|(form, batch_size)| {
            let options = FindOptions::builder().sort(Penjualan::sort()).batch_size(batch_size).build();
            let find = contender(move |_| {
                let find = sales.collection().find(doc! {}).with_options(options.clone());
                async { find.await.unwrap().map_ok(|sale| sale._id).try_collect().await.unwrap() }
            });
            (form, find)
        });
    let rounds = if sales.collection().estimated_document_count().await.unwrap() > 100_000 { 3 } else { 200 };
    let timings = race(&[&scan, &split, &finds[0].1, &finds[1].1], 1, rounds, 0.0).await;
    let best = usize::from(timings[3].median < timings[2].median);
    report.row("scan", timings[0], (finds[best].0, timings[2 + best]), None);
    report.row("scan in two parts", timings[1], (finds[best].0, timings[2 + best]), None);
}

pub async fn follow(db: &Database) {
    const EVENTS: i32 = 50_000;
    let sales = Pager::new(db.collection::<Penjualan>("diikuti"));
    let collection = sales.collection();
    db.create_collection("diikuti").await.unwrap();
    let watch = || collection.watch().full_document(mongodb::options::FullDocumentType::UpdateLookup);
    println!("\n### Following\n\n| | keyset | The driver's `watch` | Ratio |\n|---|--:|--:|--:|");

    // Both start from the same point, after the writes are done.
    for name in ["inserts", "updates"] {
        let mut feed = sales.follow().from_now().await.unwrap();
        let checkpoint = feed.try_next().await.unwrap().unwrap().checkpoint;
        let token = watch().await.unwrap().resume_token();
        drop(feed);
        if name == "inserts" {
            bookstore::load(collection, (1..=EVENTS).map(bookstore::generated)).await;
        } else {
            collection
                .update_many(doc! { "_id": { "$gt": 0 } }, doc! { "$inc": { "jumlah": 1 } })
                .await
                .unwrap();
        }
        let ours = contender(async |_| {
            let (mut feed, mut ids) = (sales.follow().resume(checkpoint.clone()).await.unwrap(), Vec::new());
            while ids.len() < EVENTS as usize {
                let changes = feed.try_next().await.unwrap().unwrap().changes.into_iter();
                ids.extend(changes.map(|change| {
                    if let keyset_core::Change::Upsert { row, .. } = change { row._id } else { 0 }
                }));
            }
            ids
        });
        let bare = contender(async |_| {
            let (mut stream, mut ids) = (watch().resume_after(token.clone()).await.unwrap(), Vec::new());
            while ids.len() < EVENTS as usize {
                ids.push(stream.try_next().await.unwrap().unwrap().full_document.unwrap()._id);
            }
            ids
        });
        let rates: Vec<_> = race(&[&ours, &bare], 1, 3, 0.0)
            .await
            .iter()
            .map(|timing| f64::from(EVENTS) * 1e6 / timing.median)
            .collect();
        println!("| {name} a second | {:.0} | {:.0} | {:.2}x |", rates[0], rates[1], rates[0] / rates[1]);
    }

    for (name, first_id) in [("an insert", Some(EVENTS + 1)), ("an update", None)] {
        let (mut feed, mut stream) = (sales.follow().from_now().await.unwrap(), watch().await.unwrap());
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for round in 0..200 {
            let start = Instant::now();
            let write = async {
                match first_id {
                    Some(id) => {
                        _ = collection
                            .clone_with_type()
                            .insert_one(bookstore::generated(id + round))
                            .await
                            .unwrap();
                    }
                    None => {
                        _ = collection
                            .update_one(doc! { "_id": 1 }, doc! { "$inc": { "jumlah": 1 } })
                            .await
                            .unwrap();
                    }
                }
            };
            let follow = async {
                while feed.try_next().await.unwrap().unwrap().changes.is_empty() {}
                ours.push(start.elapsed());
            };
            tokio::join!(write, follow, async {
                bare.extend(stream.try_next().await.unwrap().map(|_| start.elapsed()));
            });
        }
        let [ours, bare] = [ours, bare].map(|times| Timing::of(times).median);
        println!("| delay of {name} | {} | {} | {:.2}x |", time(ours), time(bare), ours / bare);
    }
}
