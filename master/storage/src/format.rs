//! The version of the stored format, and the contents that a new or a restored store starts with.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::{bail, ensure};
use drupe_model::api::backup::{self, Contents, Settings, Visit};

const FORMAT: &str = "1";

/// Returns the contents of a store before its first start.
pub fn empty_store() -> Settings {
    [("format".into(), FORMAT.into())].into()
}

/// A backup, as the contents of a restored store.
pub struct Restored {
    file: File,
    settings: Settings,
}

impl Restored {
    /// Checks the whole backup.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut file = File::open(path)?;
        // The backup is read twice, which a pipe does not allow.
        if !file.metadata()?.is_file() {
            let mut copy = tempfile::tempfile()?;
            std::io::copy(&mut file, &mut copy)?;
            file = copy;
        }
        file.rewind()?;
        let mut settings = backup::read(&file, &mut |_, _| Ok(()))?;
        require_format(&settings)?;
        // The old master may have restarted after the backup, and clients may hold its resource
        // versions. Skip far past those.
        let starts: u64 = settings.get("starts").map_or(Ok(0), |starts| starts.parse())?;
        settings.insert("starts".into(), starts.saturating_add(1000).to_string());
        Ok(Self { file, settings })
    }
}

impl Contents for Restored {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn objects(&self, visit: Visit) -> anyhow::Result<()> {
        (&self.file).rewind()?;
        backup::read(&self.file, visit).map(drop)
    }
}

pub(crate) fn require_format(settings: &Settings) -> anyhow::Result<()> {
    let Some(format) = settings.get("format") else { bail!("it is not a Drupe store") };
    ensure!(
        format == FORMAT,
        "the store has format {format}, and this drupe reads {FORMAT}\n  upgrade drupe"
    );
    Ok(())
}
