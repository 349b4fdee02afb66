//! Relay connections.

use async_graphql::{Context, EmptyMutation, EmptySubscription, Object, ResultExt, Schema, SimpleObject};
use serde_json::{Value, json};

use crate::common::*;

#[derive(Deserialize, Keyset, SimpleObject)]
#[keyset(_id)]
struct Node {
    #[serde(rename = "_id")]
    id: i32,
}

/// A connection has a part of this name.
#[derive(SimpleObject)]
struct Totals {
    list: Connection<Node>,
}

struct Root(Pager<Node>);

#[Object]
impl Root {
    async fn nodes(
        &self,
        context: &Context<'_>,
        after: Option<String>,
        before: Option<String>,
        first: Option<i32>,
        last: Option<i32>,
    ) -> async_graphql::Result<Connection<Node>> {
        self.0.page().connection(context, after, before, first, last).await
    }

    /// `in_session` reads it in a session of its own.
    async fn wrapped(&self, context: &Context<'_>, in_session: bool) -> async_graphql::Result<Totals> {
        let mut session = self.0.collection().client().start_session().await?;
        let query = if in_session { self.0.page().session(&mut session) } else { self.0.page() };
        Ok(Totals { list: query.with_total_up_to(5).connection(context, None, None, Some(1), None).await? })
    }

    async fn doubled(&self, first: Option<i32>, last: Option<i32>) -> async_graphql::Result<Connection<i32>> {
        let page = self.0.page().relay(None, None, first, last).await.extend()?;
        page.map(|node| 2 * node.id).into_connection()
    }

    /// It is counted whether or not `totalCount` is selected.
    async fn counted(&self, context: &Context<'_>) -> async_graphql::Result<Connection<Node>> {
        self.0.page().with_total().connection(context, None, None, None, None).await
    }
}

#[tokio::test]
async fn a_connection_follows_the_relay_specification() {
    let recorder = CommandRecorder::new().await;
    let nodes = pager::<Node>(&recorder.db, column(1..=6)).await.secret(Secret::new([1; 32]));
    let schema = Schema::new(Root(nodes), EmptyMutation, EmptySubscription);
    let ask = async |arguments: String, fields: &str| {
        json!(schema.execute(format!("{{ nodes({arguments}) {{ {fields} }} }}")).await)
    };
    let all = ask("first: 9".into(), "edges { cursor }").await;
    let cursor = |id: Option<usize>| {
        id.map_or(Value::Null, |id| all["data"]["nodes"]["edges"][id - 1]["cursor"].clone())
    };

    let counts = [None, Some(0), Some(2), Some(3), Some(9)];
    for (after, before) in [None, Some(1), Some(6)]
        .into_iter()
        .flat_map(|after| [None, Some(1), Some(5)].map(|before| (after, before)))
    {
        for (first, last) in counts.into_iter().flat_map(|first| counts.map(|last| (first, last))).skip(1) {
            // The specification's algorithm, on a list.
            let range: Vec<usize> = (after.unwrap_or(0) + 1..before.unwrap_or(7)).collect();
            let edges = &range[..first.unwrap_or(9).min(range.len())];
            let edges = &edges[edges.len().saturating_sub(last.unwrap_or(9))..];
            let has_previous = last.map_or(after.is_some(), |last| range.len() > last);
            let has_next = first.map_or(before.is_some(), |first| range.len() > first);

            let arguments = format!(
                "after: {}, before: {}, first: {}, last: {}",
                cursor(after),
                cursor(before),
                json!(first),
                json!(last)
            );
            let reply =
                ask(arguments, "edges { node { id } } pageInfo { hasPreviousPage hasNextPage }").await;
            let edges: Vec<_> = edges.iter().map(|id| json!({ "node": { "id": id } })).collect();
            let expected = json!({ "edges": edges, "pageInfo": { "hasPreviousPage": has_previous, "hasNextPage": has_next } });
            assert_eq!(
                reply["data"]["nodes"], expected,
                "{after:?} {before:?} {first:?} {last:?} {}",
                reply["errors"]
            );
        }
    }

    recorder.take();
    ask("first: 1".into(), "nodes { id }").await;
    assert_eq!(recorder.reads().len(), 1);
    assert!(schema.execute("{ counted { nodes { id } } }").await.is_ok());
    assert_eq!(recorder.reads().len(), 2);
    assert_eq!(
        ask("first: 1".into(), "... on NodeConnection { n: totalCount }").await["data"]["nodes"]["n"],
        6
    );
    for (arguments, name) in [
        ("first: -1", "`first`"),
        ("last: 1001", "`last`"),
        ("after: \"x\"", "`after`"),
        ("before: \"x\"", "`before`"),
    ] {
        let error = &ask(arguments.into(), "totalCount").await["errors"][0];
        assert!(
            error["message"].as_str().unwrap().contains(name) && error["extensions"]["status"] == 400,
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_connection_can_be_mapped_or_wrapped_and_is_counted_only_when_asked() {
    let recorder = CommandRecorder::new().await;
    let schema =
        Schema::new(Root(pager(&recorder.db, column(1..=6)).await), EmptyMutation, EmptySubscription);
    let ask = async |query: &str| {
        recorder.take();
        let reply = json!(schema.execute(query).await);
        assert!(reply["errors"].is_null(), "{reply}");
        (reply["data"]["it"].clone(), recorder.reads().len())
    };
    for in_session in [false, true] {
        let wrapped =
            |fields| format!("{{ it: wrapped(inSession: {in_session}) {{ list {{ {fields} }} }} }}");
        assert_eq!(
            ask(&wrapped("a: totalCount b: totalCount")).await,
            (json!({ "list": { "a": 5, "b": 5 } }), 2)
        );
        assert_eq!(ask(&wrapped("nodes { id }")).await.1, 1);
    }
    assert_eq!(
        ask("{ it: doubled(first: 3, last: 2) { nodes totalCount } }").await,
        (json!({ "nodes": [4, 6], "totalCount": 6 }), 2)
    );
    assert!(!schema.sdl().contains("Keyset"));
}

#[tokio::test]
async fn a_connection_refuses_stages_that_reorder_its_rows() {
    let db = database().await;
    let nodes = pager::<Node>(&db, column(1..=6)).await;
    let query = nodes.page().then::<Node>([doc! { "$sort": { "_id": -1 } }]).relay(None, None, Some(3), None);
    assert!(query.await.unwrap().into_connection().is_err());
}

#[tokio::test]
async fn relay_may_come_before_the_other_setters() {
    let db = database().await;
    let nodes = pager::<Node>(&db, column(1..=6)).await;
    let page = |after| nodes.page().relay(after, None, Some(2), None).scope("a").reversed().seek([5]);
    let first = page(None).await.unwrap();
    let second = page(first.next.as_ref().map(Cursor::to_string)).await.unwrap();
    assert!(first.into_iter().chain(second).map(|node| node.id).eq([5, 4, 3, 2]));
}
