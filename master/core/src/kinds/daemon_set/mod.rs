//! DaemonSets: keeps one pod on each node that the set's rules admit.
//!
//! A *slot* is one node's part of the set. `target` says what a node should run, `slot` classifies
//! its pods, `counts` sums the slots, `update` uses those counts to pace a rollout, and `history`
//! stores the revisions.

mod counts;
pub mod history;
mod slot;
pub mod target;
mod trial;
mod update;

use std::collections::BTreeMap;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::daemon_set::DaemonSetStatus;
use drupe_model::rollout::STAGES_ANNOTATION;
use drupe_model::steering::{self, PAUSED_ANNOTATION, PINS_ANNOTATION, WINDOW_ANNOTATION};
use drupe_model::{Change, DaemonSet, Kind, Node, Problem, Time};
use smol_str::SmolStr;

use self::counts::Counts;
use self::history::{History, numbered};
use self::slot::Slot;
use self::target::{ALL_NODES, Targets, watch_overrides, watch_secrets};
use super::each_board::{check_all_nodes, watch_nodes, watch_pods};
use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Allowance, Context, Controller, Members, Runs, Sweep, Watch, WorkQueue};
use crate::store::Store;

impl Admission for DaemonSet {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let mut pins = steering::pins(&self.metadata.annotations).into_iter().flatten();
        let Some((_, number)) =
            pins.find(|(_, number)| numbered(self, *number, request.store).is_none())
        else {
            return Ok(());
        };
        let problem = Problem::new(
            format!("metadata.annotations.{PINS_ANNOTATION}"),
            format!("has the revision {number}, which does not exist"),
        );
        Err(Failure::invalid(
            &self.metadata.key(Kind::DaemonSet),
            &[problem.hint("`drupe rollout history` lists the revisions")],
        ))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

/// The controller's cache for one set. It is `None` until the set's first run.
pub type State = Option<Box<Cache>>;

pub struct Cache {
    basis: Basis,
    targets: Targets,
    counts: Counts,
    sweep: Sweep,
    /// Whether the pods were last told that the rollout is paused, and that it is halted.
    stops: [bool; 2],
}

/// The inputs that every slot depends on. If they change, all nodes are checked again.
#[derive(PartialEq)]
struct Basis {
    uid: SmolStr,
    generation: u64,
    annotations: [Option<String>; 3],
    has_planes: bool,
}

impl Controller for DaemonSet {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::dependents::<Self>(Kind::ControllerRevision),
        Watch::of(Kind::Pod, watch_pods::<Self>),
        Watch::of(Kind::Node, watch_nodes::<Self>),
        Watch::of(Kind::Override, watch_overrides),
        Watch::of(Kind::Secret, watch_secrets),
        Watch::of(Kind::Node, watch_operator_labels),
        Watch::of(Kind::Settings, |_, store, queue| queue.add_all(store, Kind::DaemonSet)),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        state: &mut State,
        mut nodes: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (store, now) = (context.store, context.now.wall);
        let basis = Basis {
            uid: self.metadata.uid.clone(),
            generation: self.metadata.generation,
            annotations: [STAGES_ANNOTATION, PINS_ANNOTATION, WINDOW_ANNOTATION]
                .map(|key| self.metadata.annotations.get(key).cloned()),
            has_planes: context.has_planes(),
        };
        let cache = state.take().filter(|cache| cache.basis == basis);
        let is_fresh = cache.is_none();
        let cache = cache.unwrap_or_else(|| {
            Box::new(Cache {
                basis,
                targets: Targets::new(self, store),
                counts: Counts::new(self),
                sweep: Sweep::default(),
                stops: [false; 2],
            })
        });
        let mut history = History::new(self, cache.targets.current.pod.revision(), store);
        if !history.is_stored() {
            // Creating the revision triggers another run, which has no cache and so checks every
            // node.
            return history.save();
        }
        let Cache { targets, counts, sweep, stops, .. } = &mut **state.insert(cache);

        if nodes.remove(ALL_NODES) || is_fresh {
            nodes.extend(check_all_nodes(&self.metadata, sweep, store));
        }
        nodes.extend(counts.rechecks.take_due(now));
        nodes.extend(sweep.advance(store, context.allowance));
        let with_pods = |node: SmolStr| {
            let pods = store.pods_for(&self.metadata, &node);
            (node, pods)
        };
        let mut nodes = BTreeMap::from_iter(nodes.into_iter().map(with_pods));
        nodes.values().flatten().for_each(|pod| history.learn_from(pod, now));
        let wanted = (
            history.pins(),
            [steering::is_true(&self.metadata.annotations, PAUSED_ANNOTATION), history.is_halted()],
        );
        let pins = &mut targets.current.pod.status.rollout.pins;
        if (&*pins, &*stops) != (&wanted.0, &wanted.1) {
            (*pins, *stops) = wanted;
            if !is_fresh {
                let more = check_all_nodes(&self.metadata, sweep, store).into_iter();
                nodes.extend(more.chain(sweep.advance(store, context.allowance)).map(with_pods));
            }
        }

