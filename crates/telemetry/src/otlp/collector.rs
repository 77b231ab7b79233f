//! Where a signal is exported to, and how.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::variables::{Variables, pairs, up_to};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT_MILLIS: u32 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Metrics,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collector {
    /// With the signal's path.
    pub url: String,
    pub headers: HeaderMap,
    /// For one export, with its retries.
    pub timeout: Duration,
    pub gzip: bool,
    /// Authorities to trust besides the system's.
    pub certificate: Option<PathBuf>,
    /// Our own certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether it takes Zipkin's JSON in place of OTLP.
    pub is_zipkin: bool,
}

/// Whether the environment says where the signal goes, or that it goes nowhere.
pub fn is_set_by_env(signal: Signal) -> bool {
    Collector::from_env(signal) != Ok(None) || signal.is_refused(Variables::PROCESS)
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// The signal's own variable for a setting if that is set, or else the shared one.
    fn variable(self, variables: Variables<'_>, setting: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.name());
        if variables.text(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
    }

    /// `None` if no exporters are listed.
    fn lists_otlp(self, variables: Variables<'_>) -> Option<bool> {
        let listed = variables.text(&format!("OTEL_{}_EXPORTER", self.name()))?;
        Some(listed.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")))
    }

    fn is_refused(self, variables: Variables<'_>) -> bool {
        variables.text("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || self.lists_otlp(variables) == Some(false)
    }

    fn below(self, mut base: Url) -> Url {
        let path =
            format!("{}/v1/{}", base.path().trim_end_matches('/'), self.name().to_lowercase());
        base.set_path(&path);
        base
    }
}

impl Collector {
    /// `None` unless the environment asks for this signal to be exported.
    pub fn from_env(signal: Signal) -> Result<Option<Self>, String> {
        Self::read(signal, Variables::PROCESS)
    }

    /// For an endpoint from elsewhere. It gets the signal's path if it has none, and none of the
    /// environment's headers, which may hold the credentials for another collector.
    pub fn at(signal: Signal, url: &str) -> Result<Self, String> {
        let url = http_url(url)?;
        Ok(Self::plain(if url.path() == "/" { signal.below(url) } else { url }))
    }

    pub fn zipkin(url: &str) -> Result<Self, String> {
        Ok(Self { is_zipkin: true, ..Self::plain(http_url(url)?) })
    }

    fn plain(url: Url) -> Self {
        Self {
            url: url.into(),
            headers: HeaderMap::new(),
            timeout: DEFAULT_TIMEOUT,
            gzip: false,
            certificate: None,
            identity: None,
            is_zipkin: false,
        }
    }

    fn read(signal: Signal, variables: Variables<'_>) -> Result<Option<Self>, String> {
        if signal.is_refused(variables) {
            return Ok(None);
        }
        let name = |setting| signal.variable(variables, setting);
        let endpoint = name("ENDPOINT");
        let url = match variables.read(&endpoint, http_url)? {
            Some(whole) if endpoint.contains(signal.name()) => whole,
            Some(base) => signal.below(base),
            None if signal.lists_otlp(variables).is_some() => {
                signal.below(http_url(DEFAULT_ENDPOINT)?)
            }
            None => return Ok(None),
        };
        variables.read(&name("PROTOCOL"), |protocol| match protocol {
            "http/protobuf" => Ok(()),
            _ => Err("only http/protobuf is supported; collectors take it on port 4318".into()),
        })?;
        let gzip = variables.read(&name("COMPRESSION"), |coding| match coding {
            "gzip" | "none" => Ok(coding == "gzip"),
            _ => Err("expected gzip or none".into()),
        })?;
        let timeout = variables.read(&name("TIMEOUT"), up_to(MAX_TIMEOUT_MILLIS))?;
        let path = |setting| variables.text(&name(setting)).map(PathBuf::from);
        let (chain, key) = ("CLIENT_CERTIFICATE", "CLIENT_KEY");
        if path(chain).is_some() != path(key).is_some() {
            return Err(format!("set both {} and {}", name(chain), name(key)));
        }
        Ok(Some(Self {
            headers: variables.read(&name("HEADERS"), headers)?.unwrap_or_default(),
            timeout: timeout.map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.into())),
            gzip: gzip.unwrap_or_default(),
            certificate: path("CERTIFICATE"),
            identity: path(chain).zip(path(key)),
            ..Self::plain(url)
        }))
    }
}

fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("expected an http:// or https:// URL")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("credentials go in OTEL_EXPORTER_OTLP_HEADERS, not in the URL".into());
    }
    Ok(url)
}

fn headers(list: &str) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs(list)? {
        let name = HeaderName::try_from(name).map_err(|error| error.to_string())?;
        let mut value = HeaderValue::try_from(value).map_err(|error| format!("{name}: {error}"))?;
        value.set_sensitive(true);
        headers.try_append(name, value).map_err(|error| error.to_string())?;
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::super::variables::with;
    use super::*;

    const SHARED: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://collector.test/otlp/");

    fn read(set: &[(&str, &str)]) -> Result<Option<Collector>, String> {
        with(set, |variables| Collector::read(Signal::Traces, variables))
    }

    #[test]
    fn only_a_shared_endpoint_gets_the_signals_path() {
        let url = |set: &[_]| read(set).unwrap().map(|it| it.url);
        let own = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://own.test/in");
        assert_eq!(url(&[SHARED]).unwrap(), "https://collector.test/otlp/v1/traces");
        assert_eq!(url(&[SHARED, own]).unwrap(), own.1);
        assert_eq!(
            url(&[("OTEL_TRACES_EXPORTER", "otlp")]).unwrap(),
            "http://localhost:4318/v1/traces"
        );
        assert_eq!(url(&[(SHARED.0, "")]), None);
        assert_eq!(url(&[SHARED, ("OTEL_TRACES_EXPORTER", "none")]), None);
        assert_eq!(url(&[SHARED, ("OTEL_SDK_DISABLED", "TRUE")]), None);
        let at = |url| Collector::at(Signal::Metrics, url).unwrap().url;
        assert_eq!(at("http://own.test:4318"), "http://own.test:4318/v1/metrics");
        assert_eq!(at(own.1), own.1);
    }

    #[test]
    fn an_error_names_the_variable_and_no_secret() {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://me:secret@own.test"),
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "own.test:4318"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "secret"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "key=secret%0a"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
        ] {
            let error = read(&[SHARED, (name, value)]).unwrap_err();
            assert!(error.contains(name) && !error.contains("secret"), "{error}");
        }
    }
}
