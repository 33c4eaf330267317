//! Measures what a pod has written to the disk.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use drupe_wire::assignment::Pod;

use crate::runtime::api::ContainerSize;
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;
use crate::runtime::pod_dir::{MESSAGES, SCRATCH};

const BLOCK_BYTES: u64 = 512;

impl Runtime {
    /// Returns the space that a folder takes. It follows no symbolic link.
    pub(crate) async fn space(root: PathBuf) -> u64 {
        let walk = move || {
            let (mut pending, mut bytes) = (vec![root], 0);
            while let Some(dir) = pending.pop() {
                for entry in dir.read_dir().into_iter().flatten().flatten() {
                    let Ok(found) = entry.metadata() else { continue };
                    bytes += found.blocks() * BLOCK_BYTES;
                    pending.extend(found.is_dir().then(|| entry.path()));
                }
            }
            bytes
        };
        tokio::task::spawn_blocking(walk).await.unwrap_or_default()
    }

    /// The free bytes of the disk that has the pods' folders.
    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.pods_dir)
            .map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
    }

    /// Describes the first of its limits that the pod has passed.
    pub async fn passed_disk_limit(&self, pod: &Pod, instances: &[Instance]) -> Option<String> {
        let over = |what: &str, used: u64, limit: u64| {
            (used > limit).then(|| {
                format!(
                    "{what} takes {} KiB of the disk, and its limit is {} KiB",
                    used >> 10,
                    limit >> 10
                )
            })
        };
        let (limits, scratch) = (&pod.disk_limits, self.dir(&pod.uid).join(SCRATCH));
        for (name, limit) in &limits.volumes {
            if let Some(cause) =
                over(&format!("The volume {name}"), Self::space(scratch.join(name)).await, *limit)
            {
                return Some(cause);
            }
        }
        let whole =
            limits.containers.iter().map(|(_, limit)| *limit).reduce(u64::saturating_add)?;
        let mut total =
            Self::space(scratch).await + Self::space(self.dir(&pod.uid).join(MESSAGES)).await;
        for run in instances.iter().filter(|run| run.is_running()) {
            let size = self.api.get(&format!("/containers/{}/json?size=true", run.id)).await;
            let used = size.map_or(0, |it: ContainerSize| it.size_rw);
            let limit = limits.containers.iter().find(|(name, _)| *name == run.container);
            if let Some(cause) =
                limit.and_then(|(name, limit)| over(&format!("The container {name}"), used, *limit))
            {
                return Some(cause);
            }
            total += used;
        }
        over("The pod", total, whole)
    }

    /// Empties the `emptyDir` volumes of a pod that has no running container.
    pub fn clear_scratch(&self, pod: &str) {
        [SCRATCH, MESSAGES]
            .iter()
            .for_each(|it| _ = std::fs::remove_dir_all(self.dir(pod).join(it)));
    }
}
