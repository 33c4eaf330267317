//! Containers that the agent makes for itself, from the pause image.
//!
//! The agent's service may neither mount nor change a file's owner, so the runtime does both for it.
//! These containers lack the labels of a pod's, so no listing has them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drupe_wire::assignment::PAUSE_IMAGE;

use crate::runtime::api::{
    ContainerDetails, CreateHelper, Error, HelperHostConfig, Mount, MountKind, Waited, from_json,
    query,
};
use crate::runtime::files::unfit;
use crate::runtime::handle::Engine;

/// In a pod's folder. It has an empty file for each volume that the pod holds.
const HELD: &str = "held";
/// A large volume on a slow card.
const OWNERSHIP_PATIENCE: Duration = Duration::from_secs(3600);
/// The pause image is empty, so the script runs on the board's own shell and tools.
const SYSTEM_DIRS: [&str; 4] = ["/bin", "/lib", "/lib64", "/usr"];
/// The arguments are the group, the bits that files gain, and the folders.
const SET_GROUP: &str = r#"group=$1 bits=$2; shift 2; chgrp -hR "$group" "$@" &&
find "$@" -type d -exec chmod "ug+x$bits,g+s" {} + -o -type f -exec chmod "ug+$bits" {} +"#;

fn holder_name(pod: &str, volume: &str) -> String {
    format!("drupe-holder_{pod}_{volume}")
}

fn task_name(pod: &str) -> String {
    format!("drupe-task_{pod}")
}

impl Engine {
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

    /// Gives the volume a container, so that the runtime counts it as in use although the pod's
    /// containers mount it by its path. A volume in memory stays mounted only if that one `runs`.
    pub(super) async fn hold(&self, pod: &str, volume: &str, runs: bool) -> Result<(), Error> {
        let (name, dir) = (holder_name(pod, volume), self.dir(pod).join(HELD));
        let holder: Option<ContainerDetails> =
            self.api.find(&format!("/containers/{name}/json")).await?;
        if holder.is_none() {
            (fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(volume), "")))
                .map_err(unfit(&dir))?;
            let mount = Mount::new(MountKind::Volume, volume.as_ref(), "/volume", false);
            self.create_helper(&name, &["/pause"], vec![Mount { read_only: None, ..mount }])
                .await?;
        }
        let is_running = holder.is_some_and(|holder| holder.state.running);
        if runs && !is_running { self.start(&name).await } else { Ok(()) }
    }

    /// Removes the pod's helpers, but for the holders of the `kept` volumes.
    pub(super) async fn release(&self, pod: &str, kept: &[String]) -> Result<(), Error> {
        for entry in self.dir(pod).join(HELD).read_dir().into_iter().flatten().flatten() {
            let volume = entry.file_name().to_string_lossy().into_owned();
            if kept.contains(&volume) {
                continue;
            }
            self.remove(&holder_name(pod, &volume)).await?;
            // Only a volume in memory is named after its pod.
            if volume.starts_with(&format!("drupe_{pod}_")) {
                self.remove_volume(&volume).await?;
            }
            _ = fs::remove_file(entry.path());
        }
        Ok(())
    }

    pub(super) async fn remove_volume(&self, volume: &str) -> Result<(), Error> {
        self.api.delete(&format!("/volumes/{volume}")).await
    }

    /// Does what `fsGroup` does in Kubernetes: the group owns all in the folders, and all that is made there later.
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

        // An agent that was stopped meanwhile has left one behind.
        self.remove(&name).await?;
        self.create_helper(&name, &command, mounts.collect()).await?;
        let run = async {
            self.start(&name).await?;
            let path = format!("/containers/{name}/wait");
            self.api.post_empty(&path, OWNERSHIP_PATIENCE).await
        };
        let end = run.await;
        self.remove(&name).await?;
        match from_json::<Waited>(&end?)?.status_code.unwrap_or(-1) {
            0 => Ok(()),
            code => Err(Error::Unfit(format!(
                "cannot give its volumes to the fsGroup {group}: chgrp or chmod ended with code {code}"
            ))),
        }
    }
}
