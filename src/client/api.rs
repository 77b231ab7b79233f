//! JSON over HTTP to the admin API or to Kubernetes.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy;
use serde_json::Value;
use switchyard_resources::FieldError;
use switchyard_resources::text::printable;
use tokio::sync::OnceCell;

use super::Connection;
use super::lines::Lines;
use super::output::{list, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("{0:#}")]
    Setup(anyhow::Error),
    #[error("cannot reach {server}: {cause}{hint}")]
    Unreachable { server: String, cause: String, hint: &'static str },
    #[error("the request to {server} failed: {cause}")]
    Failed { server: String, cause: String },
    #[error("{server} answered {code}, not as a resource API; --server takes the admin address")]
    Foreign { server: String, code: StatusCode },
    /// A Kubernetes `Status`.
    #[error("{}", printable(message))]
    Refused { code: StatusCode, message: String, causes: Vec<FieldError> },
}

impl ClientError {
    pub(crate) fn is(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    connection: Arc<Connection>,
    /// Made by the first request, since a kubeconfig may run a program for its credentials.
    link: Arc<OnceCell<Link>>,
}

struct Link {
    /// With no slash at the end.
    server: String,
    http: kube::Client,
}

impl Client {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection: connection.into(), link: Arc::default() }
    }

    async fn link(&self) -> Result<&Link, ClientError> {
        let connect = async || {
            let mut config = self.connection.config().await?;
            config.connect_timeout = Some(CONNECT_TIMEOUT);
            let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
            let unusable = |error| anyhow::anyhow!("cannot set up a client for {server}: {error}");
            let http = kube::Client::try_from(config).map_err(unusable)?;
            Ok(Link { server, http })
        };
        self.link.get_or_try_init(connect).await.map_err(ClientError::Setup)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, ClientError> {
        self.request(Method::GET, path, None).await
    }

    /// Like `get`, with `None` for an object that does not exist.
    pub(crate) async fn find(&self, path: &str) -> Result<Option<Value>, ClientError> {
        match self.get(path).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The members of the collection at `path`.
    pub(crate) async fn list(&self, path: &str) -> Result<Vec<Value>, ClientError> {
        match self.get(path).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Err(self.link().await?.foreign(StatusCode::OK)),
        }
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ClientError> {
        let link = self.link().await?;
        let exchange = tokio::time::timeout(REQUEST_TIMEOUT, link.exchange(method, path, body));
        let late = |_| Err(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()).into());
        let answer = exchange.await.unwrap_or_else(late);
        let (code, body) = answer.map_err(|error| self.failure(link, &*error))?;
        match serde_json::from_slice::<Value>(&body) {
            Ok(answer) if code.is_success() && answer.is_object() => Ok(answer),
            Ok(status) if status["kind"] == "Status" => Err(refusal(code, &status)),
            _ => Err(link.foreign(code)),
        }
    }

    /// Gets an answer that goes on for as long as the server has something to say.
    pub(crate) async fn lines(&self, path: &str) -> Result<Lines, ClientError> {
        let link = self.link().await?;
        let open = async {
            let request = Request::get(path).body(Vec::new().into())?;
            let (parts, body) = link.http.send(request).await?.into_parts();
            if parts.status.is_success() {
                return Ok(Ok(Lines::new(body)));
            }
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>(Err(
                match serde_json::from_slice::<Value>(&body) {
                    Ok(status) if status["kind"] == "Status" => refusal(parts.status, &status),
                    _ => link.foreign(parts.status),
                },
            ))
        };
        let late = |_| Err(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()).into());
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, open).await.unwrap_or_else(late);
        answer.map_err(|error| self.failure(link, &*error))?
    }

    fn failure(&self, link: &Link, error: &(dyn Error + 'static)) -> ClientError {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        let (server, cause) = (link.server.clone(), chain().last().unwrap_or(error).to_string());
        if !chain().any(|error| error.downcast_ref().is_some_and(legacy::Error::is_connect)) {
            return ClientError::Failed { server, cause };
        }
        let hint = match self.connection.kubeconfig {
            Some(_) => "",
            None if cause.contains("certificate") => "; --ca names the certificates to trust",
            None => "; is `switchyard serve` running, and --server right?",
        };
        ClientError::Unreachable { server, cause, hint }
    }
}

impl Link {
    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let media_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, media_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes().into())?;
        let (parts, body) = self.http.send(request).await?.into_parts();
        Ok((parts.status, Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes()))
    }

    fn foreign(&self, code: StatusCode) -> ClientError {
        ClientError::Foreign { server: self.server.clone(), code }
    }
}

fn refusal(code: StatusCode, status: &Value) -> ClientError {
    let causes = list(status, "/details/causes")
        .iter()
        .map(|cause| FieldError::new(text(cause, "/field"), text(cause, "/message")))
        .collect();
    ClientError::Refused { code, message: text(status, "/message").to_owned(), causes }
}
