//! A pin is a boundary: on two collections that differ only outside it, a pinned pager returns the same.

use fastrand::Rng;
use mongodb::bson::bson;

use crate::common::*;
use crate::follow::set_images;

/// A row inside the pin has an even `_id` below this, and so does one that will enter it.
const ID_COUNT: i32 = 120;

#[derive(Debug, Deserialize, Fields)]
#[allow(dead_code, reason = "the test compares their `Debug` text")]
struct Projected {
    a: Option<Bson>,
    b: Option<Bson>,
}

/// A pin, and the tenants inside and outside it.
type Pin = (Document, &'static [&'static str], &'static [&'static str]);

fn pick_pin(random: &mut Rng) -> Pin {
    let pins: [Pin; 4] = [
        (doc! { "tenant": "acme" }, &["acme"], &["ACME", "other"]),
        (doc! { "tenant": { "$in": ["acme", "beta"] } }, &["acme", "beta"], &["Beta", "other"]),
        (doc! { "tenant": { "$ne": "acme" } }, &["ACME", "other"], &["acme"]),
        (doc! { "tenant": { "$gte": "a", "$lt": "b" } }, &["acme"], &["ACME", "beta"]),
    ];
    pick(random, &pins)
}

fn random_key(random: &mut Rng) -> Bson {
    match random.u8(..8) {
        0 => Bson::Null,
        1 => pick(random, &["x", "X", "y"]).into(),
        _ => random.i32(0..30).into(),
    }
}

fn random_row(random: &mut Rng, id: i32, tenants: &[&str]) -> Document {
    doc! { "_id": id, "tenant": pick(random, tenants), "a": random_key(random), "b": random.i32(0..3), "shares": {} }
}

/// It may have a key that no page can pass, and paths that no row inside the pin has.
fn random_outside_row(random: &mut Rng, id: i32, tenants: &[&str]) -> Document {
    let mut row = random_row(random, id, tenants);
    if random.u8(..20) == 0 {
        row.insert("a", pick(random, &[bson!([1, 25]), bson!([]), Bson::Undefined]));
    }
    if random.bool() {
        row.insert("shares", doc! { "x": 1 });
    }
    row
}

fn random_order(random: &mut Rng) -> DynOrder {
    let sort = pick(random, &[doc! { "a": 1, "_id": 1 }, doc! { "a": -1, "b": 1, "_id": -1 }]);
    let mut order = DynOrder::builder(sort).collation(random.bool().then(blind));
    if random.u8(..3) == 0 {
        order = order.prefix(["tenant"]);
    }
    match random.u8(..6) {
        0 => order.nulls_last("a"),
        1 => order.rank("a", ["x", "X"]),
        _ => order,
    }
    .build()
    .unwrap()
}

fn random_filter(random: &mut Rng) -> Document {
    let filters =
        [doc! {}, doc! { "b": 1 }, doc! { "a": { "$gte": 20 } }, doc! { "$expr": { "$gt": ["$b", 0] } }];
    pick(random, &filters)
}

/// All that random pages and scans of `pinned` return, as text.
async fn observe_reads(pinned: &Pager<Document>, order: &DynOrder, random: &mut Rng) -> Vec<String> {
    let (mut observed, mut cursors) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        let mut query = pinned.page_by(order.clone()).filter(random_filter(random)).limit(random.u32(1..6));
        if random.bool() {
            query = query.collate_filter();
        }
        let cursor = (!cursors.is_empty()).then(|| pick(random, &cursors));
        query = match random.u8(..8) {
            0 => query.last(),
            1 | 2 => query.seek([random_key(random)]),
            3 => query.around_id(random.i32(0..ID_COUNT)),
            4 => query.starting_at(cursor),
            5 => query.before(cursor),
            _ => query.cursor(cursor).skip_pages(random.u32(..2)),
        };
        if random.bool() {
            query = query.with_total().with_offset().lookahead(2);
        }
        let page = query.await;
        cursors
            .extend(page.iter().flat_map(|page| [&page.next, &page.previous, &page.end]).flatten().cloned());
        observed.push(format!("{:?}", page.map_err(|error| error.to_string())));
    }
    let scan = pinned.scan_by(order.clone()).filter(random_filter(random)).batch_size(7);
    let read_parts = async {
        let mut parts = Vec::new();
        for part in scan.clone().split(3).await? {
            parts.push(scan.clone().part(part).rows().await?.try_collect::<Vec<_>>().await?);
        }
        Ok::<_, Error>(parts)
    };
    observed.push(format!("{:?}", read_parts.await.map_err(|error| error.to_string())));
    observed
}

