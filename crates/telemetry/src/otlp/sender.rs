//! Posting one export to a collector.

use std::error::Error;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use switchyard_auth::tls;
use switchyard_runtime::Backoff;
use tokio::time::{Instant, sleep, timeout_at};

use super::Collector;

const MAX_ANSWER_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Sender {
    collector: Collector,
    uri: Uri,
    client: Client<tls::Connector, Full<Bytes>>,
}

struct Refusal {
    cause: String,
    /// The least wait before another try, if one may help.
    retry_after: Option<Duration>,
}

impl Sender {
    pub(crate) fn new(mut collector: Collector) -> Result<Self, String> {
        let uri: Uri =
            collector.url.parse().map_err(|error| format!("the collector's URL: {error}"))?;
        let authorities = collector.certificate.as_deref().map(tls::read_authorities);
        let mut config = tls::client_config(authorities.transpose()?.as_deref())?;
        if let Some((chain, key)) = &collector.identity {
            tls::set_identity(&mut config, chain, key)?;
        }
        let connector = tls::connector(config, HttpConnector::new());
        let headers = &mut collector.headers;
        let media_type =
            if collector.is_zipkin { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(super::NAME));
        if collector.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(Self { collector, uri, client: Client::builder(TokioExecutor::new()).build(connector) })
    }

    /// Tries until the collector takes the export, refuses it for good, or the timeout is over.
    pub(crate) async fn send(&self, export: Vec<u8>) -> Result<(), String> {
        let body = self.pack(export).map_err(|error| error.to_string())?;
        let timeout = self.collector.timeout;
        let (deadline, mut backoff) = (Instant::now() + timeout, Backoff::default());
        let cause = loop {
            let refusal = match timeout_at(deadline, self.post(body.clone())).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(refusal)) => refusal,
                Err(_) => break format!("no answer within {timeout:?}"),
            };
            let left = deadline.saturating_duration_since(Instant::now());
            let jittered = backoff.fail().mul_f64(0.5 + fastrand::f64());
            match refusal.retry_after.map(|asked| asked.max(jittered)) {
                Some(wait) if wait < left => sleep(wait).await,
                _ => break refusal.cause,
            }
        };
        Err(format!("{}: {cause}", self.uri.authority().map_or("", |it| it.as_str())))
    }

    fn pack(&self, plain: Vec<u8>) -> std::io::Result<Bytes> {
        if !self.collector.gzip {
            return Ok(plain.into());
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&plain)?;
        packer.finish().map(Bytes::from)
    }

    async fn post(&self, body: Bytes) -> Result<(), Refusal> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.collector.headers.clone();
        let answer = self.client.request(request).await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
            let cause = causes.last().unwrap_or(&error).to_string();
            Refusal { cause, retry_after: Some(Duration::ZERO) }
        })?;
        let (head, body) = answer.into_parts();
        // Read only so that the connection can be used again.
        drop(Limited::new(body, MAX_ANSWER_BYTES).collect().await);
        if head.status.is_success() {
            return Ok(());
        }
        let asked = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let may_pass = matches!(head.status.as_u16(), 429 | 502..=504);
        Err(Refusal {
            cause: format!("answered {}", head.status),
            retry_after: may_pass.then(|| Duration::from_secs(asked.unwrap_or(0))),
        })
    }
}
