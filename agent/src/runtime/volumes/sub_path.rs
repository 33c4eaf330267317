//! Safe access to paths inside a volume, where containers can plant symlinks.
//!
//! The agent opens such a path one component at a time, and never follows a symlink.

use std::ffi::CString;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::process::umask;

use crate::runtime::api::Error;
use crate::runtime::files::write_durably;

/// A moved volume leaves a file in place of its folder, which holds the new root, this separator
/// and the new path.
///
/// A symlink would be unsafe, because Docker would follow it when it removes the old volume.
const SEPARATOR: &str = "/./";
/// The suffix that is added to a file's name when a moved volume has a file of the same name.
const SET_ASIDE: &str = ".before-move";
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// A volume's folder on the board, and a path below it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location {
    pub root: PathBuf,
    /// The path relative to `root`. It is empty for the whole volume.
    pub path: String,
}

/// Returns the file's device and inode, which identify it even after a rename.
pub(super) fn identity(file: &fs::Metadata) -> String {
    format!("{}:{}", file.dev(), file.ino())
}

/// Opens a subfolder without following a symlink, and creates it if it is missing.
fn enter(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    // Clear the umask so that any user can write. A later chmod would clear the setgid bit, which
    // passes an fsGroup on.
    let usual = umask(Mode::empty());
    let made = mkdirat(parent, name, Mode::from_raw_mode(0o777));
    umask(usual);
    match openat(parent, name, OFlags::DIRECTORY | NO_LINK, Mode::empty()) {
        Err(Errno::NOENT) => Err(made.err().unwrap_or(Errno::NOENT).into()),
        Err(Errno::NOTDIR | Errno::LOOP) => {
            Err(io::Error::other(format!("{name} is a link or a file")))
        }
        opened => Ok(opened?),
    }
}

impl Location {
    pub fn whole(root: PathBuf) -> Self {
        Self { root, path: String::new() }
    }

    /// Returns the current location of the volume whose folder is `dir`, which may have been moved.
    pub fn of(dir: PathBuf) -> Self {
        let note = fs::read_to_string(&dir).unwrap_or_default();
        let moved = note.split_once(SEPARATOR);
        moved.map_or_else(
            || Self::whole(dir),
            |(root, path)| Self { root: root.into(), path: path.into() },
        )
    }

    pub fn join(&self, path: &str) -> Self {
        let path = format!("{}/{path}", self.path).trim_matches('/').into();
        Self { root: self.root.clone(), path }
    }

    pub fn full(&self) -> PathBuf {
        if self.path.is_empty() { self.root.clone() } else { self.root.join(&self.path) }
    }

    /// Opens each folder from the root down to the path's parent, and creates any that are missing.
    pub(super) fn ancestors(&self) -> io::Result<Vec<OwnedFd>> {
        let mut dirs = vec![OwnedFd::from(fs::File::open(&self.root)?)];
        for name in self.path.rsplit_once('/').into_iter().flat_map(|(way, _)| way.split('/')) {
            dirs.push(enter(&dirs[dirs.len() - 1], name)?);
        }
        Ok(dirs)
    }

    /// Returns the path's parent folder, and the path's last component.
    pub fn parent(&self) -> io::Result<(OwnedFd, &str)> {
        let parent = self.ancestors()?.pop().ok_or(ErrorKind::NotFound)?;
        Ok((parent, self.path.rsplit('/').next().unwrap_or_default()))
    }

    /// Checks that no component of the path is a symlink, and creates a folder if nothing is there.
    /// Returns the path's [`identity`].
    pub fn prepare(&self) -> Result<String, Error> {
        let prepare = || {
            let (parent, name) = self.parent()?;
            let found = match openat(&parent, name, OFlags::PATH | NO_LINK, Mode::empty()) {
                Err(Errno::NOENT) => enter(&parent, name)?,
                found => found?,
            };
            match fs::File::from(found).metadata()? {
                file if file.is_symlink() => Err(io::Error::other(format!("{name} is a link"))),
                file => Ok(identity(&file)),
            }
        };
        prepare().map_err(|cause| self.unusable(&cause))
    }

    pub fn unusable(&self, cause: &io::Error) -> Error {
        Error::Precondition(format!("cannot use {} in its volume: {cause}", self.path))
    }

    /// Moves the folder `former` to this location, and leaves a file in its place that points here.
    ///
    /// The move is a single rename, so containers that have the folder mounted are not affected.
    pub fn move_in(&self, former: &Path) -> io::Result<()> {
        match former.symlink_metadata() {
            Ok(found) if !found.is_dir() => return Ok(()),
            Ok(found) if found.dev() != self.root.metadata()?.dev() => {
                return Err(Errno::XDEV.into());
            }
            Ok(_) => {
                let (parent, name) = self.parent()?;
                match enter(&parent, name) {
                    Ok(present) => merge(&present, &fs::File::open(former)?.into())?,
                    Err(_) => renameat(&parent, name, &parent, format!("{name}{SET_ASIDE}"))?,
                }
                renameat(CWD, former, &parent, name)?;
            }
            // The folder was already moved, but the power failed before the note was written.
            Err(_) => {}
        }
        let note = format!("{}{SEPARATOR}{}", self.root.display(), self.path);
        write_durably(former, note.as_bytes(), 0o644)
    }
}

/// Moves everything from one folder into another. If both have the same name, both files are kept.
fn merge(from: &OwnedFd, into: &OwnedFd) -> io::Result<()> {
    let names = Dir::read_from(from)?.map(|entry| Ok(entry?.file_name().to_owned()));
    for name in names.collect::<io::Result<Vec<CString>>>()? {
        let mut free = name.to_bytes().to_vec();
        if [&b"."[..], b".."].contains(&&*free) {
            continue;
        }
        // Replace an empty folder, such as a mount point, since it holds nothing to keep.
        _ = unlinkat(into, &name, AtFlags::REMOVEDIR);
        while rustix::fs::statat(into, &*free, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            free.extend(SET_ASIDE.bytes());
        }
        renameat(from, &name, into, free)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_keeps_the_files_of_both_sides_and_follows_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let at = |path: &str| dir.path().join(path);
        for (path, text) in [
            ("part/both", "part"),
            ("whole/db/both", "whole"),
            ("whole/db/only", "only"),
            ("other/a", "a"),
        ] {
            fs::create_dir_all(at(path).parent().unwrap()).unwrap();
            fs::write(at(path), text).unwrap();
        }
        let location = Location::whole(at("whole")).join("db");
        (0..2).for_each(|_| location.move_in(&at("part")).unwrap());
        let read = |path| fs::read_to_string(at(path)).unwrap();
        assert_eq!(
            ["whole/db/both", "whole/db/both.before-move", "whole/db/only"].map(read),
            ["part", "whole", "only"]
        );
        assert_eq!(Location::of(at("part")), location);

        std::os::unix::fs::symlink(dir.path(), at("whole/out")).unwrap();
        assert!(Location::whole(at("whole")).join("out/here").move_in(&at("other")).is_err());
        for path in ["out", "out/part"] {
            assert!(
                Location::whole(at("whole"))
                    .join(path)
                    .prepare()
                    .unwrap_err()
                    .to_string()
                    .contains("out is a link")
            );
        }
        assert!(!at("here").exists());
    }
}
