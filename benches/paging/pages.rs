//! One page at a random depth, in each way that a page can be asked for.

use std::time::Duration;

use futures_util::TryStreamExt;
use keyset_core::{Cursor, Keyset, Order, OrderOf, PageQuery, Pager};
use mongodb::bson::{Document, doc};
use mongodb::options::{AggregateOptions, FindOptions, Hint};
use mongodb::{Collection, IndexModel};
use serde::de::DeserializeOwned;

use crate::by_hand::{self, FORMS};
use crate::data::{
    self, ByScore, BySlug, ByTitle, ByUuid, Disukai, Enam, Fresh, Joined, Kartu, KategoriPerToko, Penjualan,
    PenjualanOrder, PerToko, Shape, Terbaru,
};
use crate::measure::{Report, contender, fastest, race_with_pauses};

/// The most rows that a capped total counts.
const CAP: u32 = 1_000;

/// The pages that a lookahead looks for.
const AHEAD: u32 = 5;

#[derive(Clone, Default)]
struct Workload {
    filter: Document,
    limit: usize,
    backward: bool,
    skip_pages: usize,
    extra: Extra,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Extra {
    #[default]
    None,
    /// Only fields that the index holds.
    Covered,
    Join,
    /// A join whose stages could drop rows.
    UnwoundJoin,
    Pipeline,
    Total,
    CappedTotal,
    Lookahead,
    Snapshot,
    Session,
    NewPager,
    /// Each contender waits before its turn.
    Idle,
}

impl Extra {
    fn stages(self) -> Vec<Document> {
        let look_up =
            doc! { "$lookup": { "from": "toko", "localField": "toko", "foreignField": "_id", "as": "toko" } };
        match self {
            Self::Join => vec![look_up],
            Self::UnwoundJoin => vec![look_up, doc! { "$unwind": "$toko" }],
            _ => vec![doc! { "$set": { "harga_total": { "$multiply": ["$harga_total", 2] } } }],
        }
    }
}

fn of(limit: usize) -> Workload {
    Workload { limit, ..Workload::default() }
}

fn matching(filter: Document) -> Workload {
    Workload { filter, ..of(20) }
}

pub async fn sizes(sales: &Pager<Penjualan>, report: &mut Report) {
    for limit in [4, 20, 100, 1_000] {
        run(sales, PenjualanOrder, &format!("page of {limit}"), of(limit), report).await;
    }
    run(sales, PenjualanOrder, "covered page of 100", Workload { extra: Extra::Covered, ..of(100) }, report)
        .await;
}

pub async fn all(sales: &Pager<Penjualan>, report: &mut Report) {
    let rows = i32::try_from(sales.collection().estimated_document_count().await.unwrap()).unwrap();
    let time = |id| data::row(id, rows, Shape::Small).remove("waktu").unwrap();
    let among = |shops: i32| matching(doc! { "toko": { "$in": (0..shops).collect::<Vec<_>>() } });
    let dates = matching(doc! { "waktu": { "$gte": time(rows / 4), "$lt": time(rows / 2) } });
    let (tenant, online) = (matching(doc! { "toko": 7 }), matching(doc! { "channel": "online" }));
    sizes(sales, report).await;
    run(sales, PenjualanOrder, "backward", Workload { backward: true, ..of(20) }, report).await;
    run(sales, Disukai, "skewed keys", of(20), report).await;
    run(sales, Enam, "six keys", of(20), report).await;
    run(sales, PerToko, "tenant, rival indexes", tenant.clone(), report).await;
    run(sales, PenjualanOrder, "residual filter, rival index", online.clone(), report).await;
    let large_page = Workload { limit: 1_000, ..online.clone() };
    run(sales, PenjualanOrder, "residual filter, page of 1000", large_page, report).await;
    run(sales, PenjualanOrder, "residual filter, backward", Workload { backward: true, ..online }, report)
        .await;
    run(sales, Terbaru, "date range", dates, report).await;
    run(sales, PerToko, "`$in` of 5", among(5), report).await;
    run(sales, PerToko, "`$in` of 5, backward", Workload { backward: true, ..among(5) }, report).await;
    run(sales, PerToko, "`$in` of 250", among(250), report).await;
    run(sales, KategoriPerToko, "`$in` of 5, tied keys", among(5), report).await;
    run(sales, KategoriPerToko, "`$in` of 250, tied keys", among(250), report).await;
    let jump = Workload { skip_pages: 10, ..of(20) };
    run(sales, PenjualanOrder, "jump of 10 pages", jump.clone(), report).await;
    run(sales, PenjualanOrder, "jump of 10 pages, backward", Workload { backward: true, ..jump }, report)
        .await;
    run(sales, PerToko, "a tenant's total", Workload { extra: Extra::Total, ..tenant }, report).await;
    let extras = [
        ("total up to 1,000", Extra::CappedTotal),
        ("lookahead of 5", Extra::Lookahead),
        ("join", Extra::Join),
        ("join with `$unwind`", Extra::UnwoundJoin),
        ("pipeline", Extra::Pipeline),
        ("snapshot", Extra::Snapshot),
        ("in a session", Extra::Session),
        ("idle pager", Extra::Idle),
        ("new pager", Extra::NewPager),
    ];
    for (name, extra) in extras {
        run(sales, PenjualanOrder, name, Workload { extra, ..of(20) }, report).await;
    }
}

/// Replaces the generated indexes by ones with the same keys and the server's default names.
pub async fn equivalent_indexes(sales: &Pager<Penjualan>, report: &mut Report) {
    let collection = sales.collection();
    for IndexModel { keys, options, .. } in
        [PenjualanOrder::index(), Terbaru::index(), PerToko::index(), KategoriPerToko::index()]
    {
        collection.drop_index(options.unwrap().name.unwrap()).await.unwrap();
        collection.create_index(IndexModel::builder().keys(keys).build()).await.unwrap();
    }
    let sales = &Pager::new(collection.clone());
    let five_shops = matching(doc! { "toko": { "$in": [0, 1, 2, 3, 4] } });
    run(sales, PenjualanOrder, "page of 20", of(20), report).await;
    run(sales, PenjualanOrder, "backward", Workload { backward: true, ..of(20) }, report).await;
    run(sales, Terbaru, "by date", of(20), report).await;
    run(sales, Terbaru, "by date, backward", Workload { backward: true, ..of(20) }, report).await;
    run(sales, PerToko, "tenant, rival indexes", matching(doc! { "toko": 7 }), report).await;
    run(sales, PerToko, "`$in` of 5", five_shops.clone(), report).await;
    run(sales, KategoriPerToko, "`$in` of 5, tied keys", five_shops, report).await;
}

pub async fn fresh(sales: &Pager<Penjualan>, report: &mut Report) {
    let rows = Pager::new(sales.collection().clone_with_type::<Fresh>());
    for (backward, suffix) in [(false, ""), (true, ", backward")] {
        let workload = || Workload { backward, ..of(50) };
        run(&rows, ByScore, &format!("double, then ObjectId{suffix}"), workload(), report).await;
        run(&rows, ByUuid, &format!("unique UUID{suffix}"), workload(), report).await;
        run(&rows, BySlug, &format!("unique nested text, descending{suffix}"), workload(), report).await;
        run(&rows, ByTitle, &format!("collated text{suffix}"), workload(), report).await;
    }
}

pub trait Sale: Keyset + DeserializeOwned + Send + Sync + 'static {
    fn id(&self) -> i32;
}

