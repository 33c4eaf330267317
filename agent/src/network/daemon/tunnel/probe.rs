//! Probes, which test a path and tell the peer this board's addresses.
//!
//! A probe is an IP packet inside the tunnel, so WireGuard authenticates it. It never reaches a
//! kernel, and so has no checksum and no addresses.

use std::net::SocketAddr;

use drupe_wire::network::relay::{ADDRESS_BYTES, decode_address, encode_address};

/// The IP protocol number that is set aside for experiments.
const PROTOCOL: u8 = 253;
const HEADER_BYTES: usize = 20;
pub const MAX_ADDRESSES: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Probe {
    pub is_reply: bool,
    /// Where the sender may be reached directly.
    pub addresses: Vec<SocketAddr>,
}

impl Probe {
    pub fn to_packet(&self) -> Vec<u8> {
        let mut packet = vec![0; HEADER_BYTES];
        packet.extend(self.addresses.iter().take(MAX_ADDRESSES).flat_map(|it| encode_address(*it)));
        let length = u8::try_from(packet.len()).expect("eight addresses take under 256 bytes");
        (packet[0], packet[1], packet[3], packet[9]) =
            (0x45, self.is_reply.into(), length, PROTOCOL);
        packet
    }

    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (header, body) = packet.split_first_chunk::<HEADER_BYTES>()?;
        let addresses = body.as_chunks::<ADDRESS_BYTES>().0.iter().take(MAX_ADDRESSES);
        // A pod's own packet of this protocol has a source address, and is no probe.
        (header[9] == PROTOCOL && header[12..16] == [0; 4]).then(|| Self {
            is_reply: header[1] != 0,
            addresses: addresses.map(|it| decode_address(*it)).collect(),
        })
    }
}
