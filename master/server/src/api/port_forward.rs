//! Serves `kubectl port-forward`, which carries all its connections as SPDY streams in one WebSocket.
//!
//! For each connection, the client opens a stream for errors, and then one for the data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::extract::ws::{Message, WebSocket};
use axum::http::request::Parts;
use bytes::Bytes;
use drupe_model::api::failure::Failure;
use drupe_model::{Pod, Typed};
use drupe_wire::frames::{Frames, STDOUT};
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Down, Input, StreamKind, StreamRequest};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tracing::debug;

use super::connection::ClientConnection;
use super::spdy::{self, Decoder, Encoder, Frame};
use super::target::Target;
use super::{Answer, Api, MAX_BODY_BYTES, exec, logs};
use crate::mqtt::streams::Reader;

const PROTOCOL: &str = "SPDY/3.1+portforward.k8s.io";
const MAX_CONNECTIONS: usize = 256;
/// How many frames can wait, in each direction.
const QUEUE: usize = 4;
/// When the board has no free stream, a connection retries for a minute.
const RETRY: Duration = Duration::from_millis(250);
const RETRIES: u32 = 240;

/// The pod that a WebSocket leads to.
struct Destination {
    api: Arc<Api>,
    target: Target,
    pod: Pod,
}

pub async fn open(api: Arc<Api>, target: Target, mut head: Parts) -> Answer {
    let pod = Pod::of(&exec::enter(&api, &target).await?).cloned();
    let pod = pod.ok_or_else(|| Failure::not_found(&target.key()))?;
    logs::locate(&pod, &target, None)?;
    let upgrade = exec::websocket(&mut head).await?;
    // The WebSocket outlives the HTTP connection, and must still count against the user's quota.
    let (connection, revocation) =
        (head.extensions.remove::<ClientConnection>(), target.revocation.clone());
    Ok(upgrade.protocols([PROTOCOL]).max_message_size(MAX_BODY_BYTES).on_upgrade(async move |socket| {
        tokio::select! {
            Err(error) = serve(socket, Arc::new(Destination { api, target, pod })) => debug!(%error, "a port-forward ended"),
            () = revocation.wait() => {}
        }
        drop(connection);
    }))
}

/// Never succeeds, because a port-forward lasts until its client goes.
async fn serve(socket: WebSocket, destination: Arc<Destination>) -> anyhow::Result<()> {
    let ((mut sink, mut source), (output, mut queued)) = (socket.split(), mpsc::channel(QUEUE));
    let (error_streams, connections, tasks) = Default::default();
    let mut session = Session {
        destination,
        output,
        encoder: Encoder::new()?,
        error_streams,
        connections,
        tasks,
    };
    let receive = async {
        let mut decoder = Decoder::default();
        loop {
            if let Message::Binary(bytes) = source.next().await.context("the client has gone")?? {
                decoder.push(&bytes);
            }
            while let Some(frame) = decoder.next_frame()? {
                session.handle(frame).await?;
            }
        }
    };
    let send = async {
        loop {
            sink.send(Message::Binary(queued.recv().await.context("the session has ended")?))
                .await?;
        }
    };
    tokio::select! {
        outcome = receive => outcome,
        outcome = send => outcome,
    }
}

struct Session {
    destination: Arc<Destination>,
    output: mpsc::Sender<Bytes>,
    encoder: Encoder,
    /// The error streams whose data streams are yet to open, by their request's id.
    error_streams: BTreeMap<String, u32>,
    /// By the id of the data stream.
    connections: BTreeMap<u32, (mpsc::Sender<Input>, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl Session {
    async fn handle(&mut self, frame: Frame) -> anyhow::Result<()> {
        match frame {
            Frame::Open { stream, headers } => self.open(stream, &headers).await?,
            Frame::Data { stream, data, is_last }
                if let Some((input, _)) = self.connections.get(&stream) =>
            {
                let pieces = data.chunks(2 * CHUNK_BYTES).map(|it| Input::Data(data.slice_ref(it)));
                for piece in pieces.chain(is_last.then_some(Input::End)) {
                    _ = input.send(piece).await;
                }
            }
            Frame::Reset { stream } if let Some((_, task)) = self.connections.remove(&stream) => {
                task.abort()
            }
            Frame::Ping(bytes) => self.output.send(bytes).await?,
            _ => {}
        }
        Ok(())
    }

    async fn open(
        &mut self,
        stream: u32,
        headers: &BTreeMap<String, String>,
    ) -> anyhow::Result<()> {
        let header =
            |name: &str| headers.get(name).with_context(|| format!("a stream has no {name}"));
        while self.tasks.try_join_next().is_some() {}
        self.connections.retain(|_, (_, task)| !task.is_finished());
        ensure!(
            self.error_streams.len() + self.tasks.len() < MAX_CONNECTIONS,
            "it has {MAX_CONNECTIONS} connections"
        );
        self.output.send(self.encoder.accept(stream)?).await?;
        if header("streamtype")? == "error" {
            self.error_streams.insert(header("requestid")?.clone(), stream);
            return Ok(());
        }
        let errors = self
            .error_streams
            .remove(header("requestid")?)
            .context("a connection has no error stream")?;
        let (port, (input, received)) = (header("port")?.parse()?, mpsc::channel(QUEUE));
        let (destination, output) = (self.destination.clone(), self.output.clone());
        let task = self.tasks.spawn(async move {
            let outcome = destination.forward(port, stream, received, &output).await;
            // The client resets the data stream once that has ended, so the error must come first.
            _ = output
                .send(spdy::data(errors, outcome.err().unwrap_or_default().as_bytes(), true))
                .await;
            _ = output.send(spdy::data(stream, &[], true)).await;
        });
        self.connections.insert(stream, (input, task));
        Ok(())
    }
}

impl Destination {
    async fn connect(&self, port: u16) -> Result<Reader, Failure> {
        let ((node, container), mut retries) =
            (logs::locate(&self.pod, &self.target, Some(port))?, 0..RETRIES);
        let (kind, pod) = (StreamKind::Forward(port), self.pod.metadata.uid.clone());
        let request = StreamRequest {
            kind,
            pod: pod.into(),
            container,
            stdin: true,
            ..StreamRequest::default()
        };
        loop {
            let open = |stream| Down::Open(StreamRequest { stream, ..request.clone() });
            match self.api.mqtt_server.open_stream(node, &self.target.permissions, open) {
                Err(failure) if failure.code == 429 && retries.next().is_some() => {
                    tokio::time::sleep(RETRY).await
                }
                opened => return opened,
            }
        }
    }

    async fn forward(
        &self,
        port: u16,
        stream: u32,
        mut input: mpsc::Receiver<Input>,
        output: &mpsc::Sender<Bytes>,
    ) -> Result<(), String> {
        let mut reader = self.connect(port).await.map_err(|it| it.message)?;
        let (mut next, writer) = (reader.first().await.map_err(|it| it.message)?, reader.writer());
        let to_board = async {
            while let Some(piece) = input.recv().await {
                writer.send(piece).await;
            }
            Ok(())
        };
        let to_client = async {
            let mut frames = Frames::default();
            while let Some(mut bytes) = next {
                while let Some((channel, piece)) = frames.next(&mut bytes) {
                    if channel == STDOUT && !piece.is_empty() {
                        _ = output.send(spdy::data(stream, &piece, false)).await;
                    }
                }
                next = reader.next().await?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = to_client => outcome,
            outcome = to_board => outcome,
        }
    }
}
