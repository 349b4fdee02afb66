//! A proxy in front of a real server, which makes it act as some servers do that speak MongoDB's protocol.

use std::net::SocketAddr;

use mongodb::bson::RawDocumentBuf;
use mongodb::options::ClientOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::common::*;

/// A message's header, its flags, and the kind of its first section. Its command follows.
const BODY: usize = 16 + 4 + 1;
const OP_MSG: i32 = 2013;

/// Changes a command on its way to the server, or gives the reply in the server's place.
pub type CommandRewriter = fn(&mut Document) -> Option<Document>;

/// Changes a reply on its way to the client.
type ReplyRewriter = fn(&mut Document);

/// Listens on loopback, and returns the connection string.
pub async fn start(server_uri: &str, rewrite_command: CommandRewriter) -> String {
    let address = listen(server_uri, rewrite_command, None).await;
    format!("mongodb://{address}/?directConnection=true&serverMonitoringMode=poll")
}

/// The same, for a proxy that the driver treats as a load balancer for `mongos`, so that each open cursor pins a connection.
pub async fn start_load_balancer(server_uri: &str) -> String {
    let add_service_id: ReplyRewriter = |reply| {
        if reply.contains_key("maxWireVersion") {
            reply.insert("serviceId", ObjectId::from_bytes([1; 12]));
            reply.insert("msg", "isdbgrid");
        }
    };
    let address =
        listen(server_uri, |command| command.remove("loadBalanced").and(None), Some(add_service_id)).await;
    format!("mongodb://{address}/?loadBalanced=true")
}

async fn listen(
    server_uri: &str,
    rewrite_command: CommandRewriter,
    rewrite_reply: Option<ReplyRewriter>,
) -> SocketAddr {
    let server = ClientOptions::parse(server_uri).await.unwrap().hosts[0].to_string();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&server).await.unwrap();
            tokio::spawn(relay(client, server, rewrite_command, rewrite_reply));
        }
    });
    address
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    rewrite_command: CommandRewriter,
    rewrite_reply: Option<ReplyRewriter>,
) -> std::io::Result<()> {
    loop {
        let mut request = receive(&mut client).await?;
        if let Some((mut command, rest)) = parse_message(&request) {
            if let Some(reply) = rewrite_command(&mut command) {
                let mut header = request[..BODY].to_vec();
                header.copy_within(4..8, 8);
                client.write_all(&message(&header, &reply, &[])).await?;
                continue;
            }
            request = message(&request[..BODY], &command, rest);
        }
        server.write_all(&request).await?;
        let mut reply = receive(&mut server).await?;
        if let Some(rewrite_reply) = rewrite_reply
            && let Some((mut body, rest)) = parse_message(&reply)
        {
            rewrite_reply(&mut body);
            reply = message(&reply[..BODY], &body, rest);
        }
        client.write_all(&reply).await?;
    }
}

/// The body of an `OP_MSG`, and the sections that follow it.
fn parse_message(message: &[u8]) -> Option<(Document, &[u8])> {
    (message[12..16] == OP_MSG.to_le_bytes()).then(|| {
        let (body, rest) = message[BODY..].split_at(length(&message[BODY..]));
        (Document::from_reader(body).unwrap(), rest)
    })
}

async fn receive(from: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut message = vec![0; 4];
    from.read_exact(&mut message).await?;
    message.resize(length(&message), 0);
    from.read_exact(&mut message[4..]).await?;
    Ok(message)
}

/// A message and a document both begin with their length.
fn length(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().unwrap()) as usize
}

fn message(header: &[u8], body: &Document, rest: &[u8]) -> Vec<u8> {
    let mut message = [header, RawDocumentBuf::try_from(body).unwrap().as_bytes(), rest].concat();
    let len = u32::try_from(message.len()).unwrap();
    message[..4].copy_from_slice(&len.to_le_bytes());
    message
}
