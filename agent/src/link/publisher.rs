//! Sends messages to the master.

use drupe_wire::message::Up;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, Publish};
use tokio::sync::mpsc;
use tracing::{debug, trace};

/// Publishes on the board's topic.
#[derive(Clone)]
pub struct Publisher {
    pub(super) outgoing: mpsc::Sender<Packet>,
    pub(super) topic: String,
}

impl Publisher {
    /// Queues a message. If the connection has ended, the message is dropped, and the connection's
    /// own task reports the error.
    pub async fn send(&self, message: &Up) {
        let payload = drupe_wire::encode(message);
        log_message("sending", message.name(), payload.len());
        let publish = Publish::new(&self.topic, QoS::AtMostOnce, payload, None);
        _ = self.outgoing.send(Packet::Publish(publish)).await;
    }
}

/// Logs a message by its name alone, because its contents may be secret.
pub(super) fn log_message(direction: &str, name: &str, bytes: usize) {
    // A stream sends dozens of these messages each second.
    if ["chunk", "credit", "input", "taken"].contains(&name) {
        trace!(name, bytes, "{direction} a message");
    } else {
        debug!(name, bytes, "{direction} a message");
    }
}
