//! The version of the stored format, and the contents that a new store starts with.

use anyhow::{bail, ensure};
use drupe_model::api::backup::Backup;

const FORMAT: &str = "1";

/// Returns the contents of a store before its first start.
pub fn empty_store() -> Backup {
    Backup { settings: [("format".into(), FORMAT.into())].into(), ..Backup::default() }
}

/// Turns a backup into the contents of a restored store.
pub fn for_restore(mut backup: Backup) -> anyhow::Result<Backup> {
    require_format(&backup)?;
    // The old master may have restarted after the backup, and clients may hold its resource
    // versions. Skip far past those.
    let starts: u64 = backup.settings.get("starts").map_or(Ok(0), |starts| starts.parse())?;
    backup.settings.insert("starts".into(), starts.saturating_add(1000).to_string());
    Ok(backup)
}

pub(crate) fn require_format(contents: &Backup) -> anyhow::Result<()> {
    let Some(format) = contents.settings.get("format") else { bail!("it is not a Drupe store") };
    ensure!(
        format == FORMAT,
        "the store has format {format}, and this drupe reads {FORMAT}\n  upgrade drupe"
    );
    Ok(())
}