impl Sale for Penjualan {
    fn id(&self) -> i32 {
        self._id
    }
}

impl Sale for Fresh {
    fn id(&self) -> i32 {
        self._id
    }
}

/// One place in the order, as each contender names it.
pub struct Place<O> {
    pub cursor: Cursor<O>,
    pub key: Document,
}

/// About 200 evenly spaced places with `margin` rows on each side, shuffled.
pub async fn places<T: Sale, O: Order + OrderOf<T>>(
    sales: &Pager<T>,
    order: O,
    filter: &Document,
    margin: usize,
) -> Vec<Place<O>> {
    let total = sales.collection().count_documents(filter.clone()).await.unwrap() as usize;
    let margin = margin.min(total / 3);
    let step = (total / 200).max(1);
    let raw = sales.collection().clone_with_type::<Document>();
    let (mut places, mut cursor) = (Vec::new(), None);
    for depth in (step - 1..total - margin).step_by(step) {
        let page = sales
            .page_by(order)
            .filter(filter.clone())
            .after(cursor)
            .limit(1)
            .skip_pages(step - 1)
            .await
            .unwrap();
        cursor = page.cursor_at(0);
        let row = raw.find_one(doc! { "_id": page.items[0].id() }).await.unwrap().unwrap();
        if depth >= margin {
            places.push(Place { cursor: cursor.clone().unwrap(), key: by_hand::key(&O::sort(), &row) });
        }
    }
    fastrand::Rng::with_seed(1).shuffle(&mut places);
    places
}

