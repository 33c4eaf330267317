//! Serves one board's MQTT connection: authentication, topic permissions and rate limiting.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use drupe_core::enrol;
use drupe_wire::limits::{KEEP_ALIVE_SECONDS, PACKET_BYTES};
use drupe_wire::{names, topic};
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, ConnAckProperties, ConnectReturnCode as Code, Disconnect,
    DisconnectReasonCode as Reason, Packet, PingResp, PubAck, Publish, SubAck, SubscribeReasonCode,
    UnsubAck, UnsubAckReason,
};
use rumqttc::v5::mqttbytes::{QoS, matches, valid_filter};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::{Instrument, debug, debug_span, trace};

use super::rate_limit::RateLimiter;
use super::traffic::Traffic;
use super::{Command, ConnectionRef, MqttServer, Registration, codec};
use crate::engine::EngineHandle;
use crate::listener::PendingHandshake;

/// How long a refused or closed connection stays open, so that the board can read the reason.
const LINGER: Duration = Duration::from_secs(2);
const MAX_SUBSCRIPTIONS: usize = 8;
const MAX_TOPIC_BYTES: usize = 128;
/// The size of an idle connection's read buffer.
const READ_BYTES: usize = 256;

struct Session {
    stream: TlsStream<TcpStream>,
    unread: BytesMut,
    node: String,
    /// How long the board may stay silent, or block a write.
    timeout: Duration,
    filters: Vec<String>,
    traffic: Option<Arc<Traffic>>,
}

/// The reason to send to the board when a session ends, or `None` if the connection is already
/// lost.
type End = Option<Reason>;

pub fn run(
    tcp: TcpStream,
    pending: PendingHandshake,
    tls: TlsAcceptor,
    mqtt_server: Arc<MqttServer>,
    engine: EngineHandle,
) -> impl Future<Output = ()> {
    // Short-lived futures are boxed here and below, so that they do not enlarge the task of every
    // idle connection.
    let pending = Box::pin(pending.run(handshake(tcp, tls)));
    async move {
        if let Some(session) = pending.await {
            let span = debug_span!("mqtt_connection", node = %session.node, peer = session.stream.get_ref().0.peer_addr().ok().map(display));
            serve_board(session, &mqtt_server, &engine).instrument(span).await;
        }
    }
}

async fn serve_board(
    mut session: Box<Session>,
    mqtt_server: &Arc<MqttServer>,
    engine: &EngineHandle,
) {
    let certificate =
        session.stream.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());

    // Check and register in one job. Otherwise a node that is deleted between the two would stay
    // connected.
    let (node, server) = (session.node.clone(), mqtt_server.clone());
    let admitted = engine.call(move |cluster, _| {
        let is_member = certificate
            .is_some_and(|certificate| enrol::is_current(&cluster.store, &node, &certificate));
        Ok(is_member.then(|| server.register(&node)))
    });
    let Ok(Some(Registration { commands, closed, connection_ref, traffic })) = admitted.await
    else {
        debug!("refused the connection, because its certificate is not the node's");
        return Box::pin(session.refuse(Code::NotAuthorized)).await;
    };

    debug!("the board connected");
    session.traffic = Some(traffic);
    let end = tokio::select! {
        Err(end) = session.exchange_packets(commands, &connection_ref, mqtt_server, engine) => end,
        () = async { _ = closed.await; sleep(LINGER).await } => None,
    };
    debug!(reason = end.map(debug), "the board disconnected");
    mqtt_server.end_session(&session.node, connection_ref, engine).await;
    if let Some(reason) = end {
        Box::pin(session.close(Packet::Disconnect(Disconnect::new(reason)))).await;
    }
}

