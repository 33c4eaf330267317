//! Running counts of a DaemonSet's slots, and the queues of slots that are waiting for an action.

use std::collections::{BTreeSet, HashMap};

use drupe_model::kinds::daemon_set::DaemonSetStatus;
use drupe_model::meta::Metadata;
use drupe_model::steering::OVERRIDES_ANNOTATION;
use drupe_model::{DaemonSet, Node, Pod, Time};
use smol_str::SmolStr;

use crate::controller::{Rechecks, Step};
use crate::kinds::daemon_set::slot::{Priority, Slot};
use crate::stages::{Entry, Stages};
use crate::store::Store;

#[derive(Default)]
pub struct Counts {
    /// Keyed by node name. A node that neither has nor needs one of the set's pods has no entry.
    summaries: HashMap<SmolStr, Summary>,
    pub status: DaemonSetStatus,
    pub stages: Stages<Priority>,
    /// The number of online nodes that have not been given the current revision yet.
    pub outdated: u32,
    /// The online nodes that wait for an update outside the stages, the most urgent first.
    pub unstaged: BTreeSet<(Priority, SmolStr)>,
    /// The number of online nodes that should run the current revision, and do not yet run it well.
    pub starting: u32,
    /// The number of online nodes that are trying a new version, of any kind.
    pub on_trial: u32,
    /// The number of those nodes that wait for a lock or a window.
    pub held: u32,
    /// The number of nodes that have rolled back from the current revision.
    pub failed: u32,
    /// The versions of shared Overrides that have made boards roll back, each with such a board.
    pub suspects: BTreeSet<(SmolStr, SmolStr)>,
    /// The number of nodes that went offline during their update, and that the rollout waits for.
    pub awaited: u32,
    /// The number of nodes that have not reported since the master started.
    pub unreported: u32,
    /// The online nodes that should have a pod, and have none.
    pub missing: BTreeSet<SmolStr>,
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
    node: SmolStr,
    pub pod: SmolStr,
}

/// How one slot is counted.
struct Summary {
    is_wanted: bool,
    has_pod: bool,
    is_updated: bool,
    is_ready: bool,
    is_available: bool,
    is_outdated: bool,
    is_starting: bool,
    is_on_trial: bool,
    is_held: bool,
    has_failed: bool,
    unstaged: Option<Priority>,
    is_done: bool,
    is_offline: bool,
    lacks_room: bool,
    is_awaited: bool,
    is_unreported: bool,
    is_missing: bool,
    has_leaving: bool,
    /// Set if the node is online.
    entry: Option<Entry<Priority>>,
    /// It is `None` for nearly every node, which saves memory.
    exceptions: Option<Box<Exceptions>>,
}

#[derive(Default, PartialEq)]
struct Exceptions {
    suspects: Vec<SmolStr>,
    misscheduled: usize,
    leaving: Vec<Leaving>,
}

/// Returns the versions of the Overrides that a pod shares with other boards.
fn shared(pod: &Metadata) -> impl Iterator<Item = &str> {
    pod.annotations.get(OVERRIDES_ANNOTATION).into_iter().flat_map(|it| it.split(','))
}

impl Counts {
    pub fn new(set: &DaemonSet) -> Self {
        Self { stages: Stages::of(&set.metadata), ..Self::default() }
    }

