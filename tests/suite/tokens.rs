//! Tokens: their stored form, and what happens to damaged and foreign ones.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use mongodb::bson::{bson, rawdoc};
use sha2::{Digest, Sha256};

use crate::common::*;

#[derive(Serialize, Keyset)]
#[keyset(a, _id)]
struct Any {
    _id: i32,
    a: Bson,
}

/// A token with a correct checksum, as a client could forge it.
pub fn forge(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode([bytes, &crc32fast::hash(bytes).to_le_bytes()].concat())
}

pub fn contents(token: &str) -> Vec<u8> {
    let bytes = URL_SAFE_NO_PAD.decode(token).unwrap();
    bytes[..bytes.len() - 4].to_vec()
}

/// A token of the order `Up` that holds this document's values.
fn holding(values: &[u8]) -> String {
    forge(&[&[1, 0][..], &crc32fast::hash(b"+a\0+_id\0").to_le_bytes(), &[0], values].concat())
}

#[test]
fn the_format_is_the_documented_one() {
    let token = AnyCursor::of(&Any { _id: 7, a: "hi".into() }).unwrap().to_string();
    assert_eq!(token, holding(b"\x14\0\0\0\x02\0\x03\0\0\0hi\0\x10\0\x07\0\0\0\0"));
}

/// The version 2 field that names the collections of a scan.
async fn encode_origin(db: &Database, name: &str) -> Vec<u8> {
    let listed = db.list_collections().filter(doc! { "name": name }).await.unwrap().try_next().await.unwrap();
    let uuid = listed.unwrap().info.uuid.unwrap().bytes;
    [&Sha256::digest(format!("{}.{name}", db.name()))[..8], &[3], &uuid].concat()
}

#[tokio::test]
async fn a_scans_part_and_cursor_have_the_documented_format() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=4)).await;
    let (order, origin) =
        (crc32fast::hash(b"+_id\0").to_le_bytes(), encode_origin(&db, items.collection().name()).await);
    let whole = items.scan().split(1).await.unwrap().remove(0);
    assert_eq!(whole.to_string(), forge(&[&[2, 2][..], &order, &[0], &origin].concat()));
    let cursor = items.scan().batches().await.unwrap().try_next().await.unwrap().unwrap().cursor;
    assert_eq!(
        cursor.to_string(),
        forge(&[&[2, 0][..], &order, b"\x01\x0b\0\0\0\x10\0\x04\0\0\0\0", &origin].concat())
    );

    // A part of version 1, which may say that its collection existed, takes the same cursors.
    for flags in [&[0][..], &[0b10_0000, 1, 0, 0, 0]] {
        let text = forge(&[&[1, 2][..], &order, flags].concat());
        let released: Part<ItemOrder> = text.parse().unwrap();
        assert_eq!(released.to_string(), text);
        let mut batches = items.scan().part(released.clone()).batch_size(3).batches().await.unwrap();
        let saved = batches.try_next().await.unwrap().unwrap().cursor.to_string();
        assert_eq!(crate::scan::scanned(items.scan().part(whole.clone()).after(saved)).await, [4]);
        assert_eq!(crate::scan::scanned(items.pinned(doc! { "a": 2 }).scan().part(released)).await, [2]);
    }
}

/// Version 2 of a scan's tokens, from a pager of `golden.items` that is pinned to `{ a: { $gt: 0 } }`. They must open
/// in every later release. No collection has their UUID any more, so each passes every check but that one.
#[tokio::test]
async fn stored_tokens_of_a_scan_keep_their_meaning() {
    const CURSOR: &str = "AgDwqMqlIRChLh1MNmp5CwAAABAAAgAAAABQ4yaCZZ91aAMkDuMmIyxIeKr5y-eQ96o7no6eXA";
    const SEALED: &str = "AgHjI-rl1igh4Ax5lXJV3bNzxQKAmn-XAbNDyAwwb66eW5V8Nr3hC4eMFvpFhiaha3YUE_imAnG2-3pZJIH0gYoJwpqzW-6PYGi7ZoIDr29BNC3bykacENFlbhqQZYRblZ1HJpbMfQ";
    const PART: &str = "AgLwqMqlhAsAAAAQAAIAAAAAEKEuHUw2anlQ4yaCZZ91aAMkDuMmIyxIeKr5y-eQ96o7h4HvdQ";
    let server = keyset_support::Deployment::replica_set(1).await;
    let collection = server.admin().await.client().database("golden").collection::<Item>("items");
    bookstore::load(&collection, column(1..=4)).await;
    let items = Pager::new(collection).pinned(doc! { "a": { "$gt": 0 } });
    let sealed = items.clone().secret(Secret::new([7; 32]));
    for (pager, token) in [(&items, CURSOR), (&sealed, SEALED)] {
        assert_eq!(ids(&pager.page().after(token).await.unwrap().items), [3, 4]);
        assert_names(pager.scan().after(token).rows().await, ErrorKind::CollectionGone, "replaced");
        assert_eq!(token.parse::<ItemCursor>().unwrap().to_string(), token);
    }
    let part: Part<ItemOrder> = PART.parse().unwrap();
    assert_eq!(part.to_string(), PART);
    assert_names(items.scan().part(part).rows().await, ErrorKind::CollectionGone, "replaced");
}

