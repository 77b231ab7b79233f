//! How requests reach a resource API.

use anyhow::{Context, Result};
use http::Method;

use crate::{Client, Message, PATIENCE, Response, patience};

#[derive(Clone)]
pub(super) enum Transport {
    Plain(Box<Client>),
    /// With the certificates and credentials of a kubeconfig.
    Configured(kube::Client),
}

impl Transport {
    pub(super) async fn request(
        &self,
        method: Method,
        origin: &str,
        path: &str,
        message: Message,
    ) -> Result<Response> {
        let url = format!("{origin}{path}");
        let client = match self {
            Self::Plain(client) => return client.request(method, &url, message).await,
            Self::Configured(client) => client,
        };
        let mut request =
            http::Request::builder().method(&method).uri(path).body(message.body.into())?;
        *request.headers_mut() = message.headers;
        let exchange = async {
            let (head, body) = client.send(request).await?.into_parts();
            let message = Message { headers: head.headers, body: body.collect_bytes().await? };
            anyhow::Ok(Response { status: head.status.as_u16(), version: head.version, message })
        };
        tokio::time::timeout(patience().max(PATIENCE), exchange)
            .await
            .with_context(|| format!("no answer to {method} {url}"))?
            .with_context(|| format!("{method} {url}"))
    }
}
