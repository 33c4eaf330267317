//! Which ports the agent listens on, and which backend gets the next connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use drupe_wire::assignment::Protocol;
use tokio::sync::{Semaphore, watch};

use super::table::ServiceTable;

/// Where one socket listens, and which port of which Service it serves.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listener {
    /// A process in the network namespace to listen in, or `None` for the host network.
    pub(super) netns_pid: Option<u64>,
    pub(super) port: u16,
    pub(super) protocol: Protocol,
    pub(super) service: String,
    service_port: u16,
    pub(super) namespace: String,
}

/// Chooses among a listener's ready backends, by round robin.
pub(super) struct Route {
    pub(super) listener: Listener,
    pub(super) service_table: watch::Receiver<ServiceTable>,
    pub(super) next_backend: AtomicUsize,
    /// Limits the flows of all Services in this Service's namespace.
    pub(super) flows: Arc<Semaphore>,
}

impl Route {
    pub(super) fn next(&self) -> Option<SocketAddr> {
        let (service_table, listener) = (self.service_table.borrow(), &self.listener);
        let ports =
            &service_table.services.iter().find(|service| service.uid == listener.service)?.ports;
        let port = ports.iter().find(|port| {
            (port.port, port.protocol) == (listener.service_port, listener.protocol)
        })?;
        let ready: Vec<_> =
            port.backends.iter().filter_map(|backend| service_table.address(backend)).collect();
        ready
            .get(self.next_backend.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len())?)
            .copied()
    }
}

pub(super) fn wanted_listeners(service_table: &ServiceTable) -> Vec<Listener> {
    let mut wanted_listeners = Vec::new();
    for service in &service_table.services {
        for port in &service.ports {
            let listener = |netns_pid, number| Listener {
                netns_pid,
                port: number,
                protocol: port.protocol,
                service: service.uid.clone(),
                service_port: port.port,
                namespace: service.namespace.clone(),
            };
            wanted_listeners.extend(
                service_table
                    .pause_container(service)
                    .map(|(_, pid)| listener(Some(pid), port.port)),
            );
            wanted_listeners.extend((port.node_port != 0).then(|| listener(None, port.node_port)));
        }
    }
    wanted_listeners
}
