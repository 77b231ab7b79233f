//! The one quota that is on by default: the bytes of a namespace's routes in the revisions.

use bytesize::ByteSize;
use switchyard_model::Change;
use switchyard_revisions::Full;

use super::namespace_quota;
use crate::runtime::{Dependency, Problem, Runtime, Verdict};

const DEFAULT_BUDGET: u64 = 64 << 20;
const REMEDY: &str = "delete objects, or shorten their filters, CACerts and URLs";

/// How far a change may take its namespace.
#[derive(Clone, Copy)]
pub(crate) enum Ceiling {
    Budget = 1,
    /// For tokens, replays and skips, which routes need in order to work off their backlogs.
    TwiceTheBudget = 2,
}

/// If there is no room, the object being reconciled comes up again once there may be.
pub(crate) fn check_route_bytes(
    runtime: &Runtime,
    namespace: &str,
    change: &Change,
    ceiling: Ceiling,
) -> Verdict {
    let quota = namespace_quota(runtime, namespace).unwrap_or(runtime.config.quotas.namespace);
    let budget = quota.route_bytes.unwrap_or(DEFAULT_BUDGET);
    // Routes that were lost come back whatever the budget, or their backlogs would go.
    let limit = if runtime.is_restoring() { u64::MAX } else { budget };
    let full = runtime.usage().check(change, limit.saturating_mul(ceiling as u64));
    // Neither message says what is used, or each change to that would rewrite every status.
    full.map_err(|full| match full {
        Full::Namespace => {
            runtime.depend_on(Dependency::RouteBytes(Some(namespace.into())));
            let message = format!(
                "namespace {namespace} has no room for this: its max-route-bytes is {}; {REMEDY}, \
                 or have an operator raise the quota",
                ByteSize(budget)
            );
            Problem::new("QuotaExceeded", message)
        }
        Full::Revisions => {
            runtime.depend_on(Dependency::RouteBytes(None));
            let message = format!(
                "the routes of all namespaces may take 1 GiB, and namespace {namespace} has used \
                 its share of what is left; {REMEDY}"
            );
            Problem::new("RevisionsFull", message)
        }
    })
}
