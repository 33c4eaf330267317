//! One MQTT connection, from its first packet to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drupe_wire::address::Endpoint;
use drupe_wire::message::{Down, Up};
use drupe_wire::{limits, topic};
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, DisconnectReasonCode, LastWill, Packet};
use rumqttc::v5::{AsyncClient, ConnectionError, Event, EventLoop, MqttOptions, StateError};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{info, warn};

use super::streams::Streams;
use super::{CONNECT_TIMEOUT, Link};
use crate::backoff::until;
use crate::clock;
use crate::tls;

/// Packets waiting to be written. A sender waits while it is full.
const OUTGOING: usize = 8;
/// Messages waiting to be handled. More are dropped, which the protocol makes up for.
const INCOMING: usize = 64;
/// Changes that come close together, as when a container starts, share one report.
const GATHER: Duration = Duration::from_millis(20);

pub enum Ended {
    Unreachable(String),
    /// Enrolling again may help, and dialling again will not.
    Refused(String),
    /// The same identity has connected from elsewhere.
    Displaced,
    /// The master wants another keep-alive, which takes a new connection.
    Adjusted,
    Lost {
        cause: String,
        since: Instant,
        /// The other end closed the connection, and gave no reason.
        was_closed: bool,
    },
}

/// Publishes on the board's topic.
#[derive(Clone)]
pub struct Publisher {
    client: AsyncClient,
    topic: String,
}

impl Publisher {
    /// A failure means that the connection has ended, which its own task reports.
    pub async fn send(&self, message: &Up) {
        let payload = drupe_wire::encode(message);
        _ = self.client.publish_bytes(&self.topic, QoS::AtMostOnce, false, payload).await;
    }
}

pub async fn run(link: &mut Link, broker: &Endpoint, tls: Arc<rustls::ClientConfig>) -> Ended {
    let name = link.membership.mailbox.as_ref().unwrap_or(&link.membership.name).clone();
    let will = drupe_wire::encode(&link.session.connect());
    let keep_alive = Duration::from_secs(link.keep_alive.into());
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    let mut options = MqttOptions::new(&name, &broker.host, broker.port);
    options
        .set_transport(Transport::Tls(TlsConfiguration::Rustls(tls)))
        .set_network_options(network)
        .set_keep_alive(keep_alive)
        .set_connection_timeout(CONNECT_TIMEOUT.as_secs())
        .set_max_packet_size(Some(limits::PACKET_BYTES))
        // The default sets 14 MiB aside for acknowledgements, which QoS 0 never has.
        .set_outgoing_inflight_upper_limit(1)
        .set_last_will(LastWill::new(topic::up(&name), will, QoS::AtMostOnce, false, None));

    let (client, mut events) = AsyncClient::new(options, OUTGOING);
    if let Err(error) = events.poll().await {
        return failure(&error);
    }
    info!("connected to {broker} as {}", link.membership.name);
    let since = Instant::now();
    _ = client.subscribe(topic::down(&name), QoS::AtMostOnce).await;

    // Publishing from the task that polls would deadlock once the queue is full.
    let (arrive, mut arrived) = mpsc::channel(INCOMING);
    let ended = tokio::select! {
        ended = pump(&mut events, &arrive, keep_alive * 2, since) => ended,
        ended = talk(link, Publisher { client, topic: topic::up(&name) }, &mut arrived) => ended,
    };
    link.outbox.set_linked(false);
    // What came just before the end still counts. A deleted node's last assignment comes so.
    events.state.events.drain(..).for_each(|event| pass_on(event, &arrive));
    while let Ok(message) = arrived.try_recv() {
        link.receive(message);
    }
    ended
}

fn failure(error: &ConnectionError) -> Ended {
    if matches!(error, ConnectionError::Tls(rumqttc::TlsError::Io(error)) if tls::is_other_server(error))
    {
        return Ended::Refused(
            "the fleet has changed between the master's MQTT port and a broker".into(),
        );
    }
    let cause = describe(error);
    let refused =
        matches!(error, ConnectionError::ConnectionRefused(ConnectReturnCode::NotAuthorized))
            || cause.contains("received fatal alert");
    if refused {
        Ended::Refused(format!("the master did not accept this board's certificate: {cause}"))
    } else {
        Ended::Unreachable(cause)
    }
}