        let mut actions = Vec::new();
        for (node, pods) in nodes {
            let unmatched =
                pods.iter().filter(|pod| !self.spec.selector.matches(&pod.metadata.labels));
            actions.extend(unmatched.map(|pod| Action::release(pod)));
            let slot = Slot::with_pods(self, targets, &node, pods, store);
            actions.extend(immediate_actions(self, &slot, *stops, now));
            counts.update(node, &slot, self, store, now);
        }
        // The counts are not whole until every node has been checked.
        if !sweep.is_done() {
            return history.save().into_iter().chain(actions).collect();
        }
        history.judge(
            counts.failed,
            counts.status.updated_number_scheduled,
            counts.status.desired_number_scheduled,
        );
        let (gate, gate_ends) = (counts.outdated > 0)
            .then(|| history.gate(&counts.stages, now))
            .flatten()
            .unwrap_or_default();
        let is_gated = !gate.is_empty();
        let updates = update::roll(self, targets, counts, &history, is_gated, context);
        let status = DaemonSetStatus {
            observed_generation: self.metadata.generation,
            gate,
            gate_ends,
            ..counts.status.clone()
        };
        if status != self.status {
            actions.push(Action::Update(Self { status, ..self.clone() }.into()));
        }
        let creations = create_missing(self, targets, counts, &history, store, context.allowance);
        let earlier = history
            .save()
            .into_iter()
            .chain(actions)
            .chain(counts.rechecks.wake())
            .chain(gate_ends.map(Action::WakeAt));
        // These come last, because a failed creation drops the actions after it.
        earlier.chain(updates).chain(creations).collect()
    }
}

/// An operator may vouch for a label that the board had already claimed, which lets it have secrets.
fn watch_operator_labels(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if let (Some(old), Some(new)) = change.sides::<Node>()
        && old.status.attributes.operator != new.status.attributes.operator
    {
        store
            .list(Kind::DaemonSet, None)
            .for_each(|set| queue.add_member(set.key(), &new.metadata.name));
    }
}

/// Returns the changes to one slot that the rollout's pacing does not limit.
fn immediate_actions(
    set: &DaemonSet,
    slot: &Slot,
    [is_paused, is_halted]: [bool; 2],
    now: Time,
) -> Vec<Action> {
    // With `maxSurge`, the old pod runs beside the new one until that is available.
    let replaced = slot.outdated.filter(|_| slot.online_node().is_some() && slot.is_done(set, now));
    let mut actions =
        Vec::from_iter(slot.surplus.iter().copied().chain(replaced).map(Action::delete_pod));
    let Some(target) = &slot.target else { return actions };
    for pod in slot.current.into_iter().chain(slot.outdated.filter(|_| replaced.is_none())) {
        let (rollout, pins) = (&pod.status.rollout, &target.model.pod.status.rollout.pins);
        let is_stale = pod.revision() == target.revision && rollout.pins != *pins;
        // A board that still waits for its lock or its window must not go on by itself.
        let is_stopped = (is_paused || is_halted && !target.is_pinned && !pod.tries_only_values())
            && rollout.trial.is_some()
            && pod.is_held();
        let wanted = [
            (
                WINDOW_ANNOTATION,
                set.metadata.annotations.get(WINDOW_ANNOTATION).map(String::as_str),
            ),
            (PAUSED_ANNOTATION, is_stopped.then_some("true")),
        ];
        if is_stale
            || wanted.iter().any(|(key, value)| {
                pod.metadata.annotations.get(*key).map(String::as_str) != *value
            })
        {
            let mut pod = if is_stale { pod.with_pins(pins) } else { pod.clone() };
            for (key, value) in wanted {
                pod.metadata.annotations.remove(key);
                pod.metadata.annotations.extend(value.map(|value| (key.into(), value.into())));
            }
            actions.push(Action::Update(pod.into()));
        }
    }
    actions
}

fn create_missing(
    set: &DaemonSet,
    targets: &Targets,
    counts: &Counts,
    history: &History,
    store: &Store,
    allowance: &mut Allowance,
) -> Vec<Action> {
    let trial = counts.missing.first().and_then(|_| history.trial());
    let create = |name: &SmolStr| {
        let node = store.find::<Node>("", name)?;
        let target = targets.of(set, node, store);
        let mut pod = target.pod(name);
        pod.status.rollout.trial = trial
            .clone()
            .filter(|_| !target.is_pinned)
            .map(|trial| target::with_values(trial, set, node, store));
        Some(Action::Create(set.metadata.key(Kind::DaemonSet), pod.into()))
    };
    counts.missing.iter().take_while(|_| allowance.take_write()).filter_map(create).collect()
}
