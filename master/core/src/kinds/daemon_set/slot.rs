//! One node's part of a DaemonSet.

use drupe_model::kinds::pod::Phase;
use drupe_model::meta::Metadata;
use drupe_model::rollout::template_hash;
use drupe_model::{DaemonSet, Node, Pod, Time, rollout};
use drupe_scheduler::NodeConstraints;

use super::target::{Target, Targets};
use crate::store::Store;

/// How long after the end of its trial the rollout waits for a board that disconnected during its
/// update.
const RETURN_SECONDS: u32 = 120;

#[derive(Default)]
pub struct Slot<'a> {
    /// Set if the node should have the pod.
    pub node: Option<&'a Node>,
    /// What the node should run. It is set if the node exists.
    pub target: Option<Target<'a>>,
    pub current: Option<&'a Pod>,
    pub outdated: Option<&'a Pod>,
    /// A deleted pod is still stopping on the node.
    pub is_clearing: bool,
    /// Pods on a node that only an earlier revision selects. They are deleted at the pace of a
    /// rollout.
    pub leaving: Vec<&'a Pod>,
    /// Active pods that no revision wants on this node.
    pub surplus: Vec<&'a Pod>,
}

/// The order in which waiting nodes are updated. Earlier variants go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The old pod was never placed, so it is simply deleted.
    Unbound,
    /// The board runs the wanted revision already as its fallback, or is rolling back to it.
    Returning,
    /// The old pod is known to be down, so updating it does not reduce availability.
    Down,
    /// The old pod may be running. Unhealthy boards go before healthy ones, so that a fix is first
    /// tried where the fault is.
    Up { is_available: bool, works: bool },
}

impl Priority {
    /// The priorities that must wait for their stage, in order.
    pub const STAGED: [Self; 5] = [
        Self::Down,
        Self::Up { is_available: false, works: false },
        Self::Up { is_available: false, works: true },
        Self::Up { is_available: true, works: false },
        Self::Up { is_available: true, works: true },
    ];
}

impl<'a> Slot<'a> {
    /// Classifies the set's pods for one node.
    pub fn new(set: &DaemonSet, targets: &'a Targets, name: &str, store: &'a Store) -> Self {
        Self::with_pods(set, targets, name, store.pods_for(&set.metadata, name), store)
    }

    /// Like [`Self::new`], for a caller that has already found the pods.
    pub fn with_pods(
        set: &DaemonSet,
        targets: &'a Targets,
        name: &str,
        mut pods: Vec<&'a Pod>,
        store: &'a Store,
    ) -> Self {
        pods.retain(|pod| set.spec.selector.matches(&pod.metadata.labels));
        let (mut slot, node) =
            (Self::default(), store.find::<Node>("", name).filter(|_| !set.spec.suspend));
        let target = node.map(|node| targets.of(set, node, store));
        match node.zip(target.as_ref()) {
            Some((node, target)) if target.model.selection.wants(node, &pods) => {
                slot.node = Some(node);
                for pod in std::mem::take(&mut pods) {
                    match if pod.revision() == target.revision {
                        &mut slot.current
                    } else {
                        &mut slot.outdated
                    } {
                        _ if !pod.is_active() => slot.is_clearing |= pod.metadata.is_deleted(),
                        place @ None => *place = Some(pod),
                        Some(_) => pods.push(pod),
                    }
                }
            }
            Some((node, target)) => {
                // If the pod's own constraints still select the node, then the template has
                // changed, not the node. That could be a typo, so the pod is not deleted at once.
                let has_planes = store.settings().enable_placement_options;
                let is_leaving = |pod: &mut &Pod| {
                    pod.node().is_some()
                        && template_hash(pod.revision()) != template_hash(&target.revision)
                        && NodeConstraints::new(&pod.metadata, &pod.spec, has_planes).selects(node)
                };
                slot.leaving = pods.extract_if(.., is_leaving).collect();
            }
            None => {}
        }
        Self { target, surplus: pods.into_iter().filter(|pod| pod.is_active()).collect(), ..slot }
    }

    pub fn is_pinned(&self) -> bool {
        self.target.as_ref().is_some_and(|it| it.is_pinned)
    }

    /// Whether the board's next update is not part of the template's rollout, because the board is
    /// pinned or only its values change.
    pub fn is_unstaged(&self) -> bool {
        let has_template = |(old, target): (&Pod, &Target)| {
            template_hash(old.revision()) == template_hash(&target.revision)
        };
        self.is_pinned() || self.outdated.zip(self.target.as_ref()).is_some_and(has_template)
    }

    /// Returns the pod and its fallback, if the board has rolled back from what it should run.
    pub fn rollback(&self) -> Option<(&'a Pod, &'a Metadata)> {
        let pod = self.current.filter(|pod| pod.status.rollout.fell_back)?;
        Some((pod, &pod.status.rollout.trial.as_ref()?.fallback.metadata))
    }

    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.current.into_iter().chain(self.outdated)
    }

    /// Returns the node if it should have the pod and is Ready. An offline board does not block the
    /// rollout, and is updated when it reconnects.
    pub fn online_node(&self) -> Option<&'a Node> {
        self.node.filter(|node| node.is_ready())
    }

    /// Whether the current revision is available here.
    pub fn is_done(&self, set: &DaemonSet, now: Time) -> bool {
        self.current.is_some_and(|pod| runs_well(pod, set, now))
    }

    /// Whether the revision that the board had before the latest change is available here.
    pub fn was_done(&self, set: &DaemonSet, now: Time) -> bool {
        self.outdated.is_some_and(|pod| runs_well(pod, set, now))
    }

    /// Returns the node's priority, if it is online and has not been given the current revision
    /// yet.
    pub fn priority(&self, set: &DaemonSet, now: Time) -> Option<Priority> {
        let revision = &*self.target.as_ref()?.revision;
        let old =
            self.outdated.filter(|_| self.current.is_none() && self.online_node().is_some())?;
        let fallback = old
            .status
            .rollout
            .trial
            .as_ref()
            .map(|trial| rollout::revision(&trial.fallback.metadata));
        Some(match old.works() {
            _ if old.node().is_none() => Priority::Unbound,
            false if fallback == Some(revision) => Priority::Returning,
            false if old.ready_since().is_none() && !old.is_unknown() => Priority::Down,
            works => Priority::Up {
                is_available: old.is_available(set.spec.min_ready_seconds, now),
                works,
            },
        })
    }

    /// If the board disconnected during its update, returns the time until which the rollout waits
    /// for it. The update itself may have broken its connection.
    pub fn awaited_until(&self, now: Time) -> Option<Time> {
        let rollout = &self
            .current
            .filter(|pod| self.online_node().is_none() && !pod.is_held())?
            .status
            .rollout;
        let trial = rollout.trial.as_ref().filter(|_| !rollout.has_worked)?;
        let seconds = trial.seconds.saturating_add(RETURN_SECONDS);
        trial
            .since
            .filter(|since| !since.is_older_than(seconds, now))
            .map(|since| since.plus(seconds))
    }

    /// Returns whether the board has not reported since the master started.
    pub fn is_unreported(&self) -> bool {
        self.node.is_some_and(|node| !node.status.is_lost)
            && self.pods().any(|pod| pod.status.phase == Some(Phase::Unknown))
    }
}

fn runs_well(pod: &Pod, set: &DaemonSet, now: Time) -> bool {
    pod.works() && pod.is_available(set.spec.min_ready_seconds, now)
}
