//! Page time against depth, and its chart.

use std::fmt::Write;
use std::time::Instant;

use futures_util::TryStreamExt;
use keyset_core::{Keyset, Pager};
use mongodb::bson::doc;
use mongodb::options::FindOptions;

use crate::by_hand;
use crate::data::{Penjualan, PenjualanCursor};
use crate::measure::{Timing, time};

/// The rows before each measured page. The last is the last page.
const DEPTHS: [u64; 7] = [20, 200, 2_000, 20_000, 100_000, 400_000, 999_980];

pub async fn run(sales: &Pager<Penjualan>, save: bool) {
    let (collection, sort) = (sales.collection(), Penjualan::sort());
    let options = |skip| FindOptions::builder().sort(sort.clone()).skip(skip).build();
    let mut places = Vec::new();
    for depth in DEPTHS {
        let row = collection
            .find(doc! {})
            .with_options(options(Some(depth - 1)))
            .limit(1)
            .await
            .unwrap()
            .try_next()
            .await
            .unwrap()
            .unwrap();
        places.push((
            PenjualanCursor::of(&row).unwrap(),
            doc! { "kategori": row.kategori, "judul_buku": row.judul_buku, "_id": row._id },
        ));
    }
    let mut times = DEPTHS.map(|_| [const { Vec::new() }; 3]);
    for round in 0..500 {
        for ((depth, (cursor, key)), times) in DEPTHS.into_iter().zip(&places).zip(&mut times) {
            let mut expected = None;
            for way in [round % 2, 1 - round % 2].into_iter().chain((round < 5).then_some(2)) {
                let start = Instant::now();
                let rows = match way {
                    0 => sales.page().after(cursor).await.unwrap().items,
                    1 => {
                        by_hand::page(collection, by_hand::after(&doc! {}, &sort, key), options(None), 20)
                            .await
                    }
                    _ => by_hand::page(collection, doc! {}, options(Some(depth)), 20).await,
                };
                times[way].push(start.elapsed());
                let ids: Vec<_> = rows.iter().map(|row| row._id).collect();
                assert_eq!(*expected.get_or_insert_with(|| ids.clone()), ids);
            }
        }
    }
    let medians = times.map(|times| times.map(|times| Timing::of(times).median));

    println!(
        "\n### A page of 20 by depth\n\n| Rows before it | keyset | By hand | `skip` |\n|--:|--:|--:|--:|"
    );
    for (depth, [ours, by_hand, skip]) in DEPTHS.iter().zip(medians) {
        println!("| {depth} | {} | {} | {} |", time(ours), time(by_hand), time(skip));
    }
    println!(
        "\nThe last page takes {:.2} times as long as the second.",
        medians[DEPTHS.len() - 1][0] / medians[0][0]
    );
    if save {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/depth.svg"), chart(&medians).unwrap())
            .unwrap();
    }
}

/// Both axes are logarithmic.
fn chart(medians: &[[f64; 3]]) -> Result<String, std::fmt::Error> {
    let x = |depth: f64| 70.0 + (depth.log10() - 1.0) * 96.0;
    let y = |micros: f64| 270.0 - (micros.log10() - 2.0) * 56.0;
    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 320" font-family="sans-serif" font-size="13" fill="#444">"##
    )?;
    writeln!(svg, r##"<rect width="720" height="320" rx="8" fill="#fff"/>"##)?;
    writeln!(
        svg,
        r#"<text x="70" y="26" font-size="15" font-weight="bold">Time for a page of 20, in 1,000,000 rows</text>"#
    )?;
    for (power, label) in (2..).zip(["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s"]) {
        let y = y(10_f64.powi(power));
        writeln!(
            svg,
            r##"<path d="M70 {y}H550" stroke="#e4e4e4"/><text x="62" y="{}" text-anchor="end">{label}</text>"##,
            y + 4.0
        )?;
    }
    for (power, label) in (1..).zip(["10", "100", "1,000", "10,000", "100,000", "1,000,000"]) {
        writeln!(
            svg,
            r#"<text x="{:.0}" y="288" text-anchor="middle">{label}</text>"#,
            x(10_f64.powi(power))
        )?;
    }
    writeln!(svg, r#"<text x="310" y="309" text-anchor="middle">rows before the page</text>"#)?;
    for (way, (name, colour, shift)) in
        [("keyset", "#17694f", 12.0), ("$or by hand", "#3b6bb5", -2.0), ("skip", "#b3452a", 4.0)]
            .into_iter()
            .enumerate()
    {
        let points: Vec<_> = DEPTHS
            .iter()
            .zip(medians)
            .map(|(depth, times)| format!("{:.1},{:.1}", x(*depth as f64), y(times[way])))
            .collect();
        let last = medians[medians.len() - 1][way];
        writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#,
            points.join(" ")
        )?;
        writeln!(
            svg,
            r#"<text x="558" y="{:.0}" fill="{colour}">{name}: {}</text>"#,
            y(last) + shift,
            time(last)
        )?;
    }
    Ok(svg + "</svg>\n")
}
