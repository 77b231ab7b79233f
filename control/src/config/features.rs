//! What Knative's `config-features` demands of senders. It can tighten the flags, never loosen them.

use serde_json::{Value, json};
use switchyard_model::RoutingTable;

use super::ControlConfig;
use super::authorization::AuthorizationMode;

const OIDC: &str = "authentication-oidc";
const DEFAULT_MODE: &str = "default-authorization-mode";
const ENCRYPTION: &str = "transport-encryption";

/// The default demands nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub(crate) oidc: bool,
    pub(crate) default_mode: AuthorizationMode,
    pub(crate) encryption: Encryption,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Encryption {
    #[default]
    Disabled,
    Permissive,
    Strict,
}

impl Features {
    /// From the ConfigMap's `data`. A value that is not understood counts as the strictest.
    pub(crate) fn read(data: &Value) -> Self {
        let value = |key: &str| data[key].as_str().unwrap_or_default().trim().to_lowercase();
        let unknown = |key: &str, taken: &str| {
            let given = value(key);
            tracing::warn!(
                "{key} in config-features: {given:.64?} is unknown; taking it as {taken}"
            );
        };
        let oidc = match &*value(OIDC) {
            "" | "disabled" | "allowed" => false,
            "enabled" => true,
            _ => {
                unknown(OIDC, "enabled");
                true
            }
        };
        let default_mode = match &*value(DEFAULT_MODE) {
            "" => AuthorizationMode::default(),
            mode => mode.parse().unwrap_or_else(|_| {
                unknown(DEFAULT_MODE, "deny-all");
                AuthorizationMode::DenyAll
            }),
        };
        let encryption = match &*value(ENCRYPTION) {
            "" | "disabled" => Encryption::Disabled,
            "permissive" => Encryption::Permissive,
            "strict" => Encryption::Strict,
            _ => {
                unknown(ENCRYPTION, "strict");
                Encryption::Strict
            }
        };
        Self { oidc, default_mode, encryption }
    }

    /// As [`Self::read`] takes them.
    pub(crate) fn data(self) -> Value {
        let encryption = match self.encryption {
            Encryption::Disabled => "disabled",
            Encryption::Permissive => "permissive",
            Encryption::Strict => "strict",
        };
        let oidc = if self.oidc { "enabled" } else { "disabled" };
        json!({OIDC: oidc, DEFAULT_MODE: self.default_mode.to_string(), ENCRYPTION: encryption})
    }

    /// Those that the stored routes were made under.
    pub(crate) fn stored_in(table: &RoutingTable) -> Self {
        let brokers = table.brokers().values().map(|it| (&it.admission, it.tls_only));
        let sinks = table.sinks().values().map(|it| (&it.admission, it.tls_only));
        let mut features = Self::default();
        for (admission, tls_only) in brokers.chain(sinks) {
            if let Some(mode) = admission.as_ref().and_then(|it| it.knative_mode.as_ref()) {
                features.oidc = true;
                features.default_mode = mode.parse().unwrap_or(AuthorizationMode::DenyAll);
            }
            if tls_only {
                features.encryption = Encryption::Strict;
            }
        }
        features
    }
}

impl ControlConfig {
    /// The configuration of a term under these features.
    pub(crate) fn under(&self, features: Features) -> Self {
        let mut config = self.clone();
        let Some(kubernetes) = &mut config.kubernetes else { return config };
        kubernetes.features = features;
        let mode = match kubernetes.given_authorization_mode {
            Some(given) if features.oidc => given.stricter(features.default_mode),
            given => given.unwrap_or(features.default_mode),
        };
        config.authorization = (features.oidc || self.authorization.is_some()).then_some(mode);
        if features.encryption == Encryption::Strict
            && let Some(secure) = &self.tls.ingress_url
        {
            config.ingress_url = secure.clone();
        }
        config
    }

    pub(crate) fn features(&self) -> Features {
        self.kubernetes.as_ref().map(|it| it.features).unwrap_or_default()
    }

    /// Whether senders have an `https` address: the ingress's own, or a proxy's.
    pub(crate) fn offers_tls(&self) -> bool {
        self.ingress_urls().any(|url| url.scheme() == "https")
    }

    /// Whether the ingress must refuse plain text. Behind a proxy that ends TLS it gets no other.
    pub(crate) fn is_tls_only(&self) -> bool {
        let has_proxy = self.tls.ingress_url.is_none() && self.offers_tls();
        self.features().encryption == Encryption::Strict && !has_proxy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_in_any_case_and_an_unknown_one_is_the_strictest() {
        assert_eq!(Features::read(&Value::Null), Features::default());
        let read = |[oidc, mode, encryption]: [&str; 3]| {
            let it =
                Features::read(&json!({OIDC: oidc, DEFAULT_MODE: mode, ENCRYPTION: encryption}));
            (it.oidc, it.default_mode, it.encryption)
        };
        let known = (true, AuthorizationMode::AllowAll, Encryption::Permissive);
        assert_eq!(read(["Enabled", "Allow-All", "PERMISSIVE"]), known);
        assert_eq!(
            read(["on", "some", "tls"]),
            (true, AuthorizationMode::DenyAll, Encryption::Strict)
        );
    }
}
