//! One request: route, read, decode, store, answer.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use switchyard_event::http::{BUDGET_HEADER, Mode, decode_with, mode};
use switchyard_intake::{Origin, Recipient, Refusal};
use switchyard_runtime::{HEAVY_BYTES, step_aside_if};
use switchyard_storage::StorageError;
use switchyard_telemetry::trace;
use tokio::time::timeout;

use crate::Ingress;
use crate::address::Address;
use crate::admission::identify;
use crate::answer::{self, Answer};
use crate::body::{Budget, RequestBody, discard};
use crate::limits::{
    DISCARD_BYTES, DISCARD_TIMEOUT, LARGE_BODIES_BUDGET, SMALL_BODIES_BUDGET, body_limit,
};
use crate::metrics::Storing;
use crate::rejection::Rejection;

pub(crate) struct Handler {
    ingress: Ingress,
    budget: Budget,
}

impl Handler {
    pub(crate) fn new(ingress: Ingress) -> Self {
        Self { ingress, budget: Budget::new(SMALL_BODIES_BUDGET, LARGE_BODIES_BUDGET) }
    }

    pub(crate) async fn handle(
        &self,
        request: Request<impl RequestBody + Send + 'static>,
    ) -> Answer {
        if trace::is_on() && request.method() == Method::POST {
            return Box::pin(self.handle_traced(request)).await;
        }
        self.answer(request).await
    }

    pub(crate) async fn answer(
        &self,
        request: Request<impl RequestBody + Send + 'static>,
    ) -> Answer {
        let (head, mut body) = request.into_parts();
        if head.method != Method::POST {
            let answer = self.inquire(&head).await.unwrap_or_else(|why| why.report(None));
            return self.leave_unread(&head, body, answer);
        }
        let recipient = match self.find(&head).await {
            Ok(recipient) => recipient,
            Err(why) => return self.leave_unread(&head, body, why.report(None)),
        };
        let sender = match identify(&self.ingress, &recipient, &head).await {
            Ok(sender) => sender,
            Err(why) => return self.leave_unread(&head, body, why.report(Some(&recipient))),
        };
        let limit = self.body_limit(&head);
        if let Err(over) = self.ingress.intake.quotas().check(&recipient) {
            let why = Rejection::Intake(over.into());
            return self.leave_unread(&head, body, why.report(Some(&recipient)));
        }
        let reading = self.budget.read(&head.headers, &mut body, limit, recipient.namespace());
        let (bytes, _share) = match reading.await {
            Ok(read) => read,
            Err(why) => return self.leave_unread(&head, body, why.report(Some(&recipient))),
        };
        let subject = sender.as_ref().map(|identity| &*identity.subject);
        match self.store(&head, &recipient, subject, bytes).await {
            Ok(()) => answer::empty(StatusCode::ACCEPTED),
            Err(why) => why.report(Some(&recipient)),
        }
    }

    /// Answers the requests that carry no events.
    async fn inquire(&self, head: &Parts) -> Result<Answer, Rejection> {
        let is_probe = head.headers.get("k-network-probe").is_some_and(|value| value == "probe");
        match (&head.method, head.uri.path()) {
            (&Method::OPTIONS, _) => Ok(answer::webhook_consent()),
            (&Method::GET | &Method::HEAD, "/readyz")
                if !self.ingress.ready.load(Ordering::Relaxed) =>
            {
                Ok(answer::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"))
            }
            (&Method::GET | &Method::HEAD, "/healthz" | "/readyz") => {
                Ok(answer::text(StatusCode::OK, "ok\n"))
            }
            (&Method::GET, path) if path.starts_with("/.well-known/") => {
                let document =
                    self.ingress.routes.current().issuer().and_then(|it| it.document(path));
                document
                    .map(answer::json)
                    .ok_or_else(|| Rejection::Unknown(format!("document {path}")))
            }
            (&Method::GET, _) if is_probe => {
                self.find(head).await.map(|_| answer::probe_echo(&head.headers))
            }
            (method, _) => Err(Rejection::Method(method.to_string())),
        }
    }

    async fn find(&self, head: &Parts) -> Result<Recipient, Rejection> {
        let address = Address::of(&head.uri, &head.headers).ok_or(Rejection::NoAddress)?;
        match address.find(&self.ingress.routes.current()) {
            Some(recipient) => Ok(recipient),
            // It may be Ready by a revision that this process has yet to read.
            None => self.find_in_latest(&address).await,
        }
    }

    async fn find_in_latest(&self, address: &Address<'_>) -> Result<Recipient, Rejection> {
        let routes = &self.ingress.routes;
        // Boxed so that this rare path does not enlarge every request's future.
        Box::pin(routes.catch_up()).await.map_err(Refusal::Storage)?;
        address.find(&routes.current()).ok_or_else(|| Rejection::Unknown(address.to_string()))
    }

    async fn store(
        &self,
        head: &Parts,
        recipient: &Recipient,
        subject: Option<&str>,
        body: Bytes,
    ) -> Result<(), Rejection> {
        let paid = body.len();
        let is_heavy = paid > HEAVY_BYTES && mode(&head.headers) != Mode::Binary;
        let (encoding, extensions) = (self.ingress.header_encoding, recipient.extensions());
        let events =
            step_aside_if(is_heavy, || decode_with(&head.headers, body, encoding, extensions))?;
        let _share = self.budget.cover(&events, paid, recipient.namespace())?;
        // The header marks our own deliveries. Forging it gains no rate, as the debt is paid.
        let is_our_delivery = events.len() > 1 && head.headers.contains_key(BUDGET_HEADER);
        let origin = Origin::Request { subject, is_our_delivery };
        let storing = Storing::begin(events.len());
        let stored = self.ingress.intake.admit(recipient, origin, events).await;
        // A log that is gone usually means that its Broker has just been deleted.
        if let Err(Refusal::Storage(StorageError::NoSuchLog(_))) = stored
            && let Some(address) = Address::of(&head.uri, &head.headers)
        {
            self.find_in_latest(&address).await?;
        }
        stored?;
        if let Recipient::Broker(broker) = recipient {
            storing.accepted(broker);
        }
        Ok(())
    }

    fn body_limit(&self, head: &Parts) -> usize {
        body_limit(mode(&head.headers), self.ingress.intake.max_event_size())
    }

    /// Lets `answer` go out at once while the rest of the body is discarded beside it.
    fn leave_unread(
        &self,
        head: &Parts,
        body: impl RequestBody + Send + 'static,
        mut answer: Answer,
    ) -> Answer {
        if body.is_end_stream() {
            return answer;
        }
        let limit = self.body_limit(head).saturating_add(DISCARD_BYTES);
        // A client that waits for 100 Continue may never send its body.
        let will_be_drained = body.size_hint().exact().is_some_and(|left| left <= limit as u64)
            && !head.headers.contains_key(EXPECT)
            && answer.status() != StatusCode::REQUEST_TIMEOUT;
        if !will_be_drained && head.version < Version::HTTP_2 {
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        tokio::spawn(timeout(DISCARD_TIMEOUT, discard(body, limit)));
        answer
    }
}
