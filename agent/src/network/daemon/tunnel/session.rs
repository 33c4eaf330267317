//! The tunnel to one peer: its WireGuard state, and the choice of its path.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use boringtun::noise::errors::WireGuardError;
use boringtun::noise::{Packet, Tunn, TunnResult};
use drupe_wire::network::{Ipv4Net, PeerRequest, Subnet};
use tracing::debug;

use super::output::Output;
use super::path::{Path, RelayId};
use super::probe::{MAX_ADDRESSES, Probe};
use super::relays::Relays;
use crate::network::control::Event;

/// An open tunnel closes after this long without a pod's packet.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A tunnel stops trying to open after this long without a pod's packet.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long, Services prefer their endpoints on other boards.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// How long a peer's last direct path has to answer, before the master is asked to wake the peer.
const DIRECT_HEAD_START: Duration = Duration::from_millis(200);
/// A path that has been silent for this long is probed, which also keeps the NATs on it open.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// When to probe a path on which nothing has answered. After the last of these, it counts as dead.
const PROBES_OF_SILENCE: [Duration; 3] =
    [Duration::from_millis(1500), Duration::from_millis(2500), Duration::from_millis(3500)];
/// The pauses before the probes of better paths. The first gives both NATs time to open.
const PROBE_PAUSES_MILLIS: [u64; 4] = [200, 300, 1000, 3000];
/// How much later the second board sends its first probe.
const SECOND_PROBE_DELAY: Duration = Duration::from_millis(700);
/// After those probes, the boards stay silent for this long before they start over. By then, a NAT
/// has forgotten any packet that came too early and took the port.
const RETRY_PAUSE: Duration = Duration::from_secs(40);
/// A WireGuard packet is at most this much larger than the packet in it.
const MAX_PACKET_BYTES: usize = super::MTU + 64;

/// What a session needs from the rest of the board.
pub struct Context<'a> {
    pub own: Subnet,
    pub pod_range: Ipv4Net,
    /// The addresses of the board's own interfaces.
    pub own_addresses: &'a [SocketAddr],
    pub relays: &'a mut Relays,
    pub out: &'a mut Output,
    pub now: Instant,
}

pub struct Session {
    peer: Subnet,
    wireguard: Box<Tunn>,
    state: State,
    /// The peer's addresses as the master knows them.
    pub addresses: Vec<SocketAddr>,
    /// The peer's addresses as it has told them itself. They include those outside its NAT.
    told: Vec<SocketAddr>,
    /// When this board last opened its NAT for those addresses.
    last_opened: Instant,
    /// When a pod's packet last went out, and when one last went either way.
    last_sent: Option<Instant>,
    pub last_used: Instant,
    /// The ephemeral key of the peer's latest handshake, which arrives once on each path.
    last_initiation: [u8; 32],
}

enum State {
    Connecting(Connecting),
    Open(Open),
}

struct Connecting {
    since: Instant,
    next_attempt: Instant,
    next_wake: Instant,
    /// The current handshake's first message, for paths that become available later.
    initiation: Vec<u8>,
    /// A path on which the peer has tried to reach this board.
    hint: Option<Path>,
}

struct Open {
    path: Path,
    since: Instant,
    last_heard: Instant,
    /// When the first packet since then was sent, and how many probes have followed it.
    unanswered: Option<(Instant, usize)>,
    /// When to probe for a better path, and how often that has been done.
    next_probe: (Instant, usize),
    /// The addresses that the peer has been told.
    announced: Vec<SocketAddr>,
}

/// How a tunnel starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// The master has woken the peer, or the peer has woken this board.
    Woken,
    /// The peer has to be woken.
    Asleep,
    /// The peer was last reached directly, and may not need waking.
    Direct,
    /// The peer has tried this path.
    Called(Path),
}

impl Connecting {
    fn new(start: Start, now: Instant) -> Self {
        let (wake_delay, hint) = match start {
            Start::Woken => (FIRST_RETRY, None),
            Start::Asleep => (Duration::ZERO, None),
            Start::Direct => (DIRECT_HEAD_START, None),
            Start::Called(path) => (FIRST_RETRY, Some(path)),
        };
        Self {
            since: now,
            next_attempt: now,
            next_wake: now + wake_delay,
            initiation: Vec::new(),
            hint,
        }
    }
}

impl Session {
    pub fn new(
        peer: Subnet,
        wireguard: Tunn,
        addresses: Vec<SocketAddr>,
        start: Start,
        now: Instant,
    ) -> Self {
        Self {
            peer,
            wireguard: wireguard.into(),
            state: State::Connecting(Connecting::new(start, now)),
            addresses,
            told: Vec::new(),
            last_opened: now,
            last_sent: None,
            last_used: now,
            last_initiation: [0; 32],
        }
    }

