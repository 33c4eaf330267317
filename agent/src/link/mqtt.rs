//! An MQTT 5 client for QoS 0, built on rumqttc's codec.
//!
//! rumqttc's own client creates its socket itself, so it cannot limit the size of TCP segments.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use drupe_wire::address::Endpoint;
use drupe_wire::limits::PACKET_BYTES;
use rumqttc::v5::mqttbytes;
use rumqttc::v5::mqttbytes::v5::{
    Connect, ConnectProperties, ConnectReturnCode, DisconnectReasonCode, LastWill, Packet, PingReq,
};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::net::tls::CONNECT_TIMEOUT;

/// The size of the read buffer that an idle connection keeps.
const READ_BYTES: usize = 1024;
const DISCONNECT: u8 = 0xe0;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it refused the connection: {0:?}")]
    Refused(ConnectReturnCode),
    #[error("it ended the connection: {0:?}")]
    Disconnected(DisconnectReasonCode),
    #[error("it closed the connection")]
    Closed,
    #[error("no answer to a keep-alive")]
    Silent,
    #[error("it does not speak MQTT 5")]
    NotMqtt,
    #[error("a bad packet: {0}")]
    Packet(#[from] mqttbytes::Error),
}

pub struct Reader {
    stream: ReadHalf<TlsStream<TcpStream>>,
    unread: BytesMut,
    /// How long the server may be silent before the connection counts as dead.
    time_limit: Duration,
}

pub struct Writer {
    stream: WriteHalf<TlsStream<TcpStream>>,
    keep_alive: Duration,
}

/// Connects, and returns once the server has accepted the client.
pub async fn connect(
    broker: &Endpoint,
    tls: Arc<ClientConfig>,
    client_id: &str,
    keep_alive: u16,
    will: LastWill,
) -> Result<(Reader, Writer), Error> {
    let name = ServerName::try_from(broker.host.clone()).map_err(io::Error::other)?;
    let stream =
        TlsConnector::from(tls).connect(name, drupe_wire::tcp::dial(broker).await?).await?;
    let (input, output) = tokio::io::split(stream);
    let mut reader = Reader { stream: input, unread: BytesMut::new(), time_limit: CONNECT_TIMEOUT };
    let mut writer = Writer { stream: output, keep_alive: Duration::from_secs(keep_alive.into()) };

    let properties =
        Some(ConnectProperties { max_packet_size: Some(PACKET_BYTES), ..Default::default() });
    let connect =
        Connect { keep_alive, client_id: client_id.into(), clean_start: true, properties };
    writer.write(&Packet::Connect(connect, Some(will), None)).await?;
    let Packet::ConnAck(answer) = reader.packet().await? else { return Err(Error::NotMqtt) };
    if answer.code != ConnectReturnCode::Success {
        return Err(Error::Refused(answer.code));
    }
    if let Some(seconds @ 1..) = answer.properties.and_then(|it| it.server_keep_alive) {
        writer.keep_alive = Duration::from_secs(seconds.into());
    }
    reader.time_limit = writer.keep_alive * 2;
    Ok((reader, writer))
}

impl Reader {
    /// Returns the payload of the next message.
    pub async fn next(&mut self) -> Result<Bytes, Error> {
        loop {
            match self.packet().await? {
                Packet::Publish(publish) => return Ok(publish.payload),
                Packet::Disconnect(last) => return Err(Error::Disconnected(last.reason_code)),
                _ => {}
            }
        }
    }

    async fn packet(&mut self) -> Result<Packet, Error> {
        loop {
            // rumqttc cannot parse the two short forms of DISCONNECT, so expand them.
            match self.unread[..] {
                [DISCONNECT, 0, ..] => self.unread = [DISCONNECT, 2, 0, 0][..].into(),
                [DISCONNECT, 1, reason, ..] => self.unread = [DISCONNECT, 2, reason, 0][..].into(),
                [] => self.unread = BytesMut::with_capacity(READ_BYTES),
                _ => {}
            }
            match Packet::read(&mut self.unread, Some(PACKET_BYTES)) {
                Err(mqttbytes::Error::InsufficientBytes(_)) => {}
                packet => return Ok(packet?),
            }
            // Any byte resets the timeout. On a slow link, the answer to a keep-alive may be queued
            // behind a large packet.
            let read = timeout(self.time_limit, self.stream.read_buf(&mut self.unread)).await;
            if read.or(Err(Error::Silent))?? == 0 {
                return Err(Error::Closed);
            }
        }
    }
}

impl Writer {
    /// Sends the packets and the keep-alives, until a write fails.
    pub async fn run(mut self, mut packets: mpsc::Receiver<Packet>) -> Error {
        let mut pings = interval(self.keep_alive);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.reset();
        loop {
            let packet = tokio::select! {
                Some(packet) = packets.recv() => packet,
                _ = pings.tick() => {
                    tracing::trace!("sending a keep-alive");
                    Packet::PingReq(PingReq)
                }
            };
            if let Err(error) = self.write(&packet).await {
                return error;
            }
        }
    }

    async fn write(&mut self, packet: &Packet) -> Result<(), Error> {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, Some(PACKET_BYTES))?;
        self.stream.write_all(&bytes).await?;
        Ok(self.stream.flush().await?)
    }
}
