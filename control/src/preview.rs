//! The routes that manifests would give, worked out with no server.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use switchyard_model::{Rule, RuleVersion, TriggerRoute};
use switchyard_resources::manifest::Manifest;
use switchyard_resources::{
    BROKER_CLASS, FieldError, Guests, Kind, Trigger, TriggerSettings, admit, from_value,
};

use crate::error::ControlError;
use crate::key::Key;
use crate::kinds::broker::is_knatives_class;
use crate::kinds::trigger::{rule_of, source_of};
use crate::manifests::check_manifests;

/// The rules of one Broker's Triggers, in name order and with no `delivery`. Selectors resolve
/// against the manifests; an object that gives no `metadata.uid` has a made-up one.
pub fn preview(
    manifests: &[Manifest],
    namespace: &str,
    broker: &str,
) -> Result<Vec<Arc<TriggerRoute>>, ControlError> {
    check_manifests(manifests).map_err(ControlError::Manifests)?;
    let objects: Objects = manifests.iter().map(|it| (Key::of(&it.object), it)).collect();
    let broker = Key::broker(namespace, broker);
    let metadata = objects.get(&broker).and_then(|it| from_value(&it.object["metadata"]).ok());
    let guests = metadata.as_ref().map(Guests::of).unwrap_or_default();
    let ours = objects.iter().filter(|(key, manifest)| {
        key.is(Kind::Trigger)
            && Key::broker_of(&manifest.object) == broker
            && (key.namespace() == namespace || guests.admit(key.namespace()))
    });
    ours.map(|(key, manifest)| {
        route(key, &manifest.object, &objects).map(Arc::new).map_err(|errors| {
            ControlError::Manifests(errors.iter().map(|error| manifest.locate(error)).collect())
        })
    })
    .collect()
}

type Objects<'a> = BTreeMap<Key, &'a Manifest>;

fn route(key: &Key, object: &Value, objects: &Objects) -> Result<TriggerRoute, Vec<FieldError>> {
    let mut object = object.clone();
    object["metadata"]["namespace"] = key.namespace().into();
    admit(&mut object, None)?;
    let trigger: Trigger = from_value(&object)?;
    let settings = TriggerSettings::of(&trigger)?;
    let source = settings.selector.as_ref().and_then(|selector| {
        let key = Key::referred(selector, key.namespace());
        let mut source = source_of(selector, objects.get(&key).map(|it| &it.object)).ok()?;
        if source.uid.is_empty() {
            source.uid = key.as_str().into();
        }
        Some(source)
    });
    let broker = objects.get(&Key::broker_of(&object));
    let class = broker.and_then(|it| it.object["metadata"]["annotations"][BROKER_CLASS].as_str());
    let as_knative = is_knatives_class(class);
    Ok(TriggerRoute {
        uid: key.as_str().into(),
        broker: Key::broker_of(&object).as_str().into(),
        namespace: key.namespace().into(),
        name: key.name().into(),
        rules: vec![RuleVersion {
            rule: Rule { as_knative, ..rule_of(&trigger, &settings, source) },
            ..Default::default()
        }],
        ..TriggerRoute::default()
    })
}
