//! The source of a layer's delta.
//!
//! A board keeps no layer, only the files of its images. So the source is a tar file of some of
//! those files, which the master and the board each put together in the same way. Its headers spare
//! the delta most of the target's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use tar::{Archive, EntryType, Header};

use crate::format::{MAX_PATH_BYTES, MAX_SOURCE_FILES, SourceFile, invalid};

const BLOCK_BYTES: u64 = 512;
/// A runtime replaces these paths in a container.
const REPLACED: [&str; 7] =
    ["dev", "etc/hostname", "etc/hosts", "etc/resolv.conf", "proc", "run", "sys"];
/// The most that the paths of one image may take in memory.
const MAX_LIST_BYTES: usize = 24 << 20;
/// The most that a tar file's headers may take before one entry. The tar library holds them in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Builds a source: first the place of each file, and then their data.
pub struct Builder<'a> {
    file: &'a File,
    /// The hash of each path, and the offset and the size of its data.
    places: Vec<[u64; 3]>,
    bytes: u64,
}

impl<'a> Builder<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, places: Vec::new(), bytes: 0 }
    }

    /// The size that the source will have.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, SourceFile { path, bytes }: &SourceFile) -> io::Result<()> {
        let Some(bytes) = *bytes else {
            let [_, offset, bytes] =
                *self.places.last().ok_or_else(|| invalid("a link is first"))?;
            self.places.push([hash(&normalize(path)), offset, bytes]);
            return Ok(());
        };
        let mut header = Header::new_ustar();
        header.set_size(bytes);
        header.as_old_mut().name.iter_mut().zip(path).for_each(|(to, from)| *to = *from);
        header.set_cksum();
        self.file.write_all_at(header.as_bytes(), self.bytes)?;
        self.places.push([hash(&normalize(path)), self.bytes + BLOCK_BYTES, bytes]);
        let blocks = bytes.div_ceil(BLOCK_BYTES) + 1;
        self.bytes =
            self.bytes.saturating_add(blocks.saturating_mul(BLOCK_BYTES)).min(u64::MAX / 2);
        Ok(())
    }

    /// Copies the data of each added file that this tar file has.
    pub fn fill(&mut self, archive: &mut dyn Read) -> io::Result<()> {
        self.places.sort_unstable();
        self.file.set_len(self.bytes)?;
        each_entry(archive, &mut |path, entry| {
            let found = self.places.binary_search_by_key(&hash(path), |[hash, ..]| *hash);
            if let Ok([_, offset, bytes]) = found.map(|index| self.places[index])
                && entry.header().entry_type().is_file()
                && entry.size() == bytes
            {
                self.file.seek(SeekFrom::Start(offset))?;
                io::copy(entry, &mut self.file)?;
            }
            Ok(())
        })
    }
}

fn hash(path: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(path);
    hasher.finish()
}

fn normalize(path: &[u8]) -> Vec<u8> {
    let steps = path.split(|byte| *byte == b'/').filter(|step| !matches!(*step, b"" | b"."));
    Vec::from_iter(steps).join(&b'/')
}

/// A reader that fails once it has been asked for more than its allowance.
pub struct Allowance<'a>(&'a mut dyn Read, &'a std::cell::Cell<u64>);

impl Read for Allowance<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is over 1 MiB"))?);
        Ok(length)
    }
}

pub type Entry<'a, 'b> = tar::Entry<'a, Allowance<'b>>;

