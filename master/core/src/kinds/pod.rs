//! Pods: ends their trials, evicts them from nodes where they are no longer allowed, and deletes
//! them gracefully.

use crate::action::RETRY_SECONDS;
use crate::network::addresses::{addresses_for, namespaces};
use crate::network::policy::policies_for;
use drupe_model::api::failure::Failure;
use drupe_model::kinds::pod::PodAddress;
use drupe_model::kinds::pod::{READY, SCHEDULED};
use drupe_model::rollout::PROVEN_SECONDS;
use drupe_model::steering::OVERRULED_ANNOTATION;
use drupe_model::taint::{Effect, Taint};
use drupe_model::{Change, Kind, Node, Pod, Problem, Time};
use drupe_scheduler::NodeConstraints;
use drupe_wire::level::Feature;
use drupe_wire::report::{DEADLINE_EXCEEDED, EVICTED, NETWORK_UNAVAILABLE, UPDATE_LOCKED};

use super::persistent_volume::{create_image_volumes, mark_volumes_used};
use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::node_lifecycle::affects_pods;
use crate::scheduler::bind_claims;
use crate::store::{Store, Term};

/// The minimum time that a pod stays on a node that already had a `NoExecute` taint when the pod
/// was scheduled. Without it, pods would be scheduled and evicted in a tight loop.
const SHORTEST_STAY_SECONDS: i64 = 10;

/// How long a board may be off the network before the pods that need it are evicted.
const NETWORK_GRACE_SECONDS: u32 = 300;

/// How long an evicted pod of a workload stays, so that users can see what happened.
const EVICTED_POD_SECONDS: u32 = 3600;

impl Admission for Pod {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let node = old
            .filter(|it| it.is_active())
            .and_then(|it| request.store.find::<Node>("", it.node()?));
        let cause = match node {
            _ if self.spec.ephemeral_containers.len()
                == old.map_or(0, |it| it.spec.ephemeral_containers.len()) =>
            {
                return Ok(());
            }
            None => "can be added only to a running pod".into(),
            Some(node) if node.supports(Feature::EphemeralContainers) => return Ok(()),
            Some(node) => {
                format!("cannot be added, because the agent of {} is too old", node.metadata.name)
            }
        };
        Err(Failure::invalid(
            &self.metadata.key(Kind::Pod),
            &[Problem::new("spec.ephemeralContainers", cause)],
        ))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, grace: Option<u32>, now: Time) -> Deletion {
        // A pod that has only just finished must stay until its Job has seen the result.
        let is_uncounted = self.metadata.is_controlled_by(Kind::Job) && !self.status.counted;
        if self.node().is_none() || self.is_finished() && !is_uncounted || grace == Some(0) {
            return Deletion::Remove;
        }
        // The pod may be running, so it stays until its board has stopped it.
        // Deleting it again can shorten the grace period, but never lengthen it.
        let mut pod = self.clone();
        let current = pod.metadata.deletion_grace_period_seconds;
        let wanted =
            grace.or(current).or(pod.spec.termination_grace_period_seconds).unwrap_or_default();
        if current.is_none_or(|current| wanted < current) {
            pod.metadata.deletion_grace_period_seconds = Some(wanted);
            pod.metadata.deletion_timestamp = Some(now.plus(wanted));
        }
        Deletion::Mark(pod.into())
    }
}

impl Controller for Pod {
    type State = ();
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Node, watch_nodes),
        Watch::of(Kind::Settings, watch_settings),
        Watch::of(Kind::NetworkPolicy, watch_policies),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        context.nodes.track(self, context.now.steady);
        let (store, now) = (context.store, context.now.wall);
        let Some(node) = self.node().and_then(|name| store.find("", name)) else {
            return Vec::new();
        };
        let deadline = active_deadline(self).filter(|_| self.status.schedule.is_none());
        if deadline.is_some_and(|deadline| deadline <= now) {
            let failed =
                self.failed(DEADLINE_EXCEEDED, "The pod has run for longer than its deadline", now);
            return vec![Action::Update(failed.into())];
        }
        let addresses = addresses_for(self, node, store);
        if addresses != self.status.addresses && !self.is_finished() {
            // This update makes the controller run again, for everything else.
            let mut pod = self.clone();
            let shows =
                |it: &&PodAddress| it.ip.is_some_and(|ip| ip.to_string() == self.status.pod_ip);
            let shown = self.status.addresses.iter().find(shows).map(|it| &it.container);
            if let Some(ip) =
                addresses.iter().find(|it| Some(&it.container) == shown).and_then(|it| it.ip)
            {
                pod.status.pod_ip = ip.to_string().into();
            }
            pod.status.addresses = addresses;
            return vec![Action::Update(pod.into())];
        }
        let lacks_address = node.subnet().is_some() && addresses.len() < namespaces(self).len();
        (end_trial(self, now).into_iter())
            .chain(end_overruling(self, node))
            .chain(deadline.map(Action::WakeAt))
            .chain(expire_evicted(self, now))
            .chain(lacks_address.then(|| Action::WakeAt(now.plus(RETRY_SECONDS))))
            .chain(evict_if_unprotected(self, node, store, now))
            .chain(bind_claims(self, store))
            .chain(mark_volumes_used(self, store))
            .chain(evict_if_misplaced(self, node, context.has_planes(), now))
            .chain(create_image_volumes(self, store))
            .collect()
    }
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let (old, new) = change.sides::<Node>();
    let [was_locked, is_locked] =
        [old, new].map(|node| node.is_some_and(|it| it.status.conditions.is_true(UPDATE_LOCKED)));
    if affects_pods(change) || was_locked != is_locked {
        let on_node = Term::Node(change.object().metadata().name.clone());
        store.keys_with(Kind::Pod, &on_node).for_each(|key| queue.add(key));
    }
}

