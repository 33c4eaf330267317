//! Paths inside a volume that containers can write, and so can plant links in.
//!
//! The agent reaches them one step at a time, and follows no link. The runtime does follow links,
//! so whatever could plant one is paused from the check until the new container has its mounts.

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

/// A moved volume leaves a file in place of its folder, with the new volume's folder, this, and the path.
/// It is no link, since Docker would follow that when the old volume is removed.
const SEPARATOR: &str = "/./";
/// Added to the name of what a moved volume's own file takes the place of.
const SET_ASIDE: &str = ".before-move";
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// A volume's folder on the board, and a path below it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub root: PathBuf,
    /// Empty for the whole volume.
    pub path: String,
}

/// Tells a file from all others, whatever it is renamed to.
pub(super) fn identity(file: &fs::Metadata) -> String {
    format!("{}:{}", file.dev(), file.ino())
}

/// Opens a folder in another, and makes it if it is missing.
fn enter(parent: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    // It is for any user. A chmod afterwards would clear the bit that passes an fsGroup on.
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

impl Place {
    pub fn whole(root: PathBuf) -> Self {
        Self { root, path: String::new() }
    }

    /// Where the volume in this folder is now.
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

    /// The folders from the root down to the one that holds the path. Missing ones are made.
    pub(super) fn ancestors(&self) -> io::Result<Vec<OwnedFd>> {
        let mut dirs = vec![OwnedFd::from(fs::File::open(&self.root)?)];
        for name in self.path.rsplit_once('/').into_iter().flat_map(|(way, _)| way.split('/')) {
            dirs.push(enter(&dirs[dirs.len() - 1], name)?);
        }
        Ok(dirs)
    }

    /// The folder that holds the path, and the path's name in it.
    pub fn parent(&self) -> io::Result<(OwnedFd, &str)> {
        let parent = self.ancestors()?.pop().ok_or(ErrorKind::NotFound)?;
        Ok((parent, self.path.rsplit('/').next().unwrap_or_default()))
    }

    /// Checks that no step of the path is a link, and makes a folder there if nothing is.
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
        Error::Unfit(format!("cannot use {} in its volume: {cause}", self.path))
    }

    /// Moves a volume's folder here, and leaves a note in its place.
    ///
    /// It is one rename, so containers that have the folder mounted notice nothing.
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
            // The power failed between the rename and the note.
            Err(_) => {}
        }
        let note = format!("{}{SEPARATOR}{}", self.root.display(), self.path);
        write_durably(former, note.as_bytes(), 0o644)
    }
}

/// Empties one folder into another. Where both have a name, both files are kept.
fn merge(from: &OwnedFd, into: &OwnedFd) -> io::Result<()> {
    let names = Dir::read_from(from)?.map(|entry| Ok(entry?.file_name().to_owned()));
    for name in names.collect::<io::Result<Vec<CString>>>()? {
        let mut free = name.to_bytes().to_vec();
        if [&b"."[..], b".."].contains(&&*free) {
            continue;
        }
        // An empty folder, such as a mount point, holds nothing to keep.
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
        let place = Place::whole(at("whole")).join("db");
        (0..2).for_each(|_| place.move_in(&at("part")).unwrap());
        let read = |path| fs::read_to_string(at(path)).unwrap();
        assert_eq!(
            ["whole/db/both", "whole/db/both.before-move", "whole/db/only"].map(read),
            ["part", "whole", "only"]
        );
        assert_eq!(Place::of(at("part")), place);

        std::os::unix::fs::symlink(dir.path(), at("whole/out")).unwrap();
        assert!(Place::whole(at("whole")).join("out/here").move_in(&at("other")).is_err());
        for path in ["out", "out/part"] {
            assert!(
                Place::whole(at("whole"))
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
