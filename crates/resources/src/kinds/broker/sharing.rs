//! How a Broker is offered to others: to Triggers of other namespaces, and under a host name.

use crate::annotations::boolean;
use crate::{ObjectMeta, names};

pub const ALLOWED_NAMESPACES: &str = "switchyard.dev/allowed-namespaces";
pub const HOST_NAME: &str = "switchyard.dev/host-name";
/// Ends the name of the Service that stands for one Broker.
pub const SERVICE_SUFFIX: &str = "-kn-broker";

const EVERY_NAMESPACE: &str = "*";

/// The other namespaces whose Triggers may use a Broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guests(Vec<String>);

impl Guests {
    /// A slip in one entry takes nothing from the others, and admits no one.
    pub fn of(broker: &ObjectMeta) -> Self {
        let list = broker.annotation(ALLOWED_NAMESPACES).unwrap_or_default();
        Self(entries(list).map(str::to_owned).collect())
    }

    pub fn admit(&self, namespace: &str) -> bool {
        self.0 == [EVERY_NAMESPACE] || self.0.iter().any(|guest| guest == namespace)
    }

    pub(crate) fn check(list: &str) -> Result<(), String> {
        if list.trim() == EVERY_NAMESPACE {
            return Ok(());
        }
        entries(list).try_for_each(names::check_label).map_err(|cause| {
            format!("must be `{EVERY_NAMESPACE}` alone, or namespaces with commas between: {cause}")
        })
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// The name of the Service that a Broker asks for, if it asks for one and can have it.
pub fn host_service(broker: &ObjectMeta) -> Option<String> {
    service_name(broker.annotation(HOST_NAME)?, &broker.name).ok().flatten()
}

pub(crate) fn service_name(wanted: &str, broker: &str) -> Result<Option<String>, String> {
    if !boolean(wanted)? {
        return Ok(None);
    }
    let name = format!("{broker}{SERVICE_SUFFIX}");
    if names::check_label(&name).is_err() || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
        return Err(format!(
            "{name:?} cannot name a Service: the Broker's name must start with a letter, and have \
             no dots and at most 53 characters"
        ));
    }
    Ok(Some(name))
}
