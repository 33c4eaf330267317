//! Answers the master's requests for streams, never faster than their reader takes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drupe_wire::limits::{CHUNK_BYTES, STREAMS, WINDOW_BYTES};
use drupe_wire::message::{Chunk, Down, Input, Up};
use drupe_wire::text::sanitize;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, debug, info_span};

use super::connection::Publisher;
use super::jobs;
use crate::outbox::Outbox;
use crate::runtime::Engine;

/// Between two chunks of any streams. The hub takes 100 packets a second, and a report must never
/// wait behind a backlog of them.
const PACE: Duration = Duration::from_millis(15);

pub struct Streams {
    engine: Arc<Engine>,
    outbox: Outbox,
    publisher: Publisher,
    turn: Arc<Mutex<()>>,
    open: BTreeMap<u64, Stream>,
}

struct Stream {
    limit: watch::Sender<u64>,
    input: mpsc::Sender<Input>,
    task: JoinHandle<()>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Streams {
    pub fn new(engine: Arc<Engine>, outbox: Outbox, publisher: Publisher) -> Self {
        Self { engine, outbox, publisher, turn: Arc::default(), open: BTreeMap::new() }
    }

    pub async fn receive(&mut self, message: &Down) {
        self.open.retain(|_, stream| !stream.task.is_finished());
        match message {
            Down::Logs(request) => self.start(request.stream, message).await,
            Down::Open(request) => self.start(request.stream, message).await,
            Down::Input { stream, input } => {
                _ = self.open.get(stream).map(|stream| stream.input.try_send(input.clone()))
            }
            Down::Credit { stream, limit } => {
                if let Some(stream) = self.open.get(stream) {
                    stream.limit.send_modify(|current| *current = (*current).max(*limit));
                }
            }
            Down::Cancel { stream } => _ = self.open.remove(stream),
            Down::Reset {} => self.open.clear(),
            Down::Welcome(_)
            | Down::Assignment(_)
            | Down::Receipt(_)
            | Down::Renew {}
            | Down::Refused {} => {}
        }
    }

    async fn start(&mut self, stream: u64, request: &Down) {
        if self.open.contains_key(&stream) {
            return;
        }
        let ((limit, credit), (input, inputs)) = (watch::channel(WINDOW_BYTES), mpsc::channel(1));
        let line = Line { publisher: self.publisher.clone(), turn: self.turn.clone(), stream };
        let (reader, mut writer) = (
            Reader { line: line.clone(), inputs, owes: false },
            Writer { line, offset: 0, credit },
        );
        if self.open.len() >= STREAMS {
            return writer
                .end(Err(anyhow::anyhow!("the board has {STREAMS} streams open already")))
                .await;
        }
        let (engine, outbox, request) = (self.engine.clone(), self.outbox.clone(), request.clone());
        let kind = if let Down::Open(open) = &request { open.kind.name() } else { request.name() };
        let serve = async move {
            debug!("opened a stream");
            let result = jobs::serve(&engine, &outbox, request, reader, &mut writer).await;
            debug!(bytes = writer.offset, failed = result.is_err(), "the stream ended");
            writer.end(result).await;
        };
        let task = tokio::spawn(serve.instrument(info_span!("stream", id = stream, kind)));
        self.open.insert(stream, Stream { limit, input, task });
    }
}

#[derive(Clone)]
struct Line {
    publisher: Publisher,
    turn: Arc<Mutex<()>>,
    stream: u64,
}

impl Line {
    async fn send(&self, message: Up) {
        let _turn = self.turn.lock().await;
        self.publisher.send(&message).await;
        tokio::time::sleep(PACE).await;
    }
}

pub struct Reader {
    line: Line,
    inputs: mpsc::Receiver<Input>,
    /// The last input has not been acknowledged.
    owes: bool,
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
    line: Line,
    offset: u64,
    credit: watch::Receiver<u64>,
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

    async fn end(self, result: anyhow::Result<()>) {
        let error = result.err().map(|error| sanitize(&format!("{error:#}")));
        self.send(Chunk { end: true, error, ..Chunk::default() }).await;
    }

    async fn send(&self, chunk: Chunk) {
        self.line
            .send(Up::Chunk(Chunk { stream: self.line.stream, offset: self.offset, ..chunk }))
            .await;
    }
}
