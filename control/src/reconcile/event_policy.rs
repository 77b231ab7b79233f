//! Reconciling an EventPolicy: from its senders to the subjects of their tokens.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;
use switchyard_model::{AdmissionRule, Shared};
use switchyard_resources::{
    EventPolicy, EventPolicyStatus, PolicyTarget, Reference, admit, from_value, names,
};

use super::Reconciler;
use super::admission::{MAX_ADMISSION_BYTES, policies_key};
use super::destination::Lookup;
use super::prerequisites::status_key;
use super::resources::Standing;
use super::status::{Problem, Verdict, condition};
use crate::filters::check_policy_filters;
use crate::key::{Key, text};

/// Read from one object. Each Trigger that selects it holds a copy.
const MAX_ACCOUNTS: usize = 64;

/// All that Brokers and sinks depend on. They are reconciled again only when it changes.
#[derive(PartialEq)]
pub(super) struct PolicyView {
    pub(super) to: Vec<PolicyTarget>,
    pub(super) created: Option<Timestamp>,
    pub(super) grant: Grant,
}

#[derive(PartialEq)]
pub(super) enum Grant {
    /// With its size when stored.
    Rule(Shared<AdmissionRule>, usize),
    /// It is not ready.
    Nothing,
    /// Objects that it names are being read.
    Undecided,
}

impl Reconciler {
    pub(super) fn reconcile_policy(
        &mut self,
        key: &Key,
        standing: Standing,
        object: Option<Value>,
        dependencies: &mut Vec<Key>,
    ) {
        let view = object.map(|object| self.view_policy(key, standing, object, dependencies));
        if view.as_ref() != self.policies.get(key) || view.is_none() {
            self.queue.push_dependents_of(&policies_key(key.namespace()));
        }
        match view {
            Some(view) => self.policies.insert(key.clone(), view),
            None => self.policies.remove(key),
        };
    }

    fn view_policy(
        &mut self,
        key: &Key,
        standing: Standing,
        mut object: Value,
        dependencies: &mut Vec<Key>,
    ) -> PolicyView {
        let is_loading = matches!(standing, Standing::Loading);
        let parsed = match standing {
            Standing::Invalid(errors) => Err(errors),
            // An earlier version stored this kind unchecked.
            _ => admit(&mut object, None).and_then(|()| from_value::<EventPolicy>(&object)),
        };
        let (policy, valid) = match parsed {
            Ok(policy) => {
                let valid = check_policy_filters(&policy);
                (policy, valid)
            }
            Err(errors) => (EventPolicy::salvaged(&object), Err(errors)),
        };
        let grant = if is_loading {
            Grant::Undecided
        } else {
            self.grant(key, &policy, valid.map_err(Problem::invalid_spec), dependencies)
        };
        PolicyView { to: policy.spec.to, created: policy.metadata.creation_timestamp, grant }
    }

    fn grant(
        &mut self,
        key: &Key,
        policy: &EventPolicy,
        valid: Verdict,
        dependencies: &mut Vec<Key>,
    ) -> Grant {
        let enabled = self.config.authorization.ok_or_else(|| {
            let message =
                "what it covers refuses every event: the server runs without --authentication-oidc";
            Problem::new("OIDCAuthenticationDisabled", message)
        });
        let mut status = EventPolicyStatus {
            observed_generation: policy.metadata.generation,
            conditions: policy.status.conditions.clone(),
            from: Vec::new(),
        };
        let mut conditions = vec![condition("AuthenticationEnabled", &enabled)];
        let mut grant = Grant::Nothing;
        if enabled.is_ok() {
            let resolved = valid.and_then(|()| self.lookup(dependencies).rule_of_policy(policy));
            conditions.push(condition("SubjectsResolved", &resolved));
            if let Ok((rule, bytes)) = resolved {
                status.from.clone_from(&rule.subjects);
                grant = Grant::Rule(rule.into(), bytes);
            }
        }
        status.conditions.update(conditions, Timestamp::now());
        let is_news = status != policy.status && !self.resources.is_foreign(key);
        self.report(key, &policy.metadata, is_news.then_some(status));
        grant
    }
}

impl Lookup<'_> {
    fn rule_of_policy(&mut self, policy: &EventPolicy) -> Verdict<(AdmissionRule, usize)> {
        let mut subjects = Vec::new();
        let mut listed_bytes = 0;
        for sender in &policy.spec.from {
            let named = match &sender.reference {
                Some(reference) => self.subjects_named(reference, &policy.metadata.namespace)?,
                None => sender.sub.iter().cloned().collect(),
            };
            listed_bytes += named.iter().map(String::len).sum::<usize>();
            check_size(listed_bytes)?;
            subjects.extend(named);
        }
        let mut seen = BTreeSet::new();
        subjects.retain(|subject| seen.insert(subject.clone()));
        let rule = AdmissionRule { subjects, filters: policy.spec.filters.clone() };
        let bytes = serde_json::json!(rule).to_string().len();
        check_size(bytes).map(|()| (rule, bytes))
    }

    fn subjects_named(&mut self, reference: &Reference, owner: &str) -> Verdict<Vec<String>> {
        let key = Key::referred(reference, owner);
        if key.is_reconciled() {
            self.dependencies.push(status_key(&key));
        }
        let object = if may_send(&key) { self.referred(reference, owner)? } else { None };
        let subjects = object.as_ref().map(subjects_of).filter(|all| !all.is_empty());
        // One message for both, or it would tell what another namespace holds.
        subjects.ok_or_else(|| {
            let what = format!("{} {}/{}", reference.kind, key.namespace(), key.name());
            let message = format!("{what} does not exist, or has no account in its status.auth");
            Problem::new("SubjectsNotResolved", message)
        })
    }
}

fn check_size(bytes: usize) -> Verdict {
    if bytes <= MAX_ADMISSION_BYTES {
        return Ok(());
    }
    let message = format!("its subjects and filters take more than {MAX_ADMISSION_BYTES} bytes");
    Err(Problem::new("PolicyTooLarge", message))
}

/// Secrets and ConfigMaps have no identity, and are not to be read on a policy's say.
pub(crate) fn may_send(key: &Key) -> bool {
    !key.is("", "secrets") && !key.is("", "configmaps")
}

/// Who an object sends as. Its status can only name accounts of its own namespace.
pub(super) fn subjects_of(object: &Value) -> Vec<String> {
    let (namespace, auth) = (text(object, "/metadata/namespace"), &object["status"]["auth"]);
    let listed = auth["serviceAccountNames"].as_array().into_iter().flatten();
    let accounts = listed.chain([&auth["serviceAccountName"]]).filter_map(Value::as_str);
    let accounts =
        accounts.filter(|it| !namespace.is_empty() && names::check_subdomain(it).is_ok());
    let accounts: BTreeSet<_> = accounts.take(MAX_ACCOUNTS).collect();
    accounts.into_iter().map(|it| format!("system:serviceaccount:{namespace}:{it}")).collect()
}
