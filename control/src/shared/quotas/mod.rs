//! Which quotas apply to an object, and whether it fits. One that has a route keeps it.

mod accounts;
mod route_bytes;

use serde::Deserialize;
use switchyard_model::{RoutingTable, Uid};
use switchyard_resources::{Kind, ObjectMeta, Quota};

use self::accounts::QuotaAccounts;
pub(crate) use self::accounts::{Account, Counted};
pub(crate) use self::route_bytes::{Ceiling, check_route_bytes};
use crate::error::describe;
use crate::key::Key;
use crate::runtime::{Dependency, Found, Lookup, Problem, Runtime, Verdict, core_reference};

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

/// How much of an account an object wants.
pub(crate) struct Demand {
    account: Account,
    limit: Option<u64>,
    want: u64,
}

impl Demand {
    /// `quota` is that of `owner`, a Namespace or a Broker.
    pub(crate) fn new(owner: Key, quota: &Quota, counted: Counted, want: u64) -> Self {
        let limit = match counted {
            Counted::Brokers => quota.brokers,
            Counted::Triggers => quota.triggers,
            Counted::FilterCost => quota.filter_cost,
            Counted::Sinks => quota.sinks,
            Counted::Sources => quota.sources,
        };
        Self { account: Account { owner, counted }, limit, want }
    }
}

#[derive(Default)]
pub(crate) struct Quotas(QuotaAccounts);

impl Quotas {
    /// Takes all that is demanded, or nothing. `held` tells what the routes hold of an account
    /// that is being opened.
    pub(crate) fn take(
        &mut self,
        runtime: &mut Runtime,
        key: &Key,
        uid: &str,
        demands: Vec<Demand>,
        held: impl Fn(&RoutingTable, &Account) -> Vec<(Key, Uid, u64)>,
    ) -> Verdict {
        for Demand { account, limit, .. } in &demands {
            if limit.is_none() {
                self.0.close(account);
            } else if !self.0.is_open(account) {
                self.0.open(account, held(&runtime.table, account));
            }
        }
        self.0.release(key, Some(uid));
        let refusal = demands.iter().find_map(|Demand { account, limit, want }| {
            let limit = limit.filter(|&limit| !self.0.fits(account, key, *want, limit))?;
            runtime.depend_on(room_in(account));
            Some(exceeded(key, account, limit, *want))
        });
        if refusal.is_none() {
            demands.iter().for_each(|it| self.0.hold(&it.account, key, uid, it.want));
        }
        self.wake_those_without_room(runtime);
        refusal.map_or(Ok(()), Err)
    }

    /// Gives back what a deleted object held.
    pub(crate) fn release(&mut self, runtime: &mut Runtime, key: &Key) {
        self.0.release(key, None);
        self.0.close_those_of(key);
        self.wake_those_without_room(runtime);
    }

    fn wake_those_without_room(&mut self, runtime: &mut Runtime) {
        self.0.take_freed().iter().for_each(|account| runtime.queue.wake(&room_in(account)));
    }
}

/// Only an operator writes a Namespace, so its annotations replace the defaults. If the controller
/// may not read Namespaces, its watch says so and the defaults apply.
pub(crate) fn namespace_quota(cx: &Lookup, name: &str) -> Verdict<Quota> {
    let json = namespace_object(cx, name).ok().flatten();
    let namespace = json.and_then(|json| serde_json::from_slice::<Object>(&json).ok());
    let own = namespace.map(|it| Quota::of_namespace(&it.metadata)).transpose();
    let own = own.map_err(|errors| {
        Problem::new("InvalidQuota", format!("Namespace {name}: {}", describe(&errors)))
    })?;
    Ok(own.unwrap_or_default().or(cx.config.quotas.namespace))
}

/// The quota to bring a route up to date with, if the Namespace can be read and is valid. A broken
/// object keeps its last route, but must not keep its old quota that way.
pub(crate) fn known_quota(cx: &Lookup, namespace: &str) -> Option<Quota> {
    namespace_object(cx, namespace).ok().and_then(|_| namespace_quota(cx, namespace).ok())
}

fn namespace_object(cx: &Lookup, name: &str) -> Found {
    let key = namespace_key(cx, name);
    let found = cx.find(&core_reference("Namespace", None, name), &key);
    cx.depend_on(Dependency::Object(key));
    found
}

/// On Kubernetes, what an object names is known under that object's namespace.
pub(crate) fn namespace_key(cx: &Lookup, name: &str) -> Key {
    Key::new("", "namespaces", if cx.config.kubernetes.is_some() { name } else { "" }, name)
}

fn room_in(account: &Account) -> Dependency {
    Dependency::Room(account.owner.clone(), annotation_of(account.counted))
}

fn annotation_of(counted: Counted) -> &'static str {
    match counted {
        Counted::Brokers => "max-brokers",
        Counted::Triggers => "max-triggers",
        Counted::FilterCost => "max-filter-cost",
        Counted::Sinks => "max-sinks",
        Counted::Sources => "max-sources",
    }
}

/// It leaves out what others hold, or each change to that would rewrite every waiting status.
fn exceeded(key: &Key, Account { owner, counted }: &Account, limit: u64, want: u64) -> Problem {
    let whose = owner.kind().map_or("namespace", Kind::name);
    let what = match counted {
        Counted::FilterCost => format!("filters that cost {want}"),
        _ => format!("another {}", key.kind().map_or("object", Kind::name)),
    };
    let (name, annotation) = (owner.name(), annotation_of(*counted));
    let message = format!("{whose} {name} has no room for {what}: its {annotation} is {limit}");
    Problem::new("QuotaExceeded", message)
}
