//! One MQTT connection, from its first packet to its end.

use super::board::Board;
use std::sync::Arc;
use std::time::{Duration, Instant};

use drupe_wire::address::Endpoint;
use drupe_wire::message::{Down, Up};
use drupe_wire::{limits, topic};
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    ConnectReturnCode, DisconnectReasonCode, Filter, LastWill, Packet, Subscribe,
};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use super::context::Link;
use super::mqtt;
use super::mqtt::Error;
use super::publisher::{Publisher, log_message};
use super::streams::Streams;
use crate::backoff::until;
use crate::host::clock;
use crate::net::tls;
use crate::net::tls::CONNECT_TIMEOUT;

/// How many packets can wait to be written. A sender waits while the queue is full.
const OUTGOING_QUEUE: usize = 8;
/// How many messages can wait to be handled. Any more are dropped, and the protocol sends them
/// again.
const INCOMING_QUEUE: usize = 64;
/// Changes within this time of each other share one report.
const BATCH_DELAY: Duration = Duration::from_millis(20);

pub enum Ended {
    Unreachable(String),
    /// The board was rejected. Enrolling again may help, but reconnecting will not.
    Refused(String),
    /// Another client has connected with this board's identity.
    Displaced,
    /// The keep-alive or the board's network has changed, which needs a new connection.
    ToReconnect,
    Lost {
        cause: String,
        since: Instant,
        /// The other end closed the connection without giving a reason.
        was_closed: bool,
    },
}

pub async fn run(link: &mut Link, broker: &Endpoint, tls: Arc<rustls::ClientConfig>) -> Ended {
    let name = link.membership.mailbox.as_ref().unwrap_or(&link.membership.name).clone();
    let will = drupe_wire::encode(&link.session.connect());
    let will = LastWill::new(topic::up(&name), will, QoS::AtMostOnce, false, None);
    debug!(keep_alive = link.keep_alive, "connecting");
    let connecting = mqtt::connect(broker, tls, &name, link.keep_alive, will);
    let (reader, writer) = match timeout(CONNECT_TIMEOUT, connecting).await {
        Ok(Ok(halves)) => halves,
        Ok(Err(Error::Silent)) | Err(_) => return Ended::Unreachable("no answer".into()),
        Ok(Err(error)) => return failure(&error),
    };
    info!("connected to {broker} as {}", link.membership.name);
    let since = Instant::now();
    let (outgoing, queued) = mpsc::channel(OUTGOING_QUEUE);
    let subscribe = Subscribe::new(Filter::new(topic::down(&name), QoS::AtMostOnce), None);
    _ = outgoing.send(Packet::Subscribe(Subscribe { pkid: 1, ..subscribe })).await;

    let (arrive, mut arrived) = mpsc::channel(INCOMING_QUEUE);
    let ended = tokio::select! {
        // Poll the reader first, because a server sends its reason for closing before a write
        // fails.
        biased;
        error = read_messages(reader, &arrive) => loss(&error, since),
        error = writer.run(queued) => loss(&error, since),
        ended = handle_messages(link, Publisher { outgoing, topic: topic::up(&name) }, &mut arrived) => ended,
    };
    link.set_connected(false);
    // Handle the messages that arrived just before the end. A deleted node gets its last assignment
    // this way.
    while let Ok(message) = arrived.try_recv() {
        link.receive(message);
    }
    ended
}

/// Classifies the error of a connection that could not be established.
fn failure(error: &Error) -> Ended {
    let cause = error.to_string();
    match error {
        Error::Io(error) if tls::is_wrong_server_kind(error) => Ended::Refused(
            "the fleet has changed between the master's MQTT port and a broker".into(),
        ),
        Error::Io(error) if tls::is_other_fleet(error) => Ended::Unreachable(
            "the master there is another fleet's; to join that one, run `drupelet leave` first"
                .into(),
        ),
        _ if matches!(error, Error::Refused(ConnectReturnCode::NotAuthorized))
            || cause.contains("received fatal alert") =>
        {
            Ended::Refused(format!("the master did not accept this board's certificate: {cause}"))
        }
        _ => Ended::Unreachable(cause),
    }
}

