//! Pod: containers that run together on one node.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use crate::kind::Kind;
use crate::meta::{Conditions, Metadata};
use crate::pod_spec::validate::validate_pod;
use crate::pod_spec::{PodSpec, PodTemplate};
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged, variant_name,
};
use crate::rollout::{Pin, PodRollout, revision};
use crate::schema::string_enums;
use crate::shared::Shared;
use crate::time::Time;

/// The condition that is true once the pod is bound to a node.
pub const SCHEDULED: &str = "PodScheduled";
/// The reason of [`SCHEDULED`] when the pod itself named its node.
pub const NODE_NAMED: &str = "NodeNamed";
pub const READY: &str = "Ready";
/// The reason of [`READY`] when the pod's board has disconnected.
pub const DISCONNECTED: &str = "NodeNotReady";

/// Containers that run together on one node.
#[schema(kind, keep_empty)]
pub struct Pod {
    /// The object's name and labels.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// What is wanted.
    #[field(proto = 2)]
    pub spec: PodSpec,
    /// What the master observes. Users cannot write it.
    #[field(proto = 3)]
    pub status: PodStatus,
}

/// The state of a pod, as its board last reported it.
#[schema]
pub struct PodStatus {
    /// Where the pod is in its life.
    pub phase: Option<Phase>,
    /// `PodScheduled` and `Ready`.
    pub conditions: Conditions,
    /// The board's address.
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    /// The pod's address on its board.
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    /// When the pod was bound to its node.
    pub start_time: Option<Time>,
    /// The state of each init container.
    pub init_container_statuses: Vec<ContainerStatus>,
    /// The state of each container.
    pub container_statuses: Vec<ContainerStatus>,
    /// The pod's part in a rollout.
    pub rollout: PodRollout,
    /// For a Compose stack: the names on the board of the volumes that its images declare.
    pub image_volumes: Vec<String>,
}

/// The state of one container.
#[schema(keep_empty)]
pub struct ContainerStatus {
    /// The container's name.
    pub name: String,
    /// The image's name, as the spec has it.
    pub image: String,
    /// The image that runs, by its digest.
    #[serde(rename = "imageID")]
    pub image_id: String,
    /// The container runtime's id for the current run.
    #[serde(rename = "containerID")]
    pub container_id: String,
    /// Whether the container can take traffic.
    pub ready: bool,
    /// How often the container has been started again.
    pub restart_count: u32,
    /// The current run.
    pub state: ContainerState,
    /// How the previous run ended.
    pub last_state: ContainerState,
}

/// What a container is doing. At most one field is set.
#[schema]
pub struct ContainerState {
    /// Set while it does not run yet, or between two runs.
    pub waiting: Option<Waiting>,
    /// Set while it runs.
    pub running: Option<Running>,
    /// Set once it has ended.
    pub terminated: Option<Terminated>,
}

/// Why a container does not run.
#[schema]
pub struct Waiting {
    /// The cause in one word, such as `ImagePullBackOff`.
    pub reason: String,
    /// The cause in a sentence.
    pub message: String,
}

/// A container that runs.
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
    /// More about the cause.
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
        Column::wide("IP", |it, _| it.status.pod_ip.clone()),
        Column::wide("Node", |it, _| it.node().unwrap_or_default().into()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("spec.nodeName", |it| it.spec.node_name.clone()),
        ("status.phase", |it| variant_name(it.status.phase)),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {
        // A restart changes only the revision, and must still count as another generation.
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
        let mut allowed =
            PodSpec { tolerations: self.spec.tolerations.clone(), ..old.spec.clone() };
        for (container, changed) in allowed.all_containers_mut().zip(self.spec.all_containers()) {
            container.image.clone_from(&changed.image);
            container.image_pull_policy = changed.image_pull_policy;
        }
        let keeps_tolerations =
            old.spec.tolerations.iter().all(|it| self.spec.tolerations.contains(it));
        let cause = "can change only in its images, and by gaining tolerations";
        require_unchanged(allowed == self.spec && keeps_tolerations, "spec", cause)
    }
}

impl Pod {
    /// A new pod for the workload that has this kind and metadata.
    pub fn from_template(template: &PodTemplate, kind: Kind, owner: &Metadata) -> Self {
        let metadata = Metadata {
            generate_name: format!("{}-", owner.name),
            namespace: owner.namespace.clone(),
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            owner_references: vec![owner.as_controller(kind)].into(),
            ..Metadata::default()
        };
        Self { metadata, spec: template.spec.clone(), ..Self::default() }
    }

    /// The node that the pod is bound to. Setting `nodeName` does not bind a pod that does not fit.
    pub fn node(&self) -> Option<&str> {
        self.status.conditions.is_true(SCHEDULED).then_some(&self.spec.node_name)
    }

