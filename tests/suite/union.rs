//! Several collections as one.

use crate::common::*;
use crate::tickets::{self, Ticket, TicketColumns};

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset("a", _id)]
#[keyset(name = Folded, desc("a"), _id, collation(locale = "en", strength = 2))]
struct Event {
    _id: i32,
    /// The index of its collection.
    from: i32,
}

/// A pager over a collection for each of `parts`.
async fn union_of(db: &Database, parts: Vec<Vec<Document>>) -> (Pager<Event>, Vec<Collection<Document>>) {
    let mut collections = Vec::new();
    for (rows, from) in parts.into_iter().zip(0..) {
        let marked = rows.into_iter().map(|row| row.into_iter().chain(doc! { "from": from }).collect());
        collections.push(raw(&pager::<Event>(db, marked).await));
    }
    let first = Pager::new(collections[0].clone_with_type());
    (collections[1..].iter().fold(first, |all, other| all.union(other.clone_with_type())), collections)
}

/// One sorted read of all the collections.
async fn sorted_union<O: Order>(collections: &[Collection<Document>], filter: &Document) -> Vec<Event> {
    let mut stages: Vec<_> =
        collections[1..].iter().map(|other| doc! { "$unionWith": other.name() }).collect();
    let sort: Document = O::sort().into_iter().chain(doc! { "from": 1 }).collect();
    stages.extend([doc! { "$match": filter }, doc! { "$sort": sort }]);
    let options = mongodb::options::AggregateOptions::builder().collation(O::collation()).build();
    collections[0]
        .aggregate(stages)
        .with_options(options)
        .with_type()
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap()
}

