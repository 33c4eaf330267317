//! What a board should run. The master has already applied defaults and expanded variables.

mod compose;
mod mounts;

use std::str::FromStr;

use bytes::Bytes;
use drupe_macros::record;
use serde::{Deserialize, Serialize};

pub use self::compose::RuntimeOptions;
pub use self::mounts::{Mount, Nfs, PathKind, Source, Volume};
pub use crate::address::Protocol;
use crate::sync::Digest;
use crate::{Labels, network};

/// The most erasures in one assignment. Any others follow in later assignments.
pub const MAX_ERASURES: usize = 8;

/// Stands for the pod's IP address in a container's variables and commands, because only the board
/// knows that address. No user's text can contain it, because a process cannot be given a NUL.
pub const POD_IP_PLACEHOLDER: &str = "\0";

/// The folder in which Kubernetes' clients look for a token, the CA and the pod's namespace.
pub const API_ACCESS_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The folder in which containers find their board's labels.
pub const BOARD_PATH: &str = "/run/drupe-board";
/// The [`Volume::Scratch`] that has a pod's update lock. No user's volume has such a name.
pub const LOCK_VOLUME: &str = "update_lock";
pub const TERMINATION_MESSAGE_PATH: &str = "/dev/termination-log";

/// An item of an assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Assigned {
    Pod(Box<Pod>),
    /// A piece of a [`Folder`].
    Blob(Bytes),
    /// Only an agent of level 1 gets this.
    #[serde(rename = "service")]
    ProxiedService(ProxiedService),
    Network(Box<network::Network>),
    Name(Box<network::Name>),
    Upgrade(Box<crate::upgrade::Order>),
    /// Reboot if this is the id of the current boot. Repeating the order is therefore harmless.
    Reboot(String),
    Erase(Erasure),
    /// Raises the level of the agent's log for as long as the assignment has this item.
    LogLevel(LogLevel),
    Settings(crate::board_settings::Order),
}

/// How much the agent logs. Each level includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    #[default]
    Info,
    Debug,
    Trace,
}

impl FromStr for LogLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "info" => Ok(Self::Info),
            "debug" => Ok(Self::Debug),
            "trace" => Ok(Self::Trace),
            _ => Err(format!("the log level is info, debug or trace, never {text:?}")),
        }
    }
}

#[record]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub workload: Option<Workload>,
    pub hostname: String,
    pub host_network: bool,
    pub host_pid: bool,
    pub host_ipc: bool,
    pub restart: Restart,
    /// The time between SIGTERM and SIGKILL.
    pub grace_seconds: u32,
    pub containers: Vec<Container>,
    pub folders: Vec<Folder>,
    pub logins: Vec<Login>,
    /// Extra lines for `/etc/hosts`.
    pub hosts: Vec<String>,
    /// Why no container can be created yet, such as a Secret that does not exist. It is empty
    /// if nothing is missing.
    #[serde(rename = "lacks")]
    pub missing_references: String,
    pub trial: Option<Trial>,
    /// The version that will replace this pod. The board pulls its images in advance.
    pub next: Option<Next>,
    /// Keep the pod's containers for their logs, but never start one again.
    pub finished: bool,
    /// Stop and remove the pod's containers, and then report the pod as removed.
    pub deleted: bool,
    /// Distinguishes the pod's namespace from an earlier one with the same name.
    pub namespace_uid: String,
    /// Whether someone other than an administrator wrote the pod. The board then trusts it
    /// less.
    pub restricted: bool,
    /// The images that this revision runs on other boards.
    pub pins: Vec<Pin>,
    /// The group that owns the pod's volumes and folders.
    pub fs_group: Option<u32>,
    /// The volume claims that already have data on this board. If that data is gone, the pod
    /// must wait instead of starting with an empty volume.
    pub filled_claims: Vec<String>,
    /// Skip a volume whose root already belongs to the group, as
    /// `fsGroupChangePolicy: OnRootMismatch` does.
    #[serde(rename = "fsGroupByRoot")]
    pub fs_group_on_root_mismatch: bool,
    /// It is `None` if the board is not on the network between boards.
    pub network: Option<network::PodNetwork>,
    pub dns: network::Dns,
    /// The bearer token of the pod's service account. The board puts it in [`API_ACCESS_PATH`].
    pub api_token: String,
    /// Variables for every container that does not set them itself. No spec hash covers them.
    pub env: Vec<(String, String)>,
    /// Whether each container gets a file for its termination message.
    pub has_termination_messages: bool,
    /// How long the pod may run. Zero means no limit.
    pub deadline_seconds: u32,
    pub disk_limits: DiskLimits,
    /// If this is set, the board runs the pod to completion at these times, and otherwise not.
    pub schedule: Option<Box<crate::schedule::Schedule>>,
    /// The board puts these files in [`BOARD_PATH`]. No spec hash covers them.
    pub board_files: Option<Folder>,
    pub holds: Holds,
    /// The pod's credential for [`crate::images`]. If it is empty, the board pulls by itself.
    pub image_ticket: String,
    /// Whether the board must not pull by itself when the master cannot give it an image.
    pub has_no_direct_pulls: bool,
}