async fn run<T: Sale, O: Order + OrderOf<T>>(
    sales: &Pager<T>,
    order: O,
    name: &str,
    workload: Workload,
    report: &mut Report,
) {
    let Workload { ref filter, limit, backward, skip_pages, extra } = workload;
    let (workload, collection) = (&workload, sales.collection());
    let places = &places(sales, order, filter, limit * (skip_pages + 1) + 1).await;
    let sort = &if backward { by_hand::flipped(&O::sort()) } else { O::sort() };
    let indexes: Vec<_> = collection.list_indexes().await.unwrap().try_collect().await.unwrap();
    let index = indexes.into_iter().find(|index| index.keys.iter().eq(&O::index().keys)).unwrap();
    let (index, collation) = (&Hint::Name(index.options.unwrap().name.unwrap()), &O::collation());
    let shown = move |mut ids: Vec<i32>| {
        if backward {
            ids.reverse();
        }
        ids
    };

    let ours = contender(async |case| {
        let new = (extra == Extra::NewPager).then(|| Pager::new(collection.clone()));
        let query = new
            .as_ref()
            .unwrap_or(sales)
            .page_by(order)
            .filter(filter.clone())
            .limit(limit)
            .skip_pages(skip_pages);
        let cursor = &places[case].cursor;
        let query = if backward { query.before(cursor) } else { query.after(cursor) };
        if extra == Extra::Session {
            let mut session = collection.client().start_session().await.unwrap();
            return ids(&query.session(&mut session).await.unwrap().items);
        }
        with_keyset(query, extra).await
    });
    let forms = FORMS.map(|form| {
        let read = contender(move |case| async move {
            let (filter, mut options) = form.query(filter, sort, &places[case].key, index);
            options.collation.clone_from(collation);
            options.skip = (skip_pages > 0).then_some((limit * skip_pages) as u64);
            shown(with_driver(collection, filter, options, workload).await)
        });
        (form.name, read)
    });
    let (form, expert) = fastest(forms.into(), places.len()).await;
    // A bare seek: it knows its index, takes the cursor's row for granted, and gives no cursors.
    let floor = contender(async |case| {
        let skip = limit * skip_pages + usize::from(!backward);
        let options =
            FindOptions::builder().sort(sort.clone()).collation(collation.clone()).hint(index.clone());
        let mut options = options.skip((skip > 0).then_some(skip as u64)).build();
        *(if backward { &mut options.max } else { &mut options.min }) = Some(places[case].key.clone());
        shown(ids(&by_hand::read(collection, Document::new(), options, limit).await))
    });

    let contenders = &[&ours, &expert, &floor][..2 + usize::from(extra == Extra::None && filter.is_empty())];
    let pause = (extra == Extra::Idle).then_some(Duration::from_millis(5));
    let timings = race_with_pauses(contenders, places.len(), 30, 2.0, pause).await;
    report.row(name, timings[0], (form, timings[1]), timings.get(2).copied());
}

pub fn ids(rows: &[impl Sale]) -> Vec<i32> {
    rows.iter().map(Sale::id).collect()
}

