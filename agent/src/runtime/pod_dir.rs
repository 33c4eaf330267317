//! Each pod's folder on the board, and the notes that the agent keeps there.

use std::fs;
use std::path::PathBuf;

use super::api::Error;
use super::files::{write_durably, write_error};
use super::handle::Runtime;
use super::instance::Instance;

pub(super) const HOSTS: &str = "hosts";
pub(super) const RESOLVERS: &str = "dns";
pub(super) const FILES: &str = "files";
pub(super) const MESSAGES: &str = "messages";
/// The subfolder that holds the `emptyDir` volumes.
pub(super) const SCRATCH: &str = "scratch";
/// The folder in [`FILES`] that has the pod's token. No volume's folder has such a name.
pub(super) const API_ACCESS: &str = "api_access";
/// The notes that hold, for each container, the id of the last instance that was stopped to be
/// replaced.
const REPLACED: &str = "replaced";
/// The file in which a pod that has a schedule keeps track of its runs.
const RUNS: &str = "runs-1";

impl Runtime {
    pub(super) fn dir(&self, pod: &str) -> PathBuf {
        self.pods_dir.join(pod)
    }

    /// Returns the uids of the pods that have a folder.
    pub fn pods_with_files(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.pods_dir.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    pub(super) fn has_note(&self, pod: &str, kind: &str, name: &str, data: &[u8]) -> bool {
        fs::read(self.dir(pod).join(kind).join(name)).is_ok_and(|old| old == data)
    }

    /// Replaces a note atomically. It writes nothing if the note already has these contents.
    pub(super) fn write_note(
        &self,
        pod: &str,
        kind: &str,
        name: &str,
        data: &[u8],
    ) -> Result<(), Error> {
        if self.has_note(pod, kind, name, data) {
            return Ok(());
        }
        let (dir, partial) = (self.dir(pod).join(kind), self.dir(pod).join("partial"));
        (fs::create_dir_all(&dir).and_then(|()| fs::write(&partial, data)))
            .and_then(|()| fs::rename(partial, dir.join(name)))
            .map_err(write_error(&dir))
    }

    pub fn saved_runs(&self, pod: &str) -> Vec<u8> {
        fs::read(self.dir(pod).join(RUNS)).unwrap_or_default()
    }

    /// The file is synced, so that a power cut does not repeat a run.
    pub fn save_runs(&self, pod: &str, runs: &[u8]) -> Result<(), Error> {
        let dir = self.dir(pod);
        fs::create_dir_all(&dir)
            .and_then(|()| write_durably(&dir.join(RUNS), runs, 0o600))
            .map_err(write_error(&dir))
    }

    /// Records that the instance is being stopped for another version. After a rollback, its exit
    /// must not count as completion.
    pub fn mark_replaced(&self, run: &Instance) {
        _ = self.write_note(&run.pod, REPLACED, &run.container, run.id.as_bytes());
    }

    pub(super) fn was_replaced(&self, run: &Instance) -> bool {
        self.has_note(&run.pod, REPLACED, &run.container, run.id.as_bytes())
    }
}
