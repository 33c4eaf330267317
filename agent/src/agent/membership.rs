//! Joining a fleet, and leaving it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::config::Config;
use crate::host::root::Root;
use crate::link::enrol;
use crate::runtime::Engine;
use crate::state::{Membership, State};
use crate::{facts, runtime};

pub(super) async fn join(
    config: &Config,
    state: &State,
    root: &Root,
) -> anyhow::Result<Membership> {
    let token = config.token.as_ref().ok_or_else(|| {
        anyhow!("this board has not joined a fleet\n  run `drupe token create` on the master, and pass the result as --token")
    })?;
    // Before the token is spent on a board that could run nothing.
    let socket = runtime::find(config.runtime.clone()).await?;
    // Early in a boot, the network interface that the name comes from may not be there yet.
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

pub(super) fn engine(config: &Config, membership: &Membership) -> Engine {
    // The runtime is given paths in it, and has another working folder.
    let pods_dir = std::path::absolute(config.state_dir.join("pods")).unwrap_or_default();
    Engine {
        pods_dir,
        ledger: config.state_dir.join("images"),
        ..Engine::new(socket(config, membership), &membership.cluster, &membership.name)
    }
}

/// Removes the board's containers, and then its identity.
pub async fn leave(config: Config) -> anyhow::Result<()> {
    let state = State::open(&config.state_dir)?;
    match state.membership() {
        Ok(Some(membership)) => {
            let engine = engine(&config, &membership);
            for instance in engine.instances(None).await? {
                engine.stop(&instance.id, instance.grace_seconds).await?;
                engine.remove(&instance.id).await?;
            }
            for pod in engine.pods_with_files() {
                engine.remove_pod(&pod).await?;
            }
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
