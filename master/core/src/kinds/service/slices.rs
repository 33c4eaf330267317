//! Lists a Service's pods in EndpointSlices, for clients of the API. Boards do not read these.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use drupe_model::kinds::endpoint_slice::{
    Endpoint, EndpointConditions, EndpointPort, TargetReference,
};
use drupe_model::kinds::service::ServicePort;
use drupe_model::{EndpointSlice, Kind, Node, Pod, Service};
use drupe_wire::level::Feature;
use smol_str::SmolStr;

use crate::action::Action;
use crate::controller::Members;
use crate::kinds::endpoints::{MAX_ENDPOINTS_PER_SLICE, new_slice};
use crate::network::backends::Source;
use crate::store::{Store, Term};

/// Endpoints by their ports, and then by their pods' names. Only endpoints with the same ports can
/// share a slice.
type Endpoints = BTreeMap<Vec<EndpointPort>, BTreeMap<SmolStr, Endpoint>>;

#[derive(Default)]
pub struct State {
    /// What the slices were made for: the Service's uid and generation, and whether boards'
    /// addresses were preferred.
    basis: (SmolStr, u64, bool),
    /// The pods in slices that were just requested. Creating those slices may have failed.
    unconfirmed: Members,
}

/// Brings the slices up to date for these changed pods.
pub fn reconcile(
    service: &Service,
    state: &mut State,
    mut pods: Members,
    store: &Store,
) -> Vec<Action> {
    let slices = store.controlled::<EndpointSlice>(&service.metadata);
    // A proxy on a public board that is not on the network cannot reach pods' addresses.
    let prefers_boards =
        store.find_all(&Term::Public).any(|it: &Node| !it.supports(Feature::Network));
    let basis = (service.metadata.uid.clone(), service.metadata.generation, prefers_boards);
    if std::mem::replace(&mut state.basis, basis) != state.basis {
        pods.extend(store.pods_selected_by(service).map(|pod| pod.metadata.name.clone()));
        pods.extend(slices.iter().flat_map(|slice| &slice.endpoints).map(|it| pod_name(it).into()));
    }
    pods.append(&mut state.unconfirmed);

    let mut wanted = Endpoints::new();
    for pod in pods.iter().filter_map(|name| store.peek::<Pod>(&service.metadata.namespace, name)) {
        for (ports, endpoint) in endpoints(service, &pod, prefers_boards, store) {
            wanted.entry(ports).or_default().insert(pod.metadata.name.clone(), endpoint);
        }
    }
    let refreshed = Vec::from_iter(slices.iter().map(|slice| refresh(slice, &pods, &mut wanted)));
    let mut actions = Vec::new();
    for (slice, refreshed) in slices.into_iter().zip(refreshed) {
        actions.extend(fill(slice, refreshed, &mut wanted));
    }
    for (ports, endpoints) in wanted {
        state.unconfirmed.extend(endpoints.keys().cloned());
        for some in Vec::from_iter(endpoints.into_values()).chunks(MAX_ENDPOINTS_PER_SLICE) {
            let slice = new_slice(Kind::Service, &service.metadata, ports.clone(), some.into());
            actions.push(Action::Create(service.metadata.key(Kind::Service), slice.into()));
        }
    }
    actions
}

fn pod_name(endpoint: &Endpoint) -> &str {
    endpoint.target_ref.as_ref().map_or("", |target| &target.name)
}

