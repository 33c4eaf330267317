//! Connects to the boards through an external MQTT broker, instead of the master's own MQTT server.
//! A master with several brokers has one bridge to each.
//!
//! The broker's access rules prove which board sent a message. This module checks that the board is
//! still a node.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use drupe_core::cluster::{Cluster, Now};
use drupe_core::enrol;
use drupe_model::api::authority::MASTER_LOGIN;
use drupe_model::{Kind, Node, Packed};
use drupe_wire::address::Endpoint;
use drupe_wire::message::{Down, Up};
use drupe_wire::tls::BROKER_NAME;
use drupe_wire::topic;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Connect, ConnectReturnCode, Filter, Packet, PingReq, Publish, Subscribe, SubscribeReasonCode,
};
use smol_str::SmolStr;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tracing::{Instrument, debug, debug_span, info, trace, warn};

use super::outbox::Outbox;
use super::rate_limit::SharedRateLimiter;
use super::{MqttServer, codec};
use crate::engine::EngineHandle;
use crate::membership::sort_for_board;
use crate::pki::Pki;

const KEEP_ALIVE_SECONDS: u16 = 20;
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The most bytes that wait to be written. Further messages are dropped, and the protocol recovers
/// from that.
const OUTGOING_BYTES: usize = 16 << 20;
/// About how many boards are told to start a new session, before the master waits for its queue.
const RESETS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Bridge {
    pub broker: Endpoint,
    /// Every broker of the fleet.
    pub all: Vec<Endpoint>,
    pub pki: Arc<Pki>,
    pub mqtt_server: Arc<MqttServer>,
    pub engine: EngineHandle,
}

/// A board behind a broker.
pub struct Mailbox {
    /// The name in the board's certificate and topics.
    pub name: Box<str>,
    /// The id of the board's connection to the broker.
    connection: u64,
}

pub fn publish(outbox: &Outbox, mailbox: &str, payload: Bytes) {
    if outbox.bytes() < OUTGOING_BYTES {
        let publish = Publish::new(topic::down(mailbox), QoS::AtMostOnce, payload, None);
        outbox.push(codec::encode(&Packet::Publish(publish)).freeze());
    }
}

/// Returns the mailbox of the board that owns the topic.
fn sender(topic: &[u8]) -> Option<&str> {
    let topic = str::from_utf8(topic).ok()?;
    // Some versions of Mosquitto leave the listener's mount point at the front.
    let unmounted = topic.strip_prefix('$').and_then(|rest| Some(rest.split_once('/')?.1));
    topic::owner(unmounted.unwrap_or(topic))
}

/// A mailbox's name starts with its node's name.
fn node_of(mailbox: &str) -> &str {
    mailbox.split('_').next().unwrap_or_default()
}

fn mailbox_of(node: &Node) -> String {
    enrol::certificate_name(&node.metadata.name, &node.status.identity.public_key)
}

impl Bridge {
    pub async fn run(self) {
        let mut last_error = String::new();
        loop {
            let outbox = Arc::new(Outbox::default());
            let Err(error) = self.connect_and_run(&outbox, &mut last_error).await;
            if std::mem::replace(&mut last_error, format!("{error:#}")) != last_error {
                warn!(
                    broker = %self.broker, error = %last_error, "cannot use the broker; `drupe broker` writes the settings that it needs"
                );
            }
            self.disconnect_all(outbox).await;
            sleep(RETRY_DELAY).await;
        }
    }

    /// Without the broker, the master cannot receive its boards' last wills, so it treats them all
    /// as disconnected.
    async fn disconnect_all(&self, outbox: Arc<Outbox>) {
        // Hellos may still wait in the queue.
        self.engine.post_and_wait(|_| ()).await;
        let nodes = Vec::from_iter(
            (self.mqtt_server.connections().iter())
                .filter(|(_, connection)| Arc::ptr_eq(&connection.outbox, &outbox))
                .map(|(node, _)| node.clone()),
        );
        for node in nodes {
            let (server, outbox) = (self.mqtt_server.clone(), outbox.clone());
            let job = self.engine.post(0, move |cluster, now| {
                if server.unregister(&node, &outbox) {
                    cluster.disconnect(&node, now);
                }
            });
            job.await;
        }
        self.engine.post_and_wait(|_| ()).await;
    }

