//! A URL that may hold secrets, which only its owner's spec should show.

use std::fmt;

use serde::{Deserialize, Serialize};

/// It is displayed with no user, password, query or fragment. The serialized form is the whole.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DestinationUrl(String);

impl DestinationUrl {
    /// The whole URL, for making a request.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for DestinationUrl {
    fn from(url: T) -> Self {
        Self(url.into())
    }
}

impl fmt::Display for DestinationUrl {
    /// Cuts the text, since parsing it would put a slash after a bare host.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.0.split(['?', '#']).next().unwrap_or_default();
        let Some((scheme, rest)) = url.split_once("://") else { return formatter.write_str(url) };
        let authority = rest.split('/').next().unwrap_or_default();
        let host = authority.rfind('@').map_or(0, |at| at + 1);
        write!(formatter, "{scheme}://{}", &rest[host..])
    }
}

impl fmt::Debug for DestinationUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scheme_host_and_path_are_shown() {
        for (whole, shown) in [
            ("http://shop.test", "http://shop.test"),
            ("https://ann:p@ss@shop.test:8/a@b?key=k#f", "https://shop.test:8/a@b"),
            ("http://token@[::1]?key=a@b/c", "http://[::1]"),
            ("/inbox?next=http://a:b@c", "/inbox"),
        ] {
            let url = DestinationUrl::from(whole);
            assert_eq!((url.to_string(), format!("{url:?}")), (shown.into(), format!("{shown:?}")));
            assert_eq!(serde_json::json!(url), whole);
        }
    }
}
