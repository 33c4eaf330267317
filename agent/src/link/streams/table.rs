//! Keeps the open streams, and passes each of the master's messages to the stream that it is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_wire::limits::{STREAMS, WINDOW_BYTES};
use drupe_wire::message::{Down, Input};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, debug, info_span};

use super::flow::{PacedSender, Reader, Writer};
use super::serve::serve;
use crate::link::board::Board;
use crate::link::publisher::Publisher;

pub struct Streams {
    board: Board,
    publisher: Publisher,
    send_lock: Arc<Mutex<()>>,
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
    pub fn new(board: Board, publisher: Publisher) -> Self {
        Self { board, publisher, send_lock: Arc::default(), open: BTreeMap::new() }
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
            | Down::Peer(_)
            | Down::Renew {}
            | Down::Refused {} => {}
        }
    }

    async fn start(&mut self, stream: u64, request: &Down) {
        if self.open.contains_key(&stream) {
            return;
        }
        let ((limit, credit), (input, inputs)) = (watch::channel(WINDOW_BYTES), mpsc::channel(1));
        let sender = PacedSender {
            publisher: self.publisher.clone(),
            send_lock: self.send_lock.clone(),
            stream,
        };
        let (reader, mut writer) = (
            Reader { sender: sender.clone(), inputs, needs_ack: false },
            Writer { sender, offset: 0, credit },
        );
        if self.open.len() >= STREAMS {
            return writer
                .end(Err(anyhow::anyhow!("the board has {STREAMS} streams open already")))
                .await;
        }
        let (board, request) = (self.board.clone(), request.clone());
        let kind = if let Down::Open(open) = &request { open.kind.name() } else { request.name() };
        let work = async move {
            debug!("opened a stream");
            let result = serve(&board, request, reader, &mut writer).await;
            debug!(bytes = writer.offset, failed = result.is_err(), "the stream ended");
            writer.end(result).await;
        };
        let task = tokio::spawn(work.instrument(info_span!("stream", id = stream, kind)));
        self.open.insert(stream, Stream { limit, input, task });
    }
}
