//! One container, as the runtime reports it.

use std::net::IpAddr;
use std::path::PathBuf;

use drupe_wire::assignment::Probe;
use drupe_wire::report::Exit;

use super::api::ContainerState;

/// One run of one of a pod's containers. Each restart creates a new instance, with a clean
/// filesystem.
///
/// Variables of this type are usually called `run`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: String,
    pub pod: String,
    pub container: String,
    /// How many instances of this container came before this one.
    pub attempt: u32,
    pub spec_hash: String,
    pub grace_seconds: u32,
    pub ip: Option<IpAddr>,
    /// The pid of the container's first process, in the board's pid namespace.
    pub pid: u64,
    pub has_tty: bool,
    pub is_on_host: bool,
    /// The id of the instance whose network namespace this one shares.
    pub peer: Option<String>,
    /// The id of the trial that failed, if this instance runs as its fallback.
    pub failed_trial: Option<u64>,
    pub phase: Phase,
    pub is_paused: bool,
    /// The id of the image. `digests` has the registry digests under which the agent pulled it.
    pub image: String,
    pub digests: Vec<String>,
    /// The revision for which the image was chosen. Only that revision's pin can replace the image.
    pub revision: Option<String>,
    /// The names of the containers that this one depends on.
    pub after: Vec<String>,
    /// The host paths of the writable mounts.
    pub writable: Vec<PathBuf>,
    /// The volume claims that are mounted as named volumes of the runtime.
    pub claims: Vec<String>,
    /// Whether the agent stopped this instance to replace it with another version.
    pub was_replaced: bool,
    /// The hook that it was created with. The pod's spec may have changed since, or be gone.
    pub pre_stop: Option<Probe>,
    /// The runtime's own `resolv.conf` for it, if it has nothing mounted in that place.
    pub own_resolver: Option<PathBuf>,
    /// The ports of the board that are forwarded to it, without their addresses.
    pub ports: Vec<drupe_wire::assignment::Port>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Created,
    Running {
        started: String,
    },
    Exited(Exit),
}

impl From<ContainerState> for Phase {
    fn from(state: ContainerState) -> Self {
        let (started, finished) = (state.started_at, state.finished_at);
        match &*state.status {
            "created" | "configured" | "initialized" => Self::Created,
            "exited" | "stopped" | "dead" | "removing" => {
                // A container that was ended by a power cut has no end time, and its exit code of 0
                // is meaningless.
                let has_end = !finished.starts_with("0001");
                let code = state.exit_code.filter(|&code| has_end || code != 0);
                let code = code.and_then(|code| code.try_into().ok()).unwrap_or(255);
                let reason = match code {
                    0 => "Completed",
                    _ if state.oom_killed => "OOMKilled",
                    _ => "Error",
                };
                let message = drupe_wire::text::sanitize(&state.error);
                Self::Exited(Exit { code, reason: reason.into(), message, started, finished })
            }
            _ => Self::Running { started },
        }
    }
}

impl Instance {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    /// Returns the instance's IP address, or `None` if it is on the host network or has no network.
    /// `others` are the instances of the same pod.
    pub fn address(&self, others: &[Self]) -> Option<IpAddr> {
        let owner = others.iter().find(|other| Some(&other.id) == self.peer.as_ref());
        owner.unwrap_or(self).ip
    }
}