fn describe(error: &ConnectionError) -> String {
    match error {
        ConnectionError::Io(error) => error.to_string(),
        ConnectionError::Tls(rumqttc::TlsError::Io(error)) if tls::is_stranger(error) => {
            "the master there is another fleet's; to join that one, run `drupelet leave` first"
                .into()
        }
        ConnectionError::Timeout(_) => "no answer".into(),
        ConnectionError::MqttState(StateError::AwaitPingResp) => "no answer to a keep-alive".into(),
        ConnectionError::MqttState(StateError::ServerDisconnect { reason_code, .. }) => {
            format!("it ended the connection: {reason_code:?}")
        }
        ConnectionError::MqttState(error) => error.to_string(),
        other => other.to_string(),
    }
}

/// Drives the socket until it fails.
async fn pump(
    events: &mut EventLoop,
    arrive: &mpsc::Sender<Down>,
    patience: Duration,
    since: Instant,
) -> Ended {
    let lost = |cause, was_closed| Ended::Lost { cause, since, was_closed };
    loop {
        // Keep-alives stop while a write is stuck, so they cannot notice that by themselves.
        match timeout(patience, events.poll()).await {
            Ok(Ok(event)) => pass_on(event, arrive),
            Ok(Err(ConnectionError::MqttState(StateError::ServerDisconnect {
                reason_code: DisconnectReasonCode::SessionTakenOver,
                ..
            }))) => return Ended::Displaced,
            Ok(Err(error)) => {
                let was_closed =
                    matches!(error, ConnectionError::MqttState(StateError::ConnectionAborted));
                return lost(describe(&error), was_closed);
            }
            Err(_) => return lost("the link has stalled".into(), false),
        }
    }
}

fn pass_on(event: Event, arrive: &mpsc::Sender<Down>) {
    // A newer master may send kinds of message that this agent does not know.
    if let Event::Incoming(Packet::Publish(publish)) = event
        && let Ok(message) = drupe_wire::tree::decode(&publish.payload)
    {
        _ = arrive.try_send(message);
    }
}

async fn talk(link: &mut Link, publisher: Publisher, arrived: &mut mpsc::Receiver<Down>) -> Ended {
    let mut streams = Streams::new(link.engine.clone(), link.outbox.clone(), publisher.clone());
    let mut news = link.outbox.news();
    let mut report = link.outbox.report();
    let mut gathered = None;
    loop {
        if let Some(message) = link.session.poll(&report, Instant::now()) {
            publisher.send(&message).await;
        }
        while let Some(event) =
            link.session.is_welcomed().then(|| link.outbox.pop_event()).flatten()
        {
            publisher.send(&Up::Event(event)).await;
        }
        link.outbox.set_linked(link.session.is_welcomed());
        let deadline = link.session.deadline();
        tokio::select! {
            Some(message) = arrived.recv() => {
                match &message {
                    Down::Welcome(welcome) => {
                        clock::catch_up(welcome.time);
                        let asked = Some(welcome.keep_alive).filter(|seconds| limits::KEEP_ALIVE_SECONDS.contains(seconds));
                        let wanted = asked.unwrap_or(link.own_keep_alive);
                        if std::mem::replace(&mut link.keep_alive, wanted) != wanted {
                            info!("the keep-alive is now {wanted} s");
                            return Ended::Adjusted;
                        }
                    }
                    Down::Refused {} if link.session.is_welcomed() => {
                        return Ended::Lost { cause: "it ended the session".into(), since: Instant::now(), was_closed: false };
                    }
                    Down::Refused {} => return Ended::Refused("the master does not know this board".into()),
                    Down::Renew {} => link.renew().await.unwrap_or_else(|error| warn!("cannot renew the certificate: {error}")),
                    other => streams.receive(other).await,
                }
                if let Some(reply) = link.receive(message) {
                    publisher.send(&reply).await;
                }
            }
            () = news.arrived(), if gathered.is_none() => gathered = Some(Instant::now() + GATHER),
            () = until(gathered) => (report, gathered) = (link.outbox.report(), None),
            () = until(deadline) => {}
        }
    }
}
