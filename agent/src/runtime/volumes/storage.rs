//! Where on the board each volume's data is, and who owns it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use drupe_wire::assignment::{Mount, Nfs, Pod, Source, Volume};
use tracing::warn;

use super::host_path::prepare_host_path;
use super::sub_path::Location;
use crate::runtime::api::{Error, VolumeOptions};
use crate::runtime::files::{make_open_dir, write_error};
use crate::runtime::handle::Runtime;
use crate::runtime::names::volume_name;
use crate::runtime::pod_dir::SCRATCH;

/// The note that holds the fsGroup and the users that the pod's volumes were last prepared for.
const OWNERS: &str = "owners";

/// Returns the mount's volume, and the sub-path in that volume.
pub(super) fn source(mount: &Mount) -> Option<(&Volume, &str)> {
    match &mount.source {
        Some(Source { volume, sub_path, .. }) => Some((volume.as_ref()?, sub_path)),
        None => Some((mount.volume.as_ref()?, "")),
    }
}

pub(super) fn mounts(pod: &Pod) -> impl Iterator<Item = &Mount> {
    pod.containers.iter().flat_map(|container| &container.mounts)
}

impl Runtime {
    /// Returns where the mount's data is on the board, and creates the volume if it is new. Returns
    /// `None` for a kind of volume that containers cannot share.
    pub(super) async fn location(
        &self,
        pod: &Pod,
        mount: &Mount,
    ) -> Result<Option<Location>, Error> {
        let Some((volume, sub_path)) = source(mount) else { return Ok(None) };
        let root = match volume {
            Volume::Claim(name) => self.claim(pod, name).await?,
            Volume::Scratch(name) => {
                let path = self.dir(&pod.uid).join(SCRATCH).join(name);
                make_open_dir(&path).map_err(write_error(&path)).map(|()| path)?
            }
            Volume::SharedMemory(name, bytes) => self.shared_memory(pod, name, *bytes).await?,
            Volume::Directory { .. } => {
                prepare_host_path(mount).map_err(Error::Precondition)?;
                return Ok(Some(Location::whole(mount.host_path.clone().into()).join(sub_path)));
            }
            Volume::Nfs(nfs) => {
                return Ok(Some(Location::whole(self.nfs(pod, nfs).await?).join(sub_path)));
            }
            Volume::Folder(_) | Volume::Memory(_) => return Ok(None),
        };
        let location = Location::of(root).join(sub_path);
        let former = match &mount.volume {
            former if sub_path.is_empty() || former.as_ref() == Some(volume) => None,
            Some(Volume::Claim(name)) => self.find_claim(name).await?,
            Some(Volume::Scratch(name)) => {
                Some(self.dir(&pod.uid).join(SCRATCH).join(name)).filter(|it| it.exists())
            }
            _ => None,
        };
        if self.is_upgrading.load(Ordering::Relaxed)
            && let Some(former) = former.clone().filter(|it| it.is_dir())
        {
            return Ok(Some(Location::whole(former)));
        }
        match former.map(|former| (location.move_in(&former), former)) {
            Some((Err(error), former)) if error.kind() == ErrorKind::CrossesDevices => {
                warn!(from = %former.display(), to = %location.root.display(), "cannot move a volume to another disk, so it stays a volume of its own");
                Ok(Some(Location::whole(former)))
            }
            Some((Err(error), _)) => Err(location.unusable(&error)),
            _ => Ok(Some(location)),
        }
    }