    async fn connect_and_run(
        &self,
        outbox: &Arc<Outbox>,
        last_error: &mut String,
    ) -> anyhow::Result<Infallible> {
        let dial = async {
            let tcp = drupe_wire::tcp::dial(&self.broker).await?;
            let tls = TlsConnector::from(self.pki.authority().broker_client()?);
            anyhow::Ok(tls.connect(BROKER_NAME.try_into()?, tcp).await?)
        };
        let (reader, writer) =
            tokio::io::split(timeout(TIMEOUT, dial).await.context("no answer")??);
        let connect = Connect {
            keep_alive: KEEP_ALIVE_SECONDS,
            client_id: MASTER_LOGIN.into(),
            clean_start: true,
            properties: None,
        };
        let subscribe = Subscribe {
            pkid: 1,
            ..Subscribe::new(Filter::new(topic::up("+"), QoS::AtMostOnce), None)
        };
        for packet in [Packet::Connect(connect, None, None), Packet::Subscribe(subscribe)] {
            outbox.push(codec::encode(&packet).freeze());
        }
        tokio::select! {
            ended = write(writer, outbox) => ended,
            ended = self.read(reader, outbox, last_error) => ended,
        }
    }

    /// When the engine falls behind, this stops reading, and the messages wait in the broker.
    async fn read(
        &self,
        mut reader: impl AsyncRead + Unpin,
        outbox: &Arc<Outbox>,
        last_error: &mut String,
    ) -> anyhow::Result<Infallible> {
        let (mut unread, mut tasks) = (BytesMut::new(), JoinSet::new());
        let mut rate_limiter = SharedRateLimiter::new();
        loop {
            match codec::next_from_broker(&mut unread) {
                Err(reason) => bail!("it sent a bad packet: {reason:?}"),
                Ok(None) => {
                    unread.reserve(16 * 1024);
                    let bytes = timeout(TIMEOUT, reader.read_buf(&mut unread))
                        .await
                        .context("no answer")??;
                    ensure!(bytes > 0, "it closed the connection");
                }
                Ok(Some(Packet::ConnAck(answer))) => {
                    ensure!(
                        answer.code == ConnectReturnCode::Success,
                        "it refused the master: {:?}",
                        answer.code
                    );
                }
                Ok(Some(Packet::SubAck(answer))) => {
                    let is_granted = |code: &_| matches!(code, SubscribeReasonCode::Success(_));
                    ensure!(
                        answer.return_codes.iter().all(is_granted),
                        "it refused the master's subscription; give it the rules of `drupe broker`"
                    );
                    info!(broker = %self.broker, "connected to the broker");
                    last_error.clear();
                    tasks.spawn(self.clone().reset_all(outbox.clone()));
                }
                Ok(Some(Packet::Publish(publish))) => {
                    let Some(mailbox) = sender(&publish.topic) else { continue };
                    let span = debug_span!("mqtt_connection", node = node_of(mailbox));
                    self.receive(mailbox, &publish.payload, outbox, &mut rate_limiter)
                        .instrument(span)
                        .await;
                }
                Ok(Some(_)) => {}
            }
        }
    }

    async fn receive(
        &self,
        mailbox: &str,
        payload: &[u8],
        outbox: &Arc<Outbox>,
        rate_limiter: &mut SharedRateLimiter,
    ) {
        trace!(bytes = payload.len(), "received a message");
        let Ok(mut message) = drupe_wire::decode(payload) else { return };
        if self.mqtt_server.connection_of(mailbox, outbox, Some(payload.len())).is_some() {
            let Some(rest) = self.mqtt_server.intercept(node_of(mailbox), message) else { return };
            message = rest;
        }
        if rate_limiter.admits(mailbox, payload.len()) {
            let (server, mailbox, outbox) =
                (self.mqtt_server.clone(), Box::from(mailbox), outbox.clone());
            let job = move |cluster: &mut Cluster, now| {
                server.apply(cluster, mailbox, message, outbox, now)
            };
            self.engine.post(payload.len(), job).await;
        }
    }

