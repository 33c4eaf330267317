//! `drupelet card` runs at each boot, and turns the card's `drupe.toml` into files under `/run`.
//!
//! The agent and the system's services read those files, so the root filesystem can stay read-only.

use std::fs;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, bail};
use drupe_config::card::{Card, FILE};
use drupe_config::settings::{Source, check_label_limits};
use drupe_wire::Labels;
use drupe_wire::board_settings::Order;
use drupe_wire::upgrade::Phase;

use super::{cloud_config, files, remote};
use crate::host::image::ZONES;
use crate::state::{SYSTEM_TRIAL, State};

pub(super) const CARD_STATE_DIR: &str = "var/lib/drupe-card";
pub(super) const LAST_GOOD: &str = "last-good";
/// Notepad may add `.txt` to the name, and Windows hides the extension.
const NAMES: [&str; 2] = [FILE, "drupe.toml.txt"];
const CLOUD_CONFIGS: [&str; 3] = ["user-data", "cloud-config.yml", "cloud-config.yaml"];

/// Applies the card's settings.
///
/// If the file has a mistake, this applies the last good settings and then returns the error.
/// Otherwise a typo could take a board off its Wi-Fi until someone visits it.
pub fn apply(boot: &Path, root: &Path) -> anyhow::Result<()> {
    let card_state = State::open(&root.join(CARD_STATE_DIR));
    match read(boot) {
        Ok((card, source, tags)) => {
            let zone = card.time_zone.clone();
            // Someone who has edited the card's network has visited the board, and knows better.
            let is_edited = |old: Card| old.wifi != card.wifi || old.network != card.network;
            let is_newer = last_good(&card_state).is_some_and(|(old, _)| is_edited(old));
            if is_newer && remote::kept(root) != Order::default() {
                _ = remote::keep(&Order::default(), root);
            }
            install(card, tags.clone(), boot, root)?;
            // Report an unknown zone only after the rest is applied. A new board has no last good
            // settings, and it should still join.
            if let Some(zone) = zone.filter(|zone| !root.join(ZONES).join(&**zone).is_file()) {
                bail!(source.error(format!(
                    "there is no time zone {}; write its name as in Europe/London or America/New_York",
                    &*zone
                )));
            }
            // Keep the last good settings during an OS upgrade. After a rollback, the old system
            // may not understand the new file.
            if is_system_on_trial(root) {
                return Ok(());
            }
            card_state?.write(LAST_GOOD, &serde_json::to_vec(&(source.text, tags))?)
        }
        Err(cause) => {
            let Some((card, tags)) = last_good(&card_state) else {
                bail!("{cause}\n  the board is not configured");
            };
            install(card, tags, boot, root)?;
            bail!("{cause}\n  the board uses its last good settings")
        }
    }
}

fn last_good(card_state: &anyhow::Result<State>) -> Option<(Card, Labels)> {
    let saved = card_state.as_ref().ok()?.read(LAST_GOOD).ok()??;
    let (text, tags): (String, _) = serde_json::from_slice(&saved).ok()?;
    let card = Source::new(FILE, text.as_bytes()).and_then(|source| Card::parse(&source));
    Some((card.ok()?, tags))
}

fn is_system_on_trial(root: &Path) -> bool {
    #[derive(serde::Deserialize)]
    struct UpgradeRecord {
        phase: Phase,
    }
    let state = State::inspect(&root.join("var/lib/drupelet"));
    let json = state.and_then(|state| state.read(SYSTEM_TRIAL).ok().flatten());
    json.and_then(|json| serde_json::from_slice::<UpgradeRecord>(&json).ok())
        .is_some_and(|record| record.phase < Phase::Done)
}

/// Returns the parsed settings, the file that they came from, and the tags from any cloud-config.
fn read(boot: &Path) -> Result<(Card, Source, Labels), String> {
    let source = NAMES.iter().find_map(|name| Source::read(&boot.join(name)).transpose());
    let source = source.ok_or(format!(
        "there is no {FILE} on the card; write one, or use `drupe image configure`"
    ))??;
    let card = Card::parse(&source)?;
    if card.token.is_none() && !card.master {
        return Err(
            source.error("it needs a `token` from `drupe token create`, or `master = true`")
        );
    }
    let tags = fleet_metadata(boot)?;
    check_label_limits(&tags.clone().into_iter().chain(card.labels.clone()).collect())
        .map_err(|cause| source.error(format!("with the cloud-config's tags, {cause}")))?;
    Ok((card, source, tags))
}

fn install(mut card: Card, tags: Labels, boot: &Path, root: &Path) -> anyhow::Result<()> {
    card.labels = tags.into_iter().chain(card.labels).collect();
    remote::overlay(&mut card, root);
    write(&files::system(&card), root)?;
    write(&files::drupe(&card, boot), root)
}

fn fleet_metadata(boot: &Path) -> Result<Labels, String> {
    let mut labels = Labels::new();
    for name in CLOUD_CONFIGS {
        if let Some(source) = Source::read(&boot.join(name))? {
            labels.extend(cloud_config::labels(&source)?);
        }
    }
    Ok(labels)
}

fn write(files: &[files::File], root: &Path) -> anyhow::Result<()> {
    files.iter().try_for_each(|file| {
        let path = root.join("run").join(file.path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| {
            let mode = if file.is_secret { 0o600 } else { 0o644 };
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(mode)
                .open(&path)?
                .write_all(file.text.as_bytes())
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}
