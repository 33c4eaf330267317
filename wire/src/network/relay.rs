//! The relay, which forwards WireGuard's encrypted packets between boards that have no direct path.
//! The master and the public boards both run it.
//!
//! A board registers with a ticket from the master. The relay first answers with a cookie for the
//! board's address, and the board signs that cookie with its ticket. So the ticket is never sent,
//! and a recorded registration is useless from another address.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use ring::hmac;

use super::{Key, Subnet};

/// The path on the master's HTTPS port that carries frames where UDP is blocked.
pub const PATH: &str = "/relay/v1";
/// The value of that request's `Upgrade` header. After it, each frame has a two-byte length.
pub const UPGRADE: &str = "drupe-relay";
pub const MAX_FRAME_BYTES: usize = 1280;
/// How often a board registers again while it needs the relay. It also keeps its NAT open.
pub const REGISTER_EVERY: Duration = Duration::from_secs(20);
pub const ADDRESS_BYTES: usize = 18;

const REGISTRATION_TTL: Duration = Duration::from_secs(65);
const COOKIE_TTL_SECONDS: u64 = 120;
/// A board that has been quiet may send this much time's worth of data at once.
const BURST: Duration = Duration::from_millis(250);

type Cookie = [u8; 32];

/// A datagram to or from a relay. Its first byte differs from those of WireGuard's messages, which
/// share the port.
#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Register {
        subnet: Subnet,
        key: Key,
        cookie: Cookie,
        proof: Key,
    },
    /// Asks the board to register with this cookie.
    Challenge(Cookie),
    /// Confirms a registration, and tells the board its address as the relay sees it.
    Registered(SocketAddr),
    /// Asks the relay to forward a packet to the board with this subnet.
    To(Subnet, &'a [u8]),
    /// A packet that the relay forwards from the board with this subnet.
    From(Subnet, &'a [u8]),
}

impl<'a> Frame<'a> {
    pub fn register(subnet: Subnet, key: Key, ticket: &Key, cookie: Cookie) -> Self {
        Self::Register { subnet, key, cookie, proof: Key::derive(&ticket.0, &[&cookie]) }
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([kind, a, b, c], rest) = bytes.split_first_chunk()?;
        let subnet = Subnet(u32::from_be_bytes([0, *a, *b, *c]));
        Some(match (kind, rest.as_chunks::<32>()) {
            (16, ([key, cookie, proof], [])) => {
                Self::Register { subnet, key: Key(*key), cookie: *cookie, proof: Key(*proof) }
            }
            (17, ([cookie], [])) => Self::Challenge(*cookie),
            (18, _) => Self::Registered(decode_address(rest.try_into().ok()?)),
            (19, _) => Self::To(subnet, rest),
            (20, _) => Self::From(subnet, rest),
            _ => return None,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let frame = |kind: u8, subnet: &Subnet, parts: &[&[u8]]| {
            let mut bytes = subnet.0.to_be_bytes().to_vec();
            bytes[0] = kind;
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            bytes
        };
        match self {
            Self::Register { subnet, key, cookie, proof } => {
                frame(16, subnet, &[&key.0, cookie, &proof.0])
            }
            Self::Challenge(cookie) => frame(17, &Subnet(0), &[cookie]),
            Self::Registered(address) => frame(18, &Subnet(0), &[&encode_address(*address)]),
            Self::To(subnet, packet) => frame(19, subnet, &[packet]),
            Self::From(subnet, packet) => frame(20, subnet, &[packet]),
        }
    }
}

/// Encodes an IPv6 address and a port. An IPv4 address is mapped into IPv6.
pub fn encode_address(address: SocketAddr) -> [u8; ADDRESS_BYTES] {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let mut bytes = [0; ADDRESS_BYTES];
    bytes[..16].copy_from_slice(&ip.octets());
    bytes[16..].copy_from_slice(&address.port().to_be_bytes());
    bytes
}

pub fn decode_address([ip @ .., high, low]: [u8; ADDRESS_BYTES]) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), u16::from_be_bytes([high, low]))
}

/// Returns a board's ticket for the relay that has this secret.
pub fn ticket(secret: &Key, subnet: Subnet, key: &Key) -> Key {
    Key::derive(&secret.0, &[b"ticket", &subnet.0.to_be_bytes(), &key.0])
}

/// The `Authorization` header of a request for [`PATH`].
pub fn credential(subnet: Subnet, key: &Key, ticket: &Key) -> String {
    format!("Bearer {}", hex::encode([&subnet.0.to_be_bytes()[..], &key.0, &ticket.0].concat()))
}