/// Version 1 of each format. These must open in every later release.
#[tokio::test]
async fn stored_tokens_keep_their_meaning() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let golden: Vec<&str> =
        include_str!("golden.txt").lines().filter(|line| !line.starts_with('#')).collect();
    let [next, previous, scoped, collated, sealed, snapshot, part, checkpoint] = golden[..] else { panic!() };
    let page = || sales.page().limit(4);
    assert_eq!(page().await.unwrap().next.unwrap().to_string(), next);
    assert_eq!(ids(&page().cursor(next).await.unwrap().items), [4, 3, 6, 8]);
    assert_eq!(
        ids(&sales.page_by(Terbaru).reversed().limit(2).cursor(previous).await.unwrap().items),
        [9, 10]
    );
    assert_eq!(ids(&page().scope("toko").cursor(scoped).await.unwrap().items), [4, 3, 6, 8]);
    assert_eq!(collated.parse::<BlindCursor>().unwrap().key().unwrap(), BlindKey { a: Bson::Null, _id: 7 });
    assert_eq!(
        ids(&sales.clone().secret(Secret::new([7; 32])).page().limit(4).cursor(sealed).await.unwrap().items),
        [4, 3, 6, 8]
    );
    assert_eq!(snapshot.parse::<PenjualanCursor>().unwrap().to_string(), snapshot);
    assert_invalid(page().cursor(snapshot).await, "snapshot");
    let rows = sales.scan().part(part.parse().unwrap()).rows().await.unwrap();
    assert_eq!(ids(&rows.try_collect::<Vec<_>>().await.unwrap()), [4, 3, 6, 8]);
    let parsed: Checkpoint<PenjualanOrder> = checkpoint.parse().unwrap();
    assert_eq!((parsed.is_copying(), parsed.to_string().as_str()), (true, checkpoint));
}

