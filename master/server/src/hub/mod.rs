//! The embedded MQTT server. Boards talk to the master through it, and never to each other, so it
//! needs no routing: only who is connected.

pub(crate) mod bridge;
pub mod codec;
mod session;
pub(crate) mod streams;
mod traffic;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use drupe_wire::message::{Down, Up};
use rumqttc::v5::mqttbytes::v5::DisconnectReasonCode as Reason;
use tokio::sync::{mpsc, oneshot};

use self::traffic::Traffic;
use crate::engine::Engine;
use crate::pki::Pki;

/// Messages waiting for one board. A board that falls further behind is disconnected.
/// It has room for all that the board's streams can have under way.
const QUEUE: usize = 128;

#[derive(Default)]
pub(crate) struct Hub {
    connections: Mutex<HashMap<String, Connection>>,
    traffic: Mutex<HashMap<String, Arc<Traffic>>>,
}

struct Connection {
    orders: mpsc::Sender<Order>,
    streams: streams::Open,
    /// Dropping it ends the session, even one that is stuck in a write and takes no orders.
    _lease: oneshot::Sender<()>,
}

/// A session's side of its [`Connection`].
struct Registration {
    orders: mpsc::Receiver<Order>,
    lease: oneshot::Receiver<()>,
    ticket: Ticket,
    traffic: Arc<Traffic>,
}

/// Good for as long as its connection is the node's.
type Ticket = mpsc::WeakSender<Order>;

enum Order {
    Publish(Bytes),
    Close(Reason),
}

impl Hub {
    pub async fn serve(self: Arc<Self>, listener: TcpListener, pki: Arc<Pki>, engine: Engine) {
        crate::listen::accept(listener, |tcp, lobby| {
            let [_, tls] = pki.acceptors();
            session::run(tcp, lobby, tls, self.clone(), engine.clone())
        })
        .await;
    }

    /// A message for a board that is not connected is dropped. It gets the current state when it is.
    pub fn send(&self, node: &str, message: &Down) {
        let order = Order::Publish(drupe_wire::encode(message));
        let mut connections = self.connections();
        if connections
            .get(node)
            .is_some_and(|connection| connection.orders.try_send(order).is_err())
        {
            connections.remove(node);
        }
    }

    pub fn traffic(&self, node: &str) -> Option<String> {
        self.meters().get(node).map(|traffic| traffic.summary())
    }

    pub fn expel(&self, node: &str) {
        self.meters().remove(node);
        if let Some(connection) = self.connections().remove(node) {
            connection.close(Reason::AdministrativeAction);
        }
    }

    fn register(&self, node: &str) -> Registration {
        let ((orders, taken), (_lease, lease)) = (mpsc::channel(QUEUE), oneshot::channel());
        let traffic =
            self.meters().entry(node.into()).or_insert_with(|| Traffic::new().into()).clone();
        traffic.connect();
        let registration =
            Registration { orders: taken, lease, traffic, ticket: orders.downgrade() };
        let connection = Connection { orders, streams: streams::Open::default(), _lease };
        if let Some(previous) = self.connections().insert(node.into(), connection) {
            previous.close(Reason::SessionTakenOver);
        }
        registration
    }

    /// Takes a board's message. It waits for the engine, so each board has at most one message in the engine's queue.
    async fn take(&self, node: &str, message: Up, ticket: &Ticket, engine: &Engine) {
        match message {
            Up::Chunk(chunk) => self.take_chunk(node, chunk),
            Up::InputAck { stream } => self.take_receipt(node, stream),
            message => {
                if let Up::Hello(hello) = &message {
                    self.take_level(node, hello.level);
                }
                let (node, ticket) = (node.to_owned(), ticket.clone());
                // The name may be another board's by the time the job runs.
                let job = engine.tell(move |cluster, now| {
                    if ticket.upgrade().is_some() {
                        cluster.receive(&node, message, now);
                    }
                });
                job.await;
            }
        }
    }

    async fn leave(self: &Arc<Self>, node: &str, ticket: Ticket, engine: &Engine) {
        let (hub, node) = (self.clone(), node.to_owned());
        let job = engine.tell(move |cluster, now| {
            if hub.unregister(&node, &ticket) {
                cluster.disconnect(&node, now);
            }
        });
        job.await;
    }

    /// Says whether the node is now without a connection. It is not if a newer one took over.
    fn unregister(&self, node: &str, ticket: &Ticket) -> bool {
        let mut connections = self.connections();
        // The table holds the only strong sender, so the ticket is good only while it is in there.
        if ticket.upgrade().is_some() {
            connections.remove(node);
        }
        !connections.contains_key(node)
    }

    fn meters(&self) -> MutexGuard<'_, HashMap<String, Arc<Traffic>>> {
        self.traffic.lock().expect("nothing panics while holding it")
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<String, Connection>> {
        self.connections.lock().expect("nothing panics while holding it")
    }
}

impl Connection {
    /// If the queue is too full for the reason, dropping it closes the connection all the same.
    fn close(self, reason: Reason) {
        _ = self.orders.try_send(Order::Close(reason));
    }
}
