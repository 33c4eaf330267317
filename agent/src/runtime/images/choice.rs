//! Which image a container gets. A name can mean other bytes tomorrow, so the name comes last:
//!
//! 1. A restart keeps the image of the run before.
//! 2. A version that the board goes back to gets the image that it worked with here.
//! 3. A revision that another board has run gets the digest that ran there.
//! 4. Anything else gets what the name means now.

use drupe_wire::assignment::PAUSE_IMAGE;
use drupe_wire::names::repository;

use super::ledger::Entry;
use super::logins::split;
use super::request::ImageRequest;
use crate::runtime::api::{Error, Image};
use crate::runtime::handle::Engine;

/// An image on the board that answers a request.
pub struct Choice {
    pub details: Image,
    /// It was not chosen by its name, so a pull could find nothing better.
    pub is_exact: bool,
}

impl ImageRequest {
    /// Otherwise one namespace could run the private image that another has pulled.
    fn may_use(&self, image: &Image, entries: &[Entry]) -> bool {
        let own = || entries.iter().filter(|entry| entry.id == image.id);
        if own().any(|it| it.is_public || it.namespaces.contains(&self.namespace_uid)) {
            return true;
        }
        // The board's owner has loaded it, and there is no registry to ask.
        let is_local = own().all(|entry| !entry.is_ours)
            && !image.repo_tags.is_empty()
            && (self.name.starts_with("localhost/") || image.repo_digests.is_empty());
        own().all(|entry| entry.namespaces.is_empty()) && (is_local || !self.is_restricted)
    }
}

impl Engine {
    /// Absent if the image must be pulled first.
    pub async fn choose_image(&self, request: &ImageRequest) -> Result<Option<Choice>, Error> {
        let entries = self.entries();
        // A pin with no digests says that the revision has run before, from no registry.
        let goes_back =
            request.is_fallback || request.pin.as_ref().is_some_and(|pin| pin.digests.is_empty());
        let worked = entries.iter().rfind(|it| goes_back && it.uses.contains(&request.usage));
        for id in request.earlier.iter().chain(worked.map(|entry| &entry.id)) {
            if let Some(details) = self.find_image(id).await? {
                return Ok(Some(Choice { details, is_exact: true }));
            }
        }

        let pin = request.pin_with_digests();
        let is_pinned = |entry: &&Entry| {
            split(&entry.name) == split(&request.name)
                && entry.digests.iter().any(|it| pin.is_some_and(|pin| pin.digests.contains(it)))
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

    /// Pulls the pinned digest, or else the name.
    pub async fn pull_for(&self, request: &ImageRequest) -> Result<(), Error> {
        if request.name == PAUSE_IMAGE {
            return self.require_pause_image().await;
        }
        let Some(pin) = request.pin_with_digests() else {
            return self.pull_reference(&request.name, request).await;
        };
        let has_it = async || {
            let choice = self.choose_image(request).await?;
            Ok::<_, Error>(choice.is_some_and(|it| self.board.is_native(&it.details)))
        };
        // Podman does not say which digest is the index's, and the other is for another processor.
        // Unless the name has moved, it gives the right image with no wasted download.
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
