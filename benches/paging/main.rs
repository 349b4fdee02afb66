//! Times every feature against the query that one would write by hand. `docs/benchmarks.md` gives the
//! method.
//!
//! `cargo bench -- WORD` runs only the sections whose name holds WORD. `cargo bench -- --save` also
//! redraws the chart in `docs/`.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    unreachable_pub
)]

mod anchors;
mod bulk;
mod by_hand;
mod data;
mod depth;
mod distant;
mod live;
mod measure;
mod memory;
mod outside;
mod pages;
mod screens;
mod service;
mod sorts;

use data::{Penjualan, Shape};
use keyset_core::Pager;
use measure::Report;

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, namespace, job, rows] = &arguments[..]
        && flag == memory::FLAG
    {
        return memory::print_peak(namespace, job, rows.parse().unwrap()).await;
    }
    let wanted = |section: &str| {
        let mut words = arguments.iter().filter(|word| !word.starts_with("--")).peekable();
        words.peek().is_none() || words.any(|word| section.contains(word.as_str()))
    };
    let db = keyset_support::database().await;
    let version = db.run_command(mongodb::bson::doc! { "buildInfo": 1 }).await.unwrap();
    println!(
        "MongoDB {}, {} cores",
        version.get_str("version").unwrap(),
        std::thread::available_parallelism().unwrap()
    );

    let (mut fits, mut no_plan) = (Report::default(), Report::default());
    // This comes first, while the process has freed no memory that the pages could take unseen.
    if wanted("live") {
        live::run(&mut no_plan).await;
    }
    if wanted("feeds") {
        bulk::follow(&db).await;
        memory::large_rows(&db).await;
    }
    if ["pages", "distant", "service", "depth", "rival", "equivalent"].into_iter().any(wanted) {
        let sales = data::load(&db, 1_000_000, Shape::Small).await;
        if wanted("pages") {
            every_feature("1,000,000 small rows", &sales, &mut fits).await;
            memory::small_rows(&sales);
        }
        if wanted("distant") {
            let distant = Pager::new(distant::database(&db).await.collection(sales.collection().name()));
            every_feature("1,000,000 small rows, 1 ms away", &distant, &mut fits).await;
        }
        if wanted("depth") {
            depth::run(&sales, arguments.iter().any(|flag| flag == "--save")).await;
        }
        if wanted("service") {
            service::tokens(&sales).await;
            service::crowd(&sales).await;
        }
        if wanted("rival") {
            outside::rival(&sales).await;
        }
        if wanted("equivalent") {
            pages::equivalent_indexes(&sales, fits.start("1,000,000 small rows, indexes under other names"))
                .await;
        }
        sales.collection().drop().await.unwrap();
    }
    let others = [
        ("tiny", "1,000 small rows", 1_000, Shape::Small),
        ("large", "1,000 rows of 10 KB", 1_000, Shape::Large),
        ("large", "50,000 rows of 10 KB", 50_000, Shape::Large),
        ("fresh", "200,000 rows of other types", 200_000, Shape::Fresh),
    ];
    for (_, title, rows, shape) in others.into_iter().filter(|(section, ..)| wanted(section)) {
        let sales = data::load(&db, rows, shape).await;
        match shape {
            Shape::Small => every_feature(title, &sales, &mut fits).await,
            Shape::Large => pages::sizes(&sales, fits.start(title)).await,
            Shape::Fresh => pages::fresh(&sales, fits.start(title)).await,
        }
        sales.collection().drop().await.unwrap();
    }
    if wanted("sorts") {
        sorts::run(&db, &mut no_plan).await;
    }
    if wanted("compile") {
        outside::compile_time();
    }
    println!(
        "\n### Summary\n\n| Group | Workloads | Geometric mean | Below 0.95x | Lowest |\n|---|--:|--:|--:|---|"
    );
    fits.sum_up("An index fits");
    no_plan.sum_up("The server has no good plan");
}

async fn every_feature(title: &str, sales: &Pager<Penjualan>, report: &mut Report) {
    report.start(title);
    pages::all(sales, report).await;
    anchors::all(sales, report).await;
    screens::parents(sales, report).await;
    screens::timeline(sales, report).await;
    service::endpoints(sales, report).await;
    bulk::scans(sales, report).await;
    report.finish();
}
