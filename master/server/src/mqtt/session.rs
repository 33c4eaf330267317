//! Serves one board's MQTT connection: authentication, topic permissions and rate limiting.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use drupe_core::enrol;
use drupe_wire::limits::{KEEP_ALIVE_SECONDS, PACKET_BYTES};
use drupe_wire::message::Up;
use drupe_wire::{names, topic};
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, ConnAckProperties, ConnectReturnCode as Code, Disconnect,
    DisconnectReasonCode as Reason, Packet, PingResp, PubAck, Publish, SubAck, SubscribeReasonCode,
    UnsubAck, UnsubAckReason,
};
use rumqttc::v5::mqttbytes::{QoS, matches, valid_filter};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use smol_str::SmolStr;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, debug, debug_span, trace};

use super::outbox::Outbox;
use super::rate_limit::RateLimiter;
use super::traffic::Traffic;
use super::{MqttServer, codec, tls};
use crate::engine::EngineHandle;
use crate::listener::PendingHandshake;

/// How long a refused or closed connection stays open, so that the board can read the reason.
const LINGER: Duration = Duration::from_secs(2);
const MAX_SUBSCRIPTIONS: usize = 8;
const MAX_TOPIC_BYTES: usize = 128;

struct Session {
    stream: tls::Stream,
    /// It is kept only until it has been checked.
    certificate: Option<CertificateDer<'static>>,
    node: SmolStr,
    /// How long the board may stay silent, or block a write.
    timeout: Duration,
    filters: Vec<Box<str>>,
    outbox: Arc<Outbox>,
    traffic: Option<Arc<Traffic>>,
}

/// The reason to send to the board when a session ends, or `None` if the connection is already
/// lost.
type End = Option<Reason>;

pub fn run(
    tcp: TcpStream,
    pending: PendingHandshake,
    tls: Arc<ServerConfig>,
    mqtt_server: Arc<MqttServer>,
    engine: EngineHandle,
) -> impl Future<Output = ()> {
    // Short-lived futures are boxed here and below, so that they do not enlarge the task of every
    // idle connection.
    let pending = Box::pin(pending.run(handshake(tcp, tls)));
    async move {
        if let Some(session) = pending.await {
            let span = debug_span!("mqtt_connection", node = %session.node, peer = session.stream.peer().map(display));
            serve_board(session, &mqtt_server, &engine).instrument(span).await;
        }
    }
}

async fn serve_board(
    mut session: Box<Session>,
    mqtt_server: &Arc<MqttServer>,
    engine: &EngineHandle,
) {
    // Check and register in one job. Otherwise a node that is deleted between the two would stay
    // connected.
    let (node, server, outbox) =
        (session.node.clone(), mqtt_server.clone(), session.outbox.clone());
    let certificate = session.certificate.take();
    let admitted = engine.post_and_wait(move |cluster| {
        let is_member = certificate
            .is_some_and(|certificate| enrol::is_current(&cluster.store, &node, &certificate));
        is_member.then(|| server.register(&node, outbox, None))
    });
    session.traffic = Box::pin(admitted).await.flatten();
    if session.traffic.is_none() {
        debug!("refused the connection, because its certificate is not the node's");
        return Box::pin(session.refuse(Code::NotAuthorized)).await;
    }

    debug!("the board connected");
    let Err(end) = session.exchange_packets(mqtt_server, engine).await;
    debug!(reason = end.map(debug), "the board disconnected");
    let (node, server, outbox) =
        (session.node.clone(), mqtt_server.clone(), session.outbox.clone());
    let disconnecting = engine.post(0, move |cluster, now| {
        if server.unregister(&node, &outbox) {
            cluster.disconnect(&node, now);
        }
    });
    Box::pin(disconnecting).await;
    if let Some(reason) = end {
        Box::pin(session.close(Packet::Disconnect(Disconnect::new(reason)))).await;
    }
}

