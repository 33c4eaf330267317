//! The MQTT connection of one simulated board, or of many that share it at a broker.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::{Buf, BytesMut};
use drupe_wire::address::Endpoint;
use drupe_wire::message::Up;
use drupe_wire::tls::{BROKER_NAME, MASTER_NAME};
use drupe_wire::topic;
use rumqttc::v5::mqttbytes::v5::{Connect, Filter, Packet, PingReq, Publish, Subscribe};
use rumqttc::v5::mqttbytes::{Error, QoS};
use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;

use crate::board::Board;
use crate::enrol::Member;

/// These three are the agent's defaults.
const KEEP_ALIVE_SECONDS: u16 = 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const BACKOFF: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
const ABSENCE: Duration = Duration::from_secs(10);

struct Slot {
    board: Board,
    mailbox: String,
    /// It is `None` while the board is away.
    will: Option<Up>,
    due: Option<Instant>,
}

pub struct Connection {
    /// The first is the one to try next.
    servers: Vec<Endpoint>,
    tls: Arc<ClientConfig>,
    is_shared: bool,
    slots: Vec<Slot>,
    by_mailbox: HashMap<String, usize>,
    timers: BTreeSet<(Instant, usize)>,
    unsent: BytesMut,
}

impl Connection {
    pub fn new(members: &[Member], folder: Option<&Path>) -> anyhow::Result<Self> {
        let slot = |member: &Member| Slot {
            board: Board::new(member.number, folder.map(|it| it.join(&member.mailbox))),
            mailbox: member.mailbox.clone(),
            will: None,
            due: None,
        };
        Ok(Self {
            servers: members[0].servers.clone(),
            tls: members[0].tls()?,
            is_shared: members[0].has_broker,
            slots: members.iter().map(slot).collect(),
            by_mailbox: members.iter().map(|it| it.mailbox.clone()).zip(0..).collect(),
            timers: BTreeSet::new(),
            unsent: BytesMut::new(),
        })
    }

    /// `leaving` has the index of each board that should go away for a while.
    pub async fn run(mut self, mut leaving: UnboundedReceiver<usize>) {
        let mut backoff = BACKOFF[0];
        loop {
            let outcome = self.serve(&mut leaving, &mut backoff).await;
            self.servers.rotate_left(usize::from(outcome.is_err()));
            let jitter = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            sleep(if outcome.is_ok() { ABSENCE } else { jitter }).await;
            backoff = (backoff * 2).min(BACKOFF[1]);
        }
    }

    /// Returns when a board that has the connection to itself leaves.
    async fn serve(
        &mut self,
        leaving: &mut UnboundedReceiver<usize>,
        backoff: &mut Duration,
    ) -> anyhow::Result<()> {
        let dial = async {
            let name = if self.is_shared { BROKER_NAME } else { MASTER_NAME };
            let tcp = drupe_wire::tcp::dial(&self.servers[0]).await?;
            anyhow::Ok(TlsConnector::from(self.tls.clone()).connect(name.try_into()?, tcp).await?)
        };
        let stream = timeout(CONNECT_TIMEOUT, Box::pin(dial)).await??;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let client_id = self.slots[0].mailbox.clone();
        let connect = Connect {
            keep_alive: KEEP_ALIVE_SECONDS,
            client_id,
            clean_start: true,
            properties: None,
        };
        self.unsent.clear();
        self.send(&Packet::Connect(connect, None, None));
        for index in 0..self.slots.len() {
            let filter = Filter::new(topic::down(&self.slots[index].mailbox), QoS::AtMostOnce);
            self.send(&Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) }));
            self.slots[index].will = None;
            self.poll(index);
        }

        let (mut unread, mut is_flushed) = (BytesMut::new(), true);
        let mut pings = tokio::time::interval(Duration::from_secs(KEEP_ALIVE_SECONDS.into()));
        pings.reset();
        loop {
            unread.reserve(if self.is_shared { 64 * 1024 } else { 1024 });
            let (due, unsent) = (self.timers.first().copied(), &self.unsent);
            let write = async {
                if unsent.is_empty() {
                    writer.flush().await.map(|()| 0)
                } else {
                    writer.write(unsent).await
                }
            };
            tokio::select! {
                read = reader.read_buf(&mut unread) => {
                    ensure!(read? > 0, "the connection was closed");
                    *backoff = BACKOFF[0];
                    self.receive(&mut unread)?;
                }
                written = write, if !unsent.is_empty() || !is_flushed => {
                    is_flushed = self.unsent.is_empty();
                    self.unsent.advance(written?);
                }
                () = sleep_until(due.map_or_else(Instant::now, |(time, _)| time).into()), if due.is_some() => {
                    let now = Instant::now();
                    while let Some(&(_, index)) = self.timers.first().filter(|(time, _)| *time <= now) {
                        self.poll(index);
                    }
                }
                _ = pings.tick() => self.send(&Packet::PingReq(PingReq)),
                Some(index) = leaving.recv() => {
                    let Some(will) = self.slots[index].will.take().filter(|_| self.is_shared) else {
                        return Ok(());
                    };
                    self.publish(index, &will);
                    self.set_timer(index, Some(Instant::now() + ABSENCE));
                }
            }
        }
    }

    fn receive(&mut self, unread: &mut BytesMut) -> anyhow::Result<()> {
        loop {
            let publish = match Packet::read(unread, None) {
                Err(Error::InsufficientBytes(_)) => return Ok(()),
                Ok(Packet::Publish(publish)) => publish,
                other => {
                    other?;
                    continue;
                }
            };
            // Some versions of Mosquitto leave the listener's mount point at the front of the topic.
            let mailbox = str::from_utf8(&publish.topic)?.rsplit('/').nth(1).unwrap_or_default();
            let present = |index: &&usize| self.slots[**index].will.is_some();
            if let Some(&index) = self.by_mailbox.get(mailbox).filter(present) {
                let message = drupe_wire::decode(&publish.payload)?;
                let reply = self.slots[index].board.receive(message, Instant::now());
                reply.iter().for_each(|reply| self.publish(index, reply));
                self.poll(index);
            }
        }
    }

    /// Sends what the board has to say. A board that was away comes back.
    fn poll(&mut self, index: usize) {
        let Slot { board, will, .. } = &mut self.slots[index];
        will.get_or_insert_with(|| board.connect());
        let (messages, due) = (board.poll(Instant::now()), board.deadline());
        messages.iter().for_each(|message| self.publish(index, message));
        self.set_timer(index, due);
    }

    fn set_timer(&mut self, index: usize, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.slots[index].due, due) {
            self.timers.remove(&(old, index));
        }
        self.timers.extend(due.map(|due| (due, index)));
    }

    fn publish(&mut self, index: usize, message: &Up) {
        let (topic, payload) = (topic::up(&self.slots[index].mailbox), drupe_wire::encode(message));
        self.send(&Packet::Publish(Publish::new(topic, QoS::AtMostOnce, payload, None)));
    }

    fn send(&mut self, packet: &Packet) {
        packet.write(&mut self.unsent, None).expect("the packet is well formed");
    }
}
