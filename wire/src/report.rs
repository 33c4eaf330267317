//! What a board says of itself and of its pods. To the master, all of it is a claim.

use serde::{Deserialize, Serialize};

use crate::{Labels, records};

/// An item of a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reported {
    Facts(Box<Facts>),
    Condition(Condition),
    Pod(PodStatus),
    Upgrade(crate::upgrade::UpgradeStatus),
    /// The id of an order to erase, which has been carried out.
    Erased(String),
}

records! {
    pub struct Facts {
        pub detected: Labels,
        /// From the agent's flags and file.
        pub declared: Labels,
        pub capacity: Resources,
        /// The capacity, less a reserve for the system.
        pub allocatable: Resources,
        pub addresses: Vec<Address>,
        /// Those that [`crate::devices`] knows, by their paths under `/dev`.
        pub devices: Vec<String>,
        pub os: String,
        pub kernel: String,
        /// As in `podman://4.3.1`.
        pub runtime: String,
        /// The agent's version.
        pub agent: String,
        /// Both are empty unless the system is Drupe's image. The first is as in `drupe-arm64`.
        pub image: String,
        pub image_version: String,
        pub boot_id: String,
    }

    pub struct Resources {
        pub cpu_millis: u64,
        pub memory_bytes: u64,
        pub disk_bytes: u64,
        pub pods: u32,
    }

    /// A fault that the board has, or could have and has not.
    pub struct Condition {
        /// As in [`RUNTIME_UNAVAILABLE`].
        pub kind: String,
        /// Absent when the board cannot tell.
        pub present: Option<bool>,
        pub message: String,
    }

    pub struct PodStatus {
        pub uid: String,
        /// Empty on the host's network, and while nothing runs.
        pub ip: String,
        pub containers: Vec<ContainerStatus>,
        /// The pod was deleted, and nothing is left of it.
        pub removed: bool,
        /// The one that all its containers have. Empty while they change.
        pub revision: String,
        /// Why the assigned revision does not run, or why the next cannot be pulled.
        pub failure: String,
        /// The revision that `failure` is about, since the master may have moved on.
        pub failed: String,
        /// It has given up its trial, and runs the fallback.
        pub fell_back: bool,
        /// The id of the trial that it has given up.
        pub trial: u64,
        /// The next revision, once its images are on the board.
        pub pulled: String,
        /// The old version's containers are being stopped, and the trial has not begun.
        pub stopping: bool,
        /// What the assignment lacks, while the pod runs on from what the board has kept.
        #[serde(rename = "lacks")]
        pub missing_references: String,
    }

    /// The answer to a request for usage. It is never part of a report.
    pub struct Usage {
        pub cpu_millis: u64,
        pub memory_bytes: u64,
        pub containers: Vec<ContainerUsage>,
    }

    /// The answer to a request for history. It is never part of a report.
    pub struct History {
        /// Between two readings.
        pub step_seconds: u64,
        pub cpu_millis: Series,
        pub memory_mib: Series,
        pub disk_mib: Series,
        pub celsius: Series,
    }

    pub struct Series {
        /// The most that there is to use.
        pub full: i32,
        /// The oldest first.
        pub values: Vec<i32>,
    }

    pub struct ContainerUsage {
        /// The pod's uid.
        pub pod: String,
        pub name: String,
        pub cpu_millis: u64,
        pub memory_bytes: u64,
    }

    pub struct ContainerStatus {
        pub name: String,
        /// The runtime's id for the current run.
        pub id: String,
        pub restarts: u32,
        pub ready: bool,
        pub state: State,
        /// How the run before ended.
        pub last: Option<Exit>,
        pub image_id: String,
        /// The digests under which a registry gave that image.
        pub digests: Vec<String>,
/// The claims that the board has made for the `VOLUME`s of that image.
pub image_claims: Vec<String>,
    }

    pub struct Exit {
        pub code: i32,
        /// `Completed`, `Error`, `OOMKilled` or `StartError`.
        pub reason: String,
        pub message: String,
        /// RFC 3339, by the board's clock.
        pub started: String,
        pub finished: String,
    }
}

/// Of one container's image.
pub const MAX_DIGESTS: usize = 4;

/// The one condition that makes a connected board NotReady.
pub const RUNTIME_UNAVAILABLE: &str = "RuntimeUnavailable";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub ip: String,
    /// Reachable from the internet, as far as its range tells.
    pub public: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Also between the runs of a container that will be restarted.
    Waiting {
        reason: String,
        message: String,
    },
    Running {
        started: String,
    },
    /// For good.
    Exited(Exit),
}

impl Default for State {
    fn default() -> Self {
        Self::Waiting { reason: "ContainerCreating".into(), message: String::new() }
    }
}