/// The ids of the page, and then any count.
async fn with_keyset<T: Sale, O: Order>(query: PageQuery<'static, T, O>, extra: Extra) -> Vec<i32> {
    let query = match extra {
        Extra::Covered => {
            return query.project::<Kartu>().await.unwrap().iter().map(|card| card._id).collect();
        }
        Extra::Join | Extra::UnwoundJoin => {
            return query.then::<Joined>(extra.stages()).await.unwrap().iter().map(|row| row._id).collect();
        }
        Extra::Pipeline => query.pipeline(extra.stages()),
        Extra::Total => query.with_total(),
        Extra::CappedTotal => query.with_total_up_to(CAP),
        Extra::Lookahead => query.lookahead(AHEAD),
        Extra::Snapshot => query.snapshot(),
        Extra::None | Extra::Session | Extra::NewPager | Extra::Idle => query,
    };
    let page = query.await.unwrap();
    let count = page.total.or(page.pages_ahead.map(|pages| (pages == AHEAD).into()));
    page.iter().map(Sale::id).chain(count.map(|count| i32::try_from(count).unwrap())).collect()
}

/// The same by hand. A count goes beside the page.
async fn with_driver<T: Sale>(
    collection: &Collection<T>,
    filter: Document,
    mut options: FindOptions,
    workload: &Workload,
) -> Vec<i32> {
    let Workload { limit, extra, .. } = *workload;
    let page = async |filter, options| ids(&by_hand::page(collection, filter, options, limit).await);
    let aggregation = |filter: Document,
                       options: FindOptions,
                       before: Vec<Document>,
                       after: Vec<Document>| {
        let cut =
            [doc! { "$match": filter }, doc! { "$sort": options.sort }, doc! { "$limit": limit as u32 + 1 }];
        let options = AggregateOptions::builder().hint(options.hint).build();
        collection.aggregate(before.into_iter().chain(cut).chain(after)).with_options(options)
    };
    let (mut rows, count) = match extra {
        Extra::None | Extra::NewPager | Extra::Idle => return page(filter, options).await,
        Extra::Covered => {
            options.projection = Some(doc! { "kategori": 1, "judul_buku": 1 });
            let cards = by_hand::page(&collection.clone_with_type::<Kartu>(), filter, options, limit).await;
            return cards.iter().map(|card| card._id).collect();
        }
        Extra::Join | Extra::UnwoundJoin => {
            let rows =
                aggregation(filter, options, Vec::new(), extra.stages()).with_type::<Joined>().await.unwrap();
            return rows
                .try_collect::<Vec<_>>()
                .await
                .unwrap()
                .iter()
                .take(limit)
                .map(|row| row._id)
                .collect();
        }
        Extra::Pipeline => {
            let rows =
                aggregation(filter, options, extra.stages(), Vec::new()).with_type::<T>().await.unwrap();
            return ids(&rows.try_collect::<Vec<_>>().await.unwrap()[..limit]);
        }
        Extra::Snapshot | Extra::Session => {
            let mut session =
                collection.client().start_session().snapshot(extra == Extra::Snapshot).await.unwrap();
            let find = collection.find(filter).with_options(options).limit(i64::try_from(limit).unwrap() + 1);
            let mut rows = find.session(&mut session).await.unwrap();
            return ids(&rows.stream(&mut session).try_collect::<Vec<_>>().await.unwrap()[..limit]);
        }
        Extra::Total => {
            let count = collection.count_documents(workload.filter.clone());
            tokio::join!(page(filter, options), async { count.await.unwrap() })
        }
        Extra::CappedTotal => {
            let count = collection
                .count_documents(doc! {})
                .hint(Hint::Keys(doc! { "_id": 1 }))
                .limit(u64::from(CAP) + 1);
            tokio::join!(page(filter, options), async { count.await.unwrap().min(CAP.into()) })
        }
        Extra::Lookahead => {
            let mut furthest = options.clone();
            (furthest.skip, furthest.projection) =
                (Some(u64::from(AHEAD) * limit as u64), Some(doc! { "_id": 1 }));
            let keys = collection.clone_with_type::<Document>();
            let found = by_hand::read(&keys, filter.clone(), furthest, 1);
            tokio::join!(page(filter, options), async { found.await.len() as u64 })
        }
    };
    rows.push(i32::try_from(count).unwrap());
    rows
}
