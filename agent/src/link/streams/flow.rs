//! The two directions of one stream, with flow control, so that the agent never sends faster than the client reads.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Chunk, Input, Up};
use drupe_wire::text::sanitize;
use tokio::sync::{Mutex, mpsc, watch};

use crate::link::publisher::Publisher;

/// Between two chunks of any streams. The hub takes 100 packets a second, and a report must never
/// wait behind a backlog of them.
const PACE: Duration = Duration::from_millis(15);

#[derive(Clone)]
pub(super) struct Line {
    pub(super) publisher: Publisher,
    pub(super) turn: Arc<Mutex<()>>,
    pub(super) stream: u64,
}

impl Line {
    async fn send(&self, message: Up) {
        let _turn = self.turn.lock().await;
        self.publisher.send(&message).await;
        tokio::time::sleep(PACE).await;
    }
}

pub struct Reader {
    pub(super) line: Line,
    pub(super) inputs: mpsc::Receiver<Input>,
    /// The last input has not been acknowledged.
    pub(super) owes: bool,
}

impl Reader {
    /// Asking for more is what tells the master that the last was taken.
    pub async fn next(&mut self) -> Option<Input> {
        if std::mem::replace(&mut self.owes, true) {
            self.line.send(Up::InputAck { stream: self.line.stream }).await;
        }
        self.inputs.recv().await
    }
}

pub struct Writer {
    pub(super) line: Line,
    pub(super) offset: u64,
    pub(super) credit: watch::Receiver<u64>,
}

impl Writer {
    /// Tells the master that the request was good, even if nothing follows for long.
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
        self.line
            .send(Up::Chunk(Chunk { stream: self.line.stream, offset: self.offset, ..chunk }))
            .await;
    }
}
