//! Starts, pauses, stops and removes containers.

use std::time::Duration;

use crate::runtime::api::{ContainerDetails, Error, TIMEOUT, ignore_not_found};
use crate::runtime::handle::Runtime;

impl Runtime {
    pub async fn start(&self, id: &str) -> Result<(), Error> {
        self.api.post_empty(&format!("/containers/{id}/start"), TIMEOUT).await.map(drop)
    }

    /// Sends SIGTERM, and SIGKILL after the grace period.
    pub async fn stop(&self, id: &str, grace_seconds: u32) -> Result<(), Error> {
        let timeout = TIMEOUT + Duration::from_secs(grace_seconds.into());
        let path = format!("/containers/{id}/stop?t={grace_seconds}");
        ignore_not_found(self.api.post_empty(&path, timeout).await)
    }

    /// Removes the container and its anonymous volumes.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let path = format!("/containers/{id}?force=true&v=true");
        self.api.delete(&path).await?;
        self.cleanup_requested.notify_one();
        Ok(())
    }

    pub async fn set_paused(&self, id: &str, is_paused: bool) -> Result<(), Error> {
        let path = format!("/containers/{id}/{}", if is_paused { "pause" } else { "unpause" });
        let Err(error) = self.api.post_empty(&path, TIMEOUT).await else {
            return Ok(());
        };
        // Ignore the error if the container has exited meanwhile, since it can then write nothing
        // either.
        match self.api.get(&format!("/containers/{id}/json")).await {
            Ok(ContainerDetails { state, .. }) if state.status == "running" => Err(error),
            _ => Ok(()),
        }
    }
}
