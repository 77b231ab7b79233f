use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{duplex, join, sink};

use super::*;
use crate::answer;

const REQUESTS: [&str; 9] = [
    "POST /a/b HTTP/1.1\r\nHost: h\r\nCe-Id: 1\r\nContent-Length: 5\r\n\r\nhello",
    "POST /a?b HTTP/1.1\r\nce-x:\r\nce-x:  2 \r\ncontent-length: 0\r\nconnection: Keep-Alive\r\n\r\n",
    "POST / HTTP/1.1\ncontent-length: 18\n\nGET / HTTP/1.1\r\n\r\n",
    "POST / HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
    "POST / HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
    "POST / HTTP/1.1\r\ncontent-length: 1\r\nconnection: close\r\n\r\na",
    "POST / HTTP/1.0\r\ncontent-length: 1\r\n\r\na",
    "POST / HTTP/1.1\r\n\r\n",
    "GET /healthz HTTP/1.1\r\n\r\n",
];

type Seen = Arc<Mutex<Vec<String>>>;

async fn note(seen: Seen, request: Request<impl Body>) -> Answer {
    let (mut head, body) = request.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONNECTION);
    let mut headers = Vec::from_iter(&head.headers);
    headers.sort_by_key(|(name, _)| name.as_str());
    let body = body.collect().await.ok().map(|whole| whole.to_bytes());
    seen.lock().push(format!("{} {} {headers:?} {body:?}", head.method, head.uri));
    answer::empty(StatusCode::ACCEPTED)
}

/// The requests that are found in `bytes`, and how many of them took the short way.
async fn requests_in(bytes: &[u8], piece: Option<usize>) -> (Vec<String>, usize) {
    let ((mut theirs, ours), bytes) = (duplex(piece.unwrap_or(4096)), bytes.to_vec());
    tokio::spawn(async move { theirs.write_all(&bytes).await });
    let (mut stream, seen, mut unread) = (join(ours, sink()), Seen::default(), Bytes::new());
    if piece.is_some() {
        let handle = |request| note(seen.clone(), request);
        let handover = serve(&mut stream, &CancellationToken::new(), handle).await.unwrap();
        unread = handover.map(|it| it.unread).unwrap_or_default();
    }
    let plain = seen.lock().len();
    let service = service_fn(|request: Request<Incoming>| {
        let noting = note(seen.clone(), request);
        async { Ok::<_, Infallible>(noting.await) }
    });
    let rest = TokioIo::new(join(AsyncReadExt::chain(&unread[..], stream), sink()));
    let mut hyper = hyper::server::conn::http1::Builder::new();
    hyper.half_close(true).serve_connection(rest, service).await.ok();
    (seen.lock().clone(), plain)
}

#[tokio::test]
async fn a_connection_holds_the_same_requests_as_for_hyper_alone() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut taken = 0;
    for _ in 0..3000 {
        let mut bytes = Vec::new();
        for _ in 0..random.usize(1..5) {
            let among = if random.bool() { 3 } else { REQUESTS.len() };
            bytes.extend(REQUESTS[random.usize(..among)].bytes());
        }
        let place = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(place),
            1 => _ = bytes.remove(place),
            2 => bytes[place] = random.choice(*b"\r\n \t:,09a+#\0\xff").unwrap(),
            _ => {}
        }
        let (found, plain) = requests_in(&bytes, Some(random.usize(1..200))).await;
        let (expected, _) = requests_in(&bytes, None).await;
        assert_eq!(found, expected, "{:?}", String::from_utf8_lossy(&bytes));
        taken += plain;
    }
    assert!(taken > 1000, "only {taken} requests took the short way");
}

#[tokio::test]
async fn a_refusal_has_its_length_headers_and_text() {
    let answer = answer::text(StatusCode::NOT_FOUND, "no such Broker\n");
    let text = String::from_utf8(encode(answer, true).await).unwrap();
    let (head, date) = text.split_once("date: ").unwrap();
    assert_eq!(
        head,
        "HTTP/1.1 404 Not Found\r\ncontent-type: text/plain; charset=utf-8\r\n\
         content-length: 15\r\nconnection: close\r\n"
    );
    assert!(date.ends_with(" GMT\r\n\r\nno such Broker\n"), "{date}");
}
