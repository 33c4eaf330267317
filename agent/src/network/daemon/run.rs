//! Starts the daemon's tasks, and serves the agent's connection.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tracing::debug;

use super::kernel::Kernel;
use super::peers::SavedPeers;
use super::sockets::Sockets;
use super::{dns, sockets};
use crate::network::control::{self, Event, Id, Request};

const QUEUE: usize = 256;

pub async fn run(id: String, state_dir: &Path) -> anyhow::Result<()> {
    let id = Id(id);
    let listener =
        listen(&id).with_context(|| format!("cannot listen on {}", id.socket().display()))?;
    let (events, mut queued_events) = mpsc::channel(QUEUE);
    let (requests, queued_requests) = mpsc::channel(QUEUE);
    let sockets = match Sockets::open(&id.name()) {
        Ok(sockets) => sockets,
        Err(error) => {
            let (mut stream, _) = listener.accept().await?;
            greet(&mut stream, Err(format!("{error:#}"))).await?;
            std::fs::remove_file(id.socket())?;
            return Err(error);
        }
    };
    let (port, peers) = (sockets.port, SavedPeers::load(state_dir));
    let (applied, unreachable) = (watch::Sender::new(None), watch::Sender::default());
    let (to_tunnel, for_tunnel) = mpsc::channel(QUEUE);
    let known = peers.all().cloned().collect();
    tokio::spawn(dns::serve(applied.subscribe(), events.clone()));
    let kernel = Kernel::new(id.clone(), peers, applied, to_tunnel, events.clone());
    let serve_agents = async {
        let mut stream = listener.accept().await?.0;
        loop {
            // A new agent takes over at once, even if the old one's connection is still open.
            stream = tokio::select! {
                accepted = listener.accept() => accepted?.0,
                error = serve_agent(stream, port, &requests, &mut queued_events) => {
                    debug!(%error, "the agent's connection ended");
                    listener.accept().await?.0
                }
            };
        }
    };
    tokio::select! {
        () = kernel.run(queued_requests, unreachable.subscribe()) => Ok(std::fs::remove_file(id.socket())?),
        result = sockets::carry(sockets, known, for_tunnel, unreachable.clone(), events) => result,
        result = serve_agents => result,
    }
}

fn listen(id: &Id) -> std::io::Result<UnixListener> {
    let path = id.socket();
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => UnixListener::bind(path),
    }
}

async fn greet(stream: &mut UnixStream, port: Result<u16, String>) -> std::io::Result<()> {
    stream.write_all(control::build().as_bytes()).await?;
    control::send(stream, &Event::Started(port)).await
}

async fn serve_agent(
    mut stream: UnixStream,
    port: u16,
    requests: &mpsc::Sender<Request>,
    events: &mut mpsc::Receiver<Event>,
) -> std::io::Error {
    // What was queued for an earlier agent would mislead this one.
    while events.try_recv().is_ok() {}
    if let Err(error) = greet(&mut stream, Ok(port)).await {
        return error;
    }
    let (mut reader, mut writer) = stream.split();
    let read = async {
        loop {
            match control::receive(&mut reader).await {
                Ok(request) => _ = requests.send(request).await,
                Err(error) => return error,
            }
        }
    };
    let write = async {
        while let Some(event) = events.recv().await {
            control::send(&mut writer, &event).await?;
        }
        Err::<(), _>(ErrorKind::BrokenPipe.into())
    };
    tokio::select! {
        error = read => error,
        Err(error) = write => error,
    }
}