    /// Moves the data of separate volumes into the sub-paths that replace them, and releases the
    /// volumes that neither `goal` nor its fallback uses.
    ///
    /// `pod` is the version of `goal` that runs now.
    pub async fn arrange_volumes(&self, goal: &Pod, pod: &Pod) -> Result<(), Error> {
        let mut sub_paths = Vec::from_iter(mounts(pod).filter(|mount| {
            mount.source.is_some()
                && matches!(mount.volume, Some(Volume::Claim(_) | Volume::Scratch(_)))
        }));
        // Move parent folders before the folders inside them.
        sub_paths.sort_by_key(|mount| source(mount).map(|(_, path)| path.len()));
        for mount in sub_paths {
            self.location(pod, mount).await?;
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        let name = |pod: &Pod, mount| match source(mount)?.0 {
            Volume::Claim(name) => Some(volume_name(&self.node, name)),
            Volume::SharedMemory(name, bytes) => Some(memory_name(pod, name, *bytes)),
            Volume::Nfs(nfs) => Some(nfs_name(&self.node, nfs)),
            _ => None,
        };
        let used = versions.flat_map(|pod| mounts(pod).filter_map(move |mount| name(pod, mount)));
        self.release(&pod.uid, &Vec::from_iter(used)).await
    }

    /// Gives the pod's volumes to its fsGroup. This is done once for each set of users that the pod
    /// runs as.
    pub(crate) async fn chown_volumes(&self, pod: &Pod) -> Result<(), Error> {
        let Some(group) = pod.fs_group else { return Ok(()) };
        let mut roots = Vec::new();
        // A tmpfs gets its group from its mount options instead.
        let is_on_disk = |mount: &&Mount| {
            matches!(
                source(mount),
                Some((
                    Volume::Claim(_)
                        | Volume::Scratch(_)
                        | Volume::Directory { follows_fs_group: true },
                    _
                ))
            )
        };
        for mount in mounts(pod).filter(|mount| !mount.read_only).filter(is_on_disk) {
            let root = self.location(pod, mount).await?.map(|location| location.root);
            roots.extend(root.filter(|root| !roots.contains(root)));
        }
        // A volume is already owned if the group has full access and the setgid bit is set.
        let is_owned = |root: &PathBuf| {
            root.metadata().is_ok_and(|it| it.gid() == group && it.mode() & 0o2070 == 0o2070)
        };
        roots.retain(|root| !pod.fs_group_on_root_mismatch || !is_owned(root));
        let users = Vec::from_iter(pod.containers.iter().map(|it| &it.security.user));
        let note = format!("{group} {users:?} {roots:?}");
        if !roots.is_empty() && !self.has_note(&pod.uid, OWNERS, "volumes", note.as_bytes()) {
            self.set_group(&pod.uid, group, &roots, "rw").await?;
            self.write_note(&pod.uid, OWNERS, "volumes", note.as_bytes())?;
        }
        Ok(())
    }

    /// Returns the folder of a tmpfs that lasts as long as the pod.
    async fn shared_memory(&self, pod: &Pod, name: &str, bytes: u64) -> Result<PathBuf, Error> {
        let volume = memory_name(pod, name, bytes);
        let mode = if pod.fs_group.is_some() { 3777 } else { 1777 };
        let mut options = format!("mode={mode},gid={}", pod.fs_group.unwrap_or(0));
        if bytes > 0 {
            // Give the limit in blocks, which for a tmpfs are pages. Podman 4.3 would treat `size`
            // as a disk quota.
            let page = rustix::fs::statvfs("/dev/shm").map_or(4096, |tmpfs| tmpfs.f_bsize);
            options += &format!(",nr_blocks={}", bytes.div_ceil(page));
        }
        let dir = match self.volume_dir(&volume).await? {
            Some(dir) => dir,
            None => {
                self.create_volume(
                    &volume,
                    Some(VolumeOptions { device: "tmpfs", options: &options, filesystem: "tmpfs" }),
                )
                .await?
            }
        };
        self.hold(&pod.uid, &volume, true).await.map(|()| dir)
    }

    /// Returns the folder at which the runtime has mounted an NFS export. The volume is never
    /// removed, so that no fault can delete the server's files.
    async fn nfs(&self, pod: &Pod, nfs @ Nfs { device, options }: &Nfs) -> Result<PathBuf, Error> {
        let volume = nfs_name(&self.node, nfs);
        let dir = match self.volume_dir(&volume).await? {
            Some(dir) => dir,
            None => {
                self.create_volume(
                    &volume,
                    Some(VolumeOptions { device, options, filesystem: "nfs" }),
                )
                .await?
            }
        };
        let held = self.hold(&pod.uid, &volume, true).await;
        held.map(|()| dir)
            .map_err(|error| Error::Precondition(format!("cannot mount {device}: {error}")))
    }
}

fn memory_name(pod: &Pod, name: &str, bytes: u64) -> String {
    format!("drupe_{}_{name}_{bytes}_{}", pod.uid, pod.fs_group.unwrap_or(0))
}

fn nfs_name(node: &str, nfs: &Nfs) -> String {
    format!("drupe-nfs_{node}_{}", hex::encode(&drupe_wire::sha256(&drupe_wire::encode(nfs))[..8]))
}
