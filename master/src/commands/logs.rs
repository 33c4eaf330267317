//! `drupe logs`.

use std::io::{IsTerminal, Write};

use anyhow::{anyhow, ensure};
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Kind, Object, Pod, Typed};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Method;

use crate::client::{Client, path, with_query};
use crate::output::print_note;
use crate::select::choose_pod;
use crate::values;

/// Each log has a connection of its own, and a user may have 128.
const MAX_FOLLOWED: usize = 100;
/// This many fit in one user's share of a board's streams.
const READ_AT_ONCE: usize = 4;
/// With a selector, a longer line is split.
const MAX_LINE_BYTES: usize = 64 * 1024;

#[derive(Default, clap::Args)]
#[command(
    after_help = "Examples:\n  drupe logs web-x7k2p --previous\n  drupe logs deployment/web -f --tail 20\n  drupe logs -l app=web --since 10m"
)]
pub struct Options {
    /// A pod's name, or deployment/NAME for one of its pods
    #[arg(value_name = "POD", required_unless_present = "selector")]
    what: Option<String>,
    /// Print the logs of all pods with these labels. Each line starts with its pod and its node
    #[arg(short = 'l', long, value_name = "SELECTOR", conflicts_with = "what", value_parser = values::selector)]
    selector: Option<LabelSelector>,
    /// Print only the lines that are newer than this, such as 10m
    #[arg(long, value_name = "TIME", value_parser = values::seconds)]
    since: Option<u32>,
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
    let Some(selector) = &options.selector else {
        let pod = choose_pod(options.what.as_deref().unwrap_or_default(), &mut client).await?;
        return print_log(&pod, None, &options, client).await;
    };
    let (scope, selector) = (client.key(Kind::Pod, ""), selector.to_string());
    let pods = client.list(&scope, &[("labelSelector", &selector)]).await?;
    let count = pods.len();
    ensure!(count > 0, "no pod in the namespace {} matches {selector}", scope.namespace);
    ensure!(
        !options.follow || count <= MAX_FOLLOWED,
        "{count} pods match, but at most {MAX_FOLLOWED} can be followed; narrow the selector"
    );
    let print = async |pod: &Object| {
        let key = pod.key();
        let prefix = match Pod::of(pod).and_then(Pod::node) {
            Some(node) => format!("[{} {node}] ", key.name),
            None => format!("[{}] ", key.name),
        };
        (print_log(&key, Some(&prefix), &options, client.another()).await, key)
    };
    let at_once = if options.follow { count } else { READ_AT_ONCE };
    let (mut logs, mut failed) = (stream::iter(&pods).map(print).buffer_unordered(at_once), 0);
    while let Some((result, pod)) = logs.next().await {
        match result {
            Ok(()) => {}
            // Nobody reads the output any more.
            Err(error) if error.is::<std::io::Error>() => {
                return Err(error);
            }
            Err(error) => {
                print_note(&format!("warning: {pod}: {error:#}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "cannot read the logs of {failed} of {count} pods");
    Ok(())
}

/// Prints the latest lines of a container's current run, each after its name, until that run ends.
pub async fn follow(pod: Key, container: String, client: Client) -> anyhow::Result<()> {
    let prefix = format!("[{container}] ");
    print_log(
        &pod,
        Some(&prefix),
        &Options { container, follow: true, tail: Some(100), ..Options::default() },
        client,
    )
    .await
}

async fn print_log(
    pod: &Key,
    prefix: Option<&str>,
    options: &Options,
    mut client: Client,
) -> anyhow::Result<()> {
    let flag = |on| if on { "true" } else { "" };
    let [tail, since] =
        [options.tail, options.since].map(|it| it.map(|it| it.to_string()).unwrap_or_default());
    let query = [
        ("container", &*options.container),
        ("follow", flag(options.follow)),
        ("previous", flag(options.previous)),
        ("timestamps", flag(options.timestamps)),
        ("tailLines", &tail),
        ("sinceSeconds", &since),
    ];
    let mut body =
        client.open(Method::GET, &with_query(path(pod, &[]) + "/log", &query), "*/*", None).await?;
    let (mut stdout, mut last, mut line) = (std::io::stdout(), 0, Vec::new());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| {
            anyhow!("the log broke off: the link to the board or the master was lost, or your permissions changed")
        })?;
        let mut data = frame.into_data().unwrap_or_default().to_vec();
        // A container must not be able to control the user's terminal. Pipes get the exact bytes.
        if stdout.is_terminal() {
            replace_control_bytes(&mut data, &mut last);
        }
        if let Some(prefix) = prefix {
            data = whole_lines(prefix, &mut line, &data);
        }
        stdout.write_all(&data)?;
        stdout.flush()?;
    }
    if let Some(prefix) = prefix.filter(|_| !line.is_empty()) {
        stdout.write_all(&whole_lines(prefix, &mut line, b"\n"))?;
    }
    Ok(())
}

/// Returns the lines that `data` completes, each after the prefix. The rest stays in `line`, so
/// that the lines of several pods do not mix.
fn whole_lines(prefix: &str, line: &mut Vec<u8>, data: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    for &byte in data {
        if byte == b'\n' || line.len() == MAX_LINE_BYTES {
            lines.extend(prefix.bytes().chain(line.drain(..)).chain([b'\n']));
        }
        line.extend((byte != b'\n').then_some(byte));
    }
    lines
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
