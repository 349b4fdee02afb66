//! An order's collation orders rows, and never chooses them.

use mongodb::bson::bson;
use mongodb::options::CountOptions;

use crate::common::*;
use crate::scan::scanned;

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(prefix("tenant"), "subject", _id, collation(locale = "en", strength = 2))]
#[keyset(name = Due, prefix("tenant"), "due", _id, collation(locale = "en", strength = 2))]
struct Ticket {
    _id: i32,
}

impl Id for Ticket {
    fn id(&self) -> i32 {
        self._id
    }
}

const TENANTS: [&str; 5] = ["org_aB3", "org_Ab3", "org_a\u{1}B3", "a.*|(\\\0\n$é", "ax"];

fn ticket(id: i32, tenant: &str) -> Document {
    let subject = ["apple", "Pear", "zest"][usize::try_from(id % 3).unwrap()];
    doc! { "_id": id, "tenant": tenant, "subject": subject, "tags": [tenant, "all"], "people": [{ "name": tenant }] }
}

async fn tickets(db: &Database) -> Pager<Ticket> {
    let tickets = pager::<Ticket>(db, (1..).zip(TENANTS).map(|(id, tenant)| ticket(id, tenant))).await;
    tickets.create_indexes().await.unwrap();
    tickets
}

fn in_id_order(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort_unstable();
    ids
}

#[tokio::test]
async fn equality_matches_as_it_would_with_no_collation_at_any_depth() {
    let db = database().await;
    let tickets = tickets(&db).await;
    for text in TENANTS {
        let filters = [
            doc! { "tenant": text },
            doc! { "tenant": { "$in": [text, 5, "ax"] } },
            doc! { "tenant": { "$ne": text, "$exists": true } },
            doc! { "tenant": { "$nin": [text, null] } },
            doc! { "tenant": { "$not": { "$eq": text } } },
            doc! { "tenant": { "$eq": text, "$regex": "^", "$options": "i" } },
            doc! { "$nor": [{ "$or": [{ "tenant": text }, { "_id": 5 }] }] },
            doc! { "tags": text },
            doc! { "tags": { "$all": [text, "all"] } },
            doc! { "tags": { "$elemMatch": { "$eq": text } } },
            doc! { "people.name": text },
            doc! { "people": { "$not": { "$elemMatch": { "$or": [{ "name": text }] } } } },
            doc! { "people": { "$all": [{ "$elemMatch": { "name": { "$in": [text] } } }] } },
        ];
        for filter in filters {
            let expected = sorted(&tickets, filter.clone(), doc! { "_id": 1 }).await;
            let page = || tickets.page().filter(filter.clone()).limit(1);
            assert_eq!(in_id_order(walk_ids(page).await.concat()), expected, "{filter}");
            assert_eq!(page().with_total().await.unwrap().total, Some(expected.len() as u64), "{filter}");
            assert_eq!(
                in_id_order(scanned(tickets.scan().filter(filter.clone())).await),
                expected,
                "{filter}"
            );
            let piped = tickets.page().pipeline([doc! { "$match": &filter }]).await.unwrap();
            assert_eq!(in_id_order(ids(&piped.items)), expected, "{filter}");
        }
    }
    let opted_in = tickets.page().filter(doc! { "tenant": TENANTS[0] }).collate_filter();
    assert_eq!(ids(&opted_in.await.unwrap().items), [3, 1, 2]);
}

#[tokio::test]
async fn a_range_of_text_matches_the_same_rows_in_every_order() {
    const CHARACTERS: [char; 12] =
        ['a', 'b', 'B', ' ', '-', ']', '\\', '\0', '\n', 'é', '\u{e000}', char::MAX];
    let db = database().await;
    let random = &mut fastrand::Rng::with_seed(1);
    let random_text = |random: &mut fastrand::Rng| {
        (0..random.usize(..4)).map(|_| pick(random, &CHARACTERS)).collect::<String>()
    };
    let mut rows = vec![doc! { "_id": -1 }, doc! { "_id": -2, "subject": 5, "other": 5 }];
    for id in 0..200 {
        let [subject, first, second] = [(); 3].map(|()| random_text(random));
        rows.push(doc! { "_id": id, "tenant": 1, "subject": subject, "other": [first, second] });
    }
    let tickets = pager::<Ticket>(&db, rows).await;
    tickets.create_indexes().await.unwrap();
    for seed in seeds(40) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let range = doc! { pick(random, &["$gt", "$gte"]): random_text(random), pick(random, &["$lt", "$lte"]): random_text(random) };
        let one_end: Document = range.clone().into_iter().skip(random.usize(..2)).take(1).collect();
        let filters = [
            doc! { "tenant": 1, "subject": &one_end },
            doc! { "subject": &range },
            doc! { "other": &range },
            doc! { "other": { "$not": &range } },
            doc! { "other": { "$elemMatch": range } },
        ];
        for filter in filters {
            let expected = sorted(&tickets, filter.clone(), doc! { "_id": 1 }).await;
            let page = tickets.page().filter(filter.clone()).limit(500).await.unwrap();
            assert_eq!(in_id_order(ids(&page.items)), expected, "seed {seed}: {filter:?}");
        }
    }
    let never = tickets.page().filter(doc! { "subject": { "$not": { "$all": [], "$gte": "a" } } });
    assert_eq!(never.with_total().await.unwrap().total, Some(202));
    let above = |length: usize| {
        tickets.page().filter(doc! { "subject": { "$lt": char::MAX.to_string().repeat(length) } })
    };
    assert_eq!(above(256).await.unwrap().items.len(), 20);
    assert_invalid(above(257).await, "longer than 256 characters");
}

