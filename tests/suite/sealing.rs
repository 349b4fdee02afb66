//! Sealed and scoped tokens.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::common::*;

fn secret(byte: u8) -> Secret {
    Secret::new([byte; 32])
}

async fn second_page(sales: &Pager<Penjualan>, token: &str) -> Result<Vec<i32>> {
    Ok(ids(&sales.page().limit(4).cursor(token).await?.items))
}

async fn first_token(sales: &Pager<Penjualan>) -> String {
    sales.page().limit(4).await.unwrap().next.unwrap().to_string()
}

#[tokio::test]
async fn a_sealed_token_shows_nothing_and_cannot_be_changed() {
    let db = database().await;
    let plain = sales(&db, bookstore::sales()).await;
    let sealed = plain.clone().secret(secret(1));
    assert_eq!(walk(|| sealed.page().limit(4)).await, walk(|| plain.page().limit(4)).await);

    let token = first_token(&sealed).await;
    let shows_key =
        |token: &str| String::from_utf8_lossy(&URL_SAFE_NO_PAD.decode(token).unwrap()).contains("filsafat");
    assert!(shows_key(&first_token(&plain).await) && !shows_key(&token));
    assert_invalid(token.parse::<PenjualanCursor>().unwrap().key(), "sealed");
    assert_invalid(second_page(&plain, &token).await, "has no secret");
    assert_invalid(second_page(&sealed, &first_token(&plain).await).await, "not sealed");
    assert_invalid(sealed.page_by(Terbaru).cursor(&token).await, "another order");

    let bytes = URL_SAFE_NO_PAD.decode(&token).unwrap();
    for at in 2..bytes.len() - 4 {
        let mut forged = bytes[..bytes.len() - 4].to_vec();
        forged[at] ^= 1;
        forged.extend(crc32fast::hash(&forged).to_le_bytes());
        assert_invalid(second_page(&sealed, &URL_SAFE_NO_PAD.encode(forged)).await, "changed");
    }
}

#[tokio::test]
async fn older_secrets_open_tokens_and_only_the_newest_seals() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let [old, new, both] =
        [secret(1), secret(2), secret(2).or_older(secret(1))].map(|secret| sales.clone().secret(secret));
    let token = first_token(&old).await;
    assert_invalid(second_page(&new, &token).await, "another secret");
    assert_eq!(second_page(&both, &token).await.unwrap(), [4, 3, 6, 8]);
    assert_eq!(second_page(&new, &first_token(&both).await).await.unwrap(), [4, 3, 6, 8]);
}

#[tokio::test]
async fn a_token_past_its_lifetime_is_expired() {
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await;
    let [brief, long] =
        [1, 3_600_000].map(|millis| sales.clone().secret(secret(1).lifetime(Duration::from_millis(millis))));
    let token = first_token(&long).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert!(second_page(&long, &token).await.is_ok());
    assert!(assert_kind(second_page(&brief, &token).await, ErrorKind::Expired).is_expired());
}

#[tokio::test]
async fn a_scope_ties_a_token_and_a_filter_does_not() {
    let db = database().await;
    let plain = sales(&db, bookstore::sales()).await;
    for sales in [plain.clone(), plain.secret(secret(1))] {
        let city = |name: &str| sales.page_by(PerKota).filter(doc! { "kota": name }).limit(2);
        let token = city("Jakarta").scope(1).await.unwrap().next.unwrap().to_string();
        assert_eq!(ids(&city("Jakarta").scope(1).cursor(&token).await.unwrap().items), [7, 3]);
        assert_invalid(city("Jakarta").scope(2).cursor(&token).await, "another scope");
        assert_invalid(city("Jakarta").cursor(&token).await, "another scope");
        assert_eq!(ids(&city("Bandung").scope(1).cursor(&token).await.unwrap().items), [6, 2]);
        let unscoped = city("Jakarta").await.unwrap().next.unwrap().to_string();
        assert_invalid(city("Jakarta").scope(1).cursor(unscoped).await, "another scope");
    }
}

#[tokio::test]
async fn a_secret_is_never_shown_and_a_short_one_is_refused() {
    let error = assert_names(
        Secret::try_from(&b"0123456789012345678901234567890"[..]),
        ErrorKind::Misuse,
        "at least 32",
    );
    assert!(!format!("{error:?}").contains("0123"));
    let db = database().await;
    let sales = sales(&db, bookstore::sales()).await.secret(Secret::try_from(&[b'z'; 40][..]).unwrap());
    assert!(format!("{sales:?}").contains("secret: Some(Secret(..))"));
    assert!(format!("{:?}", sales.page()).contains("secret: Some(Secret(..))"));

    let next = sales.page().limit(1).await.unwrap().next.unwrap();
    assert_eq!(format!("{next:?}"), format!("Cursor({next})"));
    assert!(
        !String::from_utf8_lossy(&URL_SAFE_NO_PAD.decode(next.to_string()).unwrap()).contains("filsafat")
    );
}
