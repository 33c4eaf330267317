//! What containers mount: host paths, claims, memory, and folders of the pod's own.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use drupe_wire::assignment::{Container, Mount, PathKind, Pod, Source, Volume};

use tracing::warn;

use super::api::Error;
use super::claims::{image_claim, volume_name};
use super::pod_files::{FILES, HOSTS, unfit};
use super::requests::{self, BindOptions, HostConfig, MountKind, VolumeOptions};
use super::responses::Image;
use super::sub_path::Place;
use super::{Engine, Instance, copies, name_servers};

/// In a pod's folder.
const SCRATCH: &str = "scratch";
/// The fsGroup and the users that the pod's volumes were last prepared for.
const OWNERS: &str = "owners";

/// For any user, since the container's is not known. The folder above keeps others out.
pub(super) fn make_open_dir(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o777))
}

/// The volume that the mount is of, and the path in it.
fn source(mount: &Mount) -> Option<(&Volume, &str)> {
    match &mount.source {
        Some(Source { volume, sub_path, .. }) => Some((volume.as_ref()?, sub_path)),
        None => Some((mount.volume.as_ref()?, "")),
    }
}

fn mounts(pod: &Pod) -> impl Iterator<Item = &Mount> {
    pod.containers.iter().flat_map(|container| &container.mounts)
}

fn can_be_shared(volume: &Volume) -> bool {
    matches!(volume, Volume::Claim(_) | Volume::Scratch(_) | Volume::SharedMemory(..))
}

impl Engine {
    /// Prepares each of the container's mounts, and adds it to the runtime's `HostConfig`.
    /// Returns the edited files that the stack's own have replaced.
    pub(super) async fn mount(
        &self,
        pod: &Pod,
        container: &Container,
        image: &Image,
        config: &mut HostConfig,
    ) -> Result<Vec<String>, Error> {
        let dir = self.dir(&pod.uid);
        let is_unmounted = |path: &&String| {
            container.mounts.iter().all(|mount| Path::new(&mount.path) != Path::new(path))
        };
        let declared = image.config.volumes.keys().filter(|_| !container.image_claims.is_empty());
        let kept = Vec::from_iter(declared.filter(is_unmounted).map(|path| {
            let name = image_claim(&container.image_claims, path);
            Mount { path: path.clone(), volume: Some(Volume::Claim(name)), ..Mount::default() }
        }));

        // Copies come first, so that the path of a file is not made as a folder.
        let mut replaced = Vec::new();
        for mount in
            container.mounts.iter().filter(|it| it.source.as_ref().is_some_and(|it| it.has_copies))
        {
            let Some(place) = self.place(pod, mount).await? else { continue };
            let from =
                (!mount.copy_from.is_empty()).then(|| dir.join(FILES).join(&mount.copy_from));
            replaced.extend(
                copies::update(from.as_deref(), &place).map_err(|cause| place.unusable(&cause))?,
            );
        }
        for mount in kept.iter().chain(&container.mounts) {
            let (kind, source) = match (source(mount), self.place(pod, mount).await?) {
                (Some((Volume::Claim(name), _)), Some(place)) => {
                    let volume = volume_name(&self.node, name);
                    // Podman would give a new volume to the container's user, and not to the fsGroup.
                    if place.path.is_empty() && pod.fs_group.is_none() && mount.source.is_none() {
                        (MountKind::Volume, volume.into())
                    } else {
                        self.hold(&pod.uid, &volume, false).await?;
                        (MountKind::Bind, prepared(&place)?)
                    }
                }
                (_, Some(place)) => (MountKind::Bind, prepared(&place)?),
                (Some((Volume::Folder(path), _)), _) => {
                    (MountKind::Bind, dir.join(FILES).join(path))
                }
                (Some((Volume::Memory(bytes), _)), _) => {
                    let size = if *bytes == 0 { String::new() } else { format!(",size={bytes}") };
                    config.tmpfs.insert(mount.path.clone(), format!("rw,exec,mode=1777{size}"));
                    continue;
                }
                _ => prepare_host_path(mount)
                    .map(|()| (MountKind::Bind, mount.host_path.clone().into()))
                    .map_err(Error::Unfit)?,
            };
            let mut entry = requests::Mount::new(kind, &source, &mount.path, mount.read_only);
            if mount.follows_host {
                entry.bind_options = Some(BindOptions { propagation: "rslave" });
            }
            config.mounts.push(entry);
        }
        let hosts = dir.join(HOSTS).join(&container.name);
        // On a full disk, the runtime's own file must do.
        if hosts.metadata().is_ok_and(|file| file.len() > 0) && is_unmounted(&&"/etc/hosts".into())
        {
            config.mounts.push(requests::Mount::new(MountKind::Bind, &hosts, "/etc/hosts", true));
        }
        if is_unmounted(&&name_servers::TARGET.into())
            && let Some(file) = self.name_server_file(pod, container)
        {
            config.mounts.push(requests::Mount::new(
                MountKind::Bind,
                &file,
                name_servers::TARGET,
                container.security.read_only_root,
            ));
        }
        Ok(replaced)
    }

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

