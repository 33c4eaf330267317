//! Services, where they can be reached, and the routes that a reverse proxy reads.

use std::ops::RangeInclusive;

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::meta::Metadata;
use crate::pod::{Container, Protocol};
use crate::probe::Port;
use crate::{Labels, Pod};

pub const NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;
/// On an EndpointSlice.
pub const NAME_LABEL: &str = "kubernetes.io/service-name";

records! {
    pub struct Service {
        pub metadata: Metadata,
        pub spec: ServiceSpec,
    }

    pub struct ServiceSpec {
        pub r#type: Option<ServiceType>,
        pub selector: Labels,
        pub ports: Vec<ServicePort>,
    }

    pub struct ServicePort {
        pub name: String,
        pub protocol: Option<Protocol>,
        pub port: u16,
        pub target_port: Option<Port>,
        pub node_port: u16,
        pub app_protocol: String,
    }

    /// Drupe keeps it for a proxy to read, and routes nothing itself.
    pub struct Ingress {
        pub metadata: Metadata,
        pub spec: IngressSpec,
    }

    pub struct IngressSpec {
        pub ingress_class_name: String,
        pub default_backend: Option<IngressBackend>,
        pub rules: Vec<IngressRule>,
        pub tls: Vec<IngressTls>,
    }

    pub struct IngressRule {
        pub host: String,
        pub http: Option<IngressPaths>,
    }

    pub struct IngressPaths {
        pub paths: Vec<IngressPath>,
    }

    pub struct IngressPath {
        pub path: String,
        pub path_type: String,
        pub backend: IngressBackend,
    }

    pub struct IngressBackend {
        pub service: BackendService,
    }

    pub struct BackendService {
        pub name: String,
        pub port: BackendPort,
    }

    pub struct BackendPort {
        pub name: String,
        pub number: u16,
    }

    pub struct IngressTls {
        pub hosts: Vec<String>,
        pub secret_name: String,
    }

    pub struct IngressClass {
        pub metadata: Metadata,
        pub spec: IngressClassSpec,
    }

    pub struct IngressClassSpec {
        pub controller: String,
    }
}

// Clients expect every field of these, even when it is empty.

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice {
    pub metadata: Metadata,
    pub address_type: String,
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EndpointPort {
    pub name: String,
    pub port: u16,
    pub protocol: Protocol,
}

/// A board.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub addresses: Vec<String>,
    pub node_name: String,
    pub conditions: EndpointConditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndpointConditions {
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    /// It gets node ports, and no address of its own.
    LoadBalancer,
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
    /// The container that serves it, and its port there.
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
