//! Who may send to a Broker or a KafkaSink: the policies that cover it, or else the default mode.
//! Whatever is in doubt grants nothing new.

use std::sync::Arc;

use switchyard_model::{Admission, AdmissionRule, BrokerRoute, Change, Shared, SinkRoute};
use switchyard_resources::{
    Addressable, AppliedPolicy, Condition, GROUP, ObjectMeta, POLICY_API_VERSION, Reference,
    audience_of,
};

use super::Reconciler;
use super::event_policy::Grant;
use super::status::{Problem, Verdict, condition};
use crate::AuthorizationMode;
use crate::features::Encryption;
use crate::key::{Key, prefix};

const POLICIES_READY: &str = "EventPoliciesReady";
const UNLISTED: &str = "EventPoliciesGetFailed";
/// For one Broker or sink. Its route holds a copy of each, and the ingress may run all of them.
const MAX_POLICIES: usize = 32;
pub(super) const MAX_ADMISSION_BYTES: usize = 64 * 1024;

/// What the policies come to for one Broker or sink.
#[derive(Default)]
pub(super) struct Applied {
    pub(super) admission: Option<Arc<Admission>>,
    pub(super) policies: Vec<AppliedPolicy>,
    /// `Ready` does not depend on that of the policies, so that a faulty one stops no delivery.
    pub(super) conditions: Vec<Condition>,
}

impl Applied {
    pub(super) fn add_audience<'a>(&self, addresses: impl Iterator<Item = &'a mut Addressable>) {
        for address in addresses {
            let checked = self.admission.as_ref().filter(|it| !it.closed);
            address.audience = checked.map(|it| it.audience.clone());
        }
    }
}

/// The policies that cover an object, oldest first.
type Covering<'a> = Vec<(&'a str, &'a Grant)>;

impl Reconciler {
    /// Also brings its route up to date, if it has one: a route outlasts a faulty spec, and a
    /// sender who is struck off must not.
    pub(super) fn apply_policies(
        &mut self,
        key: &Key,
        object: &ObjectMeta,
        shown: &[AppliedPolicy],
        dependencies: &mut Vec<Key>,
    ) -> Applied {
        dependencies.push(policies_key(key.namespace()));
        let mut applied = self.applied_to(key, object, shown);
        applied.conditions.extend(self.lack_of_tls());
        let (uid, admission) = (object.uid.as_str(), applied.admission.clone());
        let tls_only = self.config.is_tls_only();
        if let Some(route) = self.table.brokers().get(uid)
            && (&route.admission, route.tls_only) != (&admission, tls_only)
        {
            self.stage(Change::PutBroker(
                BrokerRoute { admission, tls_only, ..(**route).clone() }.into(),
            ));
        } else if let Some(route) = self.table.sinks().get(uid)
            && (&route.admission, route.tls_only) != (&admission, tls_only)
        {
            self.stage(Change::PutSink(
                SinkRoute { admission, tls_only, ..(**route).clone() }.into(),
            ));
        }
        applied
    }

    /// Knative's `config-features` asks for TLS, and the ingress has none.
    fn lack_of_tls(&self) -> Option<Condition> {
        let failed = |setting| {
            let message = format!(
                "Knative's config-features has transport-encryption {setting}; give the ingress \
                 --tls-cert and --tls-key, and every node --transport-encryption"
            );
            Condition::failed("TLSReady", "TLSNotConfigured", message)
        };
        match self.config.features().encryption {
            _ if self.config.offers_tls() => None,
            Encryption::Disabled => None,
            Encryption::Permissive => Some(failed("permissive, but only http is served").warning()),
            Encryption::Strict => Some(failed("strict, so every event is refused")),
        }
    }

    fn applied_to(&self, key: &Key, object: &ObjectMeta, shown: &[AppliedPolicy]) -> Applied {
        let covering = self.covering(key, object);
        let audience = audience_of(kind_at(key), key.namespace(), key.name());
        let Some(mode) = self.config.authorization else {
            let Some(why) = self.why_closed(&object.uid, covering) else {
                return Applied::default();
            };
            let admission =
                Some(Arc::new(Admission { audience, closed: true, ..Admission::default() }));
            return Applied { admission, policies: Vec::new(), conditions: vec![warning(why)] };
        };
        let (rules, policies, condition) = match covering.and_then(decided) {
            Ok(covering) if covering.is_empty() => {
                let message = format!("no policy covers it; the default mode is {mode}");
                let fine = Condition::ok(POLICIES_READY);
                let fine = fine.because("DefaultAuthorizationMode", message);
                (default_rules(mode, key.namespace()), Vec::new(), fine)
            }
            Ok(covering) => in_force(&covering),
            // As after a change of leader. Refusing meanwhile would lose honest senders' events.
            Err(doubt) => (self.stored_rules(&object.uid), shown.to_vec(), warning(doubt)),
        };
        let features = self.config.features();
        let knative_mode = features.oidc.then(|| features.default_mode.to_string());
        let admission = Some(Arc::new(Admission { audience, rules, closed: false, knative_mode }));
        Applied { admission, policies, conditions: vec![condition] }
    }

