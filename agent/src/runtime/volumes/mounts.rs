//! Turns a container's mounts into the runtime's.

use std::path::{Path, PathBuf};

use drupe_wire::assignment::{
    API_ACCESS_PATH, BOARD_PATH, Container, Mount, PAUSE_IMAGE, Pod, TERMINATION_MESSAGE_PATH,
    Volume,
};

use super::copies;
use super::host_path::prepare_host_path;
use super::storage::source;
use super::sub_path::Location;
use crate::host::resolver;
use crate::runtime::api;
use crate::runtime::api::{BindOptions, Error, HostConfig, Image, MountKind};
use crate::runtime::handle::Runtime;
use crate::runtime::names::{image_claim, volume_name};
use crate::runtime::pod_dir::{API_ACCESS, FILES, HOSTS, RESOLVERS};

impl Runtime {
    /// Prepares each of the container's mounts, and adds it to `config`. Returns a description of
    /// each edited file that a Compose stack's new version has replaced.
    pub(crate) async fn mount(
        &self,
        pod: &Pod,
        container: &Container,
        attempt: u32,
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

        // Copy files first. Otherwise the path of a file would be created as a folder.
        let mut replaced = Vec::new();
        for mount in
            container.mounts.iter().filter(|it| it.source.as_ref().is_some_and(|it| it.has_copies))
        {
            let Some(location) = self.location(pod, mount).await? else { continue };
            let from =
                (!mount.copy_from.is_empty()).then(|| dir.join(FILES).join(&mount.copy_from));
            replaced.extend(
                copies::update(from.as_deref(), &location)
                    .map_err(|cause| location.unusable(&cause))?,
            );
        }
        for mount in kept.iter().chain(&container.mounts) {
            let (kind, source) = match (source(mount), self.location(pod, mount).await?) {
                (Some((Volume::Claim(name), _)), Some(location)) => {
                    let volume = volume_name(&self.node, name);
                    // Mount by name only a whole volume without an fsGroup. Podman would give a new
                    // named volume to the container's user instead of the group.
                    if location.path.is_empty() && pod.fs_group.is_none() && mount.source.is_none()
                    {
                        (MountKind::Volume, volume.into())
                    } else {
                        self.hold(&pod.uid, &volume, false).await?;
                        (MountKind::Bind, prepared(&location)?)
                    }
                }
                (_, Some(location)) => (MountKind::Bind, prepared(&location)?),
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
                    .map_err(Error::Precondition)?,
            };
            let mut entry = api::Mount::new(kind, &source, &mount.path, mount.read_only);
            if mount.follows_host {
                entry.bind_options = Some(BindOptions { propagation: "rslave" });
            }
            config.mounts.push(entry);
        }
        let files = [
            (HOSTS, "/etc/hosts", true),
            (RESOLVERS, resolver::FILE, container.security.read_only_root),
        ];
        for (folder, target, read_only) in files {
            let file = dir.join(folder).join(&container.name);
            // If the disk was too full to write the file, the runtime's own is used.
            if file.metadata().is_ok_and(|file| file.len() > 0) && is_unmounted(&&target.into()) {
                config.mounts.push(api::Mount::new(MountKind::Bind, &file, target, read_only));
            }
        }
        if !pod.api_token.is_empty() && has_room_for(API_ACCESS_PATH, container) {
            config.mounts.push(api::Mount::new(
                MountKind::Bind,
                &dir.join(FILES).join(API_ACCESS),
                API_ACCESS_PATH,
                true,
            ));
        }
        if let Some(folder) =
            pod.board_files.as_ref().filter(|_| has_room_for(BOARD_PATH, container))
        {
            config.mounts.push(api::Mount::new(
                MountKind::Bind,
                &dir.join(FILES).join(&folder.name),
                BOARD_PATH,
                true,
            ));
        }
        let path = if container.message_path.is_empty() {
            TERMINATION_MESSAGE_PATH
        } else {
            &container.message_path
        };
        if pod.has_termination_messages
            && has_room_for(path, container)
            && let Ok(file) = self.create_message_file(&pod.uid, &container.name, attempt)
        {
            config.mounts.push(api::Mount::new(MountKind::Bind, &file, path, false));
        }
        Ok(replaced)
    }
}

/// Whether a mount that the pod did not ask for can go at this path. The runtime could not create the
/// path in a read-only mount, and must not create it on the board itself.
fn has_room_for(path: &str, container: &Container) -> bool {
    // In most images, `/var/run` is a link to `/run`.
    let paths =
        [path, path.strip_prefix("/var").filter(|it| it.starts_with("/run/")).unwrap_or(path)]
            .map(Path::new);
    let is_in_the_way = |mount: &Mount| {
        let is_closed = mount.read_only || mount.volume.is_none();
        paths.iter().any(|path| {
            Path::new(&mount.path).starts_with(path) || is_closed && path.starts_with(&mount.path)
        })
    };
    container.image != PAUSE_IMAGE && !container.mounts.iter().any(is_in_the_way)
}

fn prepared(location: &Location) -> Result<PathBuf, Error> {
    if !location.path.is_empty() {
        location.prepare()?;
    }
    Ok(location.full())
}
