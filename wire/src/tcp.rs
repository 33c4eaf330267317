//! TCP connections that work on links which drop large packets and tell neither end.

use std::io;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::address::Endpoint;
use crate::limits::SEGMENT_BYTES;

/// Opens a TCP connection whose segments are at most [`SEGMENT_BYTES`] in both directions.
pub async fn dial(server: &Endpoint) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in lookup_host((server.host.as_str(), server.port)).await? {
        let attempt = async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_nodelay(true)?;
            // Set the limit before connecting, because only the first packet announces it.
            setsockopt(&socket, sockopt::TcpMaxSeg, &SEGMENT_BYTES)?;
            socket.connect(address).await
        };
        outcome = attempt.await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
