//! EndpointSlice: a subset of the boards where a Service is reachable from outside.

use drupe_macros::schema;
use drupe_wire::assignment::Protocol;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, READ_ONLY, Resource, SelectableField, Storage, Workload, comma_list,
};

/// The label that names the slice's Service.
pub const NAME_LABEL: &str = "kubernetes.io/service-name";

/// A subset of the boards where a Service is reachable from outside. The master creates it.
#[schema(kind, keep_empty)]
pub struct EndpointSlice {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// Always `IPv4`.
    pub address_type: String,
    /// The ports, which are the same on all of these boards.
    pub ports: Vec<EndpointPort>,
    /// The boards, sorted by name.
    pub endpoints: Vec<Endpoint>,
}

/// A port of a board.
#[schema(keep_empty)]
#[derive(Eq, PartialOrd, Ord)]
pub struct EndpointPort {
    /// The name of the Service's port.
    pub name: String,
    /// The port number on the board.
    pub port: u16,
    /// `TCP` or `UDP`.
    pub protocol: Protocol,
}

/// A board that has one of a Service's pods.
#[schema(keep_empty)]
pub struct Endpoint {
    /// The board's address.
    pub addresses: Vec<String>,
    /// The board's name.
    pub node_name: String,
    /// Whether the endpoint can receive traffic.
    pub conditions: EndpointConditions,
}

/// Whether an endpoint can take traffic.
#[schema(keep_empty)]
pub struct EndpointConditions {
    /// Whether at least one of the Service's pods on the board is ready.
    pub ready: bool,
    /// The same as `ready`.
    pub serving: bool,
    /// Always false.
    pub terminating: bool,
}

impl Resource for EndpointSlice {
    const API: Api = Api { verbs: READ_ONLY, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Nothing;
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

    fn spec(&self) -> impl PartialEq + Serialize {}

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
