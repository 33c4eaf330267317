//! Copies a Compose stack's files into a volume that its services can write.
//!
//! A file is copied only when the stack's version of it changes, so a program's edits survive other
//! updates. If a new version replaces an edited file, the edited file is saved, and a rollback
//! restores it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use drupe_wire::sync::Digest;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

use super::sub_path::Location;
use crate::runtime::files::{clear, write_durably};

const LIST: &str = "list-1.json";
/// A stack's files are smaller than this, so a file of this size must have been edited.
const LARGEST_BYTES: u64 = 1024 * 1024;

/// The digest of the stack's version of each file, by its path in the volume.
type List = BTreeMap<String, u64>;

/// Returns the folder for the records of a volume's copies. It is outside the volume, so that
/// containers cannot change them.
pub fn records(root: &Path) -> PathBuf {
    root.with_added_extension("copies")
}

/// Adds each file at or below `from` to `found`, keyed by its path in the volume.
fn files(from: &Path, to: &Location, found: &mut BTreeMap<String, PathBuf>) -> io::Result<()> {
    if !from.is_dir() {
        found.insert(to.path.clone(), from.into());
        return Ok(());
    }
    from.read_dir()?.try_for_each(|entry| {
        let entry = entry?;
        files(&entry.path(), &to.join(&entry.file_name().to_string_lossy()), found)
    })
}

/// Whether the file at `location` exists and matches neither of these digests.
fn is_edited(location: &Location, versions: [Option<u64>; 2]) -> io::Result<bool> {
    let (parent, name) = location.parent()?;
    let (flags, mut data) = (OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Vec::new());
    let read = match openat(parent, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(false),
        Err(error) => Err(error.into()),
        Ok(file) => fs::File::from(file).take(LARGEST_BYTES).read_to_end(&mut data),
    };
    // Before the first copy, an empty file is just a mount point that an earlier version left.
    let is_mount_point = data.is_empty() && versions[0].is_none();
    Ok(read.is_err() || !(is_mount_point || versions.contains(&Some(Digest::of(&data).0))))
}

/// Replaces version `old` of a file with version `new`. If the file had been edited, returns where
/// the edited file is saved.
fn replace(
    location: &Location,
    old: Option<u64>,
    source: Option<&PathBuf>,
    new: Option<u64>,
) -> io::Result<Option<PathBuf>> {
    let (records, path) = (records(&location.root), Digest::of(location.path.as_bytes()).0);
    let [outgoing, incoming] = [old, new]
        .map(|version| records.join(format!("{path:016x}-{:016x}", version.unwrap_or(0))));
    let (is_edited, was_kept) =
        (is_edited(location, [old, new])?, incoming.symlink_metadata().is_ok());
    match source {
        _ if was_kept => {}
        // Make the file writable by group 0 and not by everyone, because some programs refuse a
        // world-writable file.
        Some(source) => write_durably(
            &incoming,
            &fs::read(source)?,
            source.metadata()?.permissions().mode() & 0o777 | 0o060,
        )?,
        // A file that was removed from the stack stays if the program has edited it.
        None if is_edited => return Ok(None),
        None => {}
    }
    let (parent, name) = location.parent()?;
    if is_edited {
        clear(&outgoing);
        renameat(&parent, name, CWD, &outgoing)?;
    } else {
        _ = unlinkat(&parent, name, AtFlags::empty());
    }
    if was_kept || source.is_some() {
        renameat(CWD, &incoming, &parent, name)?;
    }
    Ok(is_edited.then_some(outgoing))
}

/// Makes `to` match `from`. Returns a description of each edited file that was replaced.
pub fn update(from: Option<&Path>, to: &Location) -> io::Result<Vec<String>> {
    let (list_path, mut wanted, mut replaced) =
        (records(&to.root).join(LIST), BTreeMap::new(), Vec::new());
    from.iter().try_for_each(|from| files(from, to, &mut wanted))?;
    let mut list: List =
        serde_json::from_slice(&fs::read(&list_path).unwrap_or_default()).unwrap_or_default();
    let known = list.keys().filter(|path| Path::new(path).starts_with(&to.path));
    for path in BTreeSet::from_iter(known.chain(wanted.keys()).cloned()) {
        let (source, old) = (wanted.get(&path), list.get(&path).copied());
        let new = source.map(fs::read).transpose()?.map(|data| Digest::of(&data).0);
        if new == old {
            continue;
        }
        fs::create_dir_all(records(&to.root))?;
        let kept =
            replace(&Location { root: to.root.clone(), path: path.clone() }, old, source, new)?;
        replaced.extend(
            kept.map(|kept| format!("{path}; the edited file is kept as {}", kept.display())),
        );
        list.remove(&path);
        list.extend(new.map(|version| (path, version)));
        write_durably(&list_path, &serde_json::to_vec(&list)?, 0o600)?;
    }
    Ok(replaced)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_survives_updates_of_other_files_and_is_restored_by_a_rollback() {
        let (stack, volume) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let location = Location::whole(volume.path().join("data")).join("files/data");
        fs::create_dir(&location.root).unwrap();
        let deploy = |files: &[(&str, &str)]| {
            stack.path().read_dir().unwrap().for_each(|it| clear(&it.unwrap().path()));
            files.iter().for_each(|(name, text)| fs::write(stack.path().join(name), text).unwrap());
            let replaced = update(Some(stack.path()), &location).unwrap().len();
            (
                ["a", "b"]
                    .map(|name| {
                        fs::read_to_string(location.join(name).full()).unwrap_or("-".into())
                    })
                    .join(" "),
                replaced,
            )
        };
        assert_eq!(deploy(&[("a", "a1"), ("b", "b1")]), ("a1 b1".into(), 0));
        fs::write(location.join("a").full(), "edited").unwrap();
        assert_eq!(deploy(&[("a", "a1"), ("b", "b2")]), ("edited b2".into(), 0));
        assert_eq!(deploy(&[("a", "a2"), ("b", "b2")]), ("a2 b2".into(), 1));
        assert_eq!(deploy(&[("a", "a3"), ("b", "b2")]), ("a3 b2".into(), 0));
        assert_eq!(deploy(&[("a", "a1"), ("b", "b2")]), ("edited b2".into(), 0));
        assert_eq!(deploy(&[]), ("edited -".into(), 0));
    }

    #[test]
    fn a_list_in_format_1_is_read() {
        let list: List =
            serde_json::from_str(include_str!("../../../tests/golden/copies-1.json")).unwrap();
        assert_eq!(list["files/data/a"], Digest::of(b"abc").0);
    }
}
