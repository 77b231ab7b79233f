//! The table of the kinds that Switchyard serves. Each has a folder, which holds its row.

use serde_json::Value;

use crate::FieldError;
use crate::cell::Column;
use crate::crd::Definition;
use crate::error::Problems;
use crate::names::group_of;
use crate::shape::{ANY_OBJECT, KEY_VALUES, Shape};

mod broker;
mod event_policy;
mod kafka_sink;
mod kafka_source;
mod ping_source;
mod trigger;

macro_rules! kinds {
    ($($kind:ident in $folder:ident,)+) => {
        $(pub use $folder::*;)+

        /// Match on it with no `_` arm, so that the compiler finds every place that a new kind needs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Kind {
            $($kind,)+
        }

        impl Kind {
            pub const ALL: [Self; [$(Self::$kind),+].len()] = [$(Self::$kind),+];

            pub(crate) fn row(self) -> &'static Row {
                match self {
                    $(Self::$kind => &$folder::ROW,)+
                }
            }
        }
    };
}

kinds! {
    Broker in broker,
    Trigger in trigger,
    KafkaSink in kafka_sink,
    KafkaSource in kafka_source,
    EventPolicy in event_policy,
    PingSource in ping_source,
}

/// The part that a kind plays in the way of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Takes events at an address.
    Addressable,
    /// Sends on the events of an addressable.
    Subscription,
    /// Makes events and sends them to a sink.
    Source,
    Policy,
}

pub(crate) struct Row {
    name: &'static str,
    plural: &'static str,
    /// Newest first. All have the same fields.
    api_versions: &'static [&'static str],
    role: Role,
    shape: Shape,
    definition: fn() -> Definition,
    pub(crate) admit: Admit,
    /// Those between the name and the age.
    pub(crate) columns: &'static [Column],
}

/// Fills in defaults and validates an object that has its shape, as a change to the previous one.
type Admit = fn(&mut Value, Option<&Value>, &mut Problems) -> Result<(), Vec<FieldError>>;

impl Kind {
    /// The kind of an object with this `apiVersion` and `kind`, if it is one of ours.
    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        Self::named(name).filter(|it| it.api_versions().contains(&api_version))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    pub fn of_plural(group: &str, plural: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.plural() == plural && it.group() == group)
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn plural(self) -> &'static str {
        self.row().plural
    }

    /// The preferred one is first.
    pub fn api_versions(self) -> &'static [&'static str] {
        self.row().api_versions
    }

    /// The oldest, which Knative stores too, and which every cluster with the kind serves.
    pub fn stored_version(self) -> &'static str {
        self.api_versions()[self.api_versions().len() - 1]
    }

    pub fn group(self) -> &'static str {
        group_of(self.stored_version())
    }

    pub fn role(self) -> Role {
        self.row().role
    }

    /// Its CustomResourceDefinition, as the API server takes it.
    pub fn definition(self) -> Value {
        (self.row().definition)().into_json(self.name(), self.api_versions())
    }
}

/// The fields that an object of any kind may have.
pub(crate) fn shape_of(api_version: &str, kind: &str) -> Shape {
    match Kind::of(api_version, kind) {
        Some(kind) => kind.row().shape,
        None if api_version == "v1" && matches!(kind, "ConfigMap" | "Secret") => KEY_VALUES,
        None => ANY_OBJECT,
    }
}

fn fill(field: &mut Value, default: Value) {
    if field.is_null() {
        *field = default;
    }
}