/// Returns the pod's endpoints, each with its ports.
fn endpoints(
    service: &Service,
    pod: &Pod,
    prefers_boards: bool,
    store: &Store,
) -> Vec<(Vec<EndpointPort>, Endpoint)> {
    let node = pod.node().filter(|_| service.selects(pod) && !pod.is_finished());
    let Some(node) = node.and_then(|name| store.peek::<Node>("", name)) else { return Vec::new() };
    let node = &*node;
    let (is_serving, is_deleted) = (pod.ready_since().is_some(), pod.metadata.is_deleted());
    let endpoint = |address: Ipv4Addr, numbers: Vec<u16>, hostname: String| {
        let served = service.spec.ports.iter().zip(numbers).filter(|(_, number)| *number != 0);
        let ports = served.map(|(it, port)| EndpointPort {
            name: it.name.clone(),
            port,
            protocol: it.protocol.unwrap_or_default(),
        });
        let endpoint = Endpoint {
            addresses: vec![address],
            conditions: EndpointConditions {
                ready: Some(is_serving && !is_deleted || service.spec.publish_not_ready_addresses),
                serving: Some(is_serving),
                terminating: Some(is_deleted),
            },
            hostname,
            target_ref: Some(TargetReference {
                kind: Kind::Pod.name().into(),
                namespace: pod.metadata.namespace.to_string(),
                name: pod.metadata.name.to_string(),
                uid: pod.metadata.uid.to_string(),
            }),
            node_name: node.metadata.name.to_string(),
            zone: node.site().cloned().unwrap_or_default(),
        };
        (ports.collect(), endpoint)
    };
    let board_ports =
        service.spec.ports.iter().map(|port| board_port(port, pod, node).unwrap_or(0));
    let board_ports = Vec::from_iter(board_ports);
    let board = node
        .ip()
        .and_then(|ip| ip.parse().ok())
        .filter(|_| board_ports.iter().any(|port| *port != 0));
    match board {
        Some(address) if prefers_boards || !node.is_on_network() => {
            vec![endpoint(address, board_ports, String::new())]
        }
        _ if !node.is_on_network() => Vec::new(),
        _ => {
            let own = Source::Service(service).endpoints(pod, node).into_iter();
            own.map(|it| endpoint(it.address, it.ports, it.hostname)).collect()
        }
    }
}

/// Returns the Service's node port, or else the pod's host port.
fn board_port(port: &ServicePort, pod: &Pod, node: &Node) -> Option<u16> {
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
    let has_node_ports =
        node.is_on_network() || node.status.protocol_level < Feature::Network.level();
    [has_node_ports.then_some(port.node_port), own]
        .into_iter()
        .flatten()
        .find(|&number| number != 0)
}

/// Returns the slice's endpoints, with those of the changed pods replaced or removed. The
/// replacements are taken out of `wanted`. Returns `None` if the slice has none of those pods.
fn refresh(
    slice: &EndpointSlice,
    changed: &Members,
    wanted: &mut Endpoints,
) -> Option<Vec<Endpoint>> {
    let is_in_slice =
        |pod: &SmolStr| slice.endpoints.binary_search_by(|it| pod_name(it).cmp(pod)).is_ok();
    if changed.len() < slice.endpoints.len() && !changed.iter().any(is_in_slice) {
        return None;
    }
    let current =
        slice.endpoints.iter().filter_map(|endpoint| match changed.contains(pod_name(endpoint)) {
            true => wanted.get_mut(&slice.ports)?.remove(pod_name(endpoint)),
            false => Some(endpoint.clone()),
        });
    Some(current.collect())
}

/// Gives the slice its refreshed endpoints, and as many new ones from `wanted` as it has room for.
fn fill(
    slice: &EndpointSlice,
    refreshed: Option<Vec<Endpoint>>,
    wanted: &mut Endpoints,
) -> Option<Action> {
    let room = MAX_ENDPOINTS_PER_SLICE
        .saturating_sub(refreshed.as_ref().unwrap_or(&slice.endpoints).len());
    let take_one = || Some(wanted.get_mut(&slice.ports)?.pop_first()?.1);
    let mut endpoints = Vec::from_iter(std::iter::from_fn(take_one).take(room));
    if endpoints.is_empty() && refreshed.is_none() {
        return None;
    }
    endpoints.extend(refreshed.unwrap_or_else(|| slice.endpoints.clone()));
    endpoints.sort_by(|a, b| pod_name(a).cmp(pod_name(b)));
    Some(match endpoints.is_empty() {
        true => Action::Remove(slice.metadata.key(Kind::EndpointSlice)),
        false => Action::Update(EndpointSlice { endpoints, ..slice.clone() }.into()),
    })
}
