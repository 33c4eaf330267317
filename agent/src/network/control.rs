//! The messages between the agent and its network daemon, on a Unix socket.
//!
//! Both ends are always the same build, because the agent replaces a daemon of any other. Only the
//! first line, which names the daemon's build, must never change its form.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use bytes::Bytes;
use drupe_macros::record;
use drupe_wire::address::Endpoint;
use drupe_wire::assignment::{LogLevel, Protocol};
use drupe_wire::limits::ASSIGNMENT_BYTES;
use drupe_wire::network::{
    Key, Lookup, Name, Network, Peer, PeerRequest, PodNetwork, StackNetwork, Subnet, Traffic,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Names one board's daemon, interface and nftables table. Several agents can share a machine.
#[derive(Clone, Debug)]
pub struct Id(pub String);

impl Id {
    pub fn new(cluster: &str, node: &str) -> Self {
        Self(hex::encode(&drupe_wire::sha256(format!("{cluster}/{node}").as_bytes())[..4]))
    }

    pub fn socket(&self) -> PathBuf {
        format!("/run/drupe-network/{}", self.0).into()
    }

    /// The name of the tunnel's interface, and of the table.
    pub fn name(&self) -> String {
        format!("drupe_{}", self.0)
    }
}

/// Tells two builds apart, even if they have the same version.
pub fn build() -> String {
    let size = std::fs::metadata("/proc/self/exe").map_or(0, |file| file.len());
    format!("{} {size}\n", crate::version())
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Configure(Box<Config>),
    Peer(Box<Peer>),
    /// Opens a tunnel to the board, and is answered by [`Event::Path`].
    Connect(Subnet),
    /// Removes the interface, the routes and the rules, and exits.
    Remove,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The daemon's first message: its UDP port, or why it cannot run.
    Started(Result<u16, String>),
    /// Whether the kernel now has the configuration with this serial number.
    Applied(u64, Result<(), String>),
    Lookup(Lookup),
    Ask(PeerRequest),
    Traffic(Traffic),
    /// A tunnel's path in words, which are empty until it is open.
    Path(Subnet, String),
}

/// All that the daemon needs to know.
#[record]
pub struct Config {
    pub serial: u64,
    pub network: Network,
    /// The name of the bridge that the container runtime puts the pods on.
    pub bridge: String,
    pub private_key: Key,
    pub masters: Vec<Endpoint>,
    /// The fleet's CAs, as PEM.
    pub authorities: Bytes,
    pub is_connected: bool,
    pub log_level: Option<LogLevel>,
    pub names: Vec<Name>,
    pub pods: Vec<LocalPod>,
    /// The address that each Service had under an agent of level 1, by the Service's uid.
    pub former_addresses: Vec<(String, Ipv4Addr)>,
}

#[record]
pub struct LocalPod {
    pub uid: String,
    pub namespace: String,
    /// The name of its workload, which for a Compose stack is the stack's.
    pub workload: String,
    pub is_ready: bool,
    /// The pids of its running containers. A new one may have a new port on the bridge.
    pub pids: Vec<u64>,
    pub network: PodNetwork,
    /// The ports of the board that the runtime forwards to its containers.
    pub published_ports: Vec<(Protocol, u16)>,
    pub interfaces: Vec<Interface>,
}

/// One network namespace of a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub address: Ipv4Addr,
    /// The address that the container really has. It differs from `address` if the container
    /// started before the board joined the network. The board then translates between the two.
    pub actual: Ipv4Addr,
    /// Its names within its Compose stack.
    pub aliases: Vec<String>,
    pub stack_networks: Vec<StackNetwork>,
    pub external_networks: Vec<String>,
    /// The names of its stack's services in other pods, each with its name in the namespace.
    pub links: Vec<(String, String)>,
}

impl Config {
    pub fn interfaces(&self) -> impl Iterator<Item = (&LocalPod, &Interface)> {
        self.pods.iter().flat_map(|pod| pod.interfaces.iter().map(move |it| (pod, it)))
    }

    pub fn translated(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces().map(|(_, it)| it).filter(|it| it.actual != it.address)
    }

    pub fn is_ready(&self, pod: &str) -> bool {
        self.pods.iter().any(|it| it.uid == pod && it.is_ready)
    }

    /// Packets for a node port that has not been looked up yet are sent to this address.
    pub fn lookup_address(&self) -> Ipv4Addr {
        Subnet::of(self.network.service_range.network()).host(1)
    }
}

impl Interface {
    pub fn is_internal(&self) -> bool {
        !self.stack_networks.is_empty() && self.stack_networks.iter().all(|it| it.is_internal)
    }

    /// The networks that it shares with another container of its stack.
    pub fn shared_with<'a>(&self, other: &'a Self) -> impl Iterator<Item = &'a StackNetwork> {
        other
            .stack_networks
            .iter()
            .filter(|it| self.stack_networks.iter().any(|own| own.name == it.name))
    }

    pub fn reaches(&self, other: &Self) -> bool {
        self.stack_networks.is_empty() || self.shared_with(other).next().is_some()
    }
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let bytes = drupe_wire::encode(message);
    to.write_u32(bytes.len().try_into().map_err(io::Error::other)?).await?;
    to.write_all(&bytes).await
}

/// Cancelling this loses part of a message, so it must run in a loop of its own.
pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut bytes = vec![0; ASSIGNMENT_BYTES.min(from.read_u32().await? as usize)];
    from.read_exact(&mut bytes).await?;
    drupe_wire::tree::decode(&bytes).map_err(io::Error::other)
}