#[tokio::test]
async fn an_exact_equality_still_seeks_and_a_long_list_still_works() {
    let db = database().await;
    let tickets =
        pager::<Ticket>(&db, (0..6_000).map(|id| ticket(id, &format!("tenant number {}", id % 60)))).await;
    tickets.create_indexes().await.unwrap();
    let page = || tickets.page().filter(doc! { "tenant": "tenant number 7" });
    let cost = page().after(page().await.unwrap().next).explain().await.unwrap();
    assert!(cost.command.contains_key("min") && cost.keys_examined <= 22, "{cost:?}");

    index(
        &tickets,
        doc! { "tags": 1, "subject": 1, "_id": 1 },
        IndexOptions::builder().collation(blind()).build(),
    )
    .await;
    let tagged =
        tickets.page().filter(doc! { "tags": { "$all": ["tenant number 7"] } }).explain().await.unwrap();
    assert!(tagged.keys_examined <= 22, "{tagged:?}");

    let names: Vec<_> =
        (59..2_000).map(|n| format!("tenant number {n}")).chain(["TENANT NUMBER 1".into()]).collect();
    let listed = || tickets.page().filter(doc! { "tenant": { "$in": &names } }).limit(60);
    assert_eq!(try_walk(false, listed).await.unwrap().concat().len(), 100);
    assert_invalid(tickets.page().filter(doc! { "tenant": "x".repeat(9_000) }).await, "`tenant` is too long");
}

#[tokio::test]
async fn a_feed_and_a_live_page_keep_to_their_tenant() {
    let db = database().await;
    let tickets = tickets(&db).await;
    let mine = doc! { "tenant": TENANTS[0] };
    let mut feed = tickets.follow().allow_unmatched_removes().filter(mine.clone()).await.unwrap();
    let (mut page, mut updates) = tickets.page().filter(mine).live().await.unwrap();
    raw(&tickets).insert_one(ticket(6, TENANTS[1])).await.unwrap();
    raw(&tickets).update_one(doc! { "_id": 2 }, doc! { "$set": { "seen": true } }).await.unwrap();
    raw(&tickets).insert_one(ticket(7, TENANTS[0])).await.unwrap();

    let mut given = std::collections::BTreeSet::new();
    let mut has_insert = false;
    while !has_insert {
        for change in await_with_timeout(feed.try_next()).await.unwrap().unwrap().changes {
            let Change::Upsert { row, cause, .. } = change else { panic!("{change:?}") };
            has_insert |= cause == Cause::Insert;
            given.insert(row._id);
        }
    }
    assert!(given.into_iter().eq([1, 7]));
    page.apply(await_with_timeout(updates.try_next()).await.unwrap().unwrap());
    assert_eq!(ids(&page.items), [1, 7]);
}

#[tokio::test]
async fn a_join_matches_exactly() {
    let db = database().await;
    let tickets = tickets(&db).await;
    let from = tickets.collection().name();
    let same_tenant =
        doc! { "$lookup": { "from": from, "localField": "tenant", "foreignField": "tenant", "as": "same" } };
    let page = tickets
        .page()
        .filter(doc! { "subject": { "$lt": "b", "$gte": "Q" } })
        .then::<Document>([same_tenant]);
    let joined =
        page.await.unwrap().map(|row| (row.get_i32("_id").unwrap(), row.get_array("same").unwrap().len()));
    assert_eq!(joined.items, [(3, 1)]);

    index(&tickets, doc! { "subject": "text" }, IndexOptions::default()).await;
    let score = doc! { "$set": { "score": { "$meta": "textScore" } } };
    let found = tickets.page().filter(doc! { "$text": { "$search": "zest" } }).then::<Ticket>([score]);
    assert_eq!(ids(&found.await.unwrap().items), [2, 5]);
}

