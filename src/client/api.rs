//! JSON over HTTP to the admin API or to Kubernetes.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy;
use kube::client::Body;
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
            _ => Err(self.link().await?.refusal(StatusCode::OK, &Value::Null)),
        }
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ClientError> {
        let link = self.link().await?;
        let exchange = async { read(link.send(method, path, body).await?).await };
        match self.in_time(link, exchange).await? {
            (code, answer) if code.is_success() && answer.is_object() => Ok(answer),
            (code, answer) => Err(link.refusal(code, &answer)),
        }
    }

    /// Gets an answer that goes on for as long as the server has something to say.
    pub(crate) async fn lines(&self, path: &str) -> Result<Lines, ClientError> {
        let link = self.link().await?;
        let response = self.in_time(link, link.send(Method::GET, path, None)).await?;
        if response.status().is_success() {
            return Ok(Lines::new(response.into_body()));
        }
        let (code, answer) = self.in_time(link, read(response)).await?;
        Err(link.refusal(code, &answer))
    }

    async fn in_time<T>(
        &self,
        link: &Link,
        step: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, ClientError> {
        let late = |_| Err(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()).into());
        let result = tokio::time::timeout(REQUEST_TIMEOUT, step).await.unwrap_or_else(late);
        result.map_err(|error| self.failure(link, &*error))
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
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, BoxError> {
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
        Ok(self.http.send(request).await?)
    }

    fn refusal(&self, code: StatusCode, answer: &Value) -> ClientError {
        if answer["kind"] != "Status" {
            return ClientError::Foreign { server: self.server.clone(), code };
        }
        let cause = |cause| FieldError::new(text(cause, "/field"), text(cause, "/message"));
        let causes = list(answer, "/details/causes").iter().map(cause).collect();
        ClientError::Refused { code, message: text(answer, "/message").to_owned(), causes }
    }
}

/// The body is null if it is not JSON.
async fn read(response: Response<Body>) -> Result<(StatusCode, Value), BoxError> {
    let (parts, body) = response.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
    Ok((parts.status, serde_json::from_slice(&body).unwrap_or_default()))
}
