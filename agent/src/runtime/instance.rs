//! One container, as the runtime reports it.

use std::net::IpAddr;
use std::path::PathBuf;

use drupe_wire::report::Exit;

use super::api::ContainerState;

/// One run of one of a pod's containers. A restart makes a new one, with a clean filesystem.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: String,
    pub pod: String,
    pub container: String,
    /// Counts the runs before this one.
    pub attempt: u32,
    pub spec_hash: String,
    pub grace_seconds: u32,
    pub ip: Option<IpAddr>,
    /// Of its first process, as the board sees it.
    pub pid: u64,
    pub has_tty: bool,
    /// The id of the run whose network it shares.
    pub peer: Option<String>,
    /// The trial in whose place it runs.
    pub fallen_from: Option<u64>,
    pub phase: Phase,
    pub is_paused: bool,
    /// The id of its image, and the digests under which the agent has pulled that.
    pub image: String,
    pub digests: Vec<String>,
    /// The revision for which that image was chosen. Only that revision's pin can overrule it.
    pub revision: Option<String>,
    /// The containers that it depends on.
    pub after: Vec<String>,
    /// The paths on the board of the mounts that it can write.
    pub writable: Vec<PathBuf>,
    /// The claims that it has as volumes of the runtime's.
    pub claims: Vec<String>,
    /// The agent has stopped it to make way for another version.
    pub was_replaced: bool,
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
                // A container that a power cut ended has no end time, and its code of 0 means nothing.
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

    /// Absent on the board's network, and on none. `others` are the runs of its pod.
    pub fn address(&self, others: &[Self]) -> Option<IpAddr> {
        let owner = others.iter().find(|other| Some(&other.id) == self.peer.as_ref());
        owner.unwrap_or(self).ip
    }
}
