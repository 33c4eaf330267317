//! Turns a container's mounts into the runtime's.

use std::path::{Path, PathBuf};

use drupe_wire::assignment::{Container, Mount, Pod, Volume};

use super::host_path::prepare_host_path;
use super::storage::source;
use super::sub_path::Place;
use super::{copies, name_servers};
use crate::runtime::api;
use crate::runtime::api::{BindOptions, Error, HostConfig, Image, MountKind};
use crate::runtime::handle::Engine;
use crate::runtime::names::{image_claim, volume_name};
use crate::runtime::pod_dir::{FILES, HOSTS};

impl Engine {
    /// Prepares each of the container's mounts, and adds it to the runtime's `HostConfig`.
    /// Returns the edited files that the stack's own have replaced.
    pub(crate) async fn mount(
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
            let mut entry = api::Mount::new(kind, &source, &mount.path, mount.read_only);
            if mount.follows_host {
                entry.bind_options = Some(BindOptions { propagation: "rslave" });
            }
            config.mounts.push(entry);
        }
        let hosts = dir.join(HOSTS).join(&container.name);
        // On a full disk, the runtime's own file must do.
        if hosts.metadata().is_ok_and(|file| file.len() > 0) && is_unmounted(&&"/etc/hosts".into())
        {
            config.mounts.push(api::Mount::new(MountKind::Bind, &hosts, "/etc/hosts", true));
        }
        if is_unmounted(&&name_servers::TARGET.into())
            && let Some(file) = self.name_server_file(pod, container)
        {
            config.mounts.push(api::Mount::new(
                MountKind::Bind,
                &file,
                name_servers::TARGET,
                container.security.read_only_root,
            ));
        }
        Ok(replaced)
    }
}

fn prepared(place: &Place) -> Result<PathBuf, Error> {
    if !place.path.is_empty() {
        place.prepare()?;
    }
    Ok(place.full())
}
