//! How a KafkaSource connects: each value is one key of a Secret in the source's namespace.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Problems;
use crate::names;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Net {
    pub sasl: Sasl,
    pub tls: Tls,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sasl {
    pub enable: bool,
    pub user: SecretValue,
    pub password: SecretValue,
    /// PLAIN (the default), SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
    #[serde(rename = "type")]
    pub mechanism: SecretValue,
    pub token_provider: SecretValue,
    #[serde(rename = "roleARN")]
    pub role_arn: SecretValue,
    pub aws_region: SecretValue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub enable: bool,
    /// The client's certificate, as PEM.
    pub cert: SecretValue,
    /// The client's private key, as PEM.
    pub key: SecretValue,
    /// The authorities to trust, as PEM. Without it, the system's are.
    pub ca_cert: SecretValue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretValue {
    pub secret_key_ref: Option<SecretKeyRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretKeyRef {
    pub name: String,
    pub key: String,
    /// Whether the Secret or the key may be missing.
    pub optional: bool,
}

impl Net {
    /// The values in use, each with its path below `spec.net`, such as `sasl.user`.
    pub fn references(&self) -> impl Iterator<Item = (&'static str, &SecretKeyRef)> {
        let Self { sasl, tls } = self;
        let values = [
            ("sasl.user", sasl.enable, &sasl.user),
            ("sasl.password", sasl.enable, &sasl.password),
            ("sasl.type", sasl.enable, &sasl.mechanism),
            ("sasl.tokenProvider", sasl.enable, &sasl.token_provider),
            ("sasl.roleARN", sasl.enable, &sasl.role_arn),
            ("sasl.awsRegion", sasl.enable, &sasl.aws_region),
            ("tls.cert", tls.enable, &tls.cert),
            ("tls.key", tls.enable, &tls.key),
            ("tls.caCert", tls.enable, &tls.ca_cert),
        ];
        let enabled = values.into_iter().filter(|(_, enabled, _)| *enabled);
        enabled.filter_map(|(path, _, value)| Some((path, value.secret_key_ref.as_ref()?)))
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        for (field, reference) in self.references() {
            let path = format!("spec.net.{field}.secretKeyRef");
            problems.check(&format!("{path}.name"), names::check_subdomain(&reference.name));
            if reference.key.is_empty() {
                problems.add(format!("{path}.key"), "is required");
            }
        }
    }
}
