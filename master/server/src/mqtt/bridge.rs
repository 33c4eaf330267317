//! Connects to the boards through an external MQTT broker, instead of the master's own MQTT server.
//!
//! The broker's access rules prove which board sent a message. This module checks that the board is
//! still a node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use drupe_core::enrol;
use drupe_model::Node;
use drupe_model::api::authority::MASTER_LOGIN;
use drupe_wire::address::Endpoint;
use drupe_wire::message::{Down, Up};
use drupe_wire::tls::BROKER_NAME;
use drupe_wire::topic;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Connect, ConnectReturnCode, DisconnectReasonCode as Reason, Filter, Packet, PingReq, Publish,
    Subscribe, SubscribeReasonCode,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tracing::{Instrument, debug, debug_span, info, trace, warn};

use super::rate_limit::RateLimiter;
use super::{Command, MqttServer, Registration, codec};
use crate::engine::EngineHandle;
use crate::pki::Pki;

const KEEP_ALIVE_SECONDS: u16 = 20;
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The most packets that wait to be written. When the queue is full, senders wait.
const OUTGOING: usize = 1024;
/// The most messages of one board that wait to be handled. Further ones are dropped, and the
/// protocol recovers from that.
const INCOMING: usize = 64;

#[derive(Clone)]
struct Bridge {
    mqtt_server: Arc<MqttServer>,
    engine: EngineHandle,
    outgoing: mpsc::Sender<Packet>,
}

pub async fn run(
    broker: Endpoint,
    pki: Arc<Pki>,
    mqtt_server: Arc<MqttServer>,
    engine: EngineHandle,
) {
    let mut last_error = String::new();
    loop {
        let Err(error) =
            connect_and_run(&broker, &pki, &mqtt_server, &engine, &mut last_error).await;
        if std::mem::replace(&mut last_error, format!("{error:#}")) != last_error {
            warn!(
                %broker, error = %last_error, "cannot use the broker; `drupe broker` writes the settings that it needs"
            );
        }
        // Without the broker, the master cannot receive the boards' last wills, so it treats them
        // all as disconnected.
        let mqtt_server = mqtt_server.clone();
        let forget = engine.update(move |cluster, now| {
            let nodes = std::mem::take(&mut *mqtt_server.connections());
            nodes.keys().for_each(|node| cluster.disconnect(node, now));
        });
        forget.await;
        sleep(RETRY_DELAY).await;
    }
}

async fn connect_and_run(
    broker: &Endpoint,
    pki: &Pki,
    mqtt_server: &Arc<MqttServer>,
    engine: &EngineHandle,
    last_error: &mut String,
) -> anyhow::Result<std::convert::Infallible> {
    let dial = async {
        let tcp = drupe_wire::tcp::dial(broker).await?;
        let tls = TlsConnector::from(pki.authority().broker_client()?);
        anyhow::Ok(tls.connect(BROKER_NAME.try_into()?, tcp).await?)
    };
    let (reader, writer) = tokio::io::split(timeout(TIMEOUT, dial).await.context("no answer")??);
    let (outgoing, queued) = mpsc::channel(OUTGOING);
    let bridge = Bridge { mqtt_server: mqtt_server.clone(), engine: engine.clone(), outgoing };
    let connect = Connect {
        keep_alive: KEEP_ALIVE_SECONDS,
        client_id: MASTER_LOGIN.into(),
        clean_start: true,
        properties: None,
    };
    let subscribe =
        Subscribe { pkid: 1, ..Subscribe::new(Filter::new(topic::up("+"), QoS::AtMostOnce), None) };
    for packet in [Packet::Connect(connect, None, None), Packet::Subscribe(subscribe)] {
        bridge.outgoing.send(packet).await?;
    }
    tokio::select! {
        ended = write(writer, queued) => ended,
        ended = bridge.read(reader, last_error) => ended,
    }
}

async fn write(
    writer: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<Packet>,
) -> anyhow::Result<std::convert::Infallible> {
    let mut pings = tokio::time::interval(Duration::from_secs(KEEP_ALIVE_SECONDS.into()) / 2);
    let mut writer = BufWriter::new(writer);
    pings.reset();
    loop {
        let packet = tokio::select! {
            Some(packet) = queued.recv() => packet,
            _ = pings.tick() => Packet::PingReq(PingReq),
        };
        writer.write_all(&codec::encode(&packet)).await?;
        if queued.is_empty() {
            writer.flush().await?;
        }
    }
}

/// Returns the certificate name of the board that owns the topic.
fn sender(topic: &[u8]) -> Option<&str> {
    let topic = str::from_utf8(topic).ok()?;
    // Some versions of Mosquitto leave the listener's mount point at the front.
    let unmounted = topic.strip_prefix('$').and_then(|rest| Some(rest.split_once('/')?.1));
    topic::owner(unmounted.unwrap_or(topic))
}

/// A certificate's name starts with its node's name.
fn node_of(certificate_name: &str) -> &str {
    certificate_name.split('_').next().unwrap_or_default()
}

