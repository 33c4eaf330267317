//! The master's data directory.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;

/// Creates the directory if it is missing, readable only by its owner. Returns its absolute path.
pub fn create(dir: &Path) -> anyhow::Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(|error| {
        anyhow!(
            "cannot make {}: {error}\n  run as root, or choose another --data-dir",
            dir.display()
        )
    })?;
    Ok(dir)
}
