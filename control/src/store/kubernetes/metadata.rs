//! What the controller changes outside a status: finalizers, and the class and label that
//! Knative's webhook would have set.

use serde_json::{Value, json};
use switchyard_resources::{BROKER_CLASS, BROKER_LABEL};

use super::cache::{Cache, Owner};
use super::object::Object;
use crate::kinds::row;
use crate::shared::row::Ownership;

/// The merge patch that an object needs, if any.
pub(super) fn patch_for(cache: &Cache, object: &Object, finalizer: &str) -> Option<Value> {
    let mut changes = Value::Null;
    let finalizers = finalizers(cache, object, finalizer);
    if finalizers != object.finalizers {
        changes["finalizers"] = json!(finalizers);
    }
    if cache.owner(object) == Owner::Us && !object.deleting {
        if row(object.kind).ownership == Ownership::Class && object.class.is_none() {
            changes["annotations"][BROKER_CLASS] = json!(cache.default_class);
        }
        if let Some(broker) = object.broker.as_ref().filter(|_| object.lacks_broker_label) {
            changes["labels"][BROKER_LABEL] = json!(broker.name());
        }
    }
    changes.as_object_mut()?.insert("resourceVersion".into(), object.version.to_string().into());
    Some(json!({"metadata": changes}))
}

fn finalizers(cache: &Cache, object: &Object, own: &str) -> Vec<String> {
    let mut finalizers = object.finalizers.clone();
    let inherited = |name: &String| row(object.kind).inherited_finalizers.contains(&name.as_str());
    let swept = cache.claims.get(&object.id).copied();
    let has_own = finalizers.iter().any(|name| name == own);
    let is_kept = cache.vacancies.has(&object.key, &object.id);
    let awaits_sweep = swept == Some(false) && !is_kept && (object.has_logs || has_own);
    match cache.owner(object) {
        // Its class was ours once. Without a claim, the finalizer is a namesake installation's.
        Owner::Other if swept.is_some() => finalizers.retain(|name| name != own),
        Owner::Us if object.deleting && !awaits_sweep => {
            finalizers.retain(|name| name != own && !inherited(name));
        }
        Owner::Us if !object.deleting && object.has_logs && !has_own => finalizers.push(own.into()),
        // A Trigger that outlived a Broker of Knative's Kafka class, which we serve in its place.
        Owner::Nobody if object.deleting && cache.serves_class("Kafka") => {
            finalizers.retain(|name| !inherited(name));
        }
        _ => {}
    }
    finalizers
}
