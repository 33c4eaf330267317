//! A stack's own files, in a volume that its services may write.
//!
//! A file is copied only when the stack's version of it changes, so a program's edits outlive other
//! updates. An edited file that it replaces is kept, and comes back if its version does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use drupe_wire::sync::Digest;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

use super::sub_path::Place;
use crate::runtime::files::{clear, write_durably};

const LIST: &str = "list-1.json";
/// A file of a stack is smaller, so one of this size has been edited.
const LARGEST_BYTES: u64 = 1024 * 1024;

/// For each path in the volume: the digest of the stack's version.
type List = BTreeMap<String, u64>;

/// It is beside the volume's folder, since the agent trusts it and a container can write anything inside.
pub fn records(root: &Path) -> PathBuf {
    root.with_added_extension("copies")
}

/// Each file at or below `from`, by the path that it gets in the volume.
fn files(from: &Path, to: &Place, found: &mut BTreeMap<String, PathBuf>) -> io::Result<()> {
    if !from.is_dir() {
        found.insert(to.path.clone(), from.into());
        return Ok(());
    }
    from.read_dir()?.try_for_each(|entry| {
        let entry = entry?;
        files(&entry.path(), &to.join(&entry.file_name().to_string_lossy()), found)
    })
}

/// Whether something is at the place that is none of these versions of the file.
fn is_edited(place: &Place, versions: [Option<u64>; 2]) -> io::Result<bool> {
    let (parent, name) = place.parent()?;
    let (flags, mut data) = (OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Vec::new());
    let read = match openat(parent, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(false),
        Err(error) => Err(error.into()),
        Ok(file) => fs::File::from(file).take(LARGEST_BYTES).read_to_end(&mut data),
    };
    // Before the first copy, an empty file is only the mount point of an earlier version.
    let is_mount_point = data.is_empty() && versions[0].is_none();
    Ok(read.is_err() || !(is_mount_point || versions.contains(&Some(Digest::of(&data).0))))
}

/// Replaces one version of a file by the source's. If it was edited, returns where it is kept.
fn replace(
    place: &Place,
    old: Option<u64>,
    source: Option<&PathBuf>,
    new: Option<u64>,
) -> io::Result<Option<PathBuf>> {
    let (records, path) = (records(&place.root), Digest::of(place.path.as_bytes()).0);
    let [outgoing, incoming] = [old, new]
        .map(|version| records.join(format!("{path:016x}-{:016x}", version.unwrap_or(0))));
    let (is_edited, was_kept) =
        (is_edited(place, [old, new])?, incoming.symlink_metadata().is_ok());
    match source {
        _ if was_kept => {}
        // Some programs refuse a file that anyone may write, so it is for the group root.
        Some(source) => write_durably(
            &incoming,
            &fs::read(source)?,
            source.metadata()?.permissions().mode() & 0o777 | 0o060,
        )?,
        // A file that has left the stack stays if the program has made it its own.
        None if is_edited => return Ok(None),
        None => {}
    }
    let (parent, name) = place.parent()?;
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

/// Brings `to` in line with `from`, and says which edited files it has replaced.
pub fn update(from: Option<&Path>, to: &Place) -> io::Result<Vec<String>> {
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
        let kept = replace(&Place { root: to.root.clone(), path: path.clone() }, old, source, new)?;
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
    fn an_edit_outlives_an_update_of_other_files_and_comes_back_with_its_version() {
        let (stack, volume) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let place = Place::whole(volume.path().join("data")).join("files/data");
        fs::create_dir(&place.root).unwrap();
        let deploy = |files: &[(&str, &str)]| {
            stack.path().read_dir().unwrap().for_each(|it| clear(&it.unwrap().path()));
            files.iter().for_each(|(name, text)| fs::write(stack.path().join(name), text).unwrap());
            let replaced = update(Some(stack.path()), &place).unwrap().len();
            (
                ["a", "b"]
                    .map(|name| fs::read_to_string(place.join(name).full()).unwrap_or("-".into()))
                    .join(" "),
                replaced,
            )
        };
        assert_eq!(deploy(&[("a", "a1"), ("b", "b1")]), ("a1 b1".into(), 0));
        fs::write(place.join("a").full(), "edited").unwrap();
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
