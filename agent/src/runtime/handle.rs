//! The handle through which the agent uses the runtime. The modules above this one add its methods.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, Notify};

use super::api::{Api, Error, Version};
use super::board::Board;

pub struct Engine {
    pub(crate) api: Api,
    pub(crate) cluster: String,
    pub(crate) node: String,
    pub board: Board,
    /// Where each pod has a folder for its files.
    pub pods_dir: PathBuf,
    /// The file that lists the images that it has pulled.
    pub ledger: PathBuf,
    /// An image has come, or a container has gone.
    pub sweep_is_due: Notify,
    /// Containers that have volumes start one at a time.
    pub(crate) start_turn: Mutex<()>,
    /// The agent or the system is on trial. The one before it must still find each volume where it was.
    pub is_on_trial: AtomicBool,
    /// As of the last look at its version, which takes Podman long.
    pub(crate) is_podman: AtomicBool,
}

impl Engine {
    pub fn new(socket: PathBuf, cluster: &str, node: &str) -> Self {
        Self {
            api: Api { socket, trouble: Default::default() },
            ledger: PathBuf::new(),
            sweep_is_due: Notify::new(),
            start_turn: Mutex::default(),
            is_on_trial: AtomicBool::new(false),
            is_podman: AtomicBool::new(false),
            cluster: cluster.into(),
            node: node.into(),
            board: Board::default(),
            pods_dir: PathBuf::new(),
        }
    }

    /// As in `podman://4.3.1`.
    pub async fn version(&self) -> Result<String, Error> {
        let Version { version, components } = self.api.get("/version").await?;
        let is_podman = components.first().is_some_and(|first| first.name.contains("Podman"));
        self.is_podman.store(is_podman, Ordering::Relaxed);
        Ok(format!("{}://{version}", if is_podman { "podman" } else { "docker" }))
    }

    /// Returns when a request has failed to arrive, or is slow to be answered.
    pub async fn trouble(&self) {
        self.api.trouble.notified().await;
    }
}
