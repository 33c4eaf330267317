//! The schema of a Marathon app. `docs/getting-started/converting.md` lists the unsupported fields.

use std::collections::BTreeMap;

use drupe_macros::schema;
use drupe_model::Labels;
use drupe_model::quantity::Quantity;
use serde_json::Value;

#[schema]
pub struct App {
    pub id: String,
    pub instances: Option<u32>,
    pub cmd: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, Value>,
    pub labels: Labels,
    pub cpus: Option<Quantity>,
    /// The memory in MiB. `disk` has the same unit.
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

    #[field(unsupported = Ignore)]
    version: Value,
    #[field(unsupported = Ignore)]
    version_info: Value,
    #[field(unsupported = Ignore)]
    deployments: Value,
    #[field(unsupported = Ignore)]
    tasks: Value,
    #[field(unsupported = Ignore)]
    tasks_staged: Value,
    #[field(unsupported = Ignore)]
    tasks_running: Value,
    #[field(unsupported = Ignore)]
    tasks_healthy: Value,
    #[field(unsupported = Ignore)]
    tasks_unhealthy: Value,
    #[field(unsupported = Ignore)]
    last_task_failure: Value,
    #[field(unsupported = Warn, default = "1")]
    backoff_seconds: Value,
    #[field(unsupported = Warn, default = "1.15")]
    backoff_factor: Value,
    #[field(unsupported = Warn, default = "3600")]
    max_launch_delay_seconds: Value,
    #[field(unsupported = Warn)]
    dependencies: Value,
    #[field(unsupported = Warn, default = "YOUNGEST_FIRST")]
    kill_selection: Value,
    #[field(unsupported = Warn)]
    unreachable_strategy: Value,
    #[field(unsupported = Warn)]
    role: Value,
    #[field(unsupported = Warn, default = "false")]
    tty: Value,
    #[field(unsupported = Refuse)]
    apps: Value,
    #[field(unsupported = Refuse)]
    groups: Value,
    #[field(unsupported = Refuse)]
    pods: Value,
    #[field(unsupported = Refuse, default = "0")]
    gpus: Value,
    #[field(unsupported = Refuse)]
    executor: Value,
    #[field(unsupported = Refuse)]
    fetch: Value,
    #[field(unsupported = Refuse)]
    uris: Value,
    #[field(unsupported = Refuse)]
    store_urls: Value,
    #[field(unsupported = Refuse)]
    user: Value,
    #[field(unsupported = Refuse)]
    secrets: Value,
    #[field(unsupported = Refuse)]
    ip_address: Value,
    #[field(unsupported = Refuse)]
    residency: Value,
    #[field(unsupported = Refuse)]
    readiness_checks: Value,
    #[field(unsupported = Refuse)]
    check: Value,
    #[field(unsupported = Refuse)]
    resource_limits: Value,
}

#[schema]
pub struct AppContainer {
    pub r#type: String,
    pub docker: Docker,
    pub port_mappings: Vec<PortMapping>,
    pub volumes: Vec<AppVolume>,

    #[field(unsupported = Refuse)]
    appc: Value,
    #[field(unsupported = Refuse)]
    linux_info: Value,
}

#[schema]
pub struct Docker {
    pub image: String,
    pub force_pull_image: bool,
    pub privileged: bool,
    /// `network` and `portMappings` were here before Marathon 1.5.
    pub network: String,
    pub port_mappings: Vec<PortMapping>,

    #[field(unsupported = Refuse)]
    parameters: Value,
    #[field(unsupported = Refuse)]
    credential: Value,
    #[field(unsupported = Refuse)]
    pull_config: Value,
}

#[schema]
pub struct Network {
    pub mode: String,

    #[field(unsupported = Refuse)]
    name: Value,
    #[field(unsupported = Refuse)]
    labels: Value,
}

#[schema]
pub struct PortMapping {
    pub name: String,
    pub container_port: u16,
    pub host_port: u16,
    pub protocol: String,

    #[field(unsupported = Warn, default = "0")]
    service_port: Value,
    #[field(unsupported = Warn)]
    labels: Value,
    #[field(unsupported = Refuse)]
    network_names: Value,
}

#[schema]
pub struct PortDefinition {
    pub name: String,
    pub port: u16,
    pub protocol: String,

    #[field(unsupported = Warn)]
    labels: Value,
}

#[schema]
pub struct AppVolume {
    pub container_path: String,
    pub host_path: String,
    pub mode: String,

    #[field(unsupported = Refuse)]
    persistent: Value,
    #[field(unsupported = Refuse)]
    external: Value,
    #[field(unsupported = Refuse)]
    secret: Value,
}

#[schema]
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

    #[field(unsupported = Warn, default = "15")]
    delay_seconds: Value,
    #[field(unsupported = Warn, default = "false")]
    ignore_http1xx: Value,
    #[field(unsupported = Warn, default = "IPv4")]
    ip_protocol: Value,
}

#[schema]
pub struct HealthCommand {
    pub value: String,
}

/// Both fields are fractions from 0 to 1.
#[schema]
pub struct UpgradeStrategy {
    pub minimum_health_capacity: Option<Quantity>,
    pub maximum_over_capacity: Option<Quantity>,
}

#[cfg(test)]
mod tests {
    use drupe_model::schema::{Schema, Support};

    #[test]
    fn the_manual_lists_every_field_that_warns_or_is_refused() {
        let manual = include_str!("../../../../docs/getting-started/converting.md");
        let fields = super::App::TYPE.records().into_iter().flat_map(|(_, record)| record.fields);
        for field in fields.filter(|field| matches!(field.support, Support::Warn | Support::Refuse))
        {
            assert!(manual.contains(&format!("`{}`", field.name)), "{}", field.name);
        }
    }
}
