//! The embedded MQTT server. Boards talk only to the master and never to each other, so the server
//! routes no topics. It only tracks which boards are connected.

pub mod bridge;
mod codec;
mod rate_limit;
mod session;
pub mod streams;
mod traffic;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use drupe_wire::message::{Down, Up};
use rumqttc::v5::mqttbytes::v5::DisconnectReasonCode as Reason;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use self::traffic::Traffic;
use crate::engine::EngineHandle;
use crate::pki::Pki;

/// The most messages that wait for one board. A board that falls further behind is disconnected.
/// The queue is large enough for everything that the board's streams can have in flight.
const SEND_QUEUE: usize = 128;

#[derive(Default)]
pub struct MqttServer {
    connections: Mutex<HashMap<String, Connection>>,
    traffic: Mutex<HashMap<String, Arc<Traffic>>>,
}

/// The server's handle on the task that serves one board.
struct Connection {
    commands: mpsc::Sender<Command>,
    streams: streams::Streams,
    /// Dropping this ends the session, even if it is stuck in a write and cannot read commands.
    _close_on_drop: oneshot::Sender<()>,
}

/// The session task's end of a [`Connection`].
struct Registration {
    commands: mpsc::Receiver<Command>,
    closed: oneshot::Receiver<()>,
    connection_ref: ConnectionRef,
    traffic: Arc<Traffic>,
}

/// Identifies a connection. It can be upgraded only while that is still the node's current
/// connection.
type ConnectionRef = mpsc::WeakSender<Command>;

/// An instruction to the task that serves a connection.
enum Command {
    Publish(Bytes),
    Close(Reason),
}

impl MqttServer {
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        pki: Arc<Pki>,
        engine: EngineHandle,
    ) {
        crate::listener::accept(listener, |tcp, pending| {
            let [_, tls] = pki.acceptors();
            session::run(tcp, pending, tls, self.clone(), engine.clone())
        })
        .await;
    }

    /// Queues a message for a board. If the board is not connected, the message is dropped, and the
    /// board gets the current state when it reconnects.
    pub fn send(&self, node: &str, message: &Down) {
        let command = Command::Publish(drupe_wire::encode(message));
        let mut connections = self.connections();
        if connections
            .get(node)
            .is_some_and(|connection| connection.commands.try_send(command).is_err())
        {
            debug!(%node, "disconnecting a board whose send queue is full or closed");
            connections.remove(node);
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
        if let Some(connection) = self.connections().remove(node) {
            connection.close(Reason::AdministrativeAction);
        }
    }

    fn register(&self, node: &str) -> Registration {
        let ((commands, receiver), (_close_on_drop, closed)) =
            (mpsc::channel(SEND_QUEUE), oneshot::channel());
        let traffic = self
            .traffic_by_node()
            .entry(node.into())
            .or_insert_with(|| Traffic::new().into())
            .clone();
        traffic.connect();
        let registration = Registration {
            commands: receiver,
            closed,
            traffic,
            connection_ref: commands.downgrade(),
        };
        let connection =
            Connection { commands, streams: streams::Streams::default(), _close_on_drop };
        if let Some(previous) = self.connections().insert(node.into(), connection) {
            previous.close(Reason::SessionTakenOver);
        }
        registration
    }

    /// Handles a message from a board. It waits for the engine, so each board has at most one
    /// message in the engine's queue.
    async fn receive(
        &self,
        node: &str,
        message: Up,
        connection_ref: &ConnectionRef,
        engine: &EngineHandle,
    ) {
        match message {
            Up::Chunk(chunk) => self.receive_chunk(node, chunk),
            Up::Traffic(bytes) => {
                _ = self.traffic_by_node().get(node).map(|it| it.add_tunnels(bytes))
            }
            Up::InputAck { stream } => self.receive_input_ack(node, stream),
            message => {
                if let Up::Hello(hello) = &message {
                    self.set_protocol_level(node, hello.level);
                }
                let (node, connection_ref) = (node.to_owned(), connection_ref.clone());
                // By the time the job runs, another connection may have taken over this node's
                // name.
                let job = engine.update(move |cluster, now| {
                    if connection_ref.upgrade().is_some() {
                        cluster.receive(&node, message, now);
                    }
                });
                job.await;
            }
        }
    }

    async fn end_session(
        self: &Arc<Self>,
        node: &str,
        connection_ref: ConnectionRef,
        engine: &EngineHandle,
    ) {
        let (mqtt_server, node) = (self.clone(), node.to_owned());
        let job = engine.update(move |cluster, now| {
            if mqtt_server.unregister(&node, &connection_ref) {
                cluster.disconnect(&node, now);
            }
        });
        job.await;
    }

    /// Removes the connection, unless a newer one has replaced it. Returns whether the node is now
    /// disconnected.
    fn unregister(&self, node: &str, connection_ref: &ConnectionRef) -> bool {
        let mut connections = self.connections();
        // The map holds the only strong sender, so the upgrade succeeds only while this connection
        // is in the map.
        if connection_ref.upgrade().is_some() {
            connections.remove(node);
        }
        !connections.contains_key(node)
    }

    fn traffic_by_node(&self) -> MutexGuard<'_, HashMap<String, Arc<Traffic>>> {
        self.traffic.lock().expect("the lock is not poisoned")
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<String, Connection>> {
        self.connections.lock().expect("the lock is not poisoned")
    }
}

impl Connection {
    /// If the queue is too full for the reason, dropping `self` still closes the connection.
    fn close(self, reason: Reason) {
        _ = self.commands.try_send(Command::Close(reason));
    }
}
