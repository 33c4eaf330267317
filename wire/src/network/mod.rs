//! The network between boards: what the master tells a board about it, and what a board asks.
//!
//! A board never gets all Services or all peers, because that would grow with the square of the
//! fleet. It asks for a Service with a [`Lookup`], and for another board with a [`PeerRequest`].

mod peer;
mod policy;
pub mod relay;
mod service;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use drupe_macros::record;
pub use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub use self::peer::{Peer, PeerPod, PeerRequest, Reach, Reached, TargetResult, Traffic};
pub use self::policy::{Group, Member, PortRange, Remote, Rule};
pub use self::service::{Endpoint, Lookup, Name, Service, ServicePort};
use crate::address::Protocol;

/// The DNS domain of Services.
pub const DOMAIN: &str = "cluster.local";
/// The name by which pods reach the API. As in Kubernetes, it looks like that of a Service.
pub const API_NAME: &str = "kubernetes.default.svc";
pub const API_PORT: u16 = 443;
/// The first UDP port that a board tries for its tunnels.
pub const PORT: u16 = 41820;

/// A board's /24 of pod addresses. The number is the first three bytes of those addresses.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Subnet(pub u32);

impl Subnet {
    pub fn of(address: Ipv4Addr) -> Self {
        Self(address.to_bits() >> 8)
    }

    pub fn host(self, number: u8) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0 << 8 | u32::from(number))
    }

    /// The board's own address, which is its pods' gateway.
    pub fn gateway(self) -> Ipv4Addr {
        self.host(1)
    }

    pub fn range(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.host(0), 24)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range().fmt(f)
    }
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// A public key or a secret.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 32]);

/// It shows nothing, because the key may be secret.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

impl Key {
    /// Derives another secret from `secret`, with HMAC-SHA256.
    pub fn derive(secret: &[u8], purpose: &[&[u8]]) -> Self {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret);
        let mut derived = Self::default();
        derived.0.copy_from_slice(ring::hmac::sign(&key, &purpose.concat()).as_ref());
        derived
    }
}

/// What a board reports if it can join the network.
#[record]
#[derive(Copy)]
pub struct Identity {
    /// The board's WireGuard public key.
    pub key: Key,
    /// The UDP port of its tunnels. It is zero until the board has opened one.
    pub port: u16,
}

/// A board's own part of the network.
#[record]
pub struct Network {
    pub subnet: Subnet,
    /// The range that holds every board's subnet.
    pub pod_range: Ipv4Net,
    /// The range of the Services' addresses.
    pub service_range: Ipv4Net,
    /// The relays that the board may use.
    pub relays: Vec<Relay>,
    /// Set if the board is a relay itself. It checks other boards' tickets with this secret.
    pub relay_secret: Option<Key>,
    /// How many megabits per second a relay carries for one board.
    pub relay_megabits: u32,
    /// The node ports of all Services. A board looks up a port's Service when it is first used.
    pub node_ports: Vec<(Protocol, u16)>,
}

#[record]
#[derive(Copy)]
pub struct Relay {
    /// The public board that relays, and its address. `None` stands for the master.
    pub board: Option<(Subnet, SocketAddr)>,
    /// The secret with which this board proves to that relay that it is a member.
    pub ticket: Key,
}

impl Network {
    pub fn dns_address(&self) -> Ipv4Addr {
        dns_address(self.service_range)
    }
}

/// The address at which each pod reaches its own board's DNS server.
pub fn dns_address(service_range: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(service_range.network().to_bits() | 10)
}

/// The address at which pods reach the API, on [`API_PORT`].
pub fn api_address(service_range: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(service_range.network().to_bits() | 1)
}

/// A pod's addresses, and the policies that apply to it.
#[record]
pub struct PodNetwork {
    /// The address of each of a Compose stack's containers, by the container's name. Any other
    /// pod has one address, with an empty name.
    pub addresses: Vec<(String, Ipv4Addr)>,
    /// The groups that the pod is in, of those that this board's rules mention.
    pub groups: Vec<Member>,
    /// The connections that the pod accepts. `None` allows all.
    pub ingress: Option<Vec<Rule>>,
    /// The connections that the pod may open. `None` allows all.
    pub egress: Option<Vec<Rule>>,
    /// For a stack whose networks keep its services apart: the group of its pods on all boards.
    pub stack: Option<Group>,
    /// For containers on the host network: the ports of the board that other boards may reach.
    pub host_ports: Vec<(Protocol, u16)>,
}

impl PodNetwork {
    pub fn address(&self, container: &str) -> Option<Ipv4Addr> {
        let mut addresses = self.addresses.iter();
        addresses.find(|(name, _)| name.is_empty() || name == container).map(|(_, ip)| *ip)
    }

    /// Whether the pod must not run unless the board enforces its rules.
    pub fn is_isolated(&self) -> bool {
        self.ingress.is_some() || self.egress.is_some() || self.stack.is_some()
    }
}

/// What goes into a pod's `/etc/resolv.conf`.
#[record]
pub struct Dns {
    pub base: DnsBase,
    /// These three are added to those of the base.
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    /// Each as in `ndots:2`.
    pub options: Vec<String>,
    /// The headless Service under which the pod's host name is in DNS.
    pub subdomain: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DnsBase {
    /// The board's DNS server, and the search path of the pod's namespace.
    #[default]
    Cluster,
    /// The servers that the board itself uses.
    Board,
    None,
}

/// A container's place on one of its Compose stack's networks.
#[record(hash_order = "name isInternal fixed")]
pub struct StackNetwork {
    pub name: String,
    /// Whether the network gives no access to anything outside the stack.
    pub is_internal: bool,
    /// The network's subnet and the container's fixed address in it, if the network has any fixed
    /// addresses.
    pub fixed: Option<(Ipv4Net, Ipv4Addr)>,
}
