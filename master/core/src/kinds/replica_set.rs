//! ReplicaSets: keeps the wanted number of pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use drupe_model::kinds::pod::Phase;
use drupe_model::rollout::{Next, Pin, add_pins, pins};
use drupe_model::{Change, Key, Kind, Node, Pod, ReplicaSet, Shared, Time};
use smol_str::SmolStr;

use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{
    Allowance, Context, Controller, Members, Rechecks, Runs, Step, Watch, WorkQueue, count, owner,
};
use crate::node_lifecycle::affects_pods;
use crate::store::{Store, controls};

no_admission_rules!(ReplicaSet);

#[derive(Default)]
pub struct State {
    basis: Basis,
    /// Keyed by pod name.
    replicas: BTreeMap<SmolStr, Replica>,
    counts: Counts,
    /// The active pods. Scaling down deletes the last ones.
    ranking: BTreeSet<(Rank, SmolStr)>,
    rechecks: Rechecks,
}

/// The inputs that every [`Replica`] depends on. If they change, all pods are checked again.
#[derive(Default, PartialEq)]
struct Basis {
    uid: SmolStr,
    min_ready_seconds: u32,
    next: Option<Next>,
    pins: Shared<Vec<Pin>>,
    /// The master has only just started, and boards may not have reported yet.
    awaits_reports: bool,
}

/// How one pod is counted.
struct Replica {
    node: Option<SmolStr>,
    /// Set while the pod is active.
    rank: Option<Rank>,
    is_available: bool,
    has_failed: bool,
    is_terminating: bool,
}

/// The order for scaling down: the highest rank is deleted first. Fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    health: Reverse<Health>,
    /// The number of lower-ranked replicas on the same node. This makes each node keep one pod
    /// before any node keeps two.
    better_neighbours: usize,
    created: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Health {
    is_ready: bool,
    /// Its board is offline but not yet lost, so the pod may well be working.
    is_unknown: bool,
    is_running: bool,
    is_bound: bool,
    /// A pod whose board has the next revision's images is the quickest to replace.
    lacks_next_images: bool,
}

#[derive(Default)]
struct Counts {
    ready: u32,
    available: u32,
    terminating: u32,
    unknown: u32,
    failed: u32,
    pulled: u32,
}

impl Controller for ReplicaSet {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::Node, watch_nodes),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        state: &mut State,
        mut changed: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (store, now, reconnect_deadline) =
            (context.store, context.now.wall, context.reconnect_deadline());
        let basis = Basis {
            uid: self.metadata.uid.clone(),
            min_ready_seconds: self.spec.min_ready_seconds,
            next: self.status.next.clone(),
            pins: pins(&self.metadata),
            awaits_reports: reconnect_deadline.is_some(),
        };
        if state.basis != basis {
            *state = State { basis, ..State::default() };
            changed = store
                .controlled::<Pod>(&self.metadata)
                .iter()
                .map(|pod| pod.metadata.name.clone())
                .collect();
        }
        changed.extend(state.rechecks.take_due(now));

        let (mut updated, mut pod_actions, mut nodes) = (self.clone(), Vec::new(), BTreeSet::new());
        for name in changed {
            nodes.extend(state.remove(&name).and_then(|replica| replica.node));
            let pod = store.find::<Pod>(&self.metadata.namespace, &name);
            let Some(pod) = pod.filter(|pod| controls(&self.metadata, &pod.metadata)) else {
                continue;
            };
            if !self.spec.selector.matches(&pod.metadata.labels) {
                pod_actions.push(Action::release(pod));
                continue;
            }
            if pod.is_active() && !pod.status.rollout.unpinned.is_empty() {
                add_pins(&mut updated.metadata, pod.status.rollout.unpinned.iter());
            }
            pod_actions.extend(state.basis.propagate_to(pod));
            nodes.extend(pod.node().map(Into::into));
            let seconds = self.spec.min_ready_seconds;
            state.rechecks.set(&name, pod.available_at(seconds, now).filter(|_| pod.is_active()));
            state.insert(name, state.basis.replica(pod, store, now));
        }
        nodes.iter().for_each(|node| state.rank_neighbours(self, node, store));

        state.write_status(&mut updated);
        let scaling = scale(&updated, state, context.allowance);
        let wakes = reconnect_deadline.filter(|_| state.counts.terminating > 0).map(Action::WakeAt);
        let own =
            [Action::Update(updated.into())].into_iter().chain(wakes).chain(state.rechecks.wake());
        own.chain(pod_actions).chain(scaling).collect()
    }
}

fn watch_pods(change: &Change, _: &Store, queue: &mut WorkQueue) {
    change.each().for_each(|pod| enqueue_owner(pod, queue));
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if affects_pods(change) {
        store.pods_on(&change.object().metadata().name).for_each(|pod| enqueue_owner(pod, queue));
    }
}

fn enqueue_owner(pod: &Pod, queue: &mut WorkQueue) {
    if let Some(set) = owner::<ReplicaSet>(&pod.metadata) {
        queue.add_member(set, &pod.metadata.name);
    }
}

