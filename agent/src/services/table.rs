//! The board's Services, and the addresses of its pods.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use drupe_wire::assignment::{Backend, Container, Network, Pod, Service};

use crate::runtime::Instance;

/// An address that is reserved for documentation, so only the default route leads to it.
const REMOTE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// The board's Services, and the addresses of its pods. Each pod's worker updates that pod's entry.
#[derive(Default)]
pub struct ServiceTable {
    pub services: Vec<Service>,
    /// The endpoints of each pod, by the pod's uid.
    pub pods: BTreeMap<String, PodEndpoints>,
}

#[derive(Default, PartialEq)]
pub struct PodEndpoints {
    pub is_ready: bool,
    /// The address and pid of each running container. A container on the host network has no
    /// address.
    pub containers: BTreeMap<String, (Option<IpAddr>, u64)>,
}

/// Whether the container is on the host network, directly or through the container whose network it
/// shares.
pub fn is_on_host(pod: &Pod, container: &Container) -> bool {
    let shares_with = |other: &&Container| container.network == Network::Of(other.name.clone());
    pod.is_on_host(pod.containers.iter().find(shares_with).unwrap_or(container))
}

/// Returns the source address that the board would use to reach `ip`. No packet is sent.
fn source_towards(ip: IpAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((ip, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl ServiceTable {
    /// Returns the address and pid of the Service's pause container.
    pub(super) fn pause_container(&self, service: &Service) -> Option<(IpAddr, u64)> {
        let (ip, process) = self.pods.get(&service.uid)?.containers.values().next()?;
        Some(((*ip)?, *process))
    }

    /// Returns the address, name and namespace of each Service that has an address.
    pub fn names(&self) -> Vec<(IpAddr, String, String)> {
        let name = |service: &Service| {
            Some((
                self.pause_container(service)?.0,
                service.name.clone(),
                service.namespace.clone(),
            ))
        };
        self.services.iter().filter_map(name).collect()
    }

    /// Returns the `/etc/hosts` for the container `own`. `instances` are those of its pod.
    pub fn hosts(&self, pod: &Pod, own: &Container, instances: &[Instance]) -> String {
        let address = |container: &Container| {
            let run =
                instances.iter().find(|run| run.is_running() && run.container == container.name);
            // A container's own name falls back to a loopback address, because a program may look
            // it up before the agent knows the real one.
            let on_host = || self.board_address().filter(|_| is_on_host(pod, container));
            run.and_then(|run| run.address(instances).or_else(on_host))
                .or((container.name == own.name).then_some([127, 0, 1, 1].into()))
        };
        let mut text = match address(own).filter(|_| !pod.is_on_host(own)) {
            Some(ip) => format!("127.0.0.1 localhost\n::1 localhost\n{ip} {}\n", pod.hostname),
            None => std::fs::read_to_string("/etc/hosts").unwrap_or_default() + "\n",
        };
        pod.hosts.iter().for_each(|line| text += &format!("{line}\n"));
        for container in pod.containers.iter().filter(|container| !container.aliases.is_empty()) {
            text.extend(
                address(container).map(|ip| format!("{ip} {}\n", container.aliases.join(" "))),
            );
        }
        for (ip, name, namespace) in self.names() {
            let short = if namespace == pod.namespace { &name } else { "" };
            text += &format!(
                "{ip} {name}.{namespace}.svc.cluster.local {name}.{namespace}.svc {name}.{namespace} {short}\n"
            );
        }
        text
    }

    /// Returns an address of the board. It is never the loopback, because a program that listens
    /// only there is not meant to be reached from outside.
    fn board_address(&self) -> Option<IpAddr> {
        // Without a default route, use the board's address on the containers' bridge.
        let containers = self.pods.values().flat_map(|pod| pod.containers.values());
        let mut others =
            [REMOTE_ADDRESS.into()].into_iter().chain(containers.filter_map(|(ip, _)| *ip));
        others.find_map(|ip| source_towards(ip).filter(|own| !own.is_loopback()))
    }

    pub(super) fn address(&self, backend: &Backend) -> Option<SocketAddr> {
        let pod = self.pods.get(&backend.pod).filter(|pod| pod.is_ready)?;
        let ip = pod.containers.get(&backend.container)?.0.or_else(|| self.board_address())?;
        Some((ip, backend.port).into())
    }
}
