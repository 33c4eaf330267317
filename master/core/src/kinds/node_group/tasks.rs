//! Lists the machines that the provisioner must start or stop, and records the results.

use std::sync::Arc;

use drupe_model::kinds::node_group::Phase;
use drupe_model::{Key, Kind, Node, NodeGroup, Time};

use crate::admission;
use crate::store::{NewEvent, Store};

/// A machine whose phase is `Starting` or `Stopping`.
#[derive(Clone)]
pub struct Task {
    pub group: Arc<NodeGroup>,
    pub number: u32,
    phase: Phase,
}

impl Task {
    pub fn node_name(&self) -> String {
        self.group.node_name(self.number)
    }

    pub fn is_start(&self) -> bool {
        self.phase == Phase::Starting
    }
}

pub fn tasks(store: &Store) -> Vec<Task> {
    let of = |group: &NodeGroup| {
        let due = group
            .status
            .machines
            .iter()
            .filter(|it| matches!(it.phase, Phase::Starting | Phase::Stopping));
        let shared = Arc::new(group.clone());
        Vec::from_iter(due.map(|it| Task {
            group: shared.clone(),
            number: it.number,
            phase: it.phase,
        }))
    };
    store.all().flat_map(of).collect()
}

/// Records the result of the provisioner's run.
pub fn finish(store: &mut Store, task: &Task, outcome: Result<(), String>, now: Time) {
    let (key, name) = (task.group.metadata.key(Kind::NodeGroup), task.node_name());
    let Some(mut group) = store.find::<NodeGroup>("", &key.name).cloned() else { return };
    let machines = &mut group.status.machines;
    let Some(index) =
        machines.iter().position(|it| (it.number, it.phase) == (task.number, task.phase))
    else {
        return;
    };
    match (&outcome, task.is_start()) {
        (Ok(()), true) => machines[index].enter(Phase::Booting, now),
        // The machine may be half started, so it must be stopped.
        (Err(_), true) => {
            machines[index].enter(Phase::Stopping, now);
            group.status.failed_at = Some(now);
        }
        (Ok(()), false) => {
            machines.remove(index);
            if store.find::<Node>("", &name).is_some_and(|node| group.has(node)) {
                admission::delete(store, &Key::new(Kind::Node, "", &name), None, now);
            }
        }
        (Err(_), false) => {}
    }
    store.put(group);
    if let Err(cause) = outcome {
        store.record(
            &key,
            NewEvent::warning("provisioner", "Failed", format!("{name}: {cause}")),
            now,
        );
    }
}
