//! Node groups: decides which machines should run. The server's provisioner then starts and stops
//! them.

pub mod tasks;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::node::READY;
use drupe_model::kinds::node_group::{Machine, Phase};
use drupe_model::meta::Metadata;
use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::quantity::{CPU, MEMORY, PODS, Quantity};
use drupe_model::{Change, Kind, Node, NodeGroup, PersistentVolume, Pod, Time, Token, Typed};

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue, count};
use crate::scheduler::{Scheduler, needs_a_machine};
use crate::store::{NewEvent, Store, Term};

/// After a machine has failed to start, the group waits this long before it starts another.
const BACKOFF_SECONDS: u32 = 300;
/// A machine is stopped after this long, even if its pods have not ended.
const DRAIN_SECONDS: u32 = 600;

/// One run of the controller, with the group as it will be stored.
struct Run<'a> {
    store: &'a Store,
    group: NodeGroup,
    now: Time,
    actions: Vec<Action>,
}

impl Admission for NodeGroup {
    fn admit(&mut self, _: Option<&Self>, _: &mut Request) -> Result<(), Failure> {
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        if self.status.machines.is_empty() {
            return Ok(());
        }
        let why = "it has machines, which would never be stopped; set its min and max to 0 first";
        Err(Failure::forbidden(&self.metadata.key(Self::KIND), why))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Controller for NodeGroup {
    type State = ();
    const WATCHES: &[Watch] = &[
        // One group's new machines may fit the pods that another group would start a machine for.
        Watch::of(Kind::NodeGroup, |_, store, queue| queue.add_all(store, Kind::NodeGroup)),
        Watch::dependents::<Self>(Kind::Token),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::Node, watch_nodes),
        Watch::of(Kind::PersistentVolume, watch_volumes),
    ];
    const RUNS: Runs = Runs::AfterScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let (group, store, scheduler, now) =
            (self, context.store, &*context.scheduler, context.now.wall);
        let mut run = Run { store, group: group.clone(), now, actions: Vec::new() };
        for (index, machine) in group.status.machines.iter().enumerate() {
            let phase = run.next_phase(machine);
            run.group.status.machines[index].enter(phase, now);
        }
        run.resize(scheduler);

        let Run { mut group, mut actions, .. } = run;
        let awaited = |token: &Token| {
            token.metadata.labels.get(HOSTNAME_LABEL).is_some_and(|node| group.is_starting(node))
        };
        let unneeded =
            store.controlled::<Token>(&group.metadata).into_iter().filter(|token| !awaited(token));
        actions.extend(
            unneeded
                .map(|token| Action::Remove(token.metadata.key(Kind::Token)))
                .collect::<Vec<_>>(),
        );
        group.status.replicas = count(group.status.machines.len());
        actions.push(Action::Update(group.into()));
        actions
    }
}

fn watch_pods(change: &Change, store: &Store, queue: &mut WorkQueue) {
    for pod in change.each::<Pod>().filter(|_| store.count(Kind::NodeGroup) > 0) {
        match pod.node() {
            Some(node) => enqueue_group_of(node, store, queue),
            None => queue.add_all(store, Kind::NodeGroup),
        }
    }
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    enqueue_group_of(&change.object().metadata().name, store, queue);
}

fn watch_volumes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    change
        .each()
        .filter_map(PersistentVolume::node)
        .for_each(|node| enqueue_group_of(node, store, queue));
}

/// A machine's node is named `GROUP-NUMBER`.
fn enqueue_group_of(node: &str, store: &Store, queue: &mut WorkQueue) {
    if let Some(group) =
        node.rsplit_once('-').and_then(|(name, _)| store.find::<NodeGroup>("", name))
    {
        queue.add(group.metadata.key(Kind::NodeGroup));
    }
}

