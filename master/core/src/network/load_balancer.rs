//! Which Services of the type LoadBalancer get their ports on the public boards.

use drupe_model::Service;
use drupe_model::kinds::service::{ServicePort, ServiceType};
use drupe_wire::assignment::Protocol;
use drupe_wire::network;

use crate::store::{Store, Term};

/// Taking one of these would cut a public board off: SSH, a master's two ports, and the tunnels.
const RESERVED: [(Protocol, u16); 5] = [
    (Protocol::Tcp, 22),
    (Protocol::Tcp, 6443),
    (Protocol::Udp, 6443),
    (Protocol::Tcp, 8883),
    (Protocol::Udp, network::PORT),
];

fn id(port: &ServicePort) -> (Protocol, u16) {
    (port.protocol.unwrap_or_default(), port.port)
}

/// Returns a port that the change adds to a load balancer, and that another one has. The older
/// Service would win it, so an edit of an old Service could take it away.
pub fn taken_port(service: &Service, old: Option<&Service>, store: &Store) -> Option<u16> {
    let has = |other: &Service, port| {
        other.is(ServiceType::LoadBalancer) && other.spec.ports.iter().any(|it| id(it) == port)
    };
    let mut added = service
        .spec
        .ports
        .iter()
        .map(id)
        .filter(|port| has(service, *port) && !old.is_some_and(|old| has(old, *port)));
    let taken = added.find(|port| store.find_all(&Term::Public).any(|other| has(other, *port)));
    taken.map(|(_, number)| number)
}

/// Returns why the public boards do not serve the Service. Of two Services that have the same
/// port, the older one gets it.
pub fn check(service: &Service, store: &Store) -> Result<(), String> {
    if !service.is(ServiceType::LoadBalancer) {
        return Err("it is not a load balancer".into());
    }
    let age = |it: &Service| (it.metadata.creation_timestamp, it.metadata.uid.clone());
    for port in &service.spec.ports {
        if RESERVED.contains(&id(port)) {
            return Err(format!("public boards keep the port {} for themselves", port.port));
        }
        let pods = store.public_nodes().flat_map(|node| store.pods_on(&node.metadata.name));
        let mut held = pods.filter(|pod| !pod.is_finished()).flat_map(|pod| pod.spec.host_ports());
        if held.any(|it| (it.protocol.unwrap_or_default(), it.host_port) == id(port)) {
            return Err(format!("a pod on a public board has the host port {}", port.port));
        }
        let is_owner = |other: &&Service| {
            other.spec.ports.iter().any(|it| id(it) == id(port)) && age(other) < age(service)
        };
        if store.find_all(&Term::Public).any(|other| is_owner(&other)) {
            return Err(format!("an older load balancer has the port {}", port.port));
        }
    }
    Ok(())
}
