//! Opens the listening sockets, and finds the addresses at which boards can reach them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::anyhow;
use drupe_wire::address::is_virtual_interface;
use drupe_wire::limits;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpSocket;

/// The backlog is large because the whole fleet connects at once after a restart.
const BACKLOG: u32 = 4096;
/// The idle time before the first TCP keep-alive probe to an API client, and the time between
/// probes.
const IDLE_SECONDS: u32 = 60;
const PROBE_SECONDS: u32 = 15;

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted connections inherit this limit and announce it to the peer, so it applies in
        // both directions.
        setsockopt(&socket, sockopt::TcpMaxSeg, &limits::SEGMENT_BYTES)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    bind().map_err(|error| {
        anyhow!("cannot listen on {address}: {error}\n  choose another address with {flag}")
    })
}

/// Without keep-alives, a client that vanishes would use up its user's connections and streams for
/// ever.
pub fn enable_keep_alive(listener: &TcpListener) -> nix::Result<()> {
    setsockopt(listener, sockopt::KeepAlive, &true)?;
    setsockopt(listener, sockopt::TcpKeepIdle, &IDLE_SECONDS)?;
    setsockopt(listener, sockopt::TcpKeepInterval, &PROBE_SECONDS)
}

/// Returns the bound address or, if that is a wildcard, this machine's IPv4 addresses.
pub fn own_hosts(bound: IpAddr) -> Vec<String> {
    if !bound.is_unspecified() {
        return vec![bound.to_string()];
    }
    let ips: Vec<_> = (nix::ifaddrs::getifaddrs().into_iter().flatten())
        .filter(|interface| !is_virtual_interface(&interface.interface_name))
        .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()))
        .filter(|ip| !ip.is_loopback() && !ip.is_link_local())
        .take(4)
        .map(|ip| ip.to_string())
        .collect();
    if ips.is_empty() { vec![Ipv4Addr::LOCALHOST.to_string()] } else { ips }
}
