//! Gets a pod's images onto the board, when they are needed or ahead of an update.

use std::sync::Arc;

use drupe_wire::assignment::{PAUSE_IMAGE, Pull};
use drupe_wire::text::sanitize;
use tokio::sync::watch;

use super::context::{Task, Worker, failure};
use crate::reconcile::plan::{Failure, backoff_delay};
use crate::runtime::{Image, ImageRequest};

/// A background pull of the next version's images, while the current version keeps running.
pub struct Prepull {
    requests: Vec<ImageRequest>,
    /// `None` until all images are on the board, or one pull has failed.
    outcome: watch::Receiver<Option<Result<(), String>>>,
    _task: Task,
}

impl Prepull {
    pub fn outcome(&self) -> Option<Result<(), String>> {
        self.outcome.borrow().clone()
    }

    /// Whether this pre-pull is for these requests. A pin that arrives during a download is
    /// ignored, because it most likely names the same image.
    pub fn matches(&self, requests: &[ImageRequest]) -> bool {
        let unpinned = |request: &ImageRequest| ImageRequest { pin: None, ..request.clone() };
        match self.outcome() {
            Some(_) => self.requests == requests,
            None => self.requests.iter().map(unpinned).eq(requests.iter().map(unpinned)),
        }
    }
}

impl Worker {
    pub(super) fn start_prepull(self: &Arc<Self>, requests: Vec<ImageRequest>) -> Prepull {
        let ((sender, outcome), worker, own) =
            (watch::channel(None), self.clone(), requests.clone());
        let task = Task::spawn(async move {
            let report = |outcome| {
                sender.send_replace(Some(outcome));
                worker.wake.notify_one();
            };
            let mut failures = 0;
            for request @ ImageRequest { name, use_key, .. } in &own {
                let image = loop {
                    let failure = match worker.fetch(request, |_| false).await {
                        Ok(image) => break image,
                        Err(failure) => failure,
                    };
                    worker.record_event(true, failure.reason, &failure.message);
                    report(Err(sanitize(&format!("{name} cannot be pulled: {}", failure.message))));
                    failures += 1;
                    tokio::time::sleep(backoff_delay(failures)).await;
                };
                // Record the image, so that the pod that replaces this one can start from it while
                // offline.
                if request.is_prepull() {
                    worker.runtime.record_use(&image.id, name, use_key);
                }
            }
            report(Ok(()));
        });
        Prepull { requests, outcome, _task: task }
    }

    /// Returns the image, and pulls it if its policy says so. `accepts_copy` decides whether a
    /// previously pulled copy may be used if the pull fails.
    pub(super) async fn fetch(
        &self,
        request: &ImageRequest,
        accepts_copy: impl Fn(&Image) -> bool,
    ) -> Result<Image, Failure> {
        let (runtime, name) = (&self.runtime, &request.name);
        let choose =
            async || runtime.choose_image(request).await.map_err(failure("ImageInspectError"));
        let copy = match (choose().await?, request.pull) {
            (Some(choice), pull) if choice.is_exact || pull != Pull::Always => {
                return self.runnable(request, choice.details);
            }
            (None, Pull::Never) => {
                let message = format!(
                    "{name} is not on the board for this namespace, and imagePullPolicy is Never"
                );
                return Err(Failure { reason: "ErrImageNeverPull", message });
            }
            (choice, _) => choice.map(|choice| choice.details),
        };
        let record_event = |reason, verb| {
            if name != PAUSE_IMAGE {
                self.record_event(false, reason, &format!("{verb} image {name}"));
            }
        };
        record_event("Pulling", "Pulling");
        match (runtime.pull_for(request).await, copy) {
            (Ok(()), _) => record_event("Pulled", "Pulled"),
            // Use the local copy, so that an offline board can still start the container.
            (Err(error), Some(copy)) if !runtime.has_pulled(&copy) || accepts_copy(&copy) => {
                self.record_event(
                    true,
                    "PullFailed",
                    &format!("Using the board's copy of {name}: {error}"),
                );
            }
            (Err(error), _) => return Err(failure("ErrImagePull")(error)),
        }
        let message =
            format!("the registry no longer has the image of {name} that the other boards run");
        self.runnable(
            request,
            choose().await?.ok_or(Failure { reason: "ErrImagePull", message })?.details,
        )
    }

    /// Rejects a pulled image that is for another architecture. Podman only warns about that.
    fn runnable(&self, request: &ImageRequest, image: Image) -> Result<Image, Failure> {
        let (runtime, has_run) = (&self.runtime, request.earlier.is_some() || request.is_fallback);
        if has_run || runtime.board.can_run(&image) || !runtime.has_pulled(&image) {
            return Ok(image);
        }
        let (arch, own) = (&image.architecture, runtime.board.platform.unwrap_or_default());
        let message =
            format!("{} is for {arch}{}, and this board runs {own}", request.name, image.variant);
        Err(Failure { reason: "ErrImagePull", message })
    }
}
