//! A pod's ConfigMaps, Secrets and hosts files, and the saved copy of its spec.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use drupe_wire::assignment::{File, Folder, Pod};
use drupe_wire::sync::Digest;

use crate::runtime::api::Error;
use crate::runtime::files::{clear, unfit};
use crate::runtime::handle::Engine;
use crate::runtime::pod_dir::{FILES, HOSTS};

/// Each version as it last was when nothing was missing.
const SAVED: &str = "saved";
/// For each folder, its fsGroup.
const GROUPS: &str = "groups";
const SET_GROUP_ID: u32 = 0o2000;

/// Two versions of a pod have the same name if their containers have the same specs.
fn version_name(pod: &Pod) -> String {
    let hashes: String = pod.containers.iter().map(|container| pod.spec_hash(container)).collect();
    format!("{:016x}", Digest::of(hashes.as_bytes()).0)
}

impl Engine {
    /// Keeps the pod's spec, for when a ConfigMap or a Secret of its is deleted, or the master can send only its outline.
    pub fn save_version(&self, pod: &Pod) {
        let name_only = |folder: &Folder| Folder { name: folder.name.clone(), pieces: Vec::new() };
        let saved = Pod {
            containers: pod.containers.clone(),
            folders: pod.folders.iter().map(name_only).collect(),
            hosts: pod.hosts.clone(),
            ..Pod::default()
        };
        _ = self.write_note(&pod.uid, SAVED, &version_name(pod), &drupe_wire::encode(&saved));
    }

    /// Fills in what the pod lacks, if it has been whole before. Its folders then have no pieces, and stay as they are.
    pub fn restore_version(&self, pod: &mut Pod) {
        if pod.missing_references.is_empty() {
            return;
        }
        let bytes = fs::read(self.dir(&pod.uid).join(SAVED).join(version_name(pod)));
        if let Ok(saved) = drupe_wire::tree::decode::<Pod>(&bytes.unwrap_or_default()) {
            (pod.containers, pod.folders, pod.hosts) =
                (saved.containers, saved.folders, saved.hosts);
            pod.missing_references.clear();
        }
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

    /// Makes the pod's folders belong to its fsGroup. Files that are written there later then do too.
    pub async fn own_folders(&self, pod: &Pod) -> Result<(), Error> {
        let Some(group) = pod.fs_group else { return Ok(()) };
        let (note, dir) =
            (group.to_string(), |it: &Folder| self.dir(&pod.uid).join(FILES).join(&it.name));
        let is_owned = |folder: &Folder| {
            dir(folder).metadata().is_ok_and(|it| it.permissions().mode() & SET_GROUP_ID != 0)
                && self.has_note(&pod.uid, GROUPS, &folder.name, note.as_bytes())
        };
        if pod.folders.iter().all(is_owned) {
            return Ok(());
        }
        let dirs = Vec::from_iter(pod.folders.iter().map(dir));
        dirs.iter().try_for_each(|dir| fs::create_dir_all(dir).map_err(unfit(dir)))?;
        self.set_group(&pod.uid, group, &dirs, "r").await?;
        pod.folders
            .iter()
            .try_for_each(|it| self.write_note(&pod.uid, GROUPS, &it.name, note.as_bytes()))
    }

    /// Each file changes in one step, and one that is right already is not written.
    pub fn write_folder(&self, pod: &str, name: &str, files: &[File]) -> Result<(), Error> {
        let root = self.dir(pod).join(FILES).join(name);
        // It is made in the folder to get the folder's group. No key starts with two dots.
        let partial = root.join("..partial");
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

    /// Removes what belongs to other versions than these, which may hold Secrets that the pod no longer has.
    pub fn keep_versions(&self, pod: &str, versions: &[&Pod]) {
        let folders = versions.iter().flat_map(|pod| &pod.folders).map(|it| it.name.clone());
        let names = Vec::from_iter(folders.chain(versions.iter().map(|pod| version_name(pod))));
        let dirs =
            [FILES, GROUPS, SAVED].into_iter().flat_map(|kind| self.dir(pod).join(kind).read_dir());
        for entry in dirs.flatten().flatten() {
            if !names.iter().any(|name| entry.file_name() == **name) {
                clear(&entry.path());
            }
        }
    }

    /// Removes what is left of a pod once its containers are gone.
    pub async fn remove_pod(&self, pod: &str) -> Result<(), Error> {
        self.release(pod, &[]).await?;
        _ = fs::remove_dir_all(self.dir(pod));
        Ok(())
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
