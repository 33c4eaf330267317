//! Receives pods' DNS queries by UDP and TCP, and builds the replies.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use drupe_wire::network::Lookup;
use simple_dns::rdata::{CNAME, PTR, RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::upstream::{self, MAX_DATAGRAM_BYTES, read_message, write_message};
use super::zone::{self, Answer, Record};
use crate::backoff::DedupLog;
use crate::network::control::{Config, Event};
use crate::network::daemon::api_proxy;

/// The firewall sends port 53 of the DNS address here. So a pod can have the board's own port 53.
pub const PORT: u16 = 41853;
const TTL_SECONDS: u32 = 5;
/// How long a query waits for the master. After it, the board answers with what it has.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A lookup that the master has not answered is not waited for again within this time.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);
/// The most queries and TCP connections at a time. Any more are dropped, and their clients retry.
const MAX_QUERIES: usize = 256;
const MAX_ALIASES: usize = 4;
const TCP_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const PLAIN_DATAGRAM_BYTES: usize = 512;

struct Resolver {
    config: watch::Receiver<Option<Arc<Config>>>,
    events: mpsc::Sender<Event>,
    /// When each recent lookup was made.
    lookups: Mutex<BTreeMap<Lookup, Instant>>,
    permits: Arc<Semaphore>,
}

/// Serves DNS and the API on the board's gateway address, and follows that if it changes.
pub async fn serve(mut config: watch::Receiver<Option<Arc<Config>>>, events: mpsc::Sender<Event>) {
    let permits = Semaphore::new(MAX_QUERIES).into();
    let resolver =
        Arc::new(Resolver { config: config.clone(), events, lookups: Mutex::default(), permits });
    let gateway =
        |config: &Option<Arc<Config>>| config.as_ref().map(|it| it.network.subnet.gateway());
    let mut log = DedupLog::default();
    loop {
        let current = gateway(&config.borrow_and_update());
        let listen = async {
            let Some(address) = current else { return std::future::pending().await };
            if let Err(error) = tokio::try_join!(
                serve_udp(address, &resolver),
                serve_tcp(address, &resolver),
                api_proxy::serve(address, &resolver.config, &resolver.events)
            ) {
                log.log(format!("cannot serve DNS and the API on {address}: {error}"));
            }
            sleep(Duration::from_secs(1)).await;
        };
        tokio::select! {
            () = listen => {}
            changed = async { config.wait_for(|it| gateway(it) != current).await.map(drop) } => if changed.is_err() { return },
        }
    }
}

async fn serve_udp(address: Ipv4Addr, resolver: &Arc<Resolver>) -> io::Result<()> {
    let (socket, mut buffer) =
        (Arc::new(UdpSocket::bind((address, PORT)).await?), vec![0; MAX_DATAGRAM_BYTES]);
    loop {
        let (length, client) = socket.recv_from(&mut buffer).await?;
        let Ok(permit) = resolver.permits.clone().try_acquire_owned() else { continue };
        let (resolver, socket, query) =
            (resolver.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = resolver.reply(&query, client.ip(), false).await {
                _ = socket.send_to(&reply, client).await;
            }
            drop(permit);
        });
    }
}

async fn serve_tcp(address: Ipv4Addr, resolver: &Arc<Resolver>) -> io::Result<()> {
    let listener = TcpListener::bind((address, PORT)).await?;
    loop {
        let (mut stream, client) = listener.accept().await?;
        let Ok(permit) = resolver.permits.clone().try_acquire_owned() else { continue };
        let resolver = resolver.clone();
        tokio::spawn(async move {
            while let Ok(Ok(query)) = timeout(TCP_IDLE_TIMEOUT, read_message(&mut stream)).await
                && let Some(reply) = resolver.reply(&query, client.ip(), true).await
                && let Ok(Ok(())) =
                    timeout(TCP_IDLE_TIMEOUT, write_message(&mut stream, &reply)).await
            {
            }
            drop(permit);
        });
    }
}