    /// With authentication off no sender can be checked, so what a policy covers takes nothing.
    fn why_closed(&self, uid: &str, covering: Verdict<Covering<'_>>) -> Option<Problem> {
        let doubt = match covering {
            Ok(covering) => return covering.first().map(|(name, _)| unenforceable(name)),
            Err(doubt) => doubt,
        };
        // A cluster need not have the kind at all, so not finding it closes nothing new.
        let policies_exist = doubt.reason != UNLISTED;
        let stays_closed = match self.stored_admission(uid) {
            Some(stored) => stored.as_ref().is_some_and(|it| it.closed || policies_exist),
            None => policies_exist,
        };
        stays_closed.then_some(doubt)
    }

    fn covering(&self, key: &Key, object: &ObjectMeta) -> Verdict<Covering<'_>> {
        let namespace = key.namespace();
        self.resources
            .referred(&Reference::default(), &policies_key(namespace))
            .map_err(|why| Problem::new(UNLISTED, format!("cannot list EventPolicies: {why}")))?;
        let mut covering = Vec::new();
        for stored in self.resources.keys(&prefix(GROUP, "eventpolicies", Some(namespace))) {
            match self.policies.get_key_value(&stored) {
                Some((at, it))
                    if it.to.is_empty()
                        || it.to.iter().any(|to| to.covers(kind_at(key), object)) =>
                {
                    covering.push((it.created, at.name(), &it.grant));
                }
                None if self.resources.get(&stored).is_some() => {
                    return Err(awaited(stored.name()));
                }
                _ => {}
            }
        }
        covering.sort_by_key(|(created, name, _)| (*created, *name));
        Ok(covering.into_iter().map(|(_, name, grant)| (name, grant)).collect())
    }

    /// `None` if it has no route.
    fn stored_admission(&self, uid: &str) -> Option<&Option<Arc<Admission>>> {
        let of_broker = self.table.brokers().get(uid).map(|route| &route.admission);
        of_broker.or_else(|| Some(&self.table.sinks().get(uid)?.admission))
    }

    fn stored_rules(&self, uid: &str) -> Vec<Shared<AdmissionRule>> {
        let stored = self.stored_admission(uid);
        stored.and_then(Option::as_ref).map(|it| it.rules.clone()).unwrap_or_default()
    }
}

/// Stands among dependencies for all the policies of a namespace.
pub(super) fn policies_key(namespace: &str) -> Key {
    Key::new(GROUP, "eventpolicies", namespace, "")
}

fn kind_at(key: &Key) -> &'static str {
    if key.is_broker() { "Broker" } else { "KafkaSink" }
}

fn decided(covering: Covering<'_>) -> Verdict<Covering<'_>> {
    match covering.iter().find(|(_, grant)| **grant == Grant::Undecided) {
        Some((name, _)) => Err(awaited(name)),
        None => Ok(covering),
    }
}

fn awaited(policy: &str) -> Problem {
    Problem::pending("EventPoliciesNotReady", format!("EventPolicy {policy} is being set up"))
}

fn default_rules(mode: AuthorizationMode, namespace: &str) -> Vec<Shared<AdmissionRule>> {
    let subject = match mode {
        AuthorizationMode::AllowAll => "*".into(),
        AuthorizationMode::AllowSameNamespace => format!("system:serviceaccount:{namespace}:*"),
        AuthorizationMode::DenyAll => return Vec::new(),
    };
    vec![AdmissionRule { subjects: vec![subject], filters: Vec::new() }.into()]
}

fn in_force(
    covering: &Covering<'_>,
) -> (Vec<Shared<AdmissionRule>>, Vec<AppliedPolicy>, Condition) {
    let (mut fitting, mut unready, mut surplus) = (Vec::new(), Vec::new(), Vec::new());
    let mut room = MAX_ADMISSION_BYTES;
    for &(name, grant) in covering {
        match grant {
            Grant::Rule(rule, bytes) if *bytes <= room && fitting.len() < MAX_POLICIES => {
                room -= bytes;
                fitting.push((name, rule));
            }
            Grant::Rule(..) => surplus.push(name),
            Grant::Nothing | Grant::Undecided => unready.push(name),
        }
    }
    let condition = if !unready.is_empty() {
        let message = format!("these are not ready, and allow nothing: {}", unready.join(", "));
        warning(Problem::new("EventPoliciesNotReady", message))
    } else if !surplus.is_empty() {
        let message = format!(
            "the limit is {MAX_POLICIES} policies and {MAX_ADMISSION_BYTES} bytes of subjects and \
             filters; these allow nothing: {}",
            surplus.join(", ")
        );
        warning(Problem::new("TooManyEventPolicies", message))
    } else {
        Condition::ok(POLICIES_READY)
    };
    fitting.sort_by_key(|(name, _)| *name);
    let shown =
        |name: &str| AppliedPolicy { api_version: POLICY_API_VERSION.into(), name: name.into() };
    let (rules, policies) =
        fitting.into_iter().map(|(name, rule)| (rule.clone(), shown(name))).unzip();
    (rules, policies, condition)
}

fn unenforceable(policy: &str) -> Problem {
    let message = format!(
        "every event is refused: EventPolicy {policy} covers it, and no sender can be checked \
         without --authentication-oidc"
    );
    Problem::new("OIDCAuthenticationDisabled", message)
}

fn warning(problem: Problem) -> Condition {
    condition::<()>(POLICIES_READY, &Err(problem)).warning()
}
