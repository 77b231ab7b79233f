//! A destination, ready to be posted to.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use switchyard_routing::Endpoint;
use url::Url;

use super::clients::{Client, Clients};

pub(super) struct Target {
    /// The URL without credentials, fit for logs and dead letters.
    pub(super) name: String,
    pub(super) own_broker: bool,
    /// Why nothing can be sent, if so.
    connection: Result<Connection, String>,
}

struct Connection {
    client: Arc<Client>,
    uri: Uri,
    authorization: Option<HeaderValue>,
}

impl Target {
    pub(super) fn new(endpoint: &Endpoint, clients: &Clients) -> Self {
        let mut name = endpoint.url.clone();
        let mut authorization = None;
        if let Ok(mut url) = Url::parse(&endpoint.url)
            && (!url.username().is_empty() || url.password().is_some())
        {
            let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let credentials: Vec<u8> = percent_decode_str(&credentials).collect();
            authorization = format!("Basic {}", BASE64_STANDARD.encode(credentials)).parse().ok();
            if url.set_username("").and(url.set_password(None)).is_ok() {
                name = url.into();
            }
        }
        let uri = name.parse().map_err(|error| format!("the URL is not usable: {error}"));
        let connection = uri.and_then(|uri| {
            Ok(Connection { client: clients.trusting(&endpoint.ca_certs)?, uri, authorization })
        });
        Self { name, own_broker: endpoint.own_broker, connection }
    }

    pub(super) fn post(
        &self,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<hyper_util::client::legacy::ResponseFuture, &str> {
        let Connection { client, uri, authorization } =
            self.connection.as_ref().map_err(|e| &**e)?;
        if let Some(authorization) = authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = headers;
        Ok(client.request(request))
    }
}