/// What keeps a board from starting a pod's update.
#[record]
pub struct Holds {
    /// Whether the pod mounts the volume [`LOCK_VOLUME`]. While that has an update lock, the board
    /// does not stop the pod, reboot or upgrade itself.
    pub has_lock: bool,
    /// The [`crate::schedule::window::Windows`] in the board's time zone. Empty means any time.
    pub windows: String,
    /// Whether the rollout is paused or halted.
    pub is_paused: bool,
    /// Whether a user has told the board to ignore the lock and the windows.
    pub is_overruled: bool,
}

/// What a pod may write to the disk, in bytes. A pod that writes more is stopped.
#[record]
pub struct DiskLimits {
    /// The limit for each container's own files, by its name. Their sum limits the whole pod.
    pub containers: Vec<(String, u64)>,
    /// The limit for each [`Volume::Scratch`], by its name.
    pub volumes: Vec<(String, u64)>,
}

/// The image that a container's image name resolved to on the first board that ran the
/// revision.
#[record]
pub struct Pin {
    pub container: String,
    pub image_id: String,
    /// The registry digests, each as in `sha256:...`. There are none if the image came from no
    /// registry.
    pub digests: Vec<String>,
    /// Whether the first board has a different architecture. If so, only the digest of the
    /// multi-platform index is usable here.
    pub other_arch: bool,
}

/// An order to permanently delete a volume claim's data.
#[record]
pub struct Erasure {
    /// The board reports this id once the data is gone.
    pub id: String,
    pub claim: String,
}

/// Puts a pod's new version on trial. If it fails, the board rolls back to `fallback` by
/// itself.
#[record]
pub struct Trial {
    /// Distinguishes two attempts to roll out the same version.
    pub id: u64,
    /// How long the new version has to become ready, once its images are on the board.
    pub seconds: u32,
    pub fallback: Box<Pod>,
}

#[record]
pub struct Next {
    pub revision: String,
    pub images: Vec<(String, Pull)>,
    /// The pin for each image, by the image's name.
    pub pins: Vec<(String, Pin)>,
}

/// Files that containers can mount, such as those of a ConfigMap. The joined pieces decode to a
/// list of [`File`].
#[record]
pub struct Folder {
    pub name: String,
    pub pieces: Vec<Digest>,
}

#[record(hash_order = "path mode data")]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub data: Bytes,
}

/// The credentials for a private registry.
#[record]
pub struct Login {
    /// A host, with an optional port. A `*` matches any text within one DNS label.
    pub registry: String,
    /// The login applies only to repositories whose paths have this prefix.
    pub path: String,
    /// The value of Docker's `X-Registry-Auth`.
    pub auth: String,
}

/// The workload that a pod belongs to. Pods with the same workload name and revision have the
/// same template.
#[record]
pub struct Workload {
    pub name: String,
    pub revision: String,
    pub uid: String,
}

