//! What Knative's webhook does to an object on its way in: defaults, validation, immutability.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Problems, from_value, nearest};
use crate::kinds::shape_of;
use crate::shape::describe;
use crate::{FieldError, Kind, ObjectMeta, Quota, annotations, names};

const REFERENCES: [&str; 4] =
    ["/spec/config", "/spec/subscriber/ref", "/spec/sink/ref", "/spec/delivery/deadLetterSink/ref"];

#[derive(Deserialize)]
struct AnyObject {
    #[serde(default)]
    metadata: ObjectMeta,
}

/// Fills in the defaults of `object` and checks it, as a change to `previous` if there is one.
/// Set its namespace first: references default to it. Its status is left as it is.
pub fn admit(object: &mut Value, previous: Option<&Value>) -> Result<(), Vec<FieldError>> {
    let (api_version, kind) = type_of(object)?;
    let mut problems = Problems::default();
    shape_of(&api_version, &kind).check(object, "", &mut problems);
    problems.finish(())?;

    let mut problems = Problems::default();
    let AnyObject { metadata } = from_value(object)?;
    metadata.validate(name_rule(&api_version, &kind), &mut problems);
    match Kind::of(&api_version, &kind) {
        Some(kind) => {
            default_references(object, &metadata.namespace);
            (kind.row().admit)(object, previous, &mut problems)?;
        }
        None if api_version == "v1" && kind == "Namespace" => {
            problems.absorb(Quota::of_namespace(&metadata));
        }
        None => drop(problems.absorb(annotations::check_none(&metadata, &kind))),
    }
    problems.finish(())
}

/// Checks only what says which object this is: its type, namespace and name.
pub fn check_identity(object: &Value) -> Result<(), Vec<FieldError>> {
    let (api_version, kind) = type_of(object)?;
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    let metadata =
        ObjectMeta { name: text("name"), namespace: text("namespace"), ..ObjectMeta::default() };
    let mut problems = Problems::default();
    metadata.validate(name_rule(&api_version, &kind), &mut problems);
    problems.finish(())
}

fn name_rule(api_version: &str, kind: &str) -> fn(&str) -> Result<(), String> {
    match (api_version, kind) {
        ("v1", "Namespace" | "Service") => names::check_label,
        ("v1" | crate::API_VERSION, _) => names::check_subdomain,
        _ if Kind::of(api_version, kind).is_some() => names::check_subdomain,
        _ => names::check_path_segment,
    }
}

fn type_of(object: &Value) -> Result<(String, String), Vec<FieldError>> {
    let mut problems = Problems::default();
    if !object.is_object() {
        let message = format!("a resource must be a mapping, not {}", describe(object));
        return Err(vec![FieldError::new("", message)]);
    }
    let text = |field: &str| object[field].as_str().unwrap_or_default().to_owned();
    let (api_version, kind) = (text("apiVersion"), text("kind"));
    problems.check("apiVersion", names::check_api_version(&api_version));

    // A misspelt kind of ours would be stored as some other kind, and do nothing.
    let group = names::group_of(&api_version);
    let meant_ours = group.is_empty() || group.contains("knative");
    let groups = Kind::ALL.map(Kind::group);
    let meant_ours = meant_ours || nearest(group, groups).is_some();
    let meant = nearest(&kind, Kind::ALL.map(Kind::name)).filter(|_| meant_ours);
    match meant.and_then(Kind::named).map(|kind| (kind.name(), kind.api_versions())) {
        Some((meant, _)) if meant != kind => {
            problems.add("kind", format!("{kind:?} is not known; did you mean `{meant}`?"));
        }
        Some((_, versions))
            if !versions.contains(&api_version.as_str())
                && names::check_api_version(&api_version).is_ok() =>
        {
            problems
                .add("apiVersion", format!("must be `{}` for a {kind}", versions.join("` or `")));
        }
        _ => drop(problems.check("kind", names::check_kind(&kind))),
    }
    problems.finish((api_version, kind))
}

fn default_references(object: &mut Value, namespace: &str) {
    for pointer in REFERENCES {
        if let Some(reference) = object.pointer_mut(pointer)
            && !namespace.is_empty()
            && reference["namespace"].as_str().is_none_or(str::is_empty)
        {
            reference["namespace"] = json!(namespace);
        }
    }
}
