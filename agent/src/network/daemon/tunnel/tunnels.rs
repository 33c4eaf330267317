//! All of a board's tunnels: which boards may have one, and which packet belongs to which.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use boringtun::noise::handshake::parse_handshake_anon;
use boringtun::noise::rate_limiter::RateLimiter;
use boringtun::noise::{Packet, Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};
use drupe_wire::assignment::Protocol;
use drupe_wire::limits;
use drupe_wire::network::relay::{self, Action, Client, Frame};
use drupe_wire::network::{Group, Key, Lookup, Peer, PeerPod, PeerRequest, Subnet};

use super::lookups::RecentLookups;
use super::output::{Link, Output};
use super::path::{Path, RelayId};
use super::relays::Relays;
use super::session::{Context, Session, Start, destination};
use crate::network::control::{Config, Event};
use crate::network::daemon::endpoints;

/// Each open tunnel takes about 11 kB. A further one closes the one that has been idle longest.
const MAX_SESSIONS: usize = 1024;
const MAX_RELAY_CLIENTS: usize = 4096;
/// The most packets that wait for a tunnel or a lookup. A further one pushes out the oldest.
const MAX_HELD_PACKETS: usize = 256;
const HOLD_TIME: Duration = Duration::from_secs(5);
/// The most boards that the master can be asked about at a time.
const MAX_QUESTIONS: usize = 64;
/// A peer is checked with the master again after this long, because it may have been deleted.
const TRUST_TIME: Duration = Duration::from_secs(600);
/// A known peer is trusted if the master has not answered by then.
const MASTER_TIMEOUT: Duration = Duration::from_secs(1);
/// Above this many handshakes per second, WireGuard first demands proof of the sender's address.
const HANDSHAKES_PER_SECOND: u64 = 400;
const BUSY_TICK: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_millis(500);

pub struct Tunnels {
    config: Arc<Config>,
    secret: StaticSecret,
    public: PublicKey,
    handshake_limiter: Arc<RateLimiter>,
    own_addresses: Vec<SocketAddr>,
    peers: BTreeMap<Subnet, KnownPeer>,
    sessions: BTreeMap<Subnet, Session>,
    /// The boards that the master has been asked about.
    questions: BTreeMap<Subnet, Question>,
    held: VecDeque<(Instant, Vec<u8>)>,
    lookups: RecentLookups,
    relays: Relays,
    /// This board's own relay, if it is one.
    server: Option<relay::Server>,
    /// Whether a packet has started something that [`Self::poll`] must continue.
    is_changed: bool,
    pub out: Output,
}

struct KnownPeer {
    key: Key,
    addresses: Vec<SocketAddr>,
    pods: Vec<PeerPod>,
    /// When the master last described it, since the board's link last came up.
    verified: Option<Instant>,
    /// Whether its last tunnel was direct, to one of `addresses`.
    was_direct: bool,
}

struct Question {
    since: Instant,
    /// How to start a tunnel, if one is wanted.
    start: Option<Start>,
    /// The board is waiting to use this board's relay, from there and with that key.
    client: Option<(Client, Key)>,
}

/// Lends a session the parts of [`Tunnels`] that it needs, while the sessions are borrowed too.
macro_rules! context {
    ($tunnels:ident, $now:expr) => {
        &mut Context {
            own: $tunnels.config.network.subnet,
            pod_range: $tunnels.config.network.pod_range,
            own_addresses: &$tunnels.own_addresses,
            relays: &mut $tunnels.relays,
            out: &mut $tunnels.out,
            now: $now,
        }
    };
}

fn groups(config: &Config) -> BTreeSet<Group> {
    config.pods.iter().flat_map(|pod| pod.network.mentioned_groups()).collect()
}

