//! `drupe reach`: whether a pod reaches a Service, by which path, and if not, what stops it.
//!
//! The master first checks what it knows. The pod's board then tries the connection itself.

use std::net::SocketAddrV4;

use drupe_model::api::failure::Failure;
use drupe_model::api::reach::{Reachability, Step};
use drupe_model::kinds::network_policy::Direction;
use drupe_model::kinds::service::{ServicePort, TrafficPolicy};
use drupe_model::pod_spec::network::NetworkOwner;
use drupe_model::{Key, Kind, Node, Pod, Service};
use drupe_wire::assignment::Protocol;
use drupe_wire::level::Feature;
use drupe_wire::network::{DOMAIN, Endpoint, Reach, Reached, Subnet, TargetResult};
use drupe_wire::report::NETWORK_UNAVAILABLE;
use drupe_wire::text::sanitize;

use crate::network::{NetworkState, policy};
use crate::store::Store;

/// The most endpoints that a board is asked to try.
const MAX_TARGETS: usize = 8;

#[derive(Default)]
pub struct Check {
    steps: Vec<Step>,
    /// What the pod's board should try. It is `None` if a step has already failed.
    pub trial: Option<Trial>,
    /// The endpoints among the trial's targets, in the same order. The Service's own address follows
    /// them.
    endpoints: Vec<Target>,
}

pub struct Trial {
    pub node: String,
    pub pod_uid: String,
    pub container: String,
    pub request: Reach,
}

struct Target {
    description: String,
    /// The other board that the endpoint is on.
    node: Option<String>,
    is_blocked: bool,
}

/// Splits `NAME[.NAMESPACE][:PORT]`.
pub fn parse_target<'a>(target: &'a str, namespace: &str) -> (Key, Option<&'a str>) {
    let (name, port) =
        target.split_once(':').map_or((target, None), |(name, port)| (name, Some(port)));
    let mut labels = name.split('.');
    let name = labels.next().unwrap_or_default();
    (Key::new(Kind::Service, labels.next().unwrap_or(namespace), name), port)
}

pub fn check(
    store: &Store,
    network: &NetworkState,
    pod: &Key,
    target: &str,
) -> Result<Check, Failure> {
    let pod =
        store.find::<Pod>(&pod.namespace, &pod.name).ok_or_else(|| Failure::not_found(pod))?;
    let mut check = Check::default();
    check.trial = check.prepare(store, network, pod, target);
    Ok(check)
}

impl Check {
    /// Records a step, and returns its value if it has passed.
    fn step<T>(&mut self, name: &str, outcome: Result<(T, String), String>) -> Option<T> {
        let words = outcome.as_ref().map(|(_, message)| message.clone()).map_err(Clone::clone);
        self.steps.push(Step::new(name, words));
        outcome.ok().map(|(value, _)| value)
    }

    fn prepare(
        &mut self,
        store: &Store,
        network: &NetworkState,
        pod: &Pod,
        target: &str,
    ) -> Option<Trial> {
        let (node, container) = self.step("network", source(pod, store))?;
        let (key, port) = parse_target(target, &pod.metadata.namespace);
        let (service, index) = self.step("service", service_port(&key, port, store))?;
        let port = &service.spec.ports[index];
        let all = network.endpoints(service, node, store);
        let endpoints = self.step("endpoints", usable(all, service, index, store))?;

        let protocol = port.protocol.unwrap_or_default();
        let mut targets = Vec::new();
        for endpoint in endpoints.iter().take(MAX_TARGETS) {
            let address = SocketAddrV4::new(endpoint.address, endpoint.ports[index]);
            let (server, board) =
                (pod_at(endpoint, store), store.node_with(Subnet::of(endpoint.address)));
            let description = match (server, board) {
                (Some(it), _) => {
                    format!("pod/{} on {} at {address}", it.metadata.name, it.spec.node_name)
                }
                (None, Some(board)) => {
                    format!("the host network of {} at {address}", board.metadata.name)
                }
                (None, None) => address.to_string(),
            };
            let blocker = blocker(pod, node, server, (protocol, address), store);
            self.steps.extend(
                blocker.as_ref().map(|it| Step::new("policy", Err(format!("{it} {description}")))),
            );
            let node =
                board.map(|it| it.metadata.name.to_string()).filter(|it| *it != node.metadata.name);
            self.endpoints.push(Target { description, node, is_blocked: blocker.is_some() });
            targets.push(address);
        }
        if self.endpoints.iter().all(|it| it.is_blocked) {
            return None;
        }
        if !self.endpoints.iter().any(|it| it.is_blocked) {
            self.steps.push(Step::new("policy", Ok("no NetworkPolicy blocks it".into())));
        }
        targets.extend(service.address().map(|ip| SocketAddrV4::new(ip, port.port)));
        let name = format!("{}.{}.svc.{DOMAIN}", key.name, key.namespace);
        let request = Reach { name, targets, connects: protocol == Protocol::Tcp };
        Some(Trial {
            node: node.metadata.name.to_string(),
            pod_uid: pod.metadata.uid.to_string(),
            container,
            request,
        })
    }

