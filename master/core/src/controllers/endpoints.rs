//! Lists the boards at which a Service can be reached from outside, as EndpointSlices.

use std::collections::BTreeMap;

use drupe_model::meta::Metadata;
use drupe_model::service::{Endpoint, EndpointConditions, EndpointPort, NAME_LABEL, ServicePort};
use drupe_model::{EndpointSlice, Kind, Node, Pod, Service, Shared};

use super::Action;

/// The Service's node port, or else the one that the pod itself has on its board.
fn board_port(port: &ServicePort, pod: &Pod) -> Option<u16> {
    let (container, target) = port.target(pod)?;
    let published = container
        .ports
        .iter()
        .find(|each| (each.container_port, each.protocol) == (target, port.protocol));
    let own = if pod.running_spec().host_network {
        Some(target)
    } else {
        published.map(|each| each.host_port)
    };
    [Some(port.node_port), own].into_iter().flatten().find(|&number| number != 0)
}

/// `pods` are those that it selects, each with its node. Boards with the same ports share a slice.
pub fn decide<'a>(
    service: &Service,
    pods: impl Iterator<Item = (&'a Pod, &'a Node)>,
    mut slices: Vec<&EndpointSlice>,
) -> Vec<Action> {
    let mut groups = BTreeMap::<Vec<EndpointPort>, BTreeMap<(&str, &str), bool>>::new();
    for (pod, node) in pods.filter(|(pod, _)| pod.is_active()) {
        let ports = service.spec.ports.iter().filter_map(|port| {
            Some(EndpointPort {
                name: port.name.clone(),
                port: board_port(port, pod)?,
                protocol: port.protocol?,
            })
        });
        let ports: Vec<_> = ports.collect();
        if let Some(address) = node.ip().filter(|ip| !ports.is_empty() && !ip.contains(':')) {
            *groups.entry(ports).or_default().entry((&node.metadata.name, address)).or_default() |=
                pod.ready_since().is_some();
        }
    }
    let mut actions = Vec::new();
    for (ports, boards) in groups {
        let endpoints = boards.into_iter().map(|((node, address), ready)| Endpoint {
            addresses: vec![address.into()],
            node_name: node.into(),
            conditions: EndpointConditions { ready, serving: ready, terminating: false },
        });
        let known = slices
            .iter()
            .position(|slice| slice.ports == ports)
            .map(|index| slices.swap_remove(index));
        let metadata = known.map(|slice| slice.metadata.clone()).unwrap_or_else(|| Metadata {
            generate_name: format!("{}-", service.metadata.name),
            namespace: service.metadata.namespace.clone(),
            labels: Shared::from_iter([(NAME_LABEL.into(), service.metadata.name.clone())]),
            owner_references: vec![service.metadata.as_controller(Kind::Service)].into(),
            ..Metadata::default()
        });
        let slice = EndpointSlice {
            metadata,
            address_type: "IPv4".into(),
            ports,
            endpoints: endpoints.collect(),
        }
        .into();
        actions.push(if known.is_some() {
            Action::Update(slice)
        } else {
            Action::Create(service.metadata.key(Kind::Service), slice)
        });
    }
    actions.extend(
        slices.into_iter().map(|slice| Action::Remove(slice.metadata.key(Kind::EndpointSlice))),
    );
    actions
}
