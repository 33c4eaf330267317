//! Creates a pod's container, with its image and its mounts.

use super::networks::Attachment;
use std::sync::atomic::Ordering;

use drupe_wire::assignment::{Container, Pod};

use super::api::{Error, Healthcheck, Image, query};
use super::handle::Runtime;
use super::images::request::ImageRequest;
use super::names::container_name;
use super::spec;
use super::spec::RunOptions;

impl Runtime {
    /// Creates the container. Returns a description of each edited file that a Compose stack's new
    /// version has replaced.
    pub async fn create(
        &self,
        pod: &Pod,
        container: &Container,
        run: &RunOptions<'_>,
        attachment: Option<Attachment>,
    ) -> Result<Vec<String>, Error> {
        let request = ImageRequest::new(pod, container, run.earlier, run.is_fallback);
        let choice = self.choose_image(&request).await?;
        let image = choice
            .ok_or_else(|| {
                Error::Precondition(format!("the image {} is no longer on the board", request.name))
            })?
            .details;
        self.mark_used(&image.id);
        if container.security.must_not_be_root {
            require_non_root(container, &image)?;
        }
        let mut body = spec::body(self, pod, container, run);
        body.image.clone_from(&image.id);
        // Disable the image's health check, because probes replace it. Do so only if there is one,
        // because Podman 4 starts a timer even for a disabled check.
        if self.own_health_check(&image.id).await?.is_some() {
            body.healthcheck = Some(Healthcheck { test: &["NONE"] });
        }
        let is_podman = self.is_podman.load(Ordering::Relaxed);
        super::options::apply(&mut body, container, run.peer, is_podman)?;
        if is_podman {
            let runs_as_root = ["", "0", "root"].contains(&user(container, &image));
            let is_rootless = !rustix::process::geteuid().is_root();
            spec::match_docker(
                &mut body.host_config,
                pod,
                container,
                run,
                runs_as_root,
                is_rootless,
            );
        }
        if let Some(attachment) = attachment.filter(|_| body.host_config.network_mode == "bridge") {
            self.join_bridge(&mut body, &attachment).await?;
        }
        // Skip this on a restart, so that the file modes that the pod has set since are kept.
        if run.earlier.is_none() {
            self.chown_volumes(pod).await?;
        }
        let replaced =
            self.mount(pod, container, run.attempt, &image, &mut body.host_config).await?;
        let name = container_name(pod, container, run.attempt);
        let path = query("/containers/create", &[("name", &name)]);
        let created = self.api.post(&path, &body).await;
        // A power cut can leave a half-created container that no list shows. Remove it, so that the
        // next attempt can use its name.
        if let Err(Error::Refused { message, .. }) = &created
            && message.contains("creating container storage: the container name")
        {
            self.remove(&name).await?;
        }
        created?;
        // A container that lacks one of its networks must not be started.
        if let Err(error) = self.connect(&name, pod, container).await {
            return self.remove(&name).await.and(Err(error));
        }
        Ok(replaced)
    }
}

/// Returns the name or the number of the user that the container runs as, without the group.
pub(super) fn user<'a>(container: &'a Container, image: &'a Image) -> &'a str {
    let user = Some(&*container.security.user).filter(|user| !user.is_empty());
    user.unwrap_or(&image.config.user).split(':').next().unwrap_or_default()
}

pub(super) fn require_non_root(container: &Container, image: &Image) -> Result<(), Error> {
    let user = user(container, image);
    // Require a number, because any name could resolve to user 0.
    if user.parse::<u32>().is_ok_and(|id| id > 0) {
        return Ok(());
    }
    Err(Error::Precondition(format!(
        "it has runAsNonRoot, and its user {user:?} is not a number above 0; set runAsUser"
    )))
}
