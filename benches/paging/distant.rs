//! A proxy that puts the server a millisecond away, as one in the same region is.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use mongodb::options::{ClientOptions, ServerAddress};
use mongodb::{Client, Database};

/// What the proxy adds each way.
const DELAY: Duration = Duration::from_millis(1);

/// The same database, through the proxy. It listens on loopback, until the process ends.
pub async fn database(near: &Database) -> Database {
    let hello = near.run_command(mongodb::bson::doc! { "hello": 1 }).await.unwrap();
    let server = hello.get_str("primary").unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut options = ClientOptions::parse(keyset_support::uri()).await.unwrap();
    options.hosts = vec![ServerAddress::parse(listener.local_addr().unwrap().to_string()).unwrap()];
    options.direct_connection = Some(true);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
        }
    });
    Client::with_options(options).unwrap().database(near.name())
}

/// It uses threads, since Tokio's timers round up to whole milliseconds.
fn relay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + DELAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&bytes);
        }
    });
}
