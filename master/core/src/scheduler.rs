//! Binds pending pods, and tries again whenever something happens that could make room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drupe_model::api::why::Explanation;
use drupe_model::kinds::persistent_volume::NODE_ANNOTATION;
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::{
    Change, Deployment, Key, Kind, Node, Object, Packed, PersistentVolumeClaim, Pod, ReplicaSet,
    Time, Typed, render,
};
use drupe_scheduler::{Fleet, Verdict};
use smol_str::SmolStr;

use crate::action::Action;
use crate::budgets::check_eviction;
use crate::clock::Now;
use crate::preemption::Nominations;
use crate::store::{NewEvent, Store};

/// Finding that a pod fits nowhere takes a look at every node. After this many looks, the next retry
/// waits for a second, so that such pods take only a small share of a large fleet's master.
const LOOKS_PER_SECOND: usize = 10_000;
/// Trying any pod costs about as much as this many looks.
const LOOKS_PER_TRY: usize = 4;

/// Pending pods, by falling priority and then by age.
type Queue = BTreeSet<(Reverse<i32>, Option<Time>, Key)>;

#[derive(Default)]
pub struct Scheduler {
    fleet: Fleet,
    untried: Queue,
    /// The pods that were unschedulable when they were last tried.
    unschedulable: Queue,
    /// The unschedulable pods that may fit once another pod is bound.
    waiting_on_affinity: Queue,
    /// Whether something has happened that could let the pods in those two queues fit.
    may_fit: [bool; 2],
    /// The nodes that were looked at in vain since the last retry, and the time of that retry.
    looks: usize,
    retried_at: Option<Instant>,
    nominations: Nominations,
    /// The latest scheduling result for each pod. It is `Some` only while making a plan.
    pub verdicts: Option<BTreeMap<Key, Verdict>>,
}

/// Returns whether the two pods are identical for scheduling purposes.
fn is_equivalent(a: &Pod, b: &Pod) -> bool {
    let (ours, theirs) = (&a.metadata, &b.metadata);
    (&ours.namespace, &ours.labels, &ours.annotations, ours.is_deleted(), &a.spec)
        == (&theirs.namespace, &theirs.labels, &theirs.annotations, theirs.is_deleted(), &b.spec)
}

/// Binds each of the pod's unbound claims to the pod's node.
pub fn bind_claims(pod: &Pod, store: &Store) -> impl Iterator<Item = Action> {
    let claims = pod
        .spec
        .claims()
        .filter_map(|name| store.find::<PersistentVolumeClaim>(&pod.metadata.namespace, name));
    claims.filter(|claim| claim.node().is_none() && !claim.spans_boards()).map(|claim| {
        let mut claim = claim.clone();
        claim.metadata.annotations.insert(NODE_ANNOTATION.into(), pod.spec.node_name.to_string());
        Action::Update(claim.into())
    })
}

/// Returns whether the pod is a reason to start or keep a node group's machine. A DaemonSet's pod
/// is not, because every new node gets one.
pub fn needs_a_machine(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.is_per_board()
}

fn preemption_node(fleet: &mut Fleet, pod: &Pod) -> Option<String> {
    Some(fleet.may_preempt(pod).then(|| drupe_scheduler::preempt(fleet, pod, |_| false))??.node)
}

fn lower_pods(count: usize) -> String {
    match count {
        0 => "pods of a lower priority".into(),
        1 => "1 pod of a lower priority".into(),
        _ => format!("{count} pods of a lower priority"),
    }
}

/// Whether one of the pod's claims gets a PersistentVolume that other claims could get too.
fn takes_static_volume(pod: &Pod, store: &Store) -> bool {
    let mut claims = pod
        .spec
        .claims()
        .filter_map(|name| store.find::<PersistentVolumeClaim>(&pod.metadata.namespace, name));
    claims.any(|claim| claim.status.reach.is_some() && claim.status.volume_name.is_empty())
}

impl Scheduler {
    pub fn is_planning(&self) -> bool {
        self.verdicts.is_some()
    }

    pub fn has_untried_pods(&self) -> bool {
        !self.untried.is_empty()
    }

