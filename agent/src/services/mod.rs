//! Services, with no overlay network. Each has an idle container for its address, in whose network
//! the agent listens. It passes connections to the Service's ready pods on this board.

mod relay;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drupe_wire::assignment::{Backend, Container, Pod, Protocol, Service};
use drupe_wire::report::Condition;
use nix::sched::{CloneFlags, setns};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::outbox::Outbox;
use crate::runtime::Instance;

/// How often a port that is taken is tried again.
const RETRY: Duration = Duration::from_secs(10);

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
    /// Each running container's address and first process.
    pub containers: BTreeMap<String, (IpAddr, u64)>,
}

impl Directory {
    /// The address and process of the Service's own container.
    fn home(&self, service: &Service) -> Option<(IpAddr, u64)> {
        self.pods.get(&service.uid)?.containers.values().next().copied()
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
            run.map(|run| run.address(found))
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

    fn address(&self, backend: &Backend) -> Option<SocketAddr> {
        let pod = self.pods.get(&backend.pod).filter(|pod| pod.is_ready)?;
        Some((pod.containers.get(&backend.container)?.0, backend.port).into())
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
}

/// Takes a door's ready backends in turn.
struct Route {
    door: Door,
    directory: watch::Receiver<Directory>,
    turns: AtomicUsize,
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
    loop {
        let (wanted, mut fault) = (doors(&directory.borrow_and_update()), None);
        while let Some(index) = open.iter().position(|(door, _)| !wanted.contains(door)) {
            let (_, task) = open.swap_remove(index);
            task.abort();
            // Another door may want its port.
            _ = task.await;
        }
        for door in wanted {
            if open.iter().all(|(other, _)| *other != door) {
                let route = Route {
                    door: door.clone(),
                    directory: directory.clone(),
                    turns: AtomicUsize::new(0),
                };
                match relay::listen(Arc::new(route)).await {
                    Ok(task) => open.push((door, task)),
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
