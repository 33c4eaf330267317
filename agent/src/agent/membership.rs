//! Joining a fleet, and leaving it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::config::Config;
use crate::host::root::Root;
use crate::link::enrol;
use crate::runtime::Runtime;
use crate::state::{Membership, State};
use crate::{facts, network, runtime};

pub(super) async fn join(
    config: &Config,
    state: &State,
    root: &Root,
) -> anyhow::Result<Membership> {
    let token = config.token.as_ref().ok_or_else(|| {
        anyhow!("this board has not joined a fleet\n  run `drupe token create` on the master, and pass the result as --token")
    })?;
    // Find the runtime first, so that a board that cannot run containers does not use up the token.
    let socket = runtime::find(config.runtime.clone()).await?;
    // The default name can come from a network interface, which may not exist yet early in a boot.
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    let name =
        loop {
            match config.name.clone().or_else(|| facts::default_name(root)) {
                Some(name) => break name,
                None => backoff
                    .wait(
                        "waiting for a network interface to name this board after; or pass --name"
                            .into(),
                    )
                    .await,
            }
        };
    enrol::join(state, token, name, socket).await
}

pub(super) fn socket(config: &Config, membership: &Membership) -> PathBuf {
    config.runtime.as_ref().unwrap_or(&membership.runtime).clone()
}

pub(super) fn new_runtime(config: &Config, membership: &Membership) -> Runtime {
    // The path must be absolute, because the runtime has a different working directory.
    let pods_dir = std::path::absolute(config.state_dir.join("pods")).unwrap_or_default();
    Runtime {
        pods_dir,
        state_dir: config.state_dir.clone(),
        catalog: config.state_dir.join("images"),
        ..Runtime::new(socket(config, membership), &membership.cluster, &membership.name)
    }
}

/// Removes the board's containers, and then its identity.
pub async fn leave(config: Config) -> anyhow::Result<()> {
    let state = State::open(&config.state_dir)?;
    match state.membership() {
        Ok(Some(membership)) => {
            let runtime = new_runtime(&config, &membership);
            for instance in runtime.instances(None).await? {
                runtime.stop(&instance.id, instance.grace_seconds).await?;
                runtime.remove(&instance.id).await?;
            }
            for pod in runtime.pods_with_files() {
                runtime.remove_pod(&pod).await?;
            }
            runtime.remove_networks(None).await?;
            network::remove(&state, &membership).await?;
            info!(
                "left the fleet; to remove the node too, run `drupe delete node {}`",
                membership.name
            );
        }
        Ok(None) => info!("this board is in no fleet"),
        Err(error) => {
            warn!(error = %format_args!("{error:#}"), "cannot tell which containers are this board's; remove the containers named drupe_* yourself")
        }
    }
    state.clear()
}
