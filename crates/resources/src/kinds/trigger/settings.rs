//! A Trigger's annotations, read into types.

use crate::annotations::{Annotations, DEPENDENCY_KEY, boolean, nested, number};
use crate::error::Problems;
use crate::meta::annotation_path;
use crate::shape::{LOCAL_REFERENCE, Shape};
use crate::{FieldError, Filter, Pacing, Reference, Trigger, names};

const FILTERS: &str = "switchyard.dev/filters";
const SELECTOR_KEY: &str = "switchyard.dev/selector";
const ROUTE: &str = "switchyard.dev/route";
const ROUTE_ORDER: &str = "switchyard.dev/route-order";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TriggerSettings {
    pub pacing: Pacing,
    /// Those of the annotation, which must pass as well as the spec's.
    pub filters: Vec<Filter>,
    /// From the spec or the annotation. Like `dependency`, it is in the Trigger's namespace.
    pub selector: Option<Reference>,
    pub dependency: Option<Reference>,
    pub route: Option<String>,
    pub route_order: i32,
    pub fallback: bool,
    /// The name of a Secret in the Trigger's namespace.
    pub signing_secret: Option<String>,
}

impl TriggerSettings {
    pub fn of(trigger: &Trigger) -> Result<Self, Vec<FieldError>> {
        let mut annotations = Annotations::of(&trigger.metadata);
        trigger.validate_broker_ref(&mut annotations.problems);
        annotations.read("eventing.knative.dev/injection", |text| injection(text, trigger));
        let route_order = annotations.read(ROUTE_ORDER, |text| number(text, i32::MIN..=i32::MAX));
        if route_order.is_some() && !annotations.has(ROUTE) {
            let message = format!("has no effect without `{ROUTE}`");
            annotations.problems.add(annotation_path(ROUTE_ORDER), message);
        }
        let settings = Self {
            pacing: Pacing::read(&mut annotations),
            filters: annotations.read_nested(FILTERS, filters).unwrap_or_default(),
            selector: selector(trigger, &mut annotations),
            // Knative takes any field of an object reference here.
            dependency: annotations.read_nested(DEPENDENCY_KEY, |text, path| {
                local(&nested(text, Shape::Open(LOCAL_REFERENCE), path)?, trigger, path)
            }),
            route: annotations
                .read(ROUTE, |name| names::check_path_segment(name).map(|()| name.to_owned())),
            route_order: route_order.unwrap_or_default(),
            fallback: annotations.read("switchyard.dev/fallback", boolean).unwrap_or_default(),
            signing_secret: annotations.read("switchyard.dev/signing-secret", |name| {
                names::check_subdomain(name).map(|()| name.to_owned())
            }),
        };
        annotations.finish("Trigger", settings)
    }

    /// The Trigger's two lists of filters, each with its path.
    pub fn filter_lists<'a>(&'a self, trigger: &'a Trigger) -> [(String, &'a [Filter]); 2] {
        [("spec.filters".into(), &trigger.spec.filters), (annotation_path(FILTERS), &self.filters)]
    }
}

/// Reads a JSON or YAML list like `spec.filters`. Errors name `path`.
pub fn parse_filters(text: &str, path: &str) -> Result<Vec<Filter>, Vec<FieldError>> {
    nested(text, Shape::Filters, path)
}

fn filters(text: &str, path: &str) -> Result<Vec<Filter>, Vec<FieldError>> {
    let filters = parse_filters(text, path)?;
    if filters.is_empty() {
        return Err(vec![FieldError::new(path, "is an empty list; give a filter, or remove it")]);
    }
    Ok(filters)
}

fn selector(trigger: &Trigger, annotations: &mut Annotations) -> Option<Reference> {
    let in_spec = trigger.spec.filter.selector.as_ref().and_then(|selector| {
        annotations.problems.absorb(local(selector, trigger, "spec.filter.selector"))
    });
    let annotated = annotations.read_nested(SELECTOR_KEY, |text, path| {
        local(&nested(text, Shape::Closed(LOCAL_REFERENCE), path)?, trigger, path)
    });
    if in_spec.is_some() && annotated.is_some() && in_spec != annotated {
        let message = "differs from `spec.filter.selector`; keep one of them";
        annotations.problems.add(annotation_path(SELECTOR_KEY), message);
    }
    let selector = in_spec.or(annotated);
    // A selector decides the `sourceid` that the Broker gives to everyone's events.
    if selector.is_some() && trigger.is_guest() {
        let message = "names a Broker of another namespace, so the Trigger cannot have a selector";
        annotations.problems.add("spec.brokerRef", message);
    }
    selector
}

/// Checks a reference that may not leave the Trigger's namespace.
fn local(given: &Reference, trigger: &Trigger, path: &str) -> Result<Reference, Vec<FieldError>> {
    let (mut problems, own) = (Problems::default(), &trigger.metadata.namespace);
    given.validate(path, &mut problems);
    if given.namespace_or(own) != own {
        problems.add(format!("{path}.namespace"), format!("must be the Trigger's own, {own:?}"));
    }
    problems.finish(Reference { namespace: None, ..given.clone() })
}

fn injection(text: &str, trigger: &Trigger) -> Result<(), String> {
    match text {
        "enabled" | "disabled" if trigger.spec.broker == "default" => Ok(()),
        "enabled" | "disabled" => Err("is only for Triggers of the Broker `default`".to_owned()),
        _ => Err(format!("{text:?} is neither `enabled` nor `disabled`")),
    }
}
