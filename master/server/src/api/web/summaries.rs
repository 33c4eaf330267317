//! Short accounts of workloads and pods, so that the web page need not download every pod of a
//! large fleet to find the few in trouble. Each holds only what the user may list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::response::IntoResponse;
use drupe_core::authorization::Permissions;
use drupe_core::kinds::overrides_for;
use drupe_core::store::{Store, Term};
use drupe_model::api::failure::Failure;
use drupe_model::kinds::pod::UPDATE_HELD;
use drupe_model::trouble::trouble;
use drupe_model::{
    DaemonSet, Job, Key, Kind, Node, Object, Packed, Pod, ReplicaSet, Time, Typed, board_values,
};
use serde_json::{Value, json};

use crate::api::status::visible_with;
use crate::api::{Answer, Api, in_background};

const KINDS: [Kind; 7] = [
    Kind::Deployment,
    Kind::DaemonSet,
    Kind::StatefulSet,
    Kind::CronJob,
    Kind::Job,
    Kind::Pod,
    Kind::Upgrade,
];
/// How many of the pods that have the same trouble are named.
const MAX_NAMED: usize = 5;
/// The most pods that a workload's page lists, and the most without a controller in the overview.
const MAX_PODS: usize = 2000;

/// Returns the object's row in `drupe get`, by the names of the columns.
fn cells(object: &Object, now: Time) -> BTreeMap<&'static str, String> {
    object.kind().columns().into_iter().map(|(name, _)| name).zip(object.cells(now)).collect()
}

/// Returns the number of pods that have each trouble, and the namespaces and names of the first few.
fn troubles(pods: &[Packed]) -> BTreeMap<String, (usize, BTreeSet<[String; 2]>)> {
    let mut troubles = BTreeMap::<_, (usize, BTreeSet<_>)>::new();
    for pod in pods.iter().filter_map(Packed::get::<Pod>) {
        let Some(reason) = trouble(&pod) else { continue };
        let (count, names) = troubles.entry(reason).or_default();
        *count += 1;
        names.insert([pod.metadata.namespace.to_string(), pod.metadata.name.to_string()]);
        if names.len() > MAX_NAMED {
            names.pop_last();
        }
    }
    troubles
}

/// Lists the workloads and the upgrades with their rollouts, and counts the pods in trouble.
pub async fn overview(api: &Api, user: Permissions) -> Answer {
    let job = api.engine.call(move |cluster, now| {
        let (pods, _) = visible_with(&cluster.store, Kind::Pod, &Term::Troubled, &user);
        // A DaemonSet that is deleted without its pods leaves one on every board.
        let (bare, _) = visible_with(&cluster.store, Kind::Pod, &Term::Bare, &user);
        let all = KINDS.into_iter().flat_map(|kind| match kind {
            Kind::Pod => Vec::from_iter(bare.iter().take(MAX_PODS).map(Packed::unpack)),
            _ => cluster.store.scan_kind(kind, None).collect(),
        });
        let is_shown = |it: &Object| {
            let is_part = it.kind() == Kind::Job && it.metadata().controller().is_some();
            !is_part && user.can_read("list", it)
        };
        let workloads = Vec::from_iter(all.filter(is_shown)).into_iter().map(|object| {
            let runs = cluster.store.controlled::<Job>(object.metadata()).into_iter();
            let last_run =
                runs.max_by_key(|it| it.metadata.creation_timestamp).cloned().map(Object::from);
            (cluster.progress(&object.key(), now).ok(), last_run, object)
        });
        Ok((Vec::from_iter(workloads), bare.len().saturating_sub(MAX_PODS), pods, now.wall))
    });
    let (workloads, more_pods, pods, now) = job.await?;
    let troubles = in_background(move || troubles(&pods)).await?;
    let workloads = workloads.into_iter().map(|(rollout, last_run, object)| {
        let boards = match &object {
            Object::Job(it) => it.status.boards.as_ref(),
            Object::CronJob(it) => it.status.boards.as_ref(),
            _ => None,
        };
        let Key { kind, namespace, name } = object.key();
        json!({
            "kind": kind.name(), "namespace": namespace, "name": name, "cells": cells(&object, now),
            "availability": object.availability(), "rollout": rollout, "boards": boards,
            "lastRun": last_run.and_then(|job| cells(&job, now).remove("Status")),
        })
    });
    let troubles = troubles.into_iter().map(
        |(reason, (count, names))| json!({ "reason": reason, "count": count, "names": names }),
    );
    let (workloads, troubles) = (Vec::from_iter(workloads), Vec::from_iter(troubles));
    let overview = json!({ "workloads": workloads, "morePods": more_pods, "troubles": troubles });
    Ok(Json(overview).into_response())
}

