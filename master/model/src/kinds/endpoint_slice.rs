//! EndpointSlice: some of the addresses behind a Service.

use std::net::Ipv4Addr;

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use drupe_wire::names;
use serde::Serialize;
use serde_json::Value;

use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, comma_list,
};
use crate::validate::items;

/// The label that names the slice's Service.
pub const NAME_LABEL: &str = "kubernetes.io/service-name";
/// Writing endpoints needs more than a deployer's role. An endpoint can be any address on a board's
/// LAN, and a node port would then expose it.
pub(super) const ACCESS: Access =
    Access::Namespaced { read: GrantRole::Viewer, write: GrantRole::Privileged };

/// Some of the addresses behind a Service. The master creates the slices of a Service that has a
/// selector, and you write those of any other.
#[schema(kind, keep_empty)]
pub struct EndpointSlice {
    /// The object's name and labels. The label `kubernetes.io/service-name` names the Service.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// Always `IPv4`.
    #[field(proto = 4)]
    pub address_type: String,
    /// The ports, which are the same for all of these endpoints.
    #[field(proto = 3)]
    pub ports: Vec<EndpointPort>,
    /// The endpoints.
    #[field(proto = 2)]
    pub endpoints: Vec<Endpoint>,
}

/// A port of some endpoints.
#[schema(keep_empty)]
#[derive(Eq, PartialOrd, Ord)]
pub struct EndpointPort {
    /// The name of the Service's port.
    #[field(proto = 1)]
    pub name: String,
    /// The number at the endpoint.
    #[field(proto = 3)]
    pub port: u16,
    /// `TCP` or `UDP`. The default is `TCP`.
    #[field(proto = 2)]
    pub protocol: Protocol,

    #[field(proto = 4, unsupported = Ignore)]
    app_protocol: String,
}

/// One backend of a Service.
#[schema]
pub struct Endpoint {
    /// The backend's address. Only the first one is used.
    #[field(proto = 1)]
    pub addresses: Vec<Ipv4Addr>,
    /// Whether the endpoint can receive traffic.
    #[field(proto = 2)]
    pub conditions: EndpointConditions,
    /// The endpoint's DNS label under a headless Service.
    #[field(proto = 3)]
    pub hostname: String,
    /// The pod that has the address.
    #[field(proto = 4)]
    pub target_ref: Option<TargetReference>,
    /// The board that the pod is on.
    #[field(proto = 6)]
    pub node_name: String,
    /// The site that the endpoint is at.
    #[field(proto = 7)]
    pub zone: String,

    #[field(proto = 8, unsupported = Warn)]
    hints: Value,
}

/// Whether an endpoint can take traffic.
#[schema]
pub struct EndpointConditions {
    /// Whether it should get new connections. The default is true.
    #[field(proto = 1)]
    pub ready: Option<bool>,
    /// Whether its pod is ready, even if the pod is being deleted.
    #[field(proto = 2)]
    pub serving: Option<bool>,
    /// Whether its pod is being deleted.
    #[field(proto = 3)]
    pub terminating: Option<bool>,
}

/// The object behind an endpoint.
#[schema]
pub struct TargetReference {
    /// The object's kind, such as `Pod`.
    #[field(proto = 1)]
    pub kind: String,
    /// Its namespace.
    #[field(proto = 2)]
    pub namespace: String,
    /// Its name.
    #[field(proto = 3)]
    pub name: String,
    /// Its uid.
    #[field(proto = 4)]
    pub uid: String,
}

impl Resource for EndpointSlice {
    const API: Api = Api { access: ACCESS, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::OnlyIf(|it| !it.is_generated());
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("AddressType", |it, _| it.address_type.clone()),
        Column::new("Ports", |it, _| comma_list(it.ports.iter().map(|port| port.port))),
        Column::new("Endpoints", |it, _| {
            comma_list(it.endpoints.iter().flat_map(|each| &each.addresses))
        }),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (!self.is_generated()).then_some((&self.ports, &self.endpoints))
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if self.address_type != "IPv4" {
            findings.refuse(Problem::new("addressType", "must be IPv4"));
        }
        if !self.metadata.labels.contains_key(NAME_LABEL) {
            let problem =
                Problem::new("metadata.labels", "names no Service, so the slice has no effect");
            findings.warn(problem.hint(format!("add the label {NAME_LABEL}")));
        }
        for (path, port) in items("ports", &self.ports, findings) {
            validate_port(&path, port.port, port.protocol, findings);
        }
        for (path, endpoint) in items("endpoints", &self.endpoints, findings) {
            let address = endpoint.addresses.first().copied();
            validate_address(&path, "addresses", address, &endpoint.hostname, findings);
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl EndpointSlice {
    /// Whether the master has made it, from a Service's pods or from an Endpoints object.
    pub fn is_generated(&self) -> bool {
        self.metadata.controller().is_some()
    }
}

pub(super) fn validate_port(path: &str, port: u16, protocol: Protocol, findings: &mut Findings) {
    if port == 0 {
        findings.refuse(Problem::new(join(path, "port"), "is required, from 1 to 65535"));
    }
    if protocol == Protocol::Sctp {
        findings.refuse(Problem::new(join(path, "protocol"), "must be TCP or UDP"));
    }
}

pub(super) fn validate_address(
    path: &str,
    field: &str,
    address: Option<Ipv4Addr>,
    hostname: &str,
    findings: &mut Findings,
) {
    let is_special = |ip: Ipv4Addr| {
        ip.is_loopback()
            || ip.is_link_local()
            || ip.is_unspecified()
            || ip.is_multicast()
            || ip.is_broadcast()
    };
    match address {
        None => findings.refuse(Problem::new(join(path, field), "is required")),
        Some(ip) if is_special(ip) => {
            let cause = "cannot be a loopback, link-local, multicast or broadcast address";
            findings.refuse(Problem::new(join(path, field), cause));
        }
        Some(_) => {}
    }
    if !hostname.is_empty() {
        findings.name(&join(path, "hostname"), hostname, names::dns_label);
    }
}
