//! What a pin, a filter and a plain token keep from a client, one case at a time.

use std::assert_matches;
use std::time::Duration;

use crate::common::*;
use crate::feed_options::drain;
use crate::follow::{Row, set_images};
use crate::scan::scanned;

#[derive(Clone, Debug, PartialEq, Deserialize, Keyset)]
#[keyset(salary, _id)]
struct Employee {
    _id: i32,
    salary: i32,
}

async fn load_employees(db: &Database) -> Pager<Employee> {
    let employees = pager(db, (1..=60).map(|id| doc! { "_id": id, "tenant": "b", "salary": 100 * id })).await;
    employees.create_indexes().await.unwrap();
    employees
}

#[tokio::test]
async fn previous_reveals_nothing_of_another_tenant() {
    let db = database().await;
    let without_rows = load_employees(&db).await.secret(Secret::new([1; 32])).pinned(doc! { "tenant": "a" });
    for salary in [0, 4_900, 5_100, 9_000] {
        assert_eq!(without_rows.page().seek([salary]).await.unwrap().previous, None, "{salary}");
    }
}

#[tokio::test]
async fn a_filtered_feed_never_names_a_row_that_did_not_match() {
    let db = database().await;
    for filter in [doc! { "b": 1 }, doc! { "$expr": { "$eq": ["$b", 1] } }] {
        let rows = pager::<Row>(&db, (1..=8).map(|id| doc! { "_id": id, "a": id, "b": id % 2 })).await;
        let follow = || rows.follow().filter(filter.clone());
        let message = assert_names(follow().await, ErrorKind::Misuse, "collMod").to_string();
        assert!(message.contains("`allow_unmatched_removes()`"), "{message}");
        let before_images = drain(follow().allow_unmatched_removes()).await.1;
        raw(&rows).delete_one(doc! { "_id": 8 }).await.unwrap();

        set_images(&db, &rows, true).await;
        let saved = drain(follow()).await.1;
        raw(&rows).delete_many(doc! { "_id": { "$in": [1, 2] } }).await.unwrap();
        for id in [3, 4] {
            raw(&rows).replace_one(doc! { "_id": id }, doc! { "a": 0, "b": 2 }).await.unwrap();
        }
        let remove = |id: i32, cause| Change::remove(id, cause);
        assert_eq!(
            drain(follow().resume(saved)).await.0,
            [remove(1, Cause::Delete), remove(3, Cause::LeftFilter)]
        );

        let mut unverifiable = follow().resume(before_images.clone()).await.unwrap();
        assert_names(
            await_with_timeout(unverifiable.try_next()).await,
            ErrorKind::Expired,
            "allow_unmatched_removes",
        );
        let allowed = drain(follow().resume(before_images).allow_unmatched_removes()).await.0;
        assert_eq!(allowed[0], remove(8, Cause::Delete));
    }
    let rows = pager::<Row>(&db, column([1])).await;
    assert_names(
        rows.pinned(doc! { "b": 1 }).follow().allow_unmatched_removes().await,
        ErrorKind::Misuse,
        "collMod",
    );
    set_images(&db, &rows, true).await;
    assert_names(
        rows.follow().filter(doc! { "$where": "true" }).await,
        ErrorKind::Misuse,
        "allow_unmatched_removes",
    );
}

#[tokio::test]
async fn an_update_names_only_projected_paths_and_none_from_outside_the_pin() {
    #[derive(Debug, Deserialize, Fields)]
    #[allow(dead_code)]
    struct Shown {
        a: i32,
    }
    let db = database().await;
    let rows =
        pager::<Row>(&db, (1..=2).map(|id| doc! { "_id": id, "a": 0, "b": id, "shares": { "x": 1 } })).await;
    set_images(&db, &rows, true).await;
    let follow = || rows.pinned(doc! { "b": 1 }).follow().project::<Shown>();
    let saved = drain(follow()).await.1;
    raw(&rows)
        .update_many(doc! {}, doc! { "$set": { "a": 1, "b": 1 }, "$unset": { "shares.x": 1 } })
        .await
        .unwrap();
    assert_matches!(
        &drain(follow().resume(saved)).await.0[..],
        [Change::Upsert { cause: Cause::Update { fields }, .. }, Change::Upsert { cause: Cause::Replace, .. }]
            if fields == &["a"]
    );
}

#[tokio::test]
async fn a_part_works_only_under_its_own_pin() {
    let db = database().await;
    let all = pager::<Item>(&db, column([1, 2, 1])).await;
    let (first, second) = (all.pinned(doc! { "a": 1 }), all.pinned(doc! { "a": 2 }));
    let text = first.scan().split(1).await.unwrap()[0].to_string();
    assert_eq!(scanned(first.scan().part(text.parse().unwrap())).await, [1, 3]);
    for other in [&all, &second] {
        assert_invalid(other.scan().part(text.parse().unwrap()).rows().await, "another pin");
    }
    assert_invalid(
        first.scan().part(all.scan().split(1).await.unwrap().remove(0)).rows().await,
        "another pin",
    );

    let subpart = first.scan().part(text.parse().unwrap()).split(1).await.unwrap().remove(0);
    assert_eq!(scanned(first.scan().part(subpart)).await, [1, 3]);
}

