//! Inspects, imports and removes the images in the runtime's store.

use drupe_wire::assignment::PAUSE_IMAGE;
use hyper::{Method, StatusCode};
use tracing::warn;

use super::pause;
use super::progress::{PULL_STALL, follow};
use crate::runtime::api::{ContainerSummary, Error, Image, TIMEOUT, new_request, query};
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
