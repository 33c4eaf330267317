//! Starts a container so that no symlink can lead one of its mounts out of a volume.
//!
//! The runtime follows symlinks in the path of a bind mount. So every container that could plant
//! one is paused from the check of the path until the new container has its mounts.

use std::fs;

use drupe_wire::assignment::{Container, Pod, Volume};

use super::storage::source;
use super::sub_path::{Location, identity};
use crate::runtime::api::Error;
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;

impl Runtime {
    /// Starts an instance of the container, and makes sure that no symlink leads its mounts out of
    /// their volumes.
    pub async fn start_run(
        &self,
        pod: &Pod,
        container: &Container,
        run: &Instance,
    ) -> Result<(), Error> {
        if !container.mounts.iter().filter_map(source).any(|(volume, _)| can_be_shared(volume)) {
            return self.start(&run.id).await;
        }
        let mut sub_paths = Vec::new();
        for mount in &container.mounts {
            let location =
                self.location(pod, mount).await?.filter(|location| !location.path.is_empty());
            sub_paths.extend(location.map(|location| (location, !mount.read_only)));
        }
        // Start one container at a time, because one that started meanwhile could plant a symlink
        // too.
        let _guard = self.start_lock.lock().await;
        if sub_paths.is_empty() {
            self.start(&run.id).await
        } else {
            self.start_with(run, &sub_paths).await
        }
    }
}

fn can_be_shared(volume: &Volume) -> bool {
    !matches!(volume, Volume::Folder(_) | Volume::Memory(_))
}

/// The notes that list, for each container, the sub-paths that it can write.
const WRITES: &str = "writes";

impl Runtime {
    /// Starts a container that mounts these sub-paths. The flag with each sub-path says whether it
    /// is writable.
    pub(super) async fn start_with(
        &self,
        run: &Instance,
        locations: &[(Location, bool)],
    ) -> Result<(), Error> {
        let (mut running, mut paused) = (self.instances(None).await?, Vec::new());
        running.retain(Instance::is_running);
        let guarded = async {
            // Check again after each pause, because the container may have changed the path just
            // before it was paused.
            while let Some(writer) = self.writer_above(locations, &running)? {
                paused.push(running.swap_remove(writer));
                self.set_paused(&paused[paused.len() - 1].id, true).await?;
            }
            let mut writes = String::new();
            for (location, is_writable) in locations {
                writes.extend(Some(location.prepare()? + "\n").filter(|_| *is_writable));
            }
            self.write_note(&run.pod, WRITES, &run.container, writes.as_bytes())?;
            self.start(&run.id).await
        };
        let outcome = guarded.await;
        for writer in paused {
            _ = self.set_paused(&writer.id, false).await;
        }
        outcome
    }

    /// Returns the index of an instance that can write to a parent folder of any of the locations.
    fn writer_above(
        &self,
        locations: &[(Location, bool)],
        runs: &[Instance],
    ) -> Result<Option<usize>, Error> {
        let mut above = Vec::new();
        for (location, _) in locations {
            for dir in location.ancestors().map_err(|cause| location.unusable(&cause))? {
                above.extend(fs::File::from(dir).metadata().map(|dir| identity(&dir)));
            }
        }
        Ok(runs.iter().position(|run| {
            // Use the identities that were noted at its start, because a sub-path may have been
            // renamed since it was mounted.
            let noted = fs::read_to_string(self.dir(&run.pod).join(WRITES).join(&run.container));
            let noted = noted.unwrap_or_default();
            let mounted_dirs =
                run.writable.iter().flat_map(|path| path.metadata()).map(|it| identity(&it));
            mounted_dirs.chain(noted.lines().map(Into::into)).any(|dir| above.contains(&dir))
        }))
    }
}
