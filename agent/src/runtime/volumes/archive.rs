//! Packs and unpacks a volume with the board's own `tar`, because the agent's unit may not change
//! owners.
//!
//! An archive is untrusted, and two readers may understand it differently. So `tar` never sees it,
//! but only a copy that is written from the entries that have been checked.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use drupe_wire::limits::TEXT_BYTES;
use drupe_wire::transfer::PIECE_BYTES;
use tar::{Archive, Builder, EntryType, Header};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::host::process::HostProcess;

/// The sorted names make the archive the same each time, so that a transfer can resume.
const PACK: &str = "tar --create --file - --format=gnu --sort=name --numeric-owner --one-file-system --warning=no-file-ignored";
const UNPACK: &str =
    "tar --extract --file - --numeric-owner --same-owner --same-permissions --warning=no-timestamp";
/// An entry's headers, with its long names, are read into memory.
const HEADER_BYTES: usize = 256 * 1024;
const MAX_LINKS: usize = 250_000;

fn start(words: &str, dir: &Path, last: Option<&str>) -> anyhow::Result<HostProcess> {
    let dir = dir.to_string_lossy();
    let words = words.split(' ').chain(["--directory", &dir]).chain(last);
    HostProcess::start(&Vec::from_iter(words.map(String::from)), false)
}

/// Starts a process whose output is the folder's archive. It follows no symlink.
pub fn pack(dir: &Path) -> anyhow::Result<HostProcess> {
    start(PACK, dir, Some("."))
}

/// Reads a program's errors to their end, and returns the first ones.
pub async fn complaints(errors: &mut (dyn AsyncRead + Send + Unpin)) -> String {
    let (mut first, mut buffer) = (Vec::new(), [0; TEXT_BYTES]);
    while let Ok(length @ 1..) = errors.read(&mut buffer).await {
        first.extend(buffer[..length].iter().take(TEXT_BYTES - first.len()));
    }
    String::from_utf8_lossy(&first).trim().into()
}

/// Unpacks the archive into an empty folder, which no container can reach.
pub async fn unpack(archive: File, dir: &Path) -> anyhow::Result<()> {
    let mut process = start(UNPACK, dir, None)?;
    let pipes = process.child.stdin.take().zip(process.child.stderr.take());
    let (input, mut errors) = pipes.context("tar has no pipes")?;
    let input = File::from(input.into_owned_fd()?);
    let copy = tokio::task::spawn_blocking(move || {
        copy_checked(
            &mut BufReader::with_capacity(PIECE_BYTES, archive),
            &mut BufWriter::with_capacity(PIECE_BYTES, input),
        )
    });
    let (errors, copied) = (complaints(&mut errors).await, copy.await?);
    let is_unheard = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
    };
    match (copied, process.exit_code().await?) {
        (Ok(()), 0) => Ok(()),
        (Err(error), _) if !is_unheard(&error) => {
            Err(error.context("the archive is not a whole, safe and uncompressed tar file"))
        }
        _ => bail!("cannot unpack the archive: {errors}"),
    }
}

/// Fails at the end of the input, which comes after the archive's own end, and when it has no
/// allowance left.
struct Strict<'a> {
    input: &'a mut dyn Read,
    allowance: &'a Cell<Option<usize>>,
}

impl Read for Strict<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        match self.allowance.get().map(|left| left.checked_sub(length)) {
            _ if length == 0 && !buffer.is_empty() => Err(io::Error::other("it ends too early")),
            Some(None) => Err(io::Error::other("an entry's header is too long")),
            left => {
                self.allowance.set(left.flatten());
                Ok(length)
            }
        }
    }
}