impl Tunnels {
    /// `saved` are the peers from the board's disk.
    pub fn new(config: Arc<Config>, saved: Vec<Peer>, now: Instant) -> Self {
        let secret = StaticSecret::from(config.private_key.0);
        let public = PublicKey::from(&secret);
        let known = |peer: Peer| {
            let (key, addresses, pods) = (peer.key?, peer.addresses, peer.pods);
            Some((
                peer.subnet,
                KnownPeer { key, addresses, pods, verified: None, was_direct: false },
            ))
        };
        let mut tunnels = Self {
            config: config.clone(),
            handshake_limiter: RateLimiter::new(&public, HANDSHAKES_PER_SECOND).into(),
            secret,
            public,
            own_addresses: Vec::new(),
            peers: saved.into_iter().filter_map(known).collect(),
            sessions: BTreeMap::new(),
            questions: BTreeMap::new(),
            held: VecDeque::new(),
            lookups: RecentLookups::default(),
            relays: Relays::default(),
            server: None,
            is_changed: false,
            out: Output::default(),
        };
        tunnels.configure(config, now);
        tunnels
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The board's key and subnet must be the same as before.
    pub fn configure(&mut self, config: Arc<Config>, now: Instant) {
        let old = std::mem::replace(&mut self.config, config.clone());
        // A peer may have been deleted while the link was down. And new rules need to know which of
        // its pods are in their groups.
        if config.is_connected && !old.is_connected || !groups(&config).is_subset(&groups(&old)) {
            self.peers.values_mut().for_each(|peer| peer.verified = None);
        }
        self.lookups.forget(|lookup| {
            config.is_connected != old.is_connected
                || config.names.iter().any(|it| !it.is_partial && it.answers(lookup))
        });
        self.relays.configure(&config.network, Key(self.public.to_bytes()));
        self.server = config.network.relay_secret.map(|secret| {
            let mut server = self
                .server
                .take()
                .unwrap_or_else(|| relay::Server::new(secret, 0, MAX_RELAY_CLIENTS, now));
            server.set_secret(secret);
            server.megabits = config.network.relay_megabits;
            server
        });
        // The kernel now has the rules for these packets, so they go through it again.
        self.held.retain(|(_, packet)| {
            let lookup = destination(packet).map(Lookup::Address);
            let is_known = config.names.iter().any(|it| {
                endpoints::usable(it, &config).is_some()
                    && lookup.as_ref().is_some_and(|lookup| it.answers(lookup))
            });
            if is_known {
                self.out.deliver(packet);
            }
            !is_known
        });
    }

    pub fn set_addresses(&mut self, own: Vec<SocketAddr>, masters: Vec<SocketAddr>) {
        self.own_addresses = own;
        self.relays.set_masters(masters);
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.is_changed)
    }

    pub fn is_active(&self) -> bool {
        !self.sessions.is_empty() || !self.questions.is_empty()
    }

    /// Handles a packet from the board's kernel.
    pub fn send(&mut self, packet: &[u8], now: Instant) {
        let (Some(to), network) = (destination(packet), &self.config.network) else { return };
        if network.service_range.contains(&to) {
            return self.look_up(to, packet, now);
        }
        let subnet = Subnet::of(to);
        if subnet == network.subnet || !network.pod_range.contains(&to) {
            return;
        }
        // The firewall sets the TTL to zero if a policy denies the packet as far as it knows.
        if packet[8] == 0 {
            if !self.is_verified(subnet, now) {
                self.ask(subnet, None, now);
            }
            return;
        }
        if self
            .sessions
            .get_mut(&subnet)
            .is_some_and(|session| session.send(packet, context!(self, now)))
        {
            return;
        }
        self.hold(packet, now);
        self.connect(subnet, now);
    }

    /// Handles a packet for a Service that the firewall has no rule for.
    fn look_up(&mut self, to: Ipv4Addr, packet: &[u8], now: Instant) {
        let lookup = if to == self.config.lookup_address() {
            let ports =
                packet.get(usize::from(packet[0] & 0xf) * 4..).and_then(|it| it.first_chunk::<4>());
            let protocol = if packet[9] == 17 { Protocol::Udp } else { Protocol::Tcp };
            ports.map(|[.., high, low]| {
                Lookup::NodePort(protocol, u16::from_be_bytes([*high, *low]))
            })
        } else {
            self.hold(packet, now);
            Some(Lookup::Address(to))
        };
        self.out.events.extend(lookup.filter(|it| self.lookups.is_due(it, now)).map(Event::Lookup));
    }

    fn hold(&mut self, packet: &[u8], now: Instant) {
        while self.held.len() >= MAX_HELD_PACKETS
            || self.held.front().is_some_and(|(since, _)| now - *since > HOLD_TIME)
        {
            self.held.pop_front();
        }
        self.held.push_back((now, packet.into()));
    }

    /// Opens a tunnel for one of the board's pods.
    pub fn connect(&mut self, subnet: Subnet, now: Instant) {
        if !self.sessions.contains_key(&subnet) {
            let was_direct = self.peers.get(&subnet).is_some_and(|peer| peer.was_direct);
            self.start(subnet, if was_direct { Start::Direct } else { Start::Asleep }, now);
        }
        if let Some(session) = self.sessions.get_mut(&subnet) {
            session.touch(now);
        }
    }

