//! A pod is what gets placed: containers that run together on one node.

use std::collections::BTreeMap;

pub use drupe_wire::assignment::{Milestone, Network, PathKind, Protocol, Pull, Restart};
use drupe_wire::records;
use serde::{Deserialize, Deserializer, Serialize};

use crate::affinity::{Affinity, SpreadConstraint};
use crate::environment::{EnvFrom, EnvVar, Reference};
use crate::meta::Conditions;
use crate::node::{Effect, MANAGER_LABEL, Taint};
use crate::probe::Probe;
use crate::quantity::{self, Quantities, Quantity};
use crate::rollout::PodRollout;
use crate::security::{PodSecurityContext, SecurityContext};
use crate::volume::{Volume, VolumeMount};
use crate::{Key, Kind, Labels, Pod, Shared, Time};

pub const SCHEDULED: &str = "PodScheduled";
/// The reason of that condition when the pod itself named its node.
pub const NODE_NAMED: &str = "NodeNamed";
/// In a host alias, Docker's word for the board's own address.
pub const HOST_GATEWAY: &str = "host-gateway";
pub const READY: &str = "Ready";
/// The reason of that condition when the board is out of reach.
pub const CUT_OFF: &str = "NodeNotReady";
/// Mirantis' name for the managers' taint.
const MANAGER_ALIAS: &str = "com.docker.ucp.manager";

records! {
    pub struct PodSpec {
        pub init_containers: Vec<Container>,
        pub containers: Shared<Vec<Container>>,
        pub volumes: Vec<Volume>,
        pub restart_policy: Option<Restart>,
        pub termination_grace_period_seconds: Option<u32>,
        pub host_network: bool,
        #[serde(rename = "hostPID")]
        pub host_pid: bool,
        #[serde(rename = "hostIPC")]
        pub host_ipc: bool,
        pub hostname: String,
        pub host_aliases: Vec<HostAlias>,
        pub security_context: PodSecurityContext,
        pub image_pull_secrets: Vec<Reference>,
        pub node_name: String,
        pub node_selector: Labels,
        pub tolerations: Shared<Vec<Toleration>>,
        pub affinity: Affinity,
        pub topology_spread_constraints: Vec<SpreadConstraint>,
    }

    pub struct Container {
        pub name: String,
        pub image: String,
        pub image_pull_policy: Option<Pull>,
        pub command: Vec<String>,
        pub args: Vec<String>,
        pub working_dir: String,
        pub env_from: Vec<EnvFrom>,
        pub env: Vec<EnvVar>,
        pub ports: Vec<ContainerPort>,
        pub resources: ResourceRequirements,
        pub volume_mounts: Vec<VolumeMount>,
        /// `Always` makes an init container a sidecar, which keeps running beside the others.
        pub restart_policy: Option<Restart>,
        pub security_context: SecurityContext,
        pub startup_probe: Option<Box<Probe>>,
        pub readiness_probe: Option<Box<Probe>>,
        pub liveness_probe: Option<Box<Probe>>,
        pub stdin: bool,
        pub tty: bool,
        pub compose: Option<Box<Compose>>,
    }

    /// What a Compose file can say of a service, and a pod cannot. It has a network of its own.
    pub struct Compose {
        /// The names by which the others reach it.
        pub aliases: Vec<String>,
        pub network: Network,
        pub restart: Restart,
        pub depends_on: BTreeMap<String, Milestone>,
        /// As in `nobody` or `1000:100`.
        pub user: String,
        pub groups: Vec<String>,
        /// Each path in the container, with the one on the board.
        pub devices: Labels,
        pub dns: Vec<String>,
        pub sysctls: Labels,
        pub init: bool,
        pub hostname: String,
        #[serde(rename = "hostPID")]
        pub host_pid: bool,
        pub shm_size: Option<Quantity>,
        pub stop_signal: String,
        /// By the path in the container.
        pub relative_mounts: BTreeMap<String, RelativeMount>,
    }

    /// More about a mount of a path beside the Compose file, which is a sub-path of the stack's own claim.
    pub struct RelativeMount {
        /// A Secret's volume, whose files are copied there whenever they change.
        pub copy_from: String,
        /// The path is that one file, and no folder.
        pub is_file: bool,
        /// If a board has a claim of this name, its data is moved there.
        pub former_claim: String,
    }

    pub struct HostAlias {
        pub ip: String,
        pub hostnames: Vec<String>,
    }

    pub struct ContainerPort {
        pub name: String,
        pub container_port: u16,
        pub host_port: u16,
        #[serde(rename = "hostIP")]
        pub host_ip: String,
        pub protocol: Option<Protocol>,
    }

    pub struct ResourceRequirements {
        pub requests: Quantities,
        pub limits: Quantities,
    }

    #[derive(Eq, Hash)]
    pub struct Toleration {
        pub key: String,
        pub operator: Option<TolerationOperator>,
        pub value: String,
        /// Absent means every effect.
        #[serde(deserialize_with = "effect_or_empty")]
        pub effect: Option<Effect>,
        pub toleration_seconds: Option<i64>,
    }

    pub struct PodStatus {
        pub phase: Option<Phase>,
        pub conditions: Conditions,
        #[serde(rename = "hostIP")]
        pub host_ip: String,
        #[serde(rename = "podIP")]
        pub pod_ip: String,
        pub start_time: Option<Time>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
        pub rollout: PodRollout,
/// The names on its board of the volumes that its stack's images declare.
pub image_volumes: Vec<String>,
    }

    /// At most one of these is set.
    pub struct ContainerState {
        pub waiting: Option<Waiting>,
        pub running: Option<Running>,
        pub terminated: Option<Terminated>,
    }

    pub struct Waiting {
        pub reason: String,
        pub message: String,
    }

    pub struct Running {
        pub started_at: Option<Time>,
    }

    pub struct Terminated {
        pub exit_code: Option<i32>,
        pub reason: String,
        pub message: String,
        pub started_at: Option<Time>,
        pub finished_at: Option<Time>,
    }
}

