//! Pauses, promotes and pins a DaemonSet's rollout, and overrules locks and windows.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::rollout::{revision, template_hash};
use drupe_model::selector::LabelSelector;
use drupe_model::steering::{
    self, OVERRULED_ANNOTATION, PAUSED_ANNOTATION, PINS_ANNOTATION, PROMOTED_ANNOTATION,
};
use drupe_model::{DaemonSet, Key, Kind, Node, Object, Pod, Time, Typed};
use drupe_wire::report::UPDATE_LOCKED;
use serde_json::{Value, json};

use super::history::{history, selected};
use crate::client::Client;
use crate::output::print_line;
use crate::values;

#[derive(clap::Args)]
pub struct Boards {
    /// The boards with these labels
    #[arg(short = 'l', long, value_parser = values::selector)]
    selector: Option<LabelSelector>,
    /// One board
    #[arg(long, value_name = "NODE", value_parser = values::node, conflicts_with = "selector")]
    node: Option<String>,
}

fn by_names(names: &[&str]) -> anyhow::Result<LabelSelector> {
    format!("{HOSTNAME_LABEL} in ({})", names.join(",")).parse().map_err(anyhow::Error::msg)
}

impl Boards {
    fn selector(&self) -> anyhow::Result<Option<LabelSelector>> {
        Ok(self.node.as_ref().map(|node| by_names(&[node])).transpose()?.or(self.selector.clone()))
    }

    /// Returns the boards by their names.
    async fn find(&self, client: &mut Client) -> anyhow::Result<BTreeMap<String, Node>> {
        let selector = self.selector()?.unwrap_or_default().to_string();
        let nodes =
            client.list(&Key::new(Kind::Node, "", ""), &[("labelSelector", &selector)]).await?;
        ensure!(
            !nodes.is_empty(),
            "no board matches\n  `drupe get nodes --show-labels` lists them"
        );
        Ok(nodes
            .iter()
            .filter_map(Node::of)
            .map(|node| (node.metadata.name.to_string(), node.clone()))
            .collect())
    }
}

async fn daemon_set(key: &Key, client: &mut Client) -> anyhow::Result<Object> {
    ensure!(key.kind == Kind::DaemonSet, "this works only for a DaemonSet or a Compose stack");
    client.get(key).await
}

async fn annotate(key: &Key, name: &str, value: Value, client: &mut Client) -> anyhow::Result<()> {
    client.patch(key, json!({ "metadata": { "annotations": { name: value } } })).await.map(drop)
}

pub async fn set_paused(key: &Key, is_paused: bool, client: &mut Client) -> anyhow::Result<()> {
    annotate(key, PAUSED_ANNOTATION, json!(is_paused.then_some("true")), client).await?;
    Ok(print_line(&format!("{key} {}", if is_paused { "paused" } else { "resumed" }))?)
}

pub async fn promote(key: &Key, client: &mut Client) -> anyhow::Result<()> {
    let set = daemon_set(key, client).await?;
    let gate = DaemonSet::of(&set).map(|set| &set.status.gate).filter(|gate| !gate.is_empty());
    let gate = gate.with_context(|| format!("the rollout of {key} waits at no stage\n  `drupe rollout status daemonset/{}` says where it is", key.name))?;
    annotate(key, PROMOTED_ANNOTATION, json!(gate), client).await?;
    Ok(print_line(&format!("{key} promoted"))?)
}

async fn edit_pins(
    key: &Key,
    edit: impl Fn(&mut Vec<(LabelSelector, u64)>) -> anyhow::Result<()>,
    client: &mut Client,
) -> anyhow::Result<()> {
    let mut pins = steering::pins(&daemon_set(key, client).await?.metadata().annotations)
        .map_err(anyhow::Error::msg)?;
    edit(&mut pins)?;
    // The annotation stays when it is empty, so that boards which are unpinned are updated in place too.
    annotate(key, PINS_ANNOTATION, json!(steering::format_pins(&pins)), client).await
}

pub async fn pin(
    key: &Key,
    boards: &Boards,
    number: Option<u64>,
    client: &mut Client,
) -> anyhow::Result<()> {
    let selector = boards.selector()?.context("say which boards to pin, with -l or --node")?;
    let (set, nodes) = (daemon_set(key, client).await?, boards.find(client).await?);
    let new = match number {
        Some(number) => vec![(selector.clone(), number)],
        None => running_revisions(&set, &selector, &nodes, client).await?,
    };
    let edit = |pins: &mut Vec<(LabelSelector, u64)>| {
        pins.retain(|(old, _)| new.iter().all(|(boards, _)| boards.to_string() != old.to_string()));
        pins.extend(new.clone());
        Ok(())
    };
    edit_pins(key, edit, client).await?;
    Ok(print_line(&format!("{key} pinned: {}", steering::format_pins(&new)))?)
}

