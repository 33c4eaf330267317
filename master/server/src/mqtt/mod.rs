//! The embedded MQTT server. Boards talk only to the master and never to each other, so the server
//! routes no topics. It only tracks which boards are connected.

pub mod bridge;
mod codec;
mod outbox;
mod rate_limit;
mod records;
mod session;
pub mod streams;
mod tls;
mod traffic;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

use drupe_wire::message::{Down, Up};
use rumqttc::v5::mqttbytes::v5::DisconnectReasonCode as Reason;
use smol_str::SmolStr;
use tracing::debug;

use self::outbox::Outbox;
use self::traffic::Traffic;
use crate::engine::EngineHandle;
use crate::listener::{self, Port};
use crate::pki::Pki;

/// The most messages that wait for one board. A board that falls further behind is disconnected.
/// The queue is large enough for everything that the board's streams can have in flight.
const SEND_QUEUE: usize = 128;

#[derive(Default)]
pub struct MqttServer {
    connections: Mutex<HashMap<SmolStr, Connection>>,
    traffic: Mutex<HashMap<SmolStr, Arc<Traffic>>>,
}

/// A connected board.
struct Connection {
    /// The board's own, or that of its broker.
    outbox: Arc<Outbox>,
    /// It is set if the board is behind a broker.
    mailbox: Option<bridge::Mailbox>,
    streams: streams::Streams,
    traffic: Arc<Traffic>,
}

impl MqttServer {
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        pki: Arc<Pki>,
        engine: EngineHandle,
    ) {
        listener::accept(listener, Port::Mqtt, |tcp, pending| {
            let [_, tls] = pki.acceptors();
            session::run(tcp, pending, tls.config().clone(), self.clone(), engine.clone())
        })
        .await;
    }

    /// Queues a message for a board. If the board is not connected, the message is dropped, and the
    /// board gets the current state when it reconnects.
    pub fn send(&self, node: &str, message: &Down) {
        let mut connections = self.connections();
        let Some(Connection { outbox, mailbox, traffic, .. }) = connections.get(node) else {
            return;
        };
        let payload = drupe_wire::encode(message);
        traffic.add(payload.len());
        match mailbox {
            Some(mailbox) => bridge::publish(outbox, &mailbox.name, payload),
            None if outbox.len() < SEND_QUEUE => outbox.push(payload),
            None => {
                debug!(%node, "disconnecting a board whose send queue is full");
                outbox.close(Reason::QuotaExceeded);
                connections.remove(node);
            }
        }
    }

    pub fn traffic(&self, node: &str) -> Option<String> {
        self.traffic_by_node().get(node).map(|traffic| traffic.summary())
    }

    pub fn add_download(&self, node: &str, bytes: usize) {
        self.traffic_by_node().get(node).inspect(|traffic| traffic.add_download(bytes));
    }

    pub fn disconnect(&self, node: &str) {
        self.traffic_by_node().remove(node);
        match self.connections().remove(node) {
            Some(Connection { outbox, mailbox: Some(mailbox), .. }) => {
                bridge::publish(&outbox, &mailbox.name, drupe_wire::encode(&Down::Refused {}));
            }
            Some(connection) => connection.outbox.close(Reason::AdministrativeAction),
            None => {}
        }
    }

    /// Makes this the node's connection, in place of any other.
    fn register(
        &self,
        node: &str,
        outbox: Arc<Outbox>,
        mailbox: Option<bridge::Mailbox>,
    ) -> Arc<Traffic> {
        let traffic = self
            .traffic_by_node()
            .entry(node.into())
            .or_insert_with(|| Traffic::new().into())
            .clone();
        traffic.connect();
        let (streams, new) = (streams::Streams::default(), outbox.clone());
        let connection = Connection { outbox, mailbox, streams, traffic: traffic.clone() };
        match self.connections().insert(node.into(), connection) {
            Some(Connection { outbox, mailbox: None, .. }) => {
                outbox.close(Reason::SessionTakenOver)
            }
            // The hello may be a late one from a broker that the board has left.
            Some(Connection { outbox, mailbox: Some(mailbox), .. })
                if !Arc::ptr_eq(&outbox, &new) =>
            {
                bridge::publish(&outbox, &mailbox.name, drupe_wire::encode(&Down::Reset {}));
            }
            _ => {}
        }
        traffic
    }

    /// Handles the messages that the engine need not see, and returns any other.
    fn intercept(&self, node: &str, message: Up) -> Option<Up> {
        match message {
            Up::Chunk(chunk) => self.receive_chunk(node, chunk),
            Up::Traffic(bytes) => {
                _ = self.traffic_by_node().get(node).map(|it| it.add_tunnels(bytes))
            }
            Up::InputAck { stream } => self.receive_input_ack(node, stream),
            message => return Some(message),
        }
        None
    }

    /// Removes the node's connection, unless that has another outbox by now. Returns whether the
    /// node is now disconnected.
    fn unregister(&self, node: &str, outbox: &Arc<Outbox>) -> bool {
        let mut connections = self.connections();
        if connections.get(node).is_some_and(|it| Arc::ptr_eq(&it.outbox, outbox)) {
            connections.remove(node);
        }
        !connections.contains_key(node)
    }

    fn traffic_by_node(&self) -> MutexGuard<'_, HashMap<SmolStr, Arc<Traffic>>> {
        self.traffic.lock().expect("the lock is not poisoned")
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<SmolStr, Connection>> {
        self.connections.lock().expect("the lock is not poisoned")
    }
}
