//! `drupe why`.

use anyhow::bail;
use drupe_model::api::why::Group;
use drupe_model::api::why::Why;
use drupe_model::{Key, Kind};
use hyper::Method;

use crate::client::{Client, is_not_found, path};
use crate::output;
use crate::output::{Json, format_table, print_line};
use crate::select::Selector;

/// The most node names printed for each group. `-o json` prints them all.
const NAMES_SHOWN: usize = 3;
/// The most groups printed of nodes that fit, and separately of nodes that do not.
const GROUPS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drupe why web\n  drupe why pod/web-6d4cf56db6-x7k2p")]
pub struct Options {
    /// A pod's or a workload's name. Add the kind if several objects have that name
    #[arg(value_name = "[KIND] NAME", required = true, num_args = 1..=2)]
    what: Vec<String>,
    /// Print the result for every node
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let keys = match &options.what[..] {
        [name] if !name.contains('/') && !name.is_empty() => [
            Kind::Pod,
            Kind::Deployment,
            Kind::DaemonSet,
            Kind::StatefulSet,
            Kind::Job,
            Kind::CronJob,
            Kind::ReplicaSet,
        ]
        .map(|kind| client.key(kind, name))
        .into(),
        words => Selector::none().keys(words, &client)?,
    };
    for key in &keys {
        if !key.kind.is_workload() {
            bail!(
                "{key} is not placed\n  ask about a pod, a Deployment, a DaemonSet or a ReplicaSet"
            );
        }
        match client.send(Method::GET, &format!("{}/placement", path(key, &[])), None).await {
            Err(error) if is_not_found(&error) => {}
            answer if options.output.is_some() => return Ok(output::json(&answer?)?),
            answer => return Ok(print_line(&page(key, &serde_json::from_value(answer?)?))?),
        }
    }
    bail!(
        "found no {} in the namespace {}\n  `drupe get all` lists what is there",
        options.what.join(" "),
        client.namespace()
    )
}

fn page(key: &Key, why: &Why) -> String {
    let mut lines = Vec::new();
    if key.kind != Kind::Pod {
        lines.push(format!("{key} has {} placed and {} pending.", why.placed, why.pending));
    }
    lines.push(match (&why.pod, &why.node, &why.reason) {
        (Some(pod), Some(node), Some(reason)) => {
            format!("pod/{pod} is on {node}. When it was placed: {reason}.\nIf it were placed now:")
        }
        (Some(pod), ..) => format!("pod/{pod} is pending."),
        _ => "For a pod of its template:".into(),
    });
    let explanation = &why.explanation;
    lines.push(format!("{}.\n", explanation.summary));

    let mut rows = vec![["NODES", "SCORE", "WHY"].map(String::from).into()];
    for groups in explanation.groups.chunk_by(|a, b| a.score.is_some() == b.score.is_some()) {
        let (shown, rest) = groups.split_at(groups.len().min(GROUPS_SHOWN));
        rows.extend(shown.iter().flat_map(group_rows));
        let more: usize = rest.iter().map(|group| group.nodes.len()).sum();
        rows.extend(
            (more > 0)
                .then(|| vec![format!("{more} more"), String::new(), "-o json lists them".into()]),
        );
    }
    lines.extend((rows.len() > 1).then(|| format_table(&rows) + "\n"));
    lines.push(explanation.advice.clone());
    lines.join("\n")
}

fn group_rows(Group { nodes, score, reasons }: &Group) -> impl Iterator<Item = Vec<String>> {
    let mut names = nodes[..nodes.len().min(NAMES_SHOWN)].join(", ");
    if nodes.len() > NAMES_SHOWN {
        names += &format!(" and {} more", nodes.len() - NAMES_SHOWN);
    }
    let mut head = [names, score.map_or("-".into(), |score| score.to_string())];
    reasons
        .iter()
        .map(move |reason| std::mem::take(&mut head).into_iter().chain([reason.clone()]).collect())
}
