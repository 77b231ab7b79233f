//! The retry policy of Triggers and sources: retry, then the dead-letter sink, then the store.

use std::sync::Arc;
use std::time::Duration;

use switchyard_model::{Delivery, RetryPolicy};

use crate::attempt::{Leg, Outcome};
use crate::failure::Failure;

/// The pause after an attempt that failed through our own fault.
const POSTPONEMENT: Duration = Duration::from_secs(1);

/// How far an unsettled event has come.
pub struct Stage {
    pub leg: Leg,
    /// Made on this leg.
    pub attempts: u32,
    /// What the subscriber did, on the dead-letter legs.
    pub failure: Option<Arc<Failure>>,
}

impl Stage {
    pub const FIRST: Self = Self { leg: Leg::Subscriber, attempts: 0, failure: None };

    /// Counts an attempt that did not settle the event, and returns the wait before the next.
    pub fn advance(&mut self, outcome: &Outcome, delivery: Option<&Delivery>) -> Duration {
        let (Outcome::Failed { failure, retryable, retry_after }, Some(delivery)) =
            (outcome, delivery)
        else {
            return POSTPONEMENT;
        };
        self.attempts = self.attempts.saturating_add(1);
        if *retryable && self.attempts <= delivery.retry.retries {
            return backoff(&delivery.retry, self.attempts, *retry_after);
        }
        // The subscriber's failure stays the cause on every later leg.
        let (leg, cause) = match self.failure.take() {
            Some(first) => {
                let reason =
                    format!("{}; then the dead-letter sink: {}", first.reason, failure.reason);
                (Leg::DeadLetterStore, Failure { reason, ..Arc::unwrap_or_clone(first) })
            }
            None => {
                let has_sink = delivery.dead_letter_sink.is_some();
                let leg = if has_sink { Leg::DeadLetterSink } else { Leg::DeadLetterStore };
                (leg, Failure { attempts: self.attempts, ..(**failure).clone() })
            }
        };
        *self = Self { leg, attempts: 0, failure: Some(Arc::new(cause)) };
        Duration::ZERO
    }
}

/// The wait before retry number `retry`, counted from 1, given the response's `Retry-After`.
pub fn backoff(policy: &RetryPolicy, retry: u32, asked: Option<Duration>) -> Duration {
    let backoff = if policy.linear {
        policy.delay.saturating_mul(retry)
    } else {
        // More doublings than this saturate any delay but zero.
        let doublings = retry.saturating_sub(1).min(96);
        (0..doublings).fold(policy.delay, |wait, _| wait.saturating_mul(2))
    };
    let backoff = backoff.min(policy.backoff_max.unwrap_or(Duration::MAX));
    match (asked, policy.retry_after_max) {
        (Some(asked), Some(longest)) => backoff.max(asked.min(longest)),
        _ => backoff,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn policy(linear: bool) -> RetryPolicy {
        RetryPolicy { linear, delay: SECOND, ..RetryPolicy::default() }
    }

    #[test]
    fn waits_grow_by_the_policy_and_saturate() {
        let seconds =
            |linear| [1, 2, 3, 4].map(|retry| backoff(&policy(linear), retry, None).as_secs());
        assert_eq!(seconds(true), [1, 2, 3, 4]);
        assert_eq!(seconds(false), [1, 2, 4, 8]);
        assert_eq!(backoff(&policy(false), u32::MAX, None), Duration::MAX);
        let capped = RetryPolicy { backoff_max: Some(3 * SECOND), ..policy(false) };
        assert_eq!([2, 3, 100].map(|retry| backoff(&capped, retry, None).as_secs()), [2, 3, 3]);
    }

    #[test]
    fn retry_after_counts_only_up_to_its_limit() {
        let limited = RetryPolicy { retry_after_max: Some(5 * SECOND), ..policy(true) };
        assert_eq!(backoff(&policy(true), 1, Some(3 * SECOND)), SECOND);
        assert_eq!(backoff(&limited, 1, Some(3 * SECOND)), 3 * SECOND);
        assert_eq!(backoff(&limited, 1, Some(60 * SECOND)), 5 * SECOND);
        assert_eq!(backoff(&limited, 9, Some(3 * SECOND)), 9 * SECOND);
    }
}
