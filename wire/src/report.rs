//! What a board reports about itself and its pods. The master treats all of it as untrusted input.

use drupe_macros::record;
use serde::{Deserialize, Serialize};

use crate::{Labels, network};

/// An item of a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::large_enum_variant, reason = "most items are pods, and each is encoded at once")]
pub enum Reported {
    Facts(Box<Facts>),
    Condition(Condition),
    Pod(PodStatus),
    Upgrade(crate::upgrade::UpgradeStatus),
    /// The id of an erasure that has been carried out.
    Erased(String),
    Lookups(Vec<network::Lookup>),
    Crash(Crash),
    Settings(crate::board_settings::Outcome),
}

/// A container that has ended with an error by itself.
#[record]
pub struct Crash {
    /// The pod's uid.
    pub pod: String,
    pub container: String,
    /// The runtime's id for that run.
    pub id: String,
    /// Its message is the end of the container's log.
    pub exit: Exit,
}

/// A board reports this many of each pod's latest crashes.
pub const CRASHES_OF_POD: usize = 3;
/// It reports at most this many in all.
pub const MAX_CRASHES: usize = 24;

#[record]
pub struct Facts {
    pub detected: Labels,
    /// The labels from the agent's flags and settings file.
    pub declared: Labels,
    pub capacity: Resources,
    /// The capacity, minus a reserve for the system.
    pub allocatable: Resources,
    pub addresses: Vec<Address>,
    /// The devices that pods can request, as paths under `/dev`. See [`crate::devices`].
    pub devices: Vec<String>,
    pub os: String,
    pub kernel: String,
    /// The container runtime, as in `podman://4.3.1`.
    pub runtime: String,
    /// The agent's version.
    pub agent: String,
    /// The name of Drupe's image, as in `drupe-arm64`. This and `image_version` are empty on
    /// any other system.
    pub image: String,
    pub image_version: String,
    pub boot_id: String,
    /// It is `None` if the board does not join the network between boards.
    pub network: Option<network::Identity>,
}

#[record]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub pods: u32,
}

/// A node condition. Each kind describes a fault, so `present` is false on a healthy board.
#[record]
pub struct Condition {
    /// The condition's type, such as [`RUNTIME_UNAVAILABLE`].
    pub kind: String,
    /// Whether the board has the fault, or `None` if it cannot tell.
    pub present: Option<bool>,
    pub message: String,
}

#[record]
pub struct PodStatus {
    pub uid: String,
    /// The pod's IP address. It is empty on the host network, and while no container runs.
    pub ip: String,
    pub containers: Vec<ContainerStatus>,
    /// The pod was deleted, and nothing is left of it.
    pub removed: bool,
    /// The revision that all the pod's containers have. It is empty while they are being
    /// replaced.
    pub revision: String,
    /// Why the assigned revision is not running, or why the next one cannot be pulled.
    pub failure: String,
    /// The revision that `failure` is about, because the master may have assigned another
    /// since.
    pub failed: String,
    /// Whether the pod has failed its trial, and runs the fallback.
    pub fell_back: bool,
    /// The id of the trial that failed.
    pub trial: u64,
    /// The next revision, once its images are on the board.
    pub pulled: String,
    /// Whether the old version's containers are still stopping, before the trial begins.
    pub stopping: bool,
    /// The assignment's missing references. The pod may still be running from the spec that the
    /// board saved.
    #[serde(rename = "lacks")]
    pub missing_references: String,
    /// Why the board has stopped the whole pod, if it has.
    pub stopped: Option<Stopped>,
    /// For a pod that has a schedule, its latest runs, the oldest first.
    pub runs: Vec<crate::schedule::Run>,
    /// What the pod's update or deletion waits for, as in `its update lock`. It is empty otherwise.
    pub held_by: String,
}

#[record]
pub struct Stopped {
    /// [`EVICTED`] or [`DEADLINE_EXCEEDED`].
    pub reason: String,
    pub message: String,
}

/// The pod has written more to the disk than its limits allow.
pub const EVICTED: &str = "Evicted";
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

/// The answer to a request for usage. It is never part of a report.
#[record]
pub struct Usage {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub containers: Vec<ContainerUsage>,
}

/// The answer to a request for history. It is never part of a report.
#[record]
pub struct History {
    /// The time between two readings.
    pub step_seconds: u64,
    pub cpu_millis: Series,
    pub memory_mib: Series,
    pub disk_mib: Series,
    pub celsius: Series,
}

#[record]
pub struct Series {
    /// The capacity that the values are a part of.
    pub full: i32,
    /// The readings, oldest first.
    pub values: Vec<i32>,
}

#[record]
pub struct ContainerUsage {
    /// The pod's uid.
    pub pod: String,
    pub name: String,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

#[record]
pub struct ContainerStatus {
    pub name: String,
    /// The runtime's id for the current run.
    pub id: String,
    pub restarts: u32,
    pub ready: bool,
    pub state: State,
    /// How the previous run ended.
    pub last: Option<Exit>,
    pub image_id: String,
    /// The registry digests of the image.
    pub digests: Vec<String>,
    /// The volume claims that the board has created for the image's `VOLUME`s.
    pub image_claims: Vec<String>,
    /// The ports of the board that the runtime has picked for it.
    pub picked_ports: Vec<crate::assignment::Port>,
}

#[record]
pub struct Exit {
    pub code: i32,
    /// `Completed`, `Error`, `OOMKilled` or `StartError`.
    pub reason: String,
    pub message: String,
    /// The start time in RFC 3339, by the board's clock.
    pub started: String,
    pub finished: String,
}

/// The most digests that are reported for one container's image.
pub const MAX_DIGESTS: usize = 4;

/// The one condition that makes a connected board NotReady.
pub const RUNTIME_UNAVAILABLE: &str = "RuntimeUnavailable";
/// The condition of a board whose reboot or upgrade waits for a pod's update lock.
pub const UPDATE_LOCKED: &str = "UpdateLocked";
/// The condition of a board that should be on the network between boards, and is not.
pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub ip: String,
    /// Whether the address is in a range that is routed on the internet.
    pub public: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The container has not started yet, or is waiting to be restarted.
    Waiting {
        reason: String,
        message: String,
    },
    Running {
        started: String,
    },
    /// The container has exited, and will not be restarted.
    Exited(Exit),
}

impl Default for State {
    fn default() -> Self {
        Self::Waiting { reason: "ContainerCreating".into(), message: String::new() }
    }
}