/// Does the TLS handshake and reads CONNECT, whose client id names the node. The caller must still
/// check that the certificate belongs to that node.
async fn handshake(tcp: TcpStream, tls: TlsAcceptor) -> Option<Box<Session>> {
    let stream = tls
        .accept(tcp)
        .await
        .inspect_err(|error| debug!(%error, "a board's TLS handshake failed"))
        .ok()?;
    let (unread, node, filters) = Default::default();
    let mut session = Session { stream, unread, node, timeout: LINGER, filters, traffic: None };
    let first = loop {
        match codec::next(&mut session.unread).transpose() {
            Some(first) => break first,
            None => {
                _ = session
                    .stream
                    .read_buf(&mut session.unread)
                    .await
                    .ok()
                    .filter(|&bytes| bytes > 0)?
            }
        }
    };
    let refusal = match first {
        Ok(Packet::Connect(connect, ..)) if names::node_name(&connect.client_id).is_err() => {
            Code::ClientIdentifierNotValid
        }
        Ok(Packet::Connect(connect, Some(will), _))
            if will.topic != topic::up(&connect.client_id) =>
        {
            Code::NotAuthorized
        }
        // The will is ignored, because the server itself sees the connection end.
        Ok(Packet::Connect(connect, ..)) => {
            let (min, max) = KEEP_ALIVE_SECONDS.into_inner();
            let keep_alive =
                if connect.keep_alive == 0 { max } else { connect.keep_alive.clamp(min, max) };
            session.timeout = Duration::from_secs(keep_alive.into()) * 3 / 2;
            session.node = connect.client_id;
            return Some(session.into());
        }
        Err(Reason::ProtocolError) => Code::UnsupportedProtocolVersion,
        Ok(_) | Err(_) => Code::MalformedPacket,
    };
    debug!(code = ?refusal, "refused an MQTT CONNECT");
    session.refuse(refusal).await;
    None
}

