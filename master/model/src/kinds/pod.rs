//! Pod: containers that run together on one node.

use crate::kinds::node::Node;
use crate::pod_spec::container::Container;
use crate::pod_spec::network::NetworkOwner;
use drupe_macros::schema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::net::Ipv4Addr;

use crate::board_schedule::{BoardRun, BoardSchedule};
use crate::kind::Kind;
use crate::meta::{Conditions, Metadata};
use crate::pod_spec::validate::validate_pod;
use crate::pod_spec::{PodSpec, PodTemplate};
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged, variant_name,
};
use crate::rollout::{Pin, PodRollout, revision, template_hash};
use crate::schema::string_enums;
use crate::shared::Shared;
use crate::time::Time;

/// The condition that is true once the pod is bound to a node.
pub const SCHEDULED: &str = "PodScheduled";
/// The reason on the [`SCHEDULED`] condition when the pod set `nodeName` itself.
pub const NODE_NAMED: &str = "NodeNamed";
pub const READY: &str = "Ready";
/// The condition of a pod whose update or deletion waits for its lock or its window.
pub const UPDATE_HELD: &str = "UpdateHeld";
/// The reason on the [`READY`] condition when the pod's board has disconnected.
pub const DISCONNECTED: &str = "NodeNotReady";

/// The label on the pods of a Job or a CronJob that runs on each board.
pub const EACH_BOARD_LABEL: &str = "batch.drupe.io/each-board";

/// The exit code of a process that got SIGKILL.
const KILLED: i32 = 137;

/// Containers that run together on one node.
#[schema(kind, keep_empty)]
pub struct Pod {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: PodSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: PodStatus,
}

/// The state of a pod, as its board last reported it.
#[schema]
pub struct PodStatus {
    /// The pod's lifecycle phase.
    pub phase: Option<Phase>,
    /// The `PodScheduled` and `Ready` conditions.
    pub conditions: Conditions,
    /// The board's address.
    #[serde(rename = "hostIP")]
    pub host_ip: SmolStr,
    /// The pod's address on its board.
    #[serde(rename = "podIP")]
    pub pod_ip: SmolStr,
    /// When the pod was bound to its node.
    pub start_time: Option<Time>,
    /// The state of each init container.
    pub init_container_statuses: Vec<ContainerStatus>,
    /// The state of each container.
    pub container_statuses: Vec<ContainerStatus>,
    /// The state of each ephemeral container.
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
    /// Why the whole pod was stopped: `Evicted` or `DeadlineExceeded`.
    pub reason: String,
    /// A human-readable description of that cause.
    pub message: String,
    /// The pod's rollout state.
    pub rollout: PodRollout,
    /// For a Compose stack, the volumes that its images declare, by their names on the board.
    pub image_volumes: Vec<String>,
    /// The addresses that the master has given the pod, on the network between boards.
    pub addresses: Vec<PodAddress>,
    /// Whether the pod's Job has counted it as ended.
    pub counted: bool,
    /// The node on which other pods are being preempted for this one.
    pub nominated_node_name: String,
    /// When the board runs the pod, if it belongs to a CronJob for each board.
    pub schedule: Option<Box<BoardSchedule>>,
    /// The latest of those runs, the oldest first.
    pub runs: Vec<BoardRun>,
}

/// One of a pod's addresses.
#[schema]
pub struct PodAddress {
    /// In a Compose stack, the container that has the address. The containers of any other pod share one.
    pub container: String,
    /// The address.
    pub ip: Option<Ipv4Addr>,
}

