//! An object's state in a word or two, as tables, `describe` and `drupe status` all give it.

use crate::pod::{ContainerStatus, Phase, SCHEDULED};
use crate::{Node, Pod, Time, Token};

pub fn pod_status(pod: &Pod) -> String {
    let status = &pod.status;
    let reason = |container: &ContainerStatus| {
        let state = &container.state;
        state
            .waiting
            .as_ref()
            .map(|w| w.reason.clone())
            .or(state.terminated.as_ref().map(|t| t.reason.clone()))
    };
    let is_running =
        status.container_statuses.iter().any(|container| container.state.running.is_some());
    // A Compose service that has done its work says nothing of the stack.
    let mut telling =
        status.container_statuses.iter().filter(|container| !(container.ready && is_running));
    let init = status.init_container_statuses.iter().position(|container| !container.ready);
    match (
        init.filter(|_| !is_running && status.phase != Some(Phase::Succeeded)),
        telling.find_map(reason),
    ) {
        _ if pod.metadata.is_deleted() => "Terminating".into(),
        _ if pod.is_cut_off() => "NodeNotReady".into(),
        _ if status.rollout.fell_back => "RolledBack".into(),
        (Some(done), _) => match reason(&status.init_container_statuses[done]) {
            Some(reason) if !["ContainerCreating", "PodInitializing"].contains(&&*reason) => {
                format!("Init:{reason}")
            }
            _ => format!("Init:{done}/{}", status.init_container_statuses.len()),
        },
        (None, reason) => {
            reason.or(status.phase.map(|phase| format!("{phase:?}"))).unwrap_or_default()
        }
    }
}

/// Why the pod is where it is, or nowhere.
pub fn placement(pod: &Pod) -> &str {
    pod.status.conditions.get(SCHEDULED).map_or("", |condition| &condition.message)
}

pub fn node_status(node: &Node) -> String {
    let ready = if node.is_ready() { "Ready" } else { "NotReady" };
    let marks = [
        (true, ready),
        (node.spec.unschedulable, "SchedulingDisabled"),
        (node.is_ahead(), crate::node::AHEAD),
        (!node.status.identity.replacement_keys.is_empty(), "Replacement"),
    ];
    marks
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, word)| *word)
        .collect::<Vec<_>>()
        .join(",")
}

pub fn roles(node: &Node) -> String {
    let roles =
        node.metadata.labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    roles.collect::<Vec<_>>().join(",")
}

pub fn token_status(token: &Token, now: Time) -> &'static str {
    match (token.is_expired(now), token.is_used_up()) {
        (true, _) => "Expired",
        (_, true) => "UsedUp",
        _ => "Valid",
    }
}

pub fn expires(time: Option<Time>) -> String {
    time.map_or("never".into(), |time| time.to_string())
}
