//! Reads the platform and the version of a RAUC bundle. Its signature is verified only on the
//! board.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, ensure};
use drupe_model::kinds::upgrade::ReleaseFile;
use drupe_wire::upgrade::{MAX_FILE_BYTES, sha256_of};

use super::Artifact;

/// RAUC's own limit on a signature's size. In the verity format, the signature is at the end of the
/// file and contains the manifest as text.
const SIGNATURE_BYTES: u64 = 64 * 1024;

pub fn read(path: &Path) -> anyhow::Result<Artifact> {
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    ensure!(bytes <= MAX_FILE_BYTES, "it is over {} GiB", MAX_FILE_BYTES >> 30);
    let mut tail = vec![0; usize::try_from(bytes.min(SIGNATURE_BYTES))?];
    file.read_exact_at(&mut tail, bytes.saturating_sub(SIGNATURE_BYTES))?;
    let tail = String::from_utf8_lossy(&tail);
    let section = tail.rsplit_once("[update]\n").map_or("", |(_, rest)| rest);
    let value = |key: &str| {
        let mut lines = section.lines().take_while(|line| !line.starts_with('['));
        lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(String::from)
    };
    let (platform, version) = value("compatible").zip(value("version")).context(
        "it is no RAUC bundle in the verity format, with a version\n  name the .raucb file that `make image` builds",
    )?;
    let file = ReleaseFile { platform, sha256: sha256_of(file)?, bytes, ..ReleaseFile::default() };
    Ok(Artifact { version, file, path: path.into(), offset: 0 })
}
