//! Node: a board in the cluster.

use drupe_macros::schema;
use drupe_wire::Labels;
use drupe_wire::assignment::LogLevel;
use drupe_wire::level::Feature;
use drupe_wire::network::{self, Ipv4Net, Subnet};
use drupe_wire::report::NETWORK_UNAVAILABLE;
use drupe_wire::upgrade::{Order, Part, Phase};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;
use std::net::{IpAddr, SocketAddr};

use crate::collection;
use crate::meta::{Condition, ConditionStatus, Conditions, Metadata};
use crate::node_labels::{
    COLLECTION_LABEL, HOSTNAME_LABEL, MANAGER_LABEL, PUBLIC_LABEL, REGISTRY_LABEL,
};
use crate::problem::{Findings, Problem};
use crate::quantity::Quantities;
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};
use crate::shared::Shared;
use crate::taint::{Taint, validate_taints};
use crate::time::Time;

pub const READY: &str = "Ready";
/// The reason on the [`READY`] condition when the board's assignment is newer than the store, for
/// example after a restore from a backup.
pub const AHEAD: &str = "AheadOfMaster";
/// Overrides the board's MQTT keep-alive interval, in seconds.
pub const KEEP_ALIVE_ANNOTATION: &str = "drupe.io/keep-alive";
/// Sets the log level of the board's agent: `info`, `debug` or `trace`.
pub const LOG_LEVEL_ANNOTATION: &str = "drupe.io/log-level";
/// The most kilobits per second at which the master sends images and upgrades to the board.
pub const DOWNLOAD_RATE_ANNOTATION: &str = "drupe.io/download-kilobits";
pub const MIN_DOWNLOAD_KILOBITS: u32 = 8;
/// Requests a reboot. The value is the current boot ID, so the request has no effect once the board
/// has rebooted.
pub const REBOOT_ANNOTATION: &str = "drupe.io/reboot";
/// The IP address at which the internet reaches a public board, if that is not one of its own.
pub const PUBLIC_ADDRESS_ANNOTATION: &str = "drupe.io/public-address";
/// The labels that name a board's site. The first one that it has counts.
const SITE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "site"];

/// A board in the cluster.
#[schema(kind, keep_empty)]
pub struct Node {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: NodeSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: NodeStatus,
}

/// Which pods a node accepts.
#[schema]
pub struct NodeSpec {
    /// If true, the node is cordoned: only DaemonSets get new pods on it.
    #[field(proto = 4)]
    pub unschedulable: bool,
    /// Taints, which keep off the pods that do not tolerate them.
    #[field(proto = 5)]
    pub taints: Vec<Taint>,

    /// The range of the addresses of the board's pods. The master assigns it.
    #[field(proto = 1)]
    #[serde(rename = "podCIDR")]
    pub pod_cidr: SmolStr,
    #[field(proto = 7, unsupported = Warn)]
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    #[field(proto = 3, unsupported = Warn)]
    #[serde(rename = "providerID")]
    provider_id: String,
}

/// The observed state of a board.
#[schema]
pub struct NodeStatus {
    /// The board's CPU, memory, disk and devices.
    pub capacity: Shared<Quantities>,
    /// The resources available to pods: the capacity minus a reserve for the system.
    pub allocatable: Shared<Quantities>,
    /// The `Ready` condition, and a condition for each fault that the board checks for.
    pub conditions: Conditions,
    /// The board's addresses and name.
    pub addresses: Vec<NodeAddress>,
    /// The board's software.
    pub node_info: NodeInfo,
    /// The agent's protocol level, which determines the features it supports. It is 0 until the
    /// board has connected to a master that records the level.
    pub protocol_level: u32,
    /// Where the node's labels come from.
    pub attributes: Attributes,
    /// The key and the certificates with which a board may connect as this node.
    pub identity: Identity,
    /// Whether the board counts as lost, because it stayed offline while most other boards were
    /// online.
    pub is_lost: bool,
    /// The latest upgrade of the agent and of the system.
    pub upgrades: Vec<NodeUpgrade>,
    /// It is unset if the board does not join the network between boards.
    pub network: Option<NodeNetwork>,
}

/// How other boards open a tunnel to a board.
#[schema]
pub struct NodeNetwork {
    /// The board's WireGuard public key, in hex.
    pub public_key: String,
    /// The UDP port of its tunnels.
    pub port: u16,
}

