//! Binds pending pods, and tries again whenever something happens that could make room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drupe_model::api::why::Explanation;
use drupe_model::kinds::persistent_volume::NODE_ANNOTATION;
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::{
    Change, Deployment, Key, Kind, Node, Object, PersistentVolumeClaim, Pod, Time, Typed, render,
};
use drupe_scheduler::{Fleet, Round, Verdict};

use crate::action::Action;
use crate::store::{NewEvent, Store};

/// Pending pods, the oldest first.
type Queue = BTreeSet<(Option<Time>, Key)>;

#[derive(Default)]
pub struct Scheduler {
    fleet: Fleet,
    untried: Queue,
    /// The pods that were unschedulable when they were last tried.
    unschedulable: Queue,
    /// The unschedulable pods that may fit once another pod is bound.
    waiting_on_affinity: Queue,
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
    claims.filter(|claim| claim.node().is_none() && !claim.is_on_each_board()).map(|claim| {
        let mut claim = claim.clone();
        claim.metadata.annotations.insert(NODE_ANNOTATION.into(), pod.spec.node_name.clone());
        Action::Update(claim.into())
    })
}

/// Returns whether the pod is a reason to start or keep a node group's machine. A DaemonSet's pod
/// is not, because every new node gets one.
pub fn needs_a_machine(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_controlled_by(Kind::DaemonSet)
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
            Object::Node(node) if exists => self.fleet.set_node(node.clone()),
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
                self.fleet.bind(pod.clone());
                match was.filter(|was| was.node().is_some()) {
                    None => return self.untried.append(&mut self.waiting_on_affinity),
                    Some(was) if is_equivalent(was, pod) => return,
                    Some(_) => {}
                }
            }
            object @ Object::Pod(pod) => {
                if !exists || was.is_none_or(|was| !is_equivalent(was, pod)) {
                    let entry = (pod.metadata.creation_timestamp, object.key());
                    for queue in
                        [&mut self.untried, &mut self.unschedulable, &mut self.waiting_on_affinity]
                    {
                        queue.remove(&entry);
                    }
                    self.untried.extend(exists.then_some(entry));
                }
                return;
            }
            _ => return,
        }
        self.untried.append(&mut self.unschedulable);
        self.untried.append(&mut self.waiting_on_affinity);
    }

    pub fn run(&mut self, store: &Store, now: Time) -> Vec<Action> {
        let (mut actions, mut round) = (Vec::new(), Round::new(&mut self.fleet));
        // Replicas are adjacent in the queue. If one is unschedulable, reuse its result for the
        // next.
        let mut last_refusal: Option<(&Pod, Verdict)> = None;
        for entry in std::mem::take(&mut self.untried) {
            let key = entry.1.clone();
            let Some(pod) = store.get(&key).and_then(Pod::of).filter(|pod| pod.node().is_none())
            else {
                continue;
            };
            let repeated = last_refusal.take().filter(|(last, _)| is_equivalent(last, pod));
            let verdict = repeated.map_or_else(|| round.place(pod), |(_, verdict)| verdict);
            let (mut updated, why) = (pod.clone(), verdict.to_string());
            if let Some(node) = &verdict.node {
                let reason = if pod.spec.node_name.is_empty() { "" } else { NODE_NAMED };
                updated.spec.node_name.clone_from(node);
                updated.status.conditions.set(SCHEDULED, true, reason, &why, now);
                let updated = Arc::new(updated);
                round.bind(updated.clone());
                actions.extend(bind_claims(&updated, store));
                actions.push(Action::Record(
                    key.clone(),
                    NewEvent::normal("scheduler", "Scheduled", why),
                ));
                actions.push(Action::Update(Object::Pod(updated)));
            } else {
                updated.status.conditions.set(SCHEDULED, false, "Unschedulable", &why, now);
                let spec = &pod.spec;
                let needs_others = !spec.affinity.pod_affinity.required.is_empty()
                    || !spec.topology_spread_constraints.is_empty();
                if needs_others { &mut self.waiting_on_affinity } else { &mut self.unschedulable }
                    .insert(entry);
                last_refusal = Some((pod, verdict.clone()));
                if updated != *pod {
                    actions.push(Action::Record(
                        key.clone(),
                        NewEvent::warning("scheduler", "FailedScheduling", why),
                    ));
                    actions.push(Action::Update(updated.into()));
                }
            }
            if let Some(verdicts) = &mut self.verdicts {
                verdicts.insert(key, verdict);
            }
        }
        actions
    }

    /// Returns whether `new` could be scheduled if `old` were removed.
    pub fn fits(&mut self, new: &Pod, old: &Pod) -> bool {
        let taken = self.fleet.release(old);
        let fits = Round::new(&mut self.fleet).place(new).node.is_some();
        taken.into_iter().for_each(|pod| self.fleet.bind(pod));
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
            .filter_map(|(_, key)| Pod::of(store.get(key)?));
        let mut waiting: Vec<_> = waiting.filter(|pod| needs_a_machine(pod)).collect();
        if waiting.is_empty() {
            return 0;
        }
        let (mut fleet, mut needed) = (self.fleet.clone(), 0);
        let mut fill = |nodes: &mut dyn Iterator<Item = Node>| {
            nodes.for_each(|node| fleet.set_node(node.into()));
            let (before, mut round, mut refused) = (waiting.len(), Round::new(&mut fleet), None);
            waiting.retain(|pod| {
                let is_known_to_fail = refused.is_some_and(|last| is_equivalent(last, pod));
                let Some(node) = (!is_known_to_fail).then(|| round.place(pod).node).flatten()
                else {
                    refused = Some(*pod);
                    return true;
                };
                let mut bound = Pod::clone(pod);
                bound.spec.node_name = node;
                round.bind(bound.into());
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
        let missing = render::pod(&pod, &|key| store.get(key), drupe_wire::LEVEL, &mut Vec::new())
            .missing_references;
        let own =
            store.dependents(&deployment.metadata).flat_map(|set| store.dependents(set.metadata()));
        let taken: Vec<_> =
            own.filter_map(Pod::of).filter_map(|pod| self.fleet.release(pod)).collect();
        let verdict = Round::new(&mut self.fleet).place(&pod);
        taken.into_iter().for_each(|pod| self.fleet.bind(pod));
        // A plan's store has no ConfigMaps or Secrets, so a plan assumes that they exist.
        Some(missing)
            .filter(|missing| !missing.is_empty() && !self.is_planning())
            .or(verdict.refusal)
    }

    /// Explains where the pod would be scheduled now, if the `absent` pods were removed.
    pub fn explain(&mut self, pod: &Pod, absent: &[&Pod]) -> Explanation {
        let taken: Vec<_> = absent.iter().filter_map(|pod| self.fleet.release(pod)).collect();
        let explanation = Round::new(&mut self.fleet).explain(pod);
        taken.into_iter().for_each(|pod| self.fleet.bind(pod));
        explanation
    }
}
