//! Takes a pod off a node on which it may no longer be.

use drupe_model::node::{Effect, MANAGER_LABEL, NOT_READY_TAINT, Taint, UNREACHABLE_TAINT};
use drupe_model::pod::SCHEDULED;
use drupe_model::{Kind, Node, Pod, ReplicaSet, Time};
use drupe_scheduler::NodeConstraints;

use super::outage::{Outages, USUAL_PATIENCE};
use super::scheduler::Scheduler;
use super::{Action, LOOK_AGAIN};
use crate::cluster::Now;
use crate::store::{NewEvent, Store};

/// For a pod placed on a node that had the taint already. With no time at all, it would be placed
/// and evicted without end.
const SHORTEST_STAY: i64 = 10;

pub fn decide(pod: &Pod, node: &Node, has_planes: bool, now: Time) -> Vec<Action> {
    let name = &node.metadata.name;
    if !pod.is_active() {
        return Vec::new();
    }
    if let Some(how) = NodeConstraints::new(&pod.metadata, &pod.spec, has_planes).trespass(node) {
        return evict(pod, "Evicted", format!("Evicted from {name}, which {how}"));
    }
    let taints = node.spec.taints.iter().filter(|taint| taint.effect == Some(Effect::NoExecute));
    match taints
        .filter_map(|taint| Some((deadline(pod, taint, now)?, taint)))
        .min_by_key(|(time, _)| *time)
    {
        None => Vec::new(),
        Some((time, _)) if now < time => vec![Action::WakeAt(time)],
        Some((_, taint)) => evict(
            pod,
            "TaintManagerEviction",
            format!("Evicted from {name}, which has the taint {taint}"),
        ),
    }
}

/// Replaces a Deployment's pod whose board has been down for too long.
pub fn abandon(
    pod: &Pod,
    store: &Store,
    outages: &Outages,
    scheduler: &mut Scheduler,
    now: Now,
) -> Vec<Action> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == Kind::ReplicaSet.name());
    let set = owner.and_then(|it| store.find::<ReplicaSet>(&pod.metadata.namespace, &it.name));
    let node = pod.node().and_then(|name| store.find::<Node>("", name));
    let down = pod.node().and_then(|name| outages.length(name, now.steady));
    let (Some(set), Some(node), Some(down)) = (set, node, down) else { return Vec::new() };
    let key = if node.is_connected() { NOT_READY_TAINT } else { UNREACHABLE_TAINT };
    let taint = Taint { key: key.into(), effect: Some(Effect::NoExecute), ..Taint::default() };
    let [usual, seconds] = [USUAL_PATIENCE, down].map(|time| time.as_secs().cast_signed());
    let patience = pod.spec.toleration(&taint).map_or(Some(usual), |it| it.toleration_seconds);
    let Some(patience) = patience.filter(|_| pod.is_active() && !pod.spec.has_local_state()) else {
        return Vec::new();
    };
    if seconds < patience {
        return vec![Action::WakeAt(now.wall.plus(patience - seconds))];
    }
    let mut twin = pod.clone();
    twin.spec.node_name.clone_from(&set.spec.template.spec.node_name);
    // With nowhere to go, it is better left running where it is.
    if outages.is_too_early(node, down, store) || !scheduler.fits(&twin, pod) {
        return vec![Action::WakeAt(now.wall.plus(LOOK_AGAIN))];
    }
    let name = &node.metadata.name;
    evict(pod, "NodeLost", format!("Replaced, since {name} has been down for {seconds} s"))
}

/// The role moves work away once, which its taint alone would not.
pub fn clear_manager<'a>(node: &str, pods: impl Iterator<Item = &'a Pod>) -> Vec<Action> {
    let taint = Taint::no_schedule(MANAGER_LABEL);
    (pods.filter(|pod| {
        pod.is_active() && !NodeConstraints::new(&pod.metadata, &pod.spec, false).tolerates(&taint)
    }))
    .flat_map(|pod| {
        evict(pod, "Evicted", format!("Evicted from {node}, which has become a manager"))
    })
    .collect()
}

fn evict(pod: &Pod, reason: &str, message: String) -> Vec<Action> {
    let key = pod.metadata.key(Kind::Pod);
    vec![
        Action::Record(key.clone(), NewEvent::normal("controller", reason, message)),
        Action::Delete(key),
    ]
}

/// When the pod must go because of this taint, if ever.
fn deadline(pod: &Pod, taint: &Taint, now: Time) -> Option<Time> {
    let Some(toleration) = pod.spec.toleration(taint) else {
        return Some(now);
    };
    let seconds = toleration.toleration_seconds?;
    let bound =
        pod.status.conditions.get(SCHEDULED).and_then(|condition| condition.last_transition_time);
    match taint.time_added.filter(|added| Some(*added) > bound) {
        Some(added) => Some(added.plus(seconds.max(0))),
        None => Some(bound.unwrap_or(now).plus(seconds.max(SHORTEST_STAY))),
    }
}