    pub fn observe(&mut self, change: &Change) {
        let (exists, name) = (change.new.is_some(), &change.object().metadata().name);
        let was = change.old.as_ref().and_then(Pod::of);
        match change.object() {
            Object::Node(node) if exists => {
                self.fleet.set_node(node.clone(), change.packed[1].clone())
            }
            Object::Node(_) => self.fleet.remove_node(name),
            Object::Namespace(space) => {
                self.fleet.set_namespace(name, exists.then(|| (*space.metadata.labels).clone()))
            }
            Object::PersistentVolumeClaim(claim) => {
                self.fleet.set_claim(claim, exists && !claim.metadata.is_deleted())
            }
            Object::NetworkPolicy(policy) => self.fleet.set_policy(policy, exists),
            Object::Settings(settings) => {
                self.fleet.has_planes = settings.spec.enable_placement_options
            }
            Object::Pod(pod) if pod.node().is_some() && (!exists || pod.is_finished()) => {
                _ = self.fleet.release(pod)
            }
            Object::Pod(pod) if pod.node().is_some() => {
                let packed = change.packed[1].clone();
                let Some(was) = was.filter(|it| it.node().is_some()) else {
                    // The scheduler has already bound its own copy of a pod that it has just placed.
                    let placed = self.fleet.bound_copy(pod);
                    self.recount(placed.as_deref(), pod, packed);
                    // A new pod frees no room, but others may have an affinity for it.
                    return self.may_fit[1] = true;
                };
                if !self.recount(Some(was), pod, packed) {
                    return;
                }
            }
            object @ Object::Pod(pod) => {
                if !exists || was.is_none_or(|was| !is_equivalent(was, pod)) {
                    let entry = (
                        Reverse(*pod.spec.priority),
                        pod.metadata.creation_timestamp,
                        object.key(),
                    );
                    for queue in
                        [&mut self.untried, &mut self.unschedulable, &mut self.waiting_on_affinity]
                    {
                        queue.remove(&entry);
                    }
                    self.untried.extend(exists.then_some(entry));
                }
                if exists || self.nominations.release(&object.key(), &mut self.fleet).is_none() {
                    return;
                }
            }
            _ => return,
        }
        self.may_fit = [true; 2];
    }

    /// Replaces the `counted` copy of a bound pod. Returns whether they differ for scheduling.
    fn recount(&mut self, counted: Option<&Pod>, pod: &Arc<Pod>, packed: Option<Packed>) -> bool {
        let is_same = counted.is_some_and(|it| {
            is_equivalent(it, pod) && it.metadata.controller() == pod.metadata.controller()
        });
        match packed {
            Some(packed) if is_same => self.fleet.refresh(pod, packed),
            packed => self.fleet.bind(pod.clone(), packed),
        }
        !is_same
    }

    /// Returns when the pods that did not fit should be tried again.
    pub fn deadline(&self) -> Option<Instant> {
        let queues = [&self.unschedulable, &self.waiting_on_affinity];
        let is_wanted =
            queues.iter().zip(self.may_fit).any(|(it, may_fit)| may_fit && !it.is_empty());
        let pause = Duration::from_secs((self.looks / LOOKS_PER_SECOND) as u64);
        self.retried_at.filter(|_| is_wanted).map(|time| time + pause)
    }

    pub fn retry_if_due(&mut self, now: Instant) {
        if self.is_planning() || self.deadline().is_none_or(|due| due <= now) {
            let queues = [&mut self.unschedulable, &mut self.waiting_on_affinity];
            for (queue, may_fit) in queues.into_iter().zip(std::mem::take(&mut self.may_fit)) {
                if may_fit && !queue.is_empty() {
                    self.untried.append(queue);
                    (self.looks, self.retried_at) = (0, None);
                }
            }
        }
    }