    /// Adds what the board has found, or why it could not be asked.
    pub fn finish(mut self, reached: Option<Result<Reached, String>>) -> Reachability {
        match (reached, self.trial.take()) {
            (Some(Ok(reached)), Some(trial)) => self.add_results(&trial.request, &reached),
            (Some(Err(cause)), _) => self.steps.push(Step::new("connection", Err(cause))),
            _ => {}
        }
        Reachability { reaches: self.steps.iter().all(|step| step.passed), steps: self.steps }
    }

    fn add_results(&mut self, request: &Reach, reached: &Reached) {
        let addresses =
            Vec::from_iter(reached.addresses.iter().take(MAX_TARGETS).map(ToString::to_string));
        self.steps.push(Step::new(
            "dns",
            match addresses.is_empty() {
                true => Err(format!(
                    "{} does not resolve: {}",
                    request.name,
                    sanitize(&reached.dns_error)
                )),
                false => Ok(format!("{} is {}", request.name, addresses.join(", "))),
            },
        ));
        let connection = |description: &str, result: &TargetResult| match &*result.error {
            "" => Ok(format!("{description} accepted a connection in {} ms", result.millis)),
            error => Err(format!("{description}: {}", sanitize(error))),
        };
        for (target, result) in
            self.endpoints.iter().zip(&reached.targets).filter(|(it, _)| !it.is_blocked)
        {
            if let Some(node) = &target.node {
                self.steps.push(Step::new(
                    "path",
                    match &*result.path {
                        "" => {
                            Err(format!("no tunnel to {node} opens, directly or through a relay"))
                        }
                        path => Ok(format!("to {node}: {}", sanitize(path))),
                    },
                ));
            }
            if request.connects && (target.node.is_none() || !result.path.is_empty()) {
                self.steps.push(Step::new("connection", connection(&target.description, result)));
            }
        }
        let own = request.targets.iter().zip(&reached.targets).nth(self.endpoints.len());
        if let Some((address, result)) =
            own.filter(|_| request.connects && self.steps.iter().all(|it| it.passed))
        {
            self.steps.push(Step::new(
                "connection",
                connection(&format!("the Service at {address}"), result),
            ));
        }
    }
}