/// Clients expect every one of these fields, even when it is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub image: String,
    #[serde(rename = "imageID")]
    pub image_id: String,
    #[serde(rename = "containerID")]
    pub container_id: String,
    pub ready: bool,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TolerationOperator {
    Equal,
    Exists,
}

/// Kubernetes' documentation spells "every effect" as an empty string.
fn effect_or_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Effect>, D::Error> {
    match String::deserialize(from)? {
        text if text.is_empty() => Ok(None),
        text => Effect::deserialize(serde::de::value::StringDeserializer::new(text)).map(Some),
    }
}

impl Toleration {
    /// Of every taint with this key.
    pub fn of(key: &str) -> Self {
        Self { key: key.into(), operator: Some(TolerationOperator::Exists), ..Self::default() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let key = if self.key == MANAGER_ALIAS && taint.key == MANAGER_LABEL {
            MANAGER_LABEL
        } else {
            &self.key
        };
        self.effect.is_none_or(|effect| Some(effect) == taint.effect)
            && (key.is_empty() || key == taint.key)
            && (self.operator == Some(TolerationOperator::Exists) || self.value == taint.value)
    }

    /// Whether it asks for the managers by name, which a catch-all does not.
    pub fn names_managers(&self) -> bool {
        [MANAGER_LABEL, MANAGER_ALIAS].contains(&&*self.key)
    }
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(Restart::Always)
    }

    /// Each with its field's name.
    pub fn probes(&self) -> impl Iterator<Item = (&'static str, &Probe)> {
        let probes = [
            ("startupProbe", &self.startup_probe),
            ("readinessProbe", &self.readiness_probe),
            ("livenessProbe", &self.liveness_probe),
        ];
        probes.into_iter().filter_map(|(field, probe)| Some((field, probe.as_deref()?)))
    }
}

impl PodSpec {
    /// Its node selector and its required node affinity, with ` or ` between the affinity's terms.
    pub fn describe_selector(&self) -> String {
        let terms = self.affinity.node_affinity.required_terms().iter();
        let terms = terms.map(|term| {
            Vec::from_iter(
                term.match_expressions.iter().chain(&term.match_fields).map(ToString::to_string),
            )
            .join(",")
        });
        let affinity = Some(Vec::from_iter(terms).join(" or ")).filter(|text| !text.is_empty());
        let labels = self.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(labels.chain(affinity)).join(",")
    }

    /// The first toleration of the taint is the one that counts.
    pub fn toleration(&self, taint: &Taint) -> Option<&Toleration> {
        self.tolerations.iter().find(|toleration| toleration.tolerates(taint))
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init_containers.iter_mut().chain(self.containers.iter_mut())
    }

    /// The most that the pod takes of a node at any time, in thousandths, by the resource's name.
    pub fn requests(&self) -> BTreeMap<&str, u64> {
        let (mut running, mut peak) = (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, u64>::new());
        let stays = (self.init_containers.iter().map(|c| (c, c.is_sidecar())))
            .chain(self.containers.iter().map(|c| (c, true)));
        for (container, stays) in stays {
            for (name, amount) in &container.resources.requests {
                let running = running.entry(name).or_default();
                let with_it = running.saturating_add(amount.millis());
                peak.entry(name).and_modify(|peak| *peak = with_it.max(*peak)).or_insert(with_it);
                if stays {
                    *running = with_it;
                }
            }
        }
        peak.into_iter().map(|(name, millis)| (name, quantity::countable(name, millis))).collect()
    }

