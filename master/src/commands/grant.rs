//! `drupe grant`.

use anyhow::{Context, ensure};
use drupe_model::identity::GrantRole;
use drupe_model::kinds::grant::GrantSpec;
use drupe_model::meta::Metadata;
use drupe_model::{Grant, Kind, Object, Typed};

use crate::client::Client;
use crate::output::print_line;
use crate::values;

#[derive(clap::Args)]
#[command(after_help = "\
Roles:
  viewer       reads everything except Secrets
  deployer     also reads Secrets, and changes Secrets and workloads
  admin        also manages service accounts and grants; with -A, the whole cluster
  scheduler    may run pods on the nodes of a --collection
  privileged   may use privileged containers, host paths and the host's namespaces

Examples:
  drupe grant ada viewer -A
  drupe grant ada scheduler --collection /shared/site-a -n shop
  drupe grant shop/ci privileged -n shop --revoke")]
pub struct Options {
    /// A user, or a service account as NAMESPACE/NAME
    subject: String,
    /// One of the roles listed below
    #[arg(value_parser = role)]
    role: GrantRole,
    /// The collection, for the role scheduler. It includes the collections below it
    #[arg(long, value_name = "PATH", value_parser = values::collection_path)]
    collection: Option<String>,
    /// Grant the role in every namespace, instead of only the one from -n
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Remove the grant. Workloads that were created with it keep running
    #[arg(long)]
    revoke: bool,
}

pub fn role(text: &str) -> Result<GrantRole, &'static str> {
    serde_json::from_value(text.into())
        .or(Err("choose from viewer, deployer, admin, scheduler, privileged"))
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let Options { subject, role, collection, all_namespaces, revoke } = options;
    ensure!(
        collection.is_some() == (role == GrantRole::Scheduler),
        "the role scheduler needs --collection, and no other role takes it\n  as in --collection /shared"
    );
    let namespace = if all_namespaces { "" } else { client.namespace() }.into();
    let spec = GrantSpec {
        subject,
        role: Some(role),
        namespace,
        collection: collection.unwrap_or_default(),
    };
    if !revoke {
        return give(spec, &mut client).await;
    }
    let held = find(&spec, &mut client).await?;
    held.first().with_context(|| {
        format!(
            "{} has no grant as {}\n  `drupe get grants` lists them",
            spec.subject,
            describe(&spec)
        )
    })?;
    for grant in held {
        client.delete(&grant.key()).await?;
    }
    Ok(print_line(&format!("{} is no longer {}", spec.subject, describe(&spec)))?)
}

pub async fn give(spec: GrantSpec, client: &mut Client) -> anyhow::Result<()> {
    if find(&spec, client).await?.is_empty() {
        let metadata = Metadata {
            generate_name: format!("{}-", spec.subject.replace('/', "-")).into(),
            ..Metadata::default()
        };
        client.create(Grant { metadata, spec: spec.clone() }).await?;
    }
    Ok(print_line(&format!("{} is {}", spec.subject, describe(&spec)))?)
}

async fn find(spec: &GrantSpec, client: &mut Client) -> anyhow::Result<Vec<Object>> {
    let mut grants = client.list(&client.key(Kind::Grant, ""), &[]).await?;
    grants.retain(|grant| Grant::of(grant).is_some_and(|grant| grant.spec == *spec));
    Ok(grants)
}

fn describe(GrantSpec { role, namespace, collection, .. }: &GrantSpec) -> String {
    let role = role.map(|role| role.to_string()).unwrap_or_default();
    let on = if collection.is_empty() { String::new() } else { format!(" on {collection}") };
    format!("{role}{on} in {}", if namespace.is_empty() { "every namespace" } else { namespace })
}
