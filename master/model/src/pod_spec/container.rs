//! One container of a pod.

use drupe_macros::schema;
use drupe_wire::assignment::TERMINATION_MESSAGE_PATH;
pub use drupe_wire::assignment::{Milestone, Network, PathKind, Protocol, Pull, Restart};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use super::compose::{Compose, RelativeMount, StackNetwork};
use crate::defaulted::Defaulted;
use crate::pod_spec::environment::{EnvFrom, EnvVar};
use crate::pod_spec::lifecycle::Lifecycle;
use crate::pod_spec::probe::Probe;
use crate::pod_spec::security::SecurityContext;
use crate::pod_spec::volume::VolumeMount;
use crate::quantity::Quantities;
use crate::schema::string_enums;
use crate::shared::Shared;

/// The file name that a single-file [`RelativeMount`] has in the volume it is copied from.
pub const SINGLE_FILE: &str = "file";

/// One container of a pod.
#[schema(
    hash_order = "name image imagePullPolicy command args workingDir envFrom env ports resources volumeMounts \
    restartPolicy securityContext startupProbe readinessProbe livenessProbe stdin tty compose"
)]
pub struct Container {
    /// The container's name, which must be unique within the pod.
    #[field(proto = 1)]
    pub name: String,
    /// The image to run, such as `docker.io/library/nginx:1.27`.
    #[field(proto = 2)]
    pub image: String,
    /// When to pull. The default is `Always` for the tag `latest`, and otherwise `IfNotPresent`.
    #[field(proto = 14)]
    pub image_pull_policy: Option<Pull>,
    /// Replaces the image's ENTRYPOINT.
    #[field(proto = 3)]
    pub command: Vec<String>,
    /// Replaces the image's CMD.
    #[field(proto = 4)]
    pub args: Vec<String>,
    /// Replaces the image's WORKDIR.
    #[field(proto = 5)]
    pub working_dir: String,
    /// ConfigMaps and Secrets whose keys all become environment variables.
    #[field(proto = 19)]
    pub env_from: Shared<Vec<EnvFrom>>,
    /// Environment variables. They override those from `envFrom`.
    #[field(proto = 7, merge_key = "name")]
    pub env: Vec<EnvVar>,
    /// The ports on which the container listens.
    #[field(proto = 6, merge_key = "containerPort", second_key = "protocol")]
    pub ports: Vec<ContainerPort>,
    /// The CPU, memory and devices that the container needs.
    #[field(proto = 8)]
    pub resources: Defaulted<ResourceRequirements>,
    /// Where the pod's volumes appear in the container.
    #[field(proto = 9, merge_key = "mountPath")]
    pub volume_mounts: Shared<Vec<VolumeMount>>,
    /// `Always` makes an init container a sidecar, which keeps running beside the others.
    #[field(proto = 24)]
    pub restart_policy: Option<Restart>,
    /// Security settings for this container.
    #[field(proto = 15)]
    pub security_context: Defaulted<SecurityContext>,
    /// A probe that must succeed before the readiness and liveness probes start.
    #[field(proto = 22)]
    pub startup_probe: Option<Box<Probe>>,
    /// A probe that decides whether the container is ready for traffic.
    #[field(proto = 11)]
    pub readiness_probe: Option<Box<Probe>>,
    /// A probe whose failure restarts the container.
    #[field(proto = 10)]
    pub liveness_probe: Option<Box<Probe>>,
    /// Keep standard input open, for `attach`.
    #[field(proto = 16)]
    pub stdin: bool,
    /// Give the container a terminal.
    #[field(proto = 18)]
    pub tty: bool,
    /// Compose settings. They are set only for a service of a Compose stack.
    pub compose: Option<Box<Compose>>,
    /// What to do when the container starts, and before it stops.
    #[field(proto = 12)]
    pub lifecycle: Defaulted<Lifecycle>,
    /// The file whose text becomes the message of the container's status. The default is
    /// `/dev/termination-log`.
    #[field(proto = 13)]
    pub termination_message_path: String,
    /// With `FallbackToLogsOnError`, the end of the log is the message of a failure that leaves none.
    #[field(proto = 20)]
    pub termination_message_policy: Defaulted<MessagePolicy>,
    /// For an ephemeral container, the container whose processes it sees.
    pub target_container_name: String,

