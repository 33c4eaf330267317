//! Decides which of a node group's machines run. The provisioner then makes it so.

use drupe_model::group::{Machine, Phase};
use drupe_model::meta::Metadata;
use drupe_model::node::{HOSTNAME_LABEL, READY};
use drupe_model::quantity::{CPU, MEMORY, PODS, Quantity};
use drupe_model::{Kind, Node, NodeGroup, Pod, Time, Token};

use super::Action;
use super::scheduler::Scheduler;
use crate::store::{NewEvent, Store};

/// After a machine has failed to start.
const REST_SECONDS: u32 = 300;
/// A machine is stopped after this long, even if its pods have not ended.
const DRAIN_SECONDS: u32 = 600;

struct Round<'a> {
    store: &'a Store,
    group: NodeGroup,
    now: Time,
    actions: Vec<Action>,
}

pub fn decide(group: &NodeGroup, store: &Store, scheduler: &Scheduler, now: Time) -> Vec<Action> {
    let mut round = Round { store, group: group.clone(), now, actions: Vec::new() };
    for (index, machine) in group.status.machines.iter().enumerate() {
        let phase = round.next_phase(machine);
        round.group.status.machines[index].enter(phase, now);
    }
    round.resize(scheduler);

    let Round { mut group, mut actions, .. } = round;
    let awaited = |token: &Token| {
        let mut machines = group.status.machines.iter().filter(|it| it.phase < Phase::Idle);
        machines.any(|it| {
            token.metadata.labels.get(HOSTNAME_LABEL) == Some(&group.node_name(it.number))
        })
    };
    let spent =
        store.controlled::<Token>(&group.metadata).into_iter().filter(|token| !awaited(token));
    actions.extend(
        spent.map(|token| Action::Remove(token.metadata.key(Kind::Token))).collect::<Vec<_>>(),
    );
    group.status.replicas = super::replica_set::count(group.status.machines.len());
    actions.push(Action::Update(group.into()));
    actions
}

/// A DaemonSet's pods come with any node, so they neither keep one nor ask for one.
pub fn is_work(pod: &Pod) -> bool {
    !pod.is_finished()
        && pod.metadata.controller().is_none_or(|owner| owner.kind != Kind::DaemonSet.name())
}

/// The node that the machine is expected to become.
fn phantom(group: &NodeGroup, number: u32, now: Time) -> Node {
    let mut node = Node {
        metadata: Metadata { name: group.node_name(number), ..Metadata::default() },
        ..Node::default()
    };
    node.status.attributes.detected.clone_from(&group.status.sample_labels);
    node.status.allocatable.clone_from(&group.status.sample_allocatable);
    // The first of its kind is a try, and is taken to have room for anything.
    if node.status.allocatable.is_empty() {
        node.status.allocatable =
            [CPU, MEMORY, PODS].map(|name| (name.into(), Quantity::from_bytes(1 << 40))).into();
    }
    node.status.conditions.set(READY, true, "", "", now);
    group.stamp(&mut node, now);
    node
}

