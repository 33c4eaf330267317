//! `drupe exec`.

use std::io::{IsTerminal, stdin};

use anyhow::bail;
use drupe_model::api::exec::{CLOSE, RESIZE, STATUS, STDERR, STDIN, message};
use futures_util::{SinkExt, StreamExt};
use nix::sys::termios::{self, SetArg, Termios};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_tungstenite::tungstenite::Message;

use crate::client::{Client, Socket, path};
use crate::logs::choose_pod;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe exec web-x7k2p -- cat /etc/hosts\n  drupe exec -it deployment/web -- sh"
)]
pub struct Options {
    /// A pod's name, or KIND/NAME of a workload for one of its pods
    #[arg(value_name = "POD")]
    what: String,
    /// The container's name [default: the first]
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    container: String,
    /// Pass standard input on
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// The command's own exit code, which becomes this program's.
#[derive(Debug, thiserror::Error)]
#[error("the command ended with code {0}")]
pub struct Ended(pub u8);

/// Keys go straight to the pod, until this is dropped.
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

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let pod = choose_pod(&options.what, &mut client).await?;
    let tty = options.tty && options.stdin && stdin().is_terminal();
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(options.command.iter().map(|word| ("command", word)))
        .extend_pairs([
            ("container", options.container),
            ("stdin", options.stdin.to_string()),
            ("tty", tty.to_string()),
        ])
        .finish();
    let socket = client.socket(&format!("{}/exec?{query}", path(&pod, &[]))).await?;
    let _raw = tty.then(RawMode::enter).transpose()?;
    relay(socket, options.stdin.then(tokio::io::stdin), tokio::io::stdout(), tty).await
}

/// Returns when the pod's side ends.
pub async fn relay(
    socket: Socket,
    mut input: Option<impl AsyncRead + Unpin>,
    mut output: impl AsyncWrite + Unpin,
    tty: bool,
) -> anyhow::Result<()> {
    let ((mut sink, mut source), mut resized) =
        (socket.split(), signal(SignalKind::window_change())?);
    let inwards = async {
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
    let outwards = async {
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
        bail!("the stream broke off, because the link to the board or the master did")
    };
    tokio::select! {
        outcome = outwards => outcome,
        Some(()) = inwards => Ok(()),
    }
}

fn outcome(status: &serde_json::Value) -> anyhow::Result<()> {
    match status["details"]["causes"][0]["message"].as_str().map(str::parse) {
        _ if status["status"] == "Success" => Ok(()),
        Some(Ok(code)) => bail!(Ended(code)),
        _ => bail!("{}", status["message"].as_str().unwrap_or_default()),
    }
}
