//! The identity under which a Trigger or a source sends.

use crate::Kind;

const MAX_ACCOUNT_NAME: usize = 63;
/// What the 32 digits of a hash leave of that.
const KEPT_OF_LONG_NAME: usize = 31;

impl Kind {
    /// The ServiceAccount of the object with this name. It is the one that Knative would give it,
    /// MD5 and all, so that what subscribers allow still holds after a takeover.
    pub fn account(self, name: &str) -> String {
        let mut account = format!("{name}-oidc-{}-{}", self.group(), self.name());
        if account.len() > MAX_ACCOUNT_NAME {
            let (start, hash) =
                (name.floor_char_boundary(KEPT_OF_LONG_NAME), md5::compute(&account));
            account = format!("{}{hash:x}{}", &name[..start], &account[name.len()..]);
            account.truncate(MAX_ACCOUNT_NAME);
        }
        account.trim_end_matches(['-', '.']).to_lowercase()
    }

    /// The `sub` of its tokens.
    pub fn subject(self, namespace: &str, name: &str) -> String {
        format!("system:serviceaccount:{namespace}:{}", self.account(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_hashed_only_when_it_would_be_too_long() {
        let account = |length| Kind::Trigger.account(&"a".repeat(length));
        assert_eq!(account(29), "a".repeat(29) + "-oidc-eventing.knative.dev-trigger");
        assert_eq!(account(30), "a".repeat(30) + "27637eeef263f5da107802d5564fa0d0");
        assert_eq!(account(200), "a".repeat(31) + "cf8164b05bd20b7e86b01058674842f4");
        assert_eq!(
            Kind::KafkaSource.subject("ns", "in"),
            "system:serviceaccount:ns:in-oidc-sources.knative.dev-kafkasource"
        );
    }
}
