//! Once a board has joined, each join token in its files becomes a replacement token. So whoever
//! steals the card cannot join other boards with it.
//!
//! Only the secret's digits change, and they are written over the old ones. A power cut can then
//! lose no file, and no free block keeps the old secret. Each start finishes what is left.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use drupe_config::settings::MAX_BYTES;
use drupe_wire::report::Condition;
use drupe_wire::sha256;
use drupe_wire::text::sanitize;
use drupe_wire::token::{PREFIX, is_replacement, replacement_secret};
use hex::FromHex;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tracing::info;

use super::apply::{LAST_GOOD, MEMORY};
use crate::backoff::Backoff;
use crate::config::Config;
use crate::host::program;
use crate::state::{Outbox, State, write_in_place};

/// Where `drupelet card` writes the agent's settings.
const SETTINGS_FROM_CARD: &str = "run/drupe/drupelet.toml";
const COMMAND_TIME: Duration = Duration::from_secs(300);

/// The places that can hold a token.
struct Places {
    settings: PathBuf,
    card: Option<CardPlaces>,
}

struct CardPlaces {
    boot: PathBuf,
    memory: PathBuf,
}

impl Places {
    fn of(config: &Config) -> Option<Self> {
        let settings = config.file.clone()?;
        let depth = Path::new(SETTINGS_FROM_CARD).components().count();
        let root =
            settings.ancestors().nth(depth).filter(|_| settings.ends_with(SETTINGS_FROM_CARD));
        // A card's `facts.d` is at the top of its FAT partition.
        let card = root
            .zip(config.facts_dir.parent())
            .map(|(root, boot)| CardPlaces { boot: boot.into(), memory: root.join(MEMORY) });
        Some(Self { settings, card })
    }

    /// Every small file beside `drupe.toml` counts, because editors and people leave copies.
    fn changed_files(&self, node: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let entries = self.card.iter().flat_map(|card| card.boot.read_dir()).flatten().flatten();
        let is_small = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES as u64)
        };
        let paths = entries.map(|entry| entry.path()).chain([self.settings.clone()]);
        paths
            .filter(is_small)
            .filter_map(|path| Some((replaced(&fs::read(&path).ok()?, node)?, path)))
            .map(|(contents, path)| (path, contents))
            .collect()
    }

    fn changed_last_good(&self, node: &str) -> Option<(State, Vec<u8>)> {
        let memory = State::inspect(&self.card.as_ref()?.memory)?;
        let contents = replaced(&memory.read(LAST_GOOD).ok()??, node)?;
        Some((memory, contents))
    }

    fn have_join_token(&self, node: &str) -> bool {
        self.changed_last_good(node).is_some() || !self.changed_files(node).is_empty()
    }

    /// The last good copy comes first. If it differed from a finished card, the next boot would
    /// save it anew, and so leave its old secret in a free block.
    fn replace(&self, node: &str) -> anyhow::Result<()> {
        if let Some((memory, contents)) = self.changed_last_good(node) {
            memory.overwrite(LAST_GOOD, &contents)?;
        }
        self.changed_files(node).iter().try_for_each(|(path, text)| write_in_place(path, text))
    }

    /// systemd keeps `/boot` read-only for the agent, so a unit of its own must write there.
    async fn replace_from_agent(&self, node: &str) -> anyhow::Result<()> {
        let is_read_only = |error: &io::Error| error.kind() == ErrorKind::ReadOnlyFilesystem;
        match self.replace(node) {
            Err(error) if self.card.is_some() && error.downcast_ref().is_some_and(is_read_only) => {
                let (agent, settings) = (std::env::current_exe()?, self.settings.to_string_lossy());
                let command =
                    [&agent.to_string_lossy(), "replace-token", node, "--config", &settings];
                program::run_as_unit(&command, COMMAND_TIME).await
            }
            result => result,
        }
    }
}

/// The text with each join token replaced, or nothing if it has none.
fn replaced(text: &[u8], node: &str) -> Option<Vec<u8>> {
    const SECRET_START: usize = PREFIX.len() + "01020304-".len();
    const SECRET_DIGITS: usize = 32;
    // Without its zero bytes, a token in UTF-16 reads as it does in UTF-8.
    let (offsets, letters): (Vec<usize>, Vec<u8>) =
        text.iter().copied().enumerate().filter(|(_, byte)| *byte != 0).unzip();
    let mut result = text.to_vec();
    for (start, token) in letters.windows(SECRET_START + SECRET_DIGITS).enumerate() {
        if token.starts_with(PREFIX.as_bytes())
            && let Ok(secret) = <[u8; 16]>::from_hex(&token[SECRET_START..])
            && !is_replacement(&secret)
        {
            let digits = hex::encode(replacement_secret(&sha256(&secret), node));
            for (offset, digit) in offsets[start + SECRET_START..].iter().zip(digits.bytes()) {
                result[*offset] = digit;
            }
        }
    }
    (result != text).then_some(result)
}

/// A board that joined at an earlier start waits for its link, since it may need the token to join again.
pub(crate) fn replace_once_joined(
    config: &Config,
    node: &str,
    has_just_joined: bool,
    outbox: &Outbox,
) -> impl Future<Output = ()> + use<> {
    let places = Places::of(config).filter(|places| places.have_join_token(node));
    let (node, outbox) = (node.to_owned(), outbox.clone());
    async move {
        let Some(places) = places else { return };
        while !has_just_joined && !outbox.is_linked() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let report = |present, message| {
            let kind = "JoinTokenOnCard".into();
            outbox.set_condition(&Condition { kind, present: Some(present), message });
        };
        let mut backoff = Backoff::up_to(Duration::from_secs(3600));
        while let Err(error) = places.replace_from_agent(&node).await {
            let message = sanitize(&format!(
                "whoever takes this card can join other boards, until you revoke its token: {error:#}"
            ));
            report(true, message.clone());
            backoff.wait(message).await;
        }
        report(false, String::new());
        info!("the token in this board's settings is now good only to replace {node}");
    }
}

/// `drupelet replace-token`.
pub async fn replace_on_read_only_card(config: &Config, node: &str) -> anyhow::Result<()> {
    let places = Places::of(config).context("there is no settings file; pass --config")?;
    let card = places.card.as_ref().context("these settings do not come from a card")?;
    let (boot, memory) = (card.boot.to_string_lossy(), card.memory.to_string_lossy());
    let run = async |name, words: &[&str]| program::output(name, words, COMMAND_TIME).await;

    let is_read_only = statvfs(&card.boot)?.f_flag.contains(StatVfsMountFlags::RDONLY);
    if is_read_only {
        run("mount", &["-o", "remount,rw", &boot]).await?;
    }
    let result = places.replace(node);
    // Earlier versions of the files may be in free blocks. Not every card can discard those.
    let memory_mount =
        run("findmnt", &["--noheadings", "--output=TARGET", "--target", &memory]).await;
    for mount in [&*boot, memory_mount.unwrap_or_default().trim()] {
        _ = run("fstrim", &[mount]).await;
    }
    if is_read_only {
        run("mount", &["-o", "remount,ro", &boot]).await?;
    }
    rustix::fs::sync();
    result
}