    fn is_verified(&self, subnet: Subnet, now: Instant) -> bool {
        self.peers
            .get(&subnet)
            .and_then(|peer| peer.verified)
            .is_some_and(|time| now - time < TRUST_TIME)
    }

    /// Starts a tunnel, or first asks the master whether the peer is still a member.
    fn start(&mut self, subnet: Subnet, start: Start, now: Instant) {
        if self.is_verified(subnet, now) || !self.config.is_connected {
            self.add_session(subnet, start, now);
        } else {
            self.ask(subnet, Some(start), now);
        }
    }

    fn ask(&mut self, subnet: Subnet, start: Option<Start>, now: Instant) -> Option<&mut Question> {
        let is_asked =
            self.questions.get(&subnet).is_some_and(|it| it.start.is_some() || start.is_none());
        if !is_asked && self.questions.len() < MAX_QUESTIONS {
            let wakes = matches!(start, Some(Start::Asleep | Start::Direct));
            self.out.events.push(Event::Ask(PeerRequest { subnet, wakes }));
            let client = self.questions.get(&subnet).and_then(|it| it.client);
            self.questions.insert(subnet, Question { since: now, start, client });
            self.is_changed = true;
        }
        self.questions.get_mut(&subnet)
    }

    fn add_session(&mut self, subnet: Subnet, start: Start, now: Instant) {
        let Some(peer) = self.peers.get(&subnet).filter(|_| !self.sessions.contains_key(&subnet))
        else {
            return;
        };
        if self.sessions.len() >= MAX_SESSIONS {
            let oldest =
                self.sessions.iter().min_by_key(|(_, it)| it.last_used).map(|(subnet, _)| *subnet);
            oldest.and_then(|subnet| self.sessions.remove(&subnet));
        }
        // WireGuard puts this index in the peer's packets, and so they name their session.
        let limiter = Some(self.handshake_limiter.clone());
        let wireguard =
            Tunn::new(self.secret.clone(), peer.key.0.into(), None, None, subnet.0, limiter);
        let mut session = Session::new(subnet, wireguard, peer.addresses.clone(), start, now);
        // A board that uses this one's relay has its NAT open to this one.
        if let Some(Client::Udp(address)) =
            self.server.as_ref().and_then(|it| it.client(subnet, now))
        {
            session.addresses.push(address);
        }
        if self.held.iter().any(|(_, packet)| destination(packet).map(Subnet::of) == Some(subnet)) {
            session.touch(now);
        }
        self.sessions.insert(subnet, session);
        self.is_changed = true;
    }

    /// Handles the master's description of a board.
    pub fn introduce(&mut self, peer: Peer, now: Instant) {
        let (subnet, old) = (peer.subnet, self.peers.remove(&peer.subnet));
        if old.as_ref().map(|it| it.key) != peer.key {
            self.sessions.remove(&subnet);
            self.server
                .iter_mut()
                .filter(|_| old.is_some())
                .for_each(|server| server.remove(subnet));
        }
        let Some(key) = peer.key else {
            // The question stays, so that the master is not asked again at once.
            self.questions
                .entry(subnet)
                .and_modify(|it| (it.start, it.client) = (Some(Start::Woken), None));
            return;
        };
        if self.peers.len() >= limits::PEERS {
            let unused =
                self.peers.iter().filter(|(subnet, _)| !self.sessions.contains_key(subnet));
            unused
                .min_by_key(|(_, it)| it.verified)
                .map(|(subnet, _)| *subnet)
                .and_then(|it| self.peers.remove(&it));
        }
        // The waiting packets passed the policies on what is no longer true.
        if old.as_ref().is_some_and(|it| it.pods != peer.pods) {
            self.held.retain(|(_, packet)| destination(packet).map(Subnet::of) != Some(subnet));
        }
        let was_direct = old.is_some_and(|it| it.was_direct);
        let known = KnownPeer {
            key,
            addresses: peer.addresses,
            pods: peer.pods,
            verified: Some(now),
            was_direct,
        };
        if let Some(session) = self.sessions.get_mut(&subnet) {
            session.addresses.clone_from(&known.addresses);
            if peer.is_calling {
                session.reconnect(Start::Woken, context!(self, now));
            }
        }
        self.peers.insert(subnet, known);
        let question = self.questions.remove(&subnet);
        let start = question
            .as_ref()
            .and_then(|it| it.start)
            .map(|it| if let Start::Called(_) = it { it } else { Start::Woken });
        if let Some(start) = start.or(peer.is_calling.then_some(Start::Woken)) {
            self.add_session(subnet, start, now);
        }
        if let Some((client, _)) = question.and_then(|it| it.client).filter(|(_, own)| *own == key)
        {
            self.admit(client, subnet, now);
        }
    }

