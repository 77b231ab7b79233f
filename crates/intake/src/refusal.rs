//! Why events were not taken, and whether trying again can help.

use http::StatusCode;
use switchyard_event::InvalidEvent;
use switchyard_filter::Forbidden;
use switchyard_model::HOPS_LEFT;
use switchyard_storage::StorageError;

use crate::OverQuota;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    /// No policy names a source. One may be a moment behind it, so its events wait.
    #[error(transparent)]
    NoPolicyYet(Forbidden),
    #[error(transparent)]
    OverQuota(#[from] OverQuota),
    #[error("the event has {size} bytes of {part}, over the limit of {limit}")]
    TooLarge { part: &'static str, size: usize, limit: usize },
    #[error("the reply chain reached its hop limit ({HOPS_LEFT} expired)")]
    HopLimit,
    /// A dispatcher of the last release would skip the stored event.
    #[error("{0}, until every replica has been upgraded")]
    AwaitsUpgrade(InvalidEvent),
    /// The same for a source's event, which can wait.
    #[error("{0}; it waits until every replica has been upgraded")]
    NoUpgradeYet(InvalidEvent),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Refusal {
    /// What a sender is answered, and what a dead letter records.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::OverQuota(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::TooLarge { .. } | Self::Storage(StorageError::TooLarge(_)) => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            Self::HopLimit | Self::AwaitsUpgrade(_) | Self::Storage(StorageError::Rejected(_)) => {
                StatusCode::BAD_REQUEST
            }
            Self::NoPolicyYet(_) | Self::NoUpgradeYet(_) | Self::Storage(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        }
    }

    /// Whether the events are at fault, so that the same ones would be refused again.
    pub fn is_permanent(&self) -> bool {
        !matches!(self.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
    }

    /// The cause in words for another namespace than the recipient's. They name no topic or cluster.
    pub fn summary(&self) -> String {
        match self {
            Self::Storage(error) => error.summary().into(),
            other => other.to_string(),
        }
    }
}
