//! `drupe taint`.

use anyhow::{anyhow, bail, ensure};
use drupe_model::taint::Taint;
use drupe_model::{Node, Typed};
use serde_json::json;

use crate::client::Client;
use crate::output::print_line;
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = "\
The effects are NoSchedule, PreferNoSchedule and NoExecute.

Examples:
  drupe taint node pi-4 power=solar:NoSchedule
  drupe taint node pi-4 power-                     removes the taint")]
pub struct Options {
    /// The word node and any number of names, then KEY[=VALUE]:EFFECT to add a taint and KEY[:EFFECT]- to remove one
    #[arg(value_name = "node [NAME] TAINT", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Taint every node
    #[arg(long)]
    all: bool,
    /// Allow changing a taint's value
    #[arg(long)]
    overwrite: bool,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let first =
        options.words.iter().position(|word| word.contains([':', '=']) || word.ends_with('-'));
    let (what, changes) = options.words.split_at(first.unwrap_or(options.words.len()));
    ensure!(
        !changes.is_empty(),
        "give a taint to add as KEY=VALUE:NoSchedule, or one to remove as KEY-"
    );
    let keys = options.selector.keys(what, &client)?;
    options.selector.require_explicit(&keys, options.all)?;

    let mut patches = Vec::new();
    for object in options.selector.fetch_to_change(&keys, &mut client).await? {
        let (key, node) = (object.key(), Node::of(&object));
        let mut taints = node
            .ok_or_else(|| anyhow!("{key} is not a node, and only nodes have taints"))?
            .spec
            .taints
            .clone();
        for word in changes {
            change(&mut taints, word, options.overwrite)
                .map_err(|error| error.context(key.clone()))?;
        }
        // The patch replaces the whole list, so the resource version guards against a concurrent
        // change.
        patches.push((key, json!({ "metadata": { "resourceVersion": object.metadata().resource_version }, "spec": { "taints": taints } })));
    }
    let verb = if changes.iter().all(|word| word.ends_with('-')) { "untainted" } else { "tainted" };
    for (key, patch) in patches {
        client.patch(&key, patch).await?;
        print_line(&format!("{key} {verb}"))?;
    }
    Ok(())
}

fn change(taints: &mut Vec<Taint>, word: &str, overwrite: bool) -> anyhow::Result<()> {
    let (text, removes) = word.strip_suffix('-').map_or((word, false), |text| (text, true));
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let effect = match serde_json::from_value(json!(effect)) {
        Err(_) if removes && effect.is_empty() => None,
        Err(_) => bail!("{word} must end in :NoSchedule, :PreferNoSchedule or :NoExecute"),
        Ok(effect) => Some(effect),
    };
    let old: Vec<_> = taints
        .extract_if(.., |old| old.key == key && (effect.is_none() || old.effect == effect))
        .collect();
    match old.first() {
        None if removes => bail!("it has no taint {text}"),
        Some(old) if !removes && !overwrite && old.value != value => {
            bail!("it already has {old}\n  add --overwrite to change it")
        }
        _ => taints.extend((!removes).then(|| Taint {
            key: key.into(),
            value: value.into(),
            effect,
            time_added: None,
        })),
    }
    Ok(())
}
