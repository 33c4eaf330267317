//! Substitutes host paths that the board does not have.
//!
//! Compose files expect a typical Docker host, with a writable root, `/etc/timezone` and Docker's
//! socket. Where one of those is missing, the pod mounts the board's equivalent.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drupe_wire::assignment::Pod;
use tracing::warn;

use super::image::{DATA_MOUNT, ZONES, image};
use super::root::Root;
use crate::state::Desired;

/// The top-level folders that are not on the read-only root of Drupe's image.
const OTHER_FILESYSTEMS: [&str; 7] = ["boot", "dev", "proc", "run", "sys", "tmp", "var"];

pub struct HostPaths {
    root: Root,
    is_image: bool,
    runtime_socket: PathBuf,
    time_zone_file: PathBuf,
}

impl HostPaths {
    pub fn new(root: Root, runtime_socket: PathBuf, state_dir: &Path) -> std::io::Result<Self> {
        let time_zone_file = std::path::absolute(state_dir.join("timezone"))?;
        Ok(Self { is_image: image(&root).is_some(), root, runtime_socket, time_zone_file })
    }

    pub fn adapt(&self, mut desired: Desired) -> Desired {
        desired.pods.values_mut().for_each(|pod| self.adapt_pod(Arc::make_mut(pod)));
        desired
    }

    fn adapt_pod(&self, pod: &mut Pod) {
        let hashes: Vec<_> = pod.containers.iter().map(|each| pod.spec_hash(each)).collect();
        for (container, hash) in pod.containers.iter_mut().zip(hashes) {
            for mount in container.mounts.iter_mut().filter(|mount| mount.volume.is_none()) {
                if let Some(path) = self.substitute(Path::new(&mount.host_path)) {
                    mount.host_path = path.to_string_lossy().into();
                    // Keep the original hash. The master knows the container by it, and the
                    // container may already be running.
                    container.spec_hash.clone_from(&hash);
                }
            }
        }
        if let Some(trial) = &mut pod.trial {
            self.adapt_pod(&mut trial.fallback);
        }
    }

    fn substitute(&self, path: &Path) -> Option<PathBuf> {
        let kind = self.root.resolve(path).metadata().ok().map(|found| found.file_type());
        match path.to_str()? {
            // Podman serves Docker's API, so its socket can stand in. If Docker is the runtime, its
            // socket may just not exist yet.
            "/var/run/docker.sock" | "/run/docker.sock" => {
                let is_docker = self.runtime_socket.ends_with("docker.sock");
                (!is_docker && !kind.is_some_and(|kind| kind.is_socket()))
                    .then(|| self.runtime_socket.clone())
            }
            // Debian 13 no longer creates this file.
            "/etc/timezone" if !kind.is_some_and(|kind| kind.is_file()) => {
                self.write_time_zone().unwrap_or_else(|error| {
                    warn!(path = %self.time_zone_file.display(), %error, "cannot write the time zone file");
                });
                Some(self.time_zone_file.clone())
            }
            _ if self.is_image => self.in_data(path),
            _ => None,
        }
    }

    fn write_time_zone(&self) -> std::io::Result<()> {
        let (file, zones) = (self.root.resolve("/etc/localtime"), self.root.resolve(ZONES));
        let line =
            format!("{}\n", file.strip_prefix(zones).unwrap_or("Etc/UTC".as_ref()).display());
        if fs::read_to_string(&self.time_zone_file).is_ok_and(|old| old == line) {
            return Ok(());
        }
        fs::write(&self.time_zone_file, line)?;
        fs::set_permissions(&self.time_zone_file, fs::Permissions::from_mode(0o644))
    }

