//! What a board should run. The master has already applied defaults and expanded variables.

use serde::{Deserialize, Serialize};

use crate::records;

/// An item of an assignment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Assigned {
    Pod(Pod),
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
        /// Keep its containers for their logs, but never start one again.
        pub finished: bool,
        /// Stop and remove its containers, then report it as removed.
        pub deleted: bool,
    }

    /// What a pod is a replica of. Pods with the same name and revision have the same template.
    pub struct Workload {
        pub name: String,
        pub revision: String,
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
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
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

impl Pod {
    /// Changes exactly when the container must be made anew.
    ///
    /// Running containers carry it as a label: a change to this function restarts whole fleets.
    pub fn spec_hash(&self, container: &Container) -> String {
        let spec = crate::encode(&(&self.hostname, self.host_network, container));
        hex::encode(&crate::sha256(&spec)[..8])
    }
}
