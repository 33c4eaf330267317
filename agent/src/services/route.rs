//! Which ports the agent listens on, and which backend gets the next connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use drupe_wire::assignment::Protocol;
use tokio::sync::{Semaphore, watch};

use super::table::Directory;

/// Where one socket listens, and for which port of which Service.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Door {
    /// A process whose network it is in, unless it is in the board's.
    pub(super) inside: Option<u64>,
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    pub(super) service: String,
    service_port: u16,
    pub(super) namespace: String,
}

/// Takes a door's ready backends in turn.
pub(super) struct Route {
    pub(super) door: Door,
    pub(super) directory: watch::Receiver<Directory>,
    pub(super) turns: AtomicUsize,
    /// Counts the flows of all Services in its namespace.
    pub(super) flows: Arc<Semaphore>,
}

impl Route {
    pub(super) fn next(&self) -> Option<SocketAddr> {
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

pub(super) fn doors(directory: &Directory) -> Vec<Door> {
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