impl<'a> Round<'a> {
    fn node(&self, machine: &Machine) -> Option<&'a Node> {
        self.store
            .find("", &self.group.node_name(machine.number))
            .filter(|node| self.group.has(node))
    }

    /// If they have not gone by, it asks to run again when they have.
    fn has_waited(&mut self, since: Option<Time>, seconds: u32) -> bool {
        let waiting = since.filter(|since| !since.is_older_than(seconds, self.now));
        self.actions.extend(waiting.map(|since| Action::WakeAt(since.plus(seconds))));
        waiting.is_none()
    }

    fn tell(&mut self, event: NewEvent) {
        self.actions.push(Action::Record(self.group.metadata.key(Kind::NodeGroup), event));
    }

    /// Stopping it could destroy what no other machine has.
    fn holds_data(&self, machine: &Machine) -> bool {
        let name = self.group.node_name(machine.number);
        self.store.pods_on(&name).any(|pod| is_work(pod) && pod.spec.has_local_state())
            // The data of a deleted claim counts too, until its volume is deleted.
            || self.store.all::<drupe_model::PersistentVolume>().any(|it| it.node() == Some(&name))
    }

    fn next_phase(&mut self, machine: &Machine) -> Phase {
        let (name, node) = (self.group.node_name(machine.number), self.node(machine));
        let work: Vec<_> = self.store.pods_on(&name).filter(|pod| is_work(pod)).collect();
        let at_work = if work.is_empty() { Phase::Idle } else { Phase::Busy };
        match (machine.phase, node) {
            (Phase::Starting | Phase::Booting, _) => {
                if let Some(mut node) = node.cloned() {
                    self.group.stamp(&mut node, self.now);
                    let (attributes, is_ready) = (&node.status.attributes, node.is_ready());
                    if is_ready {
                        self.group.status.sample_labels = attributes
                            .detected
                            .clone()
                            .into_iter()
                            .chain(attributes.declared.clone())
                            .collect();
                        self.group.status.sample_allocatable.clone_from(&node.status.allocatable);
                    }
                    self.actions.push(Action::Update(node.into()));
                    if is_ready && machine.phase == Phase::Booting {
                        return at_work;
                    }
                }
                if machine.phase == Phase::Starting
                    || !self.has_waited(machine.since, self.group.boot_seconds())
                {
                    return machine.phase;
                }
                self.group.status.failed_at = Some(self.now);
                self.tell(NewEvent::warning(
                    "controller",
                    "FailedBoot",
                    format!("{name} was not Ready in time"),
                ));
                Phase::Stopping
            }
            (Phase::Stopping, _) | (_, None) => Phase::Stopping,
            (Phase::Draining, Some(node)) => {
                let mut cordoned = node.clone();
                cordoned.spec.unschedulable = true;
                self.actions.push(Action::Update(cordoned.into()));
                self.actions
                    .extend(work.iter().map(|pod| Action::Delete(pod.metadata.key(Kind::Pod))));
                let is_done = work.is_empty()
                    || node.status.is_lost
                    || self.has_waited(machine.since, DRAIN_SECONDS);
                if is_done { Phase::Stopping } else { Phase::Draining }
            }
            (_, Some(node)) if node.status.is_lost && !self.holds_data(machine) => Phase::Draining,
            _ => at_work,
        }
    }

    fn resize(&mut self, scheduler: &Scheduler) {
        let (spec, machines) = (self.group.spec.clone(), self.group.status.machines.clone());
        let size = machines.iter().filter(|machine| machine.is_wanted()).count();
        let is_free = |number: &u32| {
            let node = self.store.find("", &self.group.node_name(*number));
            machines.iter().all(|machine| machine.number != *number)
                && node.is_none_or(|node| self.group.has(node))
        };
        let free: Vec<_> = (1..=spec.max).filter(is_free).collect();
        let (least, most) = (
            spec.replicas.unwrap_or(spec.min) as usize,
            spec.replicas.unwrap_or(spec.max) as usize,
        );
        let demand = if spec.replicas.is_none() { self.demand(&free, scheduler) } else { 0 };

        // An idle machine beside pods that ought to fit shows that more would not help. It stays, or it would come back.
        let has_idle = machines.iter().any(|machine| machine.phase == Phase::Idle);
        let growth = least
            .saturating_sub(size)
            .max(if has_idle { 0 } else { demand })
            .min(most.saturating_sub(size));
        if growth > 0 && self.has_waited(self.group.status.failed_at, REST_SECONDS) {
            for &number in free.iter().take(growth) {
                self.group.status.machines.push(Machine {
                    number,
                    phase: Phase::Starting,
                    since: Some(self.now),
                });
                self.tell(NewEvent::normal(
                    "controller",
                    "Starting",
                    format!("Starting {}", self.group.node_name(number)),
                ));
            }
        }

        let mut order: Vec<_> = machines
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_wanted() && it.phase != Phase::Starting)
            .collect();
        order.sort_by_key(|(_, machine)| (machine.phase, std::cmp::Reverse(machine.number)));
        let mut size = size;
        for (index, machine) in order {
            let is_spare = size > least
                && demand == 0
                && machine.phase == Phase::Idle
                && self.has_waited(machine.since, self.group.idle_seconds());
            if (size > most || is_spare) && !self.holds_data(machine) {
                size -= 1;
                self.group.status.machines[index].enter(Phase::Draining, self.now);
                self.tell(NewEvent::normal(
                    "controller",
                    "Stopping",
                    format!("Draining {}", self.group.node_name(machine.number)),
                ));
            }
        }
        self.group.status.is_held_by_data =
            size > most && machines.iter().all(|it| it.phase != Phase::Starting);
    }

    /// How many more machines the pending pods would fill, after those of any group that are on their way.
    fn demand(&self, free: &[u32], scheduler: &Scheduler) -> usize {
        let others = self
            .store
            .all::<NodeGroup>()
            .filter(|other| other.metadata.name != self.group.metadata.name);
        let coming = others.chain([&self.group]).flat_map(|group| {
            let machines =
                group.status.machines.iter().filter(|machine| machine.phase < Phase::Idle);
            machines.map(|machine| phantom(group, machine.number, self.now))
        });
        let spares = free.iter().map(|&number| phantom(&self.group, number, self.now));
        scheduler.nodes_needed(self.store, coming, spares)
    }
}
