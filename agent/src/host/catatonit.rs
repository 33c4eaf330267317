//! Installs catatonit, which Podman needs for a container with `init: true`.
//!
//! This happens only on a Raspberry Pi OS that Drupe's installer set up, so that nobody has to log
//! in there.

use std::path::Path;
use std::time::Duration;

use tokio::sync::watch;
use tracing::info;

use super::program;
use crate::backoff::Backoff;
use crate::state::Desired;

/// Drupe's installer creates this file in its last step. The agent installs nothing on any other
/// system.
const INSTALLED: &str = "/var/lib/drupe-installed";
const CATATONIT: &str = "/usr/bin/catatonit";
const INSTALL: &str = "set -e
    export DEBIAN_FRONTEND=noninteractive http_proxy=$HTTP_PROXY https_proxy=$HTTP_PROXY
    dpkg --configure --pending
    apt-get update
    apt-get install --yes --no-install-recommends catatonit";

const HOUR: Duration = Duration::from_secs(3600);

pub async fn install_when_needed(mut desired: watch::Receiver<Desired>) {
    let is_needed = |desired: &Desired| {
        desired.pods.values().flat_map(|pod| &pod.containers).any(|container| container.init)
    };
    let mut backoff = Backoff::up_to(HOUR);
    while desired.wait_for(is_needed).await.is_ok()
        && Path::new(INSTALLED).exists()
        && !Path::new(CATATONIT).exists()
    {
        info!("installing catatonit, for a container with init");
        let command = ["--property=EnvironmentFile=-/run/drupe/podman.env", "sh", "-c", INSTALL];
        match program::run_as_unit(&command, HOUR).await {
            Ok(()) => return,
            Err(error) => backoff.wait(format!("cannot install catatonit: {error:#}")).await,
        }
    }
}
