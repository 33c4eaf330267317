//! `drupe node run`.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use drupe_model::Kind;
use drupe_model::api::exec::{STATUS, STDERR, STDOUT};
use drupe_model::api::failure::Failure;
use drupe_model::selector::LabelSelector;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::client::Client;
use crate::output::{self, Json, print_line};
use crate::stream::{CommandFailed, exec_path, outcome};
use crate::values;

/// The most that is kept of a board's stdout, and likewise of its stderr.
const OUTPUT_BYTES: usize = 64 * 1024;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe node run -l site=barn -- vcgencmd measure_temp\n  drupe node run pi-1 pi-2 -- sh -c 'df -h | grep /var'"
)]
pub struct Options {
    /// The nodes' names
    #[arg(value_name = "NODE", required_unless_present_any = ["selector", "all"], conflicts_with_all = ["selector", "all"], value_parser = values::node)]
    nodes: Vec<String>,
    /// Run on the nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = values::selector)]
    selector: Option<LabelSelector>,
    /// Run on every node
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// End the command on a board after this long. 0 means never
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::seconds)]
    timeout: u32,
    /// How many boards run it at a time, up to 256
    #[arg(long, value_name = "BOARDS", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    parallel: u16,
    /// Print machine-readable output
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
    /// The program and its arguments. They are not run through a shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// What happened on one board.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    node: String,
    exit_code: Option<u8>,
    /// Why there is no exit code.
    error: Option<String>,
    stdout: String,
    stderr: String,
    truncated: bool,
}

#[derive(Default)]
struct Captured {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    truncated: bool,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let mut nodes = options.nodes.clone();
    if nodes.is_empty() {
        let selector = options.selector.as_ref().map(ToString::to_string).unwrap_or_default();
        let found =
            client.list(&client.key(Kind::Node, ""), &[("labelSelector", &selector)]).await?;
        nodes.extend(found.iter().map(|node| node.metadata().name.to_string()));
    }
    ensure!(!nodes.is_empty(), "no node matches; `drupe get nodes --show-labels` lists the labels");
    nodes.sort();
    nodes.dedup();
    let (total, mut failed, mut reports) = (nodes.len(), 0, Vec::new());
    let mut running = stream::iter(nodes)
        .map(|node| run_on(node, &options, &client))
        .buffer_unordered(options.parallel.into());
    while let Some(report) = running.next().await {
        let report = report?;
        failed += usize::from(report.exit_code != Some(0));
        match options.output {
            Some(Json::Json) => reports.push(report),
            None => print(&report)?,
        }
    }
    if options.output.is_some() {
        reports.sort_by(|a, b| a.node.cmp(&b.node));
        output::json(&json!({ "items": reports }))?;
    }
    ensure!(failed == 0, "the command did not succeed on {failed} of {total} boards");
    Ok(())
}

/// Fails only for a refusal that every other board would get too.
async fn run_on(node: String, options: &Options, client: &Client) -> anyhow::Result<Report> {
    let path = exec_path(&client.key(Kind::Node, &node), &options.command, &[]);
    let (mut captured, seconds) = (Captured::default(), options.timeout);
    let limit = if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds.into()) };
    let result = tokio::time::timeout(limit, capture(&path, client, &mut captured)).await;
    let result =
        result.unwrap_or_else(|_| Err(anyhow!("it took over {seconds} s; raise --timeout")));
    let (exit_code, error) = match result {
        Ok(()) => (Some(0), None),
        Err(error) if let Some(&CommandFailed(code)) = error.downcast_ref() => (Some(code), None),
        Err(error) if matches!(error.downcast_ref(), Some(Failure { code: 401 | 403, .. })) => {
            return Err(error);
        }
        Err(error) => (None, Some(format!("{error:#}"))),
    };
    let [stdout, stderr] =
        [&captured.stdout, &captured.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    Ok(Report { node, exit_code, error, stdout, stderr, truncated: captured.truncated })
}

async fn capture(path: &str, client: &Client, captured: &mut Captured) -> anyhow::Result<()> {
    let mut socket = client.socket(path).await?;
    while let Some(Ok(received)) = socket.next().await {
        let Message::Binary(data) = received else { continue };
        let (kept, data) = match data.split_first() {
            Some((&STATUS, status)) => return outcome(&serde_json::from_slice(status)?),
            Some((&STDOUT, data)) => (&mut captured.stdout, data),
            Some((&STDERR, data)) => (&mut captured.stderr, data),
            _ => continue,
        };
        let room = OUTPUT_BYTES - kept.len();
        kept.extend(data.iter().take(room));
        captured.truncated |= data.len() > room;
    }
    Err(anyhow!("the connection to the master was lost"))
}

fn print(report: &Report) -> std::io::Result<()> {
    let verdict = match (&report.error, report.exit_code) {
        (Some(error), _) => format!("failed: {error}"),
        (None, Some(code @ 1..)) => format!("exit code {code}"),
        (None, _) => "ok".into(),
    };
    let cut = report.truncated.then(|| format!("(cut at {} KiB)", OUTPUT_BYTES >> 10));
    // The indent keeps a board's output from passing for another board's heading.
    let lines = report.stdout.lines().chain(report.stderr.lines()).chain(cut.as_deref());
    let body = String::from_iter(lines.map(|line| format!("\n  {}", expand_tabs(line))));
    print_line(&format!("{}: {verdict}{body}", report.node))
}

fn expand_tabs(line: &str) -> String {
    let mut cells = line.split('\t');
    let first = cells.next().unwrap_or_default().to_owned();
    cells.fold(first, |line, cell| {
        let padding = " ".repeat(8 - line.len() % 8);
        line + &padding + cell
    })
}
