//! What must not get out: stored values in errors, rows of the past, and memory.

use mongodb::bson::{RawDocumentBuf, bson, rawdoc};

use crate::common::*;
use crate::tokens::{contents, forge};

const PRIVATE: &str = "4111-1111";

/// All that a program might log of an error.
fn everything(error: &Error) -> String {
    format!("{error} {error:?} {:?}", std::error::Error::source(error).map(ToString::to_string))
}

#[tokio::test]
async fn a_row_that_does_not_decode_is_named_by_its_id_its_path_and_its_type() {
    #[derive(Debug, Deserialize)]
    enum Status {
        Paid,
    }
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "decoding them is the test")]
    struct Payment {
        amount: Option<u8>,
        status: Option<Status>,
        host: Option<std::net::IpAddr>,
        token: Option<uuid::Uuid>,
        parts: Option<Vec<Item>>,
    }
    let db = database().await;
    let cases = [
        (
            doc! { "amount": PRIVATE },
            "field `amount` holds a value of type String that does not fit (expected u8)",
        ),
        (doc! { "amount": 4111 }, "field `amount` holds a value of type Int32"),
        (doc! { "status": PRIVATE }, "field `status` holds a value of type String"),
        (doc! { "host": PRIVATE }, "field `host`"),
        (doc! { "token": PRIVATE }, "field `token`"),
        (
            doc! { "parts": [{ "_id": 1 }, { "_id": format!(", expected {PRIVATE}") }] },
            "field `parts[1]._id`",
        ),
        (doc! { "parts": [{ "other": PRIVATE }] }, "field `parts[0]` lacks the field `_id`"),
    ];
    for (mut row, cause) in cases {
        row.insert("_id", 7);
        let payments = Pager::new(pager::<Item>(&db, [row]).await.collection().clone_with_type::<Payment>());
        let page = payments.page_by(DynOrder::try_from(Item::sort()).unwrap()).await;
        let error = assert_names(page, ErrorKind::Decode, cause);
        assert!(error.to_string().contains("`_id` 7") && !everything(&error).contains("4111"), "{error}");

        let (_guard, logs) = capture_logs();
        assert_eq!(axum::response::IntoResponse::into_response(error).status(), 500);
        assert!(logs().contains("`_id` 7") && !logs().contains("4111"), "{}", logs());
    }
}

#[tokio::test]
async fn the_servers_errors_quote_no_stored_value() {
    let db = database().await;
    let items = pager::<Item>(&db, column([PRIVATE, PRIVATE, "1"])).await;
    let as_number = bson!({ "$toInt": "$a" });
    let cursor = items.page_by(Up).limit(2).await.unwrap().next;
    let errors = [
        items.page().filter(doc! { "$expr": &as_number }).await.err(),
        items.page().pipeline([doc! { "$set": { "b": &as_number } }]).await.err(),
        items.page_by(Up).after(cursor).hint(Hint::Name("absent".into())).await.err(),
        items.create_indexes().await.err(),
    ];
    for error in errors.map(Option::unwrap) {
        assert!(error.kind() == ErrorKind::Driver && !everything(&error).contains(PRIVATE), "{error:?}");
        assert!(error.to_string().contains("Error code"), "{error}");
    }
    // A mistake in the command itself is still named.
    assert_names(items.page().hint(Hint::Name("absent".into())).await, ErrorKind::Driver, "hint");
    assert_names(
        items.page().pipeline([doc! { "$set": { "b": { "$foo": 1 } } }]).await,
        ErrorKind::Driver,
        "$foo",
    );
    let error = assert_kind(items.page_by(Unique).limit(2).await, ErrorKind::Tie);
    assert!(!everything(&error).contains(PRIVATE));
}

#[tokio::test]
async fn invalid_text_in_a_key_names_the_row_and_the_field() {
    let db = database().await;
    let mut bytes = rawdoc! { "_id": 7, "a": "é" }.into_bytes();
    let at = bytes.len() - 3;
    bytes[at] = b'!';
    db.collection::<RawDocumentBuf>("rows")
        .insert_one(RawDocumentBuf::from_bytes(bytes).unwrap())
        .await
        .unwrap();
    let page = Pager::new(db.collection::<Item>("rows")).page_by(Up).await;
    assert_names(page, ErrorKind::UnsupportedKey, "the key `a` of the row with `_id` 7 is not valid UTF-8");
}