/// Returns the subnet, the key and the ticket in a [`credential`].
pub fn parse_credential(header: &str) -> Option<(Subnet, Key, Key)> {
    let bytes = hex::decode(header.strip_prefix("Bearer ")?).ok()?;
    let (subnet, rest) = bytes.split_first_chunk()?;
    let ([key, ticket], []) = rest.as_chunks() else { return None };
    Some((Subnet(u32::from_be_bytes(*subnet)), Key(*key), Key(*ticket)))
}

/// Where a relay's client is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Udp(SocketAddr),
    /// A TCP connection, by a number that its server chose.
    Stream(u64),
}

/// What the relay's owner must do about a frame.
#[derive(Debug, PartialEq)]
pub enum Action {
    Send(Client, Vec<u8>),
    /// The client has a valid ticket. Check that its board has not been deleted since, and then
    /// call [`Server::admit`].
    Verify(Subnet, Key),
}

/// A relay, as a state machine without I/O.
pub struct Server {
    secret: Key,
    pub megabits: u32,
    max_clients: usize,
    /// The secret behind the cookies, which differs for each run.
    cookie_key: hmac::Key,
    start: Instant,
    boards: BTreeMap<Subnet, Registration>,
    clients: BTreeMap<Client, Subnet>,
}

struct Registration {
    client: Client,
    expires: Instant,
    /// The time up to which the board has used its share of the relay's rate.
    used_until: Instant,
}

impl Server {
    pub fn new(secret: Key, megabits: u32, max_clients: usize, now: Instant) -> Self {
        let cookie_key = hmac::Key::new(hmac::HMAC_SHA256, &crate::random::<32>());
        let (boards, clients) = Default::default();
        Self { secret, megabits, max_clients, cookie_key, start: now, boards, clients }
    }

    pub fn set_secret(&mut self, secret: Key) {
        self.secret = secret;
    }

    pub fn receive(&mut self, from: Client, frame: &Frame<'_>, now: Instant) -> Option<Action> {
        match *frame {
            Frame::Register { subnet, key, cookie, proof } => {
                let period = (now - self.start).as_secs() / COOKIE_TTL_SECONDS;
                let input = |period: u64| format!("{period} {from:?}");
                let is_fresh = [period, period.saturating_sub(1)].into_iter().any(|period| {
                    hmac::verify(&self.cookie_key, input(period).as_bytes(), &cookie).is_ok()
                });
                if !is_fresh {
                    // The answer is shorter than the request, so it is useless for a flood.
                    let cookie = hmac::sign(&self.cookie_key, input(period).as_bytes());
                    let challenge = Frame::Challenge(cookie.as_ref().try_into().ok()?);
                    return Some(Action::Send(from, challenge.to_bytes()));
                }
                let ticket =
                    hmac::Key::new(hmac::HMAC_SHA256, &ticket(&self.secret, subnet, &key).0);
                hmac::verify(&ticket, &cookie, &proof.0).ok().map(|()| Action::Verify(subnet, key))
            }
            Frame::To(to, packet) if packet.len() < MAX_FRAME_BYTES => {
                let sender = *self.clients.get(&from)?;
                let receiver = self.client(to, now)?;
                let bits = u32::try_from(packet.len() * 8).ok()?;
                let cost = (Duration::from_micros(1) * bits).checked_div(self.megabits)?;
                let own = self.boards.get_mut(&sender)?;
                if own.expires < now || own.used_until > now + BURST {
                    return None;
                }
                own.used_until = own.used_until.max(now) + cost;
                Some(Action::Send(receiver, Frame::From(sender, packet).to_bytes()))
            }
            _ => None,
        }
    }

    /// Registers a member. Returns the frame that confirms it, unless the relay is full.
    pub fn admit(&mut self, client: Client, subnet: Subnet, now: Instant) -> Option<Vec<u8>> {
        let used_until = self.boards.get(&subnet).map_or(now, |it| it.used_until);
        self.remove(subnet);
        if let Some(other) = self.clients.get(&client) {
            self.remove(*other);
        }
        if self.boards.len() >= self.max_clients {
            self.boards.retain(|_, registration| registration.expires >= now);
            self.clients.retain(|_, subnet| self.boards.contains_key(subnet));
        }
        if self.boards.len() >= self.max_clients {
            return None;
        }
        let expires = now + REGISTRATION_TTL;
        self.boards.insert(subnet, Registration { client, expires, used_until });
        self.clients.insert(client, subnet);
        let address = match client {
            Client::Udp(address) => address,
            Client::Stream(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        Some(Frame::Registered(address).to_bytes())
    }

    pub fn remove(&mut self, subnet: Subnet) {
        if let Some(registration) = self.boards.remove(&subnet) {
            self.clients.remove(&registration.client);
        }
    }

    /// Returns where the board is, if it is registered.
    pub fn client(&self, subnet: Subnet, now: Instant) -> Option<Client> {
        self.boards.get(&subnet).filter(|it| it.expires >= now).map(|it| it.client)
    }
}
