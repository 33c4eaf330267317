//! Moves packets between the tunnels, the kernel and the network.

mod device;
mod stream;
mod udp;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drupe_wire::address::Endpoint;
use drupe_wire::network::{Peer, Subnet, Traffic};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::device::Device;
use self::stream::Stream;
use self::udp::Udp;
use super::tunnel::{Link, Tunnels};
use crate::backoff::until;
use crate::facts;
use crate::network::control::{Event, Request};

/// How often the traffic is reported while there is any.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// How often the board's and the masters' addresses are looked up while tunnels are in use.
const ADDRESS_INTERVAL: Duration = Duration::from_secs(30);
/// Datagrams from strangers, such as port scans, are not worth a report by themselves.
const MIN_REPORT_BYTES: u64 = 1000;

pub struct Sockets {
    device: Device,
    udp: Udp,
    pub port: u16,
}

impl Sockets {
    pub fn open(name: &str) -> anyhow::Result<Self> {
        let (device, udp) = (Device::open(name)?, Udp::open()?);
        Ok(Self { port: udp.port()?, device, udp })
    }
}

/// Runs the tunnels. `saved` are the peers from the board's disk.
pub async fn carry(
    Sockets { mut device, mut udp, port }: Sockets,
    saved: Vec<Peer>,
    mut requests: mpsc::Receiver<Request>,
    unreachable: watch::Sender<BTreeSet<Subnet>>,
    events: mpsc::Sender<Event>,
) -> anyhow::Result<()> {
    let mut tunnels = loop {
        if let Some(Request::Configure(config)) = requests.recv().await {
            break Tunnels::new(Arc::from(config), saved, Instant::now());
        }
    };
    let (mut stream, mut lookups) = (Stream::new(), JoinSet::new());
    let (mut next_poll, mut next_report, mut next_lookup) =
        (Some(Instant::now()), None, Instant::now());
    let mut has_addresses = false;
    loop {
        let mut is_due = false;
        tokio::select! {
            ready = device.readable() => ready.and_then(|()| device.read(|packet| tunnels.send(packet, Instant::now())))?,
            ready = udp.readable() => ready.map(|()| udp.read(|from, datagram, now| tunnels.receive(Link::Udp(from), datagram, now)))?,
            Some(frame) = stream.incoming.recv() => tunnels.receive(Link::Stream, &frame, Instant::now()),
            Some(request) = requests.recv() => {
                handle(&mut tunnels, request);
                is_due = true;
            }
            Some(Ok((own, masters))) = lookups.join_next() => tunnels.set_addresses(own, masters),
            () = until(next_poll) => is_due = true,
            () = until(next_report) => {
                _ = events.try_send(Event::Traffic(std::mem::take(&mut tunnels.out.traffic)));
                next_report = None;
            }
        }
        let now = Instant::now();
        if is_due || tunnels.take_changed() {
            next_poll = tunnels.poll(now);
            let down = tunnels.unreachable(now);
            unreachable.send_if_modified(|current| std::mem::replace(current, down) != *current);
            if (tunnels.is_active() || !has_addresses) && now >= next_lookup && lookups.is_empty() {
                (next_lookup, has_addresses) = (now + ADDRESS_INTERVAL, true);
                lookups.spawn(addresses(port, tunnels.config().masters.clone()));
            }
        }
        let config = tunnels.config().clone();
        let out = &mut tunnels.out;
        if std::mem::take(&mut out.resets_stream) {
            stream.close();
        }
        out.openers.drain(..).for_each(|address| udp.open_nat(address));
        for (_, range) in out.datagrams.extract_if(.., |(link, _)| *link == Link::Stream) {
            stream.send(out.bytes[range].into(), &config);
        }
        udp.send_all(&out.datagrams, &out.bytes);
        device.write_all(out.packets.drain(..).map(|range| &out.bytes[range])).await;
        out.datagrams.clear();
        out.bytes.clear();
        out.events.drain(..).for_each(|event| _ = events.try_send(event));
        let Traffic { direct, relayed, carried } = out.traffic;
        if direct + relayed + carried >= MIN_REPORT_BYTES {
            next_report.get_or_insert(now + REPORT_INTERVAL);
        }
    }
}

fn handle(tunnels: &mut Tunnels, request: Request) {
    let now = Instant::now();
    match request {
        Request::Configure(config) => {
            let old = tunnels.config();
            if (old.private_key, old.network.subnet) == (config.private_key, config.network.subnet)
            {
                tunnels.configure(Arc::from(config), now);
            } else {
                *tunnels = Tunnels::new(Arc::from(config), Vec::new(), now);
            }
        }
        Request::Peer(peer) => tunnels.introduce(*peer, now),
        Request::Connect(subnet) => {
            tunnels.connect(subnet, now);
            tunnels.out.events.push(Event::Path(subnet, tunnels.describe(subnet)));
        }
        Request::Remove => {}
    }
}

/// Returns the addresses of the board's own interfaces, and those of the masters.
async fn addresses(port: u16, masters: Vec<Endpoint>) -> (Vec<SocketAddr>, Vec<SocketAddr>) {
    let own = facts::addresses().into_iter().map(|ip| SocketAddr::new(ip, port));
    let mut resolved = Vec::new();
    for Endpoint { host, port } in masters {
        resolved.extend(tokio::net::lookup_host((host, port)).await.into_iter().flatten().take(2));
    }
    (own.collect(), resolved)
}