/// Does the TLS handshake and reads CONNECT, whose client id names the node. The caller must still
/// check that the certificate belongs to that node.
async fn handshake(tcp: TcpStream, tls: Arc<ServerConfig>) -> Option<Box<Session>> {
    let accepted = tls::Stream::accept(tcp, tls).await;
    let (stream, certificate) =
        accepted.inspect_err(|error| debug!(%error, "a board's TLS handshake failed")).ok()?;
    let (certificate, (node, filters, outbox)) = (Some(certificate), Default::default());
    let mut session = Box::new(Session {
        stream,
        certificate,
        node,
        timeout: LINGER,
        filters,
        outbox,
        traffic: None,
    });
    let first = loop {
        if let Some(first) = codec::next(&mut session.stream.unread).transpose() {
            break first;
        }
        session.stream.read().await.ok()?;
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
            session.node = connect.client_id.into();
            return Some(session);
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
        mqtt_server: &MqttServer,
        engine: &EngineHandle,
    ) -> Result<std::convert::Infallible, End> {
        self.write(&self.conn_ack())?;
        let mut rate_limiter = RateLimiter::new();
        let mut last_received = Instant::now();
        loop {
            // The outbox comes first, so that a board cannot delay its disconnection by sending
            // packets.
            let (payloads, end) = self.outbox.take();
            self.deliver(payloads)?;
            if end.is_some() {
                return Err(end);
            } else if self.stream.needs_flush() {
                Box::pin(self.flush()).await?;
                continue;
            }
            let is_over_rate = rate_limiter.ready_at() > Instant::now();
            let before = self.stream.unread.len();
            if !is_over_rate
                && let Some(packet) = codec::next(&mut self.stream.unread)?.map(Box::new)
            {
                let bytes = before - self.stream.unread.len();
                self.traffic.iter().for_each(|traffic| traffic.add(bytes));
                rate_limiter.count(bytes);
                Box::pin(self.handle(*packet, mqtt_server, engine)).await?;
                last_received = Instant::now();
                continue;
            }
            let wake =
                if is_over_rate { rate_limiter.ready_at() } else { last_received + self.timeout };
            tokio::select! {
                biased;
                () = self.outbox.changed() => {}
                read = self.stream.read(), if !is_over_rate => last_received = read.map(|()| Instant::now()).or(Err(None))?,
                () = sleep_until(wake) => if !is_over_rate {
                    return Err(Some(Reason::KeepAliveTimeout));
                },
            }
        }
    }

    async fn receive(&self, payload: &[u8], mqtt_server: &MqttServer, engine: &EngineHandle) {
        trace!(bytes = payload.len(), "received a message");
        let message = drupe_wire::decode(payload)
            .inspect_err(|error| debug!(%error, "ignored a message that cannot be decoded"));
        let Some(message) = message.ok().and_then(|it| mqtt_server.intercept(&self.node, it))
        else {
            return;
        };
        if let Up::Hello(hello) = &message {
            mqtt_server.set_protocol_level(&self.node, hello.level);
        }
        let (node, outbox) = (self.node.clone(), self.outbox.clone());
        let job = engine.post(payload.len(), move |cluster, now| {
            // By the time the job runs, another connection may have taken over this node's name.
            if !outbox.is_closed() {
                cluster.receive(&node, message, now);
            }
        });
        job.await;
    }

    async fn handle(
        &mut self,
        packet: Packet,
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
                self.receive(&publish.payload, mqtt_server, engine).await;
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
                self.filters.retain(|filter| unsubscribe.filters.iter().all(|it| **it != **filter));
                let reasons = unsubscribe.filters.iter().map(|_| UnsubAckReason::Success).collect();
                Packet::UnsubAck(UnsubAck { pkid: unsubscribe.pkid, reasons, properties: None })
            }
            Packet::Disconnect(_) => return Err(None),
            _ => return Err(Some(Reason::ProtocolError)),
        };
        self.write(&answer)
    }

    fn subscribe(&mut self, filter: String) -> SubscribeReasonCode {
        if !filter.starts_with(&topic::prefix(&self.node)) {
            return SubscribeReasonCode::NotAuthorized;
        }
        if filter.len() > MAX_TOPIC_BYTES || !valid_filter(&filter) {
            return SubscribeReasonCode::TopicFilterInvalid;
        }
        self.filters.retain(|known| **known != *filter);
        if self.filters.len() >= MAX_SUBSCRIPTIONS {
            return SubscribeReasonCode::QuotaExceeded;
        }
        self.filters.reserve_exact(1);
        self.filters.push(filter.into());
        SubscribeReasonCode::Success(QoS::AtMostOnce)
    }

    fn deliver(&mut self, payloads: Vec<Bytes>) -> Result<(), End> {
        let Some(topic) = payloads.first().map(|_| topic::down(&self.node)) else { return Ok(()) };
        let (is_subscribed, mut bytes) =
            (self.filters.iter().any(|it| matches(&topic, it)), BytesMut::new());
        for payload in payloads.into_iter().filter(|_| is_subscribed) {
            trace!(bytes = payload.len(), "sending a message");
            bytes.extend_from_slice(&codec::encode(&Packet::Publish(Publish::new(
                &topic,
                QoS::AtMostOnce,
                payload,
                None,
            ))));
        }
        self.stream.write(&bytes).or(Err(None))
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

    fn write(&mut self, packet: &Packet) -> Result<(), End> {
        let bytes = codec::encode(packet);
        self.traffic.iter().for_each(|traffic| traffic.add(bytes.len()));
        self.stream.write(&bytes).or(Err(None))
    }

    /// A closed outbox ends the session even if the board does not read.
    async fn flush(&mut self) -> Result<(), End> {
        let closed = async {
            while !self.outbox.is_closed() {
                self.outbox.changed().await;
            }
            sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            flushed = self.stream.flush() => flushed.or(Err(None)),
            () = closed => Err(None),
            () = sleep(self.timeout) => Err(None),
        }
    }

    async fn refuse(self: Box<Self>, code: Code) {
        self.close(Packet::ConnAck(ConnAck { session_present: false, code, properties: None }))
            .await;
    }

    /// Sends a last packet, and ends the connection.
    async fn close(mut self: Box<Self>, last: Packet) {
        if self.write(&last).is_ok() {
            _ = timeout(LINGER, self.stream.close(2 * u64::from(PACKET_BYTES))).await;
        }
    }
}