    #[field(proto = 23, unsupported = Warn)]
    resize_policy: Value,
    #[field(proto = 17, unsupported = Ignore)]
    stdin_once: bool,
    #[field(proto = 21, unsupported = Refuse)]
    volume_devices: Value,
    #[field(proto = 25, unsupported = Refuse)]
    restart_policy_rules: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MessagePolicy {
    #[default]
    File,
    FallbackToLogsOnError,
}

string_enums!(MessagePolicy);

/// A port on which a container listens.
#[schema(hash_order = "name containerPort hostPort hostIP protocol")]
pub struct ContainerPort {
    /// A name by which a Service or a probe can refer to the port.
    #[field(proto = 1)]
    pub name: String,
    /// The port's number in the container.
    #[field(proto = 3)]
    pub container_port: u16,
    /// A port on the board that is forwarded to this one.
    #[field(proto = 2)]
    pub host_port: u16,
    /// The board's address for `hostPort`. Empty means all addresses.
    #[field(proto = 5)]
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    /// The port's protocol. The default is `TCP`.
    #[field(proto = 4)]
    pub protocol: Option<Protocol>,
}

/// Amounts of resources, such as `cpu`, `memory` or a device.
#[schema(hash_order = "requests limits")]
pub struct ResourceRequirements {
    /// What the scheduler reserves on the node.
    #[field(proto = 2)]
    pub requests: Shared<Quantities>,
    /// The maximum that may be used. If a resource has a limit but no request, the request defaults
    /// to the limit.
    #[field(proto = 1)]
    pub limits: Shared<Quantities>,

    #[field(proto = 3, unsupported = Refuse)]
    claims: Value,
}

impl Container {
    pub(super) fn set_defaults(&mut self) {
        let probes = [&mut self.startup_probe, &mut self.readiness_probe, &mut self.liveness_probe];
        probes.into_iter().flatten().for_each(|probe| probe.set_defaults());
        self.lifecycle.set_defaults();
        // Naming the default must not start a rollout.
        if self.termination_message_path == TERMINATION_MESSAGE_PATH {
            self.termination_message_path.clear();
        }
        let name = self.image.rsplit('/').next().unwrap_or_default();
        let is_latest = !name.contains(':') || name.ends_with(":latest");
        self.image_pull_policy.get_or_insert(if is_latest {
            Pull::Always
        } else {
            Pull::IfNotPresent
        });
        for port in &mut self.ports {
            port.protocol.get_or_insert_default();
        }
    }

    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(Restart::Always)
    }

    pub fn has_log_as_message(&self) -> bool {
        *self.termination_message_policy == MessagePolicy::FallbackToLogsOnError
    }

    /// The probes that are set, each with its field's name.
    pub fn probes(&self) -> impl Iterator<Item = (&'static str, &Probe)> {
        let probes = [
            ("startupProbe", &self.startup_probe),
            ("readinessProbe", &self.readiness_probe),
            ("livenessProbe", &self.liveness_probe),
        ];
        probes.into_iter().filter_map(|(field, probe)| Some((field, probe.as_deref()?)))
    }
}

impl ContainerPort {
    /// Whether both ports would bind the same host port.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let everywhere = |ip: &str| matches!(ip, "" | "0.0.0.0");
        self.host_port == other.host_port
            && self.protocol.unwrap_or_default() == other.protocol.unwrap_or_default()
            && (self.host_ip == other.host_ip
                || everywhere(&self.host_ip)
                || everywhere(&other.host_ip))
    }
}
