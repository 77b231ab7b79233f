//! One entry of an allow or deny list.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::plain;

/// The bits of an IPv4-mapped address that precede the IPv4 address.
const MAPPED_PREFIX: u8 = 96;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AddressRule {
    Range(IpNet),
    Host(String),
    /// Every name that ends in this, which starts with a dot.
    Below(String),
}

impl AddressRule {
    pub(super) fn is_range(&self) -> bool {
        matches!(self, Self::Range(_))
    }

    pub(super) fn contains(&self, ip: &IpAddr) -> bool {
        matches!(self, Self::Range(range) if range.contains(ip))
    }

    pub(super) fn names(&self, name: &str) -> bool {
        match self {
            Self::Range(_) => false,
            Self::Host(host) => name == host,
            Self::Below(suffix) => name.ends_with(suffix),
        }
    }
}

impl FromStr for AddressRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = plain(text.trim());
        if let Some(range) = entry.parse().ok().or(entry.parse::<IpAddr>().ok().map(IpNet::from)) {
            return Ok(Self::Range(unmapped(range)));
        }
        let below = entry.strip_prefix("*.");
        let is_label = |label: &str| {
            let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && label.bytes().all(is_legal)
        };
        // The URL parser refuses what only looks like an address, and gives other scripts in ASCII.
        match url::Host::parse(below.unwrap_or(&entry)) {
            Ok(url::Host::Domain(name)) if name.split('.').all(is_label) => match below {
                Some(_) => Ok(Self::Below(format!(".{name}"))),
                None => Ok(Self::Host(name)),
            },
            _ => Err(format!(
                "{text:?} is not an address, a range such as 10.0.0.0/8, a host name or *.DOMAIN; \
                 give no scheme or port"
            )),
        }
    }
}

/// Mapped addresses are judged as IPv4, so a range of them must be one too.
fn unmapped(range: IpNet) -> IpNet {
    let ip = range.addr().to_canonical();
    let prefix = range.prefix_len().checked_sub(MAPPED_PREFIX).filter(|_| ip.is_ipv4());
    prefix.and_then(|prefix| IpNet::new(ip, prefix).ok()).unwrap_or(range)
}
