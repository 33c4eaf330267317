//! `drupe cordon`, `uncordon` and `drain`.

use std::time::Duration;

use anyhow::ensure;
use drupe_model::api::failure::Failure;
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Kind, Object, Pod, Typed};
use hyper::Method;
use serde_json::{Value, json};

use super::{delete, node};
use crate::client::{Client, is_not_found, path};
use crate::output::{print_line, print_note, progress};
use crate::values;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Nodes {
    /// The nodes' names
    #[arg(value_name = "NODE", required_unless_present = "selector", value_parser = values::node)]
    names: Vec<String>,
    /// Select the nodes with these labels, as in site=barn
    #[arg(short = 'l', long, conflicts_with = "names", value_parser = values::selector)]
    selector: Option<LabelSelector>,
}

#[derive(clap::Args)]
#[command(
    after_help = "The pods of DaemonSets stay. `drupe plan --drain NODE` shows where the others would go."
)]
pub struct Options {
    #[command(flatten)]
    nodes: Nodes,
    /// Also delete pods that have no controller, and so will not be replaced
    #[arg(long)]
    force: bool,
    /// Also evict pods that have an emptyDir. Its files are lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// The seconds that a pod gets between SIGTERM and SIGKILL [default: the pod's own setting]
    #[arg(long, value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// Accepted for compatibility with kubectl. The pods of DaemonSets are always ignored
    #[arg(long, hide = true)]
    ignore_daemonsets: bool,
}

/// Cordons or uncordons the nodes, and returns their names.
pub async fn cordon(
    nodes: &Nodes,
    unschedulable: bool,
    client: &mut Client,
) -> anyhow::Result<Vec<String>> {
    let mut found = match &nodes.selector {
        Some(labels) => {
            client
                .list(&Key::new(Kind::Node, "", ""), &[("labelSelector", &labels.to_string())])
                .await?
        }
        None => Vec::new(),
    };
    for name in &nodes.names {
        found.push(client.get(&Key::new(Kind::Node, "", name)).await?);
    }
    ensure!(
        !found.is_empty(),
        "no node has those labels\n  `drupe get nodes --show-labels` lists the nodes' labels"
    );
    for key in found.iter().map(Object::key) {
        client.patch(&key, json!({ "spec": { "unschedulable": unschedulable } })).await?;
        print_line(&format!("{key} {}", if unschedulable { "cordoned" } else { "uncordoned" }))?;
    }
    Ok(found.iter().map(|node| node.metadata().name.to_string()).collect())
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let (nodes, mut pods) = (cordon(&options.nodes, true, &mut client).await?, Vec::new());
    for name in &nodes {
        pods.extend(node::pods(name, &mut client).await?);
    }
    pods.retain(|pod| Pod::of(pod).is_some_and(|pod| !pod.is_per_board()));
    for pod in pods.iter().filter_map(Pod::of).filter(|pod| pod.is_active()) {
        let name = format!("pod/{} in {}", pod.metadata.name, pod.metadata.namespace);
        ensure!(
            options.force || pod.metadata.controller().is_some(),
            "{name} has no workload to replace it, so nothing is evicted\n  add --force to delete it"
        );
        ensure!(
            options.delete_emptydir_data
                || pod.spec.volumes.iter().all(|volume| volume.empty_dir.is_none()),
            "{name} has an emptyDir, so nothing is evicted\n  add --delete-emptydir-data to lose its files"
        );
        if let Some(claim) = pod.spec.claims().next() {
            print_note(&format!("warning: the data of the claim {claim} stays on the board"));
        }
    }
    let eviction = json!({ "deleteOptions": { "gracePeriodSeconds": options.grace_period.map(|seconds| seconds.max(1)) } });
    for pod in &pods {
        evict(&pod.key(), &eviction, &mut client).await?;
        print_line(&format!("{} evicted", pod.key()))?;
    }
    let bar = progress("Waiting for the pods to stop", pods.len() as u64);
    bar.tick();
    for pod in &pods {
        delete::wait_until_gone(pod, &mut client).await?;
        bar.inc(1);
    }
    drop(bar);
    Ok(nodes.iter().try_for_each(|name| print_line(&format!("node/{name} drained")))?)
}

/// Evicts the pod, and waits for as long as a disruption budget forbids that.
async fn evict(pod: &Key, eviction: &Value, client: &mut Client) -> anyhow::Result<()> {
    let mut has_told = false;
    loop {
        match client.send(Method::POST, &(path(pod, &[]) + "/eviction"), Some(eviction)).await {
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| it.code == 429) => {
                if !std::mem::replace(&mut has_told, true) {
                    print_note(&format!("Waiting, because {error}"));
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            Err(error) if !is_not_found(&error) => return Err(error),
            _ => return Ok(()),
        }
    }
}