/// The changes of a feed of `pinned`, across writes inside and outside the pin, and rows that cross it.
async fn observe_feed(
    pinned: &Pager<Document>,
    (_, inside, outside): &Pin,
    random: &mut Rng,
    noise: &mut Rng,
) -> Vec<String> {
    let by_id = DynOrder::try_from(doc! { "_id": 1 }).unwrap();
    let (rows, feed) = (pinned.collection(), pinned.follow_by(by_id).filter(random_filter(random)));
    let start = feed.clone().from_now().await.unwrap().try_next().await.unwrap().unwrap().checkpoint;
    for step in 0..12 {
        let id = 2 * random.i32(0..ID_COUNT / 2);
        let own_row = doc! { "_id": id, "tenant": { "$in": *inside } };
        match random.u8(..4) {
            0 => _ = rows.delete_one(own_row).await.unwrap(),
            1 => {
                _ = rows
                    .update_one(own_row, doc! { "$set": { "b": random.i32(0..3), "c": step } })
                    .await
                    .unwrap();
            }
            2 => _ = rows.update_one(own_row, doc! { "$set": { "tenant": outside[0] } }).await.unwrap(),
            _ => {
                let id = ID_COUNT + 2 * step;
                rows.insert_one(random_outside_row(noise, id, outside)).await.unwrap();
                let enter =
                    doc! { "$set": { "tenant": inside[0], "a": 25, "b": 1 }, "$unset": { "shares.x": 1 } };
                rows.update_one(doc! { "_id": id }, enter).await.unwrap();
            }
        }
        let id = 2 * noise.i32(0..ID_COUNT) + 1;
        if noise.bool() {
            rows.delete_one(doc! { "_id": id }).await.unwrap();
        } else {
            rows.replace_one(doc! { "_id": id }, random_outside_row(noise, id, outside))
                .upsert(true)
                .await
                .unwrap();
        }
    }
    let feed = feed.resume(start).until_caught_up();
    let whole: Vec<_> = feed.clone().await.unwrap().try_collect().await.unwrap();
    let projected: Vec<_> = feed.project::<Projected>().await.unwrap().try_collect().await.unwrap();
    let whole = whole.into_iter().flat_map(|batch| batch.changes).map(|change| format!("{change:?}"));
    whole
        .chain(projected.into_iter().flat_map(|batch| batch.changes).map(|change| format!("{change:?}")))
        .collect()
}

/// Everything that the pinned pager of case `seed` returns. `noise` decides all that is outside the pin.
async fn observe(db: &Database, seed: u64, outside_count: i32, mut noise: Rng) -> Vec<String> {
    let random = &mut Rng::with_seed(seed);
    let (pin, order) = (pick_pin(random), random_order(random));
    let mut rows: Vec<_> =
        (0..pick(random, &[0, 4, 40])).map(|index| random_row(random, 2 * index, pin.1)).collect();
    rows.extend((0..outside_count).map(|index| random_outside_row(&mut noise, 2 * index + 1, pin.2)));
    let all = Pager::new(db.collection::<Document>(&ObjectId::new().to_hex()));
    set_images(db, &all, true).await;
    bookstore::load(all.collection(), rows).await;
    if random.u8(..5) > 0 {
        all.collection().create_index(order.index()).await.unwrap();
    }
    let pinned = all.pinned(pin.0.clone());
    let mut observed = observe_reads(&pinned, &order, random).await;
    observed.extend(observe_feed(&pinned, &pin, random, &mut noise).await);
    observed
}

#[tokio::test]
async fn nothing_that_a_pinned_pager_returns_depends_on_a_row_outside_the_pin() {
    let db = database().await;
    let (mut page_count, mut change_count) = (0, 0);
    for seed in seeds(16) {
        let (alone, crowded) = tokio::join!(
            observe(&db, seed, 0, Rng::with_seed(seed + 1_000)),
            observe(&db, seed, 200, Rng::with_seed(seed + 2_000)),
        );
        for (index, (alone, crowded)) in alone.iter().zip(&crowded).enumerate() {
            assert_eq!(alone, crowded, "seed {seed}, output {index}");
        }
        assert_eq!(alone.len(), crowded.len(), "seed {seed}");
        page_count += alone.iter().filter(|output| output.starts_with("Ok(Page { items: [Document")).count();
        change_count += alone.iter().filter(|output| output.contains("cause")).count();
    }
    assert!(seeds(16).count() == 1 || page_count > 100 && change_count > 50, "{page_count}, {change_count}");
}
