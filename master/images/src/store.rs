//! Keeps blobs by their digests, within a size limit.
//!
//! Each blob has a folder, with the file `data` and with small notes on it. The data's modification
//! time says when the blob was last used.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use drupe_wire::upgrade::sha256_of;
use tempfile::NamedTempFile;

use crate::oci::{Digest, MAX_MANIFEST_BYTES, Manifest};

/// The disk space that stays free for the master's own store.
const RESERVED_BYTES: u64 = 256 << 20;
/// A blob stays for this long after a use, because a push or a download may be under way.
const IN_USE: Duration = Duration::from_secs(1800);
/// A blob that nothing needs is removed after this time, even if there is room.
const UNUSED: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, thiserror::Error)]
#[error("the master has no room for {} MB more of images, within {} MB", .0 / 1_000_000 + 1, .1 / 1_000_000)]
pub struct Full(u64, u64);

/// Returns the digests of the manifests that must stay, with all that they refer to.
pub type Needed = Box<dyn Fn() -> anyhow::Result<Vec<Digest>> + Send + Sync>;

pub struct Store {
    dir: PathBuf,
    limit: Option<u64>,
    needed: Needed,
    cleaning: Mutex<()>,
}

/// Who has shown that they have a blob: a namespace, a registry's login, or anyone. Knowing a digest
/// gives no right to its blob.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder(String);

impl Holder {
    pub fn anyone() -> Self {
        Self("public".into())
    }

    pub fn named(parts: &[&str]) -> Self {
        Self(format!("held-{}", Digest::of(parts.join("\0").as_bytes()).hex()))
    }
}

impl Store {
    /// Without a `limit`, the store may take a quarter of its disk.
    pub fn new(dir: PathBuf, limit: Option<u64>, needed: Needed) -> Self {
        Self { dir, limit, needed, cleaning: Mutex::default() }
    }

    fn folder(&self, digest: &Digest) -> PathBuf {
        self.dir.join("blobs").join(digest.hex())
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.folder(digest).join("data")
    }

    pub fn size(&self, digest: &Digest) -> Option<u64> {
        self.path(digest).metadata().ok().map(|it| it.len())
    }

    /// Opens a blob, and marks it as used.
    pub fn open(&self, digest: &Digest) -> io::Result<File> {
        let file = File::open(self.path(digest))?;
        // Each mark is a write to the master's card.
        if age(&file.metadata()?) > IN_USE / 6 {
            _ = file.set_modified(SystemTime::now());
        }
        Ok(file)
    }

    pub fn read(&self, digest: &Digest, limit: u64) -> anyhow::Result<Vec<u8>> {
        let file = self.open(digest).with_context(|| format!("the master lacks {digest}"))?;
        let mut data = Vec::new();
        let length = file.take(limit + 1).read_to_end(&mut data)? as u64;
        ensure!(length <= limit, "{digest} is over {} KiB", limit >> 10);
        Ok(data)
    }

    pub fn manifest(&self, digest: &Digest) -> anyhow::Result<Manifest> {
        Manifest::parse(&self.read(digest, MAX_MANIFEST_BYTES)?)
    }

    pub fn note(&self, digest: &Digest, name: &str) -> Option<String> {
        fs::read_to_string(self.folder(digest).join(name)).ok()
    }

    pub fn set_note(&self, digest: &Digest, name: &str, text: &str) -> io::Result<()> {
        let mut file = self.temporary()?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        Ok(file.persist(self.folder(digest).join(name)).map(drop)?)
    }

    /// Whether the blob is here, and the holder may have it.
    pub fn is_held_by(&self, digest: &Digest, holder: &Holder) -> bool {
        [holder, &Holder::anyone()].iter().any(|it| self.note(digest, &it.0).is_some())
            && self.open(digest).is_ok()
    }

    /// Returns a file on the store's disk, which is removed when it is dropped.
    pub fn temporary(&self) -> io::Result<NamedTempFile> {
        let dir = self.dir.join("temporary");
        fs::create_dir_all(&dir).and_then(|()| NamedTempFile::new_in(dir))
    }

    /// Keeps the file as a blob, if it has the `expected` digest.
    pub fn insert(
        &self,
        mut file: NamedTempFile,
        expected: Option<&Digest>,
        holder: Option<&Holder>,
    ) -> anyhow::Result<Digest> {
        file.rewind()?;
        let digest: Digest = format!("sha256:{}", sha256_of(&mut file)?).parse()?;
        if let Some(expected) = expected {
            ensure!(*expected == digest, "the data of {expected} has the digest {digest}");
        }
        file.as_file().sync_all()?;
        let _guard = self.cleaning.lock().expect("the lock is not poisoned");
        fs::create_dir_all(self.folder(&digest))?;
        file.persist(self.path(&digest))?;
        holder.map_or(Ok(()), |holder| self.set_note(&digest, &holder.0, ""))?;
        for dir in [self.folder(&digest), self.dir.join("blobs")] {
            File::open(dir)?.sync_all()?;
        }
        Ok(digest)
    }

    pub fn insert_bytes(&self, data: &[u8], holder: &Holder) -> anyhow::Result<Digest> {
        self.make_room(data.len() as u64)?;
        let mut file = self.temporary()?;
        file.write_all(data)?;
        self.insert(file, None, Some(holder))
    }