/// A board's software.
#[schema(keep_empty)]
pub struct NodeInfo {
    /// The CPU architecture, such as `arm64`.
    pub architecture: SmolStr,
    /// Always `linux`.
    pub operating_system: SmolStr,
    /// The distribution's name.
    pub os_image: SmolStr,
    /// The kernel's release.
    pub kernel_version: SmolStr,
    /// The container runtime and its version, such as `podman://4.3.1`.
    pub container_runtime_version: SmolStr,
    /// The agent's version. The field has this name because kubectl reads it.
    pub kubelet_version: SmolStr,
    /// An ID that changes at each boot.
    #[serde(rename = "bootID")]
    pub boot_id: SmolStr,
    /// Always empty.
    pub kube_proxy_version: SmolStr,
    /// Always empty.
    #[serde(rename = "machineID")]
    pub machine_id: SmolStr,
    /// Always empty.
    #[serde(rename = "systemUUID")]
    pub system_uuid: SmolStr,
    /// The name of Drupe's SD image, if the board runs it.
    pub image: SmolStr,
    /// The version of that image.
    pub image_version: SmolStr,
}

/// An address of a board.
#[schema]
pub struct NodeAddress {
    /// `InternalIP`, `ExternalIP` or `Hostname`.
    pub r#type: SmolStr,
    /// The address or the name.
    pub address: SmolStr,
}

/// The three sources of a node's labels. An earlier one overrides a later one.
#[schema]
pub struct Attributes {
    /// Labels from an operator or from the join token.
    pub operator: Shared<Labels>,
    /// Labels from the agent's settings.
    pub declared: Shared<Labels>,
    /// Labels that the agent detected.
    pub detected: Shared<Labels>,
}

/// The credentials that may connect as a node. Deleting the node revokes them.
#[schema]
pub struct Identity {
    /// The board's public key.
    pub public_key: String,
    /// The hash of the board's latest certificate.
    pub certificate_sha256: String,
    /// The hash of the previous certificate. It stays valid, because the board may have failed to
    /// save the new one.
    pub previous_certificate_sha256: String,
    /// When the latest certificate expires.
    pub certificate_expiry: Option<Time>,
    /// The hash of the CA that signed the certificate.
    pub issuer_sha256: SmolStr,
    /// The hash of the CA bundle that the board is known to have saved along with its certificate.
    pub trust_sha256: SmolStr,
    /// The hash of the masters' addresses that the board was last given.
    pub directory_digest: SmolStr,
    /// The public keys of other boards that have asked to replace this one.
    #[serde(rename = "claimants")]
    pub replacement_keys: Vec<String>,
}

/// The latest upgrade order sent to a board, and its progress.
#[schema]
pub struct NodeUpgrade {
    /// The order that the board was given.
    pub order: Order,
    /// The step that the board has reached.
    pub phase: Phase,
    /// How much of the file the board has downloaded.
    pub percent: u8,
    /// Why the upgrade failed or is delayed.
    pub message: String,
    /// When the phase began, or when the board was told to install.
    pub since: Option<Time>,
}

impl Resource for Node {
    const API: Api = Api {
        verbs: &["delete", "get", "list", "patch", "update", "watch"],
        ..Api::cluster(Access::Public)
    };
    const STORAGE: Storage<Self> = Storage::Part(Self::without_observations);
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| node_status(it)),
        Column::new("Roles", |it, _| roles(it)),
        Column::AGE,
        Column::new("Version", |it, _| it.status.node_info.kubelet_version.to_string()),
        Column::wide("Internal-IP", |it, _| it.address("InternalIP").unwrap_or_default().into()),
        Column::wide("External-IP", |it, _| it.address("ExternalIP").unwrap_or_default().into()),
        Column::wide("OS-Image", |it, _| it.status.node_info.os_image.to_string()),
        Column::wide("Kernel-Version", |it, _| it.status.node_info.kernel_version.to_string()),
        Column::wide("Container-Runtime", |it, _| {
            it.status.node_info.container_runtime_version.to_string()
        }),
        Column::wide("Not-Ready-Since", |it, _| {
            let ready = it.status.conditions.get(READY).filter(|_| !it.is_ready());
            ready
                .and_then(|it| it.last_transition_time)
                .map(|it| it.to_string())
                .unwrap_or_default()
        }),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("spec.unschedulable", |it| it.spec.unschedulable.to_string()),
        ("status.isSettled", |it| it.is_settled().to_string()),
        ("status.hasReplacement", |it| {
            (!it.status.identity.replacement_keys.is_empty()).to_string()
        }),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        validate_taints(&self.spec.taints, findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        // A manifest may have been saved before the master assigned the range.
        self.spec.pod_cidr.clone_from(&old.spec.pod_cidr);
        Ok(())
    }
}

impl Identity {
    pub fn accepts(&self, certificate_sha256: &str) -> bool {
        [&self.certificate_sha256, &self.previous_certificate_sha256]
            .iter()
            .any(|known| *known == certificate_sha256)
    }
}

