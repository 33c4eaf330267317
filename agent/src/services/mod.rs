//! Services, with no overlay network. Each has an idle container for its address, in whose network
//! the agent listens. It passes connections to the Service's ready pods on this board.

mod relay;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drupe_wire::assignment::{Backend, Container, Network, Pod, Protocol, Service};
use drupe_wire::report::Condition;
use nix::sched::{CloneFlags, setns};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::outbox::Outbox;
use crate::runtime::Instance;

/// How often a port that is taken is tried again.
const RETRY: Duration = Duration::from_secs(10);
/// An address for documentation, to which only the default route leads.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// The Services, and where the pods are. Each pod's worker keeps its own entry.
#[derive(Default)]
pub struct Directory {
    pub services: Vec<Service>,
    /// By uid.
    pub pods: BTreeMap<String, Presence>,
}

#[derive(Default, PartialEq)]
pub struct Presence {
    pub is_ready: bool,
    /// Each running container's address and first process. One on the board's network has no address.
    pub containers: BTreeMap<String, (Option<IpAddr>, u64)>,
}

/// Whether the container is on the board's network, by itself or through the one whose network it shares.
pub fn is_on_host(pod: &Pod, container: &Container) -> bool {
    let shares_with = |other: &&Container| container.network == Network::Of(other.name.clone());
    pod.is_on_host(pod.containers.iter().find(shares_with).unwrap_or(container))
}

/// The address from which the board would send to this one. Nothing is sent.
fn source_towards(ip: IpAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((ip, 9)).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl Directory {
    /// The address and process of the Service's own container.
    fn home(&self, service: &Service) -> Option<(IpAddr, u64)> {
        let (ip, process) = self.pods.get(&service.uid)?.containers.values().next()?;
        Some(((*ip)?, *process))
    }

    /// The address, name and namespace of each Service that has an address.
    pub fn names(&self) -> Vec<(IpAddr, String, String)> {
        let name = |service: &Service| {
            Some((self.home(service)?.0, service.name.clone(), service.namespace.clone()))
        };
        self.services.iter().filter_map(name).collect()
    }

    /// The `/etc/hosts` of one of the pod's containers. `found` are the pod's runs.
    pub fn hosts(&self, pod: &Pod, own: &Container, found: &[Instance]) -> String {
        let address = |container: &Container| {
            let run = found.iter().find(|run| run.is_running() && run.container == container.name);
            // A program may look itself up before its address is known here.
            let on_host = || self.board_address().filter(|_| is_on_host(pod, container));
            run.and_then(|run| run.address(found).or_else(on_host))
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

    /// It is never the loopback, since what listens only there is not meant to be reached from outside.
    fn board_address(&self) -> Option<IpAddr> {
        // With no network, the board still has an address on the containers' bridge.
        let containers = self.pods.values().flat_map(|pod| pod.containers.values());
        let mut others = [ELSEWHERE.into()].into_iter().chain(containers.filter_map(|(ip, _)| *ip));
        others.find_map(|ip| source_towards(ip).filter(|own| !own.is_loopback()))
    }

    fn address(&self, backend: &Backend) -> Option<SocketAddr> {
        let pod = self.pods.get(&backend.pod).filter(|pod| pod.is_ready)?;
        let ip = pod.containers.get(&backend.container)?.0.or_else(|| self.board_address())?;
        Some((ip, backend.port).into())
    }
}

/// Where one socket listens, and for which port of which Service.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Door {
    /// A process whose network it is in, unless it is in the board's.
    inside: Option<u64>,
    port: u16,
    protocol: Protocol,
    service: String,
    service_port: u16,
    namespace: String,
}

/// Takes a door's ready backends in turn.
struct Route {
    door: Door,
    directory: watch::Receiver<Directory>,
    turns: AtomicUsize,
    /// Counts the flows of all Services in its namespace.
    flows: Arc<Semaphore>,
}

impl Route {
    fn next(&self) -> Option<SocketAddr> {
        let (directory, door) = (self.directory.borrow(), &self.door);
        let ports = &directory.services.iter().find(|service| service.uid == door.service)?.ports;
        let port = ports
            .iter()
            .find(|port| (port.port, port.protocol) == (door.service_port, door.protocol))?;
        let ready: Vec<_> =
            port.backends.iter().filter_map(|backend| directory.address(backend)).collect();
        ready.get(self.turns.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len())?).copied()
    }
}

fn doors(directory: &Directory) -> Vec<Door> {
    let mut doors = Vec::new();
    for service in &directory.services {
        for port in &service.ports {
            let door = |inside, number| Door {
                inside,
                port: number,
                protocol: port.protocol,
                service: service.uid.clone(),
                service_port: port.port,
                namespace: service.namespace.clone(),
            };
            doors.extend(directory.home(service).map(|(_, pid)| door(Some(pid), port.port)));
            doors.extend((port.node_port != 0).then(|| door(None, port.node_port)));
        }
    }
    doors
}

/// Keeps a socket open for each door.
pub async fn run(mut directory: watch::Receiver<Directory>, outbox: Outbox) {
    let mut open: Vec<(Door, JoinHandle<()>)> = Vec::new();
    let mut flows = BTreeMap::<String, Arc<Semaphore>>::new();
    loop {
        let (wanted, mut fault) = (doors(&directory.borrow_and_update()), None);
        while let Some(index) = open.iter().position(|(door, _)| !wanted.contains(door)) {
            let (_, task) = open.swap_remove(index);
            task.abort();
            // Another door may want its port.
            _ = task.await;
        }
        flows.retain(|_, flows| Arc::strong_count(flows) > 1);
        for door in wanted {
            if open.iter().all(|(other, _)| *other != door) {
                let route = Route {
                    door: door.clone(),
                    directory: directory.clone(),
                    turns: AtomicUsize::new(0),
                    flows: flows
                        .entry(door.namespace.clone())
                        .or_insert_with(|| Semaphore::new(relay::FLOWS_OF_A_NAMESPACE).into())
                        .clone(),
                };
                match relay::listen(Arc::new(route)).await {
                    Ok(task) => {
                        tracing::debug!(
                            service = door.service,
                            port = door.port,
                            protocol = door.protocol.as_str(),
                            "listening for a Service"
                        );
                        open.push((door, task));
                    }
                    Err(error) => {
                        fault = Some(format!(
                            "cannot listen on a Service's port {}: {error}",
                            door.port
                        ))
                    }
                }
            }
        }
        let present = Some(fault.is_some());
        outbox.set_condition(&Condition {
            kind: "ServicePortUnavailable".into(),
            present,
            message: fault.unwrap_or_default(),
        });
        tokio::select! {
            Ok(()) = directory.changed() => {}
            () = tokio::time::sleep(RETRY), if present == Some(true) => {}
            else => return,
        }
    }
}

/// Makes a socket in the network of this process. A socket stays where it was made.
pub async fn inside<T: Send + 'static>(
    pid: u64,
    make: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, made) = tokio::sync::oneshot::channel();
    // A thread of its own, which ends there.
    std::thread::Builder::new().spawn(move || {
        let network = File::open(format!("/proc/{pid}/ns/net"));
        _ = sender.send(
            network
                .and_then(|network| Ok(setns(network, CloneFlags::CLONE_NEWNET)?))
                .and_then(|()| make()),
        );
    })?;
    made.await.map_err(io::Error::other)?
}
