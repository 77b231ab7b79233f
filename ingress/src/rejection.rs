//! Why a request is refused, and how that is answered and counted.

use std::sync::LazyLock;

use http::header::{ACCEPT_ENCODING, ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use switchyard_auth::identity::AuthError;
use switchyard_auth::tls::PLAIN_TEXT_REFUSAL;
use switchyard_event::InvalidEvent;
use switchyard_intake::{Recipient, Refusal};
use switchyard_telemetry::{CounterFamily, Throttle, counter};

use crate::answer::{self, ALLOWED_METHODS, Answer};
use crate::limits::{BODY_TIMEOUT, PACE_PERIOD};

const RETRY_AFTER_SECONDS: HeaderValue = HeaderValue::from_static("1");

static REFUSED: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_events_refused_total",
        "Requests that the ingress refused. A batch counts once.",
        &["namespace", "broker", "outcome"],
    )
});

static REFUSED_FOR_SINKS: LazyLock<CounterFamily> = LazyLock::new(|| {
    counter(
        "switchyard_sink_refused_total",
        "Requests that the ingress refused at a KafkaSink's URL. A batch counts once.",
        &["namespace", "sink", "outcome"],
    )
});

static STORAGE_WARNINGS: Throttle = Throttle::new();

#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("no Broker is named: use /NAMESPACE/BROKER, or / with a Host of BROKER.NAMESPACE.*")]
    NoAddress,
    #[error("{0} does not exist or is not ready")]
    Unknown(String),
    #[error("method {0:.32} is not allowed: send events with POST")]
    Method(String),
    #[error(transparent)]
    Unauthenticated(#[from] AuthError),
    #[error("this ingress and the controller differ on --authentication-oidc: try again")]
    AuthenticationDiffers,
    #[error(
        "an EventPolicy covers this recipient, and no sender can be checked: authentication is off"
    )]
    Unenforceable,
    #[error("{PLAIN_TEXT_REFUSAL}")]
    PlainText,
    #[error("Knative's config-features requires TLS, and this ingress has no certificate")]
    NoTls,
    #[error("invalid event: {0}")]
    Invalid(#[from] InvalidEvent),
    #[error("the request body is too large: the limit is {0} bytes")]
    BodyTooLarge(usize),
    #[error("the request body cannot be read: {0}")]
    BodyBroken(String),
    #[error("the request body did not arrive within {BODY_TIMEOUT:?}")]
    BodyTimeout,
    #[error("the request body came at under {0} bytes in {PACE_PERIOD:?} while others waited")]
    BodyTooSlow(usize),
    #[error("Content-Encoding {0:?} is not supported: use gzip or none")]
    Coding(String),
    #[error("too many request bodies are in progress: try again")]
    Busy,
    #[error(transparent)]
    Intake(#[from] Refusal),
}

impl Rejection {
    /// Counts the refusal and words its answer. Only recipients that exist become labels, so
    /// a sender cannot make up new series.
    pub(crate) fn report(&self, recipient: Option<&Recipient>) -> Answer {
        let (status, outcome) = self.classify();
        let (refused, namespace, broker, sink) = match recipient {
            Some(Recipient::Broker(it)) => (&REFUSED, &*it.namespace, Some(&*it.name), None),
            Some(Recipient::Sink(it)) => {
                (&REFUSED_FOR_SINKS, &*it.namespace, None, Some(&*it.name))
            }
            None => (&REFUSED, "", None, None),
        };
        refused.with_label_values(&[namespace, broker.or(sink).unwrap_or_default(), outcome]).inc();
        if outcome == "unavailable" && STORAGE_WARNINGS.allows() {
            tracing::warn!(namespace, broker, sink, error = %self, "refusing events");
        }
        let mut answer = answer::text(status, format!("{self}\n"));
        if let Self::Intake(Refusal::OverQuota(over)) = self {
            let seconds = over.wait.as_secs().saturating_add((over.wait.subsec_nanos() > 0).into());
            answer.headers_mut().insert(RETRY_AFTER, seconds.max(1).into());
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            answer.headers_mut().insert(RETRY_AFTER, RETRY_AFTER_SECONDS);
        } else if status == StatusCode::METHOD_NOT_ALLOWED {
            answer.headers_mut().insert(ALLOW, ALLOWED_METHODS);
        } else if let Self::Unauthenticated(error) = self {
            let challenge = match error {
                AuthError::Missing => "Bearer",
                _ => r#"Bearer error="invalid_token""#,
            };
            answer.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        } else if status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
            answer.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        answer
    }

    fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::NoAddress | Self::Unknown(_) => (StatusCode::NOT_FOUND, "unknown_broker"),
            Self::Unauthenticated(AuthError::Unavailable(_))
            | Self::AuthenticationDiffers
            | Self::Unenforceable => {
                (StatusCode::SERVICE_UNAVAILABLE, "authentication_unavailable")
            }
            Self::PlainText => (StatusCode::NOT_FOUND, "tls_required"),
            Self::NoTls => (StatusCode::SERVICE_UNAVAILABLE, "tls_required"),
            Self::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Method(_) => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Invalid(_) | Self::BodyBroken(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::BodyTooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::BodyTimeout | Self::BodyTooSlow(_) => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::Coding(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Intake(refusal) => (refusal.status(), outcome_of(refusal)),
        }
    }
}

fn outcome_of(refusal: &Refusal) -> &'static str {
    match (refusal, refusal.status()) {
        (Refusal::HopLimit, _) => "hop_limit",
        (_, StatusCode::BAD_REQUEST) => "invalid",
        (_, StatusCode::FORBIDDEN) => "forbidden",
        (_, StatusCode::PAYLOAD_TOO_LARGE) => "too_large",
        (_, StatusCode::TOO_MANY_REQUESTS) => "over_quota",
        _ => "unavailable",
    }
}
