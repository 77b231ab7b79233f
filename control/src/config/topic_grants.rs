//! Which existing topics a namespace may reach with a Kafka login that is not its own.

use std::str::FromStr;

use switchyard_resources::names;

const NAMESPACE: &str = "{namespace}";

#[derive(Clone, Debug, Default)]
pub struct TopicGrants {
    pub grants: Vec<TopicGrant>,
    /// Whether the installation's own connection has credentials.
    pub installation_logs_in: bool,
}

/// `NAMESPACE=TOPIC`. The namespace may be `*`; the topic may hold `{namespace}` and end in `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicGrant {
    /// `None` stands for every namespace.
    namespace: Option<String>,
    pattern: String,
}

impl TopicGrants {
    pub(crate) fn cover(&self, namespace: &str, topic: &str) -> bool {
        let own = |grant: &&TopicGrant| grant.namespace.as_deref().is_none_or(|it| it == namespace);
        self.grants.iter().filter(own).any(|grant| {
            let pattern = grant.pattern.replace(NAMESPACE, namespace);
            pattern.strip_suffix('*').map_or(topic == pattern, |start| topic.starts_with(start))
        })
    }
}

impl FromStr for TopicGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, pattern) = text.trim().split_once('=').ok_or("expected NAMESPACE=TOPIC")?;
        let namespace = Some(namespace).filter(|it| *it != "*");
        namespace.map_or(Ok(()), names::check_label)?;
        let fixed = pattern.strip_suffix('*').unwrap_or(pattern).replace(NAMESPACE, "");
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        if pattern.is_empty() || !fixed.chars().all(is_legal) {
            return Err(format!(
                "expected a topic's name, which may hold {NAMESPACE} and end in *"
            ));
        }
        Ok(Self { namespace: namespace.map(Into::into), pattern: pattern.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_its_own_namespace_and_pattern() {
        let grants = ["shop=orders", "*={namespace}.*"].map(|it| it.parse().unwrap()).into();
        let grants = TopicGrants { grants, ..TopicGrants::default() };
        assert!(grants.cover("shop", "orders") && grants.cover("bank", "bank.ledger"));
        for (namespace, topic) in [("shop", "orders2"), ("bank", "orders"), ("ban", "bank.ledger")]
        {
            assert!(!grants.cover(namespace, topic), "{namespace} {topic}");
        }
        for malformed in ["orders", "=orders", "shop=", "shop=a*b", "sh*=a", "shop={ns}"] {
            assert!(malformed.parse::<TopicGrant>().is_err(), "{malformed}");
        }
    }
}
