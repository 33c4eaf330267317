//! What makes an Ingress valid. A proxy would pass over a bad one, and tell only its own log.

use drupe_wire::names;

use super::items;
use crate::problem::join;
use crate::service::{IngressBackend, IngressSpec};
use crate::{Findings, Problem};

pub(super) fn ingress(spec: &IngressSpec, findings: &mut Findings) {
    match &spec.default_backend {
        Some(default) => backend("spec.defaultBackend", default, findings),
        None if spec.rules.is_empty() => {
            findings.refuse(Problem::new("spec", "needs rules or a defaultBackend"));
        }
        None => {}
    }
    for (path, rule) in items("spec.rules", &spec.rules, findings) {
        if !rule.host.is_empty() {
            findings.name(&join(&path, "host"), &rule.host, host);
        }
        let Some(http) = &rule.http else { continue };
        for (path, route) in items(&join(&path, "http.paths"), &http.paths, findings) {
            findings.name(&join(&path, "pathType"), &route.path_type, path_type);
            if !route.path.starts_with('/') && route.path_type != "ImplementationSpecific" {
                findings.refuse(Problem::new(join(&path, "path"), "must start with '/'"));
            }
            backend(&join(&path, "backend"), &route.backend, findings);
        }
    }
    for (path, tls) in items("spec.tls", &spec.tls, findings) {
        for (path, name) in items(&join(&path, "hosts"), &tls.hosts, findings) {
            findings.name(&path, name, host);
        }
    }
}

fn backend(path: &str, backend: &IngressBackend, findings: &mut Findings) {
    let (path, service) = (join(path, "service"), &backend.service);
    findings.name(&join(&path, "name"), &service.name, names::dns_label);
    if service.port.name.is_empty() == (service.port.number == 0) {
        findings.refuse(Problem::new(join(&path, "port"), "needs exactly one of name and number"));
    }
}

fn host(text: &str) -> names::Verdict {
    names::dns_name(text.strip_prefix("*.").unwrap_or(text))
}

fn path_type(text: &str) -> names::Verdict {
    let is_known = matches!(text, "Exact" | "Prefix" | "ImplementationSpecific");
    is_known.then_some(()).ok_or("must be Exact, Prefix or ImplementationSpecific")
}
