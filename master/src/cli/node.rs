//! `drupe node`.

use std::collections::BTreeSet;

use drupe_model::node::{COLLECTION_LABEL, MANAGER_LABEL, PUBLIC_LABEL};
use drupe_model::{Key, Kind, Object, Pod, Typed, collection};
use hyper::Method;
use serde_json::{Value, json};

use super::client::{Client, path};
use super::output::say;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change a node's role, and move the pods that no longer belong there
    Role { node: String, role: Role },
    /// Put a node in a collection, and move the pods that no longer belong there
    Collection {
        node: String,
        /// A path such as /shared/site-a
        #[arg(value_parser = collection_path)]
        path: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// Tainted, so that ordinary work stays off it
    #[value(aliases = ["manager", "control-plane"])]
    Master,
    /// Takes the work that names no role
    #[value(alias = "*")]
    Private,
    /// Has public_ip=true, and takes only work with the role slave_public
    #[value(alias = "slave_public")]
    Public,
}

impl Role {
    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::Master => Some(MANAGER_LABEL),
            Self::Private => None,
            Self::Public => Some(PUBLIC_LABEL),
        }
    }
}

pub fn collection_path(text: &str) -> Result<String, &'static str> {
    collection::check(text).map(|()| text.into())
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    let (node, labels, outcome): (_, Value, _) = match command {
        Command::Role { node, role } => {
            let labels = [MANAGER_LABEL, PUBLIC_LABEL]
                .map(|key| (key, (role.label() == Some(key)).then_some("")));
            (node, labels.into_iter().collect(), format!("has the role {role:?}").to_lowercase())
        }
        Command::Collection { node, path } => (
            node,
            json!({ COLLECTION_LABEL: collection::label_value(&path) }),
            format!("is in {path}"),
        ),
    };
    let (key, before) = (client.key(Kind::Node, &node), active_pods(&node, &mut client).await?);
    client
        .send(Method::PATCH, &path(&key, &[]), Some(&json!({ "metadata": { "labels": labels } })))
        .await?;
    say(&format!("{key} {outcome}"))?;
    for pod in before.difference(&active_pods(&node, &mut client).await?) {
        say(&format!("{pod} in {} is evicted", pod.namespace))?;
    }
    Ok(())
}

pub async fn pods(node: &str, client: &mut Client) -> anyhow::Result<Vec<Object>> {
    let on_node = format!("spec.nodeName={node}");
    client.list(&Key::new(Kind::Pod, "", ""), &[("fieldSelector", &on_node)]).await
}

async fn active_pods(node: &str, client: &mut Client) -> anyhow::Result<BTreeSet<Key>> {
    let pods = pods(node, client).await?;
    Ok(pods
        .iter()
        .filter_map(Pod::of)
        .filter(|pod| pod.is_active())
        .map(|pod| pod.metadata.key(Kind::Pod))
        .collect())
}
