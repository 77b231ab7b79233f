//! The fake's resource API.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use serde_json::{Value, json};

use super::Fault;
use super::fake::{Fake, Key, text};

const CLASS: &str = "eventing.knative.dev/broker.class";
const IMMUTABLE: [(&str, Fault); 3] = [
    ("/metadata/annotations/eventing.knative.dev~1broker.class", Fault::MutableClass),
    ("/spec/config", Fault::MutableConfig),
    ("/spec/broker", Fault::MutableBroker),
];

type Answer = Result<Json<Value>, StatusCode>;

pub(super) async fn create(
    State(fake): State<Arc<Fake>>,
    Path((namespace, plural)): Path<(String, String)>,
    Json(mut object): Json<Value>,
) -> Answer {
    if plural == "triggers" && !is_complete_trigger(&object["spec"]) {
        return Err(StatusCode::BAD_REQUEST);
    }
    if plural == "brokers" && object["metadata"]["annotations"][CLASS].is_null() {
        object["metadata"]["annotations"][CLASS] = json!("Fake");
    }
    object["metadata"]["generation"] = json!(1);
    let key = (namespace, plural, text(&object["metadata"]["name"]).to_owned());
    let mut objects = fake.objects.lock().unwrap();
    if objects.contains_key(&key) {
        return Err(StatusCode::CONFLICT);
    }
    objects.insert(key, object.clone());
    Ok(Json(object))
}

pub(super) async fn read(State(fake): State<Arc<Fake>>, Path(key): Path<Key>) -> Answer {
    fake.get(&key.0, &key.1, &key.2).map(Json).ok_or(StatusCode::NOT_FOUND)
}

pub(super) async fn patch(
    State(fake): State<Arc<Fake>>,
    Path(key): Path<Key>,
    Json(patch): Json<Value>,
) -> Answer {
    let mut objects = fake.objects.lock().unwrap();
    let stored = objects.get_mut(&key).ok_or(StatusCode::NOT_FOUND)?;
    let mut edited = stored.clone();
    merge(&mut edited, patch);
    for (pointer, fault) in IMMUTABLE {
        if edited.pointer(pointer) != stored.pointer(pointer) && !fake.has(fault) {
            return Err(StatusCode::BAD_REQUEST);
        }
    }
    edited["metadata"]["generation"] =
        json!(stored["metadata"]["generation"].as_u64().unwrap() + 1);
    *stored = edited.clone();
    Ok(Json(edited))
}

pub(super) async fn delete(State(fake): State<Arc<Fake>>, Path(key): Path<Key>) -> Answer {
    fake.objects.lock().unwrap().remove(&key).map(Json).ok_or(StatusCode::NOT_FOUND)
}

fn is_complete_trigger(spec: &Value) -> bool {
    let subscriber = &spec["subscriber"];
    let has_target = match &subscriber["ref"] {
        Value::Null => subscriber["uri"].is_string(),
        reference => ["apiVersion", "kind", "name"].iter().all(|name| reference[name].is_string()),
    };
    spec["broker"].is_string() && has_target
}

fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(members) if target.is_object() => {
            members.into_iter().for_each(|(name, value)| merge(&mut target[name], value));
        }
        other => *target = other,
    }
}