impl Bridge {
    /// Passes each message to its board's task. It never waits for that task, because one board
    /// could then delay all the others.
    async fn read(
        &self,
        mut reader: impl AsyncRead + Unpin,
        last_error: &mut String,
    ) -> anyhow::Result<std::convert::Infallible> {
        let (mut unread, mut tasks) = (BytesMut::new(), JoinSet::new());
        let mut boards = HashMap::<String, mpsc::Sender<Bytes>>::new();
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
                    info!("connected to the broker");
                    last_error.clear();
                    tasks.spawn(self.clone().reset_all());
                }
                Ok(Some(Packet::Publish(publish))) => {
                    let Some(certificate_name) = sender(&publish.topic) else { continue };
                    if boards.get(certificate_name).is_none_or(mpsc::Sender::is_closed) {
                        if std::iter::from_fn(|| tasks.try_join_next()).count() > 0 {
                            boards.retain(|_, board| !board.is_closed());
                        }
                        let (sender, incoming) = mpsc::channel(INCOMING);
                        boards.insert(certificate_name.into(), sender);
                        let span = debug_span!("mqtt_connection", node = node_of(certificate_name));
                        let board = self.clone().serve_board(certificate_name.into(), incoming);
                        tasks.spawn(board.instrument(span));
                    }
                    // Copy the payload, because a slice would keep the whole read buffer allocated.
                    _ = boards[certificate_name].try_send(Bytes::copy_from_slice(&publish.payload));
                }
                Ok(Some(_)) => {}
            }
        }
    }

    async fn publish(&self, certificate_name: &str, payload: Bytes) {
        let publish = Publish::new(topic::down(certificate_name), QoS::AtMostOnce, payload, None);
        _ = self.outgoing.send(Packet::Publish(publish)).await;
    }

    /// Tells every board to start a new session. The boards have stayed connected to the broker, so
    /// they cannot know that the master has lost their sessions.
    async fn reset_all(self) {
        let certificate_name = |node: &Node| {
            enrol::certificate_name(&node.metadata.name, &node.status.identity.public_key)
        };
        let all = self
            .engine
            .call(move |cluster, _| Ok(Vec::from_iter(cluster.store.all().map(certificate_name))));
        for certificate_name in all.await.unwrap_or_default() {
            self.publish(&certificate_name, drupe_wire::encode(&Down::Reset {})).await;
        }
    }

    /// Plays the part of one board's connection to the MQTT server, until the server closes that
    /// connection.
    async fn serve_board(self, certificate_name: String, mut incoming: mpsc::Receiver<Bytes>) {
        let node = node_of(&certificate_name).to_owned();
        let (mut session, mut rate_limiter) = (None::<(u64, Registration)>, RateLimiter::new());
        loop {
            let command = async { Some(session.as_mut()?.1.commands.recv().await) };
            let payload = tokio::select! {
                biased;
                Some(command) = command => {
                    let last = match command {
                        Some(Command::Publish(payload)) => {
                            session.iter().for_each(|(_, it)| it.traffic.add(payload.len()));
                            self.publish(&certificate_name, payload).await;
                            continue;
                        }
                        Some(Command::Close(Reason::AdministrativeAction)) => Down::Refused {},
                        Some(Command::Close(_)) | None => Down::Reset {},
                    };
                    self.end_session(&node, session.take()).await;
                    return self.publish(&certificate_name, drupe_wire::encode(&last)).await;
                }
                Some(payload) = async { sleep_until(rate_limiter.ready_at()).await; incoming.recv().await } => payload,
                else => return,
            };
            trace!(bytes = payload.len(), "received a message");
            rate_limiter.count(payload.len());
            session.iter().for_each(|(_, it)| it.traffic.add(payload.len()));
            let (Ok(message), current) =
                (drupe_wire::decode(&payload), session.as_ref().map(|(id, _)| *id))
            else {
                continue;
            };
            match &message {
                Up::Hello(hello) if current != Some(hello.connection) => {
                    session = self
                        .register_if_member(&node, &certificate_name)
                        .await
                        .map(|it| (hello.connection, it));
                    debug!(accepted = session.is_some(), "the board said hello through the broker");
                    if session.is_none() {
                        self.publish(&certificate_name, drupe_wire::encode(&Down::Refused {}))
                            .await;
                    }
                }
                Up::Gone { connection } if current == Some(*connection) => {
                    self.end_session(&node, session.take()).await
                }
                Up::Report(_) if session.is_none() => {
                    self.publish(&certificate_name, drupe_wire::encode(&Down::Reset {})).await
                }
                _ => {}
            }
            if let Some((_, registration)) = &session {
                self.mqtt_server
                    .receive(&node, message, &registration.connection_ref, &self.engine)
                    .await;
            }
        }
    }

    async fn register_if_member(&self, node: &str, certificate_name: &str) -> Option<Registration> {
        let (mqtt_server, node, certificate_name) =
            (self.mqtt_server.clone(), node.to_owned(), certificate_name.to_owned());
        let job = self.engine.call(move |cluster, _| {
            let known = cluster.store.find::<Node>("", &node);
            let is_member = known.is_some_and(|it| {
                enrol::certificate_name(&node, &it.status.identity.public_key) == certificate_name
            });
            Ok(is_member.then(|| mqtt_server.register(&node)))
        });
        job.await.ok().flatten()
    }

    async fn end_session(&self, node: &str, session: Option<(u64, Registration)>) {
        if let Some((_, registration)) = session {
            debug!("the board disconnected");
            self.mqtt_server.end_session(node, registration.connection_ref, &self.engine).await;
        }
    }
}
