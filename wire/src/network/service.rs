//! Services, as one board sees them.

use std::net::Ipv4Addr;

use drupe_macros::record;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::address::Protocol;

/// A board's question about a Service. The master keeps the answer, a [`Name`], in the board's
/// assignment for as long as the board reports the question.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lookup {
    Name { namespace: String, name: String },
    Address(Ipv4Addr),
    NodePort(Protocol, u16),
}

/// What `NAME.NAMESPACE.svc` stands for. If it has neither a Service nor a stack, the name does not
/// exist.
#[record]
pub struct Name {
    pub namespace: String,
    pub name: String,
    /// The namespace does not exist, and so no other name in it does either.
    pub lacks_namespace: bool,
    /// It has only the board's own pods. Looking it up gets the others.
    pub is_partial: bool,
    /// Whether it answers one of the board's lookups. The master also sends some names unasked.
    pub is_looked_up: bool,
    pub service: Option<Service>,
    /// The containers of the Compose stack with this name.
    pub stack: Vec<Endpoint>,
}

#[record]
pub struct Service {
    pub uid: String,
    /// The cluster IP. A headless Service has none.
    pub address: Option<Ipv4Addr>,
    pub external_name: String,
    pub ports: Vec<ServicePort>,
    /// The board's own endpoints, and some of the others.
    pub endpoints: Vec<Endpoint>,
    /// How long a client keeps its endpoint after its last connection. Zero means not at all.
    pub affinity_seconds: u32,
    /// Whether connections to the cluster IP may go only to this board's endpoints.
    pub is_internal_local: bool,
    /// The same, for connections to the board's own addresses.
    pub is_external_local: bool,
    /// Whether the board's own pods are used even while they are not ready.
    pub ignores_readiness: bool,
    /// Set if this board is a load balancer for the Service: the clients that it accepts.
    pub public_to: Vec<Ipv4Net>,
}

#[record]
pub struct ServicePort {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    /// Zero means that there is no node port.
    pub node_port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub address: Ipv4Addr,
    /// The endpoint's port for each of the Service's ports. Zero means that it does not serve one.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub ports: Vec<u16>,
    /// Its DNS label under the Service or the stack.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub hostname: String,
    /// The pod's uid, if it is on this board. The board itself then decides whether it is ready.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub local_pod: String,
    /// Of the endpoints that work, only those with the lowest rank are used.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rank: u8,
}

impl Name {
    pub fn lookup(&self) -> Lookup {
        Lookup::Name { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn exists(&self) -> bool {
        self.service.is_some() || !self.stack.is_empty()
    }

    pub fn answers(&self, lookup: &Lookup) -> bool {
        match (lookup, &self.service) {
            (Lookup::Name { namespace, name }, _) => {
                *namespace == self.namespace && (*name == self.name || self.lacks_namespace)
            }
            (Lookup::Address(address), Some(service)) => service.address == Some(*address),
            (Lookup::NodePort(protocol, port), Some(service)) => {
                service.ports.iter().any(|it| (it.protocol, it.node_port) == (*protocol, *port))
            }
            (_, None) => false,
        }
    }
}
