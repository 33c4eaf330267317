//! Answers the neighbours' queries, and serves them files.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use drupe_wire::network::Key;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::warn;

use super::message::{PORT, QUERY_BYTES, Query, Reply, Stage, is_query_for};
use super::stream::{self, TIMEOUT};

const MAX_SHARES: usize = 256;
const MAX_RECEIVERS: usize = 64;
const CHECK_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Share {
    pub key: Key,
    pub path: PathBuf,
    pub stage: Stage,
    pub rank: u64,
}

#[derive(Clone, Default)]
pub struct Shares(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    shares: Vec<Share>,
    is_served: bool,
}

impl Shares {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().expect("the lock is not poisoned")
    }

    pub fn set(&self, share: Share) {
        self.remove(&share.key);
        let mut table = self.table();
        table.shares.insert(0, share);
        table.shares.truncate(MAX_SHARES);
        if !std::mem::replace(&mut table.is_served, true) {
            tokio::spawn(self.clone().run());
        }
    }

    pub fn remove(&self, key: &Key) {
        self.table().shares.retain(|it| it.key != *key);
    }

    fn find(&self, query: &Query) -> Option<Share> {
        self.table().shares.iter().find(|it| is_query_for(query, &it.key)).cloned()
    }

    async fn run(self) {
        if let Err(error) = self.serve().await {
            warn!(%error, "cannot share files with the boards on this LAN");
        }
        self.table().is_served = false;
    }

    /// Returns when all the files are gone.
    async fn serve(&self) -> std::io::Result<()> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))
            .or_else(|_| std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        listener.set_nonblocking(true)?;
        let (port, listener, socket) =
            (listener.local_addr()?.port(), TcpListener::from_std(listener)?, shared_socket()?);
        let (mut query, mut check) = ([0; QUERY_BYTES], tokio::time::interval(CHECK_EVERY));
        let permits = Arc::new(Semaphore::new(MAX_RECEIVERS));
        loop {
            tokio::select! {
                received = socket.recv_from(&mut query) => {
                    if let Ok((_, neighbour)) = received
                        && let Some(Share { key, path, stage, rank }) = self.find(&query)
                        && let Ok(file) = path.metadata()
                    {
                        let reply = Reply { stage, rank, bytes: file.len(), port };
                        _ = socket.try_send_to(&reply.encode(&key, &query), neighbour);
                    }
                }
                accepted = listener.accept() => {
                    let ((socket, _), shares) = (accepted?, self.clone());
                    if let Ok(permit) = permits.clone().try_acquire_owned() {
                        tokio::spawn(async move { (shares.send(socket).await, permit) });
                    }
                }
                _ = check.tick() => {
                    let mut table = self.table();
                    table.shares.retain(|it| it.path.exists());
                    if table.shares.is_empty() {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn send(self, mut socket: TcpStream) -> Option<()> {
        let mut request = [0; QUERY_BYTES + 8];
        timeout(TIMEOUT, socket.read_exact(&mut request)).await.ok()?.ok()?;
        let (query, offset) = (request.first_chunk()?, u64::from_be_bytes(*request.last_chunk()?));
        let share = self.find(query).filter(|it| it.stage == Stage::Sharing)?;
        stream::send(socket, &share.key, query, &File::open(share.path).ok()?, offset).await
    }
}

/// Every agent on a machine gets each broadcast to this socket.
fn shared_socket() -> std::io::Result<UdpSocket> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let socket = socket::socket(AddressFamily::Inet, SockType::Datagram, flags, None)?;
    socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    socket::bind(
        socket.as_raw_fd(),
        &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, PORT)),
    )?;
    UdpSocket::from_std(socket.into())
}
