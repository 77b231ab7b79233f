//! Posts events in binary mode over HTTP/1.1.
//!
//! Connections are held directly and not through a pooling client, so that their number is exact
//! and the sender leaves as much CPU as it can to the Broker.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use tower::ServiceExt;

use crate::plan::event_type;
use crate::run::Run;

pub(crate) const SOURCE: &str = "/switchyard/bench";
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_CAUSE_CHARS: usize = 200;

const ID: HeaderName = HeaderName::from_static("ce-id");
const TYPE: HeaderName = HeaderName::from_static("ce-type");

type Connection = SendRequest<Full<Bytes>>;

pub(crate) struct Sender {
    run: Arc<Run>,
    url: Uri,
    path: Uri,
    headers: HeaderMap,
    data: Bytes,
    connector: HttpsConnector<HttpConnector>,
    idle: Mutex<Vec<Connection>>,
}

impl Sender {
    pub(crate) fn new(run: Arc<Run>, url: Uri) -> Result<Self> {
        let (Some("http" | "https"), Some(host)) = (url.scheme_str(), url.authority()) else {
            bail!("{url} is not an http or https URL");
        };
        let mut headers = HeaderMap::with_capacity(6);
        headers.insert(HOST, host.as_str().try_into()?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        headers.insert("ce-specversion", HeaderValue::from_static("1.0"));
        headers.insert("ce-source", HeaderValue::from_static(SOURCE));
        Ok(Self {
            path: url.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            connector: connector(run.plan.authorities.as_deref())?,
            data: vec![b'x'; run.plan.data_bytes].into(),
            idle: Mutex::default(),
            headers,
            url,
            run,
        })
    }

    /// Sends one event and records the answer.
    pub(crate) async fn send(&self, due: Instant) {
        let number = self.run.tracker.lock().begin(due);
        match self.post(number).await {
            Ok(()) => self.run.accepted(number),
            Err(error) => self.run.refused(number, format!("{error:#}")),
        }
    }

    async fn post(&self, number: u64) -> Result<()> {
        let mut connection = self.connection().await?;
        let response = connection.send_request(self.request(number)?).await?;
        let verdict = read_answer(response).await?;
        self.idle.lock().push(connection);
        verdict
    }

    fn request(&self, number: u64) -> Result<Request<Full<Bytes>>> {
        let mut request = Request::new(Full::new(self.data.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.path.clone();
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        headers.insert(ID, self.run.ids.of(number).try_into()?);
        headers.insert(TYPE, event_type(self.run.plan.routing.type_of(number)).try_into()?);
        Ok(request)
    }

    async fn connection(&self) -> Result<Connection> {
        let take_idle = || self.idle.lock().pop();
        while let Some(mut connection) = take_idle() {
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        let stream = self.connector.clone().oneshot(self.url.clone()).await;
        let stream = stream
            .map_err(anyhow::Error::from_boxed)
            .with_context(|| format!("cannot connect to {}", self.url))?;
        let (connection, driver) = http1::handshake(stream).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

/// The outer error is a broken connection, and the inner one the Broker's refusal.
pub(crate) async fn read_answer(response: Response<Incoming>) -> Result<Result<()>> {
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
    let body = body.map_err(|error| anyhow!("reading the answer: {error}"))?.to_bytes();
    let refusal = || anyhow!("the Broker answered {status}: {}", printable(&body));
    Ok(status.is_success().then_some(()).ok_or_else(refusal))
}

/// Dials plain HTTP, or HTTPS with the system's roots and `authorities`, as PEM.
pub fn connector(authorities: Option<&str>) -> Result<HttpsConnector<HttpConnector>> {
    let tls = switchyard_auth::tls::client_config(authorities)
        .map_err(|cause| anyhow!("cannot trust the Broker's certificates: {cause}"))?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp))
}

fn printable(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let space_for_control = |c: char| if c.is_control() { ' ' } else { c };
    text.trim().chars().take(MAX_CAUSE_CHARS).map(space_for_control).collect()
}
