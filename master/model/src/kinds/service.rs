//! Service: a stable name and address for the pods that match a selector.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use drupe_wire::network::Ipv4Net;
use drupe_wire::{Labels, names};
use serde::{Deserialize, Serialize};

use crate::defaulted::Defaulted;
use crate::kinds::pod::Pod;
use crate::meta::{Metadata, pairs};
use crate::pod_spec::container::Container;
use crate::pod_spec::probe::Port;
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Api, Column, Names, Resource, SelectableField, Storage, Workload, comma_list, variant_name,
};
use crate::schema::string_enums;
use crate::validate::{items, labels};

pub const NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;
/// The `clusterIP` of a headless Service.
pub const HEADLESS: &str = "None";
const AFFINITY_SECONDS: RangeInclusive<u32> = 1..=86_400;
const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;

/// A stable name and address for the pods that match a selector.
#[schema(kind)]
pub struct Service {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The pods and the ports.
    #[field(proto = 2)]
    pub spec: ServiceSpec,
    /// What the master observes. Users cannot write it.
    #[field(proto = 3)]
    pub status: ServiceStatus,
}

/// A Service's pods and ports.
#[schema]
pub struct ServiceSpec {
    /// `NodePort` also opens a port on every board, and `LoadBalancer` opens the Service's own ports
    /// on the public boards. The default is `ClusterIP`.
    #[field(proto = 4)]
    pub r#type: Option<ServiceType>,
    /// The labels of the pods. Without it, the endpoints are those that you write yourself.
    #[field(proto = 2, atomic)]
    pub selector: Labels,
    /// The ports that the Service offers.
    #[field(proto = 1, merge_key = "port", second_key = "protocol")]
    pub ports: Vec<ServicePort>,
    /// The Service's address. The master chooses one if this is unset. `None` makes the Service
    /// headless, so that its name resolves to its pods.
    #[field(proto = 3)]
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    /// A list that holds only `clusterIP`.
    #[field(proto = 18)]
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    /// For the type `ExternalName`: the DNS name of which the Service's name is an alias.
    #[field(proto = 10)]
    pub external_name: String,
    /// `ClientIP` sends each client's connections to the same pod. The default is `None`.
    #[field(proto = 7)]
    pub session_affinity: Option<SessionAffinity>,
    /// How long that lasts.
    #[field(proto = 14)]
    pub session_affinity_config: Option<AffinityConfig>,
    /// `Local` sends a pod's connections only to pods on the same board. The default is `Cluster`.
    #[field(proto = 22)]
    pub internal_traffic_policy: Option<TrafficPolicy>,
    /// The same, for connections to a node port or a load balancer.
    #[field(proto = 11)]
    pub external_traffic_policy: Option<TrafficPolicy>,
    /// Prefer the pods at the client's site, or on its board.
    #[field(proto = 23)]
    pub traffic_distribution: Option<TrafficDistribution>,
    /// Use the pods even while they are not ready.
    #[field(proto = 13)]
    pub publish_not_ready_addresses: bool,
    /// The clients that a load balancer accepts, as CIDR ranges. The default is all of them.
    #[field(proto = 9)]
    pub load_balancer_source_ranges: Vec<Ipv4Net>,
    /// Whether a load balancer gets node ports too. The default is true.
    #[field(proto = 20)]
    pub allocate_load_balancer_node_ports: Option<bool>,

    #[field(proto = 19, unsupported = Ignore)]
    ip_families: Vec<String>,
    #[field(proto = 17, unsupported = Ignore)]
    ip_family_policy: String,
    #[field(proto = 8, unsupported = Warn)]
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    #[field(proto = 21, unsupported = Warn)]
    load_balancer_class: String,
    #[field(proto = 12, unsupported = Warn)]
    health_check_node_port: i64,
    #[field(proto = 5, unsupported = Refuse)]
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
}

/// One port of a Service.
#[schema]
pub struct ServicePort {
    /// The port's name, which must be unique within the Service.
    #[field(proto = 1)]
    pub name: String,
    /// `TCP` or `UDP`. The default is `TCP`.
    #[field(proto = 2)]
    pub protocol: Option<Protocol>,
    /// The port that clients connect to.
    #[field(proto = 3)]
    pub port: u16,
    /// The pods' port, by number or name. The default is `port`.
    #[field(proto = 4)]
    pub target_port: Option<Port>,
    /// The port on the boards, from 30000 to 32767. The master chooses one if this is unset.
    #[field(proto = 5)]
    pub node_port: u16,
    /// A hint for proxies, such as `http`.
    #[field(proto = 6)]
    pub app_protocol: Defaulted<String>,
}