    /// Tries as many pods as the `allowance` has room for, and subtracts them from it.
    pub fn run(&mut self, store: &Store, now: Now, allowance: &mut usize) -> Vec<Action> {
        let (mut actions, Now { wall: now, steady }) = (Vec::new(), now);
        // Replicas are adjacent in the queue. If one is unschedulable, reuse its result for the
        // next.
        let mut last_refusal: Option<(&Pod, Verdict)> = None;
        while *allowance > 0
            && let Some(entry) = self.untried.pop_first()
        {
            *allowance -= 1;
            let key = entry.2.clone();
            let Some(pod) = store
                .get(&key)
                .and_then(Pod::of)
                .filter(|pod| pod.node().is_none() && pod.is_active())
            else {
                continue;
            };
            let mut preempted = None;
            if self.nominations.has(&key) {
                preempted = self.nominations.release(&key, &mut self.fleet);
                last_refusal = None;
            }
            let repeated = last_refusal.take().filter(|(last, _)| is_equivalent(last, pod));
            let is_hopeless = repeated.is_some();
            let mut verdict =
                repeated.map_or_else(|| self.fleet.place(pod), |(_, verdict)| verdict);
            let (mut updated, mut must_pause) = (pod.clone(), false);
            updated.status.nominated_node_name.clear();
            if let Some(node) = &verdict.node {
                if let Some(count @ 1..) = preempted {
                    verdict.advice += &format!(", after preempting {}", lower_pods(count));
                }
                let reason = if pod.spec.node_name.is_empty() { "" } else { NODE_NAMED };
                updated.spec.node_name = node.into();
                updated.status.conditions.set(SCHEDULED, true, reason, &verdict.to_string(), now);
                let updated = Arc::new(updated);
                self.fleet.bind(updated.clone(), None);
                actions.extend(bind_claims(&updated, store));
                actions.push(Action::Record(
                    key.clone(),
                    NewEvent::normal("scheduler", "Scheduled", verdict.to_string()),
                ));
                actions.push(Action::Update(Object::Pod(updated)));
                must_pause = takes_static_volume(pod, store);
            } else {
                let is_search = !is_hopeless && !pod.is_per_board();
                self.looks += LOOKS_PER_TRY + if is_search { self.fleet.node_count() } else { 0 };
                self.retried_at = Some(steady);
                if !is_hopeless && self.fleet.may_preempt(pod) {
                    let is_protected = |other: &Pod| check_eviction(other, store).is_err();
                    if let Some(nomination) = self.nominations.nominate(
                        pod,
                        preempted.unwrap_or(0),
                        &mut self.fleet,
                        is_protected,
                    ) {
                        verdict.advice = format!(
                            "It has preempted {} on {}, and waits for them to stop",
                            lower_pods(nomination.victims),
                            nomination.node
                        );
                        (updated.status.nominated_node_name, must_pause) =
                            (nomination.node, !nomination.actions.is_empty());
                        actions.extend(nomination.actions);
                    }
                }
                updated.status.conditions.set(
                    SCHEDULED,
                    false,
                    "Unschedulable",
                    &verdict.to_string(),
                    now,
                );
                let spec = &pod.spec;
                let needs_others = !spec.affinity.pod_affinity.required.is_empty()
                    || !spec.topology_spread_constraints.is_empty();
                if needs_others { &mut self.waiting_on_affinity } else { &mut self.unschedulable }
                    .insert(entry);
                last_refusal =
                    updated.status.nominated_node_name.is_empty().then(|| (pod, verdict.clone()));
                if updated != *pod {
                    actions.push(Action::Record(
                        key.clone(),
                        NewEvent::warning("scheduler", "FailedScheduling", verdict.to_string()),
                    ));
                    actions.push(Action::Update(updated.into()));
                }
            }
            if let Some(verdicts) = &mut self.verdicts {
                verdicts.insert(key, verdict);
            }
            // The next pod must see which pods and which volumes are left.
            if must_pause {
                break;
            }
        }
        actions
    }

    /// Whether a plan has preempted this pod.
    pub fn has_preempted(&self, pod: &Key) -> bool {
        self.nominations.victims.as_ref().is_some_and(|victims| victims.contains(pod))
    }

    /// Starts to keep the results that a plan shows.
    pub fn start_planning(&mut self) {
        (self.verdicts, self.nominations.victims) = (Some(BTreeMap::new()), Some(BTreeSet::new()));
    }

    /// Returns whether `new` could be scheduled if `old` were removed.
    pub fn fits(&mut self, new: &Pod, old: &Pod) -> bool {
        let taken = self.fleet.release(old);
        let fits = self.fleet.has_room_for(new);
        taken.into_iter().for_each(|pod| self.fleet.restore(pod));
        fits
    }

