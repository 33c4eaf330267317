//! Removes the kernel's records of connections to endpoints that a Service no longer uses.
//!
//! The kernel translates a whole flow as it did the first packet. A UDP client, or a TCP client that
//! is still trying to connect, would otherwise stay with a removed endpoint.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

use drupe_wire::assignment::Protocol;
use drupe_wire::network::Ipv4Net;
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

/// The message types and attributes of `linux/netfilter/nfnetlink_conntrack.h`.
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const SEEN_REPLY: u8 = 2;
/// Each message's body starts with the address family, which is IPv4 here.
const BODY_HEADER: [u8; 4] = [2, 0, 0, 0];
/// The types below this one are netlink's own. They end a dump, or report an error.
const FIRST_OWN_TYPE: u16 = 16;
const HEADER_BYTES: usize = 16;

/// One translation that the rules make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub protocol: Protocol,
    /// The Service's address. `None` stands for any address of the board.
    pub address: Option<Ipv4Addr>,
    pub port: u16,
    pub endpoint: SocketAddrV4,
}

pub fn remove_stale(
    services: Ipv4Net,
    before: &BTreeSet<Flow>,
    after: &BTreeSet<Flow>,
) -> io::Result<()> {
    let open = || {
        socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkNetFilter,
        )
    };
    let (reader, writer, mut buffer) = (open()?, open()?, vec![0; 32 * 1024]);
    request(&reader, GET, NLM_F_DUMP, &BODY_HEADER)?;
    loop {
        let length = recv(reader.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Ok(message) = NetlinkBuffer::new(rest) {
            if message.message_type() < FIRST_OWN_TYPE {
                return Ok(());
            }
            // The kernel deletes an entry when it is sent its own description of it.
            if parse(message.payload()).is_some_and(|flow| is_stale(flow, services, before, after))
            {
                request(&writer, DELETE, 0, message.payload())?;
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn is_stale(
    flow: Flow,
    services: Ipv4Net,
    before: &BTreeSet<Flow>,
    after: &BTreeSet<Flow>,
) -> bool {
    let external = Flow { address: None, ..flow };
    let has_port = |flows: &BTreeSet<Flow>| {
        flows
            .iter()
            .any(|it| (it.protocol, it.address, it.port) == (flow.protocol, None, flow.port))
    };
    match flow.address {
        Some(address) if services.contains(&address) => {
            before.contains(&flow) && !after.contains(&flow)
        }
        // The flow began while nothing served the port.
        Some(address) if address == *flow.endpoint.ip() => has_port(after) && !has_port(before),
        _ => before.contains(&external) && !after.contains(&external),
    }
}

/// Returns the entry's translation, unless it is of an established TCP connection.
fn parse(body: &[u8]) -> Option<Flow> {
    let attributes = body.get(BODY_HEADER.len()..)?;
    let address =
        |path: &[u16]| Some(Ipv4Addr::from(<[u8; 4]>::try_from(find(attributes, path)?).ok()?));
    let port = |path: &[u16]| Some(u16::from_be_bytes(find(attributes, path)?.try_into().ok()?));
    // In a tuple, 1 holds the source and destination addresses, and 2 holds the protocol and ports.
    let protocol = match (find(attributes, &[ORIGINAL, 2, 1])?, find(attributes, &[STATUS])?) {
        ([17], _) => Protocol::Udp,
        ([6], [.., status]) if status & SEEN_REPLY == 0 => Protocol::Tcp,
        _ => return None,
    };
    let endpoint = SocketAddrV4::new(address(&[REPLY, 1, 1])?, port(&[REPLY, 2, 2])?);
    Some(Flow {
        protocol,
        address: address(&[ORIGINAL, 1, 2]),
        port: port(&[ORIGINAL, 2, 3])?,
        endpoint,
    })
}

/// Returns the value of a nested attribute.
fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, kind| {
        Some(NlasIterator::new(within).ok()?.find(|it| it.kind_bare() == *kind)?.value())
    })
}

fn request(socket: &OwnedFd, kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(HEADER_BYTES + body.len()).map_err(io::Error::other)?;
    let message = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(NLM_F_REQUEST | flags).to_ne_bytes(),
        &[0; 8],
        body,
    ];
    send(socket.as_raw_fd(), &message.concat(), MsgFlags::empty())?;
    Ok(())
}