    /// Removes the least recently used blobs that nothing needs, until this many more bytes fit.
    pub fn make_room(&self, bytes: u64) -> anyhow::Result<()> {
        fs::create_dir_all(&self.dir)?;
        let _guard = self.cleaning.lock().expect("the lock is not poisoned");
        let (disk, blobs) = (nix::sys::statvfs::statvfs(&self.dir)?, self.blobs());
        let in_bytes =
            |blocks| u64::try_from(u128::from(blocks) * u128::from(disk.fragment_size()));
        let limit = self.limit.unwrap_or(in_bytes(disk.blocks())? / 4);
        let temporary = self.entries("temporary").filter_map(|it| Some(it.metadata().ok()?.len()));
        let used: u64 = blobs.iter().map(|(_, bytes, _)| *bytes).chain(temporary).sum();
        let free = in_bytes(disk.blocks_available())?.saturating_sub(RESERVED_BYTES);
        let lacking =
            used.saturating_add(bytes).saturating_sub(limit).max(bytes.saturating_sub(free));
        if lacking == 0 {
            return Ok(());
        }
        let (removable, mut freed) = (self.removable(blobs, IN_USE)?, 0);
        if removable.iter().map(|(bytes, _)| bytes).sum::<u64>() < lacking {
            return Err(Full(bytes, limit.min(used + free)).into());
        }
        for (bytes, digest) in removable {
            if freed < lacking {
                freed += bytes;
                fs::remove_dir_all(self.folder(&digest))?;
            }
        }
        Ok(())
    }

    /// Removes what has long been unused, and what a master left when it was killed.
    pub fn clean(&self) -> anyhow::Result<()> {
        let _guard = self.cleaning.lock().expect("the lock is not poisoned");
        for entry in self.entries("temporary") {
            if entry.metadata().is_ok_and(|it| age(&it) > IN_USE) {
                _ = fs::remove_file(entry.path());
            }
        }
        let removable = self.removable(self.blobs(), UNUSED)?;
        Ok(removable.iter().try_for_each(|(_, digest)| fs::remove_dir_all(self.folder(digest)))?)
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = fs::DirEntry> {
        self.dir.join(folder).read_dir().into_iter().flatten().flatten()
    }

    /// Returns each blob's age, size and digest, the oldest first.
    fn blobs(&self) -> Vec<(Duration, u64, Digest)> {
        let mut blobs = Vec::from_iter(self.entries("blobs").filter_map(|entry| {
            let digest = Digest::from_hex(entry.file_name().to_str()?)?;
            let metadata = self.path(&digest).metadata().ok()?;
            Some((age(&metadata), metadata.len(), digest))
        }));
        blobs.sort_by(|a, b| b.cmp(a));
        blobs
    }

    fn removable(
        &self,
        mut blobs: Vec<(Duration, u64, Digest)>,
        min_age: Duration,
    ) -> anyhow::Result<Vec<(u64, Digest)>> {
        blobs.retain(|(age, ..)| *age > min_age);
        let mut pending = if blobs.is_empty() { Vec::new() } else { (self.needed)()? };
        let mut needed = BTreeSet::new();
        while let Some(digest) = pending.pop() {
            let is_small = self.size(&digest).is_some_and(|it| it <= MAX_MANIFEST_BYTES);
            let json = is_small.then(|| fs::read(self.path(&digest))).transpose()?;
            if needed.insert(digest)
                && let Ok(manifest) = Manifest::parse(&json.unwrap_or_default())
            {
                pending.extend(manifest.manifests.iter().map(|it| it.digest.clone()));
                needed
                    .extend(manifest.config.into_iter().chain(manifest.layers).map(|it| it.digest));
            }
        }
        let unneeded = blobs.into_iter().filter(|(.., digest)| !needed.contains(digest));
        Ok(unneeded.map(|(_, bytes, digest)| (bytes, digest)).collect())
    }
}

fn age(file: &fs::Metadata) -> Duration {
    file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The master may have the only copy of a pushed image.
    #[test]
    fn the_files_of_format_1_stay_as_they_are() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir
            .path()
            .join("blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("data"), "abc").unwrap();
        let holder = "held-59b271ae1bbcb1d31d41929817f4b16fb439eb4f31520b5ad1d5ce98920a7138";
        fs::write(folder.join(holder), "").unwrap();
        let store = Store::new(dir.path().into(), None, Box::new(|| Ok(Vec::new())));
        let digest = Digest::of(b"abc");
        assert_eq!(store.read(&digest, 3).unwrap(), b"abc");
        assert!(store.is_held_by(&digest, &Holder::named(&["a", "b"])));
        assert!(!store.is_held_by(&digest, &Holder::named(&["a"])));
    }

    #[test]
    fn room_is_made_from_the_oldest_blobs_that_nothing_needs() {
        let [needed, old, newer, fresh] = [1, 2, 3, 4].map(|byte| vec![byte; 1000]);
        let config = serde_json::json!({ "digest": Digest::of(&needed), "size": 1000 });
        let manifest = serde_json::json!({ "schemaVersion": 2, "config": config }).to_string();
        let (dir, root) = (tempfile::tempdir().unwrap(), Digest::of(manifest.as_bytes()));
        let store =
            Store::new(dir.path().into(), Some(4500), Box::new(move || Ok(vec![root.clone()])));
        for (data, hours) in
            [(manifest.as_bytes(), 9), (&needed, 9), (&old, 5), (&newer, 2), (&fresh, 0)]
        {
            let digest = store.insert_bytes(data, &Holder::anyone()).unwrap();
            let used = SystemTime::now() - Duration::from_secs(hours * 3600);
            store.open(&digest).unwrap().set_modified(used).unwrap();
        }
        let held =
            || [&needed, &old, &newer, &fresh].map(|it| store.size(&Digest::of(it)).is_some());
        assert!(store.make_room(3000).unwrap_err().is::<Full>());
        assert_eq!(held(), [true; 4]);
        store.make_room(1000).unwrap();
        assert_eq!(held(), [true, false, true, true]);
    }
}
