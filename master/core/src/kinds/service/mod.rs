//! Services: lists the boards at which each can be reached from outside, as EndpointSlices.

mod node_ports;

use std::collections::BTreeMap;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::endpoint_slice::{Endpoint, EndpointPort, NAME_LABEL};
use drupe_model::kinds::service::ServicePort;
use drupe_model::meta::Metadata;
use drupe_model::{Change, EndpointSlice, Kind, Node, Pod, Service, Shared, Time, Typed};

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::Store;

/// The same limit as in Kubernetes. With it, a change on one board rewrites only a small object.
const MAX_ENDPOINTS_PER_SLICE: usize = 100;

/// Endpoints by their ports, and then by their nodes. Only boards with the same ports can share a
/// slice.
type Endpoints = BTreeMap<Vec<EndpointPort>, BTreeMap<String, Endpoint>>;

#[derive(Default)]
pub struct State {
    /// The uid and the generation of the Service that the slices were made for.
    basis: (String, u64),
    /// The nodes in the slices that the last run tried to create. They are checked again, because
    /// the creation may have failed.
    unconfirmed: Members,
}

impl Admission for Service {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        node_ports::allocate(request.store, old, self)
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Controller for Service {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::Node, watch_nodes),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        state: &mut State,
        mut nodes: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let store = context.store;
        let slices = store.controlled::<EndpointSlice>(&self.metadata);
        let basis = (self.metadata.uid.clone(), self.metadata.generation);
        if std::mem::replace(&mut state.basis, basis) != state.basis {
            nodes.extend(store.pods_selected_by(self).filter_map(Pod::node).map(Into::into));
            nodes.extend(
                slices.iter().flat_map(|slice| &slice.endpoints).map(|it| it.node_name.clone()),
            );
        }
        nodes.append(&mut state.unconfirmed);

        let mut wanted = endpoints(self, &nodes, store);
        let refreshed =
            Vec::from_iter(slices.iter().map(|slice| refresh(slice, &nodes, &mut wanted)));
        let mut actions = Vec::new();
        for (slice, refreshed) in slices.into_iter().zip(refreshed) {
            actions.extend(fill(slice, refreshed, &mut wanted));
        }
        for (ports, endpoints) in wanted {
            state.unconfirmed.extend(endpoints.keys().cloned());
            let endpoints = Vec::from_iter(endpoints.into_values());
            let slices =
                endpoints.chunks(MAX_ENDPOINTS_PER_SLICE).map(|some| new_slice(self, &ports, some));
            actions.extend(
                slices.map(|slice| Action::Create(self.metadata.key(Self::KIND), slice.into())),
            );
        }
        actions
    }
}

fn watch_pods(change: &Change, store: &Store, queue: &mut WorkQueue) {
    change.each().for_each(|pod| enqueue_services(pod, store, queue));
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let (old, new) = change.sides::<Node>();
    if old.map(Node::ip) != new.map(Node::ip) {
        let pods = store.pods_on(&change.object().metadata().name);
        pods.for_each(|pod| enqueue_services(pod, store, queue));
    }
}

fn enqueue_services(pod: &Pod, store: &Store, queue: &mut WorkQueue) {
    let Some(node) = pod.node() else { return };
    for service in store.services_selecting(pod) {
        queue.add_member(service.metadata.key(Kind::Service), node);
    }
}

/// Returns the endpoints that the Service should have on these nodes.
fn endpoints(service: &Service, nodes: &Members, store: &Store) -> Endpoints {
    let mut found = Endpoints::new();
    for name in nodes {
        let address = store.find::<Node>("", name).and_then(Node::ip);
        let Some(address) = address.filter(|ip| !ip.contains(':')) else { continue };
        for pod in store.pods_on(name).filter(|pod| pod.is_active() && service.selects(pod)) {
            let ports = Vec::from_iter(service.spec.ports.iter().filter_map(|port| {
                Some(EndpointPort {
                    name: port.name.clone(),
                    port: board_port(port, pod)?,
                    protocol: port.protocol?,
                })
            }));
            if ports.is_empty() {
                continue;
            }
            let endpoint =
                found.entry(ports).or_default().entry(name.clone()).or_insert_with(|| Endpoint {
                    addresses: vec![address.into()],
                    node_name: name.clone(),
                    ..Endpoint::default()
                });
            endpoint.conditions.ready |= pod.ready_since().is_some();
            endpoint.conditions.serving = endpoint.conditions.ready;
        }
    }
    found
}

/// Returns the Service's node port, or else the pod's host port.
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

/// Returns the slice's endpoints, with those on the changed nodes replaced or removed. The
/// replacements are removed from `wanted`. May return `None` if the slice has none of those nodes.
fn refresh(
    slice: &EndpointSlice,
    changed: &Members,
    wanted: &mut Endpoints,
) -> Option<Vec<Endpoint>> {
    let is_in_slice =
        |node: &String| slice.endpoints.binary_search_by(|it| it.node_name.cmp(node)).is_ok();
    if changed.len() < slice.endpoints.len() && !changed.iter().any(is_in_slice) {
        return None;
    }
    let current =
        slice.endpoints.iter().filter_map(|endpoint| match changed.contains(&endpoint.node_name) {
            true => wanted.get_mut(&slice.ports)?.remove(&endpoint.node_name),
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
    endpoints.sort_by(|a, b| a.node_name.cmp(&b.node_name));
    Some(match endpoints.is_empty() {
        true => Action::Remove(slice.metadata.key(Kind::EndpointSlice)),
        false => Action::Update(EndpointSlice { endpoints, ..slice.clone() }.into()),
    })
}

fn new_slice(service: &Service, ports: &[EndpointPort], endpoints: &[Endpoint]) -> EndpointSlice {
    let metadata = Metadata {
        generate_name: format!("{}-", service.metadata.name),
        namespace: service.metadata.namespace.clone(),
        labels: Shared::from_iter([(NAME_LABEL.into(), service.metadata.name.clone())]),
        owner_references: vec![service.metadata.as_controller(Kind::Service)].into(),
        ..Metadata::default()
    };
    EndpointSlice {
        metadata,
        address_type: "IPv4".into(),
        ports: ports.into(),
        endpoints: endpoints.into(),
    }
}
