//! The bodies that the agent sends, as in the Docker Engine API. Fields are in alphabetical order.

use drupe_wire::network::Ipv4Net;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use drupe_wire::Labels;
use serde::Serialize;

/// `POST /containers/create`, for a container of a pod.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CreateContainer {
    /// `None` keeps the image's own. Both runtimes drop the image's CMD when given an entry point.
    pub cmd: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub env: Vec<String>,
    /// Keyed as in `80/tcp`.
    pub exposed_ports: BTreeMap<String, Empty>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthcheck: Option<Healthcheck>,
    pub host_config: HostConfig,
    pub hostname: String,
    pub image: String,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub networking_config: Option<NetworkingConfig>,
    pub open_stdin: bool,
    pub stop_signal: String,
    pub stop_timeout: u32,
    pub tty: bool,
    pub user: String,
    pub working_dir: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostConfig {
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    /// In microseconds, as is the quota.
    pub cpu_period: u64,
    pub cpu_quota: u64,
    pub cpu_shares: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_requests: Vec<DeviceRequest>,
    pub devices: Vec<Device>,
    pub dns: Vec<String>,
    pub group_add: Vec<String>,
    pub init: bool,
    pub ipc_mode: String,
    pub log_config: LogConfig,
    pub memory: u64,
    /// The limit on memory and swap together.
    pub memory_swap: u64,
    pub mounts: Vec<Mount>,
    pub network_mode: String,
    pub pid_mode: String,
    #[serde(skip_serializing_if = "drupe_wire::is_default")]
    pub pids_limit: u32,
    /// Keyed as in `80/tcp`.
    pub port_bindings: BTreeMap<String, Vec<PortBinding>>,
    pub privileged: bool,
    pub readonly_rootfs: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub runtime: String,
    pub security_opt: Vec<String>,
    pub shm_size: u64,
    pub sysctls: Labels,
    /// The mount options for each path.
    pub tmpfs: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ulimits: Vec<Ulimit>,
    #[serde(rename = "UTSMode")]
    pub uts_mode: String,
}

/// `{}`, which Docker uses as the values of a set.
#[derive(Serialize)]
pub struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Healthcheck {
    pub test: &'static [&'static str],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Device {
    pub cgroup_permissions: &'static str,
    pub path_in_container: String,
    pub path_on_host: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceRequest {
    pub capabilities: [[&'static str; 1]; 1],
    #[serde(rename = "DeviceIDs")]
    pub device_ids: Vec<String>,
    pub driver: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Ulimit {
    pub hard: i64,
    pub name: String,
    pub soft: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct LogConfig {
    pub config: Labels,
    #[serde(rename = "Type")]
    pub driver: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PortBinding {
    pub host_ip: String,
    pub host_port: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind_options: Option<BindOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// A path on the board, or the name of a volume.
    pub source: String,
    pub target: String,
    #[serde(rename = "Type")]
    pub kind: MountKind,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    Bind,
    Volume,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindOptions {
    pub propagation: &'static str,
}

impl Mount {
    pub fn new(kind: MountKind, source: &Path, target: &str, read_only: bool) -> Self {
        let source = source.to_string_lossy().into();
        Self { bind_options: None, read_only: Some(read_only), source, target: target.into(), kind }
    }
}

/// `POST /containers/create`, for a helper container. The runtime's defaults apply to the rest.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CreateHelper<'a> {
    pub entrypoint: &'a [&'a str],
    pub host_config: HelperHostConfig,
    pub image: &'a str,
    pub stop_signal: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HelperHostConfig {
    pub mounts: Vec<Mount>,
    pub network_mode: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NetworkingConfig {
    /// By the network's name.
    pub endpoints_config: BTreeMap<String, EndpointConfig>,
}

#[derive(Serialize)]
pub struct EndpointConfig {
    #[serde(rename = "IPAMConfig")]
    pub ipam_config: EndpointAddress,
    #[serde(rename = "MacAddress")]
    pub mac_address: String,
}

#[derive(Serialize)]
pub struct EndpointAddress {
    #[serde(rename = "IPv4Address")]
    pub ipv4_address: Ipv4Addr,
}

/// `POST /networks/NAME/connect`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ConnectNetwork<'a> {
    pub container: &'a str,
    pub endpoint_config: EndpointConfig,
}

/// `POST /networks/create`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CreateNetwork<'a> {
    pub check_duplicate: bool,
    pub internal: bool,
    #[serde(rename = "IPAM")]
    pub ipam: Ipam,
    pub labels: Labels,
    pub name: &'a str,
    pub options: BTreeMap<&'static str, &'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Ipam {
    pub config: [IpamPool; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct IpamPool {
    pub subnet: Ipv4Net,
}

/// Podman's own `POST /networks/create`. The one that it shares with Docker cannot name the bridge,
/// and always adds a DNS server.
#[derive(Serialize)]
pub struct CreatePodmanNetwork<'a> {
    pub dns_enabled: bool,
    pub internal: bool,
    pub labels: Labels,
    pub name: &'a str,
    pub network_interface: &'a str,
    pub subnets: [PodmanSubnet; 1],
}

#[derive(Serialize)]
pub struct PodmanSubnet {
    pub subnet: Ipv4Net,
}

/// `POST /containers/ID/exec`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CreateExec<'a> {
    pub attach_stderr: bool,
    pub attach_stdin: bool,
    pub attach_stdout: bool,
    pub cmd: &'a [String],
    pub tty: bool,
}

/// `POST /exec/ID/start`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct StartExec {
    pub tty: bool,
}

/// `POST /volumes/create`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CreateVolume<'a> {
    /// `None` makes a plain folder in the runtime's storage.
    pub driver_opts: Option<VolumeOptions<'a>>,
    pub name: &'a str,
}

/// The arguments of the `mount` that the local driver makes for a volume.
#[derive(Serialize)]
pub struct VolumeOptions<'a> {
    pub device: &'a str,
    #[serde(rename = "o")]
    pub options: &'a str,
    #[serde(rename = "type")]
    pub filesystem: &'static str,
}

/// The `filters` parameter of `GET /containers/json`.
#[derive(Serialize)]
pub struct ListFilters {
    /// Each as in `KEY=VALUE`. A container must have them all.
    pub label: Vec<String>,
}
