//! Helper containers, which the agent creates from the pause image for its own use.
//!
//! The agent's systemd unit may not mount filesystems or change owners, so helpers do both. They do
//! not have a pod's labels, so the agent's lists leave them out.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drupe_wire::assignment::PAUSE_IMAGE;

use crate::runtime::api::{
    ContainerDetails, CreateHelper, Error, HelperHostConfig, Mount, MountKind, Waited, from_json,
    query,
};
use crate::runtime::files::write_error;
use crate::runtime::handle::Runtime;

/// A subfolder of a pod's folder, with an empty file for each volume that a helper holds.
const HELD: &str = "held";
/// Changing the owner of a large volume on a slow card can take this long.
const OWNERSHIP_TIMEOUT: Duration = Duration::from_secs(3600);
/// The pause image has no shell, so these folders of the board are mounted into the helper.
const SYSTEM_DIRS: [&str; 4] = ["/bin", "/lib", "/lib64", "/usr"];
/// The script's arguments are the group, the permission bits to add, and the folders.
const SET_GROUP: &str = r#"group=$1 bits=$2; shift 2; chgrp -hR "$group" "$@" &&
find "$@" -type d -exec chmod "ug+x$bits,g+s" {} + -o -type f -exec chmod "ug+$bits" {} +"#;

fn holder_name(pod: &str, volume: &str) -> String {
    format!("drupe-holder_{pod}_{volume}")
}

fn task_name(pod: &str) -> String {
    format!("drupe-task_{pod}")
}

impl Runtime {
    async fn create_helper(
        &self,
        name: &str,
        command: &[&str],
        mounts: Vec<Mount>,
    ) -> Result<(), Error> {
        self.require_pause_image().await?;
        let body = CreateHelper {
            entrypoint: command,
            host_config: HelperHostConfig { mounts, network_mode: "none" },
            image: PAUSE_IMAGE,
            stop_signal: "SIGKILL",
        };
        let path = query("/containers/create", &[("name", name)]);
        self.api.post(&path, &body).await.map(drop)
    }

    /// Creates a helper that mounts the volume. Pods mount the volume by its path, so without the
    /// helper the runtime would consider it unused.
    ///
    /// A tmpfs volume is mounted only while its helper is running, which `runs` asks for.
    pub(super) async fn hold(&self, pod: &str, volume: &str, runs: bool) -> Result<(), Error> {
        let (name, dir) = (holder_name(pod, volume), self.dir(pod).join(HELD));
        let holder: Option<ContainerDetails> =
            self.api.find(&format!("/containers/{name}/json")).await?;
        if holder.is_none() {
            (fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(volume), "")))
                .map_err(write_error(&dir))?;
            let mount = Mount::new(MountKind::Volume, volume.as_ref(), "/volume", false);
            self.create_helper(&name, &["/pause"], vec![Mount { read_only: None, ..mount }])
                .await?;
        }
        let is_running = holder.is_some_and(|holder| holder.state.running);
        if runs && !is_running { self.start(&name).await } else { Ok(()) }
    }

    /// Removes the pod's helpers, except those that hold the `kept` volumes.
    pub(super) async fn release(&self, pod: &str, kept: &[String]) -> Result<(), Error> {
        for entry in self.dir(pod).join(HELD).read_dir().into_iter().flatten().flatten() {
            let volume = entry.file_name().to_string_lossy().into_owned();
            if kept.contains(&volume) {
                continue;
            }
            self.remove(&holder_name(pod, &volume)).await?;
            // Remove tmpfs volumes too. Only those are named after their pod.
            if volume.starts_with(&format!("drupe_{pod}_")) {
                self.remove_volume(&volume).await?;
            }
            _ = fs::remove_file(entry.path());
        }
        Ok(())
    }

    /// Mounts the volume once. Podman changes the owner of a volume's root the first time, which
    /// must not happen to data that has been copied there.
    pub(super) async fn use_once(&self, volume: &str) -> Result<(), Error> {
        let (name, mount) =
            (task_name(volume), Mount::new(MountKind::Volume, volume.as_ref(), "/volume", false));
        self.remove(&name).await?;
        self.create_helper(&name, &["/pause"], vec![Mount { read_only: None, ..mount }]).await?;
        let started = self.start(&name).await;
        self.remove(&name).await.and(started)
    }

    pub(super) async fn remove_volume(&self, volume: &str) -> Result<(), Error> {
        // An agent that stopped halfway through `use_once` has left its helper.
        self.remove(&task_name(volume)).await?;
        self.api.delete(&format!("/volumes/{volume}")).await
    }

    /// Applies `fsGroup` as Kubernetes does: the group owns everything in the folders, including
    /// files that are created later.
    pub(super) async fn set_group(
        &self,
        pod: &str,
        group: u32,
        dirs: &[PathBuf],
        bits: &str,
    ) -> Result<(), Error> {
        let bind = |source: &Path, target: &str, read_only| {
            Mount::new(MountKind::Bind, source, target, read_only)
        };
        let targets = Vec::from_iter((0..dirs.len()).map(|index| format!("/volume-{index}")));
        let system = SYSTEM_DIRS.into_iter().filter(|dir| Path::new(dir).is_dir());
        let mounts = (system.map(|dir| bind(dir.as_ref(), dir, true)))
            .chain(dirs.iter().zip(&targets).map(|(dir, target)| bind(dir, target, false)));
        let (name, group) = (task_name(pod), group.to_string());
        let mut command = vec!["/bin/sh", "-c", SET_GROUP, "sh", &group, bits];
        command.extend(targets.iter().map(String::as_str));

        // Remove any helper that was left by an agent that stopped halfway.
        self.remove(&name).await?;
        self.create_helper(&name, &command, mounts.collect()).await?;
        let run = async {
            self.start(&name).await?;
            let path = format!("/containers/{name}/wait");
            self.api.post_empty(&path, OWNERSHIP_TIMEOUT).await
        };
        let end = run.await;
        self.remove(&name).await?;
        match from_json::<Waited>(&end?)?.status_code.unwrap_or(-1) {
            0 => Ok(()),
            code => Err(Error::Precondition(format!(
                "cannot give its volumes to the fsGroup {group}: chgrp or chmod ended with code {code}"
            ))),
        }
    }
}
