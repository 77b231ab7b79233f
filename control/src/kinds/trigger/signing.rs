//! Reading the keys that a Trigger signs its deliveries with.

use switchyard_auth::signature::SigningKey;

use crate::runtime::{Lookup, Verdict};
use crate::shared::secrets::{data_of, invalid, not_found};

/// Each costs a pass over every body.
const MAX_KEYS: usize = 8;

/// Every entry of the Secret holds keys, so that adding and removing an entry rotates them.
pub(super) fn signing_keys(
    name: &str,
    namespace: &str,
    lookup: &Lookup,
) -> Verdict<Vec<SigningKey>> {
    let data = data_of(name, namespace, lookup)?;
    let data = data.ok_or_else(|| not_found("switchyard.dev/signing-secret", name, namespace))?;
    let mut keys = Vec::new();
    for (entry, value) in &data {
        let value = String::from_utf8_lossy(value);
        for text in value.trim_start_matches('\u{feff}').split_whitespace() {
            let key = SigningKey::parse(text);
            keys.push(key.map_err(|why| invalid(name, namespace, &format!("{entry:?}: {why}")))?);
        }
    }
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        let why = format!("holds {} signing keys; give 1 to {MAX_KEYS}", keys.len());
        return Err(invalid(name, namespace, &why));
    }
    Ok(keys)
}
