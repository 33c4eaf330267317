//! Reads the local files that a Compose file refers to.

use std::io;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use drupe_import::compose::{Found, LocalFile, MAX_MOUNT_BYTES, MAX_MOUNT_FILES};

/// Reads the file at `path`, or every file below it if it is a folder.
pub fn read(path: &Path) -> Found {
    let (mut files, mut pending, mut entries, mut bytes) =
        (Vec::new(), vec![path.to_owned()], 0, 0);
    let mut visit = || {
        while let Some(next) = pending.pop() {
            let metadata = next.metadata()?;
            if metadata.is_dir() {
                let inside =
                    next.read_dir()?.take(MAX_MOUNT_FILES + 1).map(|entry| Ok(entry?.path()));
                let inside = inside.collect::<io::Result<Vec<_>>>()?;
                entries += inside.len();
                pending.extend(inside);
            } else if metadata.is_file() {
                let mut data = Vec::new();
                bytes += std::fs::File::open(&next)?
                    .take(MAX_MOUNT_BYTES as u64 + 1)
                    .read_to_end(&mut data)?;
                let path = next.strip_prefix(path).unwrap_or(&next).to_string_lossy().into();
                files.push(LocalFile {
                    path,
                    is_executable: metadata.permissions().mode() & 0o100 != 0,
                    data,
                });
            } else {
                return Err(io::Error::other(format!(
                    "{} is neither a file nor a folder",
                    next.display()
                )));
            }
            if entries > MAX_MOUNT_FILES || bytes > MAX_MOUNT_BYTES {
                return Err(io::Error::other(format!(
                    "it is over {} KiB or {MAX_MOUNT_FILES} files",
                    MAX_MOUNT_BYTES >> 10
                )));
            }
        }
        Ok(())
    };
    match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        _ => visit().map_err(|error| error.to_string())?,
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(Some(files))
}
