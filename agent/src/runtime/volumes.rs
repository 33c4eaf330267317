//! What containers mount: host paths, claims, and the files in each pod's own folder.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use drupe_wire::assignment::{Container, File, Mount, PathKind, Pod, Volume};
use hyper::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::api::{Error, PATIENCE};
use super::{Engine, text};

/// In a pod's folder.
const HOSTS: &str = "hosts";
const FILES: &str = "files";
const SCRATCH: &str = "scratch";

fn unfit(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Unfit(format!("cannot write {}: {error}", path.display()))
}

/// For any user, since the container's is not known. The folder above keeps others out.
fn make_open_dir(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o777))
}

impl Engine {
    fn dir(&self, pod: &str) -> PathBuf {
        self.pods_dir.join(pod)
    }

    /// Prepares each of the container's mounts, and adds it to the runtime's `HostConfig`.
    pub(super) async fn mount(
        &self,
        pod: &Pod,
        container: &Container,
        image: &Value,
        config: &mut Value,
    ) -> Result<(), Error> {
        let (dir, mut mounts, mut in_memory) = (self.dir(&pod.uid), Vec::new(), Map::new());
        let entry = |kind, source: &Path, target: &str, read_only: bool| json!({ "Type": kind, "Source": source, "Target": target, "ReadOnly": read_only });
        let is_unmounted = |path: &&String| {
            container.mounts.iter().all(|mount| Path::new(&mount.path) != Path::new(path))
        };
        let declared =
            image["Config"]["Volumes"].as_object().filter(|_| !container.image_claims.is_empty());
        let kept = Vec::from_iter(
            declared.into_iter().flat_map(Map::keys).filter(is_unmounted).map(|path| {
                let name = image_claim(&container.image_claims, path);
                Mount { path: path.clone(), volume: Some(Volume::Claim(name)), ..Mount::default() }
            }),
        );
        for mount in kept.iter().chain(&container.mounts) {
            let (kind, source) = match &mount.volume {
                None => prepare_host_path(mount)
                    .map(|()| ("bind", mount.host_path.clone().into()))
                    .map_err(Error::Unfit)?,
                Some(Volume::Folder(path)) => ("bind", dir.join(FILES).join(path)),
                Some(Volume::Scratch(name)) => {
                    let path = dir.join(SCRATCH).join(name);
                    make_open_dir(&path).map_err(unfit(&path))?;
                    ("bind", path)
                }
                Some(Volume::Claim(name)) => ("volume", self.claim(name).await?.into()),
                Some(Volume::Memory(bytes)) => {
                    let size = if *bytes == 0 { String::new() } else { format!(",size={bytes}") };
                    in_memory.insert(mount.path.clone(), format!("rw,exec,mode=1777{size}").into());
                    continue;
                }
            };
            let mut entry = entry(kind, &source, &mount.path, mount.read_only);
            if mount.follows_host {
                entry["BindOptions"] = json!({ "Propagation": "rslave" });
            }
            mounts.push(entry);
        }
        let hosts = dir.join(HOSTS).join(&container.name);
        // On a full disk, the runtime's own file must do.
        if hosts.metadata().is_ok_and(|file| file.len() > 0) && is_unmounted(&&"/etc/hosts".into())
        {
            mounts.push(entry("bind", &hosts, "/etc/hosts", true));
        }
        (config["Mounts"], config["Tmpfs"]) = (mounts.into(), in_memory.into());
        Ok(())
    }

    /// A volume of the runtime's, so that it starts with what the image has at that path.
    async fn claim(&self, name: &str) -> Result<String, Error> {
        let volume = volume_name(&self.node, name);
        match self.api.get(&format!("/volumes/{volume}")).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => {}
            found => return found.map(|_| volume),
        }
        let mut body = json!({ "Name": volume });
        if let Some(disk) = &self.board.data_mount {
            let path = disk.join("drupe").join(name);
            make_open_dir(&path).map_err(unfit(&path))?;
            body["DriverOpts"] = json!({ "type": "none", "o": "bind", "device": path });
        }
        let made = self.api.call(Method::POST, "/volumes/create", Some(body), PATIENCE).await?;
        // The runtime's own folder may be out of this process's sight.
        _ = fs::set_permissions(text(&made["Mountpoint"]), Permissions::from_mode(0o777));
        Ok(volume)
    }

    /// It is written in place, because containers have the file itself mounted.
    pub fn write_hosts(&self, pod: &str, container: &str, text: &str) -> io::Result<()> {
        let (dir, path) = (self.dir(pod).join(HOSTS), self.dir(pod).join(HOSTS).join(container));
        if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        fs::create_dir_all(dir)?;
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))
    }

    /// Each file changes in one step, and one that is right already is not written.
    pub fn write_folder(&self, pod: &str, name: &str, files: &[File]) -> Result<(), Error> {
        let (root, partial) = (self.dir(pod).join(FILES).join(name), self.dir(pod).join("partial"));
        let paths: Vec<_> = files.iter().map(|file| root.join(&file.path)).collect();
        let write = || {
            fs::create_dir_all(&root)?;
            prune(&root, &paths)?;
            for (file, path) in files.iter().zip(&paths) {
                let has_mode = path
                    .metadata()
                    .is_ok_and(|found| found.permissions().mode() & 0o777 == file.mode);
                if !has_mode || fs::read(path)? != file.data {
                    fs::create_dir_all(path.parent().unwrap_or(&root))?;
                    fs::write(&partial, &file.data)?;
                    fs::set_permissions(&partial, Permissions::from_mode(file.mode))?;
                    fs::rename(&partial, path)?;
                }
            }
            Ok(())
        };
        write().map_err(unfit(&root))
    }

    /// Removes the pod's other folders, which may hold Secrets that it no longer has.
    pub fn keep_folders<'a>(&self, pod: &str, names: impl Iterator<Item = &'a str> + Clone) {
        for entry in self.dir(pod).join(FILES).read_dir().into_iter().flatten().flatten() {
            if !names.clone().any(|name| entry.file_name() == name) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    pub fn remove_files(&self, pod: &str) {
        _ = fs::remove_dir_all(self.dir(pod));
    }

    /// The uids of the pods that have a folder.
    pub fn pods_with_files(&self) -> impl Iterator<Item = String> + use<> {
        let entries = self.pods_dir.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}

/// Removes what is not one of the files, and not on the way to one.
fn prune(dir: &Path, files: &[PathBuf]) -> io::Result<()> {
    for entry in dir.read_dir()? {
        let (is_dir, path) =
            entry.and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.path())))?;
        match (is_dir, files.contains(&path), files.iter().any(|file| file.starts_with(&path))) {
            (false, true, _) => {}
            (false, false, _) => fs::remove_file(path)?,
            (true, false, true) => prune(&path, files)?,
            (true, ..) => fs::remove_dir_all(path)?,
        }
    }
    Ok(())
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

fn image_claim(prefix: &str, path: &str) -> String {
    format!("{prefix}_{}", hex::encode(&drupe_wire::sha256(path.as_bytes())[..4]))
}

fn volume_name(node: &str, claim: &str) -> String {
    format!("drupe_{node}_{claim}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change here gives pods empty volumes in place of their data.
    #[test]
    fn the_names_of_volumes_stay_as_they_are() {
        assert_eq!(volume_name("pi", &image_claim("db", "/data")), "drupe_pi_db_bd47413b");
    }
}
