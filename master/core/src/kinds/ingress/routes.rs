//! Resolves an Ingress into routes and certificates, and finds what cannot be served.

use drupe_model::data::decode_base64;
use drupe_model::kinds::ingress::{BackendService, IngressTls};
use drupe_model::kinds::ingress_class::ACME_ANNOTATION;
use drupe_model::kinds::service::ServiceType;
use drupe_model::pod_spec::probe::Port;
use drupe_model::{Ingress, IngressClass, Secret, Service};
use drupe_wire::network::DOMAIN;

use crate::store::{Store, Term};

/// Parts of the names of annotations by which other proxies restrict access. Serving such an Ingress
/// without its restriction would expose the application.
const ACCESS_ANNOTATIONS: [&str; 5] =
    ["/auth-", "-source-range", ".middlewares", "/basic-auth", "tls.options"];

/// This is several times the size of a chain of three RSA certificates.
const MAX_PEM_BYTES: usize = 32 * 1024;

pub struct Routes {
    /// A prefix that is unique to the Ingress.
    pub name: String,
    pub routes: Vec<Route>,
    /// Each certificate and its key, as PEM.
    pub certificates: Vec<[String; 2]>,
    pub problems: Vec<String>,
}

pub struct Route {
    /// It is empty for every host, and may start with `*.`.
    pub host: String,
    pub path: Path,
    pub url: String,
    pub tls: Option<Tls>,
}

pub enum Path {
    Exact(String),
    /// Matches whole segments.
    Prefix(String),
    /// Matches any path that starts with this text.
    Start(String),
    /// Matches what no other route does.
    Fallback,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Secret,
    Acme,
}

impl Routes {
    pub fn of(ingress: &Ingress, class: &IngressClass, store: &Store) -> Self {
        let name = format!("{}_{}", ingress.metadata.namespace, ingress.metadata.name);
        let (routes, certificates, problems) = Default::default();
        let mut all = Self { name, routes, certificates, problems };
        if let Err(problem) = check(ingress, store) {
            all.problems.push(problem);
            return all;
        }
        let has_acme =
            class.metadata.annotations.get(ACME_ANNOTATION).is_some_and(|it| it == "true");
        let secured = Vec::from_iter(
            ingress.spec.tls.iter().map(|tls| (tls, all.add_tls(tls, has_acme, ingress, store))),
        );
        let routes = ingress.spec.rules.iter().flat_map(|rule| {
            rule.http.iter().flat_map(|http| &http.paths).map(|route| {
                let text = format!("/{}", route.path.strip_prefix('/').unwrap_or(&route.path));
                let path = match &*route.path_type {
                    "Exact" => Path::Exact(text),
                    "Prefix" => Path::Prefix(text.trim_end_matches('/').into()),
                    _ => Path::Start(text),
                };
                (&*rule.host, path, &route.backend)
            })
        });
        let fallback = ingress.spec.default_backend.iter().map(|it| ("", Path::Fallback, it));
        for (host, path, backend) in routes.chain(fallback) {
            let covers = |tls: &IngressTls| {
                tls.hosts.is_empty() || tls.hosts.iter().any(|it| covers(it, host))
            };
            let tls = secured.iter().find(|(tls, _)| covers(tls)).map(|(_, source)| *source);
            match url(&backend.service, &ingress.metadata.namespace, store) {
                Ok(url) => all.routes.push(Route { host: host.into(), path, url, tls }),
                Err(problem) => all.problems.push(problem),
            }
        }
        all
    }

    /// Without a certificate, the hosts still get only HTTPS. The proxy then shows one of its own.
    fn add_tls(
        &mut self,
        tls: &IngressTls,
        has_acme: bool,
        ingress: &Ingress,
        store: &Store,
    ) -> Tls {
        let (name, secret) =
            (&tls.secret_name, store.find::<Secret>(&ingress.metadata.namespace, &tls.secret_name));
        let pem = |key: &str| {
            let text = String::from_utf8(decode_base64(secret?.data.get(key)?)?).ok()?;
            text.contains("-----BEGIN ").then_some(text)
        };
        let problem = match (pem("tls.crt"), pem("tls.key"), secret) {
            (Some(certificate), Some(key), _) if certificate.len() + key.len() > MAX_PEM_BYTES => {
                format!(
                    "the Secret {name} is over {} KiB; remove the unneeded certificates",
                    MAX_PEM_BYTES / 1024
                )
            }
            (Some(certificate), Some(key), _) => {
                self.certificates.push([certificate, key]);
                return Tls::Secret;
            }
            (.., Some(_)) => format!("the Secret {name} needs tls.crt and tls.key, as PEM"),
            _ if tls.hosts.iter().any(|host| host.starts_with('*')) => {
                "a wildcard host needs a Secret with its certificate".into()
            }
            _ if has_acme => return Tls::Acme,
            _ if name.is_empty() => {
                "it has no certificate; name a Secret, or run `drupe ingress enable --acme-email`"
                    .into()
            }
            _ => format!("the Secret {name} does not exist"),
        };
        self.problems.push(problem);
        Tls::Secret
    }
}

pub fn covers(pattern: &str, host: &str) -> bool {
    pattern == host
        || pattern
            .strip_prefix("*.")
            .is_some_and(|it| host.split_once('.').is_some_and(|(_, rest)| rest == it))
}

/// Returns why no part of the Ingress may be served.
fn check(ingress: &Ingress, store: &Store) -> Result<(), String> {
    let mut keys = ingress.metadata.annotations.keys();
    if let Some(key) = keys.find(|key| ACCESS_ANNOTATIONS.iter().any(|part| key.contains(part))) {
        return Err(format!("the proxy cannot enforce its annotation {key}"));
    }
    // A host name belongs to one namespace, or any user could take over another's site.
    for host in ingress.hosts() {
        let all = store.find_all::<Ingress>(&Term::Host(host.into()));
        let oldest = all.min_by_key(|it| (it.metadata.creation_timestamp, &it.metadata.uid));
        if oldest.is_some_and(|it| it.metadata.namespace != ingress.metadata.namespace) {
            let what = if host.is_empty() { "a route for every host" } else { host };
            return Err(format!("an older Ingress in another namespace has {what}"));
        }
    }
    Ok(())
}

fn url(backend: &BackendService, namespace: &str, store: &Store) -> Result<String, String> {
    let name = &backend.name;
    let service = store
        .find::<Service>(namespace, name)
        .ok_or_else(|| format!("the Service {name} does not exist"))?;
    // Such a Service could lead the internet to anything on the public board's own LAN.
    if service.is(ServiceType::ExternalName) {
        return Err(format!("the Service {name} is an ExternalName, which an Ingress cannot use"));
    }
    let mut ports = service.spec.ports.iter();
    let port = ports.find(|it| {
        it.port == backend.port.number || backend.port.number == 0 && it.name == backend.port.name
    });
    let port =
        port.ok_or_else(|| format!("the Service {name} does not have the port that it names"))?;
    let number = match &port.target_port {
        _ if !service.is_headless() => port.port,
        Some(Port::Number(number)) => *number,
        _ => return Err(format!("the headless Service {name} needs a number as its targetPort")),
    };
    let scheme = if *port.app_protocol == "kubernetes.io/h2c" { "h2c" } else { "http" };
    Ok(format!("{scheme}://{name}.{namespace}.svc.{DOMAIN}.:{number}"))
}
