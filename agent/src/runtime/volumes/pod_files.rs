//! A pod's ConfigMaps and Secrets, and the saved copy of its spec.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use drupe_wire::assignment::{File, Folder, Pod};
use drupe_wire::sync::Digest;

use crate::runtime::api::Error;
use crate::runtime::files::{clear, write_error};
use crate::runtime::handle::Runtime;
use crate::runtime::pod_dir::{API_ACCESS, FILES};
use crate::state::{self, State};

/// The notes that hold each version's spec, from the last time it had no missing references.
const SAVED: &str = "saved";
/// The notes that hold the fsGroup that was applied to each folder.
const GROUPS: &str = "groups";
const SET_GROUP_ID: u32 = 0o2000;

/// Returns a name for the pod's version. Two versions have the same name if their containers have
/// the same specs.
fn version_name(pod: &Pod) -> String {
    let hashes: String = pod.containers.iter().map(|container| pod.spec_hash(container)).collect();
    format!("{:016x}", Digest::of(hashes.as_bytes()).0)
}

impl Runtime {
    /// Saves the pod's spec. The pod can then keep running if one of its ConfigMaps or Secrets is
    /// deleted, or if the master can send only an outline of it.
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

    /// Fills in a pod that has missing references from its saved spec, if there is one. The
    /// restored folders have no pieces, so their files are left as they are.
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

    /// Gives the pod's folders to its fsGroup. Files that are written there later inherit the
    /// group.
    pub async fn chown_folders(&self, pod: &Pod) -> Result<(), Error> {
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
        dirs.iter().try_for_each(|dir| fs::create_dir_all(dir).map_err(write_error(dir)))?;
        self.set_group(&pod.uid, group, &dirs, "r").await?;
        pod.folders
            .iter()
            .try_for_each(|it| self.write_note(&pod.uid, GROUPS, &it.name, note.as_bytes()))
    }

    /// Makes a folder hold exactly these files. Each file is replaced atomically, and only if it
    /// differs.
    pub fn write_folder(&self, pod: &str, name: &str, files: &[File]) -> Result<(), Error> {
        let root = self.dir(pod).join(FILES).join(name);
        // Create the temporary file inside the folder, so that it inherits the folder's group. No
        // ConfigMap key can start with two dots.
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
        write().map_err(write_error(&root))
    }

    /// Writes the files that a client of the API needs, if the pod has a token.
    pub fn write_api_access(&self, pod: &Pod) -> Result<(), Error> {
        if pod.api_token.is_empty() {
            return Ok(());
        }
        let authorities = State::inspect(&self.state_dir)
            .and_then(|state| state.read(state::AUTHORITIES).ok()?);
        let authorities = authorities
            .ok_or_else(|| Error::Precondition("the board cannot read the fleet's CA".into()))?;
        let files = [
            ("ca.crt", authorities),
            ("namespace", pod.namespace.clone().into()),
            ("token", pod.api_token.clone().into()),
        ];
        self.write_folder(
            &pod.uid,
            API_ACCESS,
            &files.map(|(path, data)| File { path: path.into(), mode: 0o644, data: data.into() }),
        )
    }

    /// Removes the files of all other versions of the pod, because they may hold Secrets that the
    /// pod no longer has.
    pub fn keep_versions(&self, pod: &str, versions: &[&Pod]) {
        let folders = versions
            .iter()
            .flat_map(|pod| pod.folders.iter().chain(&pod.board_files))
            .map(|it| it.name.clone());
        let folders = folders
            .chain(versions.iter().any(|it| !it.api_token.is_empty()).then(|| API_ACCESS.into()));
        let names = Vec::from_iter(folders.chain(versions.iter().map(|pod| version_name(pod))));
        let dirs =
            [FILES, GROUPS, SAVED].into_iter().flat_map(|kind| self.dir(pod).join(kind).read_dir());
        for entry in dirs.flatten().flatten() {
            if !names.iter().any(|name| entry.file_name() == **name) {
                clear(&entry.path());
            }
        }
    }

    /// Removes a pod's helpers and folder, once its containers are gone.
    pub async fn remove_pod(&self, pod: &str) -> Result<(), Error> {
        self.release(pod, &[]).await?;
        self.remove_stack_networks(pod, &[]).await?;
        _ = fs::remove_dir_all(self.dir(pod));
        Ok(())
    }
}

/// Removes everything under `dir` except `files` and their parent folders.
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
