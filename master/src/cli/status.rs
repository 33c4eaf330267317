//! `drupe status`: what is wrong with the fleet, in one screen.

use std::collections::BTreeMap;

use drupe_model::{Key, Kind, Node, Object, Pod, Typed, Upgrade};
use hyper::Method;
use serde::Serialize;

use super::client::{Client, path};
use super::output::{self, Json, say};
use crate::api::table::pod_status;
use crate::failure::Failure;
use crate::progress::Progress;

/// Each takes two lines. `-o json` has them all.
const PROBLEMS_SHOWN: usize = 9;
const NAMES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Print every problem, with all that have it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    nodes: usize,
    nodes_ready: usize,
    pods: usize,
    pods_ready: usize,
    /// The gravest first.
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    what: String,
    names: Vec<String>,
    /// The command that says more, or mends it, for the first of them.
    next: String,
}

/// By their rank and their words.
#[derive(Default)]
struct Problems(BTreeMap<(u8, String), Problem>);

impl Problems {
    fn add(&mut self, rank: u8, what: &str, key: &Key, verb: &str) {
        let kind = key.kind.name().to_lowercase();
        let (name, next) = match (key.kind, &*key.namespace) {
            (Kind::Node, _) => (key.name.clone(), format!("drupe {verb} {}", key.name)),
            (_, "") => (key.name.clone(), format!("drupe {verb} {kind}/{}", key.name)),
            (_, namespace) => (
                format!("{namespace}/{}", key.name),
                format!("drupe {verb} {kind}/{} -n {namespace}", key.name),
            ),
        };
        let blank = Problem { what: what.into(), names: Vec::new(), next };
        self.0.entry((rank, what.into())).or_insert(blank).names.push(name);
    }

    fn note_node(&mut self, node: &Node) {
        let key = node.metadata.key(Kind::Node);
        match () {
            () if node.is_ahead() => {
                self.add(0, "Boards that know more than the master", &key, "describe node")
            }
            () if !node.is_connected() => {
                self.add(0, "Boards that are offline", &key, "describe node")
            }
            () if !node.is_ready() => {
                self.add(0, "Boards whose runtime does not answer", &key, "node logs")
            }
            () => node
                .faults()
                .for_each(|it| self.add(4, &format!("Boards with {it}"), &key, "describe node")),
        }
        if !node.status.identity.claimants.is_empty() {
            self.add(2, "Boards that a new one asks to replace", &key, "node accept");
        }
        if node.spec.unschedulable {
            self.add(5, "Boards that are cordoned", &key, "uncordon");
        }
    }

    /// One on a board that is down is told of with that board.
    fn note_pod(&mut self, pod: &Pod, is_up: impl Fn(&str) -> bool) {
        let (key, status) = (pod.metadata.key(Kind::Pod), pod_status(pod));
        match pod.node() {
            None => self.add(2, "Pods that fit on no board", &key, "why"),
            Some(node) if !is_up(node) || pod.works() || status == "Completed" => {}
            Some(_) if status == "Running" => {
                self.add(3, "Pods that run, but are not ready", &key, "describe")
            }
            Some(_) if status == "CrashLoopBackOff" => {
                self.add(3, "Pods that keep crashing", &key, "logs --previous")
            }
            Some(_) => self.add(3, &format!("Pods with the status {status}"), &key, "describe"),
        }
    }
}

/// Nothing, if the user may not see the kind.
async fn all(kind: Kind, client: &mut Client) -> anyhow::Result<Vec<Object>> {
    match client.list(&Key::new(kind, "", ""), &[]).await {
        Err(error)
            if kind != Kind::Node
                && error.downcast_ref::<Failure>().is_some_and(|it| it.code == 403) =>
        {
            Ok(Vec::new())
        }
        listed => listed,
    }
}

async fn survey(client: &mut Client) -> anyhow::Result<Status> {
    let (mut problems, nodes) = (Problems::default(), all(Kind::Node, client).await?);
    let nodes =
        BTreeMap::from_iter(nodes.iter().filter_map(Node::of).map(|it| (&*it.metadata.name, it)));
    nodes.values().for_each(|node| problems.note_node(node));
    let pods = all(Kind::Pod, client).await?;
    let pods =
        Vec::from_iter(pods.iter().filter_map(Pod::of).filter(|pod| !pod.metadata.is_deleted()));
    for pod in &pods {
        problems.note_pod(pod, |name| nodes.get(name).is_some_and(|node| node.is_ready()));
    }
    for upgrade in all(Kind::Upgrade, client).await?.iter().filter_map(Upgrade::of) {
        if upgrade.status.failed > 0 {
            problems.add(
                1,
                "Upgrades that are halted",
                &upgrade.metadata.key(Kind::Upgrade),
                "rollout status",
            );
        }
    }
    for kind in [Kind::Deployment, Kind::DaemonSet] {
        for workload in all(kind, client).await? {
            let key = workload.key();
            let answer = client.send(Method::GET, &(path(&key, &[]) + "/rollout"), None).await;
            let progress = answer.ok().and_then(|it| serde_json::from_value::<Progress>(it).ok());
            if progress.is_some_and(|it| it.is_halted) {
                problems.add(1, "Rollouts that are halted or paused", &key, "rollout status");
            } else if kind == Kind::DaemonSet
                && workload.supply().is_some_and(|[wanted, _]| wanted == 0)
            {
                problems.add(2, "DaemonSets that match no board", &key, "why");
            }
        }
    }
    Ok(Status {
        nodes: nodes.len(),
        nodes_ready: nodes.values().filter(|node| node.is_ready()).count(),
        pods: pods.iter().filter(|pod| !pod.is_finished()).count(),
        pods_ready: pods.iter().filter(|pod| pod.ready_since().is_some()).count(),
        problems: problems.0.into_values().collect(),
    })
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let status = survey(&mut client).await?;
    if options.output.is_some() {
        return Ok(output::json(&status)?);
    }
    let Status { nodes, nodes_ready, pods, pods_ready, problems } = status;
    let mut lines = vec![format!(
        "{nodes_ready} of {nodes} boards and {pods_ready} of {pods} pods are ready.\n"
    )];
    for Problem { what, names, next } in problems.iter().take(PROBLEMS_SHOWN) {
        let (shown, rest) = names.split_at(names.len().min(NAMES_SHOWN));
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        lines.push(format!("{what}: {}{more}\n  {next}", shown.join(", ")));
    }
    match problems.len() {
        _ if nodes == 0 => {
            lines.push("There are no boards yet. `drupe token create` lets one join.".into())
        }
        0 => lines.push("Nothing is wrong.".into()),
        count if count > PROBLEMS_SHOWN => {
            lines.push(format!("`-o json` has {} more.", count - PROBLEMS_SHOWN))
        }
        _ => {}
    }
    Ok(say(&lines.join("\n"))?)
}