#[tokio::test]
async fn a_join_takes_no_other_row_with_the_same_id() {
    let db = database().await;
    db.run_command(doc! { "create": "series", "timeseries": { "timeField": "at" } }).await.unwrap();
    let rows = [("a", "mine"), ("b", "mine"), ("a", "theirs")].map(
        |(subject, tenant)| doc! { "_id": 1, "at": DateTime::now(), "subject": subject, "tenant": tenant },
    );
    let tickets = Pager::new(db.collection::<Ticket>("series"));
    bookstore::load(tickets.collection(), rows).await;
    let page = tickets.page().filter(doc! { "tenant": { "$ne": "theirs" } }).limit(1);
    assert_eq!(page.then::<Ticket>([doc! { "$unset": "at" }]).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn any_other_comparison_of_text_is_refused_by_name() {
    let db = database().await;
    let tickets = tickets(&db).await;
    let filters = [
        (doc! { "people": { "$gt": { "name": "b" } } }, "`$gt` on `people`"),
        (doc! { "people": { "$elemMatch": { "name": { "$lte": ["b"] } } } }, "`$lte` on `people.name`"),
        (doc! { "people": { "name": "ax" } }, "`$eq` on `people`"),
        (doc! { "$or": [{ "$expr": { "$eq": ["$tenant", "ax"] } }] }, "`$eq` in `$expr`"),
        (doc! { "$expr": { "$lt": ["$tenant", "$subject"] } }, "`$lt` in `$expr`"),
        (doc! { "$expr": { "$eq": ["$tenant", { "$toString": 10 }] } }, "`$eq` in `$expr`"),
        (doc! { "$expr": { "$size": { "$setUnion": ["$tags", []] } } }, "`$setUnion` in `$expr`"),
    ];
    for (filter, name) in filters {
        assert_names(tickets.page().filter(filter.clone()).await, ErrorKind::Misuse, name);
        assert_names(tickets.scan().filter(filter.clone()).rows().await, ErrorKind::Misuse, name);
        assert_names(tickets.follow().filter(filter.clone()).await, ErrorKind::Misuse, name);
        let expected = tickets.collection().count_documents(filter.clone()).collation(blind()).await.unwrap();
        assert_eq!(
            tickets.page().filter(filter).collate_filter().await.unwrap().items.len() as u64,
            expected
        );
    }
    let grouped = tickets.page().pipeline([doc! { "$group": { "_id": "$tenant" } }]);
    assert_names(grouped.await, ErrorKind::Misuse, "`$group`");
    let no_text = doc! { "$expr": { "$lt": [{ "$add": ["$_id", 1] }, "$_id"] }, "_id": { "$gt": 0 } };
    assert_eq!(tickets.page().filter(no_text).await.unwrap().items.len(), 0);
}

#[tokio::test]
async fn a_collections_own_collation_still_chooses_rows() {
    let db = database().await;
    let french = Collation::builder().locale("fr").strength(CollationStrength::Primary).build();
    for (name, collation) in [("same", blind()), ("other", french)] {
        db.create_collection(name).collation(collation).await.unwrap();
        bookstore::load(
            &db.collection::<Document>(name),
            (1..).zip(TENANTS).map(|(id, tenant)| ticket(id, tenant)),
        )
        .await;
        let filter = doc! { "tenant": TENANTS[0] };
        assert_eq!(
            ids(&Pager::new(db.collection::<Item>(name)).page().filter(filter.clone()).await.unwrap().items),
            [1, 2, 3]
        );
        let collated = Pager::new(db.collection::<Ticket>(name)).page().filter(filter).await;
        if name == "same" {
            assert_eq!(ids(&collated.unwrap().items), [3, 1, 2]);
        } else {
            assert_names(collated, ErrorKind::Misuse, "`$eq` on `tenant`");
        }
    }
}

#[tokio::test]
async fn a_symbol_under_a_collation_is_refused_by_name() {
    let db = database().await;
    let items = pager::<Item>(&db, column([Bson::Symbol("a".into()), "b".into(), true.into()])).await;
    assert_names(
        try_walk(false, || items.page_by(Blind).limit(1)).await,
        ErrorKind::UnsupportedKey,
        "`_id` 1",
    );
}

#[tokio::test]
async fn a_merge_keeps_null_and_missing_in_one_group() {
    let db = database().await;
    let rows = [doc! { "_id": 1, "tenant": "p", "due": null }, doc! { "_id": 2, "tenant": "q" }];
    let tickets = pager::<Ticket>(&db, rows).await;
    tickets.create_indexes().await.unwrap();
    for filter in
        [bson!({ "tenant": { "$in": ["p", "q"] } }), bson!({ "$or": [{ "tenant": "p" }, { "tenant": "q" }] })]
    {
        let page = || tickets.page_by(Due).filter(filter.as_document().unwrap().clone()).limit(1);
        assert_eq!(walk_ids(page).await, [[1], [2]]);
    }
}

#[tokio::test]
async fn the_plain_drivers_filter_counts_rightly_with_its_collation_and_fails_without() {
    let db = database().await;
    let items = pager::<Item>(&db, column(["b", "A", "a", "B", "C"])).await;
    let before_b = items.page_by(Blind).await.unwrap().cursor_at(2).unwrap().filter_before().unwrap();
    let count = || items.collection().count_documents(before_b.clone());
    assert_eq!(
        count().with_options(CountOptions::builder().collation(Blind::collation()).build()).await.unwrap(),
        2
    );
    assert!(count().await.unwrap_err().to_string().contains("Order::collation()"));
}
