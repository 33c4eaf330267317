//! Preempts pods for a pending pod, and keeps their room for it while they stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drupe_model::{Key, Kind, Pod};
use drupe_scheduler::{Fleet, Preemption, preempt};

use crate::action::Action;

#[derive(Default)]
pub struct Nominations {
    /// For each nominated pod, the copy that holds its room in the fleet, and its number of victims.
    reserved: BTreeMap<Key, (Arc<Pod>, usize)>,
    /// The pods that were preempted. It is `Some` only while making a plan.
    pub victims: Option<BTreeSet<Key>>,
}

pub struct Nomination {
    pub node: String,
    /// How many pods have been preempted for this one so far.
    pub victims: usize,
    pub actions: Vec<Action>,
}

impl Nominations {
    pub fn has(&self, pod: &Key) -> bool {
        self.reserved.contains_key(pod)
    }

    pub fn reservation(&self, pod: &Key) -> Option<Arc<Pod>> {
        self.reserved.get(pod).map(|(copy, _)| copy.clone())
    }

    /// Frees the room that was kept for the pod, if any, and returns its number of victims.
    pub fn release(&mut self, pod: &Key, fleet: &mut Fleet) -> Option<usize> {
        let (copy, victims) = self.reserved.remove(pod)?;
        fleet.release(&copy);
        Some(victims)
    }

    /// Makes room for the pod, if its priority allows that. It has had `earlier` victims.
    pub fn nominate(
        &mut self,
        pod: &Pod,
        earlier: usize,
        fleet: &mut Fleet,
        is_protected: impl Fn(&Pod) -> bool,
    ) -> Option<Nomination> {
        let Preemption { node, victims } = preempt(fleet, pod, is_protected)?;
        let (mut actions, mut count) = (Vec::new(), earlier);
        for victim in victims {
            let key = victim.metadata.key(Kind::Pod);
            // A pod that only waits for this room gives it up, and is tried again later.
            if self.release(&key, fleet).is_none() {
                // The other pod may be in another namespace, so the event does not name it.
                let message = format!(
                    "Preempted from {node} by a pod with the priority {}",
                    *pod.spec.priority
                );
                actions.extend(Action::evict(&victim, "Preempted", message));
                self.victims.iter_mut().for_each(|victims| _ = victims.insert(key.clone()));
                count += 1;
            }
        }
        let mut copy = pod.clone();
        copy.spec.node_name = node.as_str().into();
        // Its claims must not be tied to a node that it may never get.
        copy.spec.volumes.clear();
        let copy = Arc::new(copy);
        fleet.bind(copy.clone(), None);
        self.reserved.insert(pod.metadata.key(Kind::Pod), (copy, count));
        Some(Nomination { node, victims: count, actions })
    }
}
