//! Checks a `hostPath` before a container mounts it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;

use drupe_wire::assignment::{Mount, PathKind};

/// Creates the path if its type asks for that, and checks that the path has that type.
pub(super) fn prepare_host_path(mount: &Mount) -> Result<(), String> {
    let Mount { host_path: path, kind, .. } = mount;
    let found = fs::metadata(path).or_else(|error| {
        match kind {
            _ if error.kind() != ErrorKind::NotFound => Err(error),
            PathKind::Any | PathKind::DirectoryOrCreate => fs::create_dir_all(path),
            PathKind::FileOrCreate => fs::File::create_new(path).map(drop),
            _ => Err(error),
        }?;
        fs::metadata(path)
    });
    let found =
        found.map_err(|error| format!("the host path {path} is not usable: {error}"))?.file_type();
    let fits = match kind {
        PathKind::Any => true,
        PathKind::Directory | PathKind::DirectoryOrCreate => found.is_dir(),
        PathKind::File | PathKind::FileOrCreate => found.is_file(),
        PathKind::Socket => found.is_socket(),
        PathKind::CharDevice => found.is_char_device(),
        PathKind::BlockDevice => found.is_block_device(),
    };
    if fits { Ok(()) } else { Err(format!("the host path {path} is not of the type {kind:?}")) }
}