fn watch_policies(change: &Change, store: &Store, queue: &mut WorkQueue) {
    queue.add_all_in(store, Kind::Pod, Some(&change.object().metadata().namespace));
}

/// Evicts a pod that a NetworkPolicy selects, if its board would not enforce the policy.
fn evict_if_unprotected(pod: &Pod, node: &Node, store: &Store, now: Time) -> Vec<Action> {
    let conditions = &node.status.conditions;
    let fault =
        conditions.get(NETWORK_UNAVAILABLE).filter(|_| conditions.is_true(NETWORK_UNAVAILABLE));
    let is_at_risk = pod.is_active() && (fault.is_some() || !node.supports(Feature::NetworkPolicy));
    let Some(policy) = is_at_risk.then(|| policies_for(pod, store).next()).flatten() else {
        return Vec::new();
    };
    // A board with this fault has stopped the pod by itself, and may soon recover.
    if let Some(since) = fault.and_then(|it| it.last_transition_time)
        && !since.is_older_than(NETWORK_GRACE_SECONDS, now)
    {
        return vec![Action::WakeAt(since.plus(NETWORK_GRACE_SECONDS + 1))];
    }
    let (node, policy) = (&node.metadata.name, &policy.metadata.name);
    Action::evict(
        pod,
        "Evicted",
        format!("Evicted from {node}, which cannot enforce the NetworkPolicy {policy}"),
    )
}

/// Turning planes on may evict any pod.
fn watch_settings(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if change.old.is_some() {
        queue.add_all(store, Kind::Pod);
    }
}

/// An overruling is for what waits now, and must not void the lock for the next update or reboot.
fn end_overruling(pod: &Pod, node: &Node) -> Option<Action> {
    let is_over =
        node.is_ready() && !pod.is_held() && !node.status.conditions.is_true(UPDATE_LOCKED);
    let mut pod = (is_over && pod.metadata.annotations.contains_key(OVERRULED_ANNOTATION))
        .then(|| pod.clone())?;
    pod.metadata.annotations.remove(OVERRULED_ANNOTATION);
    Some(Action::Update(pod.into()))
}

fn active_deadline(pod: &Pod) -> Option<Time> {
    let seconds = pod.spec.active_deadline_seconds.filter(|_| pod.is_active())?;
    Some(pod.status.conditions.get(SCHEDULED)?.last_transition_time?.plus(seconds))
}

/// Deletes an evicted pod that its workload has replaced, or such pods would pile up.
fn expire_evicted(pod: &Pod, now: Time) -> Option<Action> {
    let is_replaced =
        [Kind::ReplicaSet, Kind::DaemonSet].into_iter().any(|it| pod.metadata.is_controlled_by(it));
    let condition =
        pod.status.conditions.get(READY).filter(|_| is_replaced && pod.status.reason == EVICTED)?;
    let end = condition.last_update_time?.plus(EVICTED_POD_SECONDS);
    Some(if end <= now { Action::delete_pod(pod) } else { Action::WakeAt(end) })
}

/// A pod that has worked for long enough no longer needs a version to fall back to.
fn end_trial(pod: &Pod, now: Time) -> Option<Action> {
    let trial = pod.status.rollout.trial.as_ref().filter(|_| pod.works())?;
    let since = pod.ready_since().max(trial.since)?;
    if !since.is_older_than(PROVEN_SECONDS, now) {
        return Some(Action::WakeAt(since.plus(PROVEN_SECONDS)));
    }
    let mut pod = pod.clone();
    pod.status.rollout.trial = None;
    Some(Action::Update(pod.into()))
}

/// Evicts a pod whose node has left its role, plane or collections, or has a taint that it does not
/// tolerate.
fn evict_if_misplaced(pod: &Pod, node: &Node, has_planes: bool, now: Time) -> Vec<Action> {
    let name = &node.metadata.name;
    if !pod.is_active() {
        return Vec::new();
    }
    if let Some(how) = NodeConstraints::new(&pod.metadata, &pod.spec, has_planes).violation(node) {
        return Action::evict(pod, "Evicted", format!("Evicted from {name}, which {how}"));
    }
    let taints = node.spec.taints.iter().filter(|taint| taint.effect == Some(Effect::NoExecute));
    match taints
        .filter_map(|taint| Some((deadline(pod, taint, now)?, taint)))
        .min_by_key(|(time, _)| *time)
    {
        None => Vec::new(),
        Some((time, _)) if now < time => vec![Action::WakeAt(time)],
        Some((_, taint)) => Action::evict(
            pod,
            "TaintManagerEviction",
            format!("Evicted from {name}, which has the taint {taint}"),
        ),
    }
}

/// Returns when the pod must be evicted because of this taint, or `None` if it may stay.
fn deadline(pod: &Pod, taint: &Taint, now: Time) -> Option<Time> {
    let Some(toleration) = pod.spec.toleration(taint) else {
        return Some(now);
    };
    let seconds = toleration.toleration_seconds?;
    let bound =
        pod.status.conditions.get(SCHEDULED).and_then(|condition| condition.last_transition_time);
    match taint.time_added.filter(|added| Some(*added) > bound) {
        Some(added) => Some(added.plus(seconds.max(0))),
        None => Some(bound.unwrap_or(now).plus(seconds.max(SHORTEST_STAY_SECONDS))),
    }
}