#[test]
fn every_value_survives_the_round_trip() {
    for a in crate::random_case::values() {
        let cursor = AnyCursor::of(&Any { _id: 1, a: a.clone() }).unwrap();
        let parsed: AnyCursor = serde_json::from_value(serde_json::to_value(&cursor).unwrap()).unwrap();
        assert_eq!((&parsed, format!("{:?}", parsed.key().unwrap().a)), (&cursor, format!("{a:?}")));
        assert!(cursor.to_string().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    }
}

#[test]
fn any_cut_or_changed_character_is_refused() {
    let token = AnyCursor::of(&Any { _id: 7, a: "filsafat".into() }).unwrap().to_string();
    for at in 0..token.len() {
        assert_invalid(token[..at].parse::<AnyCursor>(), "invalid cursor");
        for other in (b'!'..=b'~').map(char::from).filter(|other| !token[at..].starts_with(*other)) {
            assert_invalid(
                format!("{}{other}{}", &token[..at], &token[at + 1..]).parse::<AnyCursor>(),
                "invalid cursor",
            );
        }
    }
}

#[tokio::test]
async fn a_forged_token_is_refused_or_names_a_real_place_inside_the_filter() {
    let db = database().await;
    let values = crate::random_case::values();
    let items = pager::<Item>(&db, column(values.clone())).await;
    items.collection().create_index(Up::index()).await.unwrap();
    let filter = doc! { "_id": { "$mod": [2, 0] } };
    let all = sorted(&items, filter.clone(), Up::sort()).await;
    let (mut accepted, mut refused) = (0, 0);
    for seed in seeds(3_000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = contents(
            &AnyCursor::of(&Any { _id: 2, a: values[random.usize(..values.len())].clone() })
                .unwrap()
                .to_string(),
        );
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.insert(at, random.u8(..)),
                1 => bytes = (0..random.usize(1..40)).map(|_| random.u8(..)).collect(),
                2 => bytes[at] = random.u8(..20),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        let token = forge(&bytes);
        let _ = (token.parse::<Part<Up>>(), token.parse::<Checkpoint<Up>>());
        match items.page_by(Up).filter(filter.clone()).limit(100).after(&token).await {
            Ok(page) => {
                accepted += 1;
                assert!(all.ends_with(&ids(&page.items)), "seed {seed}");
            }
            Err(error) => {
                refused += 1;
                assert!(error.is_invalid_request(), "seed {seed}: {error}");
            }
        }
    }
    assert!(accepted > 100 && refused > 100 || accepted + refused == 1);
}

#[tokio::test]
async fn a_value_in_a_token_is_compared_and_never_run() {
    let db = database().await;
    let items = pager::<Item>(&db, column([bson!(1), bson!("x"), bson!(true)])).await;
    let operator = AnyCursor::of(&Any { _id: 0, a: bson!({ "$ne": null }) }).unwrap();
    assert_eq!(ids(&items.page_by(Up).after(operator.to_string()).await.unwrap().items), [3]);
    assert_eq!(sorted(&items, operator.filter_after().unwrap(), Up::sort()).await, [3]);
    assert_invalid(
        holding(b"\x11\0\0\0\x0b\0.*\0\0\x10\0\x07\0\0\0\0").parse::<UpCursor>(),
        "regular expression",
    );
}

#[tokio::test]
async fn a_forged_value_that_the_server_would_choke_on_is_an_invalid_request() {
    let db = database().await;
    let items = pager::<Item>(&db, column(["a", "b"])).await;
    items.collection().create_indexes([Up::index(), Blind::index()]).await.unwrap();
    for subtype in 0..=255 {
        let mut values = b"\x15\0\0\0\x05\0\x02\0\0\0?\x01\x02\x10\0\x07\0\0\0\0".to_vec();
        (values[0], values[10]) = (u8::try_from(values.len()).unwrap(), subtype);
        match items.page_by(Up).before(holding(&values)).await {
            Ok(page) => assert!(ids(&page.items) == [1, 2] && subtype != 7),
            Err(error) => {
                assert!(error.is_invalid_request() && [2, 7].contains(&subtype), "{subtype}: {error}");
            }
        }
    }
    for symbol in [Bson::Symbol("a".into()), bson!({ "k": [Bson::Symbol("a".into())] })] {
        let mut bytes = contents(&AnyCursor::of(&Any { _id: 1, a: symbol.clone() }).unwrap().to_string());
        assert!(items.page_by(Up).after(forge(&bytes)).await.is_ok());
        bytes[2..6].copy_from_slice(&contents(&BlindCursor::of(&Item { _id: 1 }).unwrap().to_string())[2..6]);
        assert_invalid(items.page_by(Blind).after(forge(&bytes)).await, "symbol");
    }
}

#[test]
fn size_nesting_version_and_kind_are_checked() {
    assert_invalid("A".repeat(65_537).parse::<UpCursor>(), "64 KiB");
    let deep = (0..4_000).fold(rawdoc! {}, |inner, _| rawdoc! { "": inner });
    assert_invalid(
        holding(rawdoc! { "": deep, "": 1 }.as_bytes()).parse::<UpCursor>(),
        "nested more than 32",
    );
    assert_invalid(
        holding(rawdoc! { "": { "k": 1, "k": 2 }, "": 1 }.as_bytes()).parse::<UpCursor>(),
        "repeated field",
    );
    assert_invalid(holding(rawdoc! { "": 1 }.as_bytes()).parse::<UpCursor>(), "malformed");
    assert_invalid(forge(&[3, 0, 0]).parse::<UpCursor>(), "format version 3");
    assert_invalid(forge(&[1, 3, 0]).parse::<UpCursor>(), "it is a checkpoint");
}

#[tokio::test]
async fn a_token_of_another_order_direction_or_collation_says_so() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=3)).await;
    let token = items.page_by(Up).limit(1).await.unwrap().next.unwrap().to_string();
    for other in [ItemSort::Default, ItemSort::Down, ItemSort::Blind] {
        assert_invalid(items.page_by(other).cursor(&token).await, "another order");
    }
    assert_invalid(token.parse::<DownCursor>(), "another order");
    assert_invalid(items.page_by(ItemSort::UpReversed).cursor(&token).await, "opposite direction");
}

#[tokio::test]
async fn a_token_as_people_save_it_gives_the_same_page() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=3)).await;
    let token = items.page().limit(1).await.unwrap().next.unwrap().to_string();
    for saved in [format!("{token}\n"), format!("\u{feff}{token}\r\n"), format!(" {token}==")] {
        assert_eq!(ids(&items.page().cursor(saved).await.unwrap().items), [2, 3]);
    }
    assert_eq!(ids(&items.page().cursor("").await.unwrap().items), [1, 2, 3]);
}

#[tokio::test]
async fn tokens_of_a_pin_a_gap_and_a_union_keep_their_text() {
    let db = database().await;
    let (items, twins) = (pager::<Item>(&db, column(1..=2)).await, pager::<Item>(&db, column(1..=2)).await);
    let pinned = items.pinned(doc! { "a": { "$gt": 0 } }).page_by(Up).limit(1).await.unwrap().next;
    let gap = items.page_by(Up).seek([9]).await.unwrap().previous;
    let both = items.union(twins.collection().clone());
    let tied = both.page_by(Up).limit(2).await.unwrap().next;
    let released_part = "AQLVuRePZAMAAAABEQAAABAAAQAAABAAAQAAAABXehCV";
    let part: Part<Up> = released_part.parse().unwrap();
    assert_eq!(part.to_string(), released_part);
    assert_eq!(crate::scan::scanned(both.scan_by(Up).part(part)).await, [2, 2]);
    assert_eq!(
        [pinned, gap, tied].map(|cursor| cursor.unwrap().to_string()),
        [
            "AQDVuRePIRChLh1MNmp5EQAAABAAAQAAABAAAQAAAAA-R8QO",
            "AQDVuRePDQsAAAAQAAkAAAAAtNnDwQ",
            "AQDVuRePgQERAAAAEAABAAAAEAABAAAAAF13pTA"
        ]
    );
}