async fn check_every_way<O: Order + OrderOf<Event>>(
    all: &Pager<Event>,
    collections: &[Collection<Document>],
    random: &mut fastrand::Rng,
) {
    let (filter, limit) = (pick(random, &[doc! {}, doc! { "_id": { "$ne": 2 } }]), random.usize(1..5));
    let expected = sorted_union::<O>(collections, &filter).await;
    let query = || all.page_by(O::default()).filter(filter.clone()).limit(limit);
    assert_eq!(walk(query).await.concat(), expected);
    let mut reversed = walk(|| query().reversed()).await.concat();
    reversed.reverse();
    assert_eq!(reversed, expected);

    let whole = query().limit(100).with_total().await.unwrap();
    assert_eq!(whole.total, Some(expected.len() as u64));
    let from = |at: usize| expected.iter().skip(at).take(limit).cloned().collect::<Vec<_>>();
    for at in 0..expected.len() {
        let token = whole.cursor_at(at).unwrap().to_string();
        let page = query().starting_at(&token).with_offset().await.unwrap();
        assert_eq!((&page.items, page.offset), (&from(at), Some(at as u64)));
        if page.previous.is_some() {
            assert_eq!(query().limit(100).cursor(page.previous).await.unwrap().items, expected[..at]);
        }
        assert_eq!(query().after(&token).skip_pages(1).await.unwrap().items, from(at + 1 + limit));
        assert!(query().around(&token).await.unwrap().items.contains(&expected[at]));
    }

    let scan = || all.scan_by(O::default()).filter(filter.clone()).batch_size(2);
    let (mut rows, mut saved) = (Vec::new(), String::new());
    while let Some(batch) = scan().after(&saved).batches().await.unwrap().try_next().await.unwrap() {
        rows.extend(batch.items);
        saved = batch.cursor.to_string();
    }
    assert_eq!(rows, expected);
    rows.clear();
    for part in scan().split(3).await.unwrap() {
        rows.extend(scan().part(part).rows().await.unwrap().try_collect::<Vec<_>>().await.unwrap());
    }
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn a_union_equals_one_sorted_read_whatever_keys_its_collections_share() {
    let db = database().await;
    let values = [Bson::Null, 1.into(), 1.0.into(), 2.into(), "a".into(), "A".into(), "b".into(), "é".into()];
    for seed in seeds(8) {
        println!("seed {seed}");
        let random = &mut fastrand::Rng::with_seed(seed);
        let shared: Vec<_> = (0..6).map(|_| pick(random, &values)).collect();
        let mut parts = vec![Vec::new(); random.usize(2..=3)];
        for (part, id) in (0..parts.len()).flat_map(|part| (0..6_u8).map(move |id| (part, id))) {
            let value =
                if random.u8(..4) > 0 { shared[usize::from(id)].clone() } else { pick(random, &values) };
            parts[part].extend((random.u8(..4) > 0).then(|| doc! { "_id": i32::from(id), "a": value }));
        }
        let (all, collections) = union_of(&db, parts).await;
        if random.bool() {
            all.create_indexes().await.unwrap();
        }
        check_every_way::<EventOrder>(&all, &collections, random).await;
        check_every_way::<Folded>(&all, &collections, random).await;
    }
}

#[tokio::test]
async fn a_page_of_a_union_reads_one_page_of_keys_in_each_collection() {
    let recorder = CommandRecorder::new().await;
    let rows = |parity| (0..3_000).map(|n| doc! { "_id": 2 * n + parity, "a": n / 100 }).collect();
    let (all, collections) = union_of(&recorder.db, vec![rows(0), rows(1)]).await;
    all.create_indexes().await.unwrap();
    let deep = all.page().skip_pages(200).await.unwrap();
    assert_eq!(deep.items[0], Event { _id: 4_000, from: 0 });
    for query in [all.page().after(&deep.next), all.page().before(&deep.previous), all.page().last()] {
        let cost = query.explain().await.unwrap();
        let read: Vec<_> = cost.commands.iter().map(|command| command.get_str("find").unwrap()).collect();
        assert_eq!(read, [collections[0].name(), collections[1].name()]);
        assert!(cost.keys_examined <= 2 * 23 && !cost.sorted_in_memory, "{cost:?}");
    }
    let sizes = all
        .scan()
        .split(4)
        .await
        .unwrap()
        .into_iter()
        .map(async |part| all.scan().part(part).rows().await.unwrap().count().await);
    assert!(futures_util::future::join_all(sizes).await.iter().all(|rows| (1_100..1_900).contains(rows)));
}

#[tokio::test]
async fn a_cursor_stays_right_while_its_row_moves_to_the_archive() {
    let db = database().await;
    let (all, collections) = union_of(&db, vec![column(1..=4), Vec::new()]).await;
    let first = all.page().limit(2).await.unwrap();
    let rest = async || {
        let page = all.page().after(&first.next).await.unwrap();
        assert!(page.previous.is_some());
        page.items.iter().map(|event| event._id).collect::<Vec<_>>()
    };
    collections[1].insert_one(doc! { "_id": 2, "a": 2, "from": 1 }).await.unwrap();
    assert_eq!(rest().await, [3, 4]);
    collections[0].delete_one(doc! { "_id": 2 }).await.unwrap();
    assert_eq!(rest().await, [3, 4]);
    assert_eq!(all.page().around_id(2).limit(1).await.unwrap().items, [Event { _id: 2, from: 1 }]);
}

#[tokio::test]
async fn a_union_takes_ranks_columns_parents_joins_and_snapshots() {
    let db = database().await;
    let (recent, rows) = tickets::unindexed(&db, 200).await;
    let (archive, old) = (db.collection::<Ticket>("archive"), doc! { "_id": { "$mod": [3, 1] } });
    raw(&recent).aggregate([doc! { "$match": &old }, doc! { "$out": "archive" }]).await.unwrap();
    raw(&recent).delete_many(old).await.unwrap();
    let all = recent.union(archive.clone());
    all.create_indexes().await.unwrap();
    for text in ["due", "-priority,price", "subject,-due"] {
        let query = || all.page_by(text.parse::<TicketColumns>().unwrap()).limit(30);
        let expected = tickets::by_columns(&rows, text);
        assert_eq!(walk_ids(query).await.concat(), expected);
        assert_eq!(ids(&query().per("tenant", [1]).await.unwrap()[0].items), expected[..30]);
        for stage in [doc! { "$set": { "n": 1 } }, doc! { "$limit": 30 }] {
            assert_eq!(walk_ids(|| query().then::<Ticket>([stage.clone()])).await.concat(), expected);
        }
    }
    let all = all.secret(Secret::new([1; 32]));
    let counted = all.page().snapshot().then::<Document>([doc! { "$count": "n" }]).await.unwrap();
    assert_eq!(counted.items, [doc! { "n": 20 }]);
    archive.delete_many(doc! {}).await.unwrap();
    assert_eq!(all.page().after(counted.next).limit(500).await.unwrap().items.len(), rows.len() - 20);
}

#[tokio::test]
async fn the_parts_of_a_union_notice_a_collection_that_goes_but_not_one_that_never_was() {
    let db = database().await;
    let (all, collections) = union_of(&db, vec![column(["a", "b"]), column(["c", "d"]), Vec::new()]).await;
    let mut parts = all.scan().split(2).await.unwrap();
    parts.extend(all.scan().split(1).await.unwrap());
    let scan = |part: &Part<EventOrder>| all.scan().part(part.to_string().parse().unwrap()).rows();
    assert_eq!(scan(&parts[2]).await.unwrap().count().await, 4);
    collections[1].drop().await.unwrap();
    for part in &parts {
        assert_kind(scan(part).await, ErrorKind::CollectionGone);
    }
}

#[tokio::test]
async fn the_parts_of_a_union_start_at_a_cursor_that_ties_with_another_collection() {
    let db = database().await;
    let (all, _) = union_of(&db, vec![column(["a", "b", "c"]), column(["a", "b", "d"])]).await;
    let page = all.page().await.unwrap();
    for (at, (_, cursor)) in page.edges().enumerate() {
        let mut rows = Vec::new();
        for part in all.scan().after(cursor).split(2).await.unwrap() {
            let part = all.scan().part(part.to_string().parse().unwrap()).rows().await.unwrap();
            rows.extend(part.try_collect::<Vec<_>>().await.unwrap());
        }
        assert_eq!(rows, page.items[at + 1..]);
    }
}

#[tokio::test]
async fn what_a_union_cannot_do_is_refused_by_name() {
    let db = database().await;
    let (all, collections) = union_of(&db, vec![column(["a"]), column(["B"])]).await;
    assert_names(all.follow().await, ErrorKind::Misuse, "union");
    assert_names(all.page().live().await, ErrorKind::Misuse, "union");
    assert_names(
        all.page().pipeline([doc! { "$group": { "_id": "$a" } }]).await,
        ErrorKind::Misuse,
        "`$group`",
    );
    let many = (0..40).fold(all.clone(), |all, _| all.union(db.collection("none")));
    assert_names(many.page().await, ErrorKind::Misuse, "at most 32");

    db.create_collection("blind")
        .view_on(collections[1].name().to_owned())
        .pipeline(vec![])
        .collation(blind())
        .await
        .unwrap();
    assert_names(all.clone().union(db.collection("blind")).page().await, ErrorKind::Misuse, "blind");
    collections[1].insert_one(doc! { "_id": 2, "a": ["x"], "from": 1 }).await.unwrap();
    assert_kind(all.page().await, ErrorKind::UnsupportedKey);
}

#[tokio::test]
async fn under_a_collation_only_rows_that_really_tie_name_their_collection() {
    let db = database().await;
    let (recent, archive) =
        (pager::<Item>(&db, column(["a", "b", "c"])).await, db.collection::<Document>("old"));
    bookstore::load(&archive, [doc! { "_id": 8, "a": "A" }, doc! { "_id": 9, "a": "z" }]).await;
    let all = recent.clone().union(archive.clone_with_type());
    let query = || all.page_by(UniqueBlind).limit(1);
    assert_eq!(walk_ids(query).await.concat(), [1, 8, 2, 3, 9]);
    assert_eq!(ids(&query().around_id(8).await.unwrap().items), [8]);

    let second = query().limit(2).after(query().await.unwrap().next).await.unwrap();
    archive.insert_one(doc! { "_id": 2, "a": "b" }).await.unwrap();
    raw(&recent).delete_one(doc! { "_id": 2 }).await.unwrap();
    assert_eq!(ids(&query().after(second.next).await.unwrap().items), [3]);
}

#[tokio::test]
async fn a_union_joins_large_pages_and_rows_that_share_an_id() {
    let db = database().await;
    let rows = |first| {
        (1..=3).map(|id| doc! { "_id": id, "a": first + 2 * id, "text": "x".repeat(3 << 20) }).collect()
    };
    let (all, _) = union_of(&db, vec![rows(0), rows(1)]).await;
    for (limit, stage) in [(6, doc! { "$unwind": "$a" }), (2, doc! { "$limit": 2 })] {
        let plain = all.page().limit(limit).await.unwrap();
        let joined = all.page().limit(limit).then::<Event>([stage]).await.unwrap();
        assert!(joined.edges().eq(plain.edges()));
    }
}

#[tokio::test]
async fn a_new_collection_of_a_union_gets_the_collation_of_the_others() {
    let db = database().await;
    db.create_collection("recent").collation(blind()).await.unwrap();
    let all = Pager::<Event>::new(db.collection("recent")).union(db.collection("archive"));
    all.create_indexes().await.unwrap();
    all.check_indexes().await.unwrap();

    let plain = Pager::<Event>::new(db.collection("plain"));
    plain.create_indexes().await.unwrap();
    assert_names(
        all.union(plain.collection().clone()).check_indexes().await,
        ErrorKind::Misuse,
        "compare text",
    );
}
