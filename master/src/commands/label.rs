//! `drupe label`.

use anyhow::{anyhow, bail, ensure};
use drupe_model::{Node, Object, Typed};
use drupe_wire::names;
use hyper::Method;
use serde_json::{Map, Value, json};

use crate::client::{Client, path};
use crate::output;
use crate::output::{Json, print_line, print_note};
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  drupe label node pi-4 site=barn ssd=true
  drupe label node pi-4 site-                  removes the label
  drupe label nodes -l site=barn power=solar")]
pub struct Options {
    /// A kind and any number of names, then KEY=VALUE to set a label and KEY- to remove one
    #[arg(value_name = "KIND [NAME] LABEL", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Label all objects of this kind
    #[arg(long)]
    all: bool,
    /// Allow changing a label that a user has already set
    #[arg(long)]
    overwrite: bool,
    /// Print the resulting objects
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let first = options.words.iter().position(|word| word.contains('=') || word.ends_with('-'));
    let (what, changes) = options.words.split_at(first.unwrap_or(options.words.len()));
    ensure!(!changes.is_empty(), "give a label to set as KEY=VALUE, or one to remove as KEY-");
    let labels: Map<_, _> = changes
        .iter()
        .map(|word| change(word))
        .collect::<Result<_, _>>()
        .map_err(|e| anyhow!(e))?;

    let keys = options.selector.keys(what, &client)?;
    options.selector.require_explicit(&keys, options.all)?;
    let objects = options.selector.fetch_to_change(&keys, &mut client).await?;
    if !options.overwrite {
        objects.iter().try_for_each(|object| refuse_overwrite(object, &labels))?;
    }
    let mut results = Vec::new();
    for object in &objects {
        let patch = json!({ "metadata": { "labels": labels } });
        results.push(client.send(Method::PATCH, &path(&object.key(), &[]), Some(&patch)).await?);
        client.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
        if options.output.is_none() {
            print_line(&format!("{} labeled", object.key()))?;
        }
    }
    if options.output.is_some() {
        let is_selection = keys.iter().any(|key| key.name.is_empty());
        output::json(&output::one_or_list(results, is_selection))?;
    }
    Ok(())
}

/// Parses `KEY=VALUE` or `KEY-`. The latter gives null, which removes the label in a merge patch.
fn change(word: &str) -> Result<(String, Value), String> {
    match word.strip_suffix('-').filter(|_| !word.contains('=')) {
        Some(key) => names::label(key, "").map(|()| (key.into(), Value::Null)),
        None => names::parse_label(word).map(|(key, value)| (key, value.into())),
    }
}

/// On a node, only labels that an operator has set are protected. Overriding what the board reports
/// needs no --overwrite.
fn refuse_overwrite(object: &Object, labels: &Map<String, Value>) -> anyhow::Result<()> {
    let guarded = Node::of(object)
        .map_or(&*object.metadata().labels, |node| &node.status.attributes.operator);
    for (key, old) in guarded {
        if labels.get(key).is_some_and(|new| !new.is_null() && new != old) {
            bail!("{} already has {key}={old}\n  add --overwrite to change it", object.key());
        }
    }
    Ok(())
}