    /// Replaces what was counted for the node.
    pub fn update(
        &mut self,
        name: SmolStr,
        slot: &Slot,
        set: &DaemonSet,
        store: &Store,
        now: Time,
    ) {
        if let Some(old) = self.summaries.remove(&*name) {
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
        let (waiting, has_pod) = (slot.priority(set, now), slot.pods().next().is_some());
        let (unstaged, priority) =
            if slot.is_unstaged() { (waiting, None) } else { (None, waiting) };
        // A board that has rolled back and works again holds up no other. Whether the rollout halts
        // is decided apart.
        let is_settled = slot.is_done(set, now)
            || slot.rollback().is_some_and(|(pod, _)| pod.ready_since().is_some());
        let is_starting = slot.online_node().is_some() && waiting.is_none() && !is_settled;
        // New values hold up no stage, but only on a board where the template has worked.
        let is_through = is_settled || unstaged.is_some() && slot.was_done(set, now);
        let suspects =
            slot.rollback().filter(|(pod, _)| pod.tries_only_values()).into_iter().flat_map(
                |(pod, was)| shared(&pod.metadata).filter(|it| shared(was).all(|old| old != *it)),
            );
        let exceptions = Exceptions {
            suspects: suspects.map(Into::into).collect(),
            misscheduled: slot.surplus.len()
                + slot.leaving.iter().filter(|pod| pod.is_active()).count(),
            leaving: leaving.collect(),
        };
        let summary = Summary {
            is_wanted: slot.node.is_some(),
            has_pod,
            is_updated: slot.current.is_some_and(Pod::runs_own_revision),
            is_ready: slot.pods().any(|pod| pod.ready_since().is_some()),
            is_available: slot.pods().any(|pod| pod.is_available(seconds, now)),
            is_outdated: priority.is_some(),
            is_starting,
            is_on_trial: is_starting
                && slot.current.is_some_and(|pod| pod.status.rollout.trial.is_some()),
            is_held: is_starting && slot.current.is_some_and(Pod::is_held),
            has_failed: slot.rollback().is_some_and(|(pod, _)| !pod.tries_only_values())
                && !slot.is_pinned(),
            unstaged,
            is_done: slot.online_node().is_some() && slot.is_done(set, now),
            is_offline: slot.node.is_some() && slot.online_node().is_none(),
            lacks_room: false,
            is_awaited: slot.awaited_until(now).is_some(),
            is_unreported: slot.is_unreported(),
            is_missing: slot.online_node().is_some() && !has_pod && !slot.is_clearing,
            has_leaving: !slot.leaving.is_empty(),
            entry: slot
                .online_node()
                .filter(|_| !slot.is_pinned())
                .map(|node| self.stages.entry(node, is_through, priority)),
            exceptions: (exceptions != Exceptions::default()).then(|| exceptions.into()),
        };
        self.count(Step::Add, &name, &summary);
        self.summaries.insert(name, summary);
    }

    /// Takes the node out of the queue for updates until this time, or until something on it
    /// changes.
    pub fn postpone(&mut self, name: &SmolStr, lacks_room: bool, until: Time) {
        if let Some(mut summary) = self.summaries.remove(&**name) {
            self.count(Step::Subtract, name, &summary);
            summary.entry.iter_mut().for_each(|entry| entry.priority = None);
            (summary.unstaged, summary.lacks_room) = (None, lacks_room);
            self.count(Step::Add, name, &summary);
            self.summaries.insert(name.clone(), summary);
            self.rechecks.advance(name, until);
        }
    }

    pub fn is_suspect(&self, version: &str) -> bool {
        self.suspects
            .range((version.into(), SmolStr::default())..)
            .next()
            .is_some_and(|(it, _)| it == version)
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
            (&mut status.updated_number_available, summary.is_done),
            (&mut status.number_offline, summary.is_offline),
            (&mut status.number_without_room, summary.lacks_room),
            (&mut self.outdated, summary.is_outdated),
            (&mut self.starting, summary.is_starting),
            (&mut self.on_trial, summary.is_on_trial),
            (&mut self.held, summary.is_held),
            (&mut self.failed, summary.has_failed),
            (&mut self.awaited, summary.is_awaited),
            (&mut self.unreported, summary.is_unreported),
            (&mut self.leaving_nodes, summary.has_leaving),
        ]);
        summary
            .unstaged
            .into_iter()
            .for_each(|it| step.list(&mut self.unstaged, (it, name.into())));
        if summary.is_missing {
            step.list(&mut self.missing, name.into());
        }
        if let Some(entry) = summary.entry {
            self.stages.count(step, name, entry);
        }
        let Some(exceptions) = &summary.exceptions else { return };
        (0..exceptions.misscheduled)
            .for_each(|_| step.count([(&mut self.status.number_misscheduled, true)]));
        for version in &exceptions.suspects {
            step.list(&mut self.suspects, (version.clone(), name.into()));
        }
        for leaving in &exceptions.leaving {
            step.count([(&mut self.stopping, leaving.is_stopping)]);
            step.list(&mut self.leaving, leaving.clone());
        }
    }
}
