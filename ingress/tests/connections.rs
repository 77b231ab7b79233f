//! What happens on the socket: early refusals, HTTP/2 flow control and shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, StatusCode};
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use switchyard_ingress::{Ingress, serve};
use switchyard_intake::{Intake, Sinks};
use switchyard_kafka::Connections;
use switchyard_model::{BrokerRoute, Change, LogSpec, record_limit};
use switchyard_revisions::{RevisionWriter, Routes};
use switchyard_storage::Storage;
use switchyard_storage::embedded::EmbeddedStorage;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const MAX_EVENT_SIZE: usize = 1 << 20;
const LOG: &str = "orders";
const ATTRIBUTES: [(&str, &str); 4] =
    [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "/s"), ("ce-type", "t")];

/// An ingress with the Broker `shop/orders`.
struct Server {
    address: SocketAddr,
    storage: Arc<dyn Storage>,
    shutdown: CancellationToken,
    serving: JoinHandle<()>,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let storage: Arc<dyn Storage> =
            Arc::new(EmbeddedStorage::open(folder.path()).await.unwrap());
        let routes = Routes::follow(&*storage).await.unwrap();
        let ingress = Ingress {
            intake: Intake::new(
                storage.clone(),
                routes.clone(),
                Sinks::new(routes.clone(), Connections::new("test", MAX_EVENT_SIZE), "test"),
                MAX_EVENT_SIZE,
            ),
            routes,
            authenticator: None,
            requires_tokens: false,
            header_encoding: Default::default(),
            tls: Default::default(),
            connections: Default::default(),
            ready: Arc::new(AtomicBool::new(true)),
        };
        add_broker(&*storage).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shutdown = CancellationToken::new();
        let serving = tokio::spawn(serve(listener, ingress, shutdown.clone()));
        Self { address, storage, shutdown, serving, _folder: folder }
    }

    async fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address).await.unwrap()
    }

    async fn stored(&self) -> u64 {
        self.storage.bounds(LOG).await.unwrap()[0].end
    }
}

async fn add_broker(storage: &dyn Storage) {
    let max_record_bytes = record_limit(MAX_EVENT_SIZE);
    let log = LogSpec { name: LOG.into(), partitions: 1, max_record_bytes, ..Default::default() };
    storage.ensure_log(&log).await.unwrap();
    let broker = BrokerRoute {
        uid: "uid".into(),
        namespace: "shop".into(),
        name: "orders".into(),
        log: LOG.into(),
        partitions: 1,
        max_hops: 255,
        ..Default::default()
    };
    let mut revisions = RevisionWriter::take_over(storage).await.unwrap();
    revisions.commit(vec![Change::PutBroker(broker.into())]).await.unwrap();
}

async fn send_head(stream: &mut TcpStream, path: &str, framing: &str) {
    let attributes = ATTRIBUTES.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let head = format!("POST {path} HTTP/1.1\r\nhost: h\r\n{attributes}{framing}\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
}

/// Reads one response, checks its status and returns its text.
async fn expect(stream: &mut TcpStream, status: u16) -> String {
    let mut text = String::new();
    while !text.ends_with("\r\n\r\n") {
        text.push(stream.read_u8().await.unwrap().into());
    }
    let length = text.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut text).await.unwrap();
    assert!(text.starts_with(&format!("HTTP/1.1 {status} ")), "{text}");
    text
}

#[tokio::test]
async fn an_oversized_body_is_refused_before_it_ends() {
    let server = Server::start().await;
    for framing in ["content-length: 256000000", "content-length: 2000000\r\nexpect: 100-continue"]
    {
        let mut stream = server.connect().await;
        send_head(&mut stream, "/shop/orders", framing).await;
        assert!(expect(&mut stream, 413).await.contains("connection: close"));
    }
    let mut stream = server.connect().await;
    send_head(&mut stream, "/shop/orders", "transfer-encoding: chunked").await;
    stream.write_all(b"fffffff\r\n").await.unwrap();
    stream.write_all(&vec![0; 4 * MAX_EVENT_SIZE]).await.unwrap();
    assert!(expect(&mut stream, 413).await.contains("1048576 bytes"));
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn a_client_that_sends_before_it_reads_sees_refusals_and_keeps_its_connection() {
    let server = Server::start().await;
    let mut stream = server.connect().await;
    for (path, size, status) in [
        ("/shop/orders", 4 * MAX_EVENT_SIZE, 413),
        ("/shop/other", MAX_EVENT_SIZE, 404),
        ("/shop/orders", MAX_EVENT_SIZE + 1, 413),
        ("/shop/orders", MAX_EVENT_SIZE, 202),
    ] {
        send_head(&mut stream, path, &format!("content-length: {size}")).await;
        stream.write_all(&vec![0; size]).await.unwrap();
        expect(&mut stream, status).await;
    }
    assert_eq!(server.stored().await, 1);
}

#[tokio::test]
async fn a_body_cut_short_is_not_stored() {
    let server = Server::start().await;
    let mut stream = server.connect().await;
    send_head(&mut stream, "/shop/orders", "content-length: 10").await;
    stream.write_all(b"12345").await.unwrap();
    stream.shutdown().await.unwrap();
    expect(&mut stream, 400).await;
    assert_eq!(server.stored().await, 0);
}

#[tokio::test]
async fn one_http_2_connection_can_send_more_than_the_body_budget_at_once() {
    let server = Server::start().await;
    let io = TokioIo::new(server.connect().await);
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    let body = Bytes::from(vec![0; MAX_EVENT_SIZE]);
    let posts = (0..40).map(|_| {
        let request = Request::post("http://orders.shop.svc/");
        let request =
            ATTRIBUTES.iter().fold(request, |request, &(name, value)| request.header(name, value));
        sender.clone().send_request(request.body(Full::new(body.clone())).unwrap())
    });
    for response in join_all(posts).await {
        assert_eq!(response.unwrap().status(), StatusCode::ACCEPTED);
    }
    assert_eq!(server.stored().await, 40);
}

#[tokio::test]
async fn shutdown_closes_idle_connections_and_answers_requests_in_progress() {
    let server = Server::start().await;
    let (mut idle, mut busy) = (server.connect().await, server.connect().await);
    send_head(&mut busy, "/shop/orders", "content-length: 2\r\nexpect: 100-continue").await;
    expect(&mut busy, 100).await;

    server.shutdown.cancel();
    assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
    assert!(!server.serving.is_finished());
    busy.write_all(b"ok").await.unwrap();
    expect(&mut busy, 202).await;
    assert_eq!(server.stored().await, 1);
    server.serving.await.unwrap();
}

#[tokio::test]
async fn a_missing_log_is_unavailable_storage_while_its_broker_exists() {
    let server = Server::start().await;
    server.storage.delete_log(LOG).await.unwrap();
    let mut stream = server.connect().await;
    send_head(&mut stream, "/shop/orders", "content-length: 0").await;
    let answer = expect(&mut stream, 503).await;
    assert!(answer.contains("retry-after: 1") && answer.contains("does not exist"), "{answer}");
    let counted = r#"refused_total{broker="orders",namespace="shop",outcome="unavailable"} 1"#;
    assert!(switchyard_telemetry::render_metrics().contains(counted));
}
