//! `drupe set`, which gives some boards their own values by writing Overrides.

mod table;
mod write;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Kind, Node, Override, Typed, board_values};

use self::write::{Boards, Edit, Writer};
use crate::client::Client;
use crate::output::{self, Json, format_table, print_line, print_note, replace_controls};
use crate::values;

/// A Secret holds no more.
const MAX_FILE_BYTES: u64 = 512 * 1024;
const MAX_SHOWN_CHARACTERS: usize = 40;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  drupe set env sensor OFFSET=0.37 --node pi-1
  drupe set env sensor API_KEY=abc -l site=oslo --secret
  drupe set env sensor --from-csv boards.csv
  drupe set env sensor --list --node pi-1
  drupe set file sensor /etc/sensor.conf=oslo.conf -l site=oslo")]
pub enum Command {
    /// Set variables for some of a DaemonSet's boards. They outlive an apply
    Env(Options),
    /// Set small files in the same way, each as PATH=LOCAL-FILE
    File(Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// A DaemonSet or a Compose stack, as NAME or daemonset/NAME
    workload: String,
    /// NAME=VALUE sets a value, and NAME- removes it
    #[arg(value_name = "NAME=VALUE", required_unless_present_any = ["list", "from_csv"])]
    changes: Vec<String>,
    /// Only for this board [default: for all boards]
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    node: Option<String>,
    /// Only for the boards with these labels
    #[arg(short = 'l', long, value_parser = values::selector, conflicts_with = "node")]
    selector: Option<LabelSelector>,
    /// Only for this container or Compose service [default: for all]
    #[arg(short, long, default_value = "", hide_default_value = true)]
    container: String,
    /// Keep the values in a Secret
    #[arg(long)]
    secret: bool,
    /// Read a table that has a board in each row, and a variable or a file's text in each further column
    #[arg(long, value_name = "FILE", conflicts_with_all = ["changes", "node", "selector"])]
    from_csv: Option<PathBuf>,
    /// Show the board's values, and where each comes from
    #[arg(long, requires = "node", conflicts_with_all = ["changes", "from_csv", "secret", "container"])]
    list: bool,
    /// Print that list as JSON
    #[arg(short, long, value_name = "FORMAT", requires = "list")]
    output: Option<Json>,
}

fn daemon_set(word: &str, client: &Client) -> anyhow::Result<Key> {
    let (kind, name) = word.split_once('/').unwrap_or(("daemonset", word));
    ensure!(
        crate::select::kind(kind)? == Kind::DaemonSet,
        "only a DaemonSet or a Compose stack has a pod on each board\n  for {word}, set the values in its template"
    );
    Ok(client.key(Kind::DaemonSet, name))
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {shown}"))?;
    std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_FILE_BYTES + 1), &mut bytes)
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{shown} is over {} KiB", MAX_FILE_BYTES >> 10);
    Ok(bytes)
}

fn edit(word: &str, is_file: bool) -> anyhow::Result<Edit> {
    match (word.split_once('='), word.strip_suffix('-')) {
        (Some((path, local)), _) if is_file => Ok((path.into(), Some(read_file(local.as_ref())?))),
        (Some((name, value)), _) => Ok((name.into(), Some(value.into()))),
        (None, Some(name)) => Ok((name.into(), None)),
        (None, None) => {
            bail!("{word} has no value\n  write {word}=VALUE to set it, or {word}- to remove it")
        }
    }
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    let (is_file, Command::Env(options) | Command::File(options)) =
        (matches!(command, Command::File(_)), command);
    let set = client.get(&daemon_set(&options.workload, &client)?).await?;
    let selector = format!("spec.daemonSet={}", set.metadata().name);
    let existing =
        client.list(&client.key(Kind::Override, ""), &[("fieldSelector", &selector)]).await?;
    let existing = Vec::from_iter(existing.iter().filter_map(Override::of));
    let nodes = match &options.node {
        Some(name) => Vec::from_iter(client.find(&Key::new(Kind::Node, "", name)).await?),
        None => client.list(&Key::new(Kind::Node, "", ""), &[]).await?,
    };
    let nodes = Vec::from_iter(nodes.iter().filter_map(Node::of));
    if options.list {
        let (node, (_, spec)) = nodes
            .first()
            .zip(set.template())
            .context("that board does not exist\n  `drupe get nodes` lists the boards")?;
        return list(board_values::explain(existing, node, spec), options.output);
    }
    let edits = options.changes.iter().map(|word| edit(word, is_file)).collect::<Result<_, _>>()?;
    let batches = match (&options.from_csv, options.node) {
        (Some(path), _) => table::read(path, &nodes)?
            .into_iter()
            .map(|(node, edits)| (Boards::Named(node), edits))
            .collect(),
        (None, Some(node)) => vec![(Boards::Named(node), edits)],
        (None, None) => {
            vec![(Boards::Selected(options.selector.clone().unwrap_or_default()), edits)]
        }
    };
    let writer = Writer {
        set: &set.key(),
        container: &options.container,
        is_file,
        is_secret: options.secret,
        existing,
    };
    // Every row is checked before any is written.
    let plans = batches
        .iter()
        .map(|(boards, edits)| writer.plan(boards, edits))
        .collect::<Result<Vec<_>, _>>()?;
    for plan in plans {
        print_line(&plan.carry_out(&mut client).await?)?;
    }
    if let Some(selector) = &options.selector {
        warn_about_boards(selector, &nodes, options.secret);
    }
    Ok(())
}

fn warn_about_boards(selector: &LabelSelector, nodes: &[&Node], is_secret: bool) {
    let selected = Vec::from_iter(nodes.iter().filter(|it| selector.matches(&it.metadata.labels)));
    let claiming = Vec::from_iter(
        selected.iter().filter(|it| is_secret && !board_values::is_vouched_for(selector, it)),
    );
    if selected.is_empty() {
        print_note(&format!("warning: no board has {selector} now"));
    } else if let [first, ..] = claiming[..] {
        let (count, name) = (claiming.len(), &first.metadata.name);
        print_note(&format!(
            "warning: {count} of these boards get no secret, because only they say that they have {selector}\n  confirm it, as in `drupe label node {name} KEY=VALUE`"
        ));
    }
}

fn list(values: Vec<board_values::Shown>, format: Option<Json>) -> anyhow::Result<()> {
    if format.is_some() {
        return Ok(output::json(&serde_json::json!({ "items": values }))?);
    }
    let row = |it: board_values::Shown| {
        let value = match it.value {
            Some(text) if it.is_file || text.chars().count() > MAX_SHOWN_CHARACTERS => {
                format!("<{} bytes>", text.len())
            }
            Some(text) => replace_controls(&text).replace('\n', "\\n"),
            None => "<hidden>".into(),
        };
        vec![it.container, it.name, value, it.source]
    };
    let head = ["CONTAINER", "NAME", "VALUE", "FROM"].map(String::from).into();
    Ok(print_line(&format_table(&Vec::from_iter(
        [head].into_iter().chain(values.into_iter().map(row)),
    )))?)
}
