//! A live page, over a WebSocket. A browser keeps only six event streams open to one server, and far more sockets.

use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{Query, State, WebSocketUpgrade};
use axum::response::Response;
use futures_util::TryStreamExt;
use keyset_core::{CamelCase, Result};
use mongodb::bson::doc;
use serde_json::{Value, json};

use super::{Params, Sale, Sales};

pub(super) async fn connect(
    State(sales): State<Sales>,
    params: Result<Query<Params>, QueryRejection>,
    upgrade: WebSocketUpgrade,
) -> Response {
    // A browser does not show why a socket was refused, so an error is sent inside it.
    upgrade.on_upgrade(async move |mut socket| match stream(&sales, params, &mut socket).await {
        Ok(()) => {}
        Err(error) if error.is_invalid_request() || error.is_expired() => {
            send(&mut socket, json!({ "refused": error.to_string() })).await;
        }
        Err(error) => tracing::error!(%error, "a live page failed"),
    })
}

/// Sends the page, and then each update. While the database answers, it says so every two seconds.
async fn stream(
    sales: &Sales,
    params: Result<Query<Params>, QueryRejection>,
    socket: &mut WebSocket,
) -> Result<()> {
    let (page, mut updates) = params?.0.query(sales)?.live().await?;
    let mut message = json!({ "page": CamelCase(page.map(Sale::from)) });
    while send(socket, message).await {
        message = tokio::select! {
            update = updates.try_next() => json!({ "update": update?.map(|update| CamelCase(update.map(Sale::from))) }),
            () = tokio::time::sleep(Duration::from_secs(2)) => {
                sales.collection().client().database("admin").run_command(doc! { "ping": 1 }).await?;
                json!({})
            }
            _closed = socket.recv() => break,
        };
    }
    Ok(())
}

/// Whether the browser is still there.
async fn send(socket: &mut WebSocket, message: Value) -> bool {
    socket.send(Message::text(message.to_string())).await.is_ok()
}
