//! The agent's state folder, which holds everything that must survive a power cut.
//!
//! Each file has two copies, and each copy is replaced by an atomic rename. The first line gives
//! the format's version and a checksum. PEM readers skip that line, so the key and the certificates
//! still work with OpenSSL.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{fs, io};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use drupe_wire::address::Endpoint;
use drupe_wire::sync::{Set, Stamp};
use drupe_wire::tree;
use serde::{Deserialize, Serialize};
use tracing::{trace, warn};

const MAGIC: &str = "drupelet-state";
const VERSION: &str = "1";
pub const KEY: &str = "key.pem";
pub const CERTIFICATE: &str = "cert.pem";
pub const AUTHORITIES: &str = "ca.pem";
pub const AGENTS: &str = "agents";
pub const SYSTEM_TRIAL: &str = "system-trial";
pub const SETTINGS_TRIAL: &str = "settings-trial";
/// The subfolder for fetched releases. Each file is named after its SHA-256.
pub const RELEASES: &str = "releases";
/// The network daemon's cache of other boards. It has no second copy and no header.
pub const PEERS: &str = "peers-1";
const MEMBERSHIP: &str = "membership";
const ASSIGNMENT: &str = "assignment";

/// An assignment, with its items still encoded as the master sent them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub set: Set,
    pub stamp: Option<Stamp>,
}

/// The board's membership of a fleet. It is saved last, so its presence means that enrolment has
/// finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    pub cluster: String,
    pub masters: Vec<Endpoint>,
    pub brokers: Vec<Endpoint>,
    /// The name to use in the MQTT client id and the topics, on an external broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<String>,
    /// The runtime's socket. It is saved because detecting it again could find another runtime, and
    /// start every pod a second time.
    pub runtime: PathBuf,
}

/// An extra item at the end of the assignment's file, so that the items and their stamp change in
/// one write.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Extra {
    Stamp(Stamp),
}

pub struct State {
    dir: PathBuf,
    /// The open folder, which is used to lock it and to sync renames.
    handle: File,
    is_locked: bool,
    /// A certificate that could not be saved to a full or failing card. The board needs it to
    /// connect and report that fault.
    unsaved_certificate: Mutex<Option<Vec<u8>>>,
    /// The first damage that was found since the agent started.
    damage: OnceLock<String>,
}

impl State {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let shown = dir.display();
        let handle = (DirBuilder::new().recursive(true).mode(0o700).create(dir))
            .and_then(|()| File::open(dir))
            .map_err(|e| {
                anyhow!("cannot open {shown}: {e}\n  run as root, or choose another --state-dir")
            })?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another drupelet is using {shown}\n  stop it, or give this one its own --state-dir"
                )
            }
            result => result.with_context(|| format!("cannot lock {shown}"))?,
        }
        Ok(Self::new(dir, handle, true))
    }

    /// Opens the folder for reading while an agent may be running. Nothing is locked, created or
    /// repaired.
    pub fn inspect(dir: &Path) -> Option<Self> {
        Some(Self::new(dir, File::open(dir).ok()?, false))
    }

    fn new(dir: &Path, handle: File, is_locked: bool) -> Self {
        let (unsaved_certificate, damage) = Default::default();
        Self { dir: dir.into(), handle, is_locked, unsaved_certificate, damage }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    pub fn certificate(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let unsaved = self.unsaved_certificate().clone();
        unsaved.map_or_else(|| self.read(CERTIFICATE), |pem| Ok(Some(pem)))
    }

    pub fn save_certificate(&self, pem: &[u8]) {
        let fault = self.write(CERTIFICATE, pem).inspect_err(|error| warn!(error = %format_args!("{error:#}"), "the new certificate is only in memory")).err();
        *self.unsaved_certificate() = fault.map(|_| pem.into());
    }

    fn unsaved_certificate(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.unsaved_certificate.lock().expect("no thread panics while it holds this lock")
    }

    pub fn membership(&self) -> anyhow::Result<Option<Membership>> {
        let json = self.read(MEMBERSHIP)?;
        json.map(|json| serde_json::from_slice(&json))
            .transpose()
            .context("cannot read the membership")
    }

    pub fn save_membership(&self, membership: &Membership) -> anyhow::Result<()> {
        self.write(MEMBERSHIP, &serde_json::to_vec_pretty(membership)?)
    }

    pub fn assignment(&self) -> anyhow::Result<Option<Assignment>> {
        let Some(cbor) = self.read(ASSIGNMENT)? else { return Ok(None) };
        let mut items: Vec<Bytes> = tree::decode(&cbor)?;
        let stamp =
            items.last().and_then(|last| tree::decode(last).ok()).map(|Extra::Stamp(stamp)| stamp);
        items.pop_if(|_| stamp.is_some());
        Ok(Some(Assignment { set: items.into_iter().collect(), stamp }))
    }

    pub fn save_assignment(&self, held: &Assignment) -> anyhow::Result<()> {
        let stamp = held.stamp.map(|stamp| drupe_wire::encode(&Extra::Stamp(stamp)));
        self.write(
            ASSIGNMENT,
            &drupe_wire::encode(&held.set.items().chain(&stamp).collect::<Vec<_>>()),
        )
    }

    /// Removes the board's identity, its assignment and its fetched agents. Other files in the
    /// folder stay.
    pub fn clear(&self) -> anyhow::Result<()> {
        let names = [
            ASSIGNMENT,
            AGENTS,
            SYSTEM_TRIAL,
            SETTINGS_TRIAL,
            MEMBERSHIP,
            CERTIFICATE,
            AUTHORITIES,
            KEY,
        ];
        _ = fs::remove_dir_all(self.dir.join(RELEASES));
        _ = fs::remove_file(self.dir.join(PEERS));
        for path in names.into_iter().flat_map(|name| self.copies(name)) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.with_context(|| format!("cannot remove {}", path.display()))?,
            }
        }
        Ok(self.handle.sync_all()?)
    }

    /// Reads the first intact copy of a file, and repairs the other copy if it is damaged or out of
    /// date.
    pub fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let paths = self.copies(name);
        let copies = paths.each_ref().map(fs::read);
        if copies.iter().all(|copy| copy.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound)) {
            return Ok(None);
        }
        let bodies = copies.map(|copy| copy.map_err(anyhow::Error::from).and_then(check_header));
        let body = match bodies {
            [Ok(first), Ok(second)] if first == second => return Ok(Some(first)),
            [Ok(first), _] => first,
            [Err(cause), Ok(second)] => {
                let damage = format!("{}: {cause}; using its second copy", paths[0].display());
                warn!("{damage}");
                _ = self.damage.set(damage);
                second
            }
            [Err(cause), Err(_)] => {
                let damage = format!("{}: {cause}, and so is its second copy", paths[0].display());
                _ = self.damage.set(damage.clone());
                bail!(damage)
            }
        };
        if self.is_locked
            && let Err(error) = self.write(name, &body)
        {
            warn!(error = %format_args!("{error:#}"), "cannot repair a copy of a state file");
        }
        Ok(Some(body))
    }

    pub fn write(&self, name: &str, body: &[u8]) -> anyhow::Result<()> {
        let contents = add_header(body);
        for path in self.copies(name) {
            // Skip a file that has not changed, because SD cards wear out.
            if fs::read(&path).is_ok_and(|present| present == contents) {
                continue;
            }
            replace_file(&path, &contents)
                .with_context(|| format!("cannot write {}", path.display()))?;
            trace!(path = %path.display(), bytes = contents.len(), "wrote a state file");
        }
        Ok(())
    }

    /// Overwrites a file in place with a body of the same length. A rename would leave the old body
    /// in the card's free blocks. A power cut damages at most one copy.
    pub fn overwrite(&self, name: &str, body: &[u8]) -> anyhow::Result<()> {
        self.copies(name).iter().try_for_each(|path| write_in_place(path, &add_header(body)))
    }

    fn copies(&self, name: &str) -> [PathBuf; 2] {
        [self.dir.join(name), self.dir.join(format!("{name}.copy"))]
    }
}