/// Visits each entry of an untrusted tar file, with its path in a plain form.
pub fn each_entry(
    archive: &mut dyn Read,
    visit: &mut dyn FnMut(&[u8], &mut Entry) -> io::Result<()>,
) -> io::Result<()> {
    let allowance = std::cell::Cell::new(MAX_HEADER_BYTES);
    for entry in Archive::new(Allowance(archive, &allowance)).entries()? {
        let mut entry = entry?;
        allowance.set(u64::MAX);
        visit(&normalize(&entry.path_bytes()), &mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// The regular files of an image, or of one layer.
#[derive(Clone, Default)]
pub struct Listing {
    /// Each path has its file's number, which hard links share, and its size.
    files: BTreeMap<Box<[u8]>, (usize, u64)>,
    count: usize,
    list_bytes: usize,
    /// Whether the last layer starts its paths with `./`.
    has_dots: bool,
}

impl Listing {
    /// Adds a layer on top of those before it.
    pub fn add_layer(&mut self, layer: &mut dyn Read) -> io::Result<()> {
        let lower = self.count;
        each_entry(layer, &mut |path, entry| {
            (self.count, self.list_bytes) = (self.count + 1, self.list_bytes + path.len() + 64);
            if self.list_bytes > MAX_LIST_BYTES {
                return Err(io::Error::other("the image has too many files"));
            }
            self.has_dots = entry.path_bytes().starts_with(b"./");
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            let folder = &path[..path.len() - name.len()];
            match name.strip_prefix(b".wh.") {
                Some(b".wh..opq") => {
                    self.remove(folder.strip_suffix(b"/").unwrap_or_default(), lower)
                }
                Some(name) => self.remove(&[folder, name].concat(), lower),
                None if entry.header().entry_type().is_dir() => _ = self.files.remove(path),
                None => self.remove(path, usize::MAX),
            }
            let file = match entry.header().entry_type() {
                EntryType::Regular => Some((self.count, entry.size())),
                EntryType::Link => {
                    let target = normalize(&entry.link_name_bytes().unwrap_or_default());
                    self.files.get(&*target).copied()
                }
                _ => None,
            };
            let file = file.filter(|(_, bytes)| *bytes > 0 && path.len() + 2 <= MAX_PATH_BYTES);
            self.files.extend(file.map(|file| (path.into(), file)));
            Ok(())
        })
    }

    /// Removes a path and all below it, except the files whose number is over `newest`.
    fn remove(&mut self, path: &[u8], newest: usize) {
        // The character `0` follows `/`.
        let end: Box<[u8]> =
            if path.is_empty() { [u8::MAX].into() } else { [path, b"0"].concat().into() };
        let is_inside =
            |other: &[u8]| path.is_empty() || matches!(other.get(path.len()), None | Some(b'/'));
        let removed = self.files.extract_if(path.into()..end, |other, (number, _)| {
            is_inside(other) && *number <= newest
        });
        removed.for_each(drop);
    }

    /// Chooses the files of this image from which the `new` layer's are likely to have come.
    /// `volumes` are the image's, whose files a container may not show.
    pub fn sources_for(mut self, new: &Self, volumes: &[&str]) -> Vec<SourceFile> {
        for path in REPLACED.iter().chain(volumes) {
            self.remove(&normalize(path.as_bytes()), usize::MAX);
        }
        // A file often has a version in its path, or has moved to another folder.
        let unversioned = |path: &[u8]| {
            hash(&Vec::from_iter(path.iter().copied().filter(|it| !it.is_ascii_digit())))
        };
        let named = |path: &[u8], bytes: u64| {
            hash(path.rsplit(|it| *it == b'/').next().unwrap_or_default()) ^ bytes
        };
        let unmatched = new.files.iter().filter(|(path, _)| !self.files.contains_key(*path));
        let mut wanted = BTreeSet::from_iter(
            unmatched.flat_map(|(path, (_, bytes))| [unversioned(path), named(path, *bytes)]),
        );
        let mut chosen = BTreeSet::new();
        for (path, (number, bytes)) in &self.files {
            if new.files.contains_key(path)
                || wanted.remove(&unversioned(path))
                || wanted.remove(&named(path, *bytes))
            {
                chosen.insert(*number);
            }
        }
        // A runtime's archive has a file's data under any one of its hard links, so all are listed.
        let mut files =
            Vec::from_iter(self.files.into_iter().filter(|(_, it)| chosen.contains(&it.0)));
        files.sort_by_key(|(_, (number, _))| *number);
        let mut last = 0;
        let file = |(path, (number, bytes)): (Box<[u8]>, _)| SourceFile {
            path: [if new.has_dots { &b"./"[..] } else { b"" }, &path].concat(),
            bytes: (std::mem::replace(&mut last, number) != number).then_some(bytes),
        };
        files.into_iter().map(file).take(MAX_SOURCE_FILES).collect()
    }
}
