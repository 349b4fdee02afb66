//! A bookstore that you can click: 100,000 sales in a live grid, a REST endpoint and a nested GraphQL list.
//!
//! It listens on loopback, on `PORT` or 3000.

mod app;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let port = std::env::var("PORT")
        .map_or(Ok(3000), |port| port.trim().parse())
        .map_err(|_| "PORT must be a port number")?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port))
        .await
        .map_err(|error| format!("port {port}: {error}; set PORT"))?;
    let db = keyset_support::database().await;
    let serve = async {
        println!("Loading 100,000 sales...");
        app::load(&db, 100_000).await?;
        let app = app::new(&db).await?;
        println!("Open http://{}", listener.local_addr()?);
        Ok(axum::serve(listener, app).await?)
    };
    tokio::select! {
        outcome = serve => outcome,
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
    }
}
