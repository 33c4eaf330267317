//! Turns each join token in a board's files into a replacement token, once the board has joined. A
//! stolen card then cannot be used to join other boards.
//!
//! Only the digits of the secret change, and they are overwritten in place. So a power cut cannot
//! lose a file, and no free block keeps the old secret. Each start finishes any files that are
//! left.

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

use super::CARD_STATE_DIR;
use super::apply::LAST_GOOD;
use crate::backoff::Backoff;
use crate::config::Config;
use crate::host::program;
use crate::state::{Outbox, State, write_in_place};

/// Where `drupelet card` writes the agent's settings.
const SETTINGS_FROM_CARD: &str = "run/drupe/drupelet.toml";
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// The files that can hold a token.
struct TokenFiles {
    settings: PathBuf,
    card: Option<CardFiles>,
}

struct CardFiles {
    boot: PathBuf,
    card_state: PathBuf,
}

impl TokenFiles {
    fn of(config: &Config) -> Option<Self> {
        let settings = config.file.clone()?;
        let depth = Path::new(SETTINGS_FROM_CARD).components().count();
        let root =
            settings.ancestors().nth(depth).filter(|_| settings.ends_with(SETTINGS_FROM_CARD));
        // A card's `facts.d` is at the top of its FAT partition.
        let card = root.zip(config.facts_dir.parent()).map(|(root, boot)| CardFiles {
            boot: boot.into(),
            card_state: root.join(CARD_STATE_DIR),
        });
        Some(Self { settings, card })
    }

    /// Returns the new contents of each file that has a join token. Every small file beside
    /// `drupe.toml` is checked, because editors and people leave copies.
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
        let card_state = State::inspect(&self.card.as_ref()?.card_state)?;
        let contents = replaced(&card_state.read(LAST_GOOD).ok()??, node)?;
        Some((card_state, contents))
    }

    fn have_join_token(&self, node: &str) -> bool {
        self.changed_last_good(node).is_some() || !self.changed_files(node).is_empty()
    }

    /// Replaces the token in every file.
    ///
    /// The last good settings go first. If they differed from the card at the next boot, they would
    /// be saved again by a rename, which would leave the old secret in a free block.
    fn replace(&self, node: &str) -> anyhow::Result<()> {
        if let Some((card_state, contents)) = self.changed_last_good(node) {
            card_state.overwrite(LAST_GOOD, &contents)?;
        }
        self.changed_files(node).iter().try_for_each(|(path, text)| write_in_place(path, text))
    }

    /// Replaces the token from inside the agent. systemd makes `/boot` read-only for the agent, so
    /// this may need a separate unit.
    async fn replace_from_agent(&self, node: &str) -> anyhow::Result<()> {
        let is_read_only = |error: &io::Error| error.kind() == ErrorKind::ReadOnlyFilesystem;
        match self.replace(node) {
            Err(error) if self.card.is_some() && error.downcast_ref().is_some_and(is_read_only) => {
                let (agent, settings) = (std::env::current_exe()?, self.settings.to_string_lossy());
                let command =
                    [&agent.to_string_lossy(), "replace-token", node, "--config", &settings];
                program::run_as_unit(&command, COMMAND_TIMEOUT).await
            }
            result => result,
        }
    }
}

/// Returns the text with each join token replaced, or `None` if it has no join token.
fn replaced(text: &[u8], node: &str) -> Option<Vec<u8>> {
    const SECRET_START: usize = PREFIX.len() + "01020304-".len();
    const SECRET_DIGITS: usize = 32;
    // Skip zero bytes, so that a token in UTF-16 is found in the same way as one in UTF-8.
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

/// Returns a task that replaces the join token.
///
/// A board that joined at an earlier start first waits until it is connected, because it may need
/// the token to join again.
pub(crate) fn replace_once_joined(
    config: &Config,
    node: &str,
    has_just_joined: bool,
    outbox: &Outbox,
) -> impl Future<Output = ()> + use<> {
    let files = TokenFiles::of(config).filter(|files| files.have_join_token(node));
    let (node, outbox) = (node.to_owned(), outbox.clone());
    async move {
        let Some(files) = files else { return };
        while !has_just_joined && !outbox.is_connected() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let report = |present, message| {
            let kind = "JoinTokenOnCard".into();
            outbox.set_condition(&Condition { kind, present: Some(present), message });
        };
        let mut backoff = Backoff::up_to(Duration::from_secs(3600));
        while let Err(error) = files.replace_from_agent(&node).await {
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

/// Runs `drupelet replace-token`, which remounts the card's FAT partition to write to it.
pub async fn replace_on_read_only_card(config: &Config, node: &str) -> anyhow::Result<()> {
    let files = TokenFiles::of(config).context("there is no settings file; pass --config")?;
    let card = files.card.as_ref().context("these settings do not come from a card")?;
    let (boot, card_state) = (card.boot.to_string_lossy(), card.card_state.to_string_lossy());
    let run = async |name, words: &[&str]| program::output(name, words, COMMAND_TIMEOUT).await;

    let is_read_only = statvfs(&card.boot)?.f_flag.contains(StatVfsMountFlags::RDONLY);
    if is_read_only {
        run("mount", &["-o", "remount,rw", &boot]).await?;
    }
    let result = files.replace(node);
    // Discard free blocks, which may hold earlier versions of the files. Some cards cannot do this.
    let state_mount =
        run("findmnt", &["--noheadings", "--output=TARGET", "--target", &card_state]).await;
    for mount in [&*boot, state_mount.unwrap_or_default().trim()] {
        _ = run("fstrim", &[mount]).await;
    }
    if is_read_only {
        run("mount", &["-o", "remount,ro", &boot]).await?;
    }
    rustix::fs::sync();
    result
}
