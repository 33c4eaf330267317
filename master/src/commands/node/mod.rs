//! `drupe node`.

mod configure;
mod run;
mod support;

use std::collections::BTreeSet;

use drupe_model::kinds::node::{
    DOWNLOAD_RATE_ANNOTATION, KEEP_ALIVE_ANNOTATION, LOG_LEVEL_ANNOTATION,
};
use drupe_model::node_labels::{COLLECTION_LABEL, MANAGER_LABEL, PUBLIC_LABEL};
use drupe_model::{Key, Kind, Node, Object, Pod, Typed, collection};
use hyper::Method;
use serde_json::{Value, json};

use crate::client::{Client, path, with_query};
use crate::output::print_line;
use crate::{stream, values};

const LOGIN_SHELL: &str = "cd; exec $(command -v bash || echo sh) -l";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change a node's role, and move the pods that no longer belong there
    Role {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// The node's new role
        role: Role,
    },
    /// Put a node in a collection, and move the pods that no longer belong there
    Collection {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// A path such as /shared/site-a
        #[arg(value_parser = values::collection_path)]
        path: String,
    },
    /// Set the interval of a board's keep-alive pings. A longer one saves data, but an outage is
    /// noticed later
    KeepAlive {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// The interval, from 5 to 3600, or 0 for the board's own setting
        seconds: u16,
    },
    /// Limit the rate at which a board downloads images and upgrades from the master
    DownloadRate {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// Kilobits per second, or 0 for no limit
        kilobits: u32,
    },
    /// Set how much a board's agent logs. `drupe node logs` prints its log
    LogLevel {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// The new level. info is the default
        level: LogLevel,
    },
    /// Change a board's Wi-Fi, address or time zone. It goes back if it loses the master
    Configure(configure::Options),
    /// Reboot a board. Its pods are not moved first; `drupe drain` does that
    Reboot {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
    },
    /// Open a root shell on the board itself. It needs no image and no container runtime
    Shell {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
    },
    /// Run a command as root on many boards, and print the results by board
    Run(run::Options),
    /// Print the latest lines of the agent's own log
    Logs {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
    },
    /// Save a board's state and logs as one text file, with no secrets in it
    Bundle {
        /// The node's name
        #[arg(value_parser = values::node)]
        node: String,
        /// The file to write [default: NODE-support.txt]
        #[arg(long = "output-file", value_name = "FILE")]
        output: Option<std::path::PathBuf>,
    },
    /// Accept a new board that asks to replace a node, or make a board that is AheadOfMaster follow
    /// a restored master
    Accept {
        /// The nodes' names
        #[arg(value_name = "NODE", required_unless_present = "all_ahead", value_parser = values::node)]
        nodes: Vec<String>,
        /// Accept every node that has the condition AheadOfMaster
        #[arg(long)]
        all_ahead: bool,
        /// The key of the board to accept, if several ask to replace the node. Each board prints
        /// its key in its log
        #[arg(long, default_value = "", hide_default_value = true, conflicts_with = "all_ahead")]
        key: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// Has a taint that keeps ordinary workloads off it
    #[value(aliases = ["manager", "control-plane"])]
    Master,
    /// Runs the workloads that name no role
    #[value(alias = "*")]
    Private,
    /// Has public_ip=true, and runs only workloads with the role slave_public
    #[value(alias = "slave_public")]
    Public,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogLevel {
    Info,
    Debug,
    Trace,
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

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    let (node, labels, outcome): (_, Value, _) = match command {
        Command::Accept { nodes, all_ahead, key } => {
            return accept(nodes, all_ahead, &key, client).await;
        }
        Command::Configure(options) => return configure::run(options, client).await,
        Command::Reboot { node } => {
            return support::reboot(&client.key(Kind::Node, &node), client).await;
        }
        Command::Shell { node } => {
            let command = ["sh", "-c", LOGIN_SHELL].map(String::from);
            let node = client.key(Kind::Node, &node);
            return stream::exec(&client, &node, &command, "", true, true).await;
        }
        Command::Run(options) => return run::run(options, client).await,
        Command::Logs { node } => {
            return support::logs(&client.key(Kind::Node, &node), client).await;
        }
        Command::Bundle { node, output } => {
            return support::bundle(&client.key(Kind::Node, &node), output, client).await;
        }
        Command::KeepAlive { node, seconds } => {
            let value = (seconds > 0).then(|| seconds.to_string());
            return annotate(&node, KEEP_ALIVE_ANNOTATION, value.as_deref(), client).await;
        }
        Command::DownloadRate { node, kilobits } => {
            let value = (kilobits > 0).then(|| kilobits.to_string());
            return annotate(&node, DOWNLOAD_RATE_ANNOTATION, value.as_deref(), client).await;
        }
        Command::LogLevel { node, level } => {
            let value = match level {
                LogLevel::Info => None,
                LogLevel::Debug => Some("debug"),
                LogLevel::Trace => Some("trace"),
            };
            return annotate(&node, LOG_LEVEL_ANNOTATION, value, client).await;
        }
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
    print_line(&format!("{key} {outcome}"))?;
    for pod in before.difference(&active_pods(&node, &mut client).await?) {
        print_line(&format!("{pod} in {} is evicted", pod.namespace))?;
    }
    Ok(())
}

/// Sets one of the node's annotations, or removes it if `value` is `None`.
async fn annotate(
    node: &str,
    name: &str,
    value: Option<&str>,
    mut client: Client,
) -> anyhow::Result<()> {
    let key = client.key(Kind::Node, node);
    client.patch(&key, json!({ "metadata": { "annotations": { name: value } } })).await?;
    Ok(print_line(&format!("{key} configured"))?)
}

async fn accept(
    mut names: Vec<String>,
    all_ahead: bool,
    board: &str,
    mut client: Client,
) -> anyhow::Result<()> {
    if all_ahead {
        let nodes = client.list(&client.key(Kind::Node, ""), &[]).await?;
        names.extend(
            nodes
                .iter()
                .filter_map(Node::of)
                .filter(|node| node.is_ahead())
                .map(|node| node.metadata.name.to_string()),
        );
    }
    anyhow::ensure!(!names.is_empty(), "no node is ahead of the master");
    for name in names {
        let key = client.key(Kind::Node, &name);
        client
            .send(Method::POST, &with_query(path(&key, &[]) + "/accept", &[("key", board)]), None)
            .await?;
        print_line(&format!("{key} accepted"))?;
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
