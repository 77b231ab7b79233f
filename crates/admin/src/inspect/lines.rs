//! An answer that comes as lines of JSON, no faster than its reader takes them.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use switchyard_control::ApiError;
use tokio::sync::mpsc;

pub(super) struct Lines(mpsc::Sender<Bytes>);

#[derive(Serialize)]
struct Line<'a, T> {
    kind: &'a str,
    #[serde(flatten)]
    members: T,
}

impl Lines {
    /// Runs `work` until it ends or the reader leaves. An error becomes the last line.
    pub(super) fn answer<F>(held: impl Send + 'static, work: impl FnOnce(Self) -> F) -> Response
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(1);
        let (own, work) = (Self(sender.clone()), work(Self(sender)));
        tokio::spawn(async move {
            let _held = held;
            tokio::select! {
                () = own.0.closed() => {}
                ended = work => if let Err(error) = ended {
                    own.send("end", json!({"message": error.to_string()})).await;
                }
            }
        });
        let lines = futures_util::stream::poll_fn(move |cx| {
            receiver.poll_recv(cx).map(|line| line.map(Ok::<_, Infallible>))
        });
        let headers = [(CONTENT_TYPE, "application/x-ndjson"), (CACHE_CONTROL, "no-store")];
        (headers, Body::from_stream(lines)).into_response()
    }

    pub(super) async fn send(&self, kind: &str, members: impl Serialize) {
        let Ok(mut line) = serde_json::to_vec(&Line { kind, members }) else { return };
        // JSON data is embedded as it was sent. In it, a raw line break can only be spacing.
        line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        line.push(b'\n');
        // If the reader has left, the work is dropped at its next wait.
        let _ = self.0.send(line.into()).await;
    }
}
