//! What a board should run. The master has already applied defaults and expanded variables.

use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::sync::Digest;
use crate::{Labels, records};

/// The orders to erase a volume in one assignment. The rest follow.
pub const MAX_ERASURES: usize = 8;

/// In a container's variables and commands, it stands for the pod's address, which only the board
/// knows. No user's text has it, since no process can be given one.
pub const POD_IP_PLACEHOLDER: &str = "\0";

/// An item of an assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Assigned {
    Pod(Box<Pod>),
    /// A piece of a [`Folder`].
    Blob(Bytes),
    Service(Service),
    Upgrade(Box<crate::upgrade::Order>),
    /// Reboot, if this is the id of the current boot. So repeating it does no harm.
    Reboot(String),
    Erase(Erasure),
    /// Raises the level of the agent's log for as long as the assignment has this item.
    LogLevel(LogLevel),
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

records! {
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
        /// Lines for `/etc/hosts`.
        pub hosts: Vec<String>,
        /// Why no container can be made yet, such as a Secret that does not exist.
        #[serde(rename = "lacks")]
        pub missing_references: String,
        pub trial: Option<Trial>,
        /// The version that will replace it, whose images are to be pulled meanwhile.
        pub next: Option<Next>,
        /// Keep its containers for their logs, but never start one again.
        pub finished: bool,
        /// Stop and remove its containers, then report it as removed.
        pub deleted: bool,
        /// Tells its namespace from an earlier one of the same name.
        pub namespace_uid: String,
        /// Someone other than an administrator wrote it, so it gets less trust on the board.
        pub restricted: bool,
        /// The images that this revision has on other boards.
        pub pins: Vec<Pin>,
        /// The group that owns its volumes and folders.
        pub fs_group: Option<u32>,
        /// The claims that have data on this board. An empty volume must not take the place of one.
        pub filled_claims: Vec<String>,
/// A volume whose root belongs to the group already is left as it is.
#[serde(rename = "fsGroupByRoot")]
pub fs_group_on_root_mismatch: bool,
    }

    /// What a container's image name meant on the first board that ran the revision.
    pub struct Pin {
        pub container: String,
        pub image_id: String,
        /// Each as in `sha256:...`. There are none if the image came from no registry.
        pub digests: Vec<String>,
        /// That board has another processor, so only the digest of the index fits this one.
        pub other_arch: bool,
    }

    /// An order to delete a claim's data for good.
    pub struct Erasure {
        /// The board reports it once the data is gone.
        pub id: String,
        pub claim: String,
    }

    /// A new version, and what to run if it fails.
    pub struct Trial {
        /// Differs between two tries of one version.
        pub id: u64,
        /// How long it has to become ready, once its images are there.
        pub seconds: u32,
        pub fallback: Box<Pod>,
    }

    pub struct Next {
        pub revision: String,
        pub images: Vec<(String, Pull)>,
/// By the image's name.
pub pins: Vec<(String, Pin)>,
    }

    /// Files that containers can mount. Its pieces, joined, are a list of [`File`].
    pub struct Folder {
        pub name: String,
        pub pieces: Vec<Digest>,
    }

    pub struct File {
        pub path: String,
        pub mode: u32,
        pub data: Bytes,
    }

    /// For a private registry.
    pub struct Login {
        /// A host and any port. A `*` stands for any text within one label.
        pub registry: String,
        /// The login is only for repositories whose names start so.
        pub path: String,
        /// The value of Docker's `X-Registry-Auth`.
        pub auth: String,
    }

    /// What a pod is a replica of. Pods with the same name and revision have the same template.
    pub struct Workload {
        pub name: String,
        pub revision: String,
        pub uid: String,
    }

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
        /// Zero means no limit, here and below.
        pub cpu_limit_millis: u64,
        pub memory_limit_bytes: u64,
        /// If it is not the pod's.
        pub restart: Option<Restart>,
        /// The containers that it waits for.
        pub after: Vec<(String, Milestone)>,
        pub network: Network,
        /// Names by which the pod's other containers reach it.
        pub aliases: Vec<String>,
        pub name_servers: Vec<String>,
        pub sysctls: Labels,
        pub security: Security,
        /// Each as a path on the board and one in the container.
        pub devices: Vec<(String, String)>,
        pub stdin: bool,
        pub tty: bool,
        /// Runs the runtime's own init as process 1.
        pub init: bool,
        /// If it is not the pod's.
        pub hostname: String,
        pub host_pid: bool,
        /// If present, each `VOLUME` of the image that has no mount is a claim whose name starts so.
        pub image_claims: String,
        pub shared_memory_bytes: u64,
        pub stop_signal: String,
        pub startup: Option<Probe>,
        pub readiness: Option<Probe>,
        pub liveness: Option<Probe>,
        /// If present, it stands for the whole spec. So a changed Secret restarts nothing.
        pub spec_hash: String,
    }

    pub struct Security {
        /// As in `1000`, `1000:100` or a name.
        pub user: String,
        pub groups: Vec<String>,
        pub must_not_be_root: bool,
        pub add_capabilities: Vec<String>,
        pub drop_capabilities: Vec<String>,
        pub read_only_root: bool,
        /// In Docker's spelling, as in `no-new-privileges`.
        pub options: Vec<String>,
    }

    /// With no command and no path, it tests that the port is open.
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
    }

    /// A name for pods on this board. Its address is that of the assigned pod with its uid.
    pub struct Service {
        pub uid: String,
        pub namespace: String,
        pub name: String,
        pub ports: Vec<ServicePort>,
    }

    pub struct ServicePort {
        pub port: u16,
        /// Zero means none.
        pub node_port: u16,
        pub protocol: Protocol,
        pub backends: Vec<Backend>,
    }

    pub struct Backend {
        /// The pod's uid.
        pub pod: String,
        pub container: String,
        pub port: u16,
    }

    /// A port of the board that leads to the container.
    pub struct Port {
        /// Empty for every address.
        pub host_ip: String,
        pub host: u16,
        pub container: u16,
        pub protocol: Protocol,
    }

    pub struct Mount {
        pub host_path: String,
        pub path: String,
        pub read_only: bool,
        pub kind: PathKind,
        /// Takes the place of the host path.
        pub volume: Option<Volume>,
        /// What the board mounts below the host path later shows in the container too.
        pub follows_host: bool,
        /// Takes the place of `volume`. If that one has data, the data is first moved here.
        pub source: Option<Source>,
        /// A folder or a file, named as in [`Volume::Folder`], to copy into the source whenever it changes.
        pub copy_from: String,
    }

    /// A volume that several mounts can share, or a path in one.
    pub struct Source {
        pub volume: Option<Volume>,
        pub sub_path: String,
/// The path has the files of `copy_from` copied in, and loses the copies of those that have gone.
pub has_copies: bool,
    }
}

