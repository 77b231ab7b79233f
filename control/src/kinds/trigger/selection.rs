//! From a Trigger, and the object that its selector names, to its rule.

use std::collections::BTreeSet;

use serde_json::Value;
use switchyard_model::{Priority, Rule, RuleVersion, SelectedObject};
use switchyard_resources::{READY, Reference, Trigger, TriggerSettings};

use crate::key::text;
use crate::kinds::event_policy::subjects_of;
use crate::runtime::{Problem, Verdict};

/// The sources that one object may list.
const MAX_SOURCE_NAMES: usize = 1024;

pub(super) fn nothing() -> Rule {
    Rule { matches_nothing: true, ..Rule::default() }
}

/// A selector that has no `source` matches nothing.
pub(crate) fn rule_of(
    trigger: &Trigger,
    settings: &TriggerSettings,
    source: Option<SelectedObject>,
) -> Rule {
    if settings.selector.is_some() && source.is_none() {
        return nothing();
    }
    let spec = &trigger.spec;
    let attributes = spec.filters.is_empty().then(|| spec.filter.attributes.clone());
    Rule {
        attributes: attributes.unwrap_or_default(),
        filters: [&spec.filters[..], &settings.filters].concat(),
        source,
        claim: Priority {
            route: settings.route.as_ref().map(|route| scoped(route, trigger)),
            order: settings.route_order,
            fallback: settings.fallback,
        },
        ..Rule::default()
    }
}

/// A guest competes only with Triggers of its own namespace. No route's name has a slash.
fn scoped(route: &str, trigger: &Trigger) -> String {
    if trigger.is_guest() {
        format!("{}/{route}", trigger.metadata.namespace)
    } else {
        route.into()
    }
}

/// The rule as it is stored after `earlier`, where its source names the UID that it replaced.
pub(super) fn following(earlier: &[RuleVersion], mut rule: Rule) -> Rule {
    let last = earlier.iter().rev().find_map(|version| version.rule.source.as_ref());
    if let Some((source, last)) = rule.source.as_mut().zip(last) {
        source.former_uid =
            if source.uid == last.uid { last.former_uid.clone() } else { Some(last.uid.clone()) };
    }
    rule
}

/// What a selector stands for, given the object that it names.
pub(crate) fn source_of(selector: &Reference, object: Option<&Value>) -> Verdict<SelectedObject> {
    let object = object.ok_or_else(|| missing("SourceDoesNotExist", selector))?;
    readiness("SourceNotReady", selector, object)?;
    let listed = object["status"]["ceAttributes"].as_array().into_iter().flatten();
    let names: BTreeSet<_> =
        listed.map(|it| text(it, "/source")).filter(|name| !name.is_empty()).collect();
    if names.len() > MAX_SOURCE_NAMES {
        let (object, count) = (named(selector), names.len());
        let message = format!("{object} lists {count} sources; the limit is {MAX_SOURCE_NAMES}");
        return Err(Problem::new("TooManySources", message));
    }
    let names = names.into_iter().map(str::to_owned).collect();
    let (uid, subjects) = (text(object, "/metadata/uid").into(), subjects_of(object).into());
    Ok(SelectedObject { uid, names, former_uid: None, subjects })
}

pub(super) fn dependency_ready(dependency: &Reference, object: Option<&Value>) -> Verdict {
    let object = object.ok_or_else(|| missing("DependencyDoesNotExist", dependency))?;
    let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
    if object["status"]["observedGeneration"].as_i64().is_some_and(|seen| seen < generation) {
        let message = format!("the status of {} is of an earlier generation", named(dependency));
        return Err(Problem::pending("GenerationNotEqual", message));
    }
    readiness("DependencyNotReady", dependency, object)
}

/// An object with no conditions at all, such as a ConfigMap, is ready. Knative's kinds always get
/// conditions, so one of them that has none is yet to be reconciled.
fn readiness(reason: &'static str, reference: &Reference, object: &Value) -> Verdict {
    let conditions = object["status"]["conditions"].as_array().filter(|all| !all.is_empty());
    if conditions.is_none() && !reference.api_version.contains(".knative.dev/") {
        return Ok(());
    }
    let Some(ready) = conditions.into_iter().flatten().find(|condition| condition["type"] == READY)
    else {
        let message = format!("{} has no Ready condition", named(reference));
        return Err(Problem::pending(reason, message));
    };
    let message = || {
        let parts = [
            &format!("{} is not ready", named(reference)),
            text(ready, "/reason"),
            text(ready, "/message"),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    };
    match text(ready, "/status") {
        "True" => Ok(()),
        "False" => Err(Problem::new(reason, message())),
        _ => Err(Problem::pending(reason, message())),
    }
}

fn missing(reason: &'static str, reference: &Reference) -> Problem {
    Problem::new(reason, format!("{} does not exist", named(reference)))
}

fn named(reference: &Reference) -> String {
    format!("{} {}", reference.kind, reference.name)
}