/// Returns the pod's node, and a running container that has a network.
fn source<'a>(pod: &Pod, store: &'a Store) -> Result<((&'a Node, String), String), String> {
    let node = pod
        .node()
        .and_then(|name| store.find::<Node>("", name))
        .ok_or("the pod is on no board yet")?;
    let (name, spec) = (&node.metadata.name, pod.running_spec());
    if node.status.protocol_level == 1 {
        return Err(format!(
            "the agent of {name} is too old for {}; upgrade the agent",
            Feature::Network
        ));
    }
    if !node.is_on_network() {
        let cause = node.status.conditions.get(NETWORK_UNAVAILABLE).map(|it| &*it.message);
        return Err(format!(
            "{name} is not on the network: {}",
            cause.unwrap_or("its agent has it turned off")
        ));
    }
    let is_running = |name: &str| {
        pod.status.container_statuses.iter().any(|it| it.name == name && it.state.running.is_some())
    };
    let mut running = spec.containers.iter().filter(|it| is_running(&it.name));
    let found = running.find_map(|it| Some((it, pod.address(it, node)?)));
    let (container, address) = found.ok_or("the pod has no running container with a network")?;
    let place = if spec.network_owner(container) == Some(NetworkOwner::Host) {
        "the host network of "
    } else {
        ""
    };
    Ok((
        (node, container.name.clone()),
        format!("pod/{} is at {address} on {place}{name}", pod.metadata.name),
    ))
}

/// Returns the Service, and the index of the port.
fn service_port<'a>(
    key: &Key,
    port: Option<&str>,
    store: &'a Store,
) -> Result<((&'a Service, usize), String), String> {
    let service = store.find::<Service>(&key.namespace, &key.name);
    let service = service.ok_or_else(|| format!("there is no {key} in {}", key.namespace))?;
    if !service.spec.external_name.is_empty() {
        return Err(format!("{key} is only a DNS alias of {}", service.spec.external_name));
    }
    let is_named =
        |it: &ServicePort| port.is_none_or(|port| it.name == port || it.port.to_string() == port);
    let index = service.spec.ports.iter().position(is_named).ok_or_else(|| {
        let ports = Vec::from_iter(service.spec.ports.iter().map(|it| it.port.to_string()));
        format!("{key} has no such port; its ports are [{}]", ports.join(", "))
    })?;
    Ok(((service, index), format!("{key} has the port {}", service.spec.ports[index])))
}

/// Returns the endpoints that the board chooses from.
fn usable(
    mut endpoints: Vec<Endpoint>,
    service: &Service,
    index: usize,
    store: &Store,
) -> Result<(Vec<Endpoint>, String), String> {
    let is_local_only = service.spec.internal_traffic_policy == Some(TrafficPolicy::Local);
    endpoints.retain(|endpoint| {
        let is_ready =
            |pod: &Pod| pod.metadata.uid == endpoint.local_pod && pod.ready_since().is_some();
        endpoint.ports[index] != 0
            && match endpoint.local_pod.is_empty() {
                true => !is_local_only,
                false => {
                    service.spec.publish_not_ready_addresses
                        || store.pods_selected_by(service).any(|pod| is_ready(&pod))
                }
            }
    });
    let best = endpoints.iter().map(|endpoint| endpoint.rank).min();
    endpoints.retain(|endpoint| Some(endpoint.rank) == best);
    let pods = Vec::from_iter(store.pods_selected_by(service).map(|pod| pod.ready_since()));
    let ready = pods.iter().flatten().count();
    Err(match endpoints.len() {
        0 if !service.has_selector() => {
            "it has no selector, and no ready EndpointSlice has that port".into()
        }
        0 if pods.is_empty() => "its selector matches no pod".into(),
        0 if ready == 0 => format!("none of the pods that it selects is ready, of {}", pods.len()),
        0 if is_local_only => {
            "its internalTrafficPolicy is Local, and none of its ready pods is on this board".into()
        }
        0 => "its ready pods lack the target port, or their boards are not on the network".into(),
        count => return Ok((endpoints, format!("the pod's board uses {count}"))),
    })
}

fn pod_at<'a>(endpoint: &Endpoint, store: &'a Store) -> Option<&'a Pod> {
    let node = store.node_with(Subnet::of(endpoint.address))?;
    let has_it = |pod: &&Pod| pod.status.addresses.iter().any(|it| it.ip == Some(endpoint.address));
    store.pods_on(&node.metadata.name).filter(|pod| !pod.is_finished()).find(has_it)
}

/// Says which policies block the connection. The words are followed by the server.
fn blocker(
    client: &Pod,
    node: &Node,
    server: Option<&Pod>,
    (protocol, to): (Protocol, SocketAddrV4),
    store: &Store,
) -> Option<String> {
    let own = client.status.addresses.first().and_then(|it| it.ip);
    // A pod always reaches itself, and a board always reaches its own pods.
    if server.is_some_and(|it| {
        it.metadata.uid == client.metadata.uid || own.is_none() && it.node() == client.node()
    }) {
        return None;
    }
    let (from, port) = (own.or(node.subnet().map(Subnet::gateway))?, (protocol, to.port()));
    let egress = policy::blocking(Direction::Egress, client, (server, *to.ip()), port, store);
    let ingress = server
        .map(|it| policy::blocking(Direction::Ingress, it, (Some(client), from), port, store));
    let (direction, policies) =
        if egress.is_empty() { ("ingress", ingress?) } else { ("egress", egress) };
    let names = Vec::from_iter(
        policies.iter().map(|it| format!("{}/{}", it.metadata.namespace, it.metadata.name)),
    );
    (!names.is_empty()).then(|| {
        format!(
            "no {direction} rule of the NetworkPolicy {} allows a connection to",
            names.join(" or ")
        )
    })
}
