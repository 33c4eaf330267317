//! `drupe apply --watch`: tries each saved edit of a stack on one board.
//!
//! The stack's other boards are pinned to the revision that they run. At the end, the stack gets
//! that revision back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use drupe_import::compose::STACK_LABEL;
use drupe_model::meta::LAST_APPLIED;
use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::rollout::STAGES_ANNOTATION;
use drupe_model::steering::{PAUSED_ANNOTATION, PINS_ANNOTATION, WINDOW_ANNOTATION};
use drupe_model::{DaemonSet, Key, Kind, Node, Object, Pod, Typed};
use drupe_server::local::selects;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::{Options, changes, has_builds, send_all};
use crate::client::Client;
use crate::commands::logs;
use crate::commands::rollout::history::history;
use crate::images::build::build_all;
use crate::manifests::apply::dry_run_all;
use crate::manifests::{self, Manifest, StackPlacement};
use crate::output::print_note;

const STATUS_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(options: &Options, node: &str, mut client: Client) -> anyhow::Result<()> {
    let board = client.get(&Key::new(Kind::Node, "", node)).await?;
    let key = the_stack(&mut manifests::read(
        &options.files,
        &options.boards,
        Some(client.namespace()),
    )?)?
    .key(&client)?;
    let before = client.find(&key).await?;
    // The handlers come first, so that no signal leaves the boards pinned.
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    let mut boards = StackPlacement::default();
    match &before {
        Some(set) => pin_others(set, &board, &mut client).await?,
        None => boards.node_selector = format!("{HOSTNAME_LABEL}={node}").parse().ok(),
    }
    tokio::select! {
        () = apply_at_each_save(options, &boards, &key, node, client.another()) => {}
        () = print_logs(&key, node, client.another()) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    let Some(before) = before else {
        print_note(&format!(
            "{key} keeps running on {node} alone\n  to run it elsewhere, apply it with --node-selector or --all-boards"
        ));
        return Ok(());
    };
    restore(&before, &mut client)
        .await
        .context("cannot put the stack back, so its other boards are still pinned")?;
    print_note(&format!(
        "{node} goes back to the fleet's version of {key}\n  to roll out your edits, apply the stack without --watch"
    ));
    Ok(())
}

fn the_stack(manifests: &mut [Manifest]) -> anyhow::Result<&mut Manifest> {
    let are_of_stacks =
        manifests.iter().all(|it| it.object.metadata().labels.contains_key(STACK_LABEL));
    let mut workloads = manifests.iter_mut().filter(|it| it.object.kind().is_workload());
    match (workloads.next(), workloads.next()) {
        (Some(only), None) if are_of_stacks && only.object.kind() == Kind::DaemonSet => Ok(only),
        _ => bail!("--watch takes one Compose stack, with no service that is placed apart"),
    }
}

async fn pin_others(set: &Object, board: &Object, client: &mut Client) -> anyhow::Result<()> {
    let (key, node, annotations) = (set.key(), &board.metadata().name, &set.metadata().annotations);
    ensure!(
        Node::of(board).is_some_and(|it| selects(set, it)),
        "{key} does not run on {node}\n  choose one of its boards"
    );
    let is_pinned = annotations.get(PINS_ANNOTATION).is_some_and(|it| !it.is_empty());
    let is_rolled_out = DaemonSet::of(set)
        .is_some_and(|it| it.status.updated_number_scheduled == it.status.desired_number_scheduled);
    ensure!(
        is_rolled_out && !is_pinned && !annotations.contains_key(PAUSED_ANNOTATION),
        "{key} has pins, or a rollout that is paused or unfinished\n  see `drupe rollout status daemonset/{}`, or watch under another COMPOSE_PROJECT_NAME",
        key.name
    );
    let number = history(set, client).await?.last().context("the stack has no revision")?.number;
    client.patch(&key, json!({ "metadata": { "annotations": { PINS_ANNOTATION: format!("{HOSTNAME_LABEL}!={node}@{number}") } } })).await?;
    print_note(&format!(
        "The other boards of {key} are pinned to revision {number} until you press Ctrl-C"
    ));
    Ok(())
}

async fn restore(before: &Object, client: &mut Client) -> anyhow::Result<()> {
    let mut annotations = before.metadata().annotations.clone();
    let last: Value =
        annotations.get(LAST_APPLIED).and_then(|it| it.parse().ok()).unwrap_or_default();
    annotations.retain(|name, _| {
        name == LAST_APPLIED || last["metadata"]["annotations"].get(name).is_some()
    });
    let (key, mut wanted) = (before.key(), before.to_json());
    wanted["metadata"] = json!({ "name": key.name, "namespace": key.namespace, "labels": before.metadata().labels, "annotations": annotations });
    wanted.as_object_mut().map(|it| it.remove("status"));
    client.apply(&key, &wanted, "").await?;
    client
        .patch(&key, json!({ "metadata": { "annotations": { PINS_ANNOTATION: "" } } }))
        .await
        .map(drop)
}

async fn apply_at_each_save(
    options: &Options,
    boards: &StackPlacement,
    key: &Key,
    node: &str,
    mut client: Client,
) {
    let mut watched = Vec::from_iter(
        options.files.iter().map(|it| PathBuf::from(".").join(it).with_file_name("")),
    );
    loop {
        let mut before = changes::fingerprint(&watched);
        let apply = async {
            let mut manifests = manifests::read(&options.files, boards, Some(client.namespace()))?;
            manifests::warn(&manifests);
            let stack = the_stack(&mut manifests)?;
            ensure!(
                stack.key(&client)? == *key,
                "the stack's name has changed\n  start the command again"
            );
            let contexts =
                stack.source.document.builds.iter().map(|it| stack.source.folder.join(&it.context));
            watched.extend(Vec::from_iter(contexts.filter(|it| !watched.contains(it))));
            before = changes::fingerprint(&watched);
            stack.edit(|value| {
                let annotations =
                    value.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
                annotations.into_iter().for_each(|it| {
                    it.retain(|name, _| ![STAGES_ANNOTATION, WINDOW_ANNOTATION].contains(&&**name))
                });
            })?;
            let mut checked = dry_run_all(manifests, &mut client).await?;
            if checked.iter().any(|(step, _)| has_builds(step)) {
                build_all(&mut checked, &options.builder, Some(node), &mut client).await?;
            }
            send_all(checked, options, &mut client).await
        };
        if let Err(error) = apply.await {
            print_note(&format!("error: {error:#}"));
        }
        print_note("Waiting for the next save");
        changes::wait(&watched, before).await;
    }
}

/// Prints the log of each run of the board's containers, and why a version fails.
async fn print_logs(stack: &Key, node: &str, mut client: Client) {
    let (mut shown, mut logs) = (BTreeMap::new(), JoinSet::new());
    let query = [
        ("labelSelector", &*format!("app={}", stack.name)),
        ("fieldSelector", &format!("spec.nodeName={node}")),
    ];
    loop {
        let pods = client
            .list(&Key::new(Kind::Pod, &stack.namespace, ""), &query)
            .await
            .unwrap_or_default();
        for pod in pods.iter().filter_map(Pod::of) {
            let mut is_new = |name: &str, text: &str| {
                !text.is_empty()
                    && shown.insert(name.to_owned(), text.to_owned()).as_deref() != Some(text)
            };
            if is_new("", &pod.status.rollout.failure) {
                print_note(&format!("error: on {node}, {}", pod.status.rollout.failure));
            }
            for status in pod.status.container_statuses.iter().filter(|it| {
                it.state.running.is_some() || it.restart_count > 0 || it.state.terminated.is_some()
            }) {
                if is_new(&status.name, &status.container_id) {
                    logs.spawn(logs::follow(
                        pod.metadata.key(Kind::Pod),
                        status.name.to_string(),
                        client.another(),
                    ));
                }
            }
        }
        while logs.try_join_next().is_some() {}
        tokio::time::sleep(STATUS_INTERVAL).await;
    }
}