    pub fn path(&self) -> Option<Path> {
        if let State::Open(open) = &self.state { Some(open.path) } else { None }
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        now - self.last_used > if self.path().is_some() { IDLE_TIMEOUT } else { CONNECT_TIMEOUT }
    }

    pub fn is_unreachable(&self, now: Instant) -> bool {
        matches!(&self.state, State::Connecting(it) if self.last_sent.is_some() && now - it.since >= UNREACHABLE_AFTER)
    }

    /// Whether something is due within the next second.
    pub fn is_busy(&self, now: Instant) -> bool {
        match &self.state {
            State::Connecting(it) => now - it.since <= UNREACHABLE_AFTER,
            State::Open(it) => it.path.cost() > 0 && it.next_probe.0 < now + FIRST_RETRY,
        }
    }

    pub fn needs(&self, relay: RelayId, now: Instant) -> bool {
        match &self.state {
            State::Connecting(it) => {
                it.next_wake != it.since + DIRECT_HEAD_START || now >= it.next_wake
            }
            // At first, a better relay may yet answer.
            State::Open(it) => {
                it.path == Path::Relay(relay)
                    || it.path.is_relayed() && now - it.since < 5 * FIRST_RETRY
            }
        }
    }

    /// Notes that a pod wants the tunnel.
    pub fn touch(&mut self, now: Instant) {
        (self.last_sent, self.last_used) = (Some(now), now);
    }

    /// Sends a pod's packet. Returns false if the tunnel is not open.
    pub fn send(&mut self, packet: &[u8], context: &mut Context<'_>) -> bool {
        self.touch(context.now);
        let State::Open(open) = &mut self.state else { return false };
        open.unanswered.get_or_insert((context.now, 0));
        let path = open.path;
        self.encrypt(path, packet, context);
        true
    }

    fn encrypt(&mut self, path: Path, packet: &[u8], context: &mut Context<'_>) {
        let mut buffer = [0; MAX_PACKET_BYTES];
        if packet.len() <= super::MTU
            && let TunnResult::WriteToNetwork(datagram) =
                self.wireguard.encapsulate(packet, &mut buffer)
        {
            context.relays.send(self.peer, path, datagram, context.out);
        }
    }

    /// Starts over, because the peer says that it cannot reach this board.
    pub fn reconnect(&mut self, start: Start, context: &mut Context<'_>) {
        match &mut self.state {
            // The peer's call may have crossed the handshake that it asked for.
            State::Open(open) if context.now - open.last_heard < FIRST_RETRY => return,
            State::Connecting(it)
                if context.now - it.since < FIRST_RETRY && !matches!(start, Start::Called(_)) =>
            {
                return;
            }
            State::Connecting(Connecting { hint: Some(_), since, .. })
                if context.now - *since < FIRST_RETRY =>
            {
                return;
            }
            _ => {}
        }
        context.relays.distrust(context.now);
        (self.state, self.last_used) =
            (State::Connecting(Connecting::new(start, context.now)), context.now);
    }

    /// Tries a path that has just become available.
    pub fn try_path(&mut self, path: Path, context: &mut Context<'_>) {
        match &self.state {
            State::Connecting(it) if !it.initiation.is_empty() => {
                context.relays.send(self.peer, path, &it.initiation, context.out);
            }
            State::Open(open) if path.cost() < open.path.cost() => self.probe(path, false, context),
            _ => {}
        }
    }

