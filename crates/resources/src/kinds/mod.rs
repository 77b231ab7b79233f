//! The table of the kinds that Switchyard serves.

use crate::names::group_of;
use crate::{
    API_VERSION, POLICY_API_VERSION, SINK_API_VERSION, SOURCE_API_VERSION, SOURCE_BETA_API_VERSION,
};

/// Match on it with no `_` arm, so that the compiler finds every place that a new kind needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Broker,
    Trigger,
    KafkaSink,
    KafkaSource,
    EventPolicy,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Broker, Self::Trigger, Self::KafkaSink, Self::KafkaSource, Self::EventPolicy];

    fn row(self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self {
            Self::Broker => ("Broker", "brokers", &[API_VERSION]),
            Self::Trigger => ("Trigger", "triggers", &[API_VERSION]),
            Self::KafkaSink => ("KafkaSink", "kafkasinks", &[SINK_API_VERSION]),
            Self::KafkaSource => {
                ("KafkaSource", "kafkasources", &[SOURCE_API_VERSION, SOURCE_BETA_API_VERSION])
            }
            Self::EventPolicy => ("EventPolicy", "eventpolicies", &[POLICY_API_VERSION]),
        }
    }

    /// The kind of an object with this `apiVersion` and `kind`, if it is one of ours.
    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|it| it.name() == name && it.api_versions().contains(&api_version))
    }

    pub fn of_plural(group: &str, plural: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.plural() == plural && it.group() == group)
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn plural(self) -> &'static str {
        self.row().1
    }

    /// The preferred one is first.
    pub fn api_versions(self) -> &'static [&'static str] {
        self.row().2
    }

    pub fn group(self) -> &'static str {
        group_of(self.api_versions()[0])
    }
}
