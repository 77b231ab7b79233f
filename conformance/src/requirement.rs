//! Who asks for the behaviour that a check looks at, and how firmly.

use std::fmt;

/// A set of checks that is run, or left out, as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Profile {
    /// The Knative Eventing and CloudEvents specifications.
    Specification,
    /// The HTTP binding's percent-encoding, which Knative's Brokers do not follow.
    HeaderEncoding,
    /// Knative's own Brokers, beyond the specifications.
    Conventions,
    /// Switchyard, beyond Knative or where Knative's Brokers disagree.
    Extensions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Must,
    Should,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Document {
    ControlPlane,
    DataPlane,
    CloudEvents,
    HttpBinding,
    JsonFormat,
    /// What Knative's Brokers do, which no specification records.
    Knative,
    Switchyard,
}

#[derive(Clone, Copy, Debug)]
pub struct Requirement {
    pub level: Level,
    pub document: Document,
    pub section: &'static str,
    /// Empty where the check's name says it all.
    pub summary: &'static str,
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?.get_name())
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Must => "MUST",
            Self::Should => "SHOULD",
        })
    }
}

impl fmt::Display for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::ControlPlane => "Knative Eventing control plane",
            Self::DataPlane => "Knative Eventing data plane",
            Self::CloudEvents => "CloudEvents",
            Self::HttpBinding => "CloudEvents HTTP binding",
            Self::JsonFormat => "CloudEvents JSON format",
            Self::Knative => "Knative's conventions",
            Self::Switchyard => "Switchyard's extensions",
        })
    }
}
