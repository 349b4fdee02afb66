//! Whole screens: a short list for each of many parents, and a timeline of two collections.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use keyset_core::{Order, Pager};
use keyset_support::bookstore;
use mongodb::bson::{Document, doc};
use mongodb::options::FindOptions;
use serde::Deserialize;

use crate::by_hand::{self, FORMS};
use crate::data::{self, Penjualan, PerToko, Shape, Terbaru};
use crate::measure::{Report, contender, fastest, race};
use crate::pages;

const PARENTS: i32 = 50;

#[derive(Deserialize)]
struct Parent {
    _id: i32,
    rows: Vec<Penjualan>,
}

pub async fn parents(sales: &Pager<Penjualan>, report: &mut Report) {
    let rows = i32::try_from(sales.collection().estimated_document_count().await.unwrap()).unwrap();
    let shops = &|case: usize| {
        (0..PARENTS).map(move |shop| (i32::try_from(case).unwrap() * PARENTS + shop) % data::shops(rows))
    };
    let grouped = async |case, stages: Vec<Document>| {
        let parents = sales.collection().aggregate(stages).with_type::<Parent>().await.unwrap();
        let parents: Vec<_> = parents.try_collect().await.unwrap();
        let rows =
            shops(case).flat_map(|shop| &parents.iter().find(|parent| parent._id == shop).unwrap().rows[..3]);
        rows.map(|sale| sale._id).collect()
    };
    let ours = contender(async |case| {
        let pages = sales.page_by(PerToko).limit(3).per("toko", shops(case)).await.unwrap();
        pages.into_iter().flatten().map(|sale| sale._id).collect()
    });
    let at_once = contender(async |case| {
        let options = FindOptions::builder().sort(PerToko::sort()).build();
        let pages = shops(case)
            .map(|shop| by_hand::page(sales.collection(), doc! { "toko": shop }, options.clone(), 3));
        join_all(pages).await.into_iter().flatten().map(|sale| sale._id).collect()
    });
    let top_n = contender(|case| {
        let rows = doc! { "$topN": { "n": 4, "sortBy": PerToko::sort(), "output": "$$ROOT" } };
        let among = doc! { "toko": { "$in": shops(case).collect::<Vec<_>>() } };
        grouped(case, vec![doc! { "$match": among }, doc! { "$group": { "_id": "$toko", "rows": rows } }])
    });
    let look_up = contender(|case| {
        let newest = [doc! { "$sort": PerToko::sort() }, doc! { "$limit": 4 }];
        let stages = vec![
            doc! { "$limit": 1 },
            doc! { "$project": { "_id": shops(case).collect::<Vec<_>>() } },
            doc! { "$unwind": "$_id" },
            doc! { "$lookup": {
                "from": sales.collection().name(), "localField": "_id", "foreignField": "toko", "pipeline": &newest[..], "as": "rows",
            } },
        ];
        grouped(case, stages)
    });
    let (form, expert) =
        fastest(vec![("50 at once", at_once), ("`$topN`", top_n), ("`$lookup`", look_up)], 20).await;
    let times = race(&[&ours, &expert], 20, 50, 2.0).await;
    report.row("3 rows for each of 50 parents", times[0], (form, times[1]), None);
}

/// The second collection has a tenth as many rows, spread over the same time.
pub async fn timeline(sales: &Pager<Penjualan>, report: &mut Report) {
    let rows = i32::try_from(sales.collection().estimated_document_count().await.unwrap()).unwrap();
    let db = sales.collection().client().database(&sales.collection().namespace().db);
    let returns = db.collection::<Penjualan>("retur");
    let returned = |id| data::row(id, rows, Shape::Small).into_iter().chain(doc! { "_id": -id }).collect();
    bookstore::load(&returns, (1..=rows).step_by(10).map(returned)).await;
    returns.create_index(Terbaru::index()).await.unwrap();
    let (both, places) =
        (sales.clone().union(returns.clone()), pages::places(sales, Terbaru, &doc! {}, 21).await);

    let (sort, index, places, returns) =
        (&Terbaru::sort(), &by_hand::index_of::<Terbaru>(), &places, &returns);
    let ours = contender(async |case| {
        both.page_by(Terbaru).after(&places[case].cursor).await.unwrap().iter().map(|sale| sale._id).collect()
    });
    let forms = FORMS.map(|form| {
        let merged = contender(move |case| async move {
            let (filter, options) = form.query(&doc! {}, sort, &places[case].key, index);
            let reads = [sales.collection(), returns]
                .map(|from| by_hand::read(from, filter.clone(), options.clone(), 21));
            let mut rows: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
            rows.sort_by_key(|sale| std::cmp::Reverse((sale.waktu, sale._id)));
            rows.iter().take(20).map(|sale| sale._id).collect()
        });
        (form.name, merged)
    });
    let (form, expert) = fastest(forms.into(), places.len()).await;
    let times = race(&[&ours, &expert], places.len(), 50, 2.0).await;
    report.row("timeline of two collections", times[0], (form, times[1]), None);
    returns.drop().await.unwrap();
}
