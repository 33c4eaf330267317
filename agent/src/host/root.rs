//! Reads the files that facts come from, on the running system or in a copy of another board's
//! tree.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

/// This is larger than any file in `/proc` or `/sys` that the agent reads, on any machine.
const MAX_BYTES: u64 = 1024 * 1024;
const MAX_LINKS: usize = 40;

pub struct Root(PathBuf);

impl Root {
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        anyhow::ensure!(
            path.is_dir(),
            "{} is not a folder; --root takes a folder that has proc and sys in it",
            path.display()
        );
        Ok(Self(path))
    }

    pub fn live() -> Self {
        Self("/".into())
    }

    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Resolves symlinks as if this root were `/`, so that the links in a copied tree stay inside
    /// it.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let (mut inside, mut rest, mut links) = (PathBuf::new(), path.as_ref().to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(step) = components.next() else { return self.0.join(inside) };
            let mut after = components.as_path().to_owned();
            match step {
                Component::RootDir => inside.clear(),
                Component::ParentDir => _ = inside.pop(),
                Component::Normal(name) => match self.0.join(&inside).join(name).read_link() {
                    Ok(target) if links < MAX_LINKS => {
                        (after, links) = (target.join(after), links + 1)
                    }
                    _ => inside.push(name),
                },
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    pub fn bytes(&self, path: &str, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        std::fs::File::open(self.resolve(path)).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Reads a file, without the trailing newline of `/sys` or the trailing NUL of the device tree.
    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.bytes(path, MAX_BYTES)?;
        Some(
            String::from_utf8_lossy(&bytes)
                .trim_matches(|c: char| c.is_whitespace() || c == '\0')
                .into(),
        )
    }

    pub fn number(&self, path: &str) -> Option<u64> {
        self.text(path)?.parse().ok()
    }

    /// Returns the device that is mounted at exactly this path, such as `/dev/sda1`.
    pub fn mounted_at(&self, path: &Path) -> Option<String> {
        let mounts = self.text("/proc/self/mounts")?;
        let mut entries = mounts.lines().rev().filter_map(|line| {
            let (device, rest) = line.split_once(' ')?;
            Some((device, rest.split(' ').next()?.replace("\\040", " ")))
        });
        entries.find(|(_, point)| Path::new(point) == path).map(|(device, _)| device.into())
    }

    /// Returns the sorted names in a folder.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.resolve(path)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Returns a value from `/proc/meminfo`, in bytes.
    pub fn memory(&self, key: &str) -> Option<u64> {
        let kibibytes: u64 =
            field(&self.text("/proc/meminfo")?, key, ':')?.strip_suffix(" kB")?.parse().ok()?;
        kibibytes.checked_mul(1024)
    }

    /// Counts the `processor` lines, because some boards list no frequency or NUMA data.
    pub fn cores(&self) -> u64 {
        let cpuinfo = self.text("/proc/cpuinfo").unwrap_or_default();
        cpuinfo.lines().filter(|line| field(line, "processor", ':').is_some()).count().max(1) as u64
    }
}

/// Returns the value from the first line of the form `key`, separator, value.
pub fn field<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().trim_matches('"'))
}