    /// Returns how many of the `spares` the unschedulable pods would use, after filling the
    /// `coming` nodes, which are already starting.
    pub fn nodes_needed(
        &self,
        store: &Store,
        coming: impl Iterator<Item = Node>,
        spares: impl Iterator<Item = Node>,
    ) -> usize {
        let waiting = self
            .unschedulable
            .iter()
            .chain(&self.waiting_on_affinity)
            .filter(|(.., key)| !self.nominations.has(key))
            .filter_map(|(.., key)| Pod::of(store.get(key)?));
        let mut waiting: Vec<_> = waiting.filter(|pod| needs_a_machine(pod)).collect();
        if waiting.is_empty() {
            return 0;
        }
        let (mut fleet, mut needed) = (self.fleet.clone(), 0);
        let mut fill = |nodes: &mut dyn Iterator<Item = Node>| {
            nodes.for_each(|node| fleet.set_node(node.into(), None));
            let (before, mut refused) = (waiting.len(), None);
            waiting.retain(|pod| {
                let is_known_to_fail = refused.is_some_and(|last| is_equivalent(last, pod));
                let Some(node) = (!is_known_to_fail).then(|| fleet.place(pod).node).flatten()
                else {
                    refused = Some(*pod);
                    return true;
                };
                let mut bound = Pod::clone(pod);
                bound.spec.node_name = node.into();
                fleet.bind(bound.into(), None);
                false
            });
            waiting.len() < before
        };
        fill(&mut { coming });
        for spare in spares {
            if !fill(&mut std::iter::once(spare)) {
                break;
            }
            needed += 1;
        }
        needed
    }

    /// Returns why the Deployment's new pods could not start even if all its old pods were removed,
    /// or `None` if they could.
    pub fn reason_not_to_start(
        &mut self,
        deployment: &Deployment,
        store: &Store,
    ) -> Option<String> {
        let mut pod =
            Pod::from_template(&deployment.spec.template, Kind::Deployment, &deployment.metadata);
        pod.spec.set_pod_defaults();
        if let Err(cause) =
            crate::admission::complete_pod(store, &mut pod.spec, &pod.metadata.namespace)
        {
            return Some(cause);
        }
        let missing = render::pod(
            &pod,
            &|key| store.get(key),
            &|_| String::new(),
            drupe_wire::LEVEL,
            &mut Vec::new(),
        )
        .missing_references;
        let sets = store.controlled::<ReplicaSet>(&deployment.metadata).into_iter();
        let own = sets.flat_map(|set| store.dependents(&set.metadata)).filter_map(Pod::from_object);
        let taken: Vec<_> = own.filter_map(|pod| self.fleet.release(&pod)).collect();
        let mut verdict = self.fleet.place(&pod);
        verdict.refusal.take_if(|_| preemption_node(&mut self.fleet, &pod).is_some());
        taken.into_iter().for_each(|pod| self.fleet.restore(pod));
        // A plan's store has no ConfigMaps or Secrets, so a plan assumes that they exist.
        Some(missing)
            .filter(|missing| !missing.is_empty() && !self.is_planning())
            .or(verdict.refusal)
    }

    /// Returns the nodes that an explanation for this pod would describe.
    pub fn examined_nodes(&mut self, pod: &Pod) -> Vec<SmolStr> {
        self.fleet.examined_nodes(pod)
    }

    /// Explains where the pod would be scheduled now, if the `absent` pods were removed.
    pub fn explain(&mut self, pod: &Pod, absent: impl Iterator<Item = Arc<Pod>>) -> Explanation {
        let reserved = self.nominations.reservation(&pod.metadata.key(Kind::Pod));
        let taken =
            Vec::from_iter(absent.chain(reserved).filter_map(|pod| self.fleet.release(&pod)));
        let mut explanation = self.fleet.explain(pod);
        if explanation.groups.iter().all(|group| group.score.is_none())
            && let Some(node) = preemption_node(&mut self.fleet, pod)
        {
            explanation.advice = format!(
                "With its priority of {}, it preempts pods of a lower priority on {node}",
                *pod.spec.priority
            );
        }
        taken.into_iter().for_each(|pod| self.fleet.restore(pod));
        explanation
    }
}