impl Session {
    async fn exchange_packets(
        &mut self,
        mut commands: mpsc::Receiver<Command>,
        connection_ref: &ConnectionRef,
        mqtt_server: &MqttServer,
        engine: &EngineHandle,
    ) -> Result<std::convert::Infallible, End> {
        let conn_ack = codec::encode(&self.conn_ack());
        self.write(conn_ack).await?;
        let mut rate_limiter = RateLimiter::new();
        let mut last_received = Instant::now();
        loop {
            let is_over_rate = rate_limiter.ready_at() > Instant::now();
            let before = self.unread.len();
            // Commands come first, so that a board cannot delay its disconnection by sending
            // packets.
            if commands.is_empty()
                && !commands.is_closed()
                && !is_over_rate
                && let Some(packet) = codec::next(&mut self.unread)?
            {
                let bytes = before - self.unread.len();
                self.traffic.iter().for_each(|traffic| traffic.add(bytes));
                rate_limiter.count(bytes);
                Box::pin(self.handle(packet, connection_ref, mqtt_server, engine)).await?;
                last_received = Instant::now();
                continue;
            }
            if self.unread.is_empty() {
                self.unread = BytesMut::with_capacity(READ_BYTES);
            }
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(Command::Publish(payload)) => self.deliver(payload).await?,
                    Some(Command::Close(reason)) => return Err(Some(reason)),
                    None => return Err(Some(Reason::QuotaExceeded)),
                },
                () = sleep_until(rate_limiter.ready_at()), if is_over_rate => {}
                read = self.stream.read_buf(&mut self.unread), if !is_over_rate => match read {
                    Ok(1..) => last_received = Instant::now(),
                    Ok(0) | Err(_) => return Err(None),
                },
                () = sleep_until(last_received + self.timeout) => return Err(Some(Reason::KeepAliveTimeout)),
            }
        }
    }

    async fn handle(
        &mut self,
        packet: Packet,
        connection_ref: &ConnectionRef,
        mqtt_server: &MqttServer,
        engine: &EngineHandle,
    ) -> Result<(), End> {
        let answer = match packet {
            Packet::PingReq(_) => Packet::PingResp(PingResp),
            Packet::Publish(publish) if publish.topic != topic::up(&self.node) => {
                return Err(Some(Reason::NotAuthorized));
            }
            Packet::Publish(Publish { qos: QoS::ExactlyOnce, .. }) => {
                return Err(Some(Reason::QoSNotSupported));
            }
            Packet::Publish(Publish { retain: true, .. }) => {
                return Err(Some(Reason::RetainNotSupported));
            }
            Packet::Publish(publish) => {
                trace!(bytes = publish.payload.len(), "received a message");
                match drupe_wire::decode(&publish.payload) {
                    Ok(message) => {
                        mqtt_server.receive(&self.node, message, connection_ref, engine).await
                    }
                    Err(error) => debug!(%error, "ignored a message that cannot be decoded"),
                }
                if publish.qos == QoS::AtMostOnce {
                    return Ok(());
                }
                Packet::PubAck(PubAck::new(publish.pkid, None))
            }
            Packet::Subscribe(subscribe) => {
                let return_codes = subscribe
                    .filters
                    .into_iter()
                    .map(|filter| self.subscribe(filter.path))
                    .collect();
                Packet::SubAck(SubAck { pkid: subscribe.pkid, return_codes, properties: None })
            }
            Packet::Unsubscribe(unsubscribe) => {
                self.filters.retain(|filter| !unsubscribe.filters.contains(filter));
                let reasons = unsubscribe.filters.iter().map(|_| UnsubAckReason::Success).collect();
                Packet::UnsubAck(UnsubAck { pkid: unsubscribe.pkid, reasons, properties: None })
            }
            Packet::Disconnect(_) => return Err(None),
            _ => return Err(Some(Reason::ProtocolError)),
        };
        self.write(codec::encode(&answer)).await
    }

    fn subscribe(&mut self, filter: String) -> SubscribeReasonCode {
        if !filter.starts_with(&topic::prefix(&self.node)) {
            return SubscribeReasonCode::NotAuthorized;
        }
        if filter.len() > MAX_TOPIC_BYTES || !valid_filter(&filter) {
            return SubscribeReasonCode::TopicFilterInvalid;
        }
        self.filters.retain(|known| *known != filter);
        if self.filters.len() >= MAX_SUBSCRIPTIONS {
            return SubscribeReasonCode::QuotaExceeded;
        }
        self.filters.push(filter);
        SubscribeReasonCode::Success(QoS::AtMostOnce)
    }

    async fn deliver(&mut self, payload: Bytes) -> Result<(), End> {
        let topic = topic::down(&self.node);
        if !self.filters.iter().any(|filter| matches(&topic, filter)) {
            return Ok(());
        }
        trace!(bytes = payload.len(), "sending a message");
        let bytes =
            codec::encode(&Packet::Publish(Publish::new(topic, QoS::AtMostOnce, payload, None)));
        self.write(bytes).await
    }

    fn conn_ack(&self) -> Packet {
        let properties = ConnAckProperties {
            max_qos: Some(1),
            retain_available: Some(0),
            max_packet_size: Some(PACKET_BYTES),
            server_keep_alive: u16::try_from((self.timeout * 2 / 3).as_secs()).ok(),
            session_expiry_interval: None,
            receive_max: None,
            assigned_client_identifier: None,
            topic_alias_max: None,
            reason_string: None,
            user_properties: Vec::new(),
            wildcard_subscription_available: None,
            subscription_identifiers_available: None,
            shared_subscription_available: None,
            response_information: None,
            server_reference: None,
            authentication_method: None,
            authentication_data: None,
        };
        Packet::ConnAck(ConnAck {
            session_present: false,
            code: Code::Success,
            properties: Some(properties),
        })
    }

    async fn write(&mut self, bytes: BytesMut) -> Result<(), End> {
        self.traffic.iter().for_each(|traffic| traffic.add(bytes.len()));
        let write = async {
            self.stream.write_all(&bytes).await?;
            self.stream.flush().await
        };
        timeout(self.timeout, write).await.or(Err(None))?.or(Err(None))
    }

    async fn refuse(self, code: Code) {
        self.close(Packet::ConnAck(ConnAck { session_present: false, code, properties: None }))
            .await;
    }

    /// Sends a last packet and drains the socket. Closing with unread bytes would reset the
    /// connection, and the board could lose that packet.
    async fn close(mut self, last: Packet) {
        let shutdown = async {
            self.write(codec::encode(&last)).await.ok()?;
            self.stream.shutdown().await.ok()?;
            tokio::io::copy(
                &mut (&mut self.stream).take(2 * u64::from(PACKET_BYTES)),
                &mut tokio::io::sink(),
            )
            .await
            .ok()
        };
        _ = timeout(LINGER, shutdown).await;
    }
}
