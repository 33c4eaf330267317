//! The version of the stored format, and the contents that a new store starts with.

use anyhow::{bail, ensure};
use drupe_model::api::backup::Backup;

const FORMAT: &str = "1";

/// What a store holds before its first start.
pub fn empty_store() -> Backup {
    Backup { settings: [("format".into(), FORMAT.into())].into(), ..Backup::default() }
}

/// What a new store must hold to carry on from the backup.
pub fn for_restore(mut backup: Backup) -> anyhow::Result<Backup> {
    require_format(&backup)?;
    // The lost master may have started again since, and clients may hold its versions.
    let starts: u64 = backup.settings.get("starts").map_or(Ok(0), |starts| starts.parse())?;
    backup.settings.insert("starts".into(), starts.saturating_add(1000).to_string());
    Ok(backup)
}

pub(crate) fn require_format(contents: &Backup) -> anyhow::Result<()> {
    let Some(format) = contents.settings.get("format") else { bail!("it is no store of Drupe's") };
    ensure!(
        format == FORMAT,
        "the store has format {format}, and this drupe reads {FORMAT}\n  upgrade drupe"
    );
    Ok(())
}
