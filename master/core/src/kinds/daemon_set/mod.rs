//! DaemonSets: keeps one pod on each node that the set's rules admit.
//!
//! A *slot* is one node's part of the set. `slot` classifies the pods of one node, `counts` sums
//! the slots, `update` uses those counts to pace a rollout, and `history` stores the revisions.

mod counts;
pub mod history;
pub mod pods;
mod slot;
mod update;

use drupe_model::kinds::daemon_set::DaemonSetStatus;
use drupe_model::rollout::STAGES_ANNOTATION;
use drupe_model::{DaemonSet, Kind, Pod, Time};

use super::each_board::{all_nodes, for_node, pods_for, watch_nodes, watch_pods};
use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{Context, Controller, MAX_CREATIONS, Members, Runs, Watch};
use crate::kinds::daemon_set::counts::Counts;
use crate::kinds::daemon_set::history::History;
use crate::kinds::daemon_set::slot::{Rules, Slot};

no_admission_rules!(DaemonSet);

/// The controller's cache for one set. It is `None` until the set's first run.
pub type State = Option<Box<Cache>>;

pub struct Cache {
    basis: Basis,
    rules: Rules,
    counts: Counts,
}

/// The inputs that every slot depends on. If they change, all nodes are checked again.
#[derive(PartialEq)]
struct Basis {
    uid: String,
    generation: u64,
    stages: Option<String>,
    has_planes: bool,
}

impl Controller for DaemonSet {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::dependents::<Self>(Kind::ControllerRevision),
        Watch::of(Kind::Pod, watch_pods::<Self>),
        Watch::of(Kind::Node, watch_nodes::<Self>),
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
            stages: self.metadata.annotations.get(STAGES_ANNOTATION).cloned(),
            has_planes: context.has_planes(),
        };
        let cache = state.take().filter(|cache| cache.basis == basis);
        let is_fresh = cache.is_none();
        let cache = cache.unwrap_or_else(|| {
            let rules = Rules::new(pods::model(self), basis.has_planes);
            Box::new(Cache { basis, rules, counts: Counts::new(self) })
        });
        let mut history = History::new(self, cache.rules.model.revision(), store);
        if !history.is_stored() {
            // Creating the revision triggers another run, which has no cache and so checks every
            // node.
            return history.save();
        }
        let Cache { rules, counts, .. } = &mut **state.insert(cache);

        if is_fresh {
            nodes = all_nodes(&self.metadata, store);
        }
        nodes.extend(counts.rechecks.take_due(now));
        nodes
            .iter()
            .flat_map(|node| pods_for(&self.metadata, node, store))
            .for_each(|pod| history.learn_from(pod, now));
        let pins = history.pins();
        if rules.model.status.rollout.pins != pins {
            rules.model.status.rollout.pins = pins;
            // Keep the changed nodes too: a deleted one must still be taken out of the counts.
            nodes.extend(all_nodes(&self.metadata, store));
        }

        let mut actions = Vec::new();
        for node in nodes {
            let slot = rules.slot(self, &node, store);
            let unmatched = pods_for(&self.metadata, &node, store)
                .filter(|pod| !self.spec.selector.matches(&pod.metadata.labels));
            actions.extend(unmatched.map(Action::release).chain(immediate_actions(
                self,
                &slot,
                &rules.model,
                now,
            )));
            counts.update(node, &slot, self, rules.model.revision(), store, now);
        }
        let status = DaemonSetStatus {
            observed_generation: self.metadata.generation,
            ..counts.status.clone()
        };
        actions.push(Action::Update(Self { status, ..self.clone() }.into()));

        // These come last, because a failed creation drops the actions after it.
        let updates = update::roll(self, rules, counts, &history, context);
        let creations = create_missing(self, &rules.model, counts, &history);
        let earlier = history.save().into_iter().chain(actions).chain(counts.rechecks.wake());
        earlier.chain(updates).chain(creations).collect()
    }
}

/// Returns the changes to one slot that the rollout's pacing does not limit.
fn immediate_actions(
    set: &DaemonSet,
    slot: &Slot,
    model: &Pod,
    now: Time,
) -> impl Iterator<Item = Action> {
    let pins = &model.status.rollout.pins;
    let unpinned = slot.current.filter(|pod| pod.status.rollout.pins != *pins);
    // With `maxSurge`, the old pod runs beside the new one until that is available.
    let replaced = slot.outdated.filter(|_| slot.online_node().is_some() && slot.is_done(set, now));
    let deletions = slot.surplus.iter().copied().chain(replaced).map(Action::delete_pod);
    deletions.chain(unpinned.map(|pod| Action::Update(pod.with_pins(pins).into())))
}

fn create_missing(set: &DaemonSet, model: &Pod, counts: &Counts, history: &History) -> Vec<Action> {
    let trial = counts.missing.first().and_then(|_| history.trial());
    let create = |node: &String| {
        let mut pod = for_node(model, node);
        pod.status.rollout.trial.clone_from(&trial);
        Action::Create(set.metadata.key(Kind::DaemonSet), pod.into())
    };
    counts.missing.iter().take(MAX_CREATIONS).map(create).collect()
}
