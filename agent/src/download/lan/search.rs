//! Finds a neighbour that has a file, or finds that it is this board's turn to download it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use drupe_wire::images::File;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};

use super::message::{self, PORT, REPLY_BYTES, Reply, Stage};
use super::serve::{Share, Shares};
use super::stream::Stream;
use crate::host::interfaces::broadcast_addresses;

/// Wi-Fi holds a broadcast back for up to 300 ms, for the boards that save power.
const ROUND: Duration = Duration::from_millis(400);
/// A board takes its turn after this many rounds in which no other came before it. The second round
/// finds a board that began during the first, and the third covers a lost broadcast.
const CLEAR_ROUNDS: u8 = 3;
/// A board is no longer waited for if its download has stood still for this long.
const STALL: Duration = Duration::from_secs(20);
const MAX_REPLIES: usize = 1024;

pub struct Search {
    /// It is `None` if the file is not worth sharing.
    shares: Option<Shares>,
    own: Share,
    bytes: u64,
    asks: bool,
    /// The ranks of the neighbours that have let this board down.
    ignored: Vec<u64>,
    /// The rank of the neighbour that was tried last, and the offset at that time.
    last_attempt: Option<(u64, u64)>,
}

impl Search {
    pub(super) fn new(shares: Option<Shares>, file: &File, path: &Path, asks: bool) -> Self {
        let own = Share {
            key: file.key,
            path: path.into(),
            stage: Stage::Asking,
            rank: u64::from_le_bytes(drupe_wire::random()),
        };
        let shares = shares.filter(|_| !broadcast_addresses().is_empty());
        Self { shares, own, bytes: file.bytes, asks, ignored: Vec::new(), last_attempt: None }
    }

    fn enter(&mut self, stage: Stage) {
        self.own.stage = stage;
        self.shares.iter().for_each(|shares| shares.set(self.own.clone()));
    }

    /// Returns the file from `offset`, or `None` if this board should get it from the master.
    pub async fn find(&mut self, offset: u64) -> Option<Stream> {
        self.enter(Stage::Asking);
        let (mut clear_rounds, mut awaited) = (0, ((0, 0), Instant::now()));
        while self.asks && self.shares.is_some() && clear_rounds < CLEAR_ROUNDS {
            let Some((mut address, first)) = self.ask().await else {
                clear_rounds += 1;
                continue;
            };
            clear_rounds = 0;
            if first.stage == Stage::Sharing {
                address.set_port(first.port);
                if self.last_attempt.replace((first.rank, offset)) == Some((first.rank, offset)) {
                    self.ignored.push(first.rank);
                } else if let Some(stream) =
                    Stream::open(address, &self.own.key, [offset, self.bytes]).await
                {
                    return Some(stream);
                }
            } else if awaited.0 != (first.rank, first.bytes) {
                awaited = ((first.rank, first.bytes), Instant::now());
            } else if awaited.1.elapsed() > STALL {
                self.ignored.push(first.rank);
            }
            self.asks &= self.ignored.len() < MAX_REPLIES;
        }
        self.enter(Stage::Fetching);
        None
    }

    /// Makes one round. Returns the reply of the board that is furthest ahead of this one.
    async fn ask(&self) -> Option<(SocketAddr, Reply)> {
        let (query, end) = (message::query(&self.own.key), Instant::now() + ROUND);
        let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.set_broadcast(true).and_then(|()| socket.set_nonblocking(true)).ok()?;
        broadcast_addresses()
            .into_iter()
            .for_each(|address| _ = socket.send_to(&query, (address, PORT)));
        let (socket, mut datagram) = (UdpSocket::from_std(socket).ok()?, [0; REPLY_BYTES]);
        let mut first: Option<(SocketAddr, Reply)> = None;
        for _ in 0..MAX_REPLIES {
            let Ok(Ok((_, address))) = timeout_at(end, socket.recv_from(&mut datagram)).await
            else {
                break;
            };
            let Some(reply) = Reply::decode(&datagram, &self.own.key, &query) else { continue };
            let (stage, rank) = first
                .as_ref()
                .map_or((Stage::Asking, self.own.rank), |(_, it)| (it.stage, it.rank));
            if (reply.stage, rank) > (stage, reply.rank) && !self.ignored.contains(&reply.rank) {
                first = Some((address, reply));
            }
        }
        first
    }

    /// Lets another board take over, while this one waits to try again.
    pub fn pause(&self) {
        self.shares.iter().for_each(|shares| shares.remove(&self.own.key));
    }

    /// Offers the checked file to the neighbours, for as long as it exists.
    pub fn share(mut self) {
        self.enter(Stage::Sharing);
        self.shares = None;
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.pause();
    }
}
