//! Service: a stable name and ports for the pods that match a selector.

use std::fmt;
use std::ops::RangeInclusive;

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use drupe_wire::{Labels, names};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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

/// A stable name and ports for the pods that match a selector.
#[schema(kind)]
pub struct Service {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The pods and the ports.
    #[field(proto = 2)]
    pub spec: ServiceSpec,
}

/// A Service's pods and ports.
#[schema]
pub struct ServiceSpec {
    /// `NodePort` also opens a port on each board that has one of the pods. The default is
    /// `ClusterIP`.
    #[field(proto = 4)]
    pub r#type: Option<ServiceType>,
    /// The labels that select the Service's pods.
    #[field(proto = 2)]
    pub selector: Labels,
    /// The ports that the Service offers.
    #[field(proto = 1, merge_key = "port")]
    pub ports: Vec<ServicePort>,

    #[field(proto = 18, unsupported = Ignore)]
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    #[field(proto = 19, unsupported = Ignore)]
    ip_families: Vec<String>,
    #[field(proto = 17, unsupported = Ignore)]
    ip_family_policy: String,
    #[field(proto = 11, unsupported = Ignore)]
    external_traffic_policy: String,
    #[field(proto = 22, unsupported = Ignore)]
    internal_traffic_policy: String,
    #[field(proto = 3, unsupported = Warn)]
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[field(proto = 7, unsupported = Warn, default = "None")]
    session_affinity: String,
    #[field(proto = 14, unsupported = Warn)]
    session_affinity_config: Value,
    #[field(proto = 8, unsupported = Warn)]
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    #[field(proto = 21, unsupported = Warn)]
    load_balancer_class: String,
    #[field(proto = 20, unsupported = Warn, default = "true")]
    allocate_load_balancer_node_ports: bool,
    #[field(proto = 12, unsupported = Warn)]
    health_check_node_port: i64,
    #[field(proto = 23, unsupported = Warn)]
    traffic_distribution: String,
    #[field(proto = 10, unsupported = Refuse)]
    external_name: String,
    #[field(proto = 5, unsupported = Refuse)]
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    #[field(proto = 9, unsupported = Refuse)]
    load_balancer_source_ranges: Vec<String>,
    #[field(proto = 13, unsupported = Refuse, default = "false")]
    publish_not_ready_addresses: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    /// Behaves like `NodePort`. The Service gets no external address.
    LoadBalancer,
}

string_enums!(ServiceType);

impl Resource for Service {
    const API: Api = Api { names: Names::DnsLabel, is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Type", |it, _| variant_name(it.spec.r#type)),
        Column::new("Port(s)", |it, _| comma_list(&it.spec.ports)),
        Column::AGE,
        Column::wide("Selector", |it, _| pairs(&it.spec.selector).join(",")),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        self.spec.r#type.get_or_insert(ServiceType::ClusterIP);
        for port in &mut self.spec.ports {
            port.protocol.get_or_insert_default();
            port.target_port.get_or_insert(Port::Number(port.port));
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        labels("spec.selector", &spec.selector, findings);
        for (field, _) in [("selector", spec.selector.len()), ("ports", spec.ports.len())]
            .iter()
            .filter(|(_, n)| *n == 0)
        {
            findings.refuse(Problem::new(join("spec", field), "is required"));
        }
        if spec.r#type == Some(ServiceType::LoadBalancer) {
            findings
                .warn(Problem::new("spec.type", "is LoadBalancer, which is a NodePort in Drupe"));
        }
        for (i, (path, port)) in items("spec.ports", &spec.ports, findings).into_iter().enumerate()
        {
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
            if spec.ports[..i].iter().any(|other| {
                other.name == port.name
                    || (other.port, other.protocol) == (port.port, port.protocol)
            }) {
                refuse("name", "repeats the name or the port number of an earlier port");
            }
            if !port.name.is_empty() {
                findings.name(&join(&path, "name"), &port.name, names::dns_label);
            }
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl Service {
    pub fn selects(&self, pod: &Pod) -> bool {
        pod.metadata.namespace == self.metadata.namespace
            && self
                .spec
                .selector
                .iter()
                .all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
    }

    pub fn has_node_ports(&self) -> bool {
        self.spec.r#type != Some(ServiceType::ClusterIP)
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
