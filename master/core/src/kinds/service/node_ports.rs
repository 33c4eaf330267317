//! Gives Services their node ports.

use std::collections::BTreeSet;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::service::{NODE_PORTS, ServiceType};
use drupe_model::{Kind, Problem, Service, Typed};

use crate::store::Store;

/// This is less than the size of the port range, so that one namespace cannot take every port.
const NODE_PORTS_OF_A_NAMESPACE: usize = 1024;

/// Allocates the Service's node ports. A port keeps its previous number if the new manifest does
/// not specify one.
pub fn allocate(store: &Store, old: Option<&Service>, new: &mut Service) -> Result<(), Failure> {
    let (key, has_node_ports) = (new.metadata.key(Kind::Service), new.has_node_ports());
    let others = store.all::<Service>().filter(|other| other.metadata.key(Kind::Service) != key);
    let mut taken: BTreeSet<_> = others
        .flat_map(|other| &other.spec.ports)
        .map(|port| (port.node_port, port.protocol))
        .collect();
    let neighbours = store.list(Kind::Service, Some(&key.namespace)).filter_map(Service::of);
    let ports = |it: &Service| if it.has_node_ports() { it.spec.ports.len() } else { 0 };
    let growth = ports(new).saturating_sub(old.map_or(0, ports));
    if growth > 0 && neighbours.map(ports).sum::<usize>() + growth > NODE_PORTS_OF_A_NAMESPACE {
        let why = format!("its namespace would have over {NODE_PORTS_OF_A_NAMESPACE} node ports");
        return Err(Failure::forbidden(&key, &why));
    }
    let named: BTreeSet<_> = new.spec.ports.iter().map(|port| port.node_port).collect();
    let allocates = new.spec.allocate_load_balancer_node_ports != Some(false)
        || !new.is(ServiceType::LoadBalancer);
    for (index, port) in new.spec.ports.iter_mut().enumerate() {
        let same = old.and_then(|old| {
            old.spec.ports.iter().find(|was| (was.port, was.protocol) == (port.port, port.protocol))
        });
        let free = same
            .map(|was| was.node_port)
            .into_iter()
            .chain(NODE_PORTS)
            .filter(|number| !named.contains(number) && *number != 0);
        let mut choices: Box<dyn Iterator<Item = u16>> = match port.node_port {
            _ if !has_node_ports => {
                port.node_port = 0;
                continue;
            }
            0 if !allocates => continue,
            0 => Box::new(free),
            wanted => Box::new([wanted].into_iter()),
        };
        port.node_port =
            choices.find(|number| taken.insert((*number, port.protocol))).ok_or_else(|| {
                Failure::invalid(
                    &key,
                    &[Problem::new(format!("spec.ports[{index}].nodePort"), "is taken")
                        .hint("choose another, or leave it out")],
                )
            })?;
    }
    Ok(())
}
