//! Which objects a command line means: `pods`, `pod a b`, `pod/a node/b`, `pods,nodes` or `all`.

use anyhow::{anyhow, bail, ensure};
use drupe_model::problem::closest;
use drupe_model::{Key, Kind, Object};

use crate::client::Client;

#[derive(clap::Args)]
pub struct Selector {
    /// Only those with these labels, as in ssd=true, !gpu or 'site in (a,b)'
    #[arg(
        short = 'l',
        long = "selector",
        value_name = "SELECTOR",
        default_value = "",
        hide_default_value = true
    )]
    pub labels: String,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

pub fn kind(word: &str) -> anyhow::Result<Kind> {
    let lower = word.to_lowercase();
    let (name, group) =
        lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
    let is_meant = |kind: &Kind| {
        let is_named = kind.plural() == name
            || kind.name().eq_ignore_ascii_case(name)
            || kind.short_names().contains(&name);
        is_named && group.is_none_or(|group| group == kind.group())
    };
    Kind::ALL.iter().copied().find(is_meant).ok_or_else(|| {
        match closest(word, Kind::ALL.iter().map(|kind| kind.plural())) {
            Some(near) => anyhow!("Drupe has no kind {word:?}\n  did you mean {near}?"),
            None => anyhow!(
                "Drupe has no kind {word:?}\n  a name goes after its kind, as in deployment/web; `drupe get --help` lists the kinds"
            ),
        }
    })
}

impl Selector {
    pub fn none() -> Self {
        Self { labels: String::new(), all_namespaces: false }
    }

    /// A key with no name stands for all of its kind.
    pub fn keys(&self, words: &[String], client: &Client) -> anyhow::Result<Vec<Key>> {
        let named = |kind, name: &str| {
            ensure!(!name.is_empty(), "a name is empty");
            ensure!(
                self.labels.is_empty() && !self.all_namespaces,
                "give either names, or -l and -A"
            );
            Ok(client.key(kind, name))
        };
        let [first, names @ ..] = words else { bail!("name a kind, such as pods or nodes") };
        if first.contains('/') {
            let pair = |word: &String| match word.split_once('/') {
                Some((word, name)) => named(kind(word)?, name),
                None => bail!("write {word:?} as KIND/NAME, like the one before it"),
            };
            return words.iter().map(pair).collect();
        }
        let mut kinds = Vec::new();
        for word in first.split(',') {
            match word {
                "all" => kinds.extend(Kind::ALL.iter().filter(|kind| kind.is_in_all())),
                word => kinds.push(kind(word)?),
            }
        }
        if names.is_empty() {
            let namespace = if self.all_namespaces { "" } else { client.namespace() };
            return Ok(kinds.into_iter().map(|kind| Key::new(kind, namespace, "")).collect());
        }
        kinds.into_iter().flat_map(|kind| names.iter().map(move |name| named(kind, name))).collect()
    }

    pub async fn fetch(&self, keys: &[Key], client: &mut Client) -> anyhow::Result<Vec<Object>> {
        let mut objects = Vec::new();
        for key in keys {
            if key.name.is_empty() {
                objects.extend(client.list(key, &[("labelSelector", &self.labels)]).await?);
            } else {
                objects.push(client.get(key).await?);
            }
        }
        Ok(objects)
    }

    /// It says so if there is nothing to change.
    pub async fn fetch_to_change(
        &self,
        keys: &[Key],
        client: &mut Client,
    ) -> anyhow::Result<Vec<Object>> {
        let objects = self.fetch(keys, client).await?;
        if objects.is_empty() {
            super::output::remark("No resources found.");
        }
        Ok(objects)
    }

    /// For commands that change things, where a bare kind must not mean all of it by accident.
    pub fn require_narrow(&self, keys: &[Key], all: bool) -> anyhow::Result<()> {
        let is_narrow =
            !self.labels.trim().is_empty() || keys.iter().all(|key| !key.name.is_empty());
        ensure!(all || is_narrow, "say which: give names, a selector with -l, or --all");
        Ok(())
    }
}
