//! Two boards' tunnels in virtual time, joined by a link in memory.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boringtun::x25519::{PublicKey, StaticSecret};
use drupe_wire::network::{Key, Network, Peer, Subnet};

use super::probe::Probe;
use super::{Link, Tunnels};
use crate::network::control::Config;

fn subnet(board: u8) -> Subnet {
    Subnet::of([240, 0, board, 0].into())
}

fn address(board: u8) -> SocketAddr {
    ([192, 168, 0, board], 41820).into()
}

/// A packet from a pod on one board to a pod on another.
fn packet(from: u8, to: u8) -> Vec<u8> {
    vec![0x45, 0, 0, 20, 0, 0, 0, 0, 64, 17, 0, 0, 240, 0, from, 2, 240, 0, to, 2]
}

/// A board with no master, which has saved the other one.
fn board(own: u8, other: u8, now: Instant) -> Tunnels {
    let (pod_range, service_range) =
        ("240.0.0.0/6".parse().unwrap(), "244.0.0.0/16".parse().unwrap());
    let network = Network { subnet: subnet(own), pod_range, service_range, ..Network::default() };
    let config = Config { network, private_key: Key([own + 1; 32]), ..Config::default() };
    let key = Some(Key(PublicKey::from(&StaticSecret::from([other + 1; 32])).to_bytes()));
    let peer =
        Peer { subnet: subnet(other), key, addresses: vec![address(other)], ..Peer::default() };
    Tunnels::new(Arc::new(config), vec![peer], now)
}

struct Pair {
    boards: [Tunnels; 2],
    now: Instant,
    /// Every datagram that has been sent, and the board that it went to.
    sent: Vec<(u8, Vec<u8>)>,
}

impl Pair {
    fn new() -> Self {
        let now = Instant::now();
        Self { boards: [board(0, 1, now), board(1, 0, now)], now, sent: Vec::new() }
    }

    /// Returns the packets that either board hands to its kernel.
    fn run_for(&mut self, seconds: u64) -> Vec<Vec<u8>> {
        let mut delivered = Vec::new();
        for _ in 0..seconds * 10 {
            self.now += Duration::from_millis(100);
            for (from, to) in [(0, 1), (1, 0)] {
                let sender = &mut self.boards[usize::from(from)];
                sender.poll(self.now);
                let out = std::mem::take(&mut sender.out);
                delivered.extend(out.packets.into_iter().map(|range| out.bytes[range].to_vec()));
                for (_, range) in out.datagrams {
                    let datagram = &out.bytes[range];
                    self.boards[usize::from(to)].receive(
                        Link::Udp(address(from)),
                        datagram,
                        self.now,
                    );
                    self.sent.push((to, datagram.into()));
                }
            }
        }
        delivered
    }

    fn send(&mut self, packet: &[u8]) -> Vec<Vec<u8>> {
        self.boards[0].send(packet, self.now);
        self.run_for(1)
    }
}

#[test]
fn the_first_packet_waits_for_the_tunnel_and_an_idle_tunnel_falls_silent() {
    let mut pair = Pair::new();
    assert_eq!((pair.run_for(60).len(), pair.sent.len()), (0, 0));
    assert_eq!(pair.send(&packet(0, 1)), [packet(0, 1)]);
    pair.run_for(125);
    pair.sent.clear();
    pair.run_for(600);
    assert_eq!(pair.sent, []);
    assert!(!pair.boards.iter().any(Tunnels::is_active));
}

#[test]
fn a_packet_from_another_boards_address_is_dropped() {
    let mut pair = Pair::new();
    assert!(pair.send(&packet(7, 1)).is_empty());
    assert_eq!(pair.send(&packet(0, 1)).len(), 1);
}

#[test]
fn replayed_and_damaged_datagrams_deliver_nothing_and_stop_nothing() {
    let (mut pair, mut rng) = (Pair::new(), fastrand::Rng::with_seed(0));
    pair.send(&packet(0, 1));
    let recorded = pair.sent.clone();
    for _ in 0..2000 {
        let (to, mut datagram) = rng.choice(&recorded).unwrap().clone();
        match (rng.u8(..4), rng.usize(..datagram.len())) {
            (0, index) => datagram.truncate(index),
            (1, index) => datagram[index] = rng.u8(..),
            (2, _) => datagram[0] = rng.u8(..22),
            _ => {}
        }
        pair.boards[usize::from(to)].receive(Link::Udp(address(9)), &datagram, pair.now);
    }
    assert!(pair.run_for(5).is_empty());
    assert_eq!(pair.send(&packet(0, 1)), [packet(0, 1)]);
}

#[test]
fn a_probe_is_read_as_written_and_a_cut_one_is_no_harm() {
    let addresses = vec![address(1), "[2001:db8::1]:9".parse().unwrap()];
    let probe = Probe { is_reply: true, addresses };
    let bytes = probe.to_packet();
    for length in 0..bytes.len() {
        assert!(Probe::parse(&bytes[..length]).is_none_or(|it| it.addresses.len() < 2));
    }
    assert_eq!(Probe::parse(&bytes), Some(probe));
    assert_eq!(Probe::parse(&packet(0, 1)), None);
}
