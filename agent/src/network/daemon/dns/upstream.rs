//! Forwards queries to the name servers that the board itself uses now.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::host::resolver;

/// A pod's own resolver gives up after five seconds, so this leaves time for a second server.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SERVERS: usize = 3;
pub const MAX_DATAGRAM_BYTES: usize = 4096;
/// The reply codes SERVFAIL and REFUSED, after which a resolver tries its next server.
const FAILURES: [u8; 2] = [2, 5];

/// Half of the server's queries may wait for the outside. So the fleet's own names still resolve
/// while the uplink is down.
static PERMITS: Semaphore = Semaphore::const_new(128);

/// Returns the first useful reply, or `None` if no server answers.
pub async fn forward(query: &[u8], uses_tcp: bool) -> Option<Vec<u8>> {
    let _permit = PERMITS.try_acquire().ok()?;
    let servers =
        Vec::from_iter(resolver::board_file().lines().filter_map(address).take(MAX_SERVERS));
    for (index, server) in servers.iter().enumerate() {
        // The last server may take its time, because nothing else is left to try.
        let limit = if index + 1 == servers.len() { 3 * TIMEOUT } else { TIMEOUT };
        if let Ok(Ok(reply)) = timeout(limit, exchange(*server, query, uses_tcp)).await
            && reply.get(3).is_some_and(|flags| !FAILURES.contains(&(flags & 0xf)))
        {
            return Some(reply);
        }
    }
    None
}

/// Returns the server on a line of `resolv.conf`. A link-local one has its interface after a `%`.
fn address(line: &str) -> Option<SocketAddr> {
    let mut address = SocketAddr::new(resolver::server(line)?, 53);
    if let (SocketAddr::V6(address), Some((_, scope))) = (&mut address, line.split_once('%')) {
        let scope = scope.split_whitespace().next()?;
        address.set_scope_id(scope.parse().or_else(|_| if_nametoindex(scope)).ok()?);
    }
    Some(address)
}

async fn exchange(server: SocketAddr, query: &[u8], uses_tcp: bool) -> io::Result<Vec<u8>> {
    if uses_tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(MAX_DATAGRAM_BYTES);
    socket.recv_buf(&mut reply).await.map(|_| reply)
}

pub async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &[u8],
) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