/// Returns the node that the machine is expected to become.
fn expected_node(group: &NodeGroup, number: u32, now: Time) -> Node {
    let mut node = Node {
        metadata: Metadata { name: group.node_name(number).into(), ..Metadata::default() },
        ..Node::default()
    };
    node.status.attributes.detected = group.status.sample_labels.clone().into();
    node.status.allocatable = group.status.sample_allocatable.clone().into();
    // The capacity of a group's first machine is unknown, so assume that any pod fits.
    if node.status.allocatable.is_empty() {
        node.status.allocatable = [CPU, MEMORY, PODS]
            .map(|name| (name.into(), Quantity::from_bytes(1 << 40)))
            .into_iter()
            .collect();
    }
    node.status.conditions.set(READY, true, "", "", now);
    group.apply_to(&mut node, now);
    node
}

impl<'a> Run<'a> {
    fn node(&self, machine: &Machine) -> Option<&'a Node> {
        self.store
            .find("", &self.group.node_name(machine.number))
            .filter(|node| self.group.has(node))
    }

    /// Returns whether `seconds` have passed. If not, schedules another run for when they have.
    fn has_waited(&mut self, since: Option<Time>, seconds: u32) -> bool {
        let waiting = since.filter(|since| !since.is_older_than(seconds, self.now));
        self.actions.extend(waiting.map(|since| Action::WakeAt(since.plus(seconds))));
        waiting.is_none()
    }

    fn record(&mut self, event: NewEvent) {
        self.actions.push(Action::Record(self.group.metadata.key(Kind::NodeGroup), event));
    }

    /// Whether stopping the machine could destroy data that no other machine has.
    fn holds_data(&self, machine: &Machine) -> bool {
        let name = self.group.node_name(machine.number);
        self.store.pods_on(&name).any(|pod| needs_a_machine(pod) && pod.spec.has_local_state())
            // The data of a deleted claim counts too, until its volume is deleted.
            || self.store.find_all::<PersistentVolume>(&Term::Node(name.into())).next().is_some()
    }

    fn next_phase(&mut self, machine: &Machine) -> Phase {
        let (name, node) = (self.group.node_name(machine.number), self.node(machine));
        let work: Vec<_> = self.store.pods_on(&name).filter(|pod| needs_a_machine(pod)).collect();
        let running_phase = if work.is_empty() { Phase::Idle } else { Phase::Busy };
        match (machine.phase, node) {
            (Phase::Starting | Phase::Booting, _) => {
                if let Some(mut node) = node.cloned() {
                    self.group.apply_to(&mut node, self.now);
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
                        return running_phase;
                    }
                }
                if machine.phase == Phase::Starting
                    || !self.has_waited(machine.since, self.group.boot_seconds())
                {
                    return machine.phase;
                }
                self.group.status.failed_at = Some(self.now);
                self.record(NewEvent::warning(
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
            _ => running_phase,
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

        // If a machine is idle while pods that should fit on it stay pending, more machines would
        // not help. The idle machine is kept, because the same pods would only start it again.
        let has_idle = machines.iter().any(|machine| machine.phase == Phase::Idle);
        let growth = least
            .saturating_sub(size)
            .max(if has_idle { 0 } else { demand })
            .min(most.saturating_sub(size));
        if growth > 0 && self.has_waited(self.group.status.failed_at, BACKOFF_SECONDS) {
            for &number in free.iter().take(growth) {
                self.group.status.machines.push(Machine {
                    number,
                    phase: Phase::Starting,
                    since: Some(self.now),
                });
                self.record(NewEvent::normal(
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
                self.record(NewEvent::normal(
                    "controller",
                    "Stopping",
                    format!("Draining {}", self.group.node_name(machine.number)),
                ));
            }
        }
        self.group.status.is_held_by_data =
            size > most && machines.iter().all(|it| it.phase != Phase::Starting);
    }

    /// Returns how many more machines the pending pods need, besides those that any group is
    /// already starting.
    fn demand(&self, free: &[u32], scheduler: &Scheduler) -> usize {
        let others = self
            .store
            .all::<NodeGroup>()
            .filter(|other| other.metadata.name != self.group.metadata.name);
        let coming = others.chain([&self.group]).flat_map(|group| {
            let machines =
                group.status.machines.iter().filter(|machine| machine.phase < Phase::Idle);
            machines.map(|machine| expected_node(group, machine.number, self.now))
        });
        let spares = free.iter().map(|&number| expected_node(&self.group, number, self.now));
        scheduler.nodes_needed(self.store, coming, spares)
    }
}
