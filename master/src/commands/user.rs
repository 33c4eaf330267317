//! `drupe user`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use drupe_model::identity::{GrantRole, subject_key};
use drupe_model::kinds::credential::CredentialSpec;
use drupe_model::kinds::grant::GrantSpec;
use drupe_model::meta::Metadata;
use drupe_model::time::expires;
use drupe_model::{Credential, Grant, Kind, Object, ServiceAccount, Typed, User, collection};
use drupe_server::kubeconfig::Access;
use drupe_wire::address::Endpoint;

use super::grant;
use crate::client::Client;
use crate::output::{print_line, print_note};
use crate::values;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  drupe user add ada --role deployer -n shop
  drupe user kubeconfig ada --output-file ada.kubeconfig
  drupe user add shop/ci --role deployer          a service account
  drupe user revoke ada")]
pub enum Command {
    /// Add a user, or a service account. `drupe delete` removes one, with its grants
    Add {
        /// A user's name, or NAMESPACE/NAME for a service account
        name: String,
        /// The role to grant, in the namespace from -n or else in the service account's own
        #[arg(long, value_parser = grant::role, default_value = "viewer")]
        role: GrantRole,
        /// The collection in which a deployer or an admin may schedule pods
        #[arg(long, value_name = "PATH", value_parser = values::collection_path, default_value = collection::DEFAULT)]
        collection: String,
    },
    /// Create a credential, and print a kubeconfig that holds it
    Kubeconfig {
        /// A user, or NAMESPACE/NAME
        name: String,
        /// How long the credential is valid, as in 12h or 90d; 0 means for ever
        #[arg(long, value_name = "TIME", default_value = "365d", value_parser = values::seconds)]
        ttl: u32,
        /// Write the kubeconfig to this new file, which only you can read
        #[arg(long = "output-file", value_name = "FILE")]
        output: Option<PathBuf>,
        /// The master's address to put in the kubeconfig [default: the one that you use]
        #[arg(long, value_name = "HOST:PORT")]
        server: Option<Endpoint>,
    },
    /// Revoke all of a user's credentials. `drupe delete credential` revokes just one
    Revoke {
        /// A user, or NAMESPACE/NAME
        name: String,
    },
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    match command {
        Command::Add { name, role, collection } => add(name, role, collection, &mut client).await,
        Command::Kubeconfig { name, ttl, output, server } => {
            kubeconfig(name, ttl, output, server, &mut client).await
        }
        Command::Revoke { name } => {
            let theirs = format!("spec.subject={name}");
            let credentials = client
                .list(&client.key(Kind::Credential, ""), &[("fieldSelector", &theirs)])
                .await?;
            ensure!(
                !credentials.is_empty(),
                "{name} has no credential\n  `drupe get credentials` lists them"
            );
            for key in credentials.iter().map(Object::key) {
                client.delete(&key).await?;
                print_line(&format!("{key} of {name} revoked"))?;
            }
            Ok(())
        }
    }
}

async fn add(
    subject: String,
    role: GrantRole,
    collection: String,
    client: &mut Client,
) -> anyhow::Result<()> {
    ensure!(
        role <= GrantRole::Admin,
        "--role is viewer, deployer or admin\n  grant the other roles with `drupe grant`"
    );
    ensure!(
        role != GrantRole::Viewer || collection == collection::DEFAULT,
        "a viewer cannot schedule pods, so --collection does not apply\n  add --role deployer"
    );
    let key = subject_key(&subject);
    let own = Some(&*key.namespace).filter(|namespace| !namespace.is_empty());
    let namespace =
        client.chosen_namespace.as_deref().or(own).unwrap_or(client.namespace()).to_owned();
    // Check the namespace first, so that a typo does not leave a user with no grants.
    client.get(&client.key(Kind::Namespace, &namespace)).await?;
    let metadata = Metadata {
        name: key.name.clone(),
        namespace: key.namespace.clone(),
        ..Metadata::default()
    };
    let object = if key.kind == Kind::User {
        Object::from(User { metadata })
    } else {
        ServiceAccount { metadata, ..ServiceAccount::default() }.into()
    };
    client.create(object).await?;
    print_line(&format!("{key} created"))?;

    let spec = GrantSpec { subject, role: Some(role), namespace, collection: String::new() };
    grant::give(spec.clone(), client).await?;
    if role != GrantRole::Viewer {
        grant::give(GrantSpec { role: Some(GrantRole::Scheduler), collection, ..spec }, client)
            .await?;
    }
    Ok(())
}

async fn kubeconfig(
    subject: String,
    ttl: u32,
    output: Option<PathBuf>,
    server: Option<Endpoint>,
    client: &mut Client,
) -> anyhow::Result<()> {
    let output = output.map(std::path::absolute).transpose()?;
    if let Some(path) = &output {
        ensure!(
            !path.exists(),
            "{} exists\n  remove it, or choose another --output-file",
            path.display()
        );
    }
    let theirs = format!("spec.subject={subject}");
    let grants = client.list(&client.key(Kind::Grant, ""), &[("fieldSelector", &theirs)]).await?;
    let mut namespaces =
        grants.iter().filter_map(Grant::of).map(|grant| grant.spec.namespace.clone());
    let namespace = client.chosen_namespace.clone().or(namespaces.find(|name| !name.is_empty()));

    let spec = CredentialSpec { subject: subject.clone(), ttl_seconds: (ttl > 0).then_some(ttl) };
    let created = client.create(Credential { spec, ..Credential::default() }).await?;
    let credential = Credential::of(&created).context("the master answered with another kind")?;
    let access = Access {
        server: server.unwrap_or_else(|| client.access.server.clone()),
        user: subject,
        token: credential.status.token.clone(),
        namespace,
        ..client.access.clone()
    };
    match &output {
        None => print_line(access.text().trim_end())?,
        Some(path) => {
            if let Err(error) = access.write(path) {
                client.delete(&created.key()).await?;
                return Err(error.context(format!("cannot write {}", path.display())));
            }
        }
    }
    let (name, expiry) = (&credential.metadata.name, expires(credential.expiry()));
    print_note(&format!(
        "Made the credential {name}, for the master at {}. It expires: {expiry}.",
        access.server
    ));
    Ok(())
}
