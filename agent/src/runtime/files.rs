//! Small operations on files.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use super::api::Error;

pub(super) fn write_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Precondition(format!("cannot write {}: {error}", path.display()))
}

/// Replaces a file atomically, and syncs it so that it survives a power cut.
pub(super) fn write_durably(path: &Path, data: &[u8], mode: u32) -> io::Result<()> {
    let partial = path.with_added_extension("new");
    let mut file = fs::File::create(&partial)?;
    file.write_all(data)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    fs::rename(partial, path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Removes whatever is at the path. A container may have put a file, a symlink or a folder there.
pub(super) fn clear(path: &Path) {
    _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Creates a folder that any user can write, because the container's user is not known. The parent
/// folder keeps other users out.
pub(super) fn make_open_dir(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o777))
}
