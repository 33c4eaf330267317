//! Each pod's folder on the board, and the notes that the agent keeps there.

use std::fs;
use std::path::PathBuf;

use super::api::Error;
use super::files::unfit;
use super::handle::Engine;
use super::instance::Instance;

pub(super) const HOSTS: &str = "hosts";
pub(super) const FILES: &str = "files";
/// For each container, the id of the last run that was stopped to be replaced.
const REPLACED: &str = "replaced";

impl Engine {
    pub(super) fn dir(&self, pod: &str) -> PathBuf {
        self.pods_dir.join(pod)
    }

    /// The uids of the pods that have a folder.
    pub fn pods_with_files(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.pods_dir.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    pub(super) fn has_note(&self, pod: &str, kind: &str, name: &str, data: &[u8]) -> bool {
        fs::read(self.dir(pod).join(kind).join(name)).is_ok_and(|old| old == data)
    }

    /// It changes in one step, and one that is right already is not written.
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
            .map_err(unfit(&dir))
    }

    /// If the run is wanted again after all, its exit code must not count as the end of its work.
    pub fn note_replaced(&self, run: &Instance) {
        _ = self.write_note(&run.pod, REPLACED, &run.container, run.id.as_bytes());
    }

    pub(super) fn was_replaced(&self, run: &Instance) -> bool {
        self.has_note(&run.pod, REPLACED, &run.container, run.id.as_bytes())
    }
}
