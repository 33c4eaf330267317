//! The board's part of `drupe reach`: it tries, from inside a pod, what the pod would do.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use drupe_wire::network::{Reach, Reached, Subnet, TargetResult};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::task::JoinSet;

use super::control::Request;
use super::handle::{Network, Status};
use crate::host::netns::in_network_of;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A tunnel often opens on a relay, and finds a direct path within this time.
const SETTLING_TIME: Duration = Duration::from_millis(1500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_TARGETS: usize = 16;

/// `pid` is that of a process in the pod's network namespace.
pub async fn attempt(network: &Network, pid: u64, request: Reach) -> anyhow::Result<Reached> {
    let Status::Ready(config) = network.status.borrow().clone() else {
        return Err(anyhow!("the board is not on the network between boards"));
    };
    let (server, name) = (config.network.dns_address(), request.name);
    let answer = in_network_of(pid, move || resolve(server, &name).map_err(io::Error::other)).await;
    let mut attempts = JoinSet::new();
    for (index, target) in request.targets.into_iter().take(MAX_TARGETS).enumerate() {
        let subnet = Subnet::of(*target.ip());
        let is_remote =
            config.network.pod_range.contains(target.ip()) && subnet != config.network.subnet;
        let network = network.clone();
        attempts.spawn(async move {
            let mut result =
                if request.connects { connect(pid, target).await } else { TargetResult::default() };
            if is_remote {
                result.path = path_to(&network, subnet).await;
            }
            (index, result)
        });
    }
    let mut targets = attempts.join_all().await;
    targets.sort_by_key(|(index, _)| *index);
    Ok(Reached {
        dns_error: answer.as_ref().err().map(ToString::to_string).unwrap_or_default(),
        addresses: answer.unwrap_or_default(),
        targets: targets.into_iter().map(|(_, result)| result).collect(),
    })
}

fn resolve(server: Ipv4Addr, name: &str) -> anyhow::Result<Vec<Ipv4Addr>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name)?, TYPE::A.into(), CLASS::IN.into(), false));
    let (socket, mut buffer) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?, [0; 512]);
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send_to(&query.build_bytes_vec()?, (server, 53))?;
    let length = socket.recv(&mut buffer).ok().context("the board's DNS server did not answer")?;
    let reply = Packet::parse(&buffer[..length])?;
    ensure!(
        reply.rcode() == RCODE::NoError && !reply.answers.is_empty(),
        "the board's DNS server has no address for it"
    );
    let addresses = reply.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(record) => Some(Ipv4Addr::from_bits(record.address)),
        _ => None,
    });
    Ok(addresses.collect())
}

async fn connect(pid: u64, target: SocketAddrV4) -> TargetResult {
    let start = Instant::now();
    let error =
        match in_network_of(pid, move || TcpStream::connect_timeout(&target.into(), TIMEOUT)).await
        {
            Ok(_) => String::new(),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                "nothing listens on that port".into()
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                format!("no answer in {} s", TIMEOUT.as_secs())
            }
            Err(error) => error.to_string(),
        };
    TargetResult {
        path: String::new(),
        millis: start.elapsed().as_millis().try_into().unwrap_or(u32::MAX),
        error,
    }
}

/// Opens a tunnel, and returns its path in words. They are empty if it does not open.
async fn path_to(network: &Network, subnet: Subnet) -> String {
    let (start, mut path) = (Instant::now(), String::new());
    while start.elapsed() < if path.is_empty() { TIMEOUT } else { SETTLING_TIME }
        && !path.starts_with("direct")
    {
        network.paths.send_modify(|paths| _ = paths.remove(&subnet));
        _ = network.requests.try_send(Request::Connect(subnet));
        tokio::time::sleep(POLL_INTERVAL).await;
        path = network.paths.borrow().get(&subnet).cloned().unwrap_or(path);
    }
    path
}
