//! Node groups: like machines that the master starts and stops, through a provisioner.

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::node::Taint;
use crate::quantity::Quantities;
use crate::{Labels, Node, NodeGroup, Time};

/// On a node, and on the token that it joins with. No board can claim it.
pub const GROUP_LABEL: &str = "drupe.io/group";
pub const MAX_MACHINES: u32 = 1000;

records! {
    pub struct NodeGroupSpec {
        /// These two are given to each machine when it joins.
        pub node_labels: Labels,
        pub taints: Vec<Taint>,
        pub min: u32,
        pub max: u32,
        /// Absent means by demand.
        pub replicas: Option<u32>,
        /// A program in the master's `--provisioner-dir`, and what it is told.
        pub provisioner: String,
        pub parameters: Labels,
        /// How long a machine has no work before it is stopped.
        pub idle_seconds: Option<u32>,
        /// How long it has to become Ready.
        pub boot_seconds: Option<u32>,
    }

    pub struct NodeGroupStatus {
        pub replicas: u32,
        pub machines: Vec<Machine>,
        /// What the last one to join had, and so what the next is taken to have.
        pub sample_labels: Labels,
        pub sample_allocatable: Quantities,
        /// When one last failed to start.
        pub failed_at: Option<Time>,
        /// It is larger than it should be, because its machines hold data or devices.
        pub is_held_by_data: bool,
    }

    pub struct Machine {
        /// From 1 to the group's `max`.
        pub number: u32,
        pub phase: Phase,
        pub since: Option<Time>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// The provisioner has yet to start it.
    #[default]
    Starting,
    Booting,
    Idle,
    Busy,
    Draining,
    /// The provisioner has yet to stop it.
    Stopping,
}

impl Machine {
    pub fn enter(&mut self, phase: Phase, now: Time) {
        if self.phase != phase {
            (self.phase, self.since) = (phase, Some(now));
        }
    }

    /// Whether it counts toward the group's size.
    pub fn is_wanted(&self) -> bool {
        self.phase < Phase::Draining
    }
}

impl NodeGroup {
    pub fn node_name(&self, number: u32) -> String {
        format!("{}-{number}", self.metadata.name)
    }

    pub fn has(&self, node: &Node) -> bool {
        node.metadata.labels.get(GROUP_LABEL) == Some(&self.metadata.name)
    }

    pub fn idle_seconds(&self) -> u32 {
        self.spec.idle_seconds.unwrap_or(600)
    }

    pub fn boot_seconds(&self) -> u32 {
        self.spec.boot_seconds.unwrap_or(900)
    }

    /// Gives the node what each of the group's has.
    pub fn stamp(&self, node: &mut Node, now: Time) {
        let before = node.clone();
        let own = (GROUP_LABEL.into(), self.metadata.name.clone());
        node.status
            .attributes
            .operator
            .extend(self.spec.node_labels.clone().into_iter().chain([own]));
        node.relabel();
        node.follow_roles(&before);
        for taint in &self.spec.taints {
            if node
                .spec
                .taints
                .iter()
                .all(|had| (&had.key, had.effect) != (&taint.key, taint.effect))
            {
                node.spec.taints.push(Taint { time_added: Some(now), ..taint.clone() });
            }
        }
    }
}