    /// Handles a datagram from another board or from a relay.
    pub fn receive(&mut self, from: Link, datagram: &[u8], now: Instant) {
        let cost = from.cost(datagram.len());
        match (Frame::parse(datagram), from) {
            (None, Link::Udp(address)) => {
                self.out.traffic.direct += cost;
                self.receive_wireguard(Path::Direct(address), datagram, now);
            }
            (Some(frame @ (Frame::Register { .. } | Frame::To(..))), Link::Udp(address)) => {
                self.out.traffic.carried += cost;
                self.relay(Client::Udp(address), &frame, now);
            }
            (Some(frame), _) => {
                let Some(id) = self.relays.at(from) else { return };
                self.out.traffic.relayed += cost;
                if let Frame::From(_, packet) = frame {
                    self.receive_wireguard(Path::Relay(id), packet, now);
                } else if self.relays.receive(id, from, &frame, now, &mut self.out) {
                    self.sessions
                        .values_mut()
                        .for_each(|it| it.try_path(Path::Relay(id), context!(self, now)));
                }
            }
            (None, Link::Stream) => {}
        }
    }

    fn receive_wireguard(&mut self, path: Path, datagram: &[u8], now: Instant) {
        let subnet = match Tunn::parse_incoming_packet(datagram) {
            Ok(Packet::PacketData(packet)) => Subnet(packet.receiver_idx >> 8),
            Ok(Packet::HandshakeResponse(packet)) => Subnet(packet.receiver_idx >> 8),
            Ok(Packet::PacketCookieReply(packet)) => Subnet(packet.receiver_idx >> 8),
            Ok(Packet::HandshakeInit(_)) => {
                let Some(subnet) = self.caller(path, datagram) else { return };
                if !self.sessions.contains_key(&subnet) {
                    self.start(subnet, Start::Called(path), now);
                }
                subnet
            }
            Err(_) => return,
        };
        let Some(session) = self.sessions.get_mut(&subnet) else { return };
        let before = session.path();
        session.receive(path, datagram, context!(self, now));
        self.is_changed |= session.path() != before;
        if before.is_none() && session.path().is_some() {
            let context = context!(self, now);
            self.held.retain(|(since, packet)| {
                destination(packet).map(Subnet::of) != Some(subnet)
                    || now - *since < HOLD_TIME && !session.send(packet, context)
            });
        }
    }

    /// Returns the known peer that has sent this first message of a handshake.
    fn caller(&mut self, path: Path, datagram: &[u8]) -> Option<Subnet> {
        self.handshake_limiter.reset_count();
        let (source, mut cookie) =
            (if let Path::Direct(address) = path { Some(address.ip()) } else { None }, [0; 64]);
        // A relay has already checked who sends through it, and limits their rate.
        let verified = match source {
            Some(_) => self.handshake_limiter.verify_packet(source, datagram, &mut cookie),
            None => Tunn::parse_incoming_packet(datagram).map_err(TunnResult::Err),
        };
        match (verified, path) {
            (Ok(Packet::HandshakeInit(packet)), _) => {
                let key = parse_handshake_anon(&self.secret, &self.public, &packet)
                    .ok()?
                    .peer_static_public;
                self.peers.iter().find(|(_, peer)| peer.key.0 == key).map(|(subnet, _)| *subnet)
            }
            (Err(TunnResult::WriteToNetwork(cookie)), Path::Direct(address)) => {
                self.out.traffic.direct += self.out.send(Link::Udp(address), cookie);
                None
            }
            _ => None,
        }
    }

