//! Copies bytes between this machine and a pod or a board, in Kubernetes' WebSocket channel protocol.

use std::io::{IsTerminal, stdin};

use anyhow::bail;
use drupe_model::Key;
use drupe_model::api::exec::{CLOSE, RESIZE, STATUS, STDERR, STDIN, message};
use drupe_model::api::failure::Failure;
use futures_util::{SinkExt, StreamExt};
use nix::sys::termios::{self, SetArg, Termios};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_tungstenite::tungstenite::Message;

use crate::client::{Client, Socket, path};

/// The remote command failed. `drupe` exits with the same code.
#[derive(Debug, thiserror::Error)]
#[error("the command ended with code {0}")]
pub struct CommandFailed(pub u8);

/// Keeps the terminal in raw mode until it is dropped, so that keys go straight to the command.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> nix::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(stdin(), SetArg::TCSANOW, &raw).map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(stdin(), SetArg::TCSANOW, &self.0);
    }
}

/// Returns the path that runs a command in a pod, or on a node's board.
pub fn exec_path(place: &Key, command: &[String], query: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(command.iter().map(|word| ("command", word)))
        .extend_pairs(query)
        .finish();
    format!("{}/exec?{query}", path(place, &[]))
}

/// Runs a command in a pod or on a node's board, and connects it to this program's input and output.
pub async fn exec(
    client: &Client,
    place: &Key,
    command: &[String],
    container: &str,
    has_input: bool,
    wants_tty: bool,
) -> anyhow::Result<()> {
    let tty = wants_tty && has_input && stdin().is_terminal();
    let query =
        [("container", container), ("stdin", &has_input.to_string()), ("tty", &tty.to_string())];
    let socket = client.socket(&exec_path(place, command, &query)).await?;
    let _raw = tty.then(RawMode::enter).transpose()?;
    relay(socket, has_input.then(tokio::io::stdin), tokio::io::stdout(), tty).await
}

/// Copies `input` to the pod and the pod's output to `output`, until the pod's side ends.
pub async fn relay(
    socket: Socket,
    mut input: Option<impl AsyncRead + Unpin>,
    mut output: impl AsyncWrite + Unpin,
    tty: bool,
) -> anyhow::Result<()> {
    let ((mut sink, mut source), mut resized) =
        (socket.split(), signal(SignalKind::window_change())?);
    let to_pod = async {
        let (mut buffer, mut size) = (vec![0; drupe_wire::limits::CHUNK_BYTES], None);
        while let Some(reader) = &mut input {
            let now = tty.then(terminal_size::terminal_size).flatten();
            if let Some((width, height)) = now.filter(|_| std::mem::replace(&mut size, now) != now)
            {
                let size = json!({ "Width": width.0, "Height": height.0 });
                sink.send(Message::Binary(message(RESIZE, size.to_string().as_bytes())))
                    .await
                    .ok()?;
            }
            let count = tokio::select! {
                count = reader.read(&mut buffer) => count.unwrap_or(0),
                _ = resized.recv() => continue,
            };
            input.take_if(|_| count == 0);
            let data = if count == 0 {
                message(CLOSE, &[STDIN])
            } else {
                message(STDIN, &buffer[..count])
            };
            sink.send(Message::Binary(data)).await.ok()?;
        }
        None::<()>
    };
    let from_pod = async {
        while let Some(Ok(received)) = source.next().await {
            let Message::Binary(data) = received else { continue };
            match data.split_first() {
                Some((&STATUS, status)) => return outcome(&serde_json::from_slice(status)?),
                Some((&STDERR, data)) => std::io::Write::write_all(&mut std::io::stderr(), data)?,
                Some((_, data)) => {
                    output.write_all(data).await?;
                    output.flush().await?;
                }
                None => {}
            }
        }
        bail!("the stream broke off, because the connection to the board or the master was lost")
    };
    tokio::select! {
        outcome = from_pod => outcome,
        Some(()) = to_pod => Ok(()),
    }
}

/// Reads the last message of a stream.
pub fn outcome(status: &serde_json::Value) -> anyhow::Result<()> {
    match status["details"]["causes"][0]["message"].as_str().map(str::parse) {
        _ if status["status"] == "Success" => Ok(()),
        Some(Ok(code)) => bail!(CommandFailed(code)),
        _ => bail!(Failure::deserialize(status)?),
    }
}