/// Replaces a file so that a power cut leaves either the old contents or the new.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("new");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(contents)?;
    file.sync_all()?;
    fs::rename(partial, path)?;
    fs::File::open(path.with_file_name("."))?.sync_all()
}

fn checksum(body: &[u8]) -> String {
    hex::encode(drupe_wire::sha256(body))
}

pub fn write_in_place(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let written = OpenOptions::new().write(true).open(path).and_then(|mut file| {
        file.write_all(contents)?;
        file.sync_all()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn add_header(body: &[u8]) -> Vec<u8> {
    [format!("{MAGIC} {VERSION} {}\n", checksum(body)).as_bytes(), body].concat()
}

fn check_header(mut contents: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let body = contents
        .split_off(contents.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    match String::from_utf8_lossy(&contents).trim_end_matches('\n').split(' ').collect::<Vec<_>>()[..]
    {
        [MAGIC, VERSION, sum] if sum == checksum(&body) => Ok(body),
        [MAGIC, version, sum] if sum == checksum(&body) => {
            bail!("it is in the newer format {version:?}")
        }
        _ => bail!("it is damaged"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_copy_is_replaced_by_the_other() {
        let damages: [fn(&mut Vec<u8>); 4] = [
            Vec::clear,
            |b| b.truncate(b.len() / 2),
            |b| b[3] ^= 1,
            |b| *b.last_mut().unwrap() ^= 1,
        ];
        for (damage, copy) in damages.iter().flat_map(|damage| [(damage, 0), (damage, 1)]) {
            let dir = tempfile::tempdir().unwrap();
            let state = State::open(dir.path()).unwrap();
            state.write(KEY, b"body").unwrap();
            let path = &state.copies(KEY)[copy];
            let good = fs::read(path).unwrap();
            let mut bad = good.clone();
            damage(&mut bad);
            fs::write(path, bad).unwrap();

            assert_eq!(state.read(KEY).unwrap().unwrap(), b"body");
            assert_eq!(fs::read(path).unwrap(), good);
        }
    }

    #[test]
    fn two_damaged_copies_are_an_error_and_not_an_empty_assignment() {
        let dir = tempfile::tempdir().unwrap();
        let state = State::open(dir.path()).unwrap();
        assert_eq!(state.assignment().unwrap(), None);
        state.copies(ASSIGNMENT).iter().for_each(|path| fs::write(path, "").unwrap());
        assert!(state.assignment().unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn two_agents_cannot_share_a_folder() {
        let dir = tempfile::tempdir().unwrap();
        let _first = State::open(dir.path()).unwrap();
        assert!(State::open(dir.path()).err().unwrap().to_string().contains("another drupelet"));
    }
}
