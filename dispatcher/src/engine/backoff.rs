//! How long to wait before a retry.

use std::time::Duration;

use switchyard_routing::RetryPolicy;

/// The wait before retry number `retry`, counted from 1, given the response's `Retry-After`.
pub(crate) fn wait(policy: &RetryPolicy, retry: u32, asked: Option<Duration>) -> Duration {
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
            |linear| [1, 2, 3, 4].map(|retry| wait(&policy(linear), retry, None).as_secs());
        assert_eq!(seconds(true), [1, 2, 3, 4]);
        assert_eq!(seconds(false), [1, 2, 4, 8]);
        assert_eq!(wait(&policy(false), u32::MAX, None), Duration::MAX);
        let capped = RetryPolicy { backoff_max: Some(3 * SECOND), ..policy(false) };
        assert_eq!([2, 3, 100].map(|retry| wait(&capped, retry, None).as_secs()), [2, 3, 3]);
    }

    #[test]
    fn retry_after_counts_only_up_to_its_limit() {
        let limited = RetryPolicy { retry_after_max: Some(5 * SECOND), ..policy(true) };
        assert_eq!(wait(&policy(true), 1, Some(3 * SECOND)), SECOND);
        assert_eq!(wait(&limited, 1, Some(3 * SECOND)), 3 * SECOND);
        assert_eq!(wait(&limited, 1, Some(60 * SECOND)), 5 * SECOND);
        assert_eq!(wait(&limited, 9, Some(3 * SECOND)), 9 * SECOND);
    }
}
