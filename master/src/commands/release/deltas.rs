//! Makes the deltas of an upgrade, from the earlier versions that lie beside its file.
//!
//! They are made on the user's machine, because a system is too large for a master on a small card.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Context;
use drupe_model::kinds::upgrade::{ReleaseDelta, ReleaseFile};
use drupe_wire::upgrade::{Part, sha256_of};
use tempfile::NamedTempFile;

use super::{Artifact, agents, bundle};
use crate::output::progress;

/// The folder beside a bundle in which `make image` keeps each system's root filesystem.
const SYSTEMS: &str = "systems";
/// What `make image` adds to a bundle's name, for the same bundle without compression.
const UNCOMPRESSED: &str = "uncompressed";

fn open(artifact: &Artifact) -> io::Result<impl Read + use<>> {
    let mut file = File::open(&artifact.path)?;
    file.seek(SeekFrom::Start(artifact.offset)).map(|_| file.take(artifact.file.bytes))
}

/// Returns the delta from the version `from` and its file, or why there can be none.
pub fn make(
    part: Part,
    artifact: &Artifact,
    from: &str,
) -> anyhow::Result<(ReleaseDelta, NamedTempFile)> {
    let (platform, folder) =
        (&artifact.file.platform, Path::new(".").join(&artifact.path).with_file_name(""));
    let uncompressed;
    let (source, target) = match part {
        Part::Agent => (earlier_agent(&folder, platform, from)?, artifact),
        Part::Os => {
            let root = folder.join(SYSTEMS).join(format!("{platform}-{from}.img"));
            let source =
                File::open(&root).with_context(|| format!("cannot read {}", root.display()))?;
            let path: PathBuf = artifact.path.with_added_extension(UNCOMPRESSED);
            uncompressed =
                bundle::read(&path).with_context(|| format!("cannot use {}", path.display()))?;
            let is_same = (&uncompressed.version, &uncompressed.file.platform)
                == (&artifact.version, platform);
            anyhow::ensure!(is_same, "{} is of another system", path.display());
            (source, &uncompressed)
        }
    };
    let ReleaseFile { sha256: result_sha256, bytes: result_bytes, .. } = target.file.clone();
    let (file, bar) =
        (NamedTempFile::new()?, progress(&format!("Making the delta from {from}"), result_bytes));
    drupe_delta::make(
        &source,
        &[],
        &mut bar.wrap_read(open(target)?),
        &mut BufWriter::new(file.as_file()),
    )?;
    let (sha256, bytes) = (sha256_of(file.reopen()?)?, file.as_file().metadata()?.len());
    anyhow::ensure!(bytes < artifact.file.bytes, "the delta would be no smaller");
    Ok((ReleaseDelta { from: from.into(), sha256, bytes, result_sha256, result_bytes }, file))
}

/// Returns the program of that version, from any release in the folder.
fn earlier_agent(folder: &Path, platform: &str, version: &str) -> anyhow::Result<File> {
    let paths = folder.read_dir()?.flatten().map(|entry| entry.path());
    let releases =
        paths.filter(|it| it.is_file() && it.extension().is_some_and(|it| it == "release"));
    let mut programs = releases.filter_map(|path| agents::read(&path).ok()).flatten();
    let found = programs.find(|it| it.version == version && it.file.platform == platform);
    let found = found.with_context(|| format!("no release of {version} is in the same folder"))?;
    let mut file = tempfile::tempfile()?;
    io::copy(&mut open(&found)?, &mut file)?;
    Ok(file)
}
