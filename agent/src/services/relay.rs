//! Proxies TCP connections and UDP datagrams from a listener to a backend.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use drupe_wire::assignment::Protocol;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::route::Route;
use crate::host::netns::in_network_of;

/// Limits the connections and UDP clients of all Services together. Each flow uses two file
/// descriptors and 16 KiB.
static FLOWS: Semaphore = Semaphore::const_new(464);

/// This is below the total, so that one namespace cannot block the Services of the others.
pub const FLOWS_PER_NAMESPACE: usize = 400;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A UDP client that gets no answer for this long is forgotten.
const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const DATAGRAM_BYTES: usize = 9000;

/// Reserves one flow, or returns `None` if a limit is reached. Dropping the result releases the
/// flow.
fn admit(route: &Route) -> Option<impl Send + use<>> {
    Some((FLOWS.try_acquire().ok()?, route.flows.clone().try_acquire_owned().ok()?))
}

pub async fn listen(route: Arc<Route>) -> io::Result<JoinHandle<()>> {
    // The IPv6 wildcard also accepts IPv4. The IPv4 wildcard is for kernels without IPv6.
    let port = route.listener.port;
    let anywhere: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    if route.listener.protocol == Protocol::Udp {
        let socket = bind(&route, move || std::net::UdpSocket::bind(&anywhere[..])).await?;
        socket.set_nonblocking(true)?;
        return Ok(tokio::spawn(datagrams(Arc::new(UdpSocket::from_std(socket)?), route)));
    }
    let listener = bind(&route, move || std::net::TcpListener::bind(&anywhere[..])).await?;
    listener.set_nonblocking(true)?;
    Ok(tokio::spawn(connections(TcpListener::from_std(listener)?, route)))
}

async fn bind<T: Send + 'static>(
    route: &Route,
    make: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match route.listener.netns_pid {
        Some(pid) => in_network_of(pid, make).await,
        None => make(),
    }
}

async fn connections(listener: TcpListener, route: Arc<Route>) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let (Some(permit), Some(address)) = (admit(&route), route.next()) else { continue };
        tracing::trace!(port = route.listener.port, backend = %address, "relaying a connection");
        tokio::spawn(async move {
            let mut backend = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            client.set_nodelay(true)?;
            backend.set_nodelay(true)?;
            // Enable keep-alives, or a client that vanishes would hold its flow forever.
            nix::sys::socket::setsockopt(&client, nix::sys::socket::sockopt::KeepAlive, &true)?;
            tokio::io::copy_bidirectional(&mut client, &mut backend).await.map(|_| drop(permit))
        });
    }
}

async fn datagrams(frontend: Arc<UdpSocket>, route: Arc<Route>) {
    let (mut buffer, mut flows) =
        (vec![0; DATAGRAM_BYTES], BTreeMap::<SocketAddr, Weak<UdpSocket>>::new());
    loop {
        let Ok((length, client)) = frontend.recv_from(&mut buffer).await else { continue };
        let known = flows.get(&client).and_then(Weak::upgrade);
        let Some(backend) = known.or_else(|| open_flow(&frontend, client, &route)) else {
            continue;
        };
        if flows.insert(client, Arc::downgrade(&backend)).is_none() {
            flows.retain(|_, flow| flow.strong_count() > 0);
        }
        _ = backend.send(&buffer[..length]).await;
    }
}

/// Opens a socket to one backend, and forwards the backend's answers to the client.
fn open_flow(
    frontend: &Arc<UdpSocket>,
    client: SocketAddr,
    route: &Route,
) -> Option<Arc<UdpSocket>> {
    let (permit, socket) =
        (admit(route)?, std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?);
    socket.connect(route.next()?).and_then(|()| socket.set_nonblocking(true)).ok()?;
    let (backend, frontend) =
        (Arc::new(UdpSocket::from_std(socket).ok()?), Arc::downgrade(frontend));
    let answers = backend.clone();
    tokio::spawn(async move {
        let (mut buffer, _permit) = (vec![0; DATAGRAM_BYTES], permit);
        while let Ok(Ok(length)) = timeout(UDP_IDLE_TIMEOUT, answers.recv(&mut buffer)).await
            && let Some(frontend) = frontend.upgrade()
        {
            _ = frontend.send_to(&buffer[..length], client).await;
        }
    });
    Some(backend)
}
