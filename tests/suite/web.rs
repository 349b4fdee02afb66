//! REST: parameters, errors, JSON, links and schemas.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::common::*;

#[derive(Deserialize)]
struct Params {
    #[serde(flatten)]
    page: PageRequest,
}

async fn endpoint(items: Pager<Item>) -> String {
    async fn list(
        State(items): State<Pager<Item>>,
        sort: ItemSort,
        request: PageRequest,
    ) -> Result<Json<Page<Item, ItemSort>>> {
        Ok(Json(items.page_by(sort).request(request).await?))
    }
    serve(Router::new().route("/", get(list)).with_state(items)).await
}

async fn fetch(url: &str, query: &str) -> (u16, String) {
    let reply = http().get(format!("{url}?{query}")).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[test]
fn a_request_reads_from_a_query_string_or_json() {
    let expected = PageRequest::default().with_cursor("abc").with_limit(5).with_skip_pages(2).with_last(true);
    let query = "cursor=abc&limit=5&skip_pages=+2&last=true";
    assert_eq!(serde_urlencoded::from_str::<PageRequest>(query).unwrap(), expected);
    assert_eq!(serde_urlencoded::from_str::<Params>(query).unwrap().page, expected);
    assert_eq!(
        serde_json::from_value::<Params>(
            json!({ "cursor": "abc", "limit": 5.0, "skip_pages": 2, "last": true })
        )
        .unwrap()
        .page,
        expected
    );
    assert_eq!(
        serde_urlencoded::from_str::<PageRequest>("cursor=&limit=&skip_pages=&last=").unwrap(),
        PageRequest::default()
    );
    assert_eq!(
        serde_json::from_value::<PageRequest>(json!({ "cursor": null, "limit": null })).unwrap(),
        PageRequest::default()
    );
    assert!(
        serde_json::from_value::<Params>(json!({ "cursor": { "$ne": null } }))
            .is_err_and(|error| error.to_string().contains("`cursor`"))
    );
}

#[tokio::test]
async fn an_endpoint_answers_200_400_410_and_500() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=3)).await;
    let url = endpoint(items.clone()).await;
    let (status, body) = fetch(&url, "limit=2&sort=-up&cursor=").await;
    let page: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(
        (status, &page),
        (
            200,
            &json!({ "items": [{ "_id": 3 }, { "_id": 2 }], "next": page["next"].as_str().unwrap(), "previous": null })
        )
    );

    assert!(fetch(&url, "limit=1&skipPages=2").await.1.contains(r#"[{"_id":3}]"#));

    let foreign = format!("cursor={}", page["next"].as_str().unwrap());
    let long = format!("cursor={}", "A".repeat(20_000));
    let bad = [
        "limit=0",
        "limit=-1",
        "limit=1001",
        "limit=99999999999999999999999",
        "limit=ten",
        "limit=1.5",
        "limit=1&limit=2",
        "skip_pages=-1",
        "skip_pages=9999999",
        "last=maybe",
        "sort=cheapest",
        "sort=up&sort=down",
        "cursor=%00",
        "cursor=abc",
        &foreign,
        &long,
    ];
    for query in bad {
        let (status, body) = fetch(&url, query).await;
        let error: std::collections::HashMap<String, String> = serde_json::from_str(&body).unwrap();
        assert!(
            status == 400 && error.len() == 1 && error["error"].contains(query.split('=').next().unwrap()),
            "{query:.40}: {status} {body}"
        );
    }

    let brief = items.clone().secret(Secret::new([1; 32]).lifetime(Duration::ZERO));
    let token = brief.page().limit(1).await.unwrap().next.unwrap();
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert_eq!(fetch(&endpoint(brief).await, &format!("cursor={token}")).await.0, 410);

    raw(&items).insert_one(doc! { "_id": "private" }).await.unwrap();
    assert_eq!(fetch(&url, "").await, (500, r#"{"error":"internal error"}"#.to_owned()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sixty_four_clients_walk_at_once() {
    let db = database().await;
    let items = pager::<Item>(&db, column((0..300).map(|n| n * 7 % 31))).await;
    items.collection().create_index(Up::index()).await.unwrap();
    let expected = sorted(&items, doc! {}, Up::sort()).await;
    let url = endpoint(items.secret(Secret::new([1; 32]))).await;
    let (started, http) = (Instant::now(), http());
    let client = async |limit: usize| {
        loop {
            let (mut seen, mut cursor) = (Vec::new(), Some(String::new()));
            while let Some(token) = cursor {
                let reply =
                    http.get(format!("{url}?sort=up&limit={limit}&cursor={token}")).send().await.unwrap();
                let mut page: Value = reply.json().await.unwrap();
                seen.extend(serde_json::from_value::<Vec<Item>>(page["items"].take()).unwrap());
                cursor = page["next"].as_str().map(str::to_owned);
            }
            assert_eq!(ids(&seen), expected);
            if started.elapsed() > Duration::from_secs(2) {
                break;
            }
        }
    };
    futures_util::future::join_all((10..74).map(client)).await;
}

#[tokio::test]
async fn schemas_describe_what_is_really_sent() {
    let db = database().await;
    let page = pager::<Item>(&db, column(1..=3))
        .await
        .page()
        .with_total_up_to(2)
        .with_offset()
        .lookahead(1)
        .await
        .unwrap()
        .map(|item| item._id);
    let names = |object: &Value| {
        object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    let schema = schemars::schema_for!(Page<i32, ItemOrder>).to_value();
    assert_eq!(names(&schema["properties"]), names(&json!(page)));
    let camel = schemars::schema_for!(CamelCase<Page<i32, ItemOrder>>).to_value();
    assert_eq!(names(&camel["properties"]), names(&json!(CamelCase(page))));
    assert_eq!(schema["properties"]["next"]["type"], json!(["string", "null"]));
    let request = PageRequest::default().with_cursor("a").with_limit(1).with_skip_pages(1).with_last(true);
    assert_eq!(names(&schemars::schema_for!(PageRequest).to_value()["properties"]), names(&json!(request)));
    assert_eq!(
        schemars::schema_for!(PenjualanSort).to_value()["enum"],
        json!(["default", "-default", "terbaru", "-terbaru", "per_kota", "-per_kota"])
    );
}

#[test]
fn utoipa_describes_an_endpoint() {
    use utoipa::OpenApi;

    use crate::tickets::TicketColumns;

    #[derive(Serialize, Deserialize, Keyset, utoipa::ToSchema)]
    #[keyset(title, _id)]
    struct Book {
        title: String,
        author: Author,
    }

    #[derive(Serialize, Deserialize, utoipa::ToSchema)]
    struct Author {
        name: String,
    }

    #[utoipa::path(get, path = "/books", params(PageRequest, BookSort), responses((status = 200, body = Page<Book>), Error))]
    #[expect(dead_code)]
    fn books() {}

    #[utoipa::path(
        get,
        path = "/authors",
        params(TicketColumns),
        responses((status = 200, body = CamelCase<Page<Author, BookOrder>>), (status = 201, body = Page<Author, BookSort>))
    )]
    #[expect(dead_code)]
    fn authors() {}

    #[derive(OpenApi)]
    #[openapi(paths(books, authors))]
    struct Api;

    let api = json!(Api::openapi());
    let follow = |reference: &Value| api.pointer(&reference["$ref"].as_str().unwrap()[1..]).unwrap();
    let body = |path: &str| {
        &follow(&api["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"])["properties"]
    };
    let book = &body("/books")["items"]["items"]["properties"];
    assert_eq!(follow(&book["author"])["required"], json!(["name"]));
    assert_eq!(body("/books")["next"]["type"], json!(["string", "null"]));
    assert_eq!(body("/authors")["pagesAhead"]["type"], "integer");

    let list = &api["paths"]["/books"]["get"];
    let mut names: Vec<_> =
        list["parameters"].as_array().unwrap().iter().map(|own| own["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["cursor", "last", "limit", "skip_pages", "sort"]);
    assert_eq!(list["parameters"][4]["schema"]["enum"], json!(["default", "-default"]));
    assert!(list["responses"]["410"]["content"]["application/json"].is_object());
    assert!(api["paths"]["/authors"]["get"]["parameters"][0]["schema"]["pattern"].is_string());
}

#[tokio::test]
async fn a_client_can_walk_by_the_link_header_alone() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=5)).await;
    let list = async move |uri: axum::http::Uri, request: PageRequest| {
        let page = items.page().request(request).await.unwrap();
        ([("link", page.link_header(uri).unwrap())], Json(page))
    };
    let url = serve(Router::new().route("/items", get(list))).await;
    let mut target = "/items?q=a,b;c&limit=2&skipPages=1".to_owned();
    for (expected, relation) in
        [(&[3, 4][..], "next"), (&[5], "prev"), (&[3, 4], "first"), (&[1, 2], "last"), (&[4, 5], "prev")]
    {
        let reply = http().get(format!("{url}{target}")).send().await.unwrap();
        let header = reply.headers()["link"].to_str().unwrap().to_owned();
        assert_eq!(ids(&reply.json::<Page<Item>>().await.unwrap().items), expected);
        let link = header
            .split(", ")
            .find_map(|link| link.strip_suffix(&format!(r#">; rel="{relation}""#)))
            .unwrap();
        target = link[1..].to_owned();
        assert!(target.starts_with("/items?q=a%2Cb%3Bc&limit=2"));
    }
}

#[test]
fn text_in_an_address_stays_inside_its_link() {
    let page = Page::new([0]).with_previous(ItemCursor::of(&Item { _id: 1 }).unwrap());
    let first = |uri| page.link_header(uri).unwrap().split_once(", ").unwrap().1.to_owned();
    assert_eq!(first("/a?%63ursor=x&last=1#top"), r#"</a>; rel="first""#);
    assert_eq!(first("//other.example/a"), r#"</.//other.example/a>; rel="first""#);
    assert_eq!(
        first("/é?q=>; rel=\"x\"\r\nA: b"),
        r#"</%C3%A9?q=%3E%3B%20rel=%22x%22%0D%0AA:%20b>; rel="first""#
    );
    assert_eq!(Page::<Item>::default().link_header("/a"), None);
}

#[tokio::test]
async fn what_is_sent_as_json_reads_back_equal_in_either_case() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=9)).await;
    for items in [items.clone(), items.secret(Secret::new([1; 32]))] {
        let page =
            items.page().limit(2).skip_pages(1).with_total_up_to(5).with_offset().lookahead(9).await.unwrap();
        let camel = json!(CamelCase(page.clone()));
        assert_eq!((&camel["totalIsCapped"], &camel["pagesAhead"]), (&json!(true), &json!(3)));
        for json in [json!(page), camel] {
            let mut copy: Page<Item> = serde_json::from_value(json).unwrap();
            assert_eq!(copy, page);
            copy.apply(Update::removed(1));
            assert_ne!(copy, page);
            assert_eq!(ids(&items.page().cursor(copy.next).await.unwrap().items), [5, 6, 7, 8, 9]);
        }
    }
    let counts = Update::<Item>::counts(Some(1), true, None, Some(2));
    let camel = json!(CamelCase(counts.clone()));
    assert_eq!(camel, json!({ "type": "counts", "total": 1, "totalIsCapped": true, "pagesAhead": 2 }));
    assert_eq!(serde_json::from_value::<Update<Item>>(camel).unwrap(), counts);
}

#[tokio::test]
async fn a_cursor_may_be_optional_text_or_an_optional_reference() {
    let db = database().await;
    let items = pager::<Item>(&db, column(1..=2)).await;
    let cursor = items.page().limit(1).await.unwrap().next;
    let (text, page) = (cursor.as_ref().map(Cursor::to_string), || items.page());
    for query in [
        page().after(cursor.as_ref()),
        page().after(text.as_deref()),
        page().after(&text),
        page().after(text),
    ] {
        assert_eq!(ids(&query.await.unwrap().items), [2]);
    }
}

#[test]
fn public_types_have_the_traits_that_callers_expect() {
    fn shared<T: Clone + std::fmt::Debug + Send + Sync + Unpin>() {}
    fn value<T: Clone + std::fmt::Debug + Send + Sync + Unpin + PartialEq>() {}
    fn key<T: Clone + std::fmt::Debug + Send + Sync + Unpin + Eq + std::hash::Hash>() {}
    shared::<(Pager<Item>, PageQuery<Item, Up>, ScanQuery<Item, Up>, FollowQuery<Item, Up>)>();
    shared::<(Error, Secret, DynColumns, DynOrderBuilder)>();
    value::<(
        Page<Item>,
        Batch<Item>,
        Changes<Item>,
        Change<Item>,
        Update<Item>,
        Explain,
        IndexInUse,
        Up,
        ItemSort,
    )>();
    key::<(ItemCursor, Part<Up>, Checkpoint<Up>, DynOrder, PageRequest, ErrorKind, Cause)>();
    let cursor = UpCursor::from_key(UpKey { a: 1.into(), _id: 1 }).unwrap();
    let (parsed, hasher) = (cursor.to_string().parse::<UpCursor>().unwrap(), std::hash::RandomState::new());
    assert_eq!(hasher.hash_one(parsed), hasher.hash_one(cursor));
}
