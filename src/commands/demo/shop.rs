//! The example's subscribers, each of which shows one thing that a Broker does.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use switchyard_event::http::{HeaderEncoding, decode, encode_binary};
use switchyard_event::{Event, EventBuilder};
use tokio::sync::mpsc;

pub(super) const SERVICES: [&str; 5] = ["billing", "mailer", "shipping", "refunds", "dead-letters"];

#[derive(Clone)]
struct Shop {
    arrivals: mpsc::Sender<String>,
    /// The orders that shipping has turned away and will take next time.
    turned_away: Arc<Mutex<HashSet<String>>>,
}

/// Serves each Service at `/NAME`, and tells `arrivals` of every request in one line.
pub(super) fn router(arrivals: mpsc::Sender<String>) -> Router {
    let shop = Shop { arrivals, turned_away: Arc::default() };
    Router::new().route("/{service}", post(receive)).with_state(shop)
}

/// An event as the headers and body of a request or reply.
pub(super) fn message(kind: &str, id: &str, source: &str) -> (HeaderMap, Bytes) {
    let event = EventBuilder::default()
        .attribute("specversion", "1.0")
        .attribute("type", kind)
        .attribute("id", id)
        .attribute("source", source)
        .attribute("datacontenttype", "application/json")
        .data(Some(Bytes::from_static(br#"{"total":42}"#)))
        .build();
    let mut headers = HeaderMap::new();
    let body = encode_binary(&event, HeaderEncoding::default(), &mut headers);
    (headers, body)
}

async fn receive(
    State(shop): State<Shop>,
    Path(service): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let events = decode(&headers, body, HeaderEncoding::default()).unwrap_or_default();
    let Some(event) = events.first() else { return StatusCode::BAD_REQUEST.into_response() };
    let attribute = |name| event.attribute(name).unwrap_or_default();
    let (response, remark) = shop.answer(&service, event);
    let what = format!("{} {}", attribute("type"), attribute("id"));
    let line = format!("{service:<12} got {what:<24} {} {remark}", response.status().as_u16());
    drop(shop.arrivals.send(line).await);
    response
}

impl Shop {
    fn answer(&self, service: &str, event: &Event) -> (Response, String) {
        let attribute = |name| event.attribute(name).unwrap_or_default();
        let status = |status: StatusCode, remark: &str| (status.into_response(), remark.to_owned());
        match service {
            "billing" => {
                let invoice =
                    message("invoice.issued", &format!("{}-i", attribute("id")), "/billing");
                (invoice.into_response(), "replied with an invoice".into())
            }
            "shipping" if self.turns_away(attribute("id")) => {
                status(StatusCode::SERVICE_UNAVAILABLE, "busy, so it will be retried")
            }
            "refunds" => status(StatusCode::INTERNAL_SERVER_ERROR, "broken"),
            "dead-letters" => {
                let remark =
                    format!("dead-lettered after status {}", attribute("knativeerrorcode"));
                status(StatusCode::ACCEPTED, &remark)
            }
            _ => status(StatusCode::ACCEPTED, "delivered"),
        }
    }

    fn turns_away(&self, id: &str) -> bool {
        self.turned_away.lock().is_ok_and(|mut ids| !ids.remove(id) && ids.insert(id.to_owned()))
    }
}
