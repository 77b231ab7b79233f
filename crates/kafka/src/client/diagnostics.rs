//! What a client logs, and what has gone wrong with its connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use switchyard_auth::address::AddressPolicy;
use switchyard_runtime::Throttle;

/// A cluster words its own refusals, and they end up in a status.
const MAX_REASON_CHARS: usize = 500;
/// The most that one call to [`serve_events`] handles.
const EVENTS_PER_TURN: usize = 16;

/// Shared by all clients, since an outage makes each of them say the same.
static WARNINGS: Throttle = Throttle::new();

/// Every client's context. It sends the client's log to `tracing`, and keeps in `state` whatever
/// else the callbacks of its kind of client need.
pub(crate) struct Context<T = ()> {
    pub(crate) state: T,
    errors: Mutex<ConnectionErrors>,
    /// Of a client of a tenant's cluster.
    address_policy: Option<Arc<AddressPolicy>>,
}

/// What has gone wrong with a client's connections, which a timeout alone does not say.
#[derive(Clone, Debug, Default)]
pub(crate) struct ConnectionErrors {
    pub(crate) reason: Option<String>,
    pub(crate) login_refused: bool,
    pub(crate) all_down: bool,
    /// Why the address policy last stopped a connection.
    refusal: Option<String>,
}

impl<T> Context<T> {
    pub(super) fn new(state: T, address_policy: Option<Arc<AddressPolicy>>) -> Self {
        Self { state, errors: Mutex::default(), address_policy }
    }

    pub(crate) fn errors(&self) -> ConnectionErrors {
        self.errors.lock().clone()
    }

    /// librdkafka learns no more of a refusal than its `errno`, so the cause is kept here.
    pub(crate) fn permits(&self, host: &str, address: SocketAddr) -> bool {
        let Some(Err(refused)) = self.address_policy.as_ref().map(|it| it.check(host, address))
        else {
            return true;
        };
        let refusal = steady(&refused.to_string());
        warn(&refusal);
        self.errors.lock().refusal = Some(refusal);
        false
    }

    pub(crate) fn forget_errors(&self) {
        *self.errors.lock() = ConnectionErrors::default();
    }
}

impl<T: Send + Sync> ClientContext for Context<T> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // These only say that an option is meant for another kind of client, and that news of a
        // deleted partition went unread.
        let is_harmless = matches!(facility, "CONFWARN" | "PARTDEL");
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && !is_harmless {
            warn(message);
        } else {
            tracing::debug!(facility, "Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        warn(reason);
        let mut errors = self.errors.lock();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => errors.all_down = true,
            // A connection that breaks or times out during a login has this code too.
            Some(Code::Authentication) if !reason.contains(": Local: ") => {
                errors.login_refused = true;
                errors.reason = Some(steady(reason));
            }
            // A hang-up that follows a refusal says less than the refusal.
            _ if errors.login_refused => {}
            _ => errors.reason = errors.refusal.clone().or_else(|| Some(steady(reason))),
        }
    }
}

/// Leaves out the timings at the end, so that one cause reads the same each time.
fn steady(reason: &str) -> String {
    let reason = reason.rsplit_once(" (after ").map_or(reason, |(cause, _)| cause);
    reason.chars().filter(|letter| !letter.is_control()).take(MAX_REASON_CHARS).collect()
}

impl ConsumerContext for Context {}

/// Runs the callbacks for what the consumer has queued, without waiting.
pub(crate) fn serve_events(consumer: &BaseConsumer<impl ConsumerContext>) {
    // A poll ends at each event or log line, so one is not enough to tell that none is left.
    for _ in 0..EVENTS_PER_TURN {
        consumer.poll(Duration::ZERO);
    }
}

pub(crate) fn warn(message: impl std::fmt::Display) {
    if WARNINGS.allows() {
        tracing::warn!("Kafka: {message}");
    } else {
        tracing::debug!("Kafka: {message}");
    }
}
