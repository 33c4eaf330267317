//! A stack's own files, in a volume that its services may write.
//!
//! A file is copied only when the stack's version of it changes, so a program's edits outlive other
//! updates. The file that it replaces is kept, and comes back if the stack does.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drupe_wire::sync::Digest;
use rustix::fs::{CWD, Mode, OFlags, openat, renameat};
use rustix::io::Errno;

use super::pod_files::{clear, write_durably};
use super::sub_path::Place;

const LIST: &str = "list-1.json";
/// A file of a stack is smaller, so one of this size has been edited.
const LARGEST_BYTES: u64 = 1024 * 1024;

/// For each path in the volume: the digest of the stack's version, and of the one before it.
type List = BTreeMap<String, [Option<u64>; 2]>;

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

fn digest_at(place: &Place) -> io::Result<Option<u64>> {
    let (parent, name) = place.parent()?;
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut data = Vec::new();
    if let Ok(file) = openat(parent, name, flags, Mode::empty()) {
        _ = fs::File::from(file).take(LARGEST_BYTES).read_to_end(&mut data);
    }
    // An empty file may be only the mount point of an earlier version.
    Ok((!data.is_empty()).then(|| Digest::of(&data).0))
}

/// Brings `to` in line with `from`, and returns the paths of the edited files that it has replaced.
pub fn update(from: Option<&Path>, to: &Place) -> io::Result<Vec<String>> {
    let (records, mut wanted, mut replaced) = (records(&to.root), BTreeMap::new(), Vec::new());
    let (list_path, incoming) = (records.join(LIST), records.join("incoming"));
    from.iter().try_for_each(|from| files(from, to, &mut wanted))?;
    let mut list: List =
        serde_json::from_slice(&fs::read(&list_path).unwrap_or_default()).unwrap_or_default();
    let known = list.keys().filter(|path| Path::new(path).starts_with(&to.path));
    let mut paths = Vec::from_iter(known.chain(wanted.keys()).cloned());
    paths.sort();
    paths.dedup();

    for path in paths {
        let source = wanted.get(&path);
        let data = source.map(fs::read).transpose()?;
        let version = data.as_ref().map(|data| Digest::of(data).0);
        let [current, previous] = list.get(&path).copied().unwrap_or_default();
        if version == current {
            continue;
        }
        let place = Place { root: to.root.clone(), path: path.clone() };
        let is_edited =
            digest_at(&place)?.is_some_and(|it| ![current, version].contains(&Some(it)));
        let kept = records.join(format!("{:016x}", Digest::of(path.as_bytes()).0));
        fs::create_dir_all(&records)?;
        clear(&incoming);
        if let Some((source, data)) = source.zip(data)
            && (version != previous || fs::rename(&kept, &incoming).is_err())
        {
            // Some programs refuse a file that anyone may write, so it is for the group root.
            write_durably(&incoming, &data, source.metadata()?.permissions().mode() | 0o060)?;
        }
        // A file that has left the stack stays if the program has made it its own.
        if source.is_some() || !is_edited {
            let (parent, name) = place.parent()?;
            clear(&kept);
            match renameat(&parent, name, CWD, &kept) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
            source.iter().try_for_each(|_| renameat(CWD, &incoming, &parent, name))?;
            replaced.extend(
                is_edited.then(|| format!("{path}; the edited file is kept as {}", kept.display())),
            );
        }
        list.insert(path, [version, current]);
        write_durably(&incoming, &serde_json::to_vec(&list)?, 0o600)?;
        fs::rename(&incoming, &list_path)?;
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
        assert_eq!(deploy(&[("a", "a1"), ("b", "b2")]), ("edited b2".into(), 0));
        assert_eq!(deploy(&[]), ("edited -".into(), 0));
    }

    #[test]
    fn a_list_in_format_1_is_read() {
        let list: List =
            serde_json::from_str(include_str!("../../tests/golden/copies-1.json")).unwrap();
        assert_eq!(list["files/data/a"], [Some(Digest::of(b"abc").0), None]);
    }
}
