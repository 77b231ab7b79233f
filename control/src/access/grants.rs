//! Rights on a standalone server: from the names of a caller's groups, and from `--admin-grant`.

use std::str::FromStr;

use switchyard_resources::names::check_label;

/// A group named `switchyard:write:shop` carries the right `write:shop`.
const GROUP_PREFIX: &str = "switchyard:";

/// Writing includes reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Read,
    Write,
}

#[derive(Clone, Debug)]
struct Right {
    level: Level,
    /// `None` stands for all.
    namespace: Option<String>,
}

#[derive(Clone, Debug)]
enum Holder {
    User(String),
    Group(String),
}

/// `user:NAME=LEVEL:NAMESPACE` or `group:NAME=LEVEL:NAMESPACE`.
#[derive(Clone, Debug)]
pub struct Grant {
    holder: Holder,
    right: Right,
}

pub(super) struct Granted(Vec<Right>);

impl Granted {
    pub(super) fn to(subject: &str, groups: &[String], grants: &[Grant]) -> Self {
        let named = groups.iter().filter_map(|it| it.strip_prefix(GROUP_PREFIX)?.parse().ok());
        let given = grants.iter().filter(|grant| match &grant.holder {
            Holder::User(name) => name == subject,
            Holder::Group(name) => groups.contains(name),
        });
        Self(named.chain(given.map(|grant| grant.right.clone())).collect())
    }

    pub(super) fn cover(&self, level: Level, namespace: Option<&str>) -> bool {
        let reaches = |it: &Right| it.namespace.is_none() || it.namespace.as_deref() == namespace;
        self.0.iter().any(|right| right.level >= level && reaches(right))
    }
}

impl FromStr for Right {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (level, namespace) = match text.split_once(':') {
            Some(("read", namespace)) => (Level::Read, namespace),
            Some(("write", namespace)) => (Level::Write, namespace),
            _ => return Err(format!("expected read:NAMESPACE or write:NAMESPACE, found {text:?}")),
        };
        if namespace == "*" {
            return Ok(Self { level, namespace: None });
        }
        check_label(namespace).map_err(|why| format!("the namespace {namespace:?}: {why}"))?;
        Ok(Self { level, namespace: Some(namespace.to_owned()) })
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "expected user:NAME=RIGHT or group:NAME=RIGHT".to_owned();
        // A name may hold `=`, as those from LDAP do.
        let (holder, right) = text.trim().rsplit_once('=').ok_or_else(malformed)?;
        let holder = match holder.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("user", name)) => Holder::User(name.to_owned()),
            Some(("group", name)) => Holder::Group(name.to_owned()),
            _ => return Err(malformed()),
        };
        Ok(Self { holder, right: right.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use super::Level::{Read, Write};
    use super::*;

    #[test]
    fn a_right_reaches_its_namespace_and_level_and_no_further() {
        let grants = ["group:cn=ops,dc=test=read:*", "user:ann=write:bank"];
        let grants = grants.map(|grant| grant.parse().unwrap());
        let of = |subject, group: &str| Granted::to(subject, &[group.to_owned()], &grants);

        let shop = of("bob", "switchyard:write:shop");
        assert!(shop.cover(Write, Some("shop")) && shop.cover(Read, Some("shop")));
        for elsewhere in [Some("shop2"), Some("*"), Some(""), None] {
            assert!(!shop.cover(Read, elsewhere), "{elsewhere:?}");
        }
        let ops = of("bob", "cn=ops,dc=test");
        assert!(ops.cover(Read, None) && !ops.cover(Write, Some("shop")));
        assert!(of("ann", "").cover(Write, Some("bank")));
        for group in ["ann", "write:bank", "switchyard:write:", "switchyard:all:bank"] {
            assert!(!of("switchyard:write:bank", group).cover(Read, Some("bank")), "{group}");
        }
    }

    #[test]
    fn a_malformed_grant_is_refused() {
        for bad in ["", "ann=read:a", "user:=read:a", "user:a=read", "user:a=read:A", "user:a=x:a"]
        {
            assert!(bad.parse::<Grant>().is_err(), "{bad}");
        }
    }
}
