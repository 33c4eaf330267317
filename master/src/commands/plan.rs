//! `drupe plan`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use drupe_model::PriorityClass;
use drupe_model::api::plan::{self, Plan, Request};
use drupe_model::kinds::node::{NodeStatus, READY};
use drupe_model::kinds::pod::SCHEDULED;
use drupe_model::meta::Metadata;
use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::quantity::{CPU, DISK, MEMORY, PODS, Quantity};
use drupe_model::{Kind, Namespace, Node, Object, Problem, Time};
use drupe_server::local;
use serde::Deserialize;
use serde_json::Value;

use crate::client::Client;
use crate::images::downloads;
use crate::manifests::{Manifest, apply};
use crate::output::{Json, format_table, print_line, print_note};
use crate::{manifests, output, values};

const PREEMPTED: &str = "A pod of a higher priority preempts it";

#[derive(clap::Args)]
#[command(after_help = "\
If the files contain Nodes, the plan uses those as the whole fleet and needs no master.

Examples:
  drupe plan -f app.yaml
  drupe plan --drain pi-4
  drupe plan -f nodes.yaml -f app.yaml -o json")]
pub struct Options {
    /// Plan as if these files were applied. It takes the same files as `apply`
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required_unless_present_any = ["drain", "lose"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    boards: manifests::StackPlacement,
    /// Plan as if this node were drained. Repeat it for more
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    drain: Vec<String>,
    /// Plan as if this node were lost for good. Repeat it for more
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    lose: Vec<String>,
    /// Print each pod, with the nodes that could take it
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(
    options: Options,
    namespace: Option<&str>,
    client: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let manifests = if options.files.is_empty() {
        Vec::new()
    } else {
        manifests::read(&options.files, &options.boards, namespace)?
    };
    manifests::warn(&manifests);
    let plan = if manifests.iter().any(|manifest| manifest.object.kind() == Kind::Node) {
        from_files(manifests, &options, namespace.unwrap_or("default"))?
    } else {
        from_master(manifests, &options, client()?).await?
    };
    if !plan.is_complete {
        print_note(
            "warning: a rollout has too many steps to plan in full, so this plan shows only its start",
        );
    }
    match options.output {
        Some(Json::Json) => output::json(&plan)?,
        None => print_line(&page(&plan))?,
    }
    Ok(())
}

async fn from_master(
    manifests: Vec<Manifest>,
    options: &Options,
    mut client: Client,
) -> anyhow::Result<Plan> {
    let results =
        apply::dry_run_all(manifests, &mut client).await?.into_iter().map(|(_, result)| result);
    let request =
        Request { drain: options.drain.clone(), lose: options.lose.clone(), ..Request::default() };
    downloads::plan(results, request, &mut client).await
}

fn from_files(
    mut manifests: Vec<Manifest>,
    options: &Options,
    namespace: &str,
) -> anyhow::Result<Plan> {
    manifests.retain(|manifest| plan::concerns(manifest.object.kind()));
    let nodes = manifests.iter().filter(|manifest| manifest.object.kind() == Kind::Node);
    let nodes: BTreeSet<_> =
        nodes.map(|manifest| manifest.object.metadata().name.to_string()).collect();
    let (mut existing, mut changes, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut namespaces = BTreeSet::new();
    let (mut sources, mut classes) = (Vec::new(), BTreeMap::new());
    for Manifest { source, mut object, .. } in manifests {
        let is_namespaced = object.kind().is_namespaced();
        let metadata = object.metadata_mut();
        if is_namespaced && metadata.namespace.is_empty() {
            metadata.namespace = namespace.into();
        }
        namespaces.extend(is_namespaced.then(|| metadata.namespace.clone()));
        if let Some((_, spec)) = object.template_mut() {
            // A dump of a cluster has its pods' priorities, but seldom their classes.
            if spec.priority_class_name.is_empty() && *spec.priority != 0 {
                spec.priority_class_name = format!("priority{}", *spec.priority);
            }
            let value = classes.entry(spec.priority_class_name.clone()).or_insert(0);
            *value = Some(*spec.priority).filter(|it| *it != 0).unwrap_or(*value);
        }
        let exists = restore(&mut object, &source.document.value["status"], &nodes);
        let (exists, key) =
            (exists.map_err(|problem| anyhow!(source.locate(&problem)))?, object.key());
        if !key.name.is_empty() && !seen.insert((exists, key)) {
            bail!(source.repeats(&object.key()));
        }
        if exists {
            existing.push(object)
        } else {
            changes.push((object, sources.len()))
        }
        sources.push(source);
    }
    // Namespaces that the files define come later in the list, and so replace these.
    let implied = namespaces.into_iter().map(|name| {
        Namespace { metadata: Metadata { name, ..Metadata::default() }, ..Namespace::default() }
            .into()
    });

    classes.retain(|name, _| !name.is_empty() && !name.starts_with("system-"));
    let classes = classes.into_iter().map(|(name, value)| {
        PriorityClass {
            metadata: Metadata { name: name.into(), ..Metadata::default() },
            value,
            ..PriorityClass::default()
        }
        .into()
    });

    let mut planner = local::planner(implied.chain(classes).chain(existing).collect());
    for (object, source) in changes {
        let api_error = |failure| Problem::new("", format!("was refused: {failure}"));
        planner
            .apply(object)
            .map_err(|failure| anyhow!(sources[source].locate(&api_error(failure))))?;
    }
    let plan = planner.finish(&options.drain, &options.lose);
    // Skip the destructors. Freeing a large fleet is slow, and the program is about to exit.
    std::mem::forget((planner, sources));
    Ok(plan?)
}

/// Gives the object the status that the file implies. Returns true if the object describes the
/// existing fleet, and false if it is a change to plan.
fn restore(object: &mut Object, status: &Value, nodes: &BTreeSet<String>) -> Result<bool, Problem> {
    match object {
        Object::Node(node) => restore_node(Arc::make_mut(node), status).map(|()| true),
        Object::Pod(pod) if nodes.contains(&*pod.spec.node_name) => {
            let pod = Arc::make_mut(pod);
            pod.status.conditions.set(SCHEDULED, true, "", "", Time::now());
            local::make_ready(pod);
            pod.status.phase =
                Deserialize::deserialize(&status["phase"]).ok().flatten().or(pod.status.phase);
            Ok(true)
        }
        Object::PriorityClass(_) => Ok(true),
        object => Ok(!object.metadata().uid.is_empty()),
    }
}

/// Unless the file says otherwise, a node is Ready and has room for 110 pods of any size.
fn restore_node(node: &mut Node, status: &Value) -> Result<(), Problem> {
    let Node { metadata, status: restored, .. } = node;
    let read = Option::<NodeStatus>::deserialize(status)
        .map_err(|error| Problem::new("status", format!("is unreadable: {error}")));
    *restored = read?.unwrap_or_default();
    if restored.allocatable.is_empty() {
        restored.allocatable = restored.capacity.clone();
    }
    if restored.allocatable.is_empty() {
        restored.allocatable = [CPU, MEMORY, DISK]
            .map(|name| (name.into(), Quantity::from_millis(u64::MAX)))
            .into_iter()
            .collect();
    }
    let most_pods = Quantity::from_millis(u64::from(drupe_wire::limits::PODS) * 1000);
    restored.allocatable.entry(PODS.into()).or_insert(most_pods);
    if restored.conditions.get(READY).is_none() {
        restored.conditions.set(READY, true, "", "", Time(0));
    }
    metadata.labels.entry(HOSTNAME_LABEL.into()).or_insert(metadata.name.to_string());
    metadata.uid.clone_from(&metadata.name);
    Ok(())
}

fn page(plan: &Plan) -> String {
    let replaced: BTreeSet<_> = plan
        .pods
        .iter()
        .filter_map(|pod| pod.replaces.as_ref())
        .map(|old| (&old.namespace, &old.name))
        .collect();
    let starts = plan.pods.iter().map(|pod| {
        let (change, node) = match (&pod.node, pod.replaces.as_ref().map(|old| &old.node)) {
            (None, None) => ("pending", "-".into()),
            (None, Some(from)) => ("pending", format!("{from} -> none")),
            (Some(node), None) => ("start", node.clone()),
            (Some(node), Some(from)) if from == node => ("restart", node.clone()),
            (Some(node), Some(from)) => ("move", format!("{from} -> {node}")),
        };
        let name = pod.replaces.as_ref().map_or(&pod.name, |old| &old.name);
        let why = pod.message.iter().chain([&pod.advice]).cloned().collect::<Vec<_>>().join(". ");
        let why = if pod.replaces.as_ref().is_some_and(|old| old.preempted) {
            format!("{PREEMPTED}. {why}")
        } else {
            why
        };
        vec![change.into(), pod.namespace.clone(), name.clone(), node, why]
    });
    let stops =
        (plan.stopped.iter().filter(|pod| !replaced.contains(&(&pod.namespace, &pod.name)))).map(
            |pod| {
                vec![
                    "stop".into(),
                    pod.namespace.clone(),
                    pod.name.clone(),
                    pod.node.clone(),
                    if pod.preempted { PREEMPTED } else { "" }.into(),
                ]
            },
        );
    let head = ["CHANGE", "NAMESPACE", "POD", "NODE", "WHY"].map(String::from).into();
    let rows: Vec<Vec<String>> = [head].into_iter().chain(starts).chain(stops).collect();
    let totals = ["start", "move", "restart", "stop", "pending"].into_iter().filter_map(|change| {
        let count = rows.iter().filter(|row| row[0] == change).count();
        (count > 0).then(|| format!("{count} {}", change.replace("pending", "stay pending")))
    });
    match totals.collect::<Vec<_>>().join(", ") {
        totals if totals.is_empty() => "No pod would start, move or stop.".into(),
        totals => {
            let lines =
                String::from_iter(plan.downloads.iter().map(|it| downloads::describe(it) + "\n"));
            format!("{}\n\n{lines}Pods: {totals}. Nothing was changed.", format_table(&rows))
        }
    }
}