impl Resolver {
    async fn reply(&self, bytes: &[u8], client: IpAddr, uses_tcp: bool) -> Option<Vec<u8>> {
        let (query, IpAddr::V4(client)) = (Packet::parse(bytes).ok()?, client) else { return None };
        let ([question], false) = (&query.questions[..], query.has_flags(PacketFlag::RESPONSE))
        else {
            return None;
        };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        let (mut name, mut aliases) = (question.qname.clone().into_owned(), 0..MAX_ALIASES);
        loop {
            let records = match self.answer(&name.to_string().to_lowercase(), client).await? {
                Answer::Records(records) => records,
                Answer::Outside if reply.answers.is_empty() => {
                    match upstream::forward(bytes, uses_tcp).await {
                        Some(forwarded) => return Some(forwarded),
                        None => break *reply.rcode_mut() = RCODE::ServerFailure,
                    }
                }
                // A pod's resolver does not follow an alias, so its target's records must come too.
                Answer::Outside => {
                    break reply
                        .answers
                        .extend(outside_records(name, question.qtype).await.unwrap_or_default());
                }
                Answer::NoSuchName | Answer::Unknown(..) => {
                    break *reply.rcode_mut() = RCODE::NameError;
                }
            };
            reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
            let mut wanted =
                Vec::from_iter(records.iter().filter_map(|it| resource(&name, it, question.qtype)));
            fastrand::shuffle(&mut wanted);
            reply.answers.extend(wanted);
            match &records[..] {
                [Record::Alias(target)]
                    if question.qtype != TYPE::CNAME.into() && aliases.next().is_some() =>
                {
                    name = Name::new_unchecked(target).into_owned()
                }
                _ => break,
            }
        }
        let offered = query.opt().map_or(0, |it| usize::from(it.udp_packet_size));
        let limit = if uses_tcp {
            u16::MAX.into()
        } else {
            offered.clamp(PLAIN_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES)
        };
        loop {
            let bytes = reply.build_bytes_vec_compressed().ok()?;
            if bytes.len() <= limit || reply.answers.is_empty() {
                return Some(bytes);
            }
            reply.set_flags(PacketFlag::TRUNCATION);
            reply.answers.truncate(reply.answers.len() * limit / bytes.len());
        }
    }

    /// Answers from the board's own names. If it lacks the name, it first asks the master.
    async fn answer(&self, name: &str, client: Ipv4Addr) -> Option<Answer> {
        let mut config = self.config.clone();
        loop {
            let current = config.borrow_and_update().clone()?;
            let (lookup, fallback) = match zone::answer(name, client, &current) {
                Answer::Unknown(lookup, fallback) => (lookup, *fallback),
                answer => return Some(answer),
            };
            let deadline = current.is_connected.then(|| self.look_up(lookup)).flatten();
            if !matches!(
                timeout_at(deadline.unwrap_or_else(Instant::now), config.changed()).await,
                Ok(Ok(()))
            ) {
                return Some(fallback);
            }
        }
    }

    /// Returns until when to wait for the answer.
    fn look_up(&self, lookup: Lookup) -> Option<Instant> {
        let (mut lookups, now) = (self.lookups.lock().ok()?, Instant::now());
        lookups.retain(|_, since| now < *since + LOOKUP_INTERVAL);
        if lookups.len() < MAX_QUERIES && !lookups.contains_key(&lookup) {
            self.events.try_send(Event::Lookup(lookup.clone())).ok()?;
            lookups.insert(lookup.clone(), now);
        }
        Some(*lookups.get(&lookup)? + LOOKUP_TIMEOUT)
    }
}

/// Returns the record in DNS's form, if the query asks for its type.
fn resource(
    name: &Name<'static>,
    record: &Record,
    wanted: QTYPE,
) -> Option<ResourceRecord<'static>> {
    let owned = |text: &str| Name::new_unchecked(text).into_owned();
    let data = match record {
        Record::Address(address) => RData::A((*address).into()),
        Record::Alias(target) => RData::CNAME(CNAME(owned(target))),
        Record::Service(port, host) => {
            RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: owned(host) })
        }
        Record::Pointer(target) => RData::PTR(PTR(owned(target))),
    };
    let is_wanted = [QTYPE::ANY, data.type_code().into()].contains(&wanted)
        || matches!(record, Record::Alias(_));
    is_wanted.then(|| ResourceRecord::new(name.clone(), CLASS::IN, TTL_SECONDS, data))
}

async fn outside_records(
    name: Name<'static>,
    wanted: QTYPE,
) -> Option<Vec<ResourceRecord<'static>>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(name, wanted, CLASS::IN.into(), false));
    let reply = upstream::forward(&query.build_bytes_vec().ok()?, false).await?;
    let reply = Packet::parse(&reply).ok().filter(|reply| reply.id() == query.id())?;
    Some(reply.answers.into_iter().map(ResourceRecord::into_owned).collect())
}
