//! What one Trigger selects, at each offset of the log.

use std::sync::Arc;

use switchyard_routing::{Revision, TriggerRoute};

use crate::{Candidate, attributes};

pub struct Selection {
    route: Arc<TriggerRoute>,
}

impl Selection {
    pub fn compile(route: &Arc<TriggerRoute>) -> Self {
        Self { route: route.clone() }
    }

    /// Matches with the rule in force at the candidate's offset, as known at revision `as_of`.
    pub(crate) fn matches(&self, candidate: &Candidate, as_of: Revision) -> bool {
        let in_force = self.route.rules.iter().rfind(|version| {
            version.revision <= as_of && version.start(candidate.partition) <= candidate.offset
        });
        in_force.is_some_and(|version| attributes::matches(&version.rule.attributes, candidate))
    }
}