/// The state of one container.
#[schema(keep_empty)]
pub struct ContainerStatus {
    /// The container's name.
    pub name: SmolStr,
    /// The image name from the spec.
    pub image: SmolStr,
    /// The digest of the running image.
    #[serde(rename = "imageID")]
    pub image_id: SmolStr,
    /// The container runtime's id for the current run.
    #[serde(rename = "containerID")]
    pub container_id: SmolStr,
    /// Whether the container can take traffic.
    pub ready: bool,
    /// How many times the container has restarted.
    pub restart_count: u32,
    /// The container's current state.
    pub state: ContainerState,
    /// How the previous run ended.
    pub last_state: ContainerState,
    /// For a Compose service, the ports that the board has picked for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub picked_ports: Vec<crate::pod_spec::container::ContainerPort>,
}

/// What a container is doing. At most one field is set.
#[schema]
pub struct ContainerState {
    /// Set before the container starts, and between restarts.
    pub waiting: Option<Waiting>,
    /// Set while the container is running.
    pub running: Option<Running>,
    /// Set once the container has exited.
    pub terminated: Option<Terminated>,
}

/// Why a container is not running.
#[schema]
pub struct Waiting {
    /// A one-word code for the cause, such as `ImagePullBackOff`.
    pub reason: String,
    /// A human-readable description of the cause.
    pub message: String,
}

/// A running container.
#[schema]
pub struct Running {
    /// When it started, by the board's clock.
    pub started_at: Option<Time>,
}

/// How a container ended.
#[schema]
pub struct Terminated {
    /// The process's exit code.
    pub exit_code: Option<i32>,
    /// `Completed`, `Error`, `OOMKilled` or `StartError`.
    pub reason: String,
    /// Details of the cause.
    pub message: String,
    /// When it started, by the board's clock.
    pub started_at: Option<Time>,
    /// When it ended, by the board's clock.
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The master has restarted, and the pod's board has not reported since.
    Unknown,
}

string_enums!(Phase);

