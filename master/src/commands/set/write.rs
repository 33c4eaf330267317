//! Turns changes to some boards' values into writes of their Override and its Secret.

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use drupe_model::hash::short_hash;
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Kind, Object, Override, Secret, Typed};
use hyper::Method;

use crate::client::{Client, path};
use crate::output::print_note;

pub enum Boards {
    Named(String),
    Selected(LabelSelector),
}

/// A variable's name or a file's path, with its new value or `None` to remove it.
pub type Edit = (String, Option<Vec<u8>>);

pub struct Writer<'a> {
    pub set: &'a Key,
    pub container: &'a str,
    pub is_file: bool,
    pub is_secret: bool,
    /// The DaemonSet's Overrides.
    pub existing: Vec<&'a Override>,
}

pub struct Plan<'a> {
    old: Option<&'a Override>,
    new: Override,
    /// The Secret that this command keeps for the Override.
    secret: Key,
    /// The keys to set in that Secret, or to remove from it.
    secret_edits: Vec<Edit>,
}

impl<'a> Writer<'a> {
    fn blank(&self, boards: &Boards) -> Override {
        let mut new = Override::default();
        (new.spec.daemon_set, new.spec.container) =
            (self.set.name.to_string(), self.container.into());
        let part = match boards {
            Boards::Named(node) => node.clone(),
            Boards::Selected(selector) => format!("selector-{}", short_hash(&selector.to_string())),
        };
        match boards {
            Boards::Named(node) => new.spec.node_name.clone_from(node),
            Boards::Selected(selector) => new.spec.node_selector = Some(selector.clone()),
        }
        new.metadata.name =
            format!("{}.{part}.{}", self.set.name, self.container).trim_end_matches('.').into();
        new.metadata.namespace.clone_from(&self.set.namespace);
        new
    }

    pub fn plan(&self, boards: &Boards, edits: &[Edit]) -> anyhow::Result<Plan<'a>> {
        let blank = self.blank(boards);
        let is_it = |it: &&Override| {
            (it.spec.boards(), &it.spec.container, it.spec.node_selector.is_some())
                == (blank.spec.boards(), &blank.spec.container, blank.spec.node_selector.is_some())
        };
        // Of several for the same boards, the last by name counts.
        let old = self.existing.iter().copied().rfind(is_it);
        let mut new = old.cloned().unwrap_or(blank);
        let (own, spec, mut secret_edits) =
            (format!("override.{}", new.metadata.name), &mut new.spec, Vec::new());
        let has_other_secret = spec.has_secrets() && spec.secret_name != own;
        ensure!(
            !(self.is_secret && has_other_secret),
            "override/{} takes its secrets from secret/{}\n  edit that Secret instead",
            new.metadata.name,
            spec.secret_name
        );
        for (name, value) in edits {
            let key =
                if self.is_file { format!("file-{}", short_hash(name)) } else { name.clone() };
            let was_secret = if self.is_file {
                spec.secret_files.remove(name).is_some()
            } else {
                spec.secret_env.extract_if(.., |it| it == name).count() > 0
            };
            // Leaving the flag out by mistake must not show a secret to every viewer.
            ensure!(
                !was_secret || self.is_secret || value.is_none(),
                "{name} is a secret for {}\n  add --secret, or first remove it with {name}-",
                spec.boards()
            );
            let plain = if self.is_file { &mut spec.files } else { &mut spec.env };
            plain.remove(name);
            match value {
                Some(_) if self.is_secret && self.is_file => {
                    _ = spec.secret_files.insert(name.clone(), key.clone())
                }
                Some(_) if self.is_secret => spec.secret_env.push(name.clone()),
                Some(bytes) => {
                    _ = plain.insert(
                        name.clone(),
                        String::from_utf8(bytes.clone()).ok().with_context(|| {
                            format!(
                                "{name} is not UTF-8 text\n  add --secret, which takes any bytes"
                            )
                        })?,
                    )
                }
                None => {}
            }
            secret_edits.extend(
                (!has_other_secret && (self.is_secret || was_secret)).then(|| (key, value.clone())),
            );
        }
        spec.secret_env.sort();
        if !has_other_secret || !spec.has_secrets() {
            spec.secret_name = if spec.has_secrets() { own.clone() } else { String::new() };
        }
        drupe_model::read(&Object::from(new.clone()).to_json()).map_err(|problems| {
            anyhow!("the values for {} are invalid: {}", new.spec.boards(), problems[0])
        })?;
        Ok(Plan {
            old,
            secret: Key::new(Kind::Secret, &self.set.namespace, &own),
            new,
            secret_edits,
        })
    }
}

/// Replaces the object. Its resource version guards against another writer.
async fn replace(object: Object, client: &mut Client) -> anyhow::Result<()> {
    client.send(Method::PUT, &path(&object.key(), &[]), Some(&object.to_json())).await.map(drop)
}

impl Plan<'_> {
    /// Returns a line that says what has happened.
    pub async fn carry_out(self, client: &mut Client) -> anyhow::Result<String> {
        let found =
            if self.secret_edits.is_empty() { None } else { client.find(&self.secret).await? };
        let stored = found.as_ref().and_then(Secret::of);
        let mut secret = stored.cloned().unwrap_or_default();
        (secret.metadata.name, secret.metadata.namespace) =
            (self.secret.name.clone(), self.secret.namespace.clone());
        for (key, value) in &self.secret_edits {
            secret.data.remove(key);
            secret
                .data
                .extend(value.as_ref().map(|value| (key.clone(), BASE64_STANDARD.encode(value))));
        }
        let (has_new_secrets, is_emptied) = (
            stored.is_none_or(|it| it.data != secret.data) && !secret.data.is_empty(),
            stored.is_some() && secret.data.is_empty(),
        );
        match (has_new_secrets, stored) {
            (true, Some(_)) => replace(secret.into(), client).await?,
            (true, None) => _ = client.create(secret).await?,
            (false, _) => {}
        }
        let (key, mut warnings) = (self.new.metadata.key(Kind::Override), Vec::new());
        let verb = match (self.old, self.new.spec.has_values()) {
            (Some(old), true) if old.spec == self.new.spec => {
                if has_new_secrets {
                    "configured"
                } else {
                    "unchanged"
                }
            }
            (Some(_), true) => replace(self.new.into(), client).await.map(|()| "configured")?,
            (Some(_), false) => client.delete(&key).await.map(|()| "deleted")?,
            (None, true) => {
                client.create(self.new).await?;
                warnings.clone_from(&client.warnings);
                "created"
            }
            (None, false) => "unchanged",
        };
        warnings.iter().for_each(|warning| print_note(&format!("warning: {key}: {warning}")));
        if is_emptied {
            client.delete(&self.secret).await?;
        }
        Ok(format!("{key} {verb}"))
    }
}