    /// Where on the board the mount's data is, if it is of a volume that containers can share.
    async fn place(&self, pod: &Pod, mount: &Mount) -> Result<Option<Place>, Error> {
        let Some((volume, sub_path)) = source(mount) else { return Ok(None) };
        let root = match volume {
            Volume::Claim(name) => self.claim(pod, name).await?,
            Volume::Scratch(name) => {
                let path = self.dir(&pod.uid).join(SCRATCH).join(name);
                make_open_dir(&path).map_err(unfit(&path)).map(|()| path)?
            }
            Volume::SharedMemory(name, bytes) => self.shared_memory(pod, name, *bytes).await?,
            Volume::Folder(_) | Volume::Memory(_) => return Ok(None),
        };
        let place = Place::of(root).join(sub_path);
        let former = match &mount.volume {
            former if sub_path.is_empty() || former.as_ref() == Some(volume) => None,
            Some(Volume::Claim(name)) => self.find_claim(name).await?,
            Some(Volume::Scratch(name)) => {
                Some(self.dir(&pod.uid).join(SCRATCH).join(name)).filter(|it| it.exists())
            }
            _ => None,
        };
        if self.is_on_trial.load(Ordering::Relaxed)
            && let Some(former) = former.clone().filter(|it| it.is_dir())
        {
            return Ok(Some(Place::whole(former)));
        }
        match former.map(|former| (place.move_in(&former), former)) {
            Some((Err(error), former)) if error.kind() == ErrorKind::CrossesDevices => {
                warn!(from = %former.display(), to = %place.root.display(), "cannot move a volume to another disk, so it stays a volume of its own");
                Ok(Some(Place::whole(former)))
            }
            Some((Err(error), _)) => Err(place.unusable(&error)),
            _ => Ok(Some(place)),
        }
    }

    /// Moves the data of separate volumes into the sub-paths that take their place, and lets go of
    /// the volumes that neither version has. `pod` is the version of `goal` that runs.
    pub async fn arrange_volumes(&self, goal: &Pod, pod: &Pod) -> Result<(), Error> {
        let mut sub_paths = Vec::from_iter(mounts(pod).filter(|mount| {
            mount.source.is_some()
                && matches!(mount.volume, Some(Volume::Claim(_) | Volume::Scratch(_)))
        }));
        // A folder must be in place before what goes inside it.
        sub_paths.sort_by_key(|mount| source(mount).map(|(_, path)| path.len()));
        for mount in sub_paths {
            self.place(pod, mount).await?;
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        let name = |pod: &Pod, mount| match source(mount)?.0 {
            Volume::Claim(name) => Some(volume_name(&self.node, name)),
            Volume::SharedMemory(name, bytes) => Some(memory_name(pod, name, *bytes)),
            _ => None,
        };
        let used = versions.flat_map(|pod| mounts(pod).filter_map(move |mount| name(pod, mount)));
        self.release(&pod.uid, &Vec::from_iter(used)).await
    }

    /// Gives the volumes to the fsGroup, once for each set of users that the pod runs as.
    pub(super) async fn own_volumes(&self, pod: &Pod) -> Result<(), Error> {
        let Some(group) = pod.fs_group else { return Ok(()) };
        let mut roots = Vec::new();
        // Memory gets its group when it is mounted.
        let is_on_disk = |mount: &&Mount| {
            matches!(source(mount), Some((Volume::Claim(_) | Volume::Scratch(_), _)))
        };
        for mount in mounts(pod).filter(|mount| !mount.read_only).filter(is_on_disk) {
            let root = self.place(pod, mount).await?.map(|place| place.root);
            roots.extend(root.filter(|root| !roots.contains(root)));
        }
        // The group may do all there, and new files inherit it.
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

    /// The folder of a tmpfs that lasts as long as the pod.
    async fn shared_memory(&self, pod: &Pod, name: &str, bytes: u64) -> Result<PathBuf, Error> {
        let volume = memory_name(pod, name, bytes);
        let mode = if pod.fs_group.is_some() { 3777 } else { 1777 };
        let mut options = format!("mode={mode},gid={}", pod.fs_group.unwrap_or(0));
        if bytes > 0 {
            // Podman 4.3 takes `size` for a quota on its own disk. The blocks of any tmpfs are pages.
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
}

fn prepared(place: &Place) -> Result<PathBuf, Error> {
    if !place.path.is_empty() {
        place.prepare()?;
    }
    Ok(place.full())
}

fn memory_name(pod: &Pod, name: &str, bytes: u64) -> String {
    format!("drupe_{}_{name}_{bytes}_{}", pod.uid, pod.fs_group.unwrap_or(0))
}

/// Makes the path if its kind asks for that, and checks that it is of that kind.
fn prepare_host_path(mount: &Mount) -> Result<(), String> {
    let Mount { host_path: path, kind, .. } = mount;
    let found = fs::metadata(path).or_else(|error| {
        match kind {
            _ if error.kind() != ErrorKind::NotFound => Err(error),
            PathKind::Any | PathKind::DirectoryOrCreate => fs::create_dir_all(path),
            PathKind::FileOrCreate => fs::File::create_new(path).map(drop),
            _ => Err(error),
        }?;
        fs::metadata(path)
    });
    let found =
        found.map_err(|error| format!("the host path {path} is not usable: {error}"))?.file_type();
    let fits = match kind {
        PathKind::Any => true,
        PathKind::Directory | PathKind::DirectoryOrCreate => found.is_dir(),
        PathKind::File | PathKind::FileOrCreate => found.is_file(),
        PathKind::Socket => found.is_socket(),
        PathKind::CharDevice => found.is_char_device(),
        PathKind::BlockDevice => found.is_block_device(),
    };
    if fits { Ok(()) } else { Err(format!("the host path {path} is not of the type {kind:?}")) }
}
