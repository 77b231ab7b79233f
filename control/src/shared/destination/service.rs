//! The URL of a Kubernetes Service.

use serde::Deserialize;
use serde_json::Value;

use crate::runtime::{Problem, Verdict};

const HTTP: u16 = 80;
const HTTPS: u16 = 443;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    protocol: Option<String>,
    port: u16,
    target_port: Value,
}

/// `host` with the port that the Service listens on. `tls` is whether the destination has `CACerts`.
pub(crate) fn service_url(service: &Value, host: &str, tls: bool) -> Verdict<String> {
    let spec = &service["spec"];
    let mut ports = Vec::<Port>::deserialize(&spec["ports"]).unwrap_or_default();
    ports.retain(|it| it.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
    let (scheme, usual) = if tls { ("https", HTTPS) } else { ("http", HTTP) };
    let is_headless = spec["clusterIP"] == "None";
    let chosen = (ports.iter().find(|it| it.port == usual))
        .or_else(|| ports.iter().find(|it| it.name == scheme))
        .or(ports.first().filter(|_| ports.len() == 1));
    let port = match chosen {
        // Its name leads straight to the pods.
        Some(it) if is_headless => u16::deserialize(&it.target_port).unwrap_or(it.port),
        Some(it) => it.port,
        // No proxy limits these to the ports that they list.
        None if ports.is_empty() || is_headless || spec["type"] == "ExternalName" => usual,
        None => {
            let message = format!(
                "the Service has several ports, and none is {usual} or is named {scheme}; name \
                 one so, or give a `uri` with the port in place of the `ref`"
            );
            return Err(Problem::new("AmbiguousServicePort", message));
        }
    };
    // Each of the two usual ports implies its scheme, but TLS is never given up.
    Ok(match port {
        HTTPS => format!("https://{host}"),
        HTTP if !tls => format!("http://{host}"),
        _ => format!("{scheme}://{host}:{port}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_port_is_the_usual_one_the_one_named_for_the_scheme_or_the_only_one() {
        let named = |name: &str, port: u16| json!({"name": name, "port": port});
        let udp = json!({"port": 53, "protocol": "UDP"});
        let forwarded = json!({"port": 80, "targetPort": 8080});
        for (spec, tls, expected) in [
            (json!({}), false, "http://s"),
            (json!({"ports": [named("a", 8080), named("b", 80)]}), false, "http://s"),
            (json!({"ports": [named("a", 8080), udp]}), false, "http://s:8080"),
            (json!({"ports": [named("a", 9090), named("http", 8080)]}), false, "http://s:8080"),
            (json!({"ports": [named("http", 80), named("https", 8443)]}), true, "https://s:8443"),
            (json!({"ports": [named("a", 443)]}), false, "https://s"),
            (json!({"ports": [named("a", 80)]}), true, "https://s:80"),
            (json!({"ports": [forwarded]}), false, "http://s"),
            (json!({"ports": [forwarded], "clusterIP": "None"}), false, "http://s:8080"),
            (json!({"ports": [named("a", 1), named("b", 2)]}), false, "AmbiguousServicePort"),
        ] {
            let url = service_url(&json!({ "spec": spec }), "s", tls);
            assert_eq!(url.unwrap_or_else(|problem| problem.reason.into()), expected, "{spec}");
        }
    }
}
