//! Starts a container so that no symlink can lead one of its mounts out of a volume.
//!
//! The runtime follows symlinks in the path of a bind mount. So every container that could plant one
//! is paused from the check of the path until the new container has its mounts.

use std::fs;

use drupe_wire::assignment::{Container, Pod, Volume};

use super::storage::source;
use super::sub_path::{Place, identity};
use crate::runtime::api::Error;
use crate::runtime::handle::Engine;
use crate::runtime::instance::Instance;

impl Engine {
    /// Starts a run of this container, and sees to it that no link leads its mounts out of their volumes.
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
            let place = self.place(pod, mount).await?.filter(|place| !place.path.is_empty());
            sub_paths.extend(place.map(|place| (place, !mount.read_only)));
        }
        // A container that started meanwhile could plant a link too.
        let _turn = self.start_turn.lock().await;
        if sub_paths.is_empty() {
            self.start(&run.id).await
        } else {
            self.start_with(run, &sub_paths).await
        }
    }
}

fn can_be_shared(volume: &Volume) -> bool {
    matches!(volume, Volume::Claim(_) | Volume::Scratch(_) | Volume::SharedMemory(..))
}

/// In a pod's folder. It has a file for each container, of the sub-paths that it can write.
const WRITES: &str = "writes";

impl Engine {
    /// Starts a container that mounts these sub-paths. Each comes with whether it is writable.
    pub(super) async fn start_with(
        &self,
        run: &Instance,
        places: &[(Place, bool)],
    ) -> Result<(), Error> {
        let (mut running, mut paused) = (self.instances(None).await?, Vec::new());
        running.retain(Instance::is_running);
        let guarded = async {
            // A pause can come too late for the look that asked for it, so the last look pauses nothing.
            while let Some(writer) = self.writer_above(places, &running)? {
                paused.push(running.swap_remove(writer));
                self.set_paused(&paused[paused.len() - 1].id, true).await?;
            }
            let mut writes = String::new();
            for (place, is_writable) in places {
                writes.extend(Some(place.prepare()? + "\n").filter(|_| *is_writable));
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

    /// The index of a run that can write a folder on the way to one of the places.
    fn writer_above(
        &self,
        places: &[(Place, bool)],
        runs: &[Instance],
    ) -> Result<Option<usize>, Error> {
        let mut above = Vec::new();
        for (place, _) in places {
            for dir in place.ancestors().map_err(|cause| place.unusable(&cause))? {
                above.extend(fs::File::from(dir).metadata().map(|dir| identity(&dir)));
            }
        }
        Ok(runs.iter().position(|run| {
            // A sub-path may have been renamed since it was mounted, so its path says nothing.
            let noted = fs::read_to_string(self.dir(&run.pod).join(WRITES).join(&run.container));
            let noted = noted.unwrap_or_default();
            let wholes =
                run.writable.iter().flat_map(|path| path.metadata()).map(|it| identity(&it));
            wholes.chain(noted.lines().map(Into::into)).any(|dir| above.contains(&dir))
        }))
    }
}