    /// Handles a WireGuard datagram from the peer.
    pub fn receive(&mut self, path: Path, datagram: &[u8], context: &mut Context<'_>) {
        let Ok(kind) = Tunn::parse_incoming_packet(datagram) else { return };
        if let (Packet::HandshakeInit(_), Some(key)) = (&kind, datagram[8..].first_chunk())
            && std::mem::replace(&mut self.last_initiation, *key) == *key
        {
            return;
        }
        let mut buffer = [0; MAX_PACKET_BYTES];
        if datagram.len() > buffer.len() {
            return;
        }
        let source = if let Path::Direct(address) = path {
            address.ip()
        } else {
            self.peer.gateway().into()
        };
        match (kind, self.wireguard.decapsulate(Some(source), datagram, &mut buffer)) {
            (Packet::HandshakeInit(_), TunnResult::WriteToNetwork(response)) => {
                context.relays.send(self.peer, path, response, context.out);
                // The peer's next packet shows whether this path works both ways.
                if self.path() != Some(path) {
                    let waiting = Connecting::new(Start::Called(path), context.now);
                    self.state = State::Connecting(Connecting {
                        next_attempt: context.now + FIRST_RETRY,
                        ..waiting
                    });
                }
            }
            // The peer's clock has gone back, so its handshakes look like replays. One that this
            // board starts does not depend on that clock.
            (_, TunnResult::Err(WireGuardError::WrongTai64nTimestamp)) => {
                self.reconnect(Start::Called(path), context)
            }
            // Under load, WireGuard answers with a cookie, and not with the first keep-alive.
            (Packet::HandshakeResponse(_), TunnResult::WriteToNetwork(answer)) => {
                let is_established =
                    matches!(Tunn::parse_incoming_packet(answer), Ok(Packet::PacketData(_)));
                context.relays.send(self.peer, path, answer, context.out);
                if is_established {
                    self.hear(path, context);
                }
            }
            (Packet::PacketData(_), TunnResult::Done) => self.hear(path, context),
            (_, TunnResult::WriteToTunnelV4(packet, source)) => {
                self.hear(path, context);
                match Probe::parse(packet) {
                    Some(probe) => self.receive_probe(path, probe, context),
                    None => self.deliver(packet, source, context),
                }
            }
            _ => {}
        }
    }

    /// A peer may speak only for its own pods, and only to this board's.
    fn deliver(&mut self, packet: &[u8], source: Ipv4Addr, context: &mut Context<'_>) {
        if Subnet::of(source) == self.peer
            && destination(packet).is_some_and(|it| Subnet::of(it) == context.own)
        {
            self.last_used = context.now;
            context.out.deliver(packet);
        }
    }

    fn hear(&mut self, path: Path, context: &mut Context<'_>) {
        match &mut self.state {
            State::Open(open) if open.path == path => {
                (open.last_heard, open.unanswered) = (context.now, None)
            }
            State::Open(_) => {}
            State::Connecting(_) => self.open(path, context),
        }
    }

    fn open(&mut self, path: Path, context: &mut Context<'_>) {
        debug!(peer = %self.peer, ?path, "a tunnel has a new path");
        self.told.clear();
        let (now, first_pause) = (context.now, Duration::from_millis(PROBE_PAUSES_MILLIS[0]));
        let (since, last_heard, next_probe) = (now, now, (now + first_pause, 0));
        self.state = State::Open(Open {
            path,
            since,
            last_heard,
            unanswered: None,
            next_probe,
            announced: Vec::new(),
        });
    }

    fn receive_probe(&mut self, path: Path, probe: Probe, context: &mut Context<'_>) {
        let is_usable = |it: &SocketAddr| match it.ip() {
            std::net::IpAddr::V4(ip) => !context.pod_range.contains(&ip) && !ip.is_loopback(),
            ip => !ip.is_loopback(),
        };
        let told = Vec::from_iter(probe.addresses.into_iter().filter(is_usable));
        let State::Open(open) = &mut self.state else { return };
        let is_better = path.cost() < open.path.cost();
        if !told.is_empty() && (told != self.told || context.now - self.last_opened >= RETRY_PAUSE)
        {
            self.last_opened = context.now;
            // If the peer's probe reached this board's NAT before any packet had left for the peer,
            // a Linux NAT would give this board another port.
            context
                .out
                .openers
                .extend(told.iter().filter(|it| it.is_ipv4() && Path::Direct(**it).cost() > 0));
            // An opener does not reach the outer of two NATs, so a board behind two must probe
            // first. Neither board knows which that is, so they take turns.
            let attempt = (context.now - open.since).as_secs() / RETRY_PAUSE.as_secs();
            let is_first = (context.own < self.peer) == attempt.is_multiple_of(2);
            let pause = Duration::from_millis(PROBE_PAUSES_MILLIS[0])
                + if is_first { Duration::ZERO } else { SECOND_PROBE_DELAY };
            (self.told, open.next_probe) = (told, (context.now + pause, 0));
        }
        if !probe.is_reply {
            self.probe(path, true, context);
        }
        match (is_better, probe.is_reply) {
            (true, true) => self.open(path, context),
            (true, false) => self.probe(path, false, context),
            (false, _) => {}
        }
    }

    /// Only a probe through a relay has the board's addresses, because a direct path needs none.
    fn probe(&mut self, path: Path, is_reply: bool, context: &mut Context<'_>) {
        let addresses = if path.is_relayed() { own_addresses(context) } else { Vec::new() };
        if let (State::Open(open), true) = (&mut self.state, path.is_relayed()) {
            open.announced.clone_from(&addresses);
        }
        self.encrypt(path, &Probe { is_reply, addresses }.to_packet(), context);
    }