fn loss(error: &Error, since: Instant) -> Ended {
    match error {
        Error::Disconnected(DisconnectReasonCode::SessionTakenOver) => Ended::Displaced,
        _ => Ended::Lost {
            cause: error.to_string(),
            since,
            was_closed: matches!(error, Error::Closed),
        },
    }
}

/// Reads and queues messages until the connection fails.
///
/// It never waits for the handler. The handler may be waiting for a write, and that write may be
/// waiting for the board to read, which would deadlock.
async fn read_messages(mut reader: mqtt::Reader, arrive: &mpsc::Sender<Down>) -> Error {
    loop {
        let payload = match reader.next().await {
            Ok(payload) => payload,
            Err(error) => return error,
        };
        match drupe_wire::tree::decode::<Down>(&payload) {
            Ok(message) => {
                log_message("received", message.name(), payload.len());
                if arrive.try_send(message).is_err() {
                    debug!("dropped the message, because the queue is full");
                }
            }
            // A newer master may send kinds of message that this agent does not know.
            Err(_) => {
                debug!(bytes = payload.len(), "ignored a message that this agent cannot read")
            }
        }
        // Let the handler run, or a burst of messages could overflow its queue.
        if arrive.capacity() < INCOMING_QUEUE / 2 {
            tokio::task::yield_now().await;
        }
    }
}

async fn handle_messages(
    link: &mut Link,
    publisher: Publisher,
    arrived: &mut mpsc::Receiver<Down>,
) -> Ended {
    let mut streams = Streams::new(
        Board {
            runtime: link.runtime.clone(),
            network: link.network.clone(),
            outbox: link.outbox.clone(),
            state: link.state.clone(),
            transfer_lock: link.transfer_lock.clone(),
        },
        publisher.clone(),
    );
    let mut outbox_watch = link.outbox.watch();
    let mut report = link.outbox.report();
    let mut report_due = None;
    loop {
        if link.outbox.take_reconnect_request() {
            return Ended::ToReconnect;
        }
        if let Some(message) = link.session.poll(&report, Instant::now()) {
            publisher.send(&message).await;
        }
        while let Some(event) =
            link.session.is_welcomed().then(|| link.outbox.pop_event()).flatten()
        {
            publisher.send(&Up::Event(event)).await;
        }
        link.set_connected(link.session.is_welcomed());
        let (deadline, end_of_flapping) =
            (link.session.deadline(), link.flapping.end(Instant::now()));
        tokio::select! {
            Some(message) = arrived.recv() => {
                match &message {
                    Down::Welcome(welcome) => {
                        clock::catch_up(welcome.time);
                        link.flapping.welcomed(welcome.report.is_some());
                        link.report_flapping();
                        let asked = Some(welcome.keep_alive).filter(|seconds| limits::KEEP_ALIVE_SECONDS.contains(seconds));
                        let wanted = asked.unwrap_or(link.own_keep_alive);
                        if std::mem::replace(&mut link.keep_alive, wanted) != wanted {
                            info!("the keep-alive is now {wanted} s");
                            return Ended::ToReconnect;
                        }
                    }
                    Down::Refused {} if link.session.is_welcomed() => {
                        return Ended::Lost { cause: "it ended the session".into(), since: Instant::now(), was_closed: false };
                    }
                    Down::Refused {} => return Ended::Refused("the master does not know this board".into()),
                    Down::Renew {} => link.renew().await.unwrap_or_else(|error| warn!(%error, "cannot renew the certificate")),
                    Down::Peer(peer) => link.network.introduce(peer.clone()),
                    other => streams.receive(other).await,
                }
                if let Some(reply) = link.receive(message) {
                    publisher.send(&reply).await;
                }
            }
            Some(message) = link.network.next_message() => publisher.send(&message).await,
            () = outbox_watch.changed(), if report_due.is_none() => report_due = Some(Instant::now() + BATCH_DELAY),
            () = until(report_due) => (report, report_due) = (link.outbox.report(), None),
            () = until(deadline) => {}
            () = until(end_of_flapping) => link.report_flapping(),
        }
    }
}
