//! Trust bundles: the labelled ConfigMaps of the system namespace and of Knative's, whose
//! certificates every delivery trusts.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use switchyard_auth::tls::{certificates_in, roots};
use switchyard_model::Change;

use crate::runtime::{ConfigMaps, Runtime};

pub(crate) const TRUST_BUNDLE: &str = "networking.knative.dev/trust-bundle";
/// Of distinct certificates as PEM. Each TLS client configuration holds a copy.
const MAX_TRUST_BYTES: usize = 512 << 10;
const BLOCK_END: &str = "-----END CERTIFICATE-----\n";

pub(crate) fn is_bundle(config_map: &Value) -> bool {
    config_map["metadata"]["labels"][TRUST_BUNDLE] == "true"
}

/// Until the bundles can be read, the stored trust stands.
pub(crate) fn reconcile_trust(runtime: &mut Runtime) {
    let Some(bundles) = runtime.store().trust_bundles(&runtime.config.system_namespace) else {
        return;
    };
    let trust = Some(combine(&bundles, MAX_TRUST_BYTES)).filter(|pem| !pem.is_empty());
    if trust.as_deref() != runtime.table.trust().map(|pem| &**pem) {
        runtime.stage(Change::SetTrust(trust.map(Into::into)));
    }
}

/// Each usable certificate once. A bad one costs only itself.
fn combine(bundles: &ConfigMaps, max_bytes: usize) -> String {
    let (mut combined, mut seen) = (String::new(), BTreeSet::new());
    for (name, bundle) in bundles {
        let (mut usable, mut unusable, mut no_room) = (0, 0, 0);
        for pem in texts(bundle).map(|text| certificates_in(&text)) {
            for block in pem.split_inclusive(BLOCK_END) {
                if roots(block).is_err() || !block.ends_with(BLOCK_END) {
                    unusable += 1;
                } else if seen.contains(block) {
                    usable += 1;
                } else if combined.len() + block.len() > max_bytes {
                    no_room += 1;
                } else {
                    usable += 1;
                    combined.push_str(block);
                    seen.insert(block.to_owned());
                }
            }
        }
        if usable == 0 || unusable + no_room > 0 {
            tracing::warn!(
                config_map = name,
                "a trust bundle has {usable} certificates in use, {unusable} that are malformed \
                 and {no_room} beyond the limit of {max_bytes} bytes for all bundles"
            );
        }
    }
    combined
}

fn texts(bundle: &Value) -> impl Iterator<Item = String> {
    let values = |field| {
        let entries = bundle[field].as_object().into_iter().flatten();
        entries.filter_map(|(_, value)| value.as_str())
    };
    let decoded = values("binaryData").filter_map(|text| BASE64_STANDARD.decode(text).ok());
    values("data").map(Into::into).chain(decoded.filter_map(|it| String::from_utf8(it).ok()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn certificate() -> String {
        rcgen::generate_simple_self_signed(["a.test".into()]).unwrap().cert.pem()
    }

    #[test]
    fn each_usable_certificate_is_kept_once_and_nothing_else() {
        let (first, second) = (certificate(), certificate());
        let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
        let broken = format!("-----BEGIN CERTIFICATE-----\nAAAA\n{BLOCK_END}");
        let untidy = format!("\u{feff}{first}# note\n{key}").replace('\n', "\r\n");
        let bundles = ConfigMaps::from([
            ("a".into(), json!({"data": {"bad": broken + &first, "untidy": untidy, "n": 1}})),
            ("b".into(), json!({"binaryData": {"ca": BASE64_STANDARD.encode(&second)}})),
        ]);
        assert_eq!(combine(&bundles, MAX_TRUST_BYTES), first + &second);
    }

    #[test]
    fn what_is_beyond_the_limit_is_left_out() {
        let first = certificate();
        let bundle = json!({"data": {"ca": first.clone() + &certificate()}});
        assert_eq!(combine(&[("a".into(), bundle)].into(), first.len() + 100), first);
    }
}
