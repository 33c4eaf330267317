//! Pulls an image, and records the pull in the catalog.

use bytes::Bytes;
use drupe_wire::assignment::Login;
use drupe_wire::images::{logins_for, split};
use hyper::Method;

use super::catalog::{Entry, remember};
use super::progress::{PULL_STALL, follow};
use super::request::ImageRequest;
use crate::host::program;
use crate::runtime::api::{Error, Image, Info, TIMEOUT, new_request, query};
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;

impl Runtime {
    pub async fn pull(&self, name: &str, logins: &[Login]) -> Result<(), Error> {
        let request =
            ImageRequest { name: name.into(), logins: logins.into(), ..ImageRequest::default() };
        self.pull_reference(name, &request).await
    }

    /// Pulls `reference`, which is either the request's name or its repository with a digest.
    pub(super) async fn pull_reference(
        &self,
        reference: &str,
        request: &ImageRequest,
    ) -> Result<(), Error> {
        let before = self.find_image(reference).await?.map(|image| image.id);
        let logins = logins_for(&request.logins, reference);
        let mut outcome = self.download(reference, logins.first().copied()).await;
        for login in logins.iter().skip(1) {
            if matches!(outcome, Err(Error::Refused { .. })) {
                outcome = self.download(reference, Some(login)).await;
            }
        }
        outcome?;

        let image = self.inspect_image(reference).await?;
        let pulled = reference.split_once('@').map(|(_, digest)| digest.to_owned());
        let digests = Vec::from_iter(digests(&image, reference).into_iter().chain(pulled));
        let is_new = Some(&image.id) != before.as_ref();
        self.record_pull(&image.id, request, &digests, is_new, logins.is_empty()).await;
        Ok(())
    }

    pub(super) async fn record_pull(
        &self,
        id: &str,
        request: &ImageRequest,
        digests: &[String],
        is_new: bool,
        is_public: bool,
    ) {
        // Update the catalog before the sync below, because the caller may cancel during the sync.
        self.edit_entry(id, &request.name, |entry| {
            entry.is_ours |= is_new;
            digests.iter().for_each(|digest| remember(&mut entry.digests, digest));
            if is_public {
                entry.is_public = true;
            } else {
                remember(&mut entry.namespaces, &request.namespace_uid);
            }
        });
        self.mark_used(id);
        self.cleanup_requested.notify_one();
        if is_new {
            // Podman marks an image as complete before its files reach the disk. Sync every disk,
            // because Podman may use any of them.
            _ = program::output("sync", &[], TIMEOUT).await;
        }
    }

    async fn download(&self, image: &str, login: Option<&Login>) -> Result<(), Error> {
        // Without a tag, Docker would pull every tag of the repository.
        let tagged = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let image = if tagged { image.into() } else { format!("{image}:latest") };
        let mut parameters = vec![("fromImage", &*image)];
        parameters.extend(self.board.platform.map(|platform| ("platform", platform)));
        let mut request = new_request(Method::POST, &query("/images/create", &parameters));
        if let Some(login) = login {
            request = request.header("X-Registry-Auth", &login.auth);
        }
        let info: Info = self.api.get("/info").await.unwrap_or_default();
        let free_bytes = || {
            let disk = rustix::fs::statvfs(&info.docker_root_dir);
            disk.map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
        };
        let body = self.api.open(request, Bytes::new(), PULL_STALL).await?;
        follow(body, PULL_STALL, free_bytes).await
    }

    /// Looks up the digests of the images that are in use. Format 1 of the catalog did not record
    /// them.
    pub async fn fill_in_digests(&self, instances: &[Instance]) {
        let is_incomplete = |entry: &Entry| {
            entry.is_ours
                && entry.digests.is_empty()
                && instances.iter().any(|run| run.image == entry.id)
        };
        for Entry { id, name, .. } in self.entries().into_iter().filter(is_incomplete) {
            if let Ok(Some(image)) = self.find_image(&id).await {
                self.edit_entry(&id, &name, |entry| entry.digests = digests(&image, &name));
            }
        }
    }
}

/// Returns the image's digests in the repository that `name` refers to.
pub(super) fn digests(image: &Image, name: &str) -> Vec<String> {
    let references = image.repo_digests.iter();
    let own = references.filter(|it| split(it).1.ends_with(split(name).1));
    let mut digests: Vec<String> =
        own.filter_map(|it| Some(it.split_once('@')?.1.into())).collect();
    digests.sort();
    digests.dedup();
    digests
}
