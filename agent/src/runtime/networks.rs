//! The runtime's networks: the bridge of the board's pods, and the networks of Compose stacks that
//! have fixed addresses.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;

use drupe_wire::Labels;
use drupe_wire::assignment::{Container, Pod};
use drupe_wire::network::{Ipv4Net, Subnet};

use super::api::{
    ConnectNetwork, CreateContainer, CreateNetwork, CreatePodmanNetwork, EndpointAddress,
    EndpointConfig, Error, Ipam, IpamPool, LIBPOD, NetworkSummary, NetworkingConfig, PodmanSubnet,
};
use super::handle::Runtime;
use super::names::{bridge_name, is_stack_network, label, stack_network_name};

/// The notes that name a pod's own networks, so that a pod with none costs no call at its removal.
const NETWORKS: &str = "networks";

/// A container's place on the network between boards.
pub struct Attachment {
    pub address: Ipv4Addr,
    /// The interface through which other boards' packets arrive.
    pub tunnel: String,
}

/// The MAC address follows from the IP address, so that no neighbour's ARP entry goes stale when a
/// container restarts.
fn endpoint(address: Ipv4Addr) -> EndpointConfig {
    let [a, b, c, d] = address.octets();
    let mac_address = format!("02:42:{a:02x}:{b:02x}:{c:02x}:{d:02x}");
    EndpointConfig { ipam_config: EndpointAddress { ipv4_address: address }, mac_address }
}

impl Runtime {
    /// Changes the request so that the container starts on the pods' bridge.
    pub(super) async fn join_bridge(
        &self,
        body: &mut CreateContainer,
        to: &Attachment,
    ) -> Result<(), Error> {
        let subnet = Subnet::of(to.address);
        let name = bridge_name(subnet);
        if self.require_network(&name, subnet.range(), Some(&to.tunnel)).await? {
            // The board has had another subnet before, if the fleet's range has changed.
            _ = self.remove_networks(Some(&name)).await;
        }
        body.host_config.network_mode.clone_from(&name);
        body.networking_config =
            Some(NetworkingConfig { endpoints_config: [(name, endpoint(to.address))].into() });
        Ok(())
    }

    /// Adds a new container to those of its stack's networks that have fixed addresses.
    pub(super) async fn connect(
        &self,
        name: &str,
        pod: &Pod,
        container: &Container,
    ) -> Result<(), Error> {
        let fixed = |container: &Container| {
            Vec::from_iter(container.stack_networks.iter().filter_map(|it| it.fixed))
        };
        let wanted = pod
            .containers
            .iter()
            .flat_map(fixed)
            .map(|(subnet, _)| stack_network_name(&pod.uid, subnet));
        // An earlier version's network may overlap a new one. It cannot go while it is in use.
        _ = self.remove_stack_networks(&pod.uid, &Vec::from_iter(wanted)).await;
        for (subnet, address) in fixed(container) {
            let network = stack_network_name(&pod.uid, subnet);
            self.write_note(&pod.uid, NETWORKS, &network, b"")?;
            self.require_network(&network, subnet, None).await?;
            let body = ConnectNetwork { container: name, endpoint_config: endpoint(address) };
            self.api.post(&format!("/networks/{network}/connect"), &body).await?;
        }
        Ok(())
    }

    /// Creates the network if it is missing, and returns whether it was.
    ///
    /// Without a tunnel, it is a stack's own. The board then has no address in it and no route to
    /// it, so no stack can hide the board's LAN by choosing the same subnet.
    async fn require_network(
        &self,
        name: &str,
        subnet: Ipv4Net,
        tunnel: Option<&str>,
    ) -> Result<bool, Error> {
        let _guard = self.network_lock.lock().await;
        let is_podman = self.is_podman.load(Ordering::Relaxed);
        // Podman's Docker-compatible answer fails if any container is damaged.
        let path = if is_podman {
            format!("{LIBPOD}/networks/{name}/json")
        } else {
            format!("/networks/{name}")
        };
        if self.api.find::<serde::de::IgnoredAny>(&path).await?.is_some() {
            return Ok(false);
        }
        let labels = Labels::from([
            (label::CLUSTER.into(), self.cluster.clone()),
            (label::NODE.into(), self.node.clone()),
        ]);
        let internal = tunnel.is_none();
        if is_podman {
            let (network_interface, subnets) =
                (if internal { "" } else { name }, [PodmanSubnet { subnet }]);
            let body = CreatePodmanNetwork {
                dns_enabled: false,
                internal,
                labels,
                name,
                network_interface,
                subnets,
            };
            return self.api.post(&format!("{LIBPOD}/networks/create"), &body).await.map(|_| true);
        }
        let options = match tunnel {
            // From version 28.2, Docker drops routed packets for a container unless it trusts their
            // interface.
            Some(tunnel) => BTreeMap::from([
                ("com.docker.network.bridge.name", name),
                ("com.docker.network.bridge.trusted_host_interfaces", tunnel),
            ]),
            None => BTreeMap::from([("com.docker.network.bridge.inhibit_ipv4", "true")]),
        };
        let ipam = Ipam { config: [IpamPool { subnet }] };
        let body = CreateNetwork { check_duplicate: true, internal, ipam, labels, name, options };
        self.api.post("/networks/create", &body).await.map(|_| true)
    }

    pub(super) async fn remove_stack_networks(
        &self,
        pod: &str,
        kept: &[String],
    ) -> Result<(), Error> {
        for entry in self.dir(pod).join(NETWORKS).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if !kept.contains(&name) {
                self.api.delete(&format!("/networks/{name}")).await?;
                _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// Removes this node's bridges, except the `kept` one. It fails for one that is still in use.
    pub async fn remove_networks(&self, kept: Option<&str>) -> Result<(), Error> {
        for network in self.api.get::<Vec<NetworkSummary>>("/networks").await? {
            let has = |key: &str, value: &String| network.labels.get(key) == Some(value);
            let is_own = has(label::CLUSTER, &self.cluster) && has(label::NODE, &self.node);
            if is_own && !is_stack_network(&network.name) && kept != Some(&network.name) {
                self.api.delete(&format!("/networks/{}", network.name)).await?;
            }
        }
        Ok(())
    }
}
