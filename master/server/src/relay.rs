//! The master's relay, for boards that have no direct path to each other. It listens on the API's
//! port: for UDP, and for connections that upgrade from HTTPS.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use drupe_storage::Storage;
use drupe_wire::network::relay::{self, Action, Client, Frame, MAX_FRAME_BYTES, Server};
use drupe_wire::network::{Key, Subnet};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, warn};

use crate::engine::EngineHandle;

const SECRET_SETTING: &str = "relay";
const MAX_CLIENTS: usize = 200_000;
/// How many frames can wait for a slow TCP connection. Any more are dropped, as on a full link.
const STREAM_QUEUE: usize = 128;
const EVENT_QUEUE: usize = 1024;
/// The most registrations that can wait for the engine.
const MAX_VERIFICATIONS: usize = 256;
const BIND_RETRY: Duration = Duration::from_secs(2);

/// Passes TCP connections to the relay's task.
#[derive(Clone)]
pub struct Relay {
    secret: Key,
    events: mpsc::Sender<Event>,
}

enum Event {
    Opened(Subnet, mpsc::Sender<Vec<u8>>),
    Frame(Subnet, Vec<u8>),
}

/// Returns the secret behind boards' tickets and pods' tokens. It is stored, so that those outlive a restart.
pub fn secret(storage: &Storage) -> anyhow::Result<Key> {
    let mut secret = Key(drupe_wire::random());
    match storage.setting(SECRET_SETTING) {
        Some(text) => hex::decode_to_slice(text, &mut secret.0)?,
        None => storage.set(SECRET_SETTING, &hex::encode(secret.0))?,
    }
    Ok(secret)
}

impl Relay {
    /// Returns the relay, and the task that runs it.
    pub fn new(
        secret: Key,
        address: SocketAddr,
        engine: EngineHandle,
    ) -> (Self, impl Future<Output = ()>) {
        let (events, received) = mpsc::channel(EVENT_QUEUE);
        (Self { secret, events }, run(secret, address, engine, received))
    }

    pub fn accepts(&self, subnet: Subnet, key: &Key, ticket: &Key) -> bool {
        // Compare hashes, so that the time taken says nothing about the right ticket.
        drupe_wire::sha256(&relay::ticket(&self.secret, subnet, key).0)
            == drupe_wire::sha256(&ticket.0)
    }

    /// Serves a board's TCP connection, until it ends or the board opens another.
    pub async fn serve(self, subnet: Subnet, stream: impl AsyncRead + AsyncWrite) {
        let (outgoing, queued) = mpsc::channel(STREAM_QUEUE);
        _ = self.events.send(Event::Opened(subnet, outgoing)).await;
        let result = drupe_wire::tcp::exchange_frames(stream, queued, &self.events, |frame| {
            Event::Frame(subnet, frame)
        })
        .await;
        debug!(%subnet, ?result, "a relay connection ended");
    }
}

async fn bind(address: SocketAddr) -> UdpSocket {
    let mut has_warned = false;
    loop {
        match UdpSocket::bind(address).await {
            Ok(socket) => return socket,
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                warn!(%address, %error, "the relay cannot listen for UDP, so boards will use TCP");
            }
            Err(_) => {}
        }
        tokio::time::sleep(BIND_RETRY).await;
    }
}

async fn run(
    secret: Key,
    address: SocketAddr,
    engine: EngineHandle,
    mut events: mpsc::Receiver<Event>,
) {
    let mut server = Server::new(secret, 0, MAX_CLIENTS, Instant::now());
    let mut binding = std::pin::pin!(bind(address));
    let mut links = Links { socket: None, streams: HashMap::new() };
    let (mut verifications, mut buffer) = (JoinSet::new(), [0; MAX_FRAME_BYTES]);
    loop {
        let owned;
        let (from, bytes) = tokio::select! {
            socket = &mut binding, if links.socket.is_none() => {
                links.socket = Some(socket);
                continue;
            }
            Some((length, from)) = async { links.socket.as_ref()?.recv_from(&mut buffer).await.ok() } => {
                (Client::Udp(from), &buffer[..length])
            }
            Some(event) = events.recv() => match event {
                Event::Frame(subnet, frame) => {
                    owned = frame;
                    (Client::Stream(subnet.0.into()), &owned[..])
                }
                Event::Opened(subnet, sender) => {
                    links.streams.retain(|_, stream| !stream.is_closed());
                    links.streams.insert(subnet.0.into(), sender);
                    continue;
                }
            },
            Some(Ok((client, subnet, megabits))) = verifications.join_next() => {
                match megabits {
                    Some(megabits) => {
                        server.megabits = megabits;
                        server.admit(client, subnet, Instant::now()).into_iter().for_each(|it| links.send(client, it));
                    }
                    None => links.close(client),
                }
                continue;
            }
            else => return,
        };
        match Frame::parse(bytes).and_then(|frame| server.receive(from, &frame, Instant::now())) {
            Some(Action::Send(to, frame)) => links.send(to, frame),
            Some(Action::Verify(subnet, key)) if verifications.len() < MAX_VERIFICATIONS => {
                let engine = engine.clone();
                verifications
                    .spawn(async move { (from, subnet, rate_for(&engine, subnet, key).await) });
            }
            Some(Action::Verify(..)) | None => {}
        }
    }
}

/// Returns the relay's rate, or `None` if the board is no longer a member.
pub async fn rate_for(engine: &EngineHandle, subnet: Subnet, key: Key) -> Option<u32> {
    let job = engine.call(move |cluster, _| {
        let is_member =
            cluster.store.node_with(subnet).is_some_and(|it| it.network_key() == Some(key));
        Ok(is_member.then(|| cluster.store.settings().relay_megabits()))
    });
    job.await.ok().flatten()
}

struct Links {
    socket: Option<UdpSocket>,
    /// Each board has at most one connection, so its subnet is the connection's number.
    streams: HashMap<u64, mpsc::Sender<Vec<u8>>>,
}

impl Links {
    fn send(&self, to: Client, frame: Vec<u8>) {
        match to {
            Client::Udp(address) => {
                _ = self.socket.as_ref().map(|it| it.try_send_to(&frame, address))
            }
            Client::Stream(number) => _ = self.streams.get(&number).map(|it| it.try_send(frame)),
        }
    }

    fn close(&mut self, client: Client) {
        if let Client::Stream(number) = client {
            self.streams.remove(&number);
        }
    }
}
