//! Chooses the image for a container. A tag can move, so the name is the last resort:
//!
//! 1. A restart keeps the image of the previous instance.
//! 2. A rollback gets the image that its version last ran with on this board.
//! 3. A revision that has run on another board gets the digest that ran there.
//! 4. Anything else gets whatever the name refers to now.

use drupe_wire::assignment::PAUSE_IMAGE;
use drupe_wire::images::split;
use drupe_wire::names::repository;
use drupe_wire::text::sanitize;
use tracing::info;

use super::catalog::Entry;
use super::from_master::Miss;
use super::request::ImageRequest;
use crate::runtime::api::{Error, Image};
use crate::runtime::handle::Runtime;

/// An image on the board that satisfies a request.
pub struct Choice {
    pub details: Image,
    /// Whether the image was chosen by id or by digest, so that a pull could not find a better one.
    pub is_exact: bool,
}

impl ImageRequest {
    /// Whether the request's namespace may run the image. Without this check, one namespace could
    /// run a private image that another has pulled.
    fn may_use(&self, image: &Image, entries: &[Entry]) -> bool {
        let own = || entries.iter().filter(|entry| entry.id == image.id);
        if own().any(|it| it.is_public || it.namespaces.contains(&self.namespace_uid)) {
            return true;
        }
        // The board's owner loaded this image, so there is no registry that could check a login.
        let is_local = own().all(|entry| !entry.is_ours)
            && !image.repo_tags.is_empty()
            && (self.name.starts_with("localhost/") || image.repo_digests.is_empty());
        own().all(|entry| entry.namespaces.is_empty()) && (is_local || !self.is_restricted)
    }
}

impl Runtime {
    /// Returns the image on the board that fits the request, or `None` if one must be pulled first.
    pub async fn choose_image(&self, request: &ImageRequest) -> Result<Option<Choice>, Error> {
        let entries = self.entries();
        // A pin without digests means that the revision has run before, with an image that came
        // from no registry.
        let goes_back =
            request.is_fallback || request.pin.as_ref().is_some_and(|pin| pin.digests.is_empty());
        let worked = entries.iter().rfind(|it| goes_back && it.uses.contains(&request.use_key));
        for id in request.earlier.iter().chain(worked.map(|entry| &entry.id)) {
            if let Some(details) = self.find_image(id).await? {
                return Ok(Some(Choice { details, is_exact: true }));
            }
        }

        // The runtime knows no digest of an image that came from the master.
        let (pin, named) =
            (request.pin_with_digests(), request.name.split_once('@').map(|(_, it)| it));
        let is_wanted =
            |it: &String| named == Some(it) || pin.is_some_and(|pin| pin.digests.contains(it));
        let is_pinned = |entry: &&Entry| {
            split(&entry.name) == split(&request.name) && entry.digests.iter().any(is_wanted)
        };
        let pinned = entries.iter().rev().filter(is_pinned).map(|entry| &entry.id);
        let mut fitting = Vec::new();
        for name in pinned.chain([&request.name]) {
            let Some(details) = self.find_image(name).await? else { continue };
            let is_right =
                *name != request.name || pin.is_none_or(|pin| details.id == pin.image_id);
            if is_right && request.may_use(&details, &entries) {
                fitting.push(details);
            }
        }
        let best = fitting.into_iter().min_by_key(|image| !self.board.is_native(image));
        Ok(best.map(|details| Choice { details, is_exact: pin.is_some() }))
    }

    /// Pulls the pinned digest if there is one, and otherwise the name.
    pub async fn pull_for(&self, request: &ImageRequest) -> Result<(), Error> {
        if request.name == PAUSE_IMAGE {
            return self.require_pause_image().await;
        }
        match self.load_from_master(request).await {
            None => self.pull_directly(request).await,
            Some(Ok(())) => Ok(()),
            Some(Err(Miss::Final(cause))) => Err(Error::Precondition(sanitize(&cause))),
            Some(Err(Miss::PullDirectly(cause))) => {
                info!(cause, "the master cannot give the image, so the board pulls it");
                self.pull_directly(request).await
            }
        }
    }

    async fn pull_directly(&self, request: &ImageRequest) -> Result<(), Error> {
        let Some(pin) = request.pin_with_digests() else {
            return self.pull_reference(&request.name, request).await;
        };
        let has_it = async || {
            let choice = self.choose_image(request).await?;
            Ok::<_, Error>(choice.is_some_and(|it| self.board.is_native(&it.details)))
        };
        // The pin may have two digests, and Podman does not say which is the multi-platform index.
        // So try the name first. Unless the tag has moved, that gets the right image without a
        // wasted download.
        let name = (pin.other_arch && pin.digests.len() > 1).then(|| request.name.clone());
        let digests = pin.digests.iter().map(|it| format!("{}@{it}", repository(&request.name)));
        let mut outcome = Ok(());
        for reference in name.into_iter().chain(digests) {
            outcome = self.pull_reference(&reference, request).await;
            if has_it().await? {
                return Ok(());
            }
        }
        outcome
    }
}