    /// Acts as a relay for other boards.
    fn relay(&mut self, from: Client, frame: &Frame<'_>, now: Instant) {
        match self.server.as_mut().and_then(|server| server.receive(from, frame, now)) {
            Some(Action::Send(Client::Udp(to), bytes)) => {
                self.out.traffic.carried += self.out.send(Link::Udp(to), &bytes)
            }
            Some(Action::Verify(subnet, key)) => {
                let is_member = self.is_verified(subnet, now) && self.peers[&subnet].key == key;
                // With no link, the ticket is all that can be checked.
                if is_member || !self.config.is_connected {
                    self.admit(from, subnet, now);
                } else if let Some(question) = self.ask(subnet, None, now) {
                    question.client = Some((from, key));
                }
            }
            Some(Action::Send(Client::Stream(_), _)) | None => {}
        }
    }

    fn admit(&mut self, client: Client, subnet: Subnet, now: Instant) {
        let confirmation =
            self.server.as_mut().and_then(|server| server.admit(client, subnet, now));
        let (Some(frame), Client::Udp(address)) = (confirmation, client) else { return };
        self.out.traffic.carried += self.out.send(Link::Udp(address), &frame);
        if let Some(session) = self.sessions.get_mut(&subnet) {
            session.try_path(Path::Direct(address), context!(self, now));
        }
    }

    /// Runs the timers. Returns when to call it again, if nothing else happens first.
    pub fn poll(&mut self, now: Instant) -> Option<Instant> {
        let unanswered =
            Vec::from_iter(self.questions.extract_if(.., |_, it| now - it.since >= MASTER_TIMEOUT));
        for (subnet, question) in unanswered {
            question.start.into_iter().for_each(|start| self.add_session(subnet, start, now));
        }
        // With no master to say that a board is back, the tunnel itself must keep trying.
        let keeps_trying =
            |session: &Session| !self.config.is_connected && session.is_unreachable(now);
        for (subnet, session) in
            self.sessions.extract_if(.., |_, it| it.is_idle(now) && !keeps_trying(it))
        {
            self.peers.entry(subnet).and_modify(|peer| {
                peer.was_direct =
                    peer.addresses.iter().any(|it| session.path() == Some(Path::Direct(*it)));
            });
        }
        self.sessions.values_mut().for_each(|session| session.poll(context!(self, now)));
        let stale = self
            .sessions
            .keys()
            .filter(|it| self.config.is_connected && !self.is_verified(**it, now));
        for subnet in
            Vec::from_iter(stale.filter(|it| !self.questions.contains_key(it)).take(8).copied())
        {
            self.ask(subnet, None, now);
        }
        // With no master to wake it, a board stays within reach at the public boards' relays.
        let stands_by = !self.config.is_connected && !self.peers.is_empty();
        let is_needed = |id| {
            stands_by && id != RelayId::Master || self.sessions.values().any(|it| it.needs(id, now))
        };
        let is_registering = self.relays.poll(is_needed, now, &mut self.out);
        if is_registering
            || !self.questions.is_empty()
            || self.sessions.values().any(|it| it.is_busy(now))
        {
            return Some(now + BUSY_TICK);
        }
        (stands_by || !self.sessions.is_empty()).then_some(now + TICK)
    }

    pub fn unreachable(&self, now: Instant) -> BTreeSet<Subnet> {
        self.sessions
            .iter()
            .filter(|(_, it)| it.is_unreachable(now))
            .map(|(subnet, _)| *subnet)
            .collect()
    }

    /// Returns the tunnel's path in words, which are empty if it is not open.
    pub fn describe(&self, subnet: Subnet) -> String {
        let is_own =
            |address| self.peers.get(&subnet).is_some_and(|it| it.addresses.contains(&address));
        match self.sessions.get(&subnet).and_then(Session::path) {
            None => String::new(),
            Some(path @ Path::Direct(address)) => match path.cost() {
                0 if is_own(address) => format!("direct on the LAN, to {address}"),
                1 => format!("direct by IPv6, to {address}"),
                _ if is_own(address) => format!("direct, to its public address {address}"),
                _ => format!("direct through NAT, to {address}"),
            },
            Some(Path::Relay(RelayId::Master)) if self.relays.uses_stream() => {
                "relayed by the master, over TCP".into()
            }
            Some(Path::Relay(RelayId::Master)) => "relayed by the master".into(),
            Some(Path::Relay(RelayId::Board(relay))) => {
                let address = self
                    .config
                    .network
                    .relays
                    .iter()
                    .filter_map(|it| it.board)
                    .find(|(it, _)| *it == relay);
                format!(
                    "relayed by the public board at {}",
                    address.map_or(relay.gateway().into(), |(_, it)| it.ip())
                )
            }
        }
    }
}
