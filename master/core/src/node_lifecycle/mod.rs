//! Moves pods off boards that have gone down, or that have become managers.

mod outages;

use std::time::Instant;

use drupe_model::kinds::settings;
use drupe_model::node_labels::MANAGER_LABEL;
use drupe_model::taint::{Effect, NOT_READY_TAINT, Taint, UNREACHABLE_TAINT};
use drupe_model::{Change, Key, Kind, Node, Pod, Typed};
use drupe_scheduler::NodeConstraints;
use smol_str::SmolStr;

use self::outages::{LOST_AFTER, Outages};
use crate::action::{Action, RETRY_SECONDS, apply};
use crate::clock::Now;
use crate::scheduler::Scheduler;
use crate::store::{NewEvent, Store, Term};
use crate::timer_queue::TimerQueue;

#[derive(Default)]
pub struct NodeLifecycle {
    pub outages: Outages,
    /// Nodes that have just become managers.
    promoted: Vec<SmolStr>,
    /// The pods whose boards are down, and when to check each one again.
    stranded: TimerQueue<Key>,
    /// The nodes that were still down when an outage of the fleet ended.
    left_behind: Vec<SmolStr>,
    /// One of those nodes and its pods, which must be reconciled again.
    affected: Vec<Key>,
}

/// Returns whether the change is to a node field that the controllers of pods and workloads depend
/// on.
pub fn affects_pods(change: &Change) -> bool {
    let (old, new) = change.sides::<Node>();
    let [before, after] = [old, new].map(|node| {
        let node @ Node { metadata, spec, status } = node?;
        let state = (node.is_ready(), node.is_connected(), node.is_ahead(), status.is_lost);
        let abilities = (status.protocol_level, status.network.is_some(), node.is_on_network());
        Some((&metadata.labels, spec, &status.allocatable, abilities, node.ip(), state))
    });
    before != after
}

impl NodeLifecycle {
    pub fn observe(&mut self, change: &Change) {
        let name = || change.object().metadata().name.clone();
        if affects_pods(change) {
            self.outages.changed.push(name());
        }
        if matches!(change.sides::<Node>(), (Some(old), Some(new)) if new.is_manager() && !old.is_manager())
        {
            self.promoted.push(name());
        }
    }

    /// Handles the observed changes, and returns whether it wrote to the store.
    pub fn update(&mut self, store: &mut Store, now: Now) -> bool {
        if let Some(node) = self.promoted.pop() {
            let actions = evict_from_manager(&node, store.pods_on(&node));
            apply(store, actions, now.wall);
            return true;
        }
        match self.outages.update(store, now.steady) {
            Some(true) => {
                let message = "Most boards are down at once. The fault may be the master's, so no pod is moved until half are back";
                let event = NewEvent::warning("controller", "FleetDown", message);
                store.record(&Key::new(Kind::Settings, "", settings::NAME), event, now.wall);
                return true;
            }
            Some(false) => self.left_behind = self.outages.nodes().map(Into::into).collect(),
            None => {}
        }
        false
    }

    /// Returns an object that must be reconciled again, because an outage of the fleet has ended.
    pub fn pop_affected(&mut self, store: &Store) -> Option<Key> {
        while self.affected.is_empty() {
            let node = self.left_behind.pop()?;
            if self.outages.is_down(&node) {
                self.affected.push(Key::new(Kind::Node, "", &node));
                self.affected.extend(store.keys_with(Kind::Pod, &Term::Node(node)));
            }
        }
        self.affected.pop()
    }

    pub fn has_backlog(&self) -> bool {
        self.left_behind.len() + self.affected.len() > 0
    }

    /// Starts tracking the pod if its board is down, and stops tracking it otherwise.
    pub fn track(&mut self, pod: &Pod, now: Instant) {
        if pod.is_per_board() {
            return;
        }
        let is_stranded = pod.node().is_some_and(|node| self.outages.downtime(node, now).is_some());
        self.stranded.set(&pod.metadata.key(Kind::Pod), is_stranded.then_some(now));
    }

    /// Checks one pod whose board is down, and returns whether any was due. Pods are handled one at
    /// a time so that each replacement is scheduled before the next check. Otherwise they would all
    /// count on the same free capacity.
    pub fn replace_one_pod(
        &mut self,
        store: &mut Store,
        scheduler: &mut Scheduler,
        now: Now,
    ) -> bool {
        let Some(key) = self.stranded.pop_due(now.steady) else { return false };
        let pod = store.get(&key).and_then(Pod::of);
        let actions = pod.map(|pod| replace_if_lost(pod, store, &self.outages, scheduler, now));
        let wake = apply(store, actions.unwrap_or_default(), now.wall);
        self.stranded.set(&key, wake.map(|time| now.wake_time(time)));
        true
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.stranded.next()
    }
}

/// Replaces a Deployment's or a Job's pod whose board has been down for too long.
fn replace_if_lost(
    pod: &Pod,
    store: &Store,
    outages: &Outages,
    scheduler: &mut Scheduler,
    now: Now,
) -> Vec<Action> {
    let owner =
        pod.metadata.controller_key().filter(|it| matches!(it.kind, Kind::ReplicaSet | Kind::Job));
    let template = owner.and_then(|key| store.get(&key)?.template());
    let node = pod.node().and_then(|name| store.find::<Node>("", name));
    let down = pod.node().and_then(|name| outages.downtime(name, now.steady));
    let (Some((_, template)), Some(node), Some(down)) = (template, node, down) else {
        return Vec::new();
    };
    let key = if node.is_connected() { NOT_READY_TAINT } else { UNREACHABLE_TAINT };
    let taint = Taint { key: key.into(), effect: Some(Effect::NoExecute), ..Taint::default() };
    let [default, seconds] = [LOST_AFTER, down].map(|time| time.as_secs().cast_signed());
    let timeout = pod.spec.toleration(&taint).map_or(Some(default), |it| it.toleration_seconds);
    let Some(timeout) =
        timeout.filter(|_| pod.is_active() && !pod.is_per_board() && !pod.spec.has_local_state())
    else {
        return Vec::new();
    };
    if seconds < timeout {
        return vec![Action::WakeAt(now.wall.plus(timeout - seconds))];
    }
    let mut replacement = pod.clone();
    replacement.spec.node_name.clone_from(&template.node_name);
    // If no other node has room, leave the pod alone, because it may still be running.
    if outages.is_too_early(node, down, store) || !scheduler.fits(&replacement, pod) {
        return vec![Action::WakeAt(now.wall.plus(RETRY_SECONDS))];
    }
    let name = &node.metadata.name;
    Action::evict(pod, "NodeLost", format!("Replaced, since {name} has been down for {seconds} s"))
}

/// Evicts the pods from a node that has just become a manager. The manager taint is `NoSchedule`,
/// so it would not evict them by itself.
fn evict_from_manager<'a>(node: &str, pods: impl Iterator<Item = &'a Pod>) -> Vec<Action> {
    let taint = Taint::no_schedule(MANAGER_LABEL);
    (pods.filter(|pod| {
        pod.is_active() && !NodeConstraints::new(&pod.metadata, &pod.spec, false).tolerates(&taint)
    }))
    .flat_map(|pod| {
        Action::evict(pod, "Evicted", format!("Evicted from {node}, which has become a manager"))
    })
    .collect()
}
