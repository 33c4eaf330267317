//! Resolves arguments such as `pods`, `pod a b`, `pod/a node/b`, `pods,nodes` and `all` to objects.

use anyhow::{Context, anyhow, bail, ensure};
use drupe_model::problem::closest;
use drupe_model::{Key, Kind, Object, Pod, Typed};

use crate::client::{Client, is_not_found};
use crate::output::print_note;

#[derive(clap::Args)]
pub struct Selector {
    /// Select only objects with these labels, as in ssd=true, !gpu or 'site in (a,b)'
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

    /// Parses the arguments into keys. A key with an empty name means all objects of its kind.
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

    /// Like [`Self::fetch`], but tells the user if nothing matches.
    pub async fn fetch_to_change(
        &self,
        keys: &[Key],
        client: &mut Client,
    ) -> anyhow::Result<Vec<Object>> {
        let objects = self.fetch(keys, client).await?;
        if objects.is_empty() {
            print_note("No resources found.");
        }
        Ok(objects)
    }

    /// Refuses a bare kind unless `--all` is given, so that a command cannot change every object by
    /// accident.
    pub fn require_explicit(&self, keys: &[Key], all: bool) -> anyhow::Result<()> {
        let is_explicit =
            !self.labels.trim().is_empty() || keys.iter().all(|key| !key.name.is_empty());
        ensure!(all || is_explicit, "say which objects: give names, a selector with -l, or --all");
        Ok(())
    }
}

/// Resolves `what` to one pod. It is a pod's name, or KIND/NAME of a workload.
pub async fn choose_pod(what: &str, client: &mut Client) -> anyhow::Result<Key> {
    let (kind, name) = what.split_once('/').unwrap_or(("pod", what));
    let key = client.key(self::kind(kind)?, name);
    let object = client.get(&key).await.map_err(|error| {
        if is_not_found(&error) && !what.contains('/') {
            anyhow!("{error}\n  for a workload's pod, write deployment/{what} or daemonset/{what}")
        } else {
            error
        }
    })?;
    let selector = match &object {
        Object::Pod(_) => return Ok(key),
        other => other
            .selector()
            .with_context(|| format!("{key} is neither a pod nor a workload"))?
            .to_string(),
    };
    // Another workload's pods may match the selector too.
    let query = [("labelSelector", &*selector)];
    let mut owners = vec![object];
    if key.kind == Kind::Deployment {
        let sets = client.list(&client.key(Kind::ReplicaSet, ""), &query).await?;
        owners = controlled_by(&owners, sets);
    }
    let pods = controlled_by(&owners, client.list(&client.key(Kind::Pod, ""), &query).await?);
    let pod = (pods.iter().filter_map(Pod::of))
        .max_by_key(|pod| (pod.is_active(), pod.ready_since().is_some(), pod.node().is_some()))
        .with_context(|| format!("{key} has no pods"))?;
    if pods.len() > 1 {
        print_note(&format!("Found {} pods, using pod/{}", pods.len(), pod.metadata.name));
    }
    Ok(pod.metadata.key(Kind::Pod))
}

fn controlled_by(owners: &[Object], mut objects: Vec<Object>) -> Vec<Object> {
    let is_owner = |uid: &str| owners.iter().any(|owner| owner.metadata().uid == uid);
    objects.retain(|object| object.metadata().controller().is_some_and(|it| is_owner(&it.uid)));
    objects
}
