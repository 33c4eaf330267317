//! `drupe exec`.

use std::io::{IsTerminal, stdin};

use nix::sys::termios::{self, SetArg, Termios};

use crate::client::{Client, path};
use crate::select::choose_pod;
use crate::stream::relay;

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
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The program and its arguments. They are not run through a shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// Keeps the terminal in raw mode until it is dropped, so that keys go straight to the pod.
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
