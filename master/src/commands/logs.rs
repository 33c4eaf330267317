//! `drupe logs`.

use std::io::{IsTerminal, Write};

use anyhow::anyhow;
use http_body_util::BodyExt;
use hyper::Method;

use crate::client::{Client, path, with_query};
use crate::select::choose_pod;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe logs web-x7k2p --previous\n  drupe logs deployment/web -f --tail 20"
)]
pub struct Options {
    /// A pod's name, or deployment/NAME for one of its pods
    #[arg(value_name = "POD")]
    what: String,
    /// The container's name [default: the first]
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    container: String,
    /// Keep printing until the container ends
    #[arg(short, long)]
    follow: bool,
    /// Print the log of the container's previous run
    #[arg(short, long)]
    previous: bool,
    /// Start this many lines from the end
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Start each line with its time
    #[arg(long)]
    timestamps: bool,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let pod = choose_pod(&options.what, &mut client).await?;
    let flag = |on| if on { "true" } else { "" };
    let tail = options.tail.map(|lines| lines.to_string()).unwrap_or_default();
    let query = [
        ("container", &*options.container),
        ("follow", flag(options.follow)),
        ("previous", flag(options.previous)),
        ("timestamps", flag(options.timestamps)),
        ("tailLines", &tail),
    ];
    let mut body = client
        .open(Method::GET, &with_query(path(&pod, &[]) + "/log", &query), "*/*", None)
        .await?;
    let (mut stdout, mut last) = (std::io::stdout(), 0);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| {
            anyhow!("the log broke off: the link to the board or the master was lost, or your permissions changed")
        })?;
        let mut data = frame.into_data().unwrap_or_default().to_vec();
        // A container must not be able to control the user's terminal. Pipes get the exact bytes.
        if stdout.is_terminal() {
            replace_control_bytes(&mut data, &mut last);
        }
        stdout.write_all(&data)?;
        stdout.flush()?;
    }
    Ok(())
}

/// Replaces the ASCII control characters, and U+0080 to U+009F in UTF-8. `last` carries the
/// previous byte from one chunk to the next.
fn replace_control_bytes(data: &mut [u8], last: &mut u8) {
    for byte in data {
        let is_second_half = std::mem::replace(last, *byte) == 0xc2 && (0x80..0xa0).contains(byte);
        if is_second_half {
            *byte = 0xb7;
        } else if byte.is_ascii_control() && !b"\n\r\t".contains(byte) {
            *byte = b'^';
        }
    }
}