    /// The ports that the pod keeps on its node.
    pub fn host_ports(&self) -> impl Iterator<Item = &ContainerPort> {
        (self.init_containers.iter().filter(|c| c.is_sidecar()).chain(&self.containers))
            .flat_map(|container| &container.ports)
            .filter(|port| port.host_port != 0)
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.volumes
            .iter()
            .filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
    }

    /// Whether several mounts have one volume in memory. A stack's `tmpfs` is each service's own.
    pub fn shares_memory(&self) -> bool {
        let mounts =
            || self.all_containers().filter(|c| c.compose.is_none()).flat_map(|c| &c.volume_mounts);
        let mut in_memory = self.volumes.iter().filter(|volume| volume.is_in_memory());
        in_memory.any(|volume| mounts().filter(|mount| mount.name == volume.name).count() > 1)
    }

    /// The ConfigMaps, Secrets and claims that it uses.
    pub fn references(&self) -> impl Iterator<Item = (Kind, &str)> {
        let variables = self.all_containers().flat_map(|container| {
            (container
                .env
                .iter()
                .filter_map(EnvVar::key_reference)
                .map(|(kind, it)| (kind, &*it.name)))
            .chain(
                container
                    .env_from
                    .iter()
                    .filter_map(EnvFrom::reference)
                    .map(|(kind, it)| (kind, &*it.name)),
            )
        });
        (self.volumes.iter().filter_map(Volume::files).map(|(kind, name, _)| (kind, name)))
            .chain(self.image_pull_secrets.iter().map(|it| (Kind::Secret, &*it.name)))
            .chain(self.claims().map(|name| (Kind::PersistentVolumeClaim, name)))
            .chain(variables)
    }

    /// Whether it has data or a device, which no other board could give it.
    pub fn has_local_state(&self) -> bool {
        let is_on_board =
            |name: &str| self.volumes.iter().any(|it| it.name == name && it.host_path.is_some());
        let has_local_state = |container: &Container| {
            container.volume_mounts.iter().any(|mount| !mount.read_only && is_on_board(&mount.name))
                || container.compose.is_some()
                || container
                    .resources
                    .requests
                    .keys()
                    .any(|name| drupe_wire::devices::path(name).is_some())
        };
        self.claims().next().is_some() || self.all_containers().any(has_local_state)
    }

    /// Of an object in its namespace.
    pub fn uses(&self, key: &Key) -> bool {
        self.references().any(|each| each == (key.kind, &key.name))
    }

    /// The first field that gives the pod power over its board.
    pub fn privilege(&self) -> Option<&'static str> {
        let contexts = || self.all_containers().map(|container| &container.security_context);
        let compose = || self.all_containers().filter_map(|container| container.compose.as_deref());
        let is_unlisted = |path: &String| {
            let resource =
                path.strip_prefix("/dev/").map(drupe_wire::devices::resource).unwrap_or_default();
            drupe_wire::devices::path(&resource).is_none()
                || self.requests().get(&*resource) < Some(&1000)
        };
        let fields = [
            (
                "a privileged container",
                self.all_containers().any(|c| c.security_context.privileged),
            ),
            ("hostPath", self.volumes.iter().any(|volume| volume.host_path.is_some())),
            ("hostNetwork", self.host_network || compose().any(|it| it.network == Network::Host)),
            ("added capabilities", contexts().any(SecurityContext::adds_capabilities)),
            ("no seccomp profile", contexts().any(|it| it.is_unconfined(&self.security_context))),
            (
                "a device that is no resource",
                compose().flat_map(|it| it.devices.values()).any(is_unlisted),
            ),
            ("hostPID", self.host_pid || compose().any(|it| it.host_pid)),
            ("hostIPC", self.host_ipc),
        ];
        fields.into_iter().find_map(|(field, is_used)| is_used.then_some(field))
    }
}

impl ContainerPort {
    /// Whether one node cannot give both their host ports.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let everywhere = |ip: &str| matches!(ip, "" | "0.0.0.0");
        self.host_port == other.host_port
            && self.protocol.unwrap_or_default() == other.protocol.unwrap_or_default()
            && (self.host_ip == other.host_ip
                || everywhere(&self.host_ip)
                || everywhere(&other.host_ip))
    }
}

impl Pod {
    /// The node that the pod is bound to. A `nodeName` alone is only a wish, until the pod fits.
    pub fn node(&self) -> Option<&str> {
        self.status.conditions.is_true(SCHEDULED).then_some(&self.spec.node_name)
    }

    /// The claims of its own version, and of the one that it may go back to.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        let fallback =
            self.status.rollout.trial.iter().flat_map(|trial| trial.fallback.spec.claims());
        self.spec.claims().chain(fallback)
    }

    /// Keeps one copy of what both have alike.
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
}