/// The settings of session affinity.
#[schema]
pub struct AffinityConfig {
    /// The settings for `ClientIP`.
    #[field(proto = 1)]
    #[serde(rename = "clientIP")]
    pub client_ip: ClientIpConfig,
}

/// The settings of session affinity by the client's address.
#[schema]
pub struct ClientIpConfig {
    /// How long after its last connection a client keeps its pod. The default is three hours.
    #[field(proto = 1)]
    pub timeout_seconds: Option<u32>,
}

/// Where a Service is reached from outside the fleet.
#[schema(keep_empty)]
pub struct ServiceStatus {
    /// The public boards that serve it.
    #[field(proto = 1)]
    pub load_balancer: LoadBalancerStatus,
}

/// The public boards that serve a Service or an Ingress.
#[schema]
pub struct LoadBalancerStatus {
    /// One item for each board.
    #[field(proto = 1)]
    pub ingress: Vec<PublicAddress>,
}

/// A public board's address.
#[schema]
pub struct PublicAddress {
    /// The IP address.
    #[field(proto = 1)]
    pub ip: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SessionAffinity {
    None,
    ClientIP,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TrafficDistribution {
    /// The older name of `PreferSameZone`.
    PreferClose,
    PreferSameZone,
    PreferSameNode,
}

string_enums!(ServiceType, SessionAffinity, TrafficPolicy, TrafficDistribution);

impl Resource for Service {
    const API: Api = Api { names: Names::DnsLabel, is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Type", |it, _| variant_name(it.spec.r#type)),
        Column::new("Cluster-IP", |it, _| it.spec.cluster_ip.clone()),
        Column::new("External-IP", |it, _| match it.status.load_balancer.to_string() {
            none if none.is_empty() && it.is(ServiceType::LoadBalancer) => "<pending>".into(),
            addresses => addresses + &it.spec.external_name,
        }),
        Column::new("Port(s)", |it, _| comma_list(&it.spec.ports)),
        Column::AGE,
        Column::wide("Selector", |it, _| pairs(&it.spec.selector).join(",")),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("spec.clusterIP", |it| it.spec.cluster_ip.clone()),
        ("spec.type", |it| variant_name(it.spec.r#type)),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        let kind = *spec.r#type.get_or_insert(ServiceType::ClusterIP);
        for port in &mut spec.ports {
            port.protocol.get_or_insert_default();
            port.target_port.get_or_insert(Port::Number(port.port));
        }
        if spec.cluster_ip.is_empty() {
            spec.cluster_ip = spec.cluster_ips.first().cloned().unwrap_or_default();
        }
        if *spec.session_affinity.get_or_insert(SessionAffinity::None) == SessionAffinity::None {
            spec.session_affinity_config = None;
        } else {
            let config = &mut spec.session_affinity_config.get_or_insert_default().client_ip;
            config.timeout_seconds.get_or_insert(DEFAULT_AFFINITY_SECONDS);
        }
        if kind != ServiceType::ExternalName {
            spec.internal_traffic_policy.get_or_insert(TrafficPolicy::Cluster);
        }
        if matches!(kind, ServiceType::NodePort | ServiceType::LoadBalancer) {
            spec.external_traffic_policy.get_or_insert(TrafficPolicy::Cluster);
        }
    }

    fn validate(&self, findings: &mut Findings) {
        labels("spec.selector", &self.spec.selector, findings);
        self.validate_type(findings);
        self.validate_ports(findings);
        if self.affinity_seconds().is_some_and(|seconds| !AFFINITY_SECONDS.contains(&seconds)) {
            let path = "spec.sessionAffinityConfig.clientIP.timeoutSeconds";
            findings.refuse(Problem::new(path, "must be from 1 to 86400"));
        }
        items("spec.loadBalancerSourceRanges", &self.spec.load_balancer_source_ranges, findings);
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl Service {
    pub fn selects(&self, pod: &Pod) -> bool {
        let matches = |(key, value)| pod.metadata.labels.get(key) == Some(value);
        pod.metadata.namespace == self.metadata.namespace
            && self.has_selector()
            && self.spec.selector.iter().all(matches)
    }

    pub fn has_selector(&self) -> bool {
        !self.spec.selector.is_empty() && !self.is(ServiceType::ExternalName)
    }

    pub fn is(&self, kind: ServiceType) -> bool {
        self.spec.r#type == Some(kind)
    }

    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == HEADLESS
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.spec.cluster_ip.parse().ok()
    }

    pub fn has_node_ports(&self) -> bool {
        self.is(ServiceType::NodePort) || self.is(ServiceType::LoadBalancer)
    }

    pub fn node_ports(&self) -> impl Iterator<Item = (Protocol, u16)> {
        let ports = self.spec.ports.iter().filter(|port| port.node_port != 0);
        ports.map(|port| (port.protocol.unwrap_or_default(), port.node_port))
    }

    pub fn affinity_seconds(&self) -> Option<u32> {
        self.spec.session_affinity_config.as_ref()?.client_ip.timeout_seconds
    }

    fn validate_type(&self, findings: &mut Findings) {
        let spec = &self.spec;
        let mut refuse =
            |field, cause: &str| findings.refuse(Problem::new(join("spec", field), cause));
        if !spec.cluster_ip.is_empty() && !self.is_headless() && self.address().is_none() {
            refuse("clusterIP", "must be an IPv4 address or None");
        }
        if self.is_headless() && self.has_node_ports() {
            refuse("clusterIP", "can be None only for the type ClusterIP");
        }
        if spec.cluster_ips.len() > 1 {
            refuse("clusterIPs", "can have only one address, because Services have no IPv6");
        }
        if !spec.load_balancer_source_ranges.is_empty() && !self.is(ServiceType::LoadBalancer) {
            refuse("loadBalancerSourceRanges", "needs the type LoadBalancer");
        }
        if self.is(ServiceType::ExternalName) {
            let name = spec.external_name.strip_suffix('.').unwrap_or(&spec.external_name);
            return findings.name("spec.externalName", name, names::dns_name);
        }
        if !spec.external_name.is_empty() {
            refuse("externalName", "needs the type ExternalName");
        }
        if spec.ports.is_empty() && !self.is_headless() {
            refuse("ports", "is required");
        }
    }

    fn validate_ports(&self, findings: &mut Findings) {
        let ports = &self.spec.ports;
        for (index, (path, port)) in items("spec.ports", ports, findings).into_iter().enumerate() {
            let mut refuse =
                |field, cause: &str| findings.refuse(Problem::new(join(&path, field), cause));
            if port.port == 0 {
                refuse("port", "is required, from 1 to 65535");
            }
            if port.protocol == Some(Protocol::Sctp) {
                refuse("protocol", "must be TCP or UDP");
            }
            if port.node_port != 0 && self.has_node_ports() && !NODE_PORTS.contains(&port.node_port)
            {
                refuse(
                    "nodePort",
                    "must be from 30000 to 32767; for another port, use the pod's hostPort",
                );
            }
            if ports[..index].iter().any(|other| other.name == port.name) {
                refuse("name", "must differ from the names of the other ports");
            }
            if ports[..index].iter().any(|it| (it.port, it.protocol) == (port.port, port.protocol))
            {
                refuse("port", "is the number of an earlier port too");
            }
            if !port.name.is_empty() {
                findings.name(&join(&path, "name"), &port.name, names::dns_label);
            }
        }
    }
}

impl fmt::Display for LoadBalancerStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&comma_list(self.ingress.iter().map(|address| &address.ip)))
    }
}

impl ServicePort {
    /// Returns the container that serves this port, and the container's port number.
    pub fn target<'a>(&self, pod: &'a Pod) -> Option<(&'a Container, u16)> {
        let (spec, target) = (pod.running_spec(), self.target_port.as_ref()?);
        let declared = spec.all_containers().find_map(|container| {
            let port =
                container.ports.iter().filter(|port| port.protocol == self.protocol).find(|port| {
                    match target {
                        Port::Name(name) => port.name == *name,
                        Port::Number(number) => port.container_port == *number,
                    }
                });
            Some((container, port?.container_port))
        });
        match target {
            Port::Name(_) => declared,
            Port::Number(number) => declared.or(Some((spec.containers.first()?, *number))),
        }
    }
}

/// Formats the port as in `80:30080/TCP`.
impl fmt::Display for ServicePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.port)?;
        if self.node_port != 0 {
            write!(f, ":{}", self.node_port)?;
        }
        write!(f, "/{}", self.protocol.unwrap_or_default().as_str().to_uppercase())
    }
}
