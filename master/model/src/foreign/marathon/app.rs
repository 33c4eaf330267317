//! The shape of a Marathon app.

use std::collections::BTreeMap;

use drupe_wire::records;
use serde_json::Value;

use crate::Labels;
use crate::quantity::Quantity;
use crate::unsupported::Treatment::{self, Drop, Refuse, Warn};

/// The fields that have no counterpart, as in [`crate::unsupported`]. `docs/getting-started/converting.md` lists them.
pub const FIELDS: &[(&str, Treatment, &str)] = &[
    (
        "App",
        Drop,
        "version versionInfo deployments tasks tasksStaged tasksRunning tasksHealthy tasksUnhealthy lastTaskFailure",
    ),
    (
        "App",
        Warn,
        "backoffSeconds=1 backoffFactor=1.15 maxLaunchDelaySeconds=3600 dependencies killSelection=YOUNGEST_FIRST \
         unreachableStrategy role tty=false",
    ),
    (
        "App",
        Refuse,
        "apps groups pods gpus=0 executor fetch uris storeUrls user secrets ipAddress residency readinessChecks \
         check resourceLimits",
    ),
    ("AppContainer", Refuse, "appc linuxInfo"),
    ("Docker", Refuse, "parameters credential pullConfig"),
    ("Network", Refuse, "name labels"),
    ("PortMapping", Warn, "servicePort=0 labels"),
    ("PortMapping", Refuse, "networkNames"),
    ("PortDefinition", Warn, "labels"),
    ("AppVolume", Refuse, "persistent external secret"),
    ("HealthCheck", Warn, "delaySeconds=15 ignoreHttp1xx=false ipProtocol=IPv4"),
];

records! {
    pub struct App {
        pub id: String,
        pub instances: Option<u32>,
        pub cmd: String,
        pub args: Vec<String>,
        pub env: BTreeMap<String, Value>,
        pub labels: Labels,
        pub cpus: Option<Quantity>,
        /// In MiB, as is the disk.
        pub mem: Option<Quantity>,
        pub disk: Option<Quantity>,
        pub container: AppContainer,
        pub networks: Vec<Network>,
        pub ports: Vec<u16>,
        pub port_definitions: Vec<PortDefinition>,
        pub require_ports: bool,
        pub health_checks: Vec<HealthCheck>,
        pub accepted_resource_roles: Vec<String>,
        pub constraints: Vec<Vec<String>>,
        pub upgrade_strategy: UpgradeStrategy,
        pub task_kill_grace_period_seconds: Option<u32>,
    }

    pub struct AppContainer {
        pub r#type: String,
        pub docker: Docker,
        pub port_mappings: Vec<PortMapping>,
        pub volumes: Vec<AppVolume>,
    }

    pub struct Docker {
        pub image: String,
        pub force_pull_image: bool,
        pub privileged: bool,
        /// This and the next are from before Marathon 1.5.
        pub network: String,
        pub port_mappings: Vec<PortMapping>,
    }

    pub struct Network {
        pub mode: String,
    }

    pub struct PortMapping {
        pub name: String,
        pub container_port: u16,
        pub host_port: u16,
        pub protocol: String,
    }

    pub struct PortDefinition {
        pub name: String,
        pub port: u16,
        pub protocol: String,
    }

    pub struct AppVolume {
        pub container_path: String,
        pub host_path: String,
        pub mode: String,
    }

    pub struct HealthCheck {
        pub protocol: String,
        pub path: String,
        pub port: Option<u16>,
        pub port_index: u32,
        pub command: HealthCommand,
        pub grace_period_seconds: Option<u32>,
        pub interval_seconds: Option<u32>,
        pub timeout_seconds: Option<u32>,
        pub max_consecutive_failures: Option<u32>,
    }

    pub struct HealthCommand {
        pub value: String,
    }

    /// Each is a share, from 0 to 1.
    pub struct UpgradeStrategy {
        pub minimum_health_capacity: Option<Quantity>,
        pub maximum_over_capacity: Option<Quantity>,
    }
}
