//! The UDP socket of the tunnels. It sends and receives a run of equal datagrams in one call.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Instant;

use anyhow::Context;
use drupe_wire::network::PORT;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::network::daemon::tunnel::Link;

/// How many ports to try. Each agent on a machine needs its own.
const PORTS: u16 = 32;
const BUFFER_BYTES: usize = 2 * 1024 * 1024;
/// This many full datagrams fit in the 64 KiB of one call.
const MAX_RUN: usize = 52;
const READ_BATCH: usize = 64;
/// A datagram with this TTL passes the board's own router, and dies at the next.
const OPENER_TTL: u32 = 2;

pub struct Udp {
    socket: UdpSocket,
    buffer: Vec<u8>,
    can_send_runs: bool,
}

impl Udp {
    pub fn open() -> anyhow::Result<Self> {
        // The IPv6 wildcard also accepts IPv4. The IPv4 wildcard is for kernels without IPv6.
        let bind = |port| {
            std::net::UdpSocket::bind(
                &[
                    (Ipv6Addr::UNSPECIFIED, port).into(),
                    SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
                ][..],
            )
        };
        let socket = (PORT..PORT + PORTS)
            .chain([0])
            .find_map(|port| bind(port).ok())
            .context("cannot open a UDP port")?;
        socket.set_nonblocking(true)?;
        // These only make it faster, so a kernel may lack them.
        _ = setsockopt(&socket, sockopt::UdpGroSegment, &true);
        _ = setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES);
        _ = setsockopt(&socket, sockopt::SndBufForce, &BUFFER_BYTES);
        Ok(Self {
            socket: UdpSocket::from_std(socket)?,
            buffer: vec![0; u16::MAX.into()],
            can_send_runs: true,
        })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    pub async fn readable(&self) -> io::Result<()> {
        self.socket.readable().await
    }

    /// Reads what is waiting, up to one batch.
    pub fn read(&mut self, mut handle: impl FnMut(SocketAddr, &[u8], Instant)) {
        let (mut total, now) = (0, Instant::now());
        while total < READ_BATCH {
            let receive = || {
                let (mut parts, mut control) =
                    ([IoSliceMut::new(&mut self.buffer)], nix::cmsg_space!(i32));
                let message = recvmsg::<SockaddrStorage>(
                    self.socket.as_raw_fd(),
                    &mut parts,
                    Some(&mut control),
                    MsgFlags::empty(),
                )?;
                let size = message.cmsgs()?.find_map(|it| match it {
                    ControlMessageOwned::UdpGroSegments(size) => usize::try_from(size).ok(),
                    _ => None,
                });
                Ok((
                    message.address.as_ref().and_then(to_std),
                    message.bytes,
                    size.unwrap_or(message.bytes),
                ))
            };
            let Ok((Some(from), length, size)) = self.socket.try_io(Interest::READABLE, receive)
            else {
                return;
            };
            self.buffer[..length]
                .chunks(size.max(1))
                .for_each(|datagram| handle(from, datagram, now));
            total += length.div_ceil(size.max(1)).max(1);
        }
    }

    /// A datagram that cannot be sent is lost, as on any link.
    pub fn send_all(&mut self, datagrams: &[(Link, Range<usize>)], bytes: &[u8]) {
        let mut rest = datagrams;
        while let [(Link::Udp(to), first), ..] = rest {
            // Only the last datagram of a run may be shorter than the others.
            let continues = |pair: &&[(Link, Range<usize>)]| {
                let ((link, range), (next_link, next)) = (&pair[0], &pair[1]);
                link == next_link
                    && range.end == next.start
                    && range.len() == first.len()
                    && next.len() <= first.len()
            };
            let most = if self.can_send_runs { MAX_RUN } else { 1 };
            let count = 1 + rest.windows(2).take(most - 1).take_while(continues).count();
            let size = u16::try_from(first.len()).ok().filter(|_| count > 1);
            match self.send(*to, &bytes[first.start..rest[count - 1].1.end], size) {
                // The interface cannot split a run.
                Err(nix::Error::EIO | nix::Error::EINVAL) if count > 1 => {
                    self.can_send_runs = false
                }
                _ => rest = &rest[count..],
            }
        }
    }

    fn send(&self, to: SocketAddr, bytes: &[u8], segment_size: Option<u16>) -> nix::Result<usize> {
        let control = segment_size.as_ref().map(ControlMessage::UdpGsoSegments);
        let to = SockaddrStorage::from(to);
        sendmsg(
            self.socket.as_raw_fd(),
            &[IoSlice::new(bytes)],
            control.as_slice(),
            MsgFlags::empty(),
            Some(&to),
        )
    }

    /// Makes the board's own NAT expect packets from this address, without reaching the NAT there.
    pub fn open_nat(&self, to: SocketAddr) {
        if let Ok(usual) = self.socket.ttl() {
            _ = self.socket.set_ttl(OPENER_TTL);
            _ = self.send(to, &[0], None);
            _ = self.socket.set_ttl(usual);
        }
    }
}

fn to_std(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|it| (IpAddr::from(it.ip()), it.port()));
    Some(v4.or(address.as_sockaddr_in6().map(|it| (it.ip().to_canonical(), it.port())))?.into())
}
