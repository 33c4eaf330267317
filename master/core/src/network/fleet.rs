//! What all boards are told about the network. A change of it reaches every board, so it holds only
//! things that rarely change.

use std::net::SocketAddr;

use drupe_model::kinds::settings::SettingsSpec;
use drupe_model::{Change, Node, Object, Service};
use drupe_wire::assignment::Protocol;
use drupe_wire::network::relay::ticket;
use drupe_wire::network::{Key, Network, Relay, Subnet};

use crate::store::Store;

/// Each relay costs a board some traffic whenever it opens a tunnel, so only this many public
/// boards are relays.
const PUBLIC_RELAYS: usize = 2;

#[derive(Default, PartialEq)]
pub struct FleetNetwork {
    /// The secret of the master's own relay. Those of the public boards are derived from it.
    secret: Key,
    settings: SettingsSpec,
    relays: Vec<(Subnet, SocketAddr)>,
    node_ports: Vec<(Protocol, u16)>,
}

impl FleetNetwork {
    pub fn new(secret: Key, store: &Store) -> Self {
        let relay = |node: &Node| {
            let port = node.status.network.as_ref().map(|it| it.port).filter(|port| *port != 0)?;
            Some((node.subnet()?, SocketAddr::new(node.public_address()?, port)))
        };
        let mut node_ports = Vec::from_iter(store.all().flat_map(Service::node_ports));
        node_ports.sort();
        let relays = store.public_nodes().filter_map(relay).take(PUBLIC_RELAYS).collect();
        Self { secret, settings: store.settings(), relays, node_ports }
    }

    /// Whether the change could alter what [`Self::new`] returns.
    pub fn depends_on(change: &Change) -> bool {
        change.objects().any(|object| match object {
            Object::Node(node) => node.is_public(),
            Object::Service(service) => service.has_node_ports(),
            Object::Settings(_) => true,
            _ => false,
        })
    }

    /// Returns `None` for a board that does not join the network.
    pub fn for_board(&self, node: &Node) -> Option<Network> {
        let (subnet, key) = (node.subnet()?, node.network_key()?);
        let secret_of =
            |relay: Subnet| Key::derive(&self.secret.0, &[b"relay", &relay.0.to_be_bytes()]);
        let others = self.relays.iter().filter(|(relay, _)| *relay != subnet);
        let relays = others
            .map(|board| Relay {
                board: Some(*board),
                ticket: ticket(&secret_of(board.0), subnet, &key),
            })
            .chain([Relay { board: None, ticket: ticket(&self.secret, subnet, &key) }]);
        let is_relay = self.relays.iter().any(|(relay, _)| *relay == subnet);
        Some(Network {
            subnet,
            pod_range: self.settings.pod_range(),
            service_range: self.settings.service_range(),
            relays: relays.collect(),
            relay_secret: is_relay.then(|| secret_of(subnet)),
            relay_megabits: self.settings.relay_megabits(),
            node_ports: self.node_ports.clone(),
        })
    }
}
