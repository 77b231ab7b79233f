//! Which of the ConfigMaps for telemetry are in force.

use std::collections::HashMap;

use serde_json::Value;

use crate::runtime::ConfigMaps;
use crate::shared::observability::TELEMETRY_CONFIGS;

/// The `data` of each by its place and name, once it has been looked for.
pub(super) type Listed = HashMap<(Place, &'static str), Option<Value>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    System,
    Knative,
}

/// One in the system namespace hides Knative's of the same name.
pub(super) fn in_force(listed: &Listed) -> Option<ConfigMaps> {
    let mut configs = ConfigMaps::new();
    for name in TELEMETRY_CONFIGS {
        let data = match listed.get(&(Place::System, name))? {
            None => listed.get(&(Place::Knative, name))?,
            own => own,
        };
        configs.extend(data.clone().map(|data| (name.to_owned(), data)));
    }
    Some(configs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn knatives_count_where_the_system_namespace_has_none() {
        let [first, second, third] = TELEMETRY_CONFIGS;
        let mut listed = Listed::from([
            ((Place::System, first), Some(json!("ours"))),
            ((Place::Knative, first), Some(json!("hidden"))),
            ((Place::System, second), None),
            ((Place::Knative, second), Some(json!("theirs"))),
            ((Place::System, third), None),
        ]);
        assert_eq!(in_force(&listed), None);
        listed.insert((Place::Knative, third), None);
        let expected = [(first.into(), json!("ours")), (second.into(), json!("theirs"))];
        assert_eq!(in_force(&listed), Some(expected.into()));
    }
}
