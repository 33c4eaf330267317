//! Services for an agent of level 1, which proxies each to the pods on its own board.

use drupe_wire::assignment as wire;

use super::pause;
use crate::kinds::pod::Pod;
use crate::kinds::service::Service;
use crate::meta::Metadata;

/// Renders a Service, and the pause pod that gives it an address. `pods` are the pods on this board
/// that the Service selects.
pub fn proxied_service(service: &Service, pods: &[&Pod]) -> [wire::Assigned; 2] {
    let Metadata { uid, namespace, name, .. } = service.metadata.clone();
    let ports = service.spec.ports.iter().map(|port| {
        let backend = |pod: &&Pod| {
            let (container, port) = port.target(pod)?;
            Some(wire::Backend {
                pod: pod.metadata.uid.to_string(),
                container: container.name.clone(),
                port,
            })
        };
        let (protocol, backends) =
            (port.protocol.unwrap_or_default(), pods.iter().filter_map(backend).collect());
        wire::ProxiedPort { port: port.port, node_port: port.node_port, protocol, backends }
    });
    let (hostname, containers) = (name.clone(), vec![pause()]);
    let pause_pod = wire::Pod {
        uid: uid.to_string(),
        namespace: namespace.to_string(),
        name: format!("service-{name}"),
        hostname: hostname.into(),
        containers,
        ..wire::Pod::default()
    };
    [
        wire::Assigned::Pod(pause_pod.into()),
        wire::Assigned::ProxiedService(wire::ProxiedService {
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            ports: ports.collect(),
        }),
    ]
}
