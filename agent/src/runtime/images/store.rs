//! Inspects, imports and removes the images in the runtime's store.

use std::sync::atomic::Ordering;

use drupe_wire::assignment::{PAUSE_IMAGE, Probe};
use hyper::{Method, StatusCode};
use tracing::warn;

use super::pause;
use super::progress::{PULL_STALL, follow};
use crate::runtime::api::{
    ContainerSummary, Error, Image, ImageConfig, ImageHealthCheck, LIBPOD, TIMEOUT, new_request,
    query,
};
use crate::runtime::handle::Runtime;

impl Runtime {
    pub(super) async fn inspect_image(&self, image: &str) -> Result<Image, Error> {
        let escaped: Vec<String> = image
            .split('/')
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect())
            .collect();
        self.api.get(&format!("/images/{}/json", escaped.join("/"))).await
    }

    /// Inspects an image. Returns `None` if the board does not have it.
    pub(super) async fn find_image(&self, image: &str) -> Result<Option<Image>, Error> {
        match self.inspect_image(image).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Podman leaves the check out of Docker's API. Its own has it at the top of the answer.
    pub(crate) async fn own_health_check(
        &self,
        id: &str,
    ) -> Result<Option<ImageHealthCheck>, Error> {
        let config: ImageConfig = if self.is_podman.load(Ordering::Relaxed) {
            self.api.get(&format!("{LIBPOD}/images/{id}/json")).await?
        } else {
            self.inspect_image(id).await?.config
        };
        Ok(config.healthcheck)
    }

    /// Returns the image's health check as a probe, with the `settings` that are not zero.
    pub async fn health_check(
        &self,
        image: &str,
        settings: &Probe,
    ) -> Result<Option<Probe>, Error> {
        let check = self.own_health_check(image).await?.unwrap_or_default();
        let command = match &check.test[..] {
            [kind, words @ ..] if kind == "CMD" && !words.is_empty() => words.to_vec(),
            [kind, script] if kind == "CMD-SHELL" => {
                vec!["/bin/sh".into(), "-c".into(), script.clone()]
            }
            _ => return Ok(None),
        };
        let seconds = |nanos: u64| u32::try_from(nanos.div_ceil(1_000_000_000)).unwrap_or(u32::MAX);
        let first_set =
            |values: [u32; 3]| values.into_iter().find(|it| *it > 0).unwrap_or_default();
        Ok(Some(Probe {
            command,
            period_seconds: first_set([settings.period_seconds, seconds(check.interval), 30]),
            timeout_seconds: first_set([settings.timeout_seconds, seconds(check.timeout), 30]),
            failures: first_set([settings.failures, check.retries, 3]),
            successes: 1,
            ..Probe::default()
        }))
    }

    pub(crate) async fn require_pause_image(&self) -> Result<(), Error> {
        if self.find_image(PAUSE_IMAGE).await?.is_none() {
            self.import(PAUSE_IMAGE, pause::archive(self.board.platform)).await?;
        }
        Ok(())
    }

    /// Creates an image from the entries of a tar file, without a registry.
    pub async fn import(&self, name: &str, mut entries: Vec<u8>) -> Result<(), Error> {
        entries.extend([0; 1024]);
        let path = query("/images/create", &[("fromSrc", "-"), ("repo", name)]);
        let body = self.api.open(new_request(Method::POST, &path), entries.into(), TIMEOUT).await?;
        follow(body, PULL_STALL, || 0).await
    }

    /// Force-removes the container's image, which also removes the container. The image is then
    /// pulled again. Returns whether the removal worked.
    pub(crate) async fn discard_image_of(&self, container: &ContainerSummary) -> bool {
        warn!(image = container.image, "removing an image that a power cut has damaged");
        self.remove_image(&format!("{}?force=true", container.image_id)).await.is_ok()
    }

    pub async fn remove_image(&self, name: &str) -> Result<(), Error> {
        self.api.delete(&format!("/images/{name}")).await
    }
}