    pub fn poll(&mut self, context: &mut Context<'_>) {
        let (now, mut buffer) = (context.now, [0; MAX_PACKET_BYTES]);
        let timers = self.wireguard.update_timers(&mut buffer);
        let State::Open(open) = &mut self.state else { return self.poll_connecting(context) };
        let path = open.path;
        if let TunnResult::WriteToNetwork(datagram) = &timers {
            context.relays.send(self.peer, path, datagram, context.out);
        }
        if now - open.last_heard > KEEP_ALIVE {
            open.unanswered
                .get_or_insert((now.checked_sub(PROBES_OF_SILENCE[0]).unwrap_or(now), 0));
        }
        let overdue = open
            .unanswered
            .as_mut()
            .filter(|(since, probes)| now - *since >= PROBES_OF_SILENCE[*probes]);
        let probes = overdue.map(|(_, probes)| {
            *probes += 1;
            *probes
        });
        if probes == Some(PROBES_OF_SILENCE.len()) || matches!(timers, TunnResult::Err(_)) {
            debug!(peer = %self.peer, ?path, "a tunnel's path has stopped answering");
            context.relays.distrust(now);
            self.state = State::Connecting(Connecting::new(Start::Asleep, now));
            return self.poll_connecting(context);
        }
        let (is_due, round) = (open.next_probe.0 <= now, open.next_probe.1);
        if is_due {
            let pause = PROBE_PAUSES_MILLIS.get(round + 1).map(|it| Duration::from_millis(*it));
            open.next_probe = (now + pause.unwrap_or(RETRY_PAUSE), round + 1);
        }
        // Through a relay, the boards start over by telling each other their addresses. Those are
        // also sent again with the first probes, in case they were lost.
        let starts_over = round >= PROBE_PAUSES_MILLIS.len() && path.is_relayed();
        let is_probe_due = is_due && !starts_over;
        let is_unannounced = open.announced != own_addresses(context)
            || is_due && (starts_over || self.told.is_empty());
        if probes.is_some() || path.is_relayed() && is_unannounced {
            self.probe(path, false, context);
        }
        if is_probe_due {
            let direct =
                Vec::from_iter(self.addresses.iter().chain(&self.told).copied().map(Path::Direct));
            let mut better = Vec::from_iter(direct.into_iter().chain(context.relays.paths(now)));
            better.retain(|it| it.cost() < path.cost());
            for (index, other) in better.iter().enumerate() {
                if !better[..index].contains(other) {
                    self.probe(*other, false, context);
                }
            }
        }
    }

    fn poll_connecting(&mut self, context: &mut Context<'_>) {
        let (State::Connecting(state), now) = (&mut self.state, context.now) else { return };
        let pause = (now - state.since).clamp(FIRST_RETRY, CONNECT_TIMEOUT);
        // Only a board whose pod wants the tunnel wakes the other, or two boards would wake each
        // other without end.
        if state.next_wake <= now {
            state.next_wake = now + pause;
            if self.last_sent.is_some_and(|sent| now - sent < CONNECT_TIMEOUT) {
                context.out.events.push(Event::Ask(PeerRequest { subnet: self.peer, wakes: true }));
            }
        }
        let mut buffer = [0; MAX_PACKET_BYTES];
        if state.next_attempt <= now
            && let TunnResult::WriteToNetwork(initiation) =
                self.wireguard.format_handshake_initiation(&mut buffer, true)
        {
            (state.next_attempt, state.initiation) = (now + pause, initiation.to_vec());
            // The addresses outside the peer's NAT are left out, since that NAT is not open yet.
            let direct = self
                .addresses
                .iter()
                .copied()
                .map(Path::Direct)
                .filter(|it| Some(*it) != state.hint);
            for path in Vec::from_iter(
                state.hint.into_iter().chain(direct).chain(context.relays.paths(now)),
            ) {
                context.relays.send(self.peer, path, initiation, context.out);
            }
        }
    }
}

fn own_addresses(context: &Context<'_>) -> Vec<SocketAddr> {
    let mut all = Vec::new();
    for address in context.relays.outside_addresses().chain(context.own_addresses.iter().copied()) {
        if all.len() < MAX_ADDRESSES && !all.contains(&address) {
            all.push(address);
        }
    }
    all
}

pub fn destination(packet: &[u8]) -> Option<Ipv4Addr> {
    let header = packet.first_chunk::<20>().filter(|header| header[0] >> 4 == 4)?;
    Some(Ipv4Addr::new(header[16], header[17], header[18], header[19]))
}