/// Adds the pods that the object owns, also through a ReplicaSet or a Job. Those about which there
/// is something to say come first.
fn add_pods(store: &Store, object: &Object, pods: &mut Vec<Arc<Pod>>) {
    let own = object.metadata();
    let sets = store.controlled::<ReplicaSet>(own).into_iter().map(|it| &it.metadata);
    let jobs = store.controlled::<Job>(own).into_iter().map(|it| &it.metadata);
    let owners = Vec::from_iter(sets.chain(jobs).chain([own]));
    let unsettled = owners.iter().flat_map(|it| store.scan_controlled(it, &Term::Unsettled));
    let all = owners.iter().flat_map(|it| store.scan_controlled(it, &Term::Owner(it.uid.clone())));
    pods.extend(unsettled.chain(all.filter(|pod| pod.is_settled())).take(MAX_PODS));
    pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
}

fn parameters(query: Option<&str>, names: [&str; 3]) -> [String; 3] {
    let all = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    names.map(|name| { all }.find(|(key, _)| key == name).unwrap_or_default().1.into())
}

/// Lists a board's variables and files for a DaemonSet, as `drupe set env --list` does.
pub async fn values(api: &Api, user: Permissions, query: Option<&str>) -> Answer {
    let [namespace, name, node] = &parameters(query, ["namespace", "name", "node"]);
    let [set, node] = [Key::new(Kind::DaemonSet, namespace, name), Key::new(Kind::Node, "", node)];
    user.check("get", &set, "")?;
    user.check("get", &node, "")?;
    user.check("list", &Key::new(Kind::Override, namespace, ""), "")?;
    let job = api.engine.call(move |cluster, _| {
        let store = &cluster.store;
        let found =
            store.get(&set).and_then(DaemonSet::of).ok_or_else(|| Failure::not_found(&set))?;
        let board = store.get(&node).and_then(Node::of).ok_or_else(|| Failure::not_found(&node))?;
        let own = overrides_for(found, &node.name, store);
        Ok(board_values::explain(own, board, &found.spec.template.spec))
    });
    Ok(Json(json!({ "items": job.await? })).into_response())
}

/// Lists the pods of the board or the workload that the query names.
pub async fn pods(api: &Api, user: Permissions, query: Option<&str>) -> Answer {
    let [kind, namespace, name] = &parameters(query, ["kind", "namespace", "name"]);
    let kind = Kind::from_name(kind)
        .ok_or_else(|| Failure::new(400, "kind must name a kind, such as Node"))?;
    let key = Key::new(kind, namespace, name);
    user.check("get", &key, "")?;
    let job = api.engine.call(move |cluster, now| {
        let (store, mut pods) = (&cluster.store, Vec::new());
        let object = store.get(&key).ok_or_else(|| Failure::not_found(&key))?;
        match object {
            Object::Node(_) => pods.extend(store.pods_on(&key.name).cloned().map(Arc::new)),
            Object::Pod(pod) => pods.push(pod.clone()),
            _ => add_pods(store, object, &mut pods),
        }
        let pods = Vec::from_iter(
            pods.into_iter().map(Object::Pod).filter(|pod| user.can_read("list", pod)),
        );
        Ok((pods, now.wall))
    });
    let (pods, now) = job.await?;
    // Each row becomes text at once, because thousands of them take much memory as values.
    let rows = Vec::from_iter(pods.iter().filter_map(|pod| Some(row(pod, now)?.to_string())));
    Ok(([("content-type", "application/json")], format!("[{}]", rows.join(","))).into_response())
}

fn row(object: &Object, now: Time) -> Option<Value> {
    let pod @ Pod { metadata, status, .. } = Pod::of(object)?;
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
    let crashes = containers.filter_map(|container| {
        let (current, last) = (&container.state.terminated, &container.last_state.terminated);
        let end = current
            .as_ref()
            .or(last.as_ref())
            .filter(|end| end.exit_code.is_some_and(|code| code != 0))?;
        Some(json!({ "container": container.name, "isPrevious": current.is_none(), "end": end }))
    });
    let spec = pod.running_spec();
    let names = spec.containers.iter().chain(spec.init_containers.iter()).map(|it| &it.name);
    let running = Some(&*status.rollout.revision).filter(|it| !it.is_empty());
    Some(json!({
        "namespace": metadata.namespace, "name": metadata.name, "cells": cells(object, now),
        "daemonSet": metadata.controller().filter(|it| it.kind == "DaemonSet").map(|it| &it.name),
        "revision": running.unwrap_or(pod.revision()), "failure": status.rollout.failure,
        "held": status.conditions.get(UPDATE_HELD).filter(|_| status.conditions.is_true(UPDATE_HELD)),
        "containers": Vec::from_iter(names), "crashes": Vec::from_iter(crashes),
    }))
}
