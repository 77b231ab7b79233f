//! librdkafka's logs and errors, in our terms.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use switchyard_telemetry::Throttle;

use crate::StorageError;

/// Shared by all clients, since an outage makes each of them say the same.
static WARNINGS: Throttle = Throttle::new();

/// A client context that sends everything to `tracing`.
#[derive(Debug, Default)]
pub(super) struct Diagnostics {
    last_failure: Mutex<Option<String>>,
}

impl Diagnostics {
    /// Why a connection last failed, which a timeout alone does not say.
    pub(super) fn last_failure(&self) -> Option<String> {
        self.last_failure.lock().clone()
    }
}

impl ClientContext for Diagnostics {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // CONFWARN only says that an option is meant for another kind of client.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "CONFWARN" {
            warn(message);
        } else {
            tracing::debug!(facility, "Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.last_failure.lock() = Some(reason.to_owned());
        }
        warn(reason);
    }
}

impl ConsumerContext for Diagnostics {}

pub(super) fn warn(message: impl std::fmt::Display) {
    if WARNINGS.allows() {
        tracing::warn!("Kafka: {message}");
    } else {
        tracing::debug!("Kafka: {message}");
    }
}

/// The failure of `action`, such as "creating", on a topic.
pub(super) fn refusal(action: &str, topic: &str, code: Code) -> StorageError {
    let text = format!("{action} topic {topic}: {code}");
    match code {
        Code::UnknownTopicOrPartition | Code::UnknownTopic => StorageError::NoSuchLog(topic.into()),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => StorageError::TooLarge(text),
        Code::InvalidConfig
        | Code::InvalidPartitions
        | Code::InvalidReplicationFactor
        | Code::InvalidRecord
        | Code::InvalidRequest
        | Code::InvalidTopic
        | Code::PolicyViolation
        | Code::TopicDeletionDisabled => StorageError::Invalid(text),
        _ => StorageError::Unavailable(text),
    }
}

pub(super) fn failure(action: &str, topic: &str, error: &KafkaError) -> StorageError {
    match (error, error.rdkafka_error_code()) {
        (&KafkaError::AdminOp(code), _) | (_, Some(code)) => refusal(action, topic, code),
        _ => StorageError::Invalid(format!("{action} topic {topic}: {error}")),
    }
}

/// Why a client could not be made. The option's value is left out: it may be a secret.
pub(super) fn bad_client(error: KafkaError) -> StorageError {
    StorageError::Invalid(match error {
        KafkaError::ClientConfig(_, reason, key, _) => format!("Kafka option {key}: {reason}"),
        other => format!("invalid Kafka options: {other}"),
    })
}

pub(super) fn timed_out(action: &str, topic: &str) -> StorageError {
    StorageError::Unavailable(format!("{action} topic {topic}: Kafka did not answer in time"))
}

pub(super) fn closed() -> StorageError {
    StorageError::Unavailable("the connection to Kafka is closed".into())
}
