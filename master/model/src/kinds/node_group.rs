//! NodeGroup: identical machines that the master starts and stops through a provisioner.

use drupe_macros::schema;
use drupe_wire::{Labels, names};
use serde::{Deserialize, Serialize};

use crate::kinds::node::Node;
use crate::meta::Metadata;
use crate::node_labels::{GROUP_LABEL, validate_operator_labels};
use crate::problem::{Findings, Problem, join};
use crate::quantity::Quantities;
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::taint::{Taint, validate_taints};
use crate::time::Time;
use crate::validate::{is_too_long, labels};

pub const MAX_MACHINES: u32 = 1000;
const MAX_PARAMETER_BYTES: usize = 4096;

/// Identical machines that the master starts and stops through a provisioner.
#[schema(kind, keep_empty)]
pub struct NodeGroup {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: NodeGroupSpec,
    /// The observed state. Only the master writes it.
    pub status: NodeGroupStatus,
}

/// How many machines a node group has, and how they are started.
#[schema]
pub struct NodeGroupSpec {
    /// Labels for each machine's node.
    pub node_labels: Labels,
    /// Taints for each machine's node.
    pub taints: Vec<Taint>,
    /// The minimum number of machines.
    pub min: u32,
    /// The maximum number of machines.
    pub max: u32,
    /// A fixed number of machines. If unset, the group scales to fit the pending pods.
    pub replicas: Option<u32>,
    /// The program that starts and stops a machine. It is in the master's `--provisioner-dir`.
    pub provisioner: String,
    /// Values that are passed to the provisioner.
    pub parameters: Labels,
    /// How long a machine may be idle before it is stopped. The default is 600.
    pub idle_seconds: Option<u32>,
    /// How long a machine has to become Ready. The default is 900.
    pub boot_seconds: Option<u32>,
}

/// The machines of a node group.
#[schema]
pub struct NodeGroupStatus {
    /// The number of machines.
    pub replicas: u32,
    /// The state of each machine.
    pub machines: Vec<Machine>,
    /// The labels of the last machine that joined, used to predict those of the next one.
    pub sample_labels: Labels,
    /// The allocatable resources of the last machine that joined.
    pub sample_allocatable: Quantities,
    /// When a machine last failed to start.
    pub failed_at: Option<Time>,
    /// Whether the group cannot scale down, because pods use data or devices on its machines.
    pub is_held_by_data: bool,
}

/// One machine of a node group.
#[schema]
pub struct Machine {
    /// The machine's number, from 1 to the group's `max`.
    pub number: u32,
    /// The machine's lifecycle phase.
    pub phase: Phase,
    /// When the phase began.
    pub since: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// Waiting for the provisioner to start the machine.
    #[default]
    Starting,
    Booting,
    Idle,
    Busy,
    Draining,
    /// Waiting for the provisioner to stop the machine.
    Stopping,
}

string_enums!(Phase);

impl Resource for NodeGroup {
    const API: Api = Api { is_scalable: true, ..Api::cluster(Access::ClusterAdmins) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Machines", |it, _| it.status.machines.len().to_string()),
        Column::new("Up", |it, _| {
            it.status.machines.iter().filter(|it| it.is_up()).count().to_string()
        }),
        Column::new("Min", |it, _| it.spec.min.to_string()),
        Column::new("Max", |it, _| it.spec.max.to_string()),
        Column::new("Scaling", |it, _| it.scaling()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        if self.node_name(MAX_MACHINES).len() > 63 {
            findings.refuse(
                Problem::new("metadata.name", "is too long to be a prefix of its nodes' names")
                    .hint("use 58 characters at most"),
            );
        }
        labels("spec.nodeLabels", &spec.node_labels, findings);
        validate_operator_labels("spec.nodeLabels", &spec.node_labels, findings);
        validate_taints(&spec.taints, findings);
        if !(spec.min..=MAX_MACHINES).contains(&spec.max) {
            findings.refuse(Problem::new(
                "spec.max",
                format!("must be from spec.min to {MAX_MACHINES}"),
            ));
        }
        if spec.replicas.is_some_and(|count| !(spec.min..=spec.max).contains(&count)) {
            let problem =
                Problem::new("spec.replicas", format!("must be from {} to {}", spec.min, spec.max));
            findings.refuse(problem.hint("change spec.min or spec.max too"));
        }
        if names::dns_name(&spec.provisioner).is_err() {
            let problem = Problem::new(
                "spec.provisioner",
                "must be a file's name, in lower case and with no folder",
            );
            findings.refuse(problem.hint("put the program in the master's --provisioner-dir"));
        }
        if spec.boot_seconds == Some(0) {
            findings.refuse(Problem::new("spec.bootSeconds", "must be 1 or more"));
        }
        is_too_long("spec.parameters", spec.parameters.len(), findings);
        for (name, value) in &spec.parameters {
            let is_name =
                |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
            if !(1..=64).contains(&name.len()) || !name.bytes().all(is_name) {
                findings.refuse(Problem::new(
                    join("spec.parameters", name),
                    "must be named with up to 64 of a to z, digits and _",
                ));
            } else if value.len() > MAX_PARAMETER_BYTES || value.contains('\0') {
                findings.refuse(Problem::new(
                    join("spec.parameters", name),
                    format!("must be text of at most {MAX_PARAMETER_BYTES} bytes"),
                ));
            }
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let has_machines = old.status.machines.iter().any(|it| it.phase != Phase::Stopping);
        let is_allowed = !has_machines || self.spec.provisioner == old.spec.provisioner;
        require_unchanged(
            is_allowed,
            "spec.provisioner",
            "cannot change while the group has machines",
        )
    }
}

impl Machine {
    pub fn enter(&mut self, phase: Phase, now: Time) {
        if self.phase != phase {
            (self.phase, self.since) = (phase, Some(now));
        }
    }

    fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Busy)
    }

    /// Whether the machine counts toward the group's size.
    pub fn is_wanted(&self) -> bool {
        self.phase < Phase::Draining
    }
}

impl NodeGroup {
    pub fn node_name(&self, number: u32) -> String {
        format!("{}-{number}", self.metadata.name)
    }

    /// Whether the group is starting the machine that will join as this node.
    pub fn is_starting(&self, node: &str) -> bool {
        self.status
            .machines
            .iter()
            .any(|it| it.phase < Phase::Idle && self.node_name(it.number) == node)
    }

    pub fn has(&self, node: &Node) -> bool {
        node.metadata.labels.get(GROUP_LABEL).is_some_and(|name| *name == self.metadata.name)
    }

    pub fn idle_seconds(&self) -> u32 {
        self.spec.idle_seconds.unwrap_or(600)
    }

    pub fn boot_seconds(&self) -> u32 {
        self.spec.boot_seconds.unwrap_or(900)
    }

    fn scaling(&self) -> String {
        match self.spec.replicas {
            _ if self.status.is_held_by_data => "HeldByData".into(),
            Some(count) => format!("Fixed:{count}"),
            None => "ByDemand".into(),
        }
    }

    /// Gives the node the group's labels and taints.
    pub fn apply_to(&self, node: &mut Node, now: Time) {
        let before = node.clone();
        let own = (GROUP_LABEL.into(), self.metadata.name.to_string());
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