    /// The claims of its own revision, and of the revision that it may roll back to.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        let fallback =
            self.status.rollout.trial.iter().flat_map(|trial| trial.fallback.spec.claims());
        self.spec.claims().chain(fallback)
    }

    /// Saves memory by sharing the parts in which the two pods are equal.
    pub fn share_with(&mut self, other: &Self) {
        self.metadata.labels.share(&other.metadata.labels);
        self.metadata.owner_references.share(&other.metadata.owner_references);
        self.spec.containers.share(&other.spec.containers);
        self.spec.tolerations.share(&other.spec.tolerations);
        self.status.rollout.pins.share(&other.status.rollout.pins);
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Succeeded | Phase::Failed))
    }

    /// Whether it counts as one of its workload's replicas.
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

    /// Empty for a pod of no workload.
    pub fn revision(&self) -> &str {
        revision(&self.metadata)
    }

    /// Whether it runs its own revision, and is ready.
    pub fn works(&self) -> bool {
        self.ready_since().is_some() && self.runs_own_revision()
    }

    pub fn runs_own_revision(&self) -> bool {
        let rollout = &self.status.rollout;
        self.metadata.controller().is_none()
            || (rollout.revision == self.revision() && !rollout.fell_back)
    }

    /// Whether the board has not reported on the pod since it disconnected, or since the master started.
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

    /// The node that the pod is bound to, or else the one that its DaemonSet made it for.
    pub fn target_node(&self) -> Option<&str> {
        self.node().or_else(|| {
            let terms = self.spec.affinity.node_affinity.required_terms();
            let named = terms.first().and_then(|term| term.match_fields.first()?.values.first());
            self.metadata
                .is_controlled_by(Kind::DaemonSet)
                .then(|| named.map_or("", String::as_str))
        })
    }

    /// A copy of the pod that has its revision's pins.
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

    /// When the pod will count as available, if it is ready and does not count yet.
    pub fn available_at(&self, min_ready_seconds: u32, now: Time) -> Option<Time> {
        let since =
            self.ready_since().filter(|since| !since.is_older_than(min_ready_seconds, now))?;
        Some(since.plus(min_ready_seconds))
    }

    /// Whether the pod has been ready for this many seconds.
    pub fn is_available(&self, min_ready_seconds: u32, now: Time) -> bool {
        self.ready_since().is_some_and(|since| since.is_older_than(min_ready_seconds, now))
    }

    /// As in `1/2`. Init containers that end do not count.
    fn ready_containers(&self) -> String {
        let sidecars = self.spec.init_containers.iter().filter(|container| container.is_sidecar());
        let lasting = Vec::from_iter(sidecars.chain(&self.spec.containers));
        let statuses =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        let ready = statuses
            .filter(|status| status.ready && lasting.iter().any(|it| it.name == status.name));
        format!("{}/{}", ready.count(), lasting.len())
    }

    /// The pod without what its board will report again. A finished pod is never reported again.
    fn without_observations(&self) -> Self {
        if self.is_finished() {
            return self.clone();
        }
        let PodStatus { conditions, rollout, .. } = &self.status;
        let binding = conditions.get(SCHEDULED).filter(|_| self.node().is_some());
        // A restarted master must not wait again for a board that was gone when its pod was deleted.
        let disconnected =
            conditions.get(READY).filter(|_| self.metadata.is_deleted() && self.is_disconnected());
        let status = PodStatus {
            phase: Some(if binding.is_some() { Phase::Unknown } else { Phase::Pending }),
            conditions: Conditions(binding.into_iter().chain(disconnected).cloned().collect()),
            rollout: PodRollout {
                trial: rollout.trial.clone(),
                next: rollout.next.clone(),
                pins: rollout.pins.clone(),
                // A master that forgot a rollback would go on with the halted rollout.
                fell_back: rollout.fell_back,
                ..PodRollout::default()
            },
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
    // A Compose service that has done its work says nothing of the stack.
    let mut telling =
        status.container_statuses.iter().filter(|container| !(container.ready && is_running));
    let init = status.init_container_statuses.iter().position(|container| !container.ready);
    match (
        init.filter(|_| !is_running && status.phase != Some(Phase::Succeeded)),
        telling.find_map(reason),
    ) {
        _ if pod.metadata.is_deleted() => "Terminating".into(),
        _ if pod.is_disconnected() => "NodeNotReady".into(),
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

/// Why the pod is where it is, or nowhere.
pub fn placement(pod: &Pod) -> &str {
    pod.status.conditions.get(SCHEDULED).map_or("", |condition| &condition.message)
}