/// Returns pins that keep each of the boards on the revision that it runs. The selector gets the
/// most common one, and the other boards are pinned by name.
async fn running_revisions(
    set: &Object,
    selector: &LabelSelector,
    nodes: &BTreeMap<String, Node>,
    client: &mut Client,
) -> anyhow::Result<Vec<(LabelSelector, u64)>> {
    let (versions, pods) = (history(set, client).await?, selected(set, Kind::Pod, client).await?);
    let mut by_number = BTreeMap::<_, Vec<_>>::new();
    for pod in pods
        .iter()
        .filter_map(Pod::of)
        .filter(|pod| pod.is_active() && nodes.contains_key(&*pod.spec.node_name))
    {
        let rollout = &pod.status.rollout;
        let fallback = rollout.trial.as_ref().map(|it| revision(&it.fallback.metadata));
        let hash = template_hash(
            fallback
                .filter(|it| rollout.fell_back || pod.is_held() || rollout.revision == *it)
                .unwrap_or(pod.revision()),
        );
        let version = versions.iter().find(|it| revision(&it.metadata) == hash);
        let version = version.with_context(|| {
            format!(
                "{} runs a revision that is no longer in the history\n  choose one with --revision",
                pod.spec.node_name
            )
        })?;
        by_number.entry(version.number).or_default().push(&*pod.spec.node_name);
    }
    let most = by_number.iter().max_by_key(|(_, names)| names.len()).map(|(number, _)| *number);
    let most = most
        .context("none of these boards runs the workload\n  choose a revision with --revision")?;
    let others = by_number
        .iter()
        .filter(|(number, _)| **number != most)
        .map(|(number, names)| Ok((by_names(names)?, *number)));
    [Ok((selector.clone(), most))].into_iter().chain(others).collect()
}

pub async fn unpin(key: &Key, boards: &Boards, client: &mut Client) -> anyhow::Result<()> {
    let (selector, all) = (
        boards.selector()?.unwrap_or_default(),
        client.list(&Key::new(Kind::Node, "", ""), &[]).await?,
    );
    let labels = || all.iter().map(|node| &node.metadata().labels);
    let edit = |pins: &mut Vec<(LabelSelector, u64)>| {
        let is_for_others =
            |boards: &LabelSelector| labels().any(|it| boards.matches(it) && !selector.matches(it));
        let is_concerned = |boards: &LabelSelector| {
            selector.requirements().next().is_none()
                || boards.to_string() == selector.to_string()
                || labels().any(|it| boards.matches(it) && selector.matches(it))
        };
        if let Some((wider, _)) =
            pins.iter().find(|(boards, _)| is_concerned(boards) && is_for_others(boards))
        {
            anyhow::bail!(
                "the pin for {wider} also holds other boards\n  unpin that selector, or take these boards out of it"
            );
        }
        let before = pins.len();
        pins.retain(|(boards, _)| !is_concerned(boards));
        ensure!(pins.len() < before, "none of these boards is pinned");
        Ok(())
    };
    edit_pins(key, edit, client).await?;
    Ok(print_line(&format!("{key} unpinned"))?)
}

pub async fn overrule(key: &Key, boards: &Boards, client: &mut Client) -> anyhow::Result<()> {
    let (workload, nodes) = (client.get(key).await?, boards.find(client).await?);
    ensure!(workload.selector().is_some(), "name the workload that holds the lock");
    let pods = selected(&workload, Kind::Pod, client).await?;
    let is_in_the_way = |pod: &&Pod| {
        nodes
            .get(&*pod.spec.node_name)
            .is_some_and(|node| pod.is_held() || node.status.conditions.is_true(UPDATE_LOCKED))
    };
    let waiting = Vec::from_iter(pods.iter().filter_map(Pod::of).filter(is_in_the_way));
    ensure!(!waiting.is_empty(), "nothing on these boards waits for a lock or a window of {key}");
    for pod in waiting {
        annotate(&pod.metadata.key(Kind::Pod), OVERRULED_ANNOTATION, json!(Time::now()), client)
            .await?;
        print_line(&format!("{key} overruled on {}", pod.spec.node_name))?;
    }
    Ok(())
}