impl Attributes {
    /// Returns the name of the source that provides the label's value.
    pub fn source(&self, key: &str) -> Option<&'static str> {
        let sources = [
            ("operator", &self.operator),
            ("declared", &self.declared),
            ("detected", &self.detected),
        ];
        sources.into_iter().find(|(_, labels)| labels.contains_key(key)).map(|(source, _)| source)
    }
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true(READY)
    }

    pub fn is_connected(&self) -> bool {
        self.status
            .conditions
            .get(READY)
            .is_some_and(|ready| ready.status != Some(ConditionStatus::Unknown))
    }

    pub fn is_ahead(&self) -> bool {
        self.status.conditions.get(READY).is_some_and(|ready| ready.reason == AHEAD)
    }

    /// Whether the board is Ready, and there is nothing else to say about it.
    pub fn is_settled(&self) -> bool {
        self.is_ready()
            && !self.spec.unschedulable
            && self.faults().next().is_none()
            && self.status.identity.replacement_keys.is_empty()
    }

    /// The types of the conditions, other than `Ready`, that report a fault.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        let present =
            self.status.conditions.0.iter().filter(|it| it.status == Some(ConditionStatus::True));
        present.map(|condition| &*condition.r#type).filter(|kind| *kind != READY)
    }

    pub fn keep_alive(&self) -> Option<u16> {
        let seconds = self.metadata.annotations.get(KEEP_ALIVE_ANNOTATION)?.parse().ok();
        seconds.filter(|seconds| drupe_wire::limits::KEEP_ALIVE_SECONDS.contains(seconds))
    }

    /// Whether the node runs a master or the registry.
    pub fn is_manager(&self) -> bool {
        [MANAGER_LABEL, REGISTRY_LABEL].iter().any(|role| self.metadata.labels.contains_key(*role))
    }

    pub fn is_public(&self) -> bool {
        self.metadata.labels.contains_key(PUBLIC_LABEL)
    }

    pub fn collection(&self) -> String {
        let label = self.metadata.labels.get(COLLECTION_LABEL);
        label.map_or(collection::DEFAULT.into(), |value| collection::from_label_value(value))
    }

    /// Adds the taint of each role that the node has gained, and removes the taint of each role
    /// that it has lost. While the roles stay the same, an administrator may edit these taints like
    /// any other.
    pub fn follow_roles(&mut self, before: &Self) {
        let roles = [
            (MANAGER_LABEL, before.is_manager(), self.is_manager()),
            (PUBLIC_LABEL, before.is_public(), self.is_public()),
        ];
        for (key, _, has) in roles.into_iter().filter(|(_, had, has)| had != has) {
            self.spec.taints.retain(|taint| taint.key != key);
            self.spec.taints.extend(has.then(|| Taint::no_schedule(key)));
        }
        match (before.is_public(), self.is_public()) {
            (false, true) => {
                self.status.attributes.operator.insert("public_ip".into(), "true".into())
            }
            (true, false) => self.status.attributes.operator.remove("public_ip"),
            _ => return,
        };
        self.relabel();
    }

    /// Derives the labels from the attributes.
    pub fn relabel(&mut self) {
        let Attributes { operator, declared, detected } = &self.status.attributes;
        let hostname = (&HOSTNAME_LABEL.into(), &self.metadata.name.to_string());
        let all = detected.iter().chain(declared).chain([hostname]).chain(operator);
        self.metadata.labels = all.map(|(key, value)| (key.clone(), value.clone())).collect();
    }

    pub fn address(&self, kind: &str) -> Option<&str> {
        self.status.addresses.iter().find(|a| a.r#type == kind).map(|a| a.address.as_str())
    }

    /// Returns the node's IP address, which pods on the host network share.
    pub fn ip(&self) -> Option<&str> {
        self.address("InternalIP").or_else(|| self.address("ExternalIP"))
    }

    pub fn version(&self, part: Part) -> &str {
        match part {
            Part::Agent => self.status.node_info.kubelet_version.trim_start_matches('v'),
            Part::Os => &self.status.node_info.image_version,
        }
    }

    pub fn upgrade(&self, part: Part) -> Option<&NodeUpgrade> {
        self.status.upgrades.iter().find(|upgrade| upgrade.order.part == part)
    }

    /// The upgrade orders that the board has yet to carry out.
    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.status.upgrades.iter().filter(|it| it.phase < Phase::Done).map(|it| &it.order)
    }

    /// Returns the current boot ID if a reboot has been requested since the board booted.
    pub fn pending_reboot(&self) -> Option<&String> {
        let boot = &self.status.node_info.boot_id;
        self.metadata.annotations.get(REBOOT_ANNOTATION).filter(|id| !id.is_empty() && *id == boot)
    }

    pub fn download_kilobits(&self) -> Option<u32> {
        let rate = self.metadata.annotations.get(DOWNLOAD_RATE_ANNOTATION)?.parse().ok();
        rate.filter(|rate| *rate >= MIN_DOWNLOAD_KILOBITS)
    }

    /// The platform of the images that the board runs, as in `linux/arm/v7`.
    pub fn platform(&self) -> Option<String> {
        let arch = self.status.attributes.detected.get("arch")?;
        Some(format!("linux/{}", arch.replace("armv", "arm/v")))
    }

    pub fn log_level(&self) -> Option<LogLevel> {
        LogLevel::deserialize(Value::from(&**self.metadata.annotations.get(LOG_LEVEL_ANNOTATION)?))
            .ok()
    }

    /// Whether the board's agent supports this feature. An unknown level counts as supported:
    /// either the node comes from a file given to `drupe plan`, or its board has not connected yet
    /// and gets no pods anyway.
    pub fn supports(&self, feature: Feature) -> bool {
        let level = self.status.protocol_level;
        level == 0
            || level >= feature.level()
                && (!feature.needs_network() || self.status.network.is_some())
    }

    pub fn subnet(&self) -> Option<Subnet> {
        self.spec.pod_cidr.parse().ok().map(|range: Ipv4Net| Subnet::of(range.addr()))
    }

    pub fn network_key(&self) -> Option<network::Key> {
        let mut key = network::Key::default();
        hex::decode_to_slice(&self.status.network.as_ref()?.public_key, &mut key.0)
            .ok()
            .map(|()| key)
    }

    /// Whether other boards can reach this board's pods, as far as the master knows.
    pub fn is_on_network(&self) -> bool {
        self.status.network.is_some()
            && !self.spec.pod_cidr.is_empty()
            && !self.status.conditions.is_true(NETWORK_UNAVAILABLE)
    }

    /// The address at which clients outside the fleet reach a public board.
    pub fn public_address(&self) -> Option<IpAddr> {
        let given = self.metadata.annotations.get(PUBLIC_ADDRESS_ANNOTATION).map(String::as_str);
        given.or(self.address("ExternalIP")).or(self.ip())?.parse().ok()
    }

    /// The addresses at which other boards may be able to open a tunnel to this one.
    pub fn tunnel_addresses(&self) -> Vec<SocketAddr> {
        let port = self.status.network.as_ref().map(|it| it.port).filter(|port| *port != 0);
        let given = self.metadata.annotations.get(PUBLIC_ADDRESS_ANNOTATION);
        let all = given
            .map(String::as_str)
            .into_iter()
            .chain(self.status.addresses.iter().map(|it| &*it.address));
        all.filter_map(|ip| Some(SocketAddr::new(ip.parse().ok()?, port?))).collect()
    }

    pub fn site(&self) -> Option<&String> {
        SITE_LABELS.iter().find_map(|key| self.metadata.labels.get(*key))
    }

    /// Returns a copy for storage, without the status that the board will report again.
    fn without_observations(&self) -> Self {
        let mut node = self.clone();
        // A lost board will not report, so keep the time at which it left. This costs no write,
        // because `is_lost` changes with it.
        let left = self
            .status
            .conditions
            .get(READY)
            .filter(|_| self.status.is_lost && !self.is_connected());
        node.status.conditions = Conditions(Vec::from_iter(left.map(|it| Condition {
            r#type: READY.into(),
            status: it.status,
            last_transition_time: it.last_transition_time,
            ..Condition::default()
        })));
        for upgrade in &mut node.status.upgrades {
            upgrade.percent = 0;
            if upgrade.phase != Phase::Failed {
                upgrade.message.clear();
            }
        }
        node
    }
}

/// The node's state in a few words, as `get` and `describe` show it.
pub fn node_status(node: &Node) -> String {
    let ready = if node.is_ready() { "Ready" } else { "NotReady" };
    let marks = [
        (true, ready),
        (node.spec.unschedulable, "SchedulingDisabled"),
        (node.is_ahead(), AHEAD),
        (!node.status.identity.replacement_keys.is_empty(), "Replacement"),
    ];
    marks
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, word)| *word)
        .collect::<Vec<_>>()
        .join(",")
}

pub fn roles(node: &Node) -> String {
    let roles =
        node.metadata.labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    roles.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_at_which_a_lost_board_left_outlives_a_restart() {
        let leave = |node: &mut Node, why, time| {
            node.status.conditions.set(READY, ConditionStatus::Unknown, "", why, Time(time));
        };
        let mut node = Node::default();
        leave(&mut node, "It left", 100);
        assert_eq!(node.without_observations(), Node::default());

        node.status.is_lost = true;
        let mut loaded = node.without_observations();
        leave(&mut loaded, "The master has restarted", 900);
        assert_eq!(loaded.status.conditions.0[0].last_transition_time, Some(Time(100)));
        assert_eq!(loaded.without_observations(), node.without_observations());
    }
}