/// The agent makes this image itself. Its program does nothing, and so holds a network open.
pub const PAUSE_IMAGE: &str = "localhost/drupe-pause:1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Volume {
    /// One of the pod's folders by its name, or a path in one.
    Folder(String),
    /// Empty at first, and removed with the pod.
    Scratch(String),
    /// In RAM, of at most this many bytes unless that is zero.
    Memory(u64),
    /// The same, but with a name, and kept for the pod's life. It appears only in a [`Source`].
    SharedMemory(String, u64),
    /// It outlives the pod.
    Claim(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Network {
    /// Its own, unless the pod is on the host's.
    #[default]
    Own,
    Host,
    None,
    /// That of this container of the pod.
    Of(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Milestone {
    /// It runs, and has passed its startup probe.
    Started,
    Ready,
    /// It has ended with code 0.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

/// What a host path must be before a container may mount it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PathKind {
    /// Anything. If it is missing, a directory is made.
    #[default]
    #[serde(rename = "")]
    Any,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    Socket,
    CharDevice,
    BlockDevice,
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

    /// Changes exactly when the container must be made anew.
    ///
    /// Running containers carry it as a label: a change to this function restarts whole fleets.
    pub fn spec_hash(&self, container: &Container) -> String {
        if !container.spec_hash.is_empty() {
            return container.spec_hash.clone();
        }
        let spec = crate::encode(&(&self.hostname, self.host_network, container.to_hash()));
        hex::encode(&crate::sha256(&spec)[..8])
    }

    /// A container that must never pull has only the board's own copy, so no pin holds for it.
    pub fn pin(&self, container: &Container) -> Option<&Pin> {
        let pin = self.pins.iter().find(|pin| pin.container == container.name);
        pin.filter(|_| container.pull != Pull::Never)
    }
}

/// Whether the name is the other one with a hash after it, as that of a sub-path or of an image's `VOLUME`.
pub fn is_derived_claim(name: &str, from: &str) -> bool {
    let suffix = name.strip_prefix(from).and_then(|rest| rest.strip_prefix('_'));
    suffix.is_some_and(|hash| hash.len() == 8 && hex::decode(hash).is_ok())
}

impl Container {
    pub fn has_image_claim(&self, name: &str) -> bool {
        !self.image_claims.is_empty() && is_derived_claim(name, &self.image_claims)
    }

    /// What a spec hash covers. A mount's `volume` already tells one source from another.
    pub fn to_hash(&self) -> Self {
        let mut container = self.clone();
        container.mounts.iter_mut().for_each(|mount| mount.source = None);
        container
    }
}
