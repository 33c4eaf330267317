//! What makes a Service valid.

use drupe_wire::names;

use super::{items, labels};
use crate::pod::Protocol;
use crate::problem::join;
use crate::service::{NODE_PORTS, ServiceType};
use crate::{Findings, Problem, Service};

pub(super) fn service(service: &Service, findings: &mut Findings) {
    let spec = &service.spec;
    labels("spec.selector", &spec.selector, findings);
    for (field, _) in [("selector", spec.selector.len()), ("ports", spec.ports.len())]
        .iter()
        .filter(|(_, n)| *n == 0)
    {
        findings.refuse(Problem::new(join("spec", field), "is required"));
    }
    if spec.r#type == Some(ServiceType::LoadBalancer) {
        findings.warn(Problem::new("spec.type", "is LoadBalancer, which is a NodePort in Drupe"));
    }
    for (i, (path, port)) in items("spec.ports", &spec.ports, findings).into_iter().enumerate() {
        let mut refuse =
            |field, cause: &str| findings.refuse(Problem::new(join(&path, field), cause));
        if port.port == 0 {
            refuse("port", "is required, from 1 to 65535");
        }
        if port.protocol == Some(Protocol::Sctp) {
            refuse("protocol", "must be TCP or UDP");
        }
        if port.node_port != 0 && service.has_node_ports() && !NODE_PORTS.contains(&port.node_port)
        {
            refuse(
                "nodePort",
                "must be from 30000 to 32767; for another port, use the pod's hostPort",
            );
        }
        if spec.ports[..i].iter().any(|other| {
            other.name == port.name || (other.port, other.protocol) == (port.port, port.protocol)
        }) {
            refuse("name", "or its port is that of an earlier one");
        }
        if !port.name.is_empty() {
            findings.name(&join(&path, "name"), &port.name, names::dns_label);
        }
    }
}
