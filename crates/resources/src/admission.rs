//! What Knative's webhook does to an object on its way in: defaults, validation, immutability.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Problems, from_value, nearest};
use crate::settings::{self, BROKER_CLASS, DEFAULT_BROKER_CLASS};
use crate::shape::{Shape, describe};
use crate::{
    API_VERSION, Broker, DeliverySpec, EventPolicy, FieldError, KINDS, KafkaSink,
    KafkaSinkSettings, KafkaSource, KafkaSourceSettings, ObjectMeta, POLICY_API_VERSION,
    SINK_API_VERSION, SOURCE_API_VERSION, SOURCE_BETA_API_VERSION, Trigger, names,
};

/// The label that tells a Trigger's Broker.
pub const BROKER_LABEL: &str = "eventing.knative.dev/broker";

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
    Shape::of(&api_version, &kind).check(object, "", &mut problems);
    problems.finish(())?;

    let mut problems = Problems::default();
    let AnyObject { metadata } = from_value(object)?;
    metadata.validate(&api_version, &kind, &mut problems);
    match (api_version.as_str(), kind.as_str()) {
        (API_VERSION, "Broker") => {
            default_references(object, &metadata.namespace);
            admit_broker(object, previous, &mut problems)?;
        }
        (API_VERSION, "Trigger") => {
            default_references(object, &metadata.namespace);
            admit_trigger(object, previous, &mut problems)?;
        }
        (SINK_API_VERSION, "KafkaSink") => admit_sink(object, previous, &mut problems)?,
        (SOURCE_API_VERSION | SOURCE_BETA_API_VERSION, "KafkaSource") => {
            default_references(object, &metadata.namespace);
            admit_source(object, previous, &mut problems)?;
        }
        (POLICY_API_VERSION, "EventPolicy") => admit_policy(object, &mut problems)?,
        ("v1", "Namespace") => drop(problems.absorb(crate::Quota::of_namespace(&metadata))),
        _ => drop(problems.absorb(settings::check_none(&metadata, &kind))),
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
    metadata.validate(&api_version, &kind, &mut problems);
    problems.finish(())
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
    let groups = KINDS.map(|(_, versions)| names::group_of(versions[0]));
    let meant_ours = meant_ours || nearest(group, groups).is_some();
    let meant = nearest(&kind, KINDS.map(|(kind, _)| kind)).filter(|_| meant_ours);
    match KINDS.into_iter().find(|(kind, _)| Some(*kind) == meant) {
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

// The functions below index only what the shape has shown to be a mapping or absent.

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

fn admit_broker(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let previous = previous.and_then(|previous| from_value::<Broker>(previous).ok());
    let class = previous.as_ref().and_then(|broker| broker.metadata.annotation(BROKER_CLASS));
    let class = class.unwrap_or(DEFAULT_BROKER_CLASS);
    fill(&mut object["metadata"]["annotations"][BROKER_CLASS], json!(class));
    fill(&mut object["spec"]["delivery"], json!(DeliverySpec::broker_default()));

    let broker: Broker = from_value(object)?;
    broker.validate(problems);
    if let Some(previous) = &previous {
        broker.validate_change(previous, problems);
    }
    Ok(())
}

fn admit_trigger(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    fill(&mut object["spec"]["filter"], json!({}));
    let trigger: Trigger = from_value(object)?;
    let (_, broker) = trigger.broker();
    if !broker.is_empty() && names::check_label_value(broker).is_ok() {
        object["metadata"]["labels"][BROKER_LABEL] = json!(broker);
    }
    trigger.validate(problems);
    if let Some(previous) = previous.and_then(|previous| from_value::<Trigger>(previous).ok()) {
        trigger.validate_change(&previous, problems);
    }
    Ok(())
}

fn admit_sink(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let sink: KafkaSink = from_value(object)?;
    object["spec"]["contentMode"] = json!(sink.spec.content_mode);
    problems.absorb(KafkaSinkSettings::of(&sink));
    if let Some(previous) = previous.and_then(|previous| from_value(previous).ok()) {
        sink.validate_change(&previous, problems);
    }
    Ok(())
}

fn admit_source(
    object: &mut Value,
    previous: Option<&Value>,
    problems: &mut Problems,
) -> Result<(), Vec<FieldError>> {
    let source: KafkaSource = from_value(object)?;
    let previous = previous.and_then(|previous| from_value::<KafkaSource>(previous).ok());
    problems.absorb(KafkaSourceSettings::of(&source));
    let spec = &mut object["spec"];
    spec["consumers"] = json!(source.consumers());
    spec["initialOffset"] = json!(source.spec.initial_offset);
    spec["ordering"] = json!(source.spec.ordering);
    if let Some(previous) = &previous {
        source.validate_change(previous, problems);
        spec["consumerGroup"] = json!(previous.group());
    } else if !source.metadata.uid.is_empty() {
        spec["consumerGroup"] = json!(source.group());
    }
    Ok(())
}

fn admit_policy(object: &mut Value, problems: &mut Problems) -> Result<(), Vec<FieldError>> {
    let policy: EventPolicy = from_value(object)?;
    policy.validate(problems);
    fill(&mut object["spec"], json!({}));
    let namespace = &policy.metadata.namespace;
    for (index, sender) in policy.spec.from.iter().enumerate() {
        if let Some(reference) = sender.reference.as_ref().filter(|_| !namespace.is_empty()) {
            let namespace = reference.namespace_or(namespace);
            object["spec"]["from"][index]["ref"]["namespace"] = json!(namespace);
        }
    }
    Ok(())
}

fn fill(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}