/// Creates the missing pods, or deletes the surplus pods with the highest rank.
fn scale(set: &ReplicaSet, state: &State, allowance: &mut Allowance) -> Vec<Action> {
    let (wanted, active) = (set.spec.replicas.unwrap_or_default() as usize, state.ranking.len());
    if wanted <= active {
        let surplus =
            state.ranking.iter().rev().take(active - wanted).take_while(|_| allowance.take_write());
        let key = |name: &str| Key::new(Kind::Pod, &set.metadata.namespace, name);
        return surplus.map(|(_, name)| Action::Delete(key(name))).collect();
    }
    let mut pod = Pod::from_template(&set.spec.template, Kind::ReplicaSet, &set.metadata);
    pod.status.rollout.trial.clone_from(&set.status.trial);
    pod.status.rollout.pins = pins(&set.metadata);
    let create = |_| Action::Create(set.metadata.key(Kind::ReplicaSet), pod.clone().into());
    (active..wanted).take_while(|_| allowance.take_write()).map(create).collect()
}

impl Basis {
    fn replica(&self, pod: &Pod, store: &Store, now: Time) -> Replica {
        let (node, rollout) =
            (pod.node().and_then(|name| store.find::<Node>("", name)), &pod.status.rollout);
        let is_ready = pod.ready_since().is_some();
        let is_unknown = !is_ready
            && node.is_some_and(|it| !it.status.is_lost && (pod.is_unknown() || !it.is_ready()));
        let health = Health {
            is_ready,
            is_unknown,
            is_running: pod.status.phase == Some(Phase::Running),
            is_bound: pod.node().is_some(),
            lacks_next_images: self
                .next
                .as_ref()
                .is_none_or(|next| next.revision != rollout.pulled),
        };
        let rank = Rank {
            health: Reverse(health),
            better_neighbours: 0,
            created: pod.metadata.creation_timestamp,
        };
        // A terminating pod on an offline board does not block a rollout, except just after the
        // master starts, while the board may still report.
        let is_awaited = self.awaits_reports && is_unknown && !pod.is_disconnected();
        Replica {
            node: pod.node().map(Into::into),
            rank: pod.is_active().then_some(rank),
            is_available: pod.is_available(self.min_ready_seconds, now),
            has_failed: rollout.fell_back,
            is_terminating: pod.metadata.is_deleted()
                && (is_awaited || node.is_some_and(Node::is_ready)),
        }
    }

    /// Copies the set's image pins and next revision to the pod, if they differ.
    fn propagate_to(&self, pod: &Pod) -> Option<Action> {
        let rollout = &pod.status.rollout;
        (pod.is_active() && (&rollout.next, &rollout.pins) != (&self.next, &self.pins)).then(|| {
            let mut pod = pod.with_pins(&self.pins);
            pod.status.rollout.next.clone_from(&self.next);
            Action::Update(pod.into())
        })
    }
}

impl State {
    fn insert(&mut self, name: SmolStr, replica: Replica) {
        self.count(Step::Add, &name, &replica);
        self.replicas.insert(name, replica);
    }

    fn remove(&mut self, name: &SmolStr) -> Option<Replica> {
        self.rechecks.set(name, None);
        self.replicas.remove(name).inspect(|replica| self.count(Step::Subtract, name, replica))
    }

    fn count(&mut self, step: Step, name: &str, replica: &Replica) {
        let counts = &mut self.counts;
        step.count([(&mut counts.terminating, replica.is_terminating)]);
        let Some(rank @ Rank { health: Reverse(health), .. }) = replica.rank else { return };
        step.list(&mut self.ranking, (rank, name.into()));
        step.count([
            (&mut counts.ready, health.is_ready),
            (&mut counts.available, replica.is_available),
            (&mut counts.unknown, health.is_unknown),
            (&mut counts.failed, replica.has_failed),
            (&mut counts.pulled, health.is_ready && !health.lacks_next_images),
        ]);
    }

    /// Corrects `better_neighbours` for the set's pods on one node.
    fn rank_neighbours(&mut self, set: &ReplicaSet, node: &str, store: &Store) {
        let own =
            store.pods_for(&set.metadata, node).into_iter().filter(|pod| pod.node().is_some());
        let mut ranks = Vec::from_iter(own.filter_map(|pod| {
            Some((self.replicas.get(&pod.metadata.name)?.rank?, &pod.metadata.name))
        }));
        ranks.sort_by_key(|(rank, _)| (rank.health, rank.created));
        for (better_neighbours, (old, name)) in ranks.into_iter().enumerate() {
            let new = Rank { better_neighbours, ..old };
            if let Some(replica) = self.replicas.get_mut(name).filter(|_| new != old) {
                replica.rank = Some(new);
                self.ranking.remove(&(old, name.clone()));
                self.ranking.insert((new, name.clone()));
            }
        }
    }

    fn write_status(&self, set: &mut ReplicaSet) {
        let (status, counts) = (&mut set.status, &self.counts);
        status.observed_generation = set.metadata.generation;
        status.replicas = Some(count(self.ranking.len()));
        status.ready_replicas = counts.ready;
        status.available_replicas = counts.available;
        status.terminating_replicas = counts.terminating;
        status.unknown_replicas = counts.unknown;
        status.failed_replicas = counts.failed;
        status.pulled_replicas = counts.pulled;
    }
}