#[record(hash_order = "name image pull command args env workingDir privileged ports mounts \
    cpuRequestMillis cpuLimitMillis memoryLimitBytes restart after network aliases \
    nameServers sysctls security devices stdin tty init hostname hostPid \
    imageClaims sharedMemoryBytes stopSignal startup readiness liveness specHash")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub pull: Pull,
    /// Replaces the image's ENTRYPOINT, and drops its CMD.
    pub command: Vec<String>,
    /// Replaces the image's CMD.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub working_dir: String,
    pub privileged: bool,
    pub ports: Vec<Port>,
    pub mounts: Vec<Mount>,
    pub cpu_request_millis: u64,
    /// Zero means no limit, here and for memory.
    pub cpu_limit_millis: u64,
    pub memory_limit_bytes: u64,
    /// The container's own restart policy, if it differs from the pod's.
    pub restart: Option<Restart>,
    /// The containers that this one waits for, and how far each must have come.
    pub after: Vec<(String, Milestone)>,
    pub network: Network,
    /// The names by which the pod's other containers reach this one.
    pub aliases: Vec<String>,
    pub name_servers: Vec<String>,
    pub sysctls: Labels,
    pub security: Security,
    /// Each device's path on the board, and its path in the container.
    pub devices: Vec<(String, String)>,
    pub stdin: bool,
    pub tty: bool,
    /// Whether the runtime's own init runs as process 1.
    pub init: bool,
    /// The container's own host name, if it differs from the pod's.
    pub hostname: String,
    pub host_pid: bool,
    /// If this is set, each `VOLUME` of the image that has no mount becomes a volume claim with
    /// this prefix.
    pub image_claims: String,
    pub shared_memory_bytes: u64,
    pub stop_signal: String,
    pub startup: Option<Probe>,
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    /// If this is set, it is used instead of a hash of the spec. A changed Secret then restarts
    /// nothing.
    pub spec_hash: String,
    /// The networks of its Compose stack that the container is on. Empty means the default one.
    pub stack_networks: Vec<network::StackNetwork>,
    /// The hook to run once the container has started. It is not ready until the hook has succeeded.
    pub post_start: Option<Probe>,
    /// The hook to run before SIGTERM. A hook only waits if it has `delay_seconds`.
    pub pre_stop: Option<Probe>,
    /// The file of its termination message, if that is not [`TERMINATION_MESSAGE_PATH`].
    pub message_path: String,
    /// Whether the end of its log is the message, if it fails and leaves none.
    pub has_log_as_message: bool,
    /// Whether it shares its processes with the container whose network it shares.
    pub shares_processes: bool,
    /// It was added for debugging. It runs once, and has no bearing on the pod's readiness.
    pub is_ephemeral: bool,
    pub options: RuntimeOptions,
    /// If this is set, the image's own health check is its readiness probe, with those of these
    /// times and counts that are not zero. No spec hash covers it.
    pub image_check: Option<Probe>,
    /// The names of the networks on which it finds the services of the namespace's other stacks.
    pub external_networks: Vec<String>,
    /// The names of its stack's services that are in other pods, each with its DNS name in the
    /// namespace. No spec hash covers them.
    pub links: Vec<(String, String)>,
}

#[record(hash_order = "user groups mustNotBeRoot addCapabilities dropCapabilities readOnlyRoot \
    options")]
pub struct Security {
    /// The user, as in `1000`, `1000:100` or a name.
    pub user: String,
    pub groups: Vec<String>,
    pub must_not_be_root: bool,
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub read_only_root: bool,
    /// Security options in Docker's spelling, such as `no-new-privileges`.
    pub options: Vec<String>,
}

/// An exec probe if it has a command, an HTTP probe if it has a path, a gRPC probe if it has
/// `grpc_service`, and otherwise a TCP probe.
#[record(hash_order = "command port path https headers delaySeconds periodSeconds timeoutSeconds \
    successes failures")]