    /// Tells every board to start a new session. The boards have stayed connected to the broker, so
    /// they cannot know that the master has lost their sessions.
    async fn reset_all(self, outbox: Arc<Outbox>) {
        let mut brokers = self.all.clone();
        // Most boards are at the broker that they try first, so those of the others come last.
        for is_own in [true, false] {
            let mut after = SmolStr::default();
            while let page @ [.., (last, _)] = &self.nodes_after(after).await[..] {
                for (name, node) in page {
                    if self.mqtt_server.connections().contains_key(name) {
                        continue;
                    }
                    sort_for_board(&mut brokers, name);
                    if is_own == (brokers[0] == self.broker)
                        && let Some(node) = node.get()
                    {
                        publish(&outbox, &mailbox_of(&node), drupe_wire::encode(&Down::Reset {}));
                    }
                }
                after = last.clone();
            }
        }
    }

    /// Returns the next few nodes. It waits behind the boards' messages, which sets the pace.
    async fn nodes_after(&self, name: SmolStr) -> Vec<(SmolStr, Packed)> {
        let count = RESETS_AT_ONCE * self.all.len();
        let page = self.engine.post_and_wait(move |cluster| {
            let (store, after) = (&cluster.store, Some(("", &*name)));
            let names = store.keys(Kind::Node, None, after).map(|key| key.name);
            names.zip(store.packed(Kind::Node, None, after).cloned()).take(count).collect()
        });
        page.await.unwrap_or_default()
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, outbox: &Outbox) -> anyhow::Result<Infallible> {
    let mut pings = tokio::time::interval(Duration::from_secs(KEEP_ALIVE_SECONDS.into()) / 2);
    pings.reset();
    loop {
        tokio::select! {
            () = outbox.changed() => {}
            _ = pings.tick() => outbox.push(codec::encode(&Packet::PingReq(PingReq)).freeze()),
        }
        writer.write_all(&outbox.take().0.concat()).await?;
        writer.flush().await?;
    }
}

impl MqttServer {
    /// Returns the id of the board's connection, if the board has a session through this outbox.
    /// It then counts a message of this size as the board's traffic.
    fn connection_of(
        &self,
        mailbox: &str,
        outbox: &Arc<Outbox>,
        bytes: Option<usize>,
    ) -> Option<u64> {
        let connections = self.connections();
        let connection =
            connections.get(node_of(mailbox)).filter(|it| Arc::ptr_eq(&it.outbox, outbox))?;
        let own = connection.mailbox.as_ref().filter(|it| *it.name == *mailbox)?;
        bytes.inspect(|bytes| connection.traffic.add(*bytes));
        Some(own.connection)
    }

    /// Applies a message that has come through a broker.
    fn apply(
        &self,
        cluster: &mut Cluster,
        mailbox: Box<str>,
        message: Up,
        outbox: Arc<Outbox>,
        now: Now,
    ) {
        let (node, current) = (node_of(&mailbox), self.connection_of(&mailbox, &outbox, None));
        match &message {
            Up::Hello(hello) => {
                if current != Some(hello.connection) {
                    let is_member =
                        cluster.store.find("", node).is_some_and(|it| mailbox_of(it) == *mailbox);
                    debug!(accepted = is_member, "the board said hello through the broker");
                    if !is_member {
                        return publish(&outbox, &mailbox, drupe_wire::encode(&Down::Refused {}));
                    }
                    self.register(
                        node,
                        outbox,
                        Some(Mailbox { name: mailbox.clone(), connection: hello.connection }),
                    );
                }
                self.set_protocol_level(node, hello.level);
            }
            Up::Gone { connection } if current == Some(*connection) => {
                debug!("the board disconnected");
                self.unregister(node, &outbox);
                return cluster.disconnect(node, now);
            }
            Up::Report(_) if current.is_none() => {
                return publish(&outbox, &mailbox, drupe_wire::encode(&Down::Reset {}));
            }
            _ if current.is_none() => return,
            _ => {}
        }
        cluster.receive(node, message, now);
    }
}
