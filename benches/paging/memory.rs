//! Peak memory. Each job runs in a process of its own, which is this program again.

use futures_util::TryStreamExt;
use keyset_core::Pager;
use keyset_support::bookstore;
use mongodb::bson::doc;
use mongodb::{Client, Database};

use crate::data::Penjualan;

pub const FLAG: &str = "--print-peak";

/// A figure of `/proc/self/status`, in MiB.
pub fn resident(name: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with(name))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// Does `job` to this many `rows`, in the other process.
pub async fn print_peak(namespace: &str, job: &str, rows: usize) {
    let (database, name) = namespace.split_once('.').unwrap();
    let client = Client::with_uri_str(keyset_support::uri()).await.unwrap();
    let sales = Pager::new(client.database(database).collection::<Penjualan>(name));
    match job {
        "scan" => {
            let mut scan = sales.scan().rows().await.unwrap();
            for _ in 0..rows {
                scan.try_next().await.unwrap().unwrap();
            }
        }
        "split" => assert_eq!(sales.scan().split(1_024).await.unwrap().len(), 1_024),
        // The existing rows, and then an update of each.
        _ => {
            let mut feed = sales.follow().await.unwrap();
            for _ in 0..2 {
                let mut given = 0;
                while given < rows {
                    given += feed.try_next().await.unwrap().unwrap().changes.len();
                }
                sales.collection().update_many(doc! {}, doc! { "$inc": { "jumlah": 1 } }).await.unwrap();
            }
        }
    }
    print!("{}", resident("VmHWM").unwrap_or(f64::NAN));
}

fn peak(sales: &Pager<Penjualan>, job: &str, rows: i32) -> f64 {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args([FLAG, &sales.collection().namespace().to_string(), job, &rows.to_string()]);
    let output = command.env("MONGODB_URI", keyset_support::uri()).output().unwrap();
    String::from_utf8(output.stdout).unwrap().parse().unwrap()
}

pub fn small_rows(sales: &Pager<Penjualan>) {
    let [few, all] = [100_000, 1_000_000].map(|rows| peak(sales, "scan", rows));
    println!(
        "\nA scan's peak memory: {few:.1} MiB at 100,000 rows and {all:.1} MiB at 1,000,000 ({:.2}x). That of \
         `split(1024)`: {:.1} MiB.",
        all / few,
        peak(sales, "split", 0),
    );
}

pub async fn large_rows(db: &Database) {
    println!("\n| Rows of 1 MB | A scan's peak | A feed's peak | Ratio |\n|--:|--:|--:|--:|");
    for rows in [200, 2_000] {
        let sales = Pager::new(db.collection::<Penjualan>("besar"));
        sales.create_indexes().await.unwrap();
        for id in 1..=rows {
            let mut sale = bookstore::generated(id);
            sale.insert("catatan", "x".repeat(1_000_000));
            sales.collection().clone_with_type().insert_one(sale).await.unwrap();
        }
        let [scan, feed] = ["scan", "follow"].map(|job| peak(&sales, job, rows));
        println!("| {rows} | {scan:.0} MiB | {feed:.0} MiB | {:.2}x |", feed / scan);
        sales.collection().drop().await.unwrap();
    }
}
