//! Takes a pod off a node on which it may no longer be.

use drupe_model::node::{Effect, MANAGER_LABEL, Taint};
use drupe_model::pod::SCHEDULED;
use drupe_model::{Kind, Node, Pod, Time};
use drupe_placement::Wishes;

use super::Action;
use crate::store::Notice;

/// For a pod placed on a node that had the taint already. With no time at all, it would be placed
/// and evicted without end.
const SHORTEST_STAY: i64 = 10;

pub fn decide(pod: &Pod, node: &Node, has_planes: bool, now: Time) -> Vec<Action> {
    let name = &node.metadata.name;
    if !pod.is_active() {
        return Vec::new();
    }
    if let Some(how) = Wishes::new(&pod.metadata, &pod.spec, has_planes).trespass(node) {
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

/// The role moves work away once, which its taint alone would not.
pub fn clear_manager<'a>(node: &str, pods: impl Iterator<Item = &'a Pod>) -> Vec<Action> {
    let taint = Taint::no_schedule(MANAGER_LABEL);
    (pods.filter(|pod| {
        pod.is_active() && !Wishes::new(&pod.metadata, &pod.spec, false).tolerates(&taint)
    }))
    .flat_map(|pod| {
        evict(pod, "Evicted", format!("Evicted from {node}, which has become a manager"))
    })
    .collect()
}

fn evict(pod: &Pod, reason: &str, message: String) -> Vec<Action> {
    let key = pod.metadata.key(Kind::Pod);
    vec![
        Action::Record(key.clone(), Notice::normal("controller", reason, message)),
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
