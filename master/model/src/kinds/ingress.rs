//! Ingress: routes HTTP requests to Services, through a proxy that reads it.

use crate::kinds::service::LoadBalancerStatus;
use drupe_macros::schema;
use drupe_wire::names;
use serde::Serialize;
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload, comma_list};
use crate::validate::items;

/// Routes HTTP requests from outside the fleet to Services.
#[schema(kind)]
pub struct Ingress {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The routes.
    #[field(proto = 2)]
    pub spec: IngressSpec,
    /// What the master observes. Users cannot write it.
    #[field(proto = 3)]
    pub status: IngressStatus,
}

/// Where an Ingress is served.
#[schema]
pub struct IngressStatus {
    /// The public boards whose proxy serves it.
    #[field(proto = 1)]
    pub load_balancer: LoadBalancerStatus,
    /// Why all or part of it is not served.
    pub problem: String,
}

/// An Ingress's routes.
#[schema]
pub struct IngressSpec {
    /// The IngressClass of the proxy that should serve it.
    #[field(proto = 4)]
    pub ingress_class_name: Defaulted<String>,
    /// The backend for requests that match no rule.
    #[field(proto = 1)]
    pub default_backend: Option<IngressBackend>,
    /// The routes, by host name.
    #[field(proto = 3)]
    pub rules: Vec<IngressRule>,
    /// The certificates, by host name.
    #[field(proto = 2)]
    pub tls: Vec<IngressTls>,
}

/// The routes for one host name.
#[schema]
pub struct IngressRule {
    /// The host name to match. Empty matches every host.
    #[field(proto = 1)]
    pub host: String,
    /// The routes, by path.
    #[field(proto = [2, 1])]
    pub http: Option<IngressPaths>,
}

/// Routes by path.
#[schema]
pub struct IngressPaths {
    /// Each path, with its Service.
    #[field(proto = 1)]
    pub paths: Vec<IngressPath>,
}

/// Sends the requests for one path to a Service.
#[schema]
pub struct IngressPath {
    /// The URL path to match, starting with `/`.
    #[field(proto = 1)]
    pub path: String,
    /// `Exact`, `Prefix` or `ImplementationSpecific`.
    #[field(proto = 3)]
    pub path_type: String,
    /// Where the requests go.
    #[field(proto = 2)]
    pub backend: IngressBackend,
}

/// Where an Ingress sends requests.
#[schema]
pub struct IngressBackend {
    /// A Service in the same namespace.
    #[field(proto = 4)]
    pub service: BackendService,

    #[field(proto = 3, unsupported = Refuse)]
    resource: Value,
}

/// A port of a Service.
#[schema]
pub struct BackendService {
    /// The Service's name.
    #[field(proto = 1)]
    pub name: String,
    /// The Service's port.
    #[field(proto = 2)]
    pub port: BackendPort,
}

/// A Service's port, by either name or number.
#[schema]
pub struct BackendPort {
    /// The port's name.
    #[field(proto = 1)]
    pub name: String,
    /// The port's number.
    #[field(proto = 2)]
    pub number: u16,
}

/// A certificate for some host names.
#[schema]
pub struct IngressTls {
    /// The names that the certificate covers.
    #[field(proto = 1)]
    pub hosts: Vec<String>,
    /// The Secret that holds the certificate and its key.
    #[field(proto = 2)]
    pub secret_name: String,
}

impl Resource for Ingress {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: IngressStatus::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Class", |it, _| it.spec.ingress_class_name.to_string()),
        Column::new("Hosts", |it, _| comma_list(it.spec.rules.iter().map(|rule| &rule.host))),
        Column::new("Address", |it, _| it.status.load_balancer.to_string()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        // Routes are checked here because a proxy would skip a bad one, and report that only in its
        // own log.
        let spec = &self.spec;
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

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl Ingress {
    /// The name of the IngressClass that it asks for, if any.
    pub fn class(&self) -> Option<&str> {
        let annotation = self.metadata.annotations.get("kubernetes.io/ingress.class");
        let names = [Some(&*self.spec.ingress_class_name), annotation];
        names.into_iter().flatten().map(String::as_str).find(|name| !name.is_empty())
    }

    /// The host names that it has routes or certificates for. An empty name stands for every host.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        let secured = self.spec.tls.iter().flat_map(|tls| &tls.hosts);
        let named = self.spec.rules.iter().map(|rule| &rule.host).chain(secured);
        named.map(String::as_str).chain(self.spec.default_backend.as_ref().map(|_| ""))
    }

    pub fn backends(&self) -> impl Iterator<Item = &BackendService> {
        let paths = self.spec.rules.iter().flat_map(|rule| &rule.http).flat_map(|http| &http.paths);
        paths.map(|path| &path.backend).chain(&self.spec.default_backend).map(|it| &it.service)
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
