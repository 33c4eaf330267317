//! What the tunnels ask their owner to send.

use std::net::SocketAddr;
use std::ops::Range;

use drupe_wire::network::Traffic;

use crate::network::control::Event;

/// The bytes of the headers that the kernel adds: UDP and IPv4, or TLS, TCP and half an acknowledgement.
const UDP_OVERHEAD: u64 = 28;
const IPV6_OVERHEAD: u64 = 20;
const STREAM_OVERHEAD: u64 = 100;

/// How a datagram travels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Udp(SocketAddr),
    /// The TCP connection to the master's relay.
    Stream,
}

impl Link {
    /// The bytes that a datagram of this length takes on the board's link.
    pub fn cost(self, length: usize) -> u64 {
        length as u64
            + match self {
                Self::Udp(SocketAddr::V4(_)) => UDP_OVERHEAD,
                Self::Udp(SocketAddr::V6(_)) => UDP_OVERHEAD + IPV6_OVERHEAD,
                Self::Stream => STREAM_OVERHEAD,
            }
    }
}

#[derive(Default)]
pub struct Output {
    /// The datagrams and the packets, one after another. So a run of datagrams can be sent in one call.
    pub bytes: Vec<u8>,
    pub datagrams: Vec<(Link, Range<usize>)>,
    /// The packets for the board's own kernel.
    pub packets: Vec<Range<usize>>,
    /// The addresses to send a datagram to that dies just past the board's own NAT.
    pub openers: Vec<SocketAddr>,
    /// Whether to close the TCP connection, because it seems dead.
    pub resets_stream: bool,
    pub events: Vec<Event>,
    /// The traffic that has not been reported yet.
    pub traffic: Traffic,
}

impl Output {
    /// Returns the datagram's cost.
    pub(super) fn send(&mut self, link: Link, datagram: &[u8]) -> u64 {
        let range = self.push(datagram);
        self.datagrams.push((link, range));
        link.cost(datagram.len())
    }

    pub(super) fn deliver(&mut self, packet: &[u8]) {
        let range = self.push(packet);
        self.packets.push(range);
    }

    fn push(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }
}