#[tokio::test]
async fn a_client_cannot_choose_a_snapshots_moment() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=4)).await;
    let next = items.page().snapshot().limit(2).await.unwrap().next.unwrap();
    raw(&items).delete_one(doc! { "_id": 3 }).await.unwrap();
    assert_eq!(ids(&items.page().after(&next).await.unwrap().items), [3, 4]);
    for query in [items.page(), items.page().snapshot()] {
        assert_invalid(query.after(next.to_string()).await, "only if the pager has a secret");
    }

    let sealed = items.clone().secret(Secret::new([1; 32]));
    let token = sealed.page().snapshot().limit(1).await.unwrap().next.unwrap().to_string();
    let mut session = db.client().start_session().await.unwrap();
    assert_invalid(sealed.page().after(&token).session(&mut session).await, "reads the present");
    assert_invalid(sealed.page().after(&token).live().await, "reads the present");

    // A scan's cursor comes from the program's own storage, and may still be damaged or made up.
    assert_invalid(items.scan().after(next.to_string()).rows().await, "`.snapshot()`");
    for (seconds, cause) in [(0, "malformed"), (u32::MAX - 9, "snapshot time")] {
        let mut bytes = contents(&next.to_string());
        bytes[11..15].copy_from_slice(&seconds.to_le_bytes());
        assert_invalid(items.scan().snapshot().after(forge(&bytes)).rows().await, cause);
    }
}

#[tokio::test]
async fn a_large_key_is_not_copied_for_each_value_of_an_in() {
    #[derive(Serialize, Deserialize, Keyset)]
    #[keyset(prefix(tenant), a, "b", "c", _id)]
    struct Row {
        _id: i32,
        tenant: i32,
        a: Bson,
    }
    let recorder = CommandRecorder::new().await;
    let nulls: Document = (0..7_000).map(|n| (n.to_string(), Bson::Null)).collect();
    for key in [Bson::from(nulls), "x".repeat(5_000).into()] {
        let rows =
            pager::<Row>(&recorder.db, (1..=3).map(|id| doc! { "_id": id, "tenant": id, "a": &key })).await;
        rows.create_indexes().await.unwrap();
        let cursor = RowCursor::of(&Row { _id: 1, tenant: 1, a: key }).unwrap();
        recorder.take();
        let among = doc! { "tenant": { "$in": (0..2_000).collect::<Vec<_>>() } };
        let page = rows.page().filter(among).after(cursor.to_string()).await.unwrap();
        assert!(page.items.iter().map(|row| row._id).eq([2, 3]));
        let size = |command: &Document| RawDocumentBuf::try_from(command).unwrap().as_bytes().len();
        let sent = recorder.reads().iter().chain([&cursor.filter_after().unwrap()]).map(size).max().unwrap();
        assert!(sent < 200_000, "a command of {sent} bytes");
    }
}

#[tokio::test]
async fn no_token_is_issued_that_would_be_refused() {
    let db = database().await;
    let rows = |bytes: usize| column(["a".to_owned(), "b".repeat(bytes), "c".repeat(bytes)]);
    let largest = pager::<Item>(&db, rows(48_980)).await.secret(Secret::new([1; 32]));
    assert_eq!(walk_ids(|| largest.page_by(Up).scope(1).snapshot().limit(1)).await, [[1], [2], [3]]);
    let parts =
        largest.scan_by(Up).after(largest.page_by(Up).await.unwrap().cursor_at(1)).split(2).await.unwrap();
    assert!(parts.iter().all(|part| part.to_string().parse::<Part<Up>>().is_ok()));

    let items = pager::<Item>(&db, rows(50_000)).await;
    let too_long = |result: Result<()>| assert_names(result, ErrorKind::UnsupportedKey, "`_id` 2");
    too_long(items.page_by(Up).limit(2).await.map(drop));
    too_long(items.scan_by(Up).batch_size(2).batches().await.unwrap().try_next().await.map(drop));
    assert_eq!(items.page_by(Up).await.unwrap().cursor_at(1), None);
    assert_eq!(items.scan_by(Up).batch_size(2).rows().await.unwrap().count().await, 3);

    // A feed cuts its copy after 2,000 rows.
    let values = (1..=2_001).map(|id| format!("{id:04}{}", "x".repeat(if id == 2_000 { 50_000 } else { 0 })));
    let mut feed = pager::<Item>(&db, column(values)).await.follow_by(Up).await.unwrap();
    let error = loop {
        match await_with_timeout(feed.try_next()).await {
            Ok(batch) => assert!(batch.unwrap().checkpoint.to_string().parse::<Checkpoint<Up>>().is_ok()),
            Err(error) => break error,
        }
    };
    assert_names::<()>(Err(error), ErrorKind::UnsupportedKey, "`_id` 2000");
}