pub struct Probe {
    pub command: Vec<String>,
    pub port: u16,
    pub path: String,
    pub https: bool,
    pub headers: Vec<(String, String)>,
    pub delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub successes: u32,
    pub failures: u32,
    pub grpc_service: Option<String>,
    /// The grace period of a container that has failed this probe, if it is not the pod's.
    pub grace_seconds: Option<u32>,
}

/// A Service that an agent of level 1 proxies to the pods on its own board. Its IP address is that
/// of the assigned pause pod that has the same uid.
#[record]
pub struct ProxiedService {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub ports: Vec<ProxiedPort>,
}

#[record]
pub struct ProxiedPort {
    pub port: u16,
    /// Zero means that there is no node port.
    pub node_port: u16,
    pub protocol: Protocol,
    pub backends: Vec<Backend>,
}

#[record]
pub struct Backend {
    /// The pod's uid.
    pub pod: String,
    pub container: String,
    pub port: u16,
}

/// A host port that is forwarded to the container.
#[record(hash_order = "hostIp host container protocol")]
pub struct Port {
    /// The address to listen on. Empty means every address.
    pub host_ip: String,
    /// Zero lets the runtime pick a port.
    pub host: u16,
    pub container: u16,
    pub protocol: Protocol,
}

/// The agent builds this image itself. Its program only sleeps, to hold a network namespace open.
pub const PAUSE_IMAGE: &str = "localhost/drupe-pause:1";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Network {
    /// The container has its own network namespace, unless the pod is on the host network.
    #[default]
    Own,
    Host,
    None,
    /// The container shares the network namespace of the pod's container with this name.
    Of(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Milestone {
    /// The container is running, and has passed its startup probe.
    Started,
    Ready,
    /// The container has exited with code 0.
    Completed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Pull {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        match network {
            Network::Own => "own".into(),
            Network::Host => "host".into(),
            Network::None => "none".into(),
            Network::Of(name) => format!("container:{name}"),
        }
    }
}

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let shared = text.strip_prefix("container:").map(|name| Self::Of(name.into()));
        let plain = [Self::Own, Self::Host, Self::None]
            .into_iter()
            .find(|it| String::from(it.clone()) == text);
        shared.or(plain).ok_or("must be own, host, none or container:NAME")
    }
}

impl Pod {
    pub fn revision(&self) -> &str {
        self.workload.as_ref().map_or("", |workload| &workload.revision)
    }

    pub fn is_on_host(&self, container: &Container) -> bool {
        self.host_network || container.network == Network::Host
    }

    /// Returns a hash that changes exactly when the container must be recreated.
    ///
    /// Running containers have it as a label, so any change to this function restarts whole fleets.
    pub fn spec_hash(&self, container: &Container) -> String {
        if !container.spec_hash.is_empty() {
            return container.spec_hash.clone();
        }
        let spec = crate::encode(&(&self.hostname, self.host_network, container.to_hash()));
        hex::encode(&crate::sha256(&spec)[..8])
    }

    /// Returns the container's pin. A container whose pull policy is `Never` has none, because it
    /// can use only the board's own copy.
    pub fn pin(&self, container: &Container) -> Option<&Pin> {
        let pin = self.pins.iter().find(|pin| pin.container == container.name);
        pin.filter(|_| container.pull != Pull::Never)
    }
}

/// Whether `name` is `from` with a hash appended, as in the claim for a sub-path or for an image's
/// `VOLUME`.
pub fn is_derived_claim(name: &str, from: &str) -> bool {
    let suffix = name.strip_prefix(from).and_then(|rest| rest.strip_prefix('_'));
    suffix.is_some_and(|hash| hash.len() == 8 && hex::decode(hash).is_ok())
}

impl Container {
    pub fn has_image_claim(&self, name: &str) -> bool {
        !self.image_claims.is_empty() && is_derived_claim(name, &self.image_claims)
    }

    /// Returns the part of the container that its spec hash covers. A mount's `source` is left out,
    /// because its `volume` already identifies it.
    pub fn to_hash(&self) -> Self {
        let mut container = self.clone();
        container.mounts.iter_mut().for_each(|mount| mount.source = None);
        (container.image_check, container.links) = Default::default();
        container
    }
}
