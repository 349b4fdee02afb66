//! Orders made at run time.

use crate::common::*;

#[test]
fn a_dynamic_order_obeys_the_derives_rules() {
    let many: Document = (0..32).map(|n| (format!("k{n}"), 1.into())).chain(doc! { "_id": 1 }).collect();
    let mistakes = [
        (doc! {}, "no keys"),
        (doc! { "a": 1 }, "no tiebreaker: rows with the same `a`"),
        (doc! { "_id": 1, "a": 1 }, "`a` can never decide"),
        (doc! { "$natural": 1, "_id": 1 }, "cannot sort by \"$natural\""),
        (doc! { "a..b": 1, "_id": 1 }, "cannot sort by"),
        (doc! { "a": 2, "_id": 1 }, "direction of `a`"),
        (doc! { "a": { "$meta": "textScore" }, "_id": 1 }, "direction of `a`"),
        (many, "at most 32"),
    ];
    for (sort, cause) in mistakes {
        assert_names(DynOrder::try_from(sort), ErrorKind::Misuse, cause);
    }
    assert_names(
        DynOrder::builder(Up::sort()).prefix(["a"]).build(),
        ErrorKind::Misuse,
        "`a` is in this order twice",
    );
}

#[tokio::test]
async fn it_shares_its_index_and_its_tokens_with_the_derived_order_of_the_same_keys() {
    let order = DynOrder::builder(doc! { "a": 1.0 }).collation(blind()).unique().build().unwrap();
    assert_eq!(order.index().options.unwrap().name, UniqueBlind::index().options.unwrap().name);

    let db = database().await;
    let items = pager::<Item>(&db, column(["b", "A", "C"])).await;
    let first = items.page_by(order.clone()).limit(1).await.unwrap().next.unwrap().to_string();
    let second = items.page_by(UniqueBlind).limit(1).after(&first).await.unwrap();
    let third = items.page_by(order).after(second.next.unwrap().to_string()).await.unwrap();
    assert_eq!((ids(&second.items), ids(&third.items)), (vec![1], vec![3]));
    assert_invalid(
        items.page_by(DynOrder::try_from(Up::sort()).unwrap()).after(first).await,
        "another order",
    );
}

#[tokio::test]
async fn it_pages_scans_and_follows_a_row_type_with_no_derive() {
    let db = database().await;
    let rows = Pager::new(raw(&pager::<Item>(&db, column([3, 1, 2])).await));
    let (order, other) = (DynOrder::try_from(Up::sort()).unwrap(), DynOrder::try_from(Down::sort()).unwrap());
    let pages = walk(|| rows.page_by(order.clone()).limit(2)).await;
    assert!(pages.concat().iter().map(|row| row.get_i32("a").unwrap()).eq(1..=3));

    let part: Part<DynOrder> =
        rows.scan_by(order.clone()).split(1).await.unwrap()[0].to_string().parse().unwrap();
    let scanned = rows.scan_by(order.clone()).part(part.clone()).rows().await.unwrap();
    assert_eq!(scanned.try_collect::<Vec<_>>().await.unwrap(), pages.concat());
    assert_invalid(rows.scan_by(other.clone()).part(part).rows().await, "another order");

    let batch = rows.follow_by(order).await.unwrap().try_next().await.unwrap().unwrap();
    assert_eq!(batch.changes.len(), 3);
    let saved: Checkpoint<DynOrder> = batch.checkpoint.to_string().parse().unwrap();
    assert_invalid(rows.follow_by(other).resume(saved).await, "another order");
}