impl Resource for Pod {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Part(Self::without_observations);
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.metadata, &it.spec),
        template_mut: |it| (&mut it.metadata, &mut it.spec),
        selector: |_| None,
        availability: |_| None,
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Ready", |it, _| it.ready_containers()),
        Column::new("Status", |it, _| pod_status(it)),
        Column::new("Restarts", |it, _| it.restarts().to_string()),
        Column::AGE,
        Column::wide("IP", |it, _| it.status.pod_ip.to_string()),
        Column::wide("Node", |it, _| it.node().unwrap_or_default().into()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("spec.nodeName", |it| it.spec.node_name.to_string()),
        ("status.phase", |it| variant_name(it.status.phase)),
        ("status.isSettled", |it| it.is_settled().to_string()),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {
        // A restart changes only the revision, but must still increment the generation.
        (&self.spec, self.revision())
    }

    fn set_defaults(&mut self) {
        self.spec.set_defaults();
        self.spec.set_pod_defaults();
        self.status.phase.get_or_insert(Phase::Pending);
    }

    fn validate(&self, findings: &mut Findings) {
        validate_pod("", &self.metadata, &self.spec, findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        // The master set these when it created the pod, so its manifest need not have them.
        if self.spec.priority.is_unset() {
            self.spec.priority = old.spec.priority.clone();
            self.spec.preemption_policy = old.spec.preemption_policy.clone();
        }
        if self.spec.priority_class_name.is_empty() {
            self.spec.priority_class_name.clone_from(&old.spec.priority_class_name);
        }
        let mut allowed =
            PodSpec { tolerations: self.spec.tolerations.clone(), ..old.spec.clone() };
        for (container, changed) in allowed.all_containers_mut().zip(self.spec.all_containers()) {
            container.image.clone_from(&changed.image);
            container.image_pull_policy = changed.image_pull_policy;
        }
        let keeps_tolerations =
            old.spec.tolerations.iter().all(|it| self.spec.tolerations.contains(it));
        if self.spec.ephemeral_containers.starts_with(&old.spec.ephemeral_containers) {
            allowed.ephemeral_containers.clone_from(&self.spec.ephemeral_containers);
        }
        let deadlines = [self.spec.active_deadline_seconds, old.spec.active_deadline_seconds];
        allowed.active_deadline_seconds = deadlines.into_iter().flatten().min();
        let cause =
            "can change only in its images, by gaining tolerations, and by an earlier deadline";
        require_unchanged(allowed == self.spec && keeps_tolerations, "spec", cause)
    }
}

impl Pod {
    /// Creates a pod from the template of the workload with this kind and metadata.
    pub fn from_template(template: &PodTemplate, kind: Kind, owner: &Metadata) -> Self {
        let metadata = Metadata {
            generate_name: format!("{}-", owner.name).into(),
            namespace: owner.namespace.clone(),
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            owner_references: vec![owner.as_controller(kind)].into(),
            ..Metadata::default()
        };
        Self { metadata, spec: template.spec.clone(), ..Self::default() }
    }

    /// Returns the node that the pod is bound to. A pod that sets `nodeName` is not bound until it
    /// fits on that node.
    pub fn node(&self) -> Option<&str> {
        self.status.conditions.is_true(SCHEDULED).then_some(&self.spec.node_name)
    }

    /// Returns the claims used by the pod's own revision and by its fallback revision.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        let fallback =
            self.status.rollout.trial.iter().flat_map(|trial| trial.fallback.spec.claims());
        self.spec.claims().chain(fallback)
    }

    /// Returns the address at which other boards reach the container. On the host network, that is
    /// the gateway address of the pod's node.
    pub fn address(&self, container: &Container, node: &Node) -> Option<Ipv4Addr> {
        match self.running_spec().network_owner(container)? {
            NetworkOwner::Host => Some(node.subnet()?.gateway()),
            NetworkOwner::Named(name) => {
                self.status.addresses.iter().find(|it| it.container == name)?.ip
            }
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Succeeded | Phase::Failed))
    }

    /// Returns the pod as failed for a reason other than the exit of its containers.
    pub fn failed(&self, reason: &str, message: &str, now: Time) -> Self {
        let mut pod = self.clone();
        let status = &mut pod.status;
        (status.phase, status.reason, status.message) =
            (Some(Phase::Failed), reason.into(), message.into());
        status.conditions.set(READY, false, "PodFailed", "", now);
        for container in
            status.init_container_statuses.iter_mut().chain(&mut status.container_statuses)
        {
            container.ready = false;
            if let Some(Running { started_at }) = container.state.running.take() {
                let (reason, finished_at) = ("ContainerStatusUnknown".into(), Some(now));
                let ended = Terminated {
                    exit_code: Some(KILLED),
                    reason,
                    started_at,
                    finished_at,
                    ..Terminated::default()
                };
                container.state.terminated = Some(ended);
            }
        }
        pod
    }

    /// Whether the pod counts as one of its workload's replicas.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.metadata.is_deleted()
    }

    pub fn ready_since(&self) -> Option<Time> {
        let conditions = &self.status.conditions;
        conditions.get(READY).filter(|_| conditions.is_true(READY))?.last_transition_time
    }

    pub fn restarts(&self) -> u32 {
        self.status.container_statuses.iter().fold(0, |sum, c| sum.saturating_add(c.restart_count))
    }

    /// Returns the pod's revision, which is empty for a bare pod.
    pub fn revision(&self) -> &str {
        revision(&self.metadata)
    }

    /// Whether the pod is ready and runs its own revision, not the fallback.
    pub fn works(&self) -> bool {
        self.ready_since().is_some() && self.runs_own_revision()
    }

    /// Whether the pod works, and there is nothing else to say about it. Summaries of a large fleet
    /// read only the other pods.
    pub fn is_settled(&self) -> bool {
        self.works()
            && self.node().is_some()
            && self.status.phase == Some(Phase::Running)
            && !self.metadata.is_deleted()
            && !self.is_held()
            && !self.is_idle()
            && !self.has_fault()
    }

    /// Whether the board has reported that something keeps a version of the pod from running.
    pub fn has_fault(&self) -> bool {
        let rollout = &self.status.rollout;
        rollout.fell_back
            || !rollout.failure.is_empty()
            || !rollout.missing_references.is_empty()
            || self.failing_container().is_some()
    }

    /// Returns the waiting state of the pod's first failing container.
    pub fn failing_container(&self) -> Option<&Waiting> {
        let containers =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        let mut waiting = containers.filter_map(|container| container.state.waiting.as_ref());
        waiting.find(|it| it.reason.contains("Err") || it.reason.ends_with("BackOff"))
    }

    pub fn runs_own_revision(&self) -> bool {
        let rollout = &self.status.rollout;
        self.metadata.controller().is_none()
            || (rollout.revision == self.revision() && !rollout.fell_back)
    }

    /// Whether the board has not reported on the pod since it disconnected, or since the master
    /// started.
    pub fn is_unknown(&self) -> bool {
        self.status.phase == Some(Phase::Unknown) || self.is_disconnected()
    }

    /// The spec that the board runs: the pod's own, or the fallback's.
    pub fn running_spec(&self) -> &PodSpec {
        let rollout = &self.status.rollout;
        let trial = rollout.trial.as_ref().filter(|trial| {
            rollout.fell_back || rollout.revision == revision(&trial.fallback.metadata)
        });
        trial.map_or(&self.spec, |trial| &trial.fallback.spec)
    }

    /// Whether the pod's board was connected, and no longer is.
    pub fn is_disconnected(&self) -> bool {
        self.status.conditions.get(READY).is_some_and(|condition| condition.reason == DISCONNECTED)
    }

    /// Whether the pod's workload has one on each board, so that the pod never moves.
    pub fn is_per_board(&self) -> bool {
        let is_in = |kind| self.metadata.is_controlled_by(kind);
        is_in(Kind::DaemonSet)
            || is_in(Kind::CronJob)
            || is_in(Kind::Job) && self.metadata.labels.contains_key(EACH_BOARD_LABEL)
    }

    /// Whether the pod is on trial with the template that it had before, and other values.
    pub fn tries_only_values(&self) -> bool {
        let fallback =
            self.status.rollout.trial.as_ref().map(|trial| revision(&trial.fallback.metadata));
        fallback.is_some_and(|it| template_hash(it) == template_hash(self.revision()))
    }

    pub fn is_held(&self) -> bool {
        self.status.conditions.is_true(UPDATE_HELD)
    }

    /// Whether the pod only waits for its next scheduled run.
    pub fn is_idle(&self) -> bool {
        self.status.schedule.is_some()
            && self.status.runs.last().is_none_or(|run| run.end_time.is_some())
    }

    /// Returns the node that the pod is bound to or, if it is unbound, the node that its workload
    /// created it for.
    pub fn target_node(&self) -> Option<&str> {
        self.node().or_else(|| {
            let terms = self.spec.affinity.node_affinity.required_terms();
            let named = terms.first().and_then(|term| term.match_fields.first()?.values.first());
            self.is_per_board().then(|| named.map_or("", String::as_str))
        })
    }

    /// Returns a copy of the pod with its images pinned to `pins`.
    pub fn with_pins(&self, pins: &Shared<Vec<Pin>>) -> Self {
        let mut pod = self.clone();
        pod.status.rollout.pins = pins.clone();
        pod.status
            .rollout
            .unpinned
            .retain(|own| pins.iter().all(|pin| pin.container != own.container));
        pod.status.rollout.unpinned.shrink_to_fit();
        pod
    }

    /// Returns when the pod will become available, if it is ready but not yet available.
    pub fn available_at(&self, min_ready_seconds: u32, now: Time) -> Option<Time> {
        let since =
            self.ready_since().filter(|since| !since.is_older_than(min_ready_seconds, now))?;
        Some(since.plus(min_ready_seconds))
    }

    /// Whether the pod has been ready for this many seconds.
    pub fn is_available(&self, min_ready_seconds: u32, now: Time) -> bool {
        self.ready_since().is_some_and(|since| since.is_older_than(min_ready_seconds, now))
    }

    /// Formats the ready count, as in `1/2`. Init containers count only if they are sidecars.
    fn ready_containers(&self) -> String {
        let sidecars = self.spec.init_containers.iter().filter(|container| container.is_sidecar());
        let long_running = Vec::from_iter(sidecars.chain(&self.spec.containers));
        let statuses =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        let ready = statuses
            .filter(|status| status.ready && long_running.iter().any(|it| it.name == status.name));
        format!("{}/{}", ready.count(), long_running.len())
    }

    /// Returns a copy for storage, without the status that the board will report again. A finished
    /// pod is kept whole, because its board never reports it again.
    fn without_observations(&self) -> Self {
        if self.is_finished() {
            return self.clone();
        }
        let PodStatus { conditions, rollout, .. } = &self.status;
        let binding = conditions.get(SCHEDULED).filter(|_| self.node().is_some());
        // Store the disconnection of a deleted pod, so that a restarted master does not wait for
        // its board again.
        let disconnected =
            conditions.get(READY).filter(|_| self.metadata.is_deleted() && self.is_disconnected());
        let status = PodStatus {
            phase: Some(if binding.is_some() { Phase::Unknown } else { Phase::Pending }),
            conditions: Conditions(
                binding
                    .into_iter()
                    .chain(disconnected)
                    .chain(conditions.get(UPDATE_HELD))
                    .cloned()
                    .collect(),
            ),
            rollout: PodRollout {
                trial: rollout.trial.clone(),
                next: rollout.next.clone(),
                pins: rollout.pins.clone(),
                // Store the rollback, or a restarted master would resume the halted rollout.
                fell_back: rollout.fell_back,
                ..PodRollout::default()
            },
            addresses: self.status.addresses.clone(),
            counted: self.status.counted,
            schedule: self.status.schedule.clone(),
            ..PodStatus::default()
        };
        Self { metadata: self.metadata.clone(), spec: self.spec.clone(), status }
    }
}

