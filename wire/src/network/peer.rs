//! The messages by which the master introduces two boards, and by which a board tells what its
//! tunnels do.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use drupe_macros::record;

use super::{Key, Member, Subnet};

/// Asks the master about the board that has a subnet.
#[record]
#[derive(Copy)]
pub struct PeerRequest {
    pub subnet: Subnet,
    /// Also tell that board to open a tunnel to this one.
    pub wakes: bool,
}

/// Another board. The master sends it on request, and again when it changes.
#[record]
pub struct Peer {
    pub subnet: Subnet,
    pub node: String,
    /// The board's WireGuard public key. It is `None` if no member of the fleet has the subnet.
    pub key: Option<Key>,
    /// The addresses of the board's own interfaces, with its tunnels' port.
    pub addresses: Vec<SocketAddr>,
    /// Those of its pods that are in a group that the receiver's rules mention.
    pub pods: Vec<PeerPod>,
    /// Whether that board is trying to reach the receiver now.
    pub is_calling: bool,
}

#[record]
pub struct PeerPod {
    pub addresses: Vec<Ipv4Addr>,
    pub groups: Vec<Member>,
}

/// The bytes that a board's tunnels have sent and received since its previous message, including
/// their IP and UDP headers.
#[record]
#[derive(Copy)]
pub struct Traffic {
    pub direct: u64,
    pub relayed: u64,
    /// What the board has carried for other boards, as their relay.
    pub carried: u64,
}

impl Traffic {
    pub fn add(&mut self, other: Self) {
        self.direct = self.direct.saturating_add(other.direct);
        self.relayed = self.relayed.saturating_add(other.relayed);
        self.carried = self.carried.saturating_add(other.carried);
    }
}

/// Asks a board to try what one of its pods would do to reach a Service.
#[record]
pub struct Reach {
    /// The full DNS name to look up.
    pub name: String,
    pub targets: Vec<SocketAddrV4>,
    /// Whether to open a TCP connection to each target. Otherwise only its tunnel is opened.
    pub connects: bool,
}

/// The answer to a [`Reach`].
#[record]
pub struct Reached {
    pub addresses: Vec<Ipv4Addr>,
    /// Why the name has no address.
    pub dns_error: String,
    /// The result for each target, in order.
    pub targets: Vec<TargetResult>,
}

#[record]
pub struct TargetResult {
    /// The tunnel's path in words. It is empty if the target needs no tunnel, or has none.
    pub path: String,
    pub millis: u32,
    pub error: String,
}