    /// Maps a path on the read-only root to the data partition. Returns `None` if the system has
    /// its own files at that path.
    fn in_data(&self, path: &Path) -> Option<PathBuf> {
        let (top, kept) = (self.root.resolve("/"), Path::new(DATA_MOUNT).join("host"));
        let is_elsewhere = |path: &Path, top: &Path| {
            OTHER_FILESYSTEMS.iter().any(|name| path.starts_with(top.join(name)))
        };
        if is_elsewhere(path, Path::new("/")) {
            return None;
        }
        let target = self.root.resolve(path);
        // `/mnt` and similar folders are symlinks into the data partition. Return the full path,
        // which shows that the pod needs the data disk.
        let is_symlinked = target.starts_with(self.root.resolve(&kept));
        let is_unused = target.read_dir().map_or(!target.exists(), |mut all| all.next().is_none());
        let relative = path.strip_prefix("/").ok()?;
        (is_symlinked || is_unused && !is_elsewhere(&target, &top)).then(|| kept.join(relative))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use drupe_wire::assignment::{Container, Mount, Trial};

    use super::*;

    const PODMAN: &str = "/run/podman/podman.sock";

    fn system(release: &str) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        for name in ["etc", "opt", "run", "var/data/host/mnt/app", "usr/share/zoneinfo/Asia"] {
            fs::create_dir_all(path(name)).unwrap();
        }
        fs::write(path("etc/os-release"), release).unwrap();
        fs::write(path("usr/share/zoneinfo/Asia/Tokyo"), "TZif").unwrap();
        fs::write(path("var/data/host/mnt/app/data"), "").unwrap();
        symlink("/usr/share/zoneinfo/Asia/Tokyo", path("etc/localtime")).unwrap();
        symlink("../run/resolv.conf", path("etc/resolv.conf")).unwrap();
        symlink("var/data/host/mnt", path("mnt")).unwrap();
        symlink("../run", path("var/run")).unwrap();
        dir
    }

    /// Returns the host path that a pod gets when it mounts `path`. Asserts that the pod's fallback
    /// version gets the same.
    fn mounted(system: &tempfile::TempDir, socket: &str, path: &str) -> String {
        let mounts = vec![Mount { host_path: path.into(), ..Mount::default() }];
        let old = Pod {
            containers: vec![Container { mounts, ..Container::default() }],
            ..Pod::default()
        };
        let trial = Some(Trial { fallback: old.clone().into(), ..Trial::default() });
        let hash = old.spec_hash(&old.containers[0]);
        let mut pod = Pod { trial, ..old };
        let root = Root::new(system.path().into()).unwrap();
        HostPaths::new(root, socket.into(), system.path()).unwrap().adapt_pod(&mut pod);
        assert_eq!(pod.spec_hash(&pod.containers[0]), hash);
        assert_eq!(pod.containers, pod.trial.unwrap().fallback.containers);
        pod.containers[0].mounts[0].host_path.clone()
    }

    #[test]
    fn on_the_image_a_path_missing_from_the_root_maps_to_the_data_partition() {
        let (image, debian) =
            (system("IMAGE_ID=drupe-arm64\nIMAGE_VERSION=1\n"), system("ID=debian\n"));
        for path in ["/mnt", "/mnt/app", "/opt", "/opt/app", "/srv/app", "/DATA/app", "/etc/pihole"]
        {
            assert_eq!(mounted(&image, PODMAN, path), format!("/var/data/host{path}"));
            assert_eq!(mounted(&debian, PODMAN, path), path);
        }
        let own = "/ /etc /etc/localtime /etc/resolv.conf /usr/share /var/lib/app /var/data/app /dev/bus /tmp/app";
        for path in own.split(' ') {
            assert_eq!(mounted(&image, PODMAN, path), path);
        }
    }

    #[test]
    fn a_missing_timezone_file_names_the_boards_zone() {
        let system = system("");
        let file = mounted(&system, PODMAN, "/etc/timezone");
        assert_eq!(fs::read_to_string(file).unwrap(), "Asia/Tokyo\n");
        fs::write(system.path().join("etc/timezone"), "Europe/Oslo\n").unwrap();
        assert_eq!(mounted(&system, PODMAN, "/etc/timezone"), "/etc/timezone");
    }

    #[test]
    fn podmans_socket_replaces_dockers_only_if_that_is_missing() {
        let (system, asked) = (system(""), "/var/run/docker.sock");
        assert_eq!(mounted(&system, PODMAN, asked), PODMAN);
        assert_eq!(mounted(&system, "/run/docker.sock", asked), asked);
        let _docker = UnixListener::bind(system.path().join("run/docker.sock")).unwrap();
        assert_eq!(mounted(&system, PODMAN, asked), asked);
    }
}
