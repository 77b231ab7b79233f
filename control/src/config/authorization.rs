//! Who may send to a Broker or a sink that no EventPolicy covers.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthorizationMode {
    /// The service accounts of its namespace.
    #[default]
    AllowSameNamespace,
    /// Anyone with a valid token.
    AllowAll,
    DenyAll,
}

impl AuthorizationMode {
    pub(crate) fn stricter(self, other: Self) -> Self {
        if self == Self::AllowAll || other == Self::DenyAll { other } else { self }
    }
}

impl fmt::Display for AuthorizationMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AllowSameNamespace => "allow-same-namespace",
            Self::AllowAll => "allow-all",
            Self::DenyAll => "deny-all",
        })
    }
}

impl FromStr for AuthorizationMode {
    type Err = &'static str;

    /// In any case, as Knative's `config-features` takes it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut modes = [Self::AllowSameNamespace, Self::AllowAll, Self::DenyAll].into_iter();
        (modes.find(|mode| mode.to_string().eq_ignore_ascii_case(text)))
            .ok_or("expected allow-same-namespace, allow-all or deny-all")
    }
}
