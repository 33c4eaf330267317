//! The handle through which the agent uses the runtime. The other modules here add its methods.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, Notify};

use super::api::{Api, Error, Version};
use super::board::Board;
use crate::download::Downloads;

pub struct Runtime {
    pub(crate) api: Api,
    pub(crate) cluster: String,
    pub(crate) node: String,
    pub board: Board,
    /// The folder that has a subfolder for each pod.
    pub pods_dir: PathBuf,
    /// The agent's state, which has the fleet's CAs.
    pub state_dir: PathBuf,
    /// The path of the image catalog.
    pub catalog: PathBuf,
    /// It is `None` in a command that does not talk to the master.
    pub(crate) downloads: Option<Arc<Downloads>>,
    /// Lets one image from the master be loaded at a time, which bounds the memory and the disk space.
    pub(crate) load_lock: Arc<Mutex<()>>,
    /// Notified when an image is pulled or a container is removed, since an old image may then be
    /// unused.
    pub cleanup_requested: Notify,
    /// Makes containers that have volumes start one at a time.
    pub(crate) start_lock: Mutex<()>,
    /// Keeps two pods from creating the same network at once.
    pub(crate) network_lock: Mutex<()>,
    /// The id of each container, and its total CPU time in nanoseconds when it was last measured.
    pub(crate) cpu_readings: Mutex<Vec<(String, u64, std::time::Instant)>>,
    /// Whether an upgrade of the agent or the system could still be rolled back. Volumes are not
    /// moved meanwhile, so that the previous agent can find them.
    pub is_upgrading: AtomicBool,
    /// The result of the last call to [`Self::version`]. It is cached, because Podman is slow to
    /// answer that call.
    pub(crate) is_podman: AtomicBool,
}

impl Runtime {
    pub fn new(socket: PathBuf, cluster: &str, node: &str) -> Self {
        Self {
            api: Api { socket, may_be_down: Default::default() },
            state_dir: PathBuf::new(),
            catalog: PathBuf::new(),
            downloads: None,
            load_lock: Arc::default(),
            cleanup_requested: Notify::new(),
            start_lock: Mutex::default(),
            network_lock: Mutex::default(),
            cpu_readings: Mutex::default(),
            is_upgrading: AtomicBool::new(false),
            is_podman: AtomicBool::new(false),
            cluster: cluster.into(),
            node: node.into(),
            board: Board::default(),
            pods_dir: PathBuf::new(),
        }
    }

    /// Returns the runtime's name and version, such as `podman://4.3.1`.
    pub async fn version(&self) -> Result<String, Error> {
        let Version { version, components } = self.api.get("/version").await?;
        let is_podman = components.first().is_some_and(|first| first.name.contains("Podman"));
        self.is_podman.store(is_podman, Ordering::Relaxed);
        Ok(format!("{}://{version}", if is_podman { "podman" } else { "docker" }))
    }

    /// Returns when a request has failed to reach the runtime, or is slow to get an answer.
    pub async fn may_be_down(&self) {
        self.api.may_be_down.notified().await;
    }
}
