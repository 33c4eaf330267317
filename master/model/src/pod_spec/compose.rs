//! The settings of a Compose service.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use drupe_macros::schema;
use drupe_wire::Labels;
use drupe_wire::assignment::{Milestone, Network, Protocol, Restart};
use drupe_wire::network::Ipv4Net;

use crate::problem::{Findings, Problem, join, quote};
use crate::quantity::Quantity;

/// The most that one service's log files may take.
pub const MAX_LOG_BYTES: u64 = 256 << 20;
const MAX_ITEMS: usize = 128;
const ULIMITS: &str = "core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack";

/// The settings of a Compose service that Kubernetes has no field for. Each service has its own
/// network namespace.
#[schema(
    hash_order = "aliases network restart dependsOn user groups devices dns sysctls init hostname hostPID shmSize \
    stopSignal relativeMounts"
)]
pub struct Compose {
    /// The names by which the stack's other services reach this one.
    pub aliases: Vec<String>,
    /// The network mode: `own`, `host`, `none` or `container:NAME`.
    pub network: Network,
    /// The service's restart policy.
    pub restart: Restart,
    /// The services that this one waits for, each with the state that it must reach.
    pub depends_on: BTreeMap<String, Milestone>,
    /// The user to run as, such as `nobody` or `1000:100`.
    pub user: String,
    /// Extra groups for that user.
    pub groups: Vec<String>,
    /// Maps each device's path in the container to its path on the board.
    pub devices: Labels,
    /// The name servers to use.
    pub dns: Vec<String>,
    /// Kernel settings under `net.`.
    pub sysctls: Labels,
    /// Run the container runtime's init as process 1.
    pub init: bool,
    /// The service's host name.
    pub hostname: String,
    /// Share the board's process namespace.
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    /// The size of `/dev/shm`.
    pub shm_size: Option<Quantity>,
    /// The signal that asks the service to stop.
    pub stop_signal: String,
    /// The mounts whose source is a path relative to the Compose file, keyed by their path in the
    /// container.
    pub relative_mounts: BTreeMap<String, RelativeMount>,
    /// The stack's networks that the service is on. It is empty if they make no difference.
    pub networks: Vec<StackNetwork>,
    /// The external networks on which it finds the services of the namespace's other stacks on its board.
    pub external_networks: Vec<String>,
    /// The stack's services that are in other pods: each one's name, and its DNS name in the namespace.
    pub links: Labels,
    /// The ports for which the board picks one of its own.
    pub picked_ports: Vec<PickedPort>,
    /// If this is set, the image's own health check decides whether the service is ready.
    pub image_health_check: Option<ImageHealthCheck>,
    /// The IPC namespace: `host`, `shareable`, or `peer` for that of the service whose network it shares.
    pub ipc: String,
    /// The most processes. Zero means the runtime's default.
    pub pids_limit: u32,
    /// The limits on resources, by their names, such as `nofile`.
    pub ulimits: BTreeMap<String, Ulimit>,
    /// The container's labels in the runtime.
    pub labels: Labels,
    /// Where the log goes: `journald` or `none`. Empty means files.
    pub log_driver: String,
    /// The size of one log file. The default is 2 MB.
    pub log_file_size: Option<Quantity>,
    /// How many log files Docker keeps. The default is 2.
    pub log_files: u32,
    /// The OCI runtime, such as `nvidia`.
    pub runtime: String,
    /// The ids of its NVIDIA GPUs, or `all`.
    pub gpus: Vec<String>,
}

/// A port of a container, to which a port that the board picks is forwarded.
#[schema(hash_order = "containerPort hostIP protocol")]
pub struct PickedPort {
    /// The port's number in the container.
    pub container_port: u16,
    /// The board's address. Empty means all addresses.
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    /// The port's protocol. The default is `TCP`.
    pub protocol: Option<Protocol>,
}

/// What replaces the settings of an image's health check. Zero keeps the image's.
#[schema(hash_order = "periodSeconds timeoutSeconds failureThreshold")]
pub struct ImageHealthCheck {
    /// The time between two checks.
    pub period_seconds: u32,
    /// How long one check may take.
    pub timeout_seconds: u32,
    /// How many checks in a row must fail.
    pub failure_threshold: u32,
}

/// A limit on a resource of each process. -1 means no limit.
#[schema(hash_order = "soft hard")]
pub struct Ulimit {
    /// The limit.
    pub soft: i64,
    /// How far a process may raise it.
    pub hard: i64,
}

/// A mount whose source is a path relative to the Compose file. On a board, it is a sub-path of the
/// stack's own claim.
#[schema(hash_order = "copyFrom isFile formerClaim")]
pub struct RelativeMount {
    /// A volume whose files are copied into the mount whenever they change.
    pub copy_from: String,
    /// Whether the source is a single file instead of a folder.
    pub is_file: bool,
    /// If a board has a claim with this name, its data is moved into the mount.
    pub former_claim: String,
}

