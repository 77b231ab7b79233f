//! JSON over HTTP to the admin API.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use switchyard_resources::FieldError;
use switchyard_resources::text::printable;
use url::Url;

use super::output::{list, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("cannot reach {server}: {cause}; is `switchyard serve` running, and --server right?")]
    Unreachable { server: String, cause: String },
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
    /// With no slash at the end.
    server: String,
    http: legacy::Client<HttpConnector, Full<Bytes>>,
}

impl Client {
    pub(crate) fn new(server: Url) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_nodelay(true);
        let http = legacy::Client::builder(TokioExecutor::new()).build(connector);
        Self { server: server.as_str().trim_end_matches('/').to_owned(), http }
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
            _ => Err(ClientError::Foreign { server: self.server.clone(), code: StatusCode::OK }),
        }
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ClientError> {
        let exchange = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(method, path, body));
        let late = |_| Err(format!("no answer in {} s", REQUEST_TIMEOUT.as_secs()).into());
        let (code, body) = exchange.await.unwrap_or_else(late).map_err(|e| self.failure(&*e))?;
        match serde_json::from_slice::<Value>(&body) {
            Ok(answer) if code.is_success() && answer.is_object() => Ok(answer),
            Ok(status) if status["kind"] == "Status" => Err(refusal(code, &status)),
            _ => Err(ClientError::Foreign { server: self.server.clone(), code }),
        }
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(Value::to_string).unwrap_or_default().into())?;
        let (parts, body) = self.http.request(request).await?.into_parts();
        Ok((parts.status, Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes()))
    }

    fn failure(&self, error: &(dyn Error + 'static)) -> ClientError {
        let root = std::iter::successors(Some(error), |&error| error.source()).last();
        let (server, cause) = (self.server.clone(), root.unwrap_or(error).to_string());
        if error.downcast_ref().is_some_and(legacy::Error::is_connect) {
            ClientError::Unreachable { server, cause }
        } else {
            ClientError::Failed { server, cause }
        }
    }
}

fn refusal(code: StatusCode, status: &Value) -> ClientError {
    let causes = list(status, "/details/causes")
        .iter()
        .map(|cause| FieldError::new(text(cause, "/field"), text(cause, "/message")))
        .collect();
    ClientError::Refused { code, message: text(status, "/message").to_owned(), causes }
}
