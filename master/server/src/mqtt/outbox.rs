//! The queues of what waits to be written to a board, or to a broker.

use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use rumqttc::v5::mqttbytes::v5::DisconnectReasonCode as Reason;
use tokio::sync::Notify;

/// Unlike a channel, it takes almost no memory while it is empty.
#[derive(Default)]
pub struct Outbox {
    contents: Mutex<Contents>,
    changed: Notify,
}

#[derive(Default)]
struct Contents {
    messages: Vec<Bytes>,
    bytes: usize,
    end: Option<Reason>,
}

impl Outbox {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("the lock is not poisoned")
    }

    pub fn len(&self) -> usize {
        self.contents().messages.len()
    }

    pub fn bytes(&self) -> usize {
        self.contents().bytes
    }

    pub fn push(&self, message: Bytes) {
        let mut contents = self.contents();
        contents.bytes += message.len();
        contents.messages.push(message);
        self.changed.notify_one();
    }

    /// Ends the connection, after the messages that wait.
    pub fn close(&self, reason: Reason) {
        self.contents().end.get_or_insert(reason);
        self.changed.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.contents().end.is_some()
    }

    /// Returns the messages that wait, and why the connection ends, if it does.
    pub fn take(&self) -> (Vec<Bytes>, Option<Reason>) {
        let mut contents = self.contents();
        contents.bytes = 0;
        (std::mem::take(&mut contents.messages), contents.end)
    }

    /// Completes when there may be something new to take.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
