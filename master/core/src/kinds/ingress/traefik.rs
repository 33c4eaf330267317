//! Writes routes as the configuration of Traefik's file provider.

use std::collections::BTreeSet;

use drupe_model::kinds::ingress_class::ACME_RESOLVER;
use serde_json::{Map, Value, json};

use super::routes::{Path, Route, Routes, Tls};

const REDIRECT: &str = "to-https";
/// The priority of a host name outweighs that of the longest path.
const HOST_PRIORITY: usize = 1_000_000;

pub fn configuration(ingresses: impl Iterator<Item = Routes>) -> String {
    let (mut routers, mut services, mut certificates) = (Map::new(), Map::new(), BTreeSet::new());
    for ingress in ingresses {
        for (index, route) in ingress.routes.iter().enumerate() {
            // Traefik takes a dot in a name as a separator.
            let name = format!("{}_{index}", ingress.name.replace('.', "_"));
            let router = |entry_point: &str| json!({ "entryPoints": [entry_point], "rule": rule(route), "priority": priority(route), "service": name });
            let mut plain = router("web");
            if let Some(tls) = route.tls {
                let mut secure = router("websecure");
                secure["tls"] = if tls == Tls::Acme {
                    json!({ "certResolver": ACME_RESOLVER })
                } else {
                    json!({})
                };
                routers.insert(format!("{name}_tls"), secure);
                plain["middlewares"] = json!([REDIRECT]);
            }
            routers.insert(name.clone(), plain);
            services.insert(name, json!({ "loadBalancer": { "servers": [{ "url": route.url }] } }));
        }
        certificates.extend(ingress.certificates);
    }
    // Traefik refuses a section that is empty.
    let mut all = json!({ "http": { "middlewares": { REDIRECT: { "redirectScheme": { "scheme": "https", "permanent": true } } } } });
    if !routers.is_empty() {
        (all["http"]["routers"], all["http"]["services"]) = (routers.into(), services.into());
    }
    if !certificates.is_empty() {
        let pair =
            |[certificate, key]: [String; 2]| json!({ "certFile": certificate, "keyFile": key });
        all["tls"] = json!({ "certificates": Vec::from_iter(certificates.into_iter().map(pair)) });
    }
    // Traefik runs the file as a Go template. Only a user's text can have two braces in a row.
    let text = all.to_string().replace("{{", r"\u007b\u007b");
    // YAML forbids some characters that JSON allows.
    let escape = |c: char| if c < '\x7f' { c.into() } else { format!(r"\U{:08x}", u32::from(c)) };
    text.chars().map(escape).collect()
}

fn rule(route: &Route) -> String {
    // Traefik reads these as Go's strings, which have the same escapes as JSON's.
    let quote = |text: &str| Value::from(text).to_string();
    let path = match &route.path {
        Path::Exact(path) => format!("Path({})", quote(path)),
        Path::Prefix(path) if !path.is_empty() => {
            format!("(Path({}) || PathPrefix({}))", quote(path), quote(&format!("{path}/")))
        }
        Path::Start(path) => format!("PathPrefix({})", quote(path)),
        Path::Prefix(_) | Path::Fallback => format!("PathPrefix({})", quote("/")),
    };
    match route.host.strip_prefix('*') {
        _ if route.host.is_empty() => path,
        Some(domain) => format!(
            "HostRegexp({}) && {path}",
            quote(&format!("^[^.]+{}$", domain.replace('.', r"\.")))
        ),
        None => format!("Host({}) && {path}", quote(&route.host)),
    }
}

/// As Kubernetes specifies: the most exact host wins, then the longest path, then an exact path.
fn priority(route: &Route) -> usize {
    let host = usize::from(!route.host.is_empty())
        + usize::from(!route.host.is_empty() && !route.host.starts_with('*'));
    let path = match &route.path {
        Path::Exact(path) => 2 * path.len() + 3,
        Path::Prefix(path) | Path::Start(path) => 2 * path.len() + 2,
        Path::Fallback => 1,
    };
    host * HOST_PRIORITY + path.min(HOST_PRIORITY - 1)
}
