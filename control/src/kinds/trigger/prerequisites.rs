//! The objects that a Trigger waits for: the one its selector names, its dependency and its
//! signing Secret.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use switchyard_auth::signature::SigningKey;
use switchyard_model::{Rule, SelectedObject};
use switchyard_resources::{
    Kind, Pacing, Reference, Trigger, TriggerSettings, from_value, group_of,
};

use super::selection::{dependency_ready, rule_of, source_of};
use super::signing::signing_keys;
use super::takeover::is_on_knatives_class;
use crate::key::Key;
use crate::kinds::broker::BrokerView;
use crate::runtime::{Lookup, Problem, Verdict};
use crate::shared::filters::checked_settings;

/// Status annotations: the object whose events the Trigger selects, and its UID.
const SOURCE: &str = "switchyard.dev/source";
const SOURCE_UID: &str = "switchyard.dev/source-uid";
/// How many Triggers one Trigger may wait for, through one another.
const MAX_AWAITED_TRIGGERS: usize = 16;

/// What a Trigger asks for, as far as can be told now.
pub(super) struct Wanted {
    pub(super) rule: Verdict<Rule>,
    pub(super) pacing: Pacing,
    /// `None` if it has no selector.
    pub(super) selector: Option<Verdict>,
    pub(super) dependency: Verdict,
    /// `None` if it signs nothing.
    pub(super) signing_keys: Option<Verdict<Vec<SigningKey>>>,
    /// The status annotations for when `rule` is in force.
    pub(super) annotations: BTreeMap<String, String>,
}

impl Wanted {
    pub(super) fn may_deliver(&self) -> bool {
        self.rule.is_ok() && self.dependency.is_ok() && !matches!(self.selector, Some(Err(_)))
    }
}

pub(super) fn wanted_by(
    lookup: &Lookup,
    key: &Key,
    trigger: &Trigger,
    broker: Option<&BrokerView>,
) -> Wanted {
    let settings = checked_settings(trigger).map_err(Problem::invalid_spec);
    let (mut selector, mut dependency, mut source) = (None, Ok(()), None);
    let mut annotations = BTreeMap::new();
    if let Some(named) = settings.as_ref().ok().and_then(|it| it.selector.as_ref()) {
        let found = awaited(lookup, key, named).and_then(|it| source_of(named, it.as_deref()));
        selector = Some(found.as_ref().map(drop).map_err(Problem::clone));
        source = found.ok().or_else(|| last_source(lookup, trigger, named));
        if let Some(SelectedObject { uid, .. }) = &source {
            annotations.insert(SOURCE.into(), identity(named));
            annotations.insert(SOURCE_UID.into(), uid.to_string());
        }
    }
    if let Some(named) = settings.as_ref().ok().and_then(|it| it.dependency.as_ref()) {
        dependency =
            awaited(lookup, key, named).and_then(|it| dependency_ready(named, it.as_deref()));
    }
    let secret = settings.as_ref().ok().and_then(|it| it.signing_secret.as_ref());
    let signing_keys = secret.map(|name| signing_keys(name, key.namespace(), lookup));
    let pacing = settings.as_ref().map(|it| it.pacing).unwrap_or_default();
    let as_knative =
        broker.map_or_else(|| is_on_knatives_class(lookup, trigger), |it| it.as_knative);
    let rule = settings.map(|it| Rule { as_knative, ..rule_of(trigger, &it, source) });
    Wanted { rule, pacing, selector, dependency, signing_keys, annotations }
}

/// The source in force, unless the selector has since been pointed at another object.
fn last_source(lookup: &Lookup, trigger: &Trigger, selector: &Reference) -> Option<SelectedObject> {
    let route = lookup.table.triggers().get(trigger.metadata.uid.as_str())?;
    let shown = trigger.status.annotations.get(SOURCE);
    route.rules.last()?.rule.source.clone().filter(|_| shown == Some(&identity(selector)))
}

fn awaited(lookup: &Lookup, waiter: &Key, reference: &Reference) -> Verdict<Option<Arc<Value>>> {
    check_chain(lookup, &Key::referred(reference, waiter.namespace()))?;
    lookup.referred_with_status(reference, waiter.namespace())
}

/// Triggers that waited for one another in a circle could pass a status round for ever.
fn check_chain(lookup: &Lookup, first: &Key) -> Verdict {
    let mut awaited = vec![first.clone()];
    for _ in 0..=MAX_AWAITED_TRIGGERS {
        awaited.retain(|it| it.is(Kind::Trigger));
        let Some(key) = awaited.pop() else { return Ok(()) };
        let trigger = lookup.object(key).and_then(|object| from_value(&object).ok());
        if let Some(settings) = trigger.and_then(|it| TriggerSettings::of(&it).ok()) {
            let named = settings.selector.iter().chain(&settings.dependency);
            awaited.extend(named.map(|it| Key::referred(it, first.namespace())));
        }
    }
    let message = format!(
        "Trigger {} leads to a circle of Triggers that wait for each other, or to more than \
         {MAX_AWAITED_TRIGGERS} of them",
        first.name()
    );
    Err(Problem::new("CircularDependency", message))
}

/// As kubectl would take it: `PingSource.sources.knative.dev/tick`.
fn identity(Reference { api_version, kind, name, .. }: &Reference) -> String {
    match group_of(api_version) {
        "" => format!("{kind}/{name}"),
        group => format!("{kind}.{group}/{name}"),
    }
}