/// A Compose service's place on one of its stack's networks.
#[schema(hash_order = "name internal subnet address")]
pub struct StackNetwork {
    /// The network's name. Two services reach each other only if they share a network.
    pub name: String,
    /// Whether the network gives no access to anything outside the stack.
    pub internal: bool,
    /// The network's subnet, if its services have fixed addresses.
    pub subnet: Option<Ipv4Net>,
    /// The service's fixed address in that subnet.
    pub address: Option<Ipv4Addr>,
}

impl Compose {
    /// Whether it has settings without which it would not work. An old agent runs it without the
    /// others, as it always has.
    pub fn needs_options(&self) -> bool {
        !(self.ipc.is_empty()
            && self.runtime.is_empty()
            && self.gpus.is_empty()
            && self.picked_ports.is_empty())
            || self.pids_limit > 0
    }

    /// Describes a setting among those for the runtime that gives privileged access to the board.
    pub fn privilege(&self) -> Option<&'static str> {
        let fields = [
            ("hostIPC", self.ipc == "host"),
            ("another OCI runtime", !["", "nvidia"].contains(&&*self.runtime)),
            (
                "a raised priority",
                self.ulimits.keys().any(|it| ["nice", "rtprio"].contains(&&**it)),
            ),
        ];
        fields.into_iter().find_map(|(field, is_used)| is_used.then_some(field))
    }

    /// `has_gpu` says whether the pod requests a GPU as a resource.
    pub(super) fn validate_options(&self, root: &str, has_gpu: bool, findings: &mut Findings) {
        let mut require = |holds: bool, field: &str, rule: &str| {
            if !holds {
                findings.refuse(Problem::new(join(root, field), rule));
            }
        };
        let is_word = |text: &String| {
            (1..=128).contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let lists = [
            ("gpus", Vec::from_iter(&self.gpus)),
            ("externalNetworks", self.external_networks.iter().collect()),
            ("links", self.links.iter().flat_map(<[_; 2]>::from).collect()),
        ];
        for (field, words) in lists {
            let rule = format!(
                "must have at most {MAX_ITEMS} names, of letters, digits, '-', '_' and '.'"
            );
            require(words.len() <= 2 * MAX_ITEMS && words.into_iter().all(is_word), field, &rule);
        }
        let has_peer = matches!(self.network, Network::Of(_));
        require(
            ["", "host", "shareable"].contains(&&*self.ipc) || self.ipc == "peer" && has_peer,
            "ipc",
            "must be host or shareable, or peer with another service's network",
        );
        require(
            self.runtime.is_empty() || is_word(&self.runtime),
            "runtime",
            "must be a runtime's name",
        );
        require(
            has_gpu || self.gpus.is_empty() && self.runtime != "nvidia",
            "gpus",
            "needs a request for devices.drupe.io/nvidiactl",
        );
        require(
            ["", "journald", "none"].contains(&&*self.log_driver),
            "logDriver",
            "must be journald or none",
        );
        let log_bytes = self
            .log_file_size
            .as_ref()
            .map_or(2_000_000, Quantity::units)
            .saturating_mul(self.log_files.max(2).into());
        require(
            log_bytes <= 2 * MAX_LOG_BYTES,
            "logFileSize",
            &format!("makes the log over {} MiB", MAX_LOG_BYTES >> 20),
        );
        require(
            self.labels.len() <= MAX_ITEMS,
            "labels",
            &format!("has more than {MAX_ITEMS} items"),
        );
        require(
            self.picked_ports.len() <= MAX_ITEMS,
            "pickedPorts",
            &format!("has more than {MAX_ITEMS} items"),
        );
        for PickedPort { container_port, host_ip, .. } in &self.picked_ports {
            let has_address = host_ip.is_empty() || host_ip.parse::<std::net::IpAddr>().is_ok();
            require(
                *container_port > 0 && has_address,
                "pickedPorts",
                "must have ports from 1, and IP addresses",
            );
        }
        for key in self.labels.keys().filter(|key| key.is_empty() || key.starts_with("io.drupe.")) {
            require(
                false,
                "labels",
                &format!(
                    "has {}, but a name must not be empty or start with io.drupe.",
                    quote(key)
                ),
            );
        }
        for (name, Ulimit { soft, hard }) in &self.ulimits {
            require(
                ULIMITS.split(' ').any(|it| it == name),
                "ulimits",
                &format!("has {}, which is none of {ULIMITS}", quote(name)),
            );
            require(
                *soft >= -1 && *hard >= -1 && soft.cast_unsigned() <= hard.cast_unsigned(),
                "ulimits",
                &format!("has a soft limit for {name} that is above its hard one, or below -1"),
            );
        }
    }
}