/// A short hash saves memory, and a collision could only refuse an archive.
fn fingerprint(path: &Path) -> u64 {
    let hash = drupe_wire::sha256(path.as_os_str().as_bytes());
    hash.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// Returns the path in its plain form, if it neither leaves the volume nor passes through a link.
fn confine(path: &Path, links: &BTreeSet<u64>) -> anyhow::Result<PathBuf> {
    let mut plain = PathBuf::from(".");
    for part in path.components().filter(|part| *part != Component::CurDir) {
        ensure!(matches!(part, Component::Normal(_)), "{} leaves the volume", path.display());
        ensure!(!links.contains(&fingerprint(&plain)), "{} is behind a link", path.display());
        plain.push(part);
    }
    Ok(plain)
}

fn copy_checked(input: &mut dyn Read, output: &mut dyn Write) -> anyhow::Result<()> {
    let allowance = Cell::new(Some(HEADER_BYTES));
    let mut archive = Archive::new(Strict { input, allowance: &allowance });
    let (mut copy, mut links) = (Builder::new(output), BTreeSet::new());
    for entry in archive.entries()? {
        let (mut entry, mut header) = (entry?, Header::new_gnu());
        let (old, kind) = (entry.header(), entry.header().entry_type());
        if kind == EntryType::XGlobalHeader {
            continue;
        }
        let path = confine(&entry.path()?, &links)?;
        let (name, target) = (path.display(), entry.link_name()?.unwrap_or_default().into_owned());
        ensure!(!links.contains(&fingerprint(&path)), "{name} replaces a link");
        ensure!(kind.is_dir() || path.file_name().is_some(), "its root is not a folder");
        header.set_entry_type(kind);
        header.set_mode(old.mode()? & 0o7777);
        header.set_uid(old.uid()?);
        header.set_gid(old.gid()?);
        // A time before 1970 is read as a huge one.
        header.set_mtime(Some(old.mtime()?).filter(|time| *time < 1 << 40).unwrap_or(0));
        header.set_size(0);
        allowance.set(None);
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                header.set_entry_type(EntryType::Regular);
                header.set_size(entry.size());
                copy.append_data(&mut header, &path, &mut entry as &mut dyn Read)?;
            }
            EntryType::Directory | EntryType::Fifo => {
                copy.append_data(&mut header, &path, &mut io::empty() as &mut dyn Read)?;
            }
            EntryType::Symlink | EntryType::Link => {
                let target = if kind.is_symlink() { target } else { confine(&target, &links)? };
                // A hard link to a symlink is a symlink too.
                if kind.is_symlink() || links.contains(&fingerprint(&target)) {
                    links.insert(fingerprint(&path));
                }
                ensure!(links.len() <= MAX_LINKS, "it has over {MAX_LINKS} symlinks");
                // The library would tidy a short target, and keeps a long one as it is.
                match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                    Ok(()) => {
                        copy.append_data(&mut header, &path, &mut io::empty() as &mut dyn Read)?
                    }
                    Err(_) => copy.append_link(&mut header, &path, &target)?,
                }
            }
            _ => bail!("{name} is a device or another special file"),
        }
        allowance.set(Some(HEADER_BYTES));
    }
    Ok(copy.into_inner()?.flush()?)
}

#[cfg(test)]
mod tests {
    use EntryType::{Char, Directory, GNULongName, Link, Regular, Symlink};

    use super::*;

    /// Each entry has its type, its path and its link's target, which are written with no check.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for (kind, path, target) in entries {
            let (mut header, mut data) = (Header::new_gnu(), Vec::new());
            data.resize(if *kind == GNULongName { 2 * HEADER_BYTES } else { 0 }, b'a');
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(*kind);
            header.set_size(data.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_cksum();
            builder.append(&header, &data[..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn refusal(mut archive: &[u8]) -> String {
        let result = copy_checked(&mut archive, &mut io::sink());
        result.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn an_archive_may_have_any_symlink_but_may_write_only_inside_the_volume() {
        let link = (Symlink, "./a", "/outside");
        let safe =
            archive(&[(Directory, "./", ""), link, (Regular, "b/a", ""), (Link, "c", "b/a")]);
        assert_eq!(refusal(&safe), "");
        assert_eq!(refusal(&safe[..1024]), "it ends too early");
        for (entries, cause) in [
            (&[(Regular, "b/../../x", "")][..], "b/../../x leaves the volume"),
            (&[(Regular, "/x", "")], "/x leaves the volume"),
            (&[(Link, "x", "../y")], "../y leaves the volume"),
            (&[link, (Regular, "a//./x", "")], "a//./x is behind a link"),
            (&[link, (Link, "x", "a/y")], "a/y is behind a link"),
            (&[link, (Link, "b", "a"), (Regular, "b/x", "")], "b/x is behind a link"),
            (&[link, (Directory, "a/", "")], "./a replaces a link"),
            (&[(Symlink, ".", "/outside")], "its root is not a folder"),
            (&[(Char, "x", "")], "./x is a device or another special file"),
            (&[(GNULongName, "x", ""), link], "an entry's header is too long"),
        ] {
            assert_eq!(refusal(&archive(entries)), cause);
        }
    }
}
