//! A pod's use of the network between boards.

use std::net::Ipv4Addr;
use std::time::Duration;

use drupe_wire::assignment::{Container, Network, Pod};
use drupe_wire::network::{Subnet, api_address, dns_address};

use super::context::Worker;
use super::name_files;
use crate::host::resolver::Resolver;
use crate::network::{PodState, Status};
use crate::reconcile::plan::Failure;
use crate::runtime::{Attachment, Instance};

/// How long a new container waits for the network. One that no policy limits then starts without it,
/// and joins when it can.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(45);

/// What the network must know of a pod's containers.
pub fn pod_state(is_ready: bool, instances: &[Instance]) -> PodState {
    let running = instances.iter().filter(|run| run.is_running());
    PodState {
        is_ready,
        ports: running
            .clone()
            .flat_map(|run| &run.ports)
            .map(|it| (it.protocol, it.host))
            .collect(),
        containers: running.map(|run| (run.container.clone(), (run.pid, run.ip))).collect(),
    }
}

fn unenforced(cause: &str) -> Failure {
    Failure {
        reason: "NetworkUnavailable",
        message: format!("the board cannot enforce its network rules: {cause}"),
    }
}

impl Worker {
    /// Returns why the pod must not run now.
    pub(super) fn missing_network(&self, goal: &Pod) -> Option<Failure> {
        let Status::Unavailable(cause) = self.network.status().borrow().clone() else {
            return None;
        };
        goal.network.as_ref().filter(|it| it.is_isolated()).map(|_| unenforced(&cause))
    }

    /// Waits until the pod's rules are in place. Returns the container's place on the network, if
    /// it can have one.
    pub(super) async fn attachment(&self, container: &str) -> Result<Option<Attachment>, Failure> {
        let (mut status, mut desired) = (self.network.status(), self.desired.clone());
        let goal = || self.desired.borrow().pods.get(&self.uid).cloned();
        let is_settled =
            || goal().is_none_or(|goal| self.network.status().borrow().is_settled_for(&goal));
        let wait = async {
            while !is_settled() {
                tokio::select! {
                    Ok(()) = status.changed() => {}
                    Ok(()) = desired.changed() => {}
                    else => break,
                }
            }
        };
        _ = tokio::time::timeout(NETWORK_TIMEOUT, wait).await;
        let Some(network) = goal().and_then(|goal| goal.network.clone()) else { return Ok(None) };
        let subnet = status.borrow().subnet().filter(|_| is_settled());
        match network.address(container).filter(|address| subnet == Some(Subnet::of(*address))) {
            Some(address) => Ok(Some(Attachment { address, tunnel: self.network.tunnel().into() })),
            None if subnet.is_none() && network.is_isolated() => {
                Err(unenforced("they are not in place yet"))
            }
            None => Ok(None),
        }
    }

    /// `pod` is the version of `goal` that runs now.
    pub(super) fn write_name_files(&self, goal: &Pod, pod: &Pod, instances: &[Instance]) {
        let is_available = !matches!(*self.network.status().borrow(), Status::Unavailable(_));
        let network = goal.network.as_ref().filter(|_| is_available);
        let range = network.and(self.desired.borrow().network.as_ref().map(|it| it.service_range));
        let (server, api) = (range.map(dns_address), range.map(api_address));
        let assigned = |owner: &Container| -> Option<Ipv4Addr> {
            network
                .filter(|_| owner.network == Network::Own && !pod.host_network)?
                .address(&owner.name)
        };
        let board = Resolver::current();
        for container in &pod.containers {
            _ = self.runtime.write_hosts(
                &self.uid,
                &container.name,
                &name_files::hosts(pod, container, instances, assigned, api),
            );
            let run =
                instances.iter().find(|run| run.container == container.name && run.is_running());
            let text = name_files::resolver(pod, container, &board, server);
            _ = self.runtime.write_resolver(&self.uid, &container.name, run, text.as_deref());
        }
    }
}
