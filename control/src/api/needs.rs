//! The right that a request to the resource API takes.

use super::target::Target;
use crate::access::Action;

/// `None` for discovery, which any known caller may read.
pub(super) fn needed<'a>(target: &'a Target, reads: bool) -> Option<Action<'a>> {
    let (collection, object) = match target {
        Target::Collection(collection) => (collection, None),
        Target::Object { collection, key, status } => (collection, Some((key, *status))),
        _ => return None,
    };
    let (group, plural) = (collection.group, collection.plural);
    let namespace = match object {
        // A Namespace holds its tenant's quotas, so that tenant only reads it.
        Some((key, _)) if key.is_core("namespaces") && key.namespace().is_empty() && reads => {
            Some(key.name())
        }
        _ if (group, plural) == ("", "namespaces") => None,
        // The controller trusts what such a status says, such as which topic is whose.
        Some((key, true)) if key.kind().is_some() && !reads => None,
        _ => collection.namespace,
    };
    let action = if reads { Action::read(group, plural) } else { Action::write(group, plural) };
    Some(action.within(namespace))
}
