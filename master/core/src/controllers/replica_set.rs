//! Keeps the wanted number of pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use drupe_model::apps::ReplicaSetStatus;
use drupe_model::pod::Phase;
use drupe_model::rollout::{add_pins, pins};
use drupe_model::{Kind, Node, Pod, ReplicaSet, Time};

use super::Action;

/// `reconnect_deadline` is there while the master has only just started.
pub fn decide<'a>(
    set: &ReplicaSet,
    pods: Vec<&Pod>,
    node_of: impl Fn(&Pod) -> Option<&'a Node>,
    reconnect_deadline: Option<Time>,
    now: Time,
) -> Vec<Action> {
    let is_silent = |pod: &Pod| {
        pod.ready_since().is_none()
            && node_of(pod)
                .is_some_and(|node| !node.status.is_lost && (pod.is_unknown() || !node.is_ready()))
    };
    // A board that is offline holds no rollout up, once it has had the time to report.
    let is_stopping = |pod: &Pod| {
        let is_awaited = reconnect_deadline.is_some() && is_silent(pod) && !pod.is_cut_off();
        pod.metadata.is_deleted() && (is_awaited || node_of(pod).is_some_and(Node::is_ready))
    };
    let (pods, strays): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| set.spec.selector.matches(&pod.metadata.labels));
    let active: Vec<_> = pods.iter().copied().filter(|pod| pod.is_active()).collect();

    let seconds = set.spec.min_ready_seconds;
    let ready = active.iter().filter_map(|pod| pod.ready_since());
    let (available, soon): (Vec<_>, Vec<_>) =
        ready.partition(|since| since.is_older_than(seconds, now));
    let status = ReplicaSetStatus {
        observed_generation: set.metadata.generation,
        replicas: Some(count(active.len())),
        ready_replicas: count(available.len() + soon.len()),
        available_replicas: count(available.len()),
        terminating_replicas: count(pods.iter().filter(|pod| is_stopping(pod)).count()),
        unknown_replicas: count(active.iter().filter(|pod| is_silent(pod)).count()),
        failed_replicas: count(active.iter().filter(|pod| pod.status.rollout.fell_back).count()),
        pulled_replicas: count(
            active.iter().filter(|pod| pod.ready_since().is_some() && has_pulled(pod, set)).count(),
        ),
        ..set.status.clone()
    };
    let mut updated = ReplicaSet { status, ..set.clone() };
    add_pins(&mut updated.metadata, active.iter().flat_map(|pod| &pod.status.rollout.unpinned));
    let pins = pins(&updated.metadata);
    let wake = reconnect_deadline.filter(|_| updated.status.terminating_replicas > 0);
    let mut actions = vec![Action::Update(updated.into())];
    actions.extend(wake.map(Action::WakeAt));
    actions.extend(soon.into_iter().min().map(|since| Action::WakeAt(since.plus(seconds))));
    actions.extend(strays.into_iter().map(release));
    let has_news =
        |pod: &Pod| pod.status.rollout.next != set.status.next || pod.status.rollout.pins != pins;
    for pod in active.iter().filter(|pod| has_news(pod)) {
        let mut pod = super::rollout::with_pins(pod, &pins);
        pod.status.rollout.next.clone_from(&set.status.next);
        actions.push(Action::Update(pod.into()));
    }

    let wanted = set.spec.replicas.unwrap_or_default() as usize;
    let key = set.metadata.key(Kind::ReplicaSet);
    let replica = || {
        let mut pod = set.spec.template.instance(Kind::ReplicaSet, &set.metadata);
        pod.status.rollout.trial.clone_from(&set.status.trial);
        pod.status.rollout.pins = pins.clone();
        pod
    };
    actions.extend((active.len()..wanted).map(|_| Action::Create(key.clone(), replica().into())));
    if active.len() > wanted {
        let surplus = by_worth(active, set, is_silent).into_iter().skip(wanted);
        actions.extend(surplus.map(|pod| Action::Delete(pod.metadata.key(Kind::Pod))));
    }
    actions
}

fn has_pulled(pod: &Pod, set: &ReplicaSet) -> bool {
    set.status.next.as_ref().is_some_and(|next| next.revision == pod.status.rollout.pulled)
}

pub fn count(pods: usize) -> u32 {
    pods.try_into().unwrap_or(u32::MAX)
}

/// Changing a pod's labels takes it out of its set, and leaves it running to be looked at.
pub fn release(pod: &Pod) -> Action {
    let mut pod = pod.clone();
    pod.metadata.owner_references.retain(|owner| !owner.controller);
    Action::Update(pod.into())
}

/// Most worth keeping first: the ready, those that may be, the running, the placed and those with no
/// successor pulled; then one on each node before a second on any; then the oldest.
fn by_worth<'a>(
    mut pods: Vec<&'a Pod>,
    set: &ReplicaSet,
    is_silent: impl Fn(&Pod) -> bool,
) -> Vec<&'a Pod> {
    let health = |pod: &Pod| {
        Reverse((
            pod.ready_since().is_some(),
            is_silent(pod),
            pod.status.phase == Some(Phase::Running),
            pod.node().is_some(),
            !has_pulled(pod, set),
        ))
    };
    pods.sort_by_key(|pod| (health(pod), pod.metadata.creation_timestamp));
    let mut on_node = BTreeMap::<_, u32>::new();
    let mut ranked = Vec::new();
    for pod in pods {
        let neighbours = on_node.entry(pod.node()).or_default();
        *neighbours += 1;
        ranked.push((health(pod), *neighbours, pod));
    }
    ranked.sort_by_key(|(health, neighbours, _)| (*health, *neighbours));
    ranked.into_iter().map(|(.., pod)| pod).collect()
}
