//! The two directions of one stream, with flow control, so that the agent never sends faster than
//! the client reads.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Chunk, Input, Up};
use drupe_wire::text::sanitize;
use tokio::sync::{Mutex, mpsc, watch};

use crate::link::publisher::Publisher;

/// The pause after each stream message, shared by all streams. The master accepts 100 packets a
/// second, and reports must never queue behind streams.
const MESSAGE_INTERVAL: Duration = Duration::from_millis(15);

#[derive(Clone)]
pub(super) struct PacedSender {
    pub(super) publisher: Publisher,
    pub(super) send_lock: Arc<Mutex<()>>,
    pub(super) stream: u64,
}

impl PacedSender {
    async fn send(&self, message: Up) {
        let _guard = self.send_lock.lock().await;
        self.publisher.send(&message).await;
        tokio::time::sleep(MESSAGE_INTERVAL).await;
    }
}

pub struct Reader {
    pub(super) sender: PacedSender,
    pub(super) inputs: mpsc::Receiver<Input>,
    /// Whether the last input still has to be acknowledged.
    pub(super) needs_ack: bool,
}

impl Reader {
    /// Acknowledges the previous input, and returns the next one.
    pub async fn next(&mut self) -> Option<Input> {
        if std::mem::replace(&mut self.needs_ack, true) {
            self.sender.send(Up::InputAck { stream: self.sender.stream }).await;
        }
        self.inputs.recv().await
    }
}

pub struct Writer {
    pub(super) sender: PacedSender,
    pub(super) offset: u64,
    pub(super) credit: watch::Receiver<u64>,
}

impl Writer {
    /// Tells the master that the request was accepted, since the first data may take a long time.
    pub async fn accept(&self) {
        self.send(Chunk::default()).await;
    }

    pub async fn write(&mut self, data: &[u8]) -> anyhow::Result<()> {
        for piece in data.chunks(CHUNK_BYTES) {
            let end = self.offset + piece.len() as u64;
            self.credit.wait_for(|limit| *limit >= end).await?;
            self.send(Chunk { data: piece.to_vec().into(), ..Chunk::default() }).await;
            self.offset = end;
        }
        Ok(())
    }

    pub(super) async fn end(self, result: anyhow::Result<()>) {
        let error = result.err().map(|error| sanitize(&format!("{error:#}")));
        self.send(Chunk { end: true, error, ..Chunk::default() }).await;
    }

    async fn send(&self, chunk: Chunk) {
        self.sender
            .send(Up::Chunk(Chunk { stream: self.sender.stream, offset: self.offset, ..chunk }))
            .await;
    }
}
