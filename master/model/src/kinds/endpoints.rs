//! Endpoints: the older way to write the addresses behind a Service that has no selector.

use std::net::Ipv4Addr;

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use serde::Serialize;
use serde_json::Value;

use super::endpoint_slice::{ACCESS, validate_address, validate_port};
use crate::meta::Metadata;
use crate::problem::{Findings, Problem, join};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload, comma_list};
use crate::validate::items;

/// The addresses behind the Service of the same name, which must have no selector. The master
/// copies them into EndpointSlices. It creates no Endpoints itself.
#[schema(kind)]
pub struct Endpoints {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The addresses, grouped by their ports.
    #[field(proto = 2)]
    pub subsets: Vec<EndpointSubset>,
}

/// Addresses that have the same ports.
#[schema]
pub struct EndpointSubset {
    /// The addresses that get traffic.
    #[field(proto = 1)]
    pub addresses: Vec<EndpointAddress>,
    /// The addresses that get none for now.
    #[field(proto = 2)]
    pub not_ready_addresses: Vec<EndpointAddress>,
    /// The ports.
    #[field(proto = 3)]
    pub ports: Vec<SubsetPort>,
}

/// One backend of a Service.
#[schema]
pub struct EndpointAddress {
    /// The backend's IPv4 address.
    #[field(proto = 1)]
    pub ip: Option<Ipv4Addr>,
    /// Its DNS label under a headless Service.
    #[field(proto = 3)]
    pub hostname: String,

    #[field(proto = 2, unsupported = Ignore)]
    target_ref: Value,
    #[field(proto = 4, unsupported = Warn)]
    node_name: String,
}

/// A port of some addresses.
#[schema]
pub struct SubsetPort {
    /// The name of the Service's port.
    #[field(proto = 1)]
    pub name: String,
    /// The number at the addresses.
    #[field(proto = 2)]
    pub port: u16,
    /// `TCP` or `UDP`. The default is `TCP`.
    #[field(proto = 3)]
    pub protocol: Option<Protocol>,

    #[field(proto = 4, unsupported = Ignore)]
    app_protocol: String,
}

impl Resource for Endpoints {
    const API: Api = Api { access: ACCESS, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Endpoints", |it, _| {
            comma_list(it.subsets.iter().flat_map(|it| &it.addresses).filter_map(|it| it.ip))
        }),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.subsets
    }

    fn set_defaults(&mut self) {
        for port in self.subsets.iter_mut().flat_map(|subset| &mut subset.ports) {
            port.protocol.get_or_insert_default();
        }
    }

    fn validate(&self, findings: &mut Findings) {
        for (path, subset) in items("subsets", &self.subsets, findings) {
            for (path, port) in items(&join(&path, "ports"), &subset.ports, findings) {
                validate_port(&path, port.port, port.protocol.unwrap_or_default(), findings);
            }
            let lists = [
                ("addresses", &subset.addresses),
                ("notReadyAddresses", &subset.not_ready_addresses),
            ];
            for (field, list) in lists {
                for (path, address) in items(&join(&path, field), list, findings) {
                    validate_address(&path, "ip", address.ip, &address.hostname, findings);
                }
            }
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
