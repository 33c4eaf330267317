//! Running counts of a DaemonSet's slots, and the queues of slots that are waiting for an action.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::kinds::daemon_set::DaemonSetStatus;
use drupe_model::{DaemonSet, Node, Pod, Time};

use crate::controller::{Rechecks, Step};
use crate::kinds::daemon_set::slot::{Priority, Slot};
use crate::stages::{Entry, Stages};
use crate::store::Store;

#[derive(Default)]
pub struct Counts {
    /// Keyed by node name. A node that neither has nor needs one of the set's pods has no entry.
    summaries: BTreeMap<String, Summary>,
    pub status: DaemonSetStatus,
    pub stages: Stages<Priority>,
    /// The number of online nodes that have not been given the current revision yet.
    pub outdated: u32,
    /// The number of nodes that went offline during their update, and that the rollout waits for.
    pub awaited: u32,
    /// The number of nodes that have not reported since the master started.
    pub unreported: u32,
    /// The online nodes that should have a pod, and have none.
    pub missing: BTreeSet<String>,
    /// The leaving pods on online nodes, in the order in which they will be deleted.
    pub leaving: BTreeSet<Leaving>,
    /// The number of pods in `leaving` that are already stopping.
    pub stopping: u32,
    /// The number of nodes that have a leaving pod, whether they are online or not.
    pub leaving_nodes: u32,
    pub rechecks: Rechecks,
}

/// A pod on a node that the current revision no longer selects.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaving {
    pub stage: usize,
    pub is_stopping: bool,
    node: String,
    pub pod: String,
}

/// How one slot is counted.
struct Summary {
    is_wanted: bool,
    has_pod: bool,
    is_updated: bool,
    is_ready: bool,
    is_available: bool,
    is_outdated: bool,
    is_awaited: bool,
    is_unreported: bool,
    is_missing: bool,
    has_leaving: bool,
    misscheduled: usize,
    /// Set if the node is online.
    entry: Option<Entry<Priority>>,
    leaving: Box<[Leaving]>,
}

impl Counts {
    pub fn new(set: &DaemonSet) -> Self {
        Self { stages: Stages::of(&set.metadata), ..Self::default() }
    }

    /// Replaces what was counted for the node.
    pub fn update(
        &mut self,
        name: String,
        slot: &Slot,
        set: &DaemonSet,
        revision: &str,
        store: &Store,
        now: Time,
    ) {
        if let Some(old) = self.summaries.remove(&name) {
            self.count(Step::Subtract, &name, &old);
        }
        let seconds = set.spec.min_ready_seconds;
        let changes = slot
            .pods()
            .filter_map(|pod| pod.available_at(seconds, now))
            .chain(slot.awaited_until(now));
        self.rechecks.set(&name, changes.min());
        if slot.node.is_none() && slot.leaving.is_empty() && slot.surplus.is_empty() {
            return;
        }

        let leaving = slot.leaving.iter().filter_map(|pod| {
            let node = store.find::<Node>("", &name).filter(|node| node.is_ready())?;
            let (stage, is_stopping) = (self.stages.first_stage(node), !pod.is_active());
            Some(Leaving { stage, is_stopping, node: name.clone(), pod: pod.metadata.name.clone() })
        });
        let (priority, has_pod) = (slot.priority(set, revision, now), slot.pods().next().is_some());
        let summary = Summary {
            is_wanted: slot.node.is_some(),
            has_pod,
            is_updated: slot.current.is_some_and(Pod::runs_own_revision),
            is_ready: slot.pods().any(|pod| pod.ready_since().is_some()),
            is_available: slot.pods().any(|pod| pod.is_available(seconds, now)),
            is_outdated: priority.is_some(),
            is_awaited: slot.awaited_until(now).is_some(),
            is_unreported: slot.is_unreported(),
            is_missing: slot.online_node().is_some() && !has_pod && !slot.is_clearing,
            has_leaving: !slot.leaving.is_empty(),
            misscheduled: slot.surplus.len()
                + slot.leaving.iter().filter(|pod| pod.is_active()).count(),
            entry: slot
                .online_node()
                .map(|node| self.stages.entry(node, slot.is_done(set, now), priority)),
            leaving: leaving.collect(),
        };
        self.count(Step::Add, &name, &summary);
        self.summaries.insert(name, summary);
    }

    /// Takes the node out of the queue for updates until this time, or until something on it
    /// changes.
    pub fn postpone(&mut self, name: &String, until: Time) {
        if let Some(entry) = self.summaries.get_mut(name).and_then(|summary| summary.entry.as_mut())
        {
            self.stages.count(Step::Subtract, name, *entry);
            entry.priority = None;
            self.stages.count(Step::Add, name, *entry);
            self.rechecks.advance(name, until);
        }
    }

    fn count(&mut self, step: Step, name: &str, summary: &Summary) {
        let status = &mut self.status;
        step.count([
            (&mut status.desired_number_scheduled, summary.is_wanted),
            (&mut status.current_number_scheduled, summary.has_pod),
            (&mut status.updated_number_scheduled, summary.is_updated),
            (&mut status.number_ready, summary.is_ready),
            (&mut status.number_available, summary.is_available),
            (&mut status.number_unavailable, summary.is_wanted && !summary.is_available),
            (&mut self.outdated, summary.is_outdated),
            (&mut self.awaited, summary.is_awaited),
            (&mut self.unreported, summary.is_unreported),
            (&mut self.leaving_nodes, summary.has_leaving),
        ]);
        (0..summary.misscheduled)
            .for_each(|_| step.count([(&mut status.number_misscheduled, true)]));
        if summary.is_missing {
            step.list(&mut self.missing, name.into());
        }
        if let Some(entry) = summary.entry {
            self.stages.count(step, name, entry);
        }
        for leaving in &summary.leaving {
            step.count([(&mut self.stopping, leaving.is_stopping)]);
            step.list(&mut self.leaving, leaving.clone());
        }
    }
}
