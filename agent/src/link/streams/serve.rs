//! What each kind of stream carries.

use anyhow::{Context, bail};
use drupe_wire::frames;
use drupe_wire::frames::{EXIT, STDOUT};
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Down, Input, StreamKind, StreamRequest};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::flow::{Reader, Writer};
use crate::host::diagnosis;
use crate::host::netns::inside;
use crate::runtime::{Engine, Process};
use crate::state::Outbox;

/// The two directions of a process or a connection.
struct Ends {
    output: Box<dyn AsyncRead + Send + Unpin>,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    is_framed: bool,
    process: Option<Process>,
}

pub async fn serve(
    engine: &Engine,
    outbox: &Outbox,
    request: Down,
    reader: Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    match request {
        Down::Logs(request) => {
            let mut logs = engine.logs(&request).await?;
            writer.accept().await;
            while let Some(data) = logs.next().await? {
                writer.write(&data).await?;
            }
            Ok(())
        }
        Down::Open(StreamRequest { kind: StreamKind::Usage, .. }) => {
            writer.write(&drupe_wire::encode(&engine.usage().await?)).await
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
        Down::Open(request) => {
            relay(engine, connect(engine, &request).await?, reader, writer).await
        }
        _ => bail!("that is no request for a stream"),
    }
}

async fn connect(engine: &Engine, request: &StreamRequest) -> anyhow::Result<Ends> {
    let runs = engine.instances(Some(&request.pod)).await?;
    let run = runs.iter().rfind(|run| run.container == request.container && run.is_running());
    let run = run.with_context(|| format!("the container {} is not running", request.container))?;
    let ((process, stream), tty) = match &request.kind {
        StreamKind::Exec(command) => {
            (engine.exec(&run.id, command, request.stdin, request.tty).await?, request.tty)
        }
        StreamKind::Forward(port) => {
            let stream = inside(run.pid, {
                let port = *port;
                move || {
                    std::net::TcpStream::connect(("127.0.0.1", port))
                        .and_then(|tcp| tcp.set_nonblocking(true).map(|()| tcp))
                }
            });
            let stream =
                stream.await.with_context(|| format!("cannot connect to the pod's port {port}"))?;
            let (output, input) = TcpStream::from_std(stream)?.into_split();
            return Ok(Ends {
                output: Box::new(output),
                input: Box::new(input),
                is_framed: false,
                process: None,
            });
        }
        _ => (engine.attach(run, request.stdin).await?, run.has_tty),
    };
    let (output, input) = stream.into_split();
    Ok(Ends {
        output: Box::new(output),
        input: Box::new(input),
        is_framed: !tty,
        process: Some(process),
    })
}

async fn relay(
    engine: &Engine,
    ends: Ends,
    mut reader: Reader,
    writer: &mut Writer,
) -> anyhow::Result<()> {
    let Ends { mut output, mut input, is_framed, process } = ends;
    writer.accept().await;
    let inwards = async {
        // Input that the other end no longer takes is dropped, so that its sender can finish.
        while let Some(next) = reader.next().await {
            match (next, &process) {
                (Input::Data(data), _) => _ = input.write_all(&data).await,
                (Input::End, _) => _ = input.shutdown().await,
                (Input::Resize { width, height }, Some(process)) => {
                    engine.resize(process, width, height).await
                }
                (Input::Resize { .. }, None) => {}
            }
        }
    };
    let outwards = async {
        // Room for a frame's header, so that a full read is one chunk.
        let mut buffer = vec![0; CHUNK_BYTES - 8];
        // A process that ends with input unread resets the connection.
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            let data = &buffer[..length];
            writer
                .write(&if is_framed { data.to_vec() } else { frames::wrap(STDOUT, data) })
                .await?;
        }
        if let Some(process) = &process {
            writer
                .write(&frames::wrap(EXIT, engine.exit_code(process).await?.to_string().as_bytes()))
                .await?;
        }
        Ok(())
    };
    tokio::select! {
        result = outwards => result,
        () = inwards => Ok(()),
    }
}
