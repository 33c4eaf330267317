//! The board's registrations with the relays. It registers only while a tunnel needs one.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use drupe_wire::network::relay::{Frame, REGISTER_EVERY};
use drupe_wire::network::{Key, Network, Subnet};

use super::output::{Link, Output};
use super::path::{Path, RelayId};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// How long the link that worked last has to answer, before all the others are tried too.
const LINK_TIMEOUT: Duration = Duration::from_millis(1500);
/// A registration that is this old has expired at the relay.
const EXPIRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Relays {
    own: (Subnet, Key),
    all: Vec<Relay>,
    /// The resolved addresses of the masters.
    masters: Vec<SocketAddr>,
}

struct Relay {
    id: RelayId,
    /// The address of a public board. The master has several.
    address: Option<SocketAddr>,
    ticket: Key,
    /// The link that the relay last answered on, and its cookie for that link.
    link: Option<(Link, [u8; 32])>,
    /// When the relay last confirmed the registration, and the address at which it saw the board.
    confirmed: Option<(Instant, SocketAddr)>,
    attempt: Option<Attempt>,
}

struct Attempt {
    since: Instant,
    next: Instant,
    /// Only the first link that answers is used, or the two ends could disagree about the link.
    has_answer: bool,
}

impl Relays {
    pub fn configure(&mut self, network: &Network, key: Key) {
        let mut old = std::mem::take(&mut self.all);
        self.own = (network.subnet, key);
        for relay in &network.relays {
            let id = relay.board.map_or(RelayId::Master, |(subnet, _)| RelayId::Board(subnet));
            let (address, ticket) = (relay.board.map(|(_, address)| address), relay.ticket);
            let same =
                old.iter().position(|it| (it.id, it.address, it.ticket) == (id, address, ticket));
            let new = Relay { id, address, ticket, link: None, confirmed: None, attempt: None };
            self.all.push(same.map_or(new, |index| old.swap_remove(index)));
        }
    }

    pub fn set_masters(&mut self, addresses: Vec<SocketAddr>) {
        self.masters = addresses;
    }

    /// The paths through the relays with which the board is registered.
    pub fn paths(&self, now: Instant) -> impl Iterator<Item = Path> {
        self.all.iter().filter(move |it| it.is_confirmed(EXPIRY, now)).map(|it| Path::Relay(it.id))
    }

    /// The board's addresses as the relays see them, from outside its NAT.
    pub fn outside_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.all.iter().filter_map(|it| Some(it.confirmed?.1)).filter(|it| it.port() != 0)
    }

    /// Sends a WireGuard packet to a peer.
    pub fn send(&self, peer: Subnet, path: Path, packet: &[u8], out: &mut Output) {
        match path {
            Path::Direct(address) => out.traffic.direct += out.send(Link::Udp(address), packet),
            Path::Relay(id) => {
                if let Some((link, _)) =
                    self.all.iter().find(|it| it.id == id).and_then(|it| it.link)
                {
                    out.traffic.relayed += out.send(link, &Frame::To(peer, packet).to_bytes());
                }
            }
        }
    }

    pub fn uses_stream(&self) -> bool {
        self.all.iter().any(|it| it.link.is_some_and(|(link, _)| link == Link::Stream))
    }

    /// Returns the relay that is at the other end of the link.
    pub fn at(&self, link: Link) -> Option<RelayId> {
        self.all.iter().find(|it| it.links(&self.masters).any(|it| it == link)).map(|it| it.id)
    }

    /// Handles a relay's answer. Returns whether it completes a registration.
    pub fn receive(
        &mut self,
        id: RelayId,
        from: Link,
        frame: &Frame<'_>,
        now: Instant,
        out: &mut Output,
    ) -> bool {
        let Some(relay) = self.all.iter_mut().find(|it| it.id == id) else { return false };
        let is_own_link = relay.link.is_some_and(|(link, _)| link == from);
        match (frame, &mut relay.attempt) {
            (Frame::Challenge(cookie), Some(attempt)) if !attempt.has_answer => {
                (attempt.has_answer, relay.link) = (true, Some((from, *cookie)));
                attempt.next = now + LINK_TIMEOUT;
                relay.register(self.own, from, *cookie, out);
            }
            (Frame::Registered(address), Some(_)) if is_own_link => {
                (relay.confirmed, relay.attempt) = (Some((now, *address)), None);
                return true;
            }
            _ => {}
        }
        false
    }

    /// Registers again at once, because the board's own address may have changed.
    pub fn distrust(&mut self, now: Instant) {
        for relay in self.all.iter_mut().filter(|it| !it.is_confirmed(LINK_TIMEOUT, now)) {
            relay.confirmed = None;
        }
    }

    /// Returns whether any registration is under way.
    pub fn poll(
        &mut self,
        is_needed: impl Fn(RelayId) -> bool,
        now: Instant,
        out: &mut Output,
    ) -> bool {
        for relay in &mut self.all {
            if !is_needed(relay.id) || relay.is_confirmed(REGISTER_EVERY, now) {
                relay.attempt = None;
                continue;
            }
            let attempt =
                relay.attempt.get_or_insert(Attempt { since: now, next: now, has_answer: false });
            if now < attempt.next {
                continue;
            }
            let waited = now - attempt.since;
            let interval = if relay.link.is_some() { LINK_TIMEOUT / 2 } else { FIRST_RETRY };
            (attempt.next, attempt.has_answer) =
                (now + waited.clamp(interval, REGISTER_EVERY), false);
            if let Some((link, _)) = relay.link.take_if(|_| waited >= LINK_TIMEOUT) {
                out.resets_stream |= link == Link::Stream;
            }
            match relay.link {
                Some((link, cookie)) => relay.register(self.own, link, cookie, out),
                // UDP has a head start, so that TCP is used only where UDP is blocked or slow.
                None => (relay.links(&self.masters))
                    .filter(|link| *link != Link::Stream || waited >= FIRST_RETRY)
                    .for_each(|link| relay.register(self.own, link, [0; 32], out)),
            }
        }
        self.all
            .iter()
            .any(|it| it.attempt.as_ref().is_some_and(|it| now - it.since < LINK_TIMEOUT))
    }
}

impl Relay {
    fn is_confirmed(&self, within: Duration, now: Instant) -> bool {
        self.confirmed.is_some_and(|(time, _)| now < time + within)
    }

    fn links(&self, masters: &[SocketAddr]) -> impl Iterator<Item = Link> {
        let master = (self.id == RelayId::Master)
            .then(|| masters.iter().copied().map(Link::Udp).chain([Link::Stream]));
        self.address.map(Link::Udp).into_iter().chain(master.into_iter().flatten())
    }

    fn register(
        &self,
        (subnet, key): (Subnet, Key),
        link: Link,
        cookie: [u8; 32],
        out: &mut Output,
    ) {
        out.traffic.relayed +=
            out.send(link, &Frame::register(subnet, key, &self.ticket, cookie).to_bytes());
    }
}
