//! Serves each kind of stream.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, bail};
use drupe_wire::frames;
use drupe_wire::frames::{EXIT, STDOUT};
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Down, Input, StreamKind, StreamRequest};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::flow::{Reader, Writer};
use super::{host_command, transfer};
use crate::host::diagnosis;
use crate::host::netns::in_network_of;
use crate::link::board::Board;
use crate::network::reach;
use crate::runtime::{Instance, Process, Runtime};

/// The input and output of a process or a TCP connection.
struct Pipes {
    output: Box<dyn AsyncRead + Send + Unpin>,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    is_framed: bool,
    process: Option<Process>,
}

impl From<TcpStream> for Pipes {
    fn from(stream: TcpStream) -> Self {
        let (output, input) = stream.into_split();
        Self { output: Box::new(output), input: Box::new(input), is_framed: false, process: None }
    }
}

pub async fn serve(
    board @ Board { runtime, network, outbox, .. }: &Board,
    request: Down,
    reader: Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    match request {
        Down::Logs(request) => {
            let mut logs = runtime.logs(&request).await?;
            writer.accept().await;
            while let Some(data) = logs.next().await? {
                writer.write(&data).await?;
            }
            Ok(())
        }
        Down::Open(StreamRequest { kind: StreamKind::Usage, .. }) => {
            writer.write(&drupe_wire::encode(&runtime.usage().await?)).await
        }
        Down::Open(StreamRequest { kind: StreamKind::History, .. }) => {
            writer.write(&drupe_wire::encode(&outbox.history())).await
        }
        Down::Open(StreamRequest { kind: StreamKind::Log, .. }) => {
            writer.write(diagnosis::log().await.as_bytes()).await
        }
        Down::Open(StreamRequest { kind: StreamKind::Diagnosis, .. }) => {
            writer.accept().await;
            writer.write(diagnosis::report().await.as_bytes()).await
        }
        Down::Open(StreamRequest { kind: StreamKind::Reach(attempt), pod, container, .. }) => {
            let run = running(runtime, &pod, &container).await?;
            writer.accept().await;
            writer
                .write(&drupe_wire::encode(&reach::attempt(network, run.pid, attempt).await?))
                .await
        }
        Down::Open(ref request @ StreamRequest { kind: StreamKind::HostExec(ref command), .. }) => {
            host_command::serve(command, request, reader, writer).await
        }
        Down::Open(StreamRequest { kind: StreamKind::HostForward(port), .. }) => {
            let stream = TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await;
            let stream =
                stream.with_context(|| format!("cannot connect to the board's port {port}"))?;
            relay(runtime, stream.into(), reader, writer).await
        }
        Down::Open(StreamRequest { kind: StreamKind::Sizes(claims), .. }) => {
            writer.write(&drupe_wire::encode(&runtime.sizes(&claims).await?)).await
        }
        Down::Open(StreamRequest { kind: StreamKind::Transfer(job), .. }) => {
            transfer::serve(board, &job, writer).await
        }
        Down::Open(request) => {
            relay(runtime, connect(runtime, &request).await?, reader, writer).await
        }
        _ => bail!("the message is not a request for a stream"),
    }
}

async fn running(runtime: &Runtime, pod: &str, container: &str) -> anyhow::Result<Instance> {
    let mut runs = runtime.instances(Some(pod)).await?.into_iter();
    let run = runs.rfind(|run| run.container == container && run.is_running());
    run.with_context(|| format!("the container {container} is not running"))
}

async fn connect(runtime: &Runtime, request: &StreamRequest) -> anyhow::Result<Pipes> {
    let run = &running(runtime, &request.pod, &request.container).await?;
    let ((process, stream), tty) = match &request.kind {
        StreamKind::Exec(command) => {
            (runtime.exec(&run.id, command, request.stdin, request.tty).await?, request.tty)
        }
        StreamKind::Forward(port) => {
            let stream = in_network_of(run.pid, {
                let port = *port;
                move || {
                    std::net::TcpStream::connect(("127.0.0.1", port))
                        .and_then(|tcp| tcp.set_nonblocking(true).map(|()| tcp))
                }
            });
            let stream =
                stream.await.with_context(|| format!("cannot connect to the pod's port {port}"))?;
            return Ok(TcpStream::from_std(stream)?.into());
        }
        _ => (runtime.attach(run, request.stdin).await?, run.has_tty),
    };
    let (output, input) = stream.into_split();
    Ok(Pipes {
        output: Box::new(output),
        input: Box::new(input),
        is_framed: !tty,
        process: Some(process),
    })
}

async fn relay(
    runtime: &Runtime,
    pipes: Pipes,
    mut reader: Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    let Pipes { mut output, mut input, is_framed, process } = pipes;
    writer.accept().await;
    let inwards = async {
        // Drop input that can no longer be written, so that the client can finish sending.
        while let Some(next) = reader.next().await {
            match (next, &process) {
                (Input::Data(data), _) => _ = input.write_all(&data).await,
                (Input::End, _) => _ = input.shutdown().await,
                (Input::Resize { width, height }, Some(process)) => {
                    runtime.resize(process, width, height).await
                }
                (Input::Resize { .. }, None) => {}
            }
        }
    };
    let outwards = async {
        // Leave room for a frame's header, so that a full read fits in one chunk.
        let mut buffer = vec![0; CHUNK_BYTES - 8];
        // Treat an error as the end. A process that exits with unread input resets the connection.
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            let data = &buffer[..length];
            writer
                .write(&if is_framed { data.to_vec() } else { frames::wrap(STDOUT, data) })
                .await?;
        }
        if let Some(process) = &process {
            writer
                .write(&frames::wrap(
                    EXIT,
                    runtime.exit_code(process).await?.to_string().as_bytes(),
                ))
                .await?;
        }
        Ok(())
    };
    tokio::select! {
        result = outwards => result,
        () = inwards => Ok(()),
    }
}
