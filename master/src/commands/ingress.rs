//! `drupe ingress`, which runs Traefik on the public boards.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use drupe_model::kinds::ingress_class::{
    ACME_ANNOTATION, ACME_RESOLVER, DEFAULT_ANNOTATION, TRAEFIK, TRAEFIK_CONTROLLER,
};
use drupe_model::node_labels::PUBLIC_LABEL;
use drupe_model::{Key, Kind};
use hyper::Method;
use serde_json::{Value, json};

use crate::client::{Client, is_not_found, path};
use crate::output;
use crate::output::{Json, print_line, print_note};

const NAMESPACE: &str = "kube-system";
/// The folder on each public board that holds its ACME account and certificates.
const ACME_DIR: &str = "/var/lib/drupe-ingress";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run Traefik on every public board, or change its settings
    #[command(after_help = "Example:\n  drupe ingress enable --acme-email you@example.com")]
    Enable(Enable),
    /// Stop Traefik. Ingresses and certificates are kept
    Disable,
}

#[derive(clap::Args)]
pub struct Enable {
    /// Get certificates by ACME, with this contact address. This accepts the CA's terms of service
    #[arg(long, value_name = "ADDRESS")]
    acme_email: Option<String>,
    /// The directory URL of the ACME server [default: Let's Encrypt]
    #[arg(long, value_name = "URL", requires = "acme_email")]
    acme_server: Option<String>,
    /// A PEM file with the CA of a private ACME server
    #[arg(long, value_name = "FILE", requires = "acme_server")]
    acme_ca: Option<PathBuf>,
    /// The image of Traefik 3
    #[arg(long, default_value = "docker.io/library/traefik:3")]
    image: String,
    /// Print the manifests, and change nothing
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

/// The objects that make up the proxy. The master itself writes the Secret with the routes.
fn keys() -> [Key; 3] {
    [
        Key::new(Kind::IngressClass, "", TRAEFIK),
        Key::new(Kind::ConfigMap, NAMESPACE, TRAEFIK),
        Key::new(Kind::DaemonSet, NAMESPACE, TRAEFIK),
    ]
}

pub async fn run(
    command: Command,
    client: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let Command::Enable(options) = command else { return disable(client()?).await };
    let manifests = manifests(&options)?;
    if options.output.is_some() {
        return Ok(output::json(&output::list(manifests.into()))?);
    }
    let mut client = client()?;
    require_own_class(&mut client).await?;
    for (key, manifest) in keys().iter().zip(manifests) {
        let (method, target, verb) = match client.find(key).await? {
            Some(_) => (Method::PUT, key.clone(), "configured"),
            None => (Method::POST, Key { name: "".into(), ..key.clone() }, "created"),
        };
        client.send(method, &path(&target, &[]), Some(&manifest)).await?;
        print_line(&format!("{key} {verb}"))?;
    }
    if client
        .list(&Key::new(Kind::Node, "", ""), &[("labelSelector", PUBLIC_LABEL)])
        .await?
        .is_empty()
    {
        print_note(
            "warning: the fleet has no public board to run it\n  join one with `drupe token create --role public`",
        );
    }
    Ok(())
}

async fn disable(mut client: Client) -> anyhow::Result<()> {
    require_own_class(&mut client).await?;
    for key in keys().iter().rev() {
        match client.send(Method::DELETE, &path(key, &[]), None).await {
            Err(error) if is_not_found(&error) => {}
            result => result.and_then(|_| Ok(print_line(&format!("{key} deleted"))?))?,
        }
    }
    Ok(())
}

/// Refuses to replace or delete a Traefik that the user has installed in another way.
async fn require_own_class(client: &mut Client) -> anyhow::Result<()> {
    let [class, others @ ..] = keys();
    let controller = client.find(&class).await?.map(|it| it.to_json()["spec"]["controller"].take());
    for key in [class].into_iter().chain(others) {
        ensure!(
            controller.as_ref().is_some_and(|it| it == TRAEFIK_CONTROLLER)
                || client.find(&key).await?.is_none(),
            "{key} exists, and was not made by `drupe ingress`\n  delete it first, if Drupe's proxy should replace it"
        );
    }
    Ok(())
}

fn manifests(options: &Enable) -> anyhow::Result<[Value; 3]> {
    let read = |file: &PathBuf| {
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    };
    let authority = options.acme_ca.as_ref().map(read).transpose()?;
    let (metadata, labels) =
        (json!({ "name": TRAEFIK, "namespace": NAMESPACE }), json!({ "app": TRAEFIK }));
    let class = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
        "metadata": {
            "name": TRAEFIK,
            "annotations": { DEFAULT_ANNOTATION: "true", ACME_ANNOTATION: options.acme_email.is_some().to_string() },
        },
        "spec": { "controller": TRAEFIK_CONTROLLER },
    });
    let files = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "acme-ca.pem": authority.unwrap_or_default() } });
    let container = json!({
        "name": TRAEFIK, "image": options.image, "args": arguments(options),
        "ports": [{ "containerPort": 80, "hostPort": 80 }, { "containerPort": 443, "hostPort": 443 }],
        "readinessProbe": { "tcpSocket": { "port": 80 }, "periodSeconds": 2 },
        "securityContext": { "allowPrivilegeEscalation": false },
        "volumeMounts": [
            { "name": "routes", "mountPath": "/routes" },
            { "name": "files", "mountPath": "/files" },
            { "name": "acme", "mountPath": "/acme" },
        ],
    });
    let volumes = json!([
        { "name": "routes", "secret": { "secretName": TRAEFIK } },
        { "name": "files", "configMap": { "name": TRAEFIK } },
        { "name": "acme", "hostPath": { "path": ACME_DIR, "type": "DirectoryOrCreate" } },
    ]);
    let proxy = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata,
        "spec": {
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels, "annotations": { "drupe.io/roles": "slave_public" } },
                "spec": { "containers": [container], "volumes": volumes },
            },
        },
    });
    Ok([class, files, proxy])
}

fn arguments(options: &Enable) -> Vec<String> {
    let fixed = [
        "--entrypoints.web.address=:80",
        "--entrypoints.websecure.address=:443",
        "--providers.file.directory=/routes",
        "--global.checknewversion=false",
    ];
    let Some(email) = &options.acme_email else { return fixed.map(Into::into).into() };
    let acme = [
        Some(format!("email={email}")),
        Some("storage=/acme/acme.json".into()),
        Some("httpchallenge.entrypoint=web".into()),
        options.acme_server.as_ref().map(|url| format!("caserver={url}")),
        options.acme_ca.as_ref().map(|_| "cacertificates=/files/acme-ca.pem".into()),
    ];
    let acme = acme
        .into_iter()
        .flatten()
        .map(|it| format!("--certificatesresolvers.{ACME_RESOLVER}.acme.{it}"));
    fixed.into_iter().map(Into::into).chain(acme).collect()
}