/// The pod's state in a word, as `get`, `describe` and `drupe status` show it.
pub fn pod_status(pod: &Pod) -> String {
    let status = &pod.status;
    let reason = |container: &ContainerStatus| {
        let state = &container.state;
        state
            .waiting
            .as_ref()
            .map(|w| w.reason.clone())
            .or(state.terminated.as_ref().map(|t| t.reason.clone()))
    };
    let is_running =
        status.container_statuses.iter().any(|container| container.state.running.is_some());
    // Ignore Compose services that have completed, since they do not reflect the state of the
    // stack.
    let mut relevant =
        status.container_statuses.iter().filter(|container| !(container.ready && is_running));
    let init = status.init_container_statuses.iter().position(|container| !container.ready);
    match (
        init.filter(|_| !is_running && status.phase != Some(Phase::Succeeded)),
        relevant.find_map(reason),
    ) {
        _ if pod.metadata.is_deleted() => "Terminating".into(),
        _ if !status.reason.is_empty() => status.reason.clone(),
        _ if pod.is_disconnected() => "NodeNotReady".into(),
        _ if pod.is_idle() && status.phase == Some(Phase::Running) => "Idle".into(),
        _ if status.rollout.fell_back => "RolledBack".into(),
        (Some(done), _) => match reason(&status.init_container_statuses[done]) {
            Some(reason) if !["ContainerCreating", "PodInitializing"].contains(&&*reason) => {
                format!("Init:{reason}")
            }
            _ => format!("Init:{done}/{}", status.init_container_statuses.len()),
        },
        (None, reason) => {
            reason.or(status.phase.map(|phase| format!("{phase:?}"))).unwrap_or_default()
        }
    }
}

/// Returns the scheduler's explanation of why the pod is on its node, or why it is pending.
pub fn placement(pod: &Pod) -> &str {
    pod.status.conditions.get(SCHEDULED).map_or("", |condition| &condition.message)
}