#[tokio::test]
async fn a_stage_that_leaves_the_pin_is_refused() {
    let db = database().await;
    let items = pager::<Item>(&db, column([1, 2])).await.pinned(doc! { "a": 1 });
    let own = items.collection().name();
    let look_up = |from: &str, stages: Vec<Document>| doc! { "$lookup": { "from": from, "pipeline": stages, "as": "rows" } };
    let graph =
        doc! { "from": own, "startWith": 2, "connectFromField": "a", "connectToField": "a", "as": "rows" };
    let leaving = [
        doc! { "$unionWith": own },
        doc! { "$unionWith": { "coll": "other" } },
        look_up(own, vec![]),
        doc! { "$graphLookup": graph },
        look_up("other", vec![doc! { "$unionWith": { "coll": own } }]),
        doc! { "$facet": { "rows": [look_up("other", vec![look_up(own, vec![])])] } },
        doc! { "$collStats": { "count": {} } },
    ];
    for stage in leaving {
        assert_names(
            items.page().pipeline([stage.clone()]).await,
            ErrorKind::Misuse,
            "outside this pager's pin",
        );
        assert_names(
            items.page().then::<Document>([stage]).await,
            ErrorKind::Misuse,
            "outside this pager's pin",
        );
    }
    assert_eq!(ids(&items.page().then::<Item>([look_up("other", vec![])]).await.unwrap().items), [1]);
}

#[tokio::test]
async fn a_filter_that_could_fail_outside_the_pin_is_refused() {
    let db = database().await;
    let items = pager::<Item>(&db, column([1, 0])).await.pinned(doc! { "a": 1 });
    let quotient = doc! { "$divide": [1, "$a"] };
    let fallible = doc! { "$or": [{ "$expr": { "$gt": [&quotient, 0] } }, { "b": 1 }] };
    assert_names(items.page().filter(fallible.clone()).await, ErrorKind::Misuse, "`$divide`");
    assert_names(items.scan().filter(fallible.clone()).rows().await, ErrorKind::Misuse, "`$divide`");
    assert_names(items.page().pipeline([doc! { "$match": fallible }]).await, ErrorKind::Misuse, "`$divide`");
    assert_names(items.page().filter(doc! { "$where": "true" }).await, ErrorKind::Misuse, "`$where`");

    let infallible = doc! { "$expr": { "$and": [{ "$in": ["$a", [1, 2]] }, { "$lte": ["$a", "$_id"] }] } };
    assert_eq!(ids(&items.page().filter(infallible).await.unwrap().items), [1]);
    let computed =
        [doc! { "$set": { "quotient": quotient } }, doc! { "$match": { "quotient": { "$gt": 0 } } }];
    assert_eq!(ids(&items.page().pipeline(computed).await.unwrap().items), [1]);
}

#[tokio::test]
async fn a_plain_token_shows_no_key_that_then_removes() {
    let db = database().await;
    let employees = load_employees(&db).await;
    let hiding = [
        doc! { "$unset": "salary" },
        doc! { "$project": { "tenant": 1 } },
        doc! { "$set": { "salary": { "$round": ["$salary", -3] } } },
        doc! { "$replaceWith": { "_id": "$_id" } },
    ];
    for stage in hiding {
        assert_names(employees.page().then::<Document>([stage.clone()]).await, ErrorKind::Misuse, "`salary`");
        let sealed = employees.clone().secret(Secret::new([1; 32]));
        assert_eq!(sealed.page().then::<Document>([stage]).await.unwrap().items.len(), 20);
    }
    let keeping = [doc! { "$unset": "tenant" }, doc! { "$project": { "salary": 1 } }, doc! { "$limit": 3 }];
    assert_eq!(employees.page().then::<Employee>(keeping).await.unwrap().items.len(), 3);
}

#[tokio::test]
async fn an_older_secret_keeps_its_own_lifetime() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=3)).await;
    let [old, new] = [1, 2].map(|byte| Secret::new([byte; 32]));
    let issue =
        async |secret| items.clone().secret(secret).page().limit(1).await.unwrap().next.unwrap().to_string();
    let (old_token, new_token) = (issue(old.clone()).await, issue(new.clone()).await);
    tokio::time::sleep(Duration::from_millis(20)).await;
    let open = async |secret, token: &str| items.clone().secret(secret).page().after(token).await;

    let rotated = new.clone().or_older(old.clone().lifetime(Duration::from_millis(1)));
    assert_kind(open(rotated.clone(), &old_token).await, ErrorKind::Expired);
    assert_kind(
        open(rotated.clone().lifetime(Duration::from_hours(1)), &old_token).await,
        ErrorKind::Expired,
    );
    assert_kind(open(Secret::new([3; 32]).or_older(rotated.clone()), &old_token).await, ErrorKind::Expired);
    assert_eq!(ids(&open(rotated, &new_token).await.unwrap().items), [2, 3]);
    assert_kind(
        open(new.or_older(old).lifetime(Duration::from_millis(1)), &old_token).await,
        ErrorKind::Expired,
    );
}

#[tokio::test]
async fn collate_filter_leaves_a_pin_as_it_is() {
    let db = database().await;
    let items = pager::<Item>(&db, column(["acme", "ACME", "other"])).await;
    let pins = [(doc! { "a": { "$ne": "acme" } }, vec![2, 3]), (doc! { "a": { "$lt": "a" } }, vec![2])];
    for (pin, expected) in pins {
        let page = items.pinned(pin).page_by(Blind).collate_filter().with_total().await.unwrap();
        assert_eq!((page.total, ids(&page.items)), (Some(expected.len() as u64), expected));
    }
}
