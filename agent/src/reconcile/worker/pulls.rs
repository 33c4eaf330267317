//! Gets a pod's images onto the board, now or ahead of an update.

use std::sync::Arc;

use drupe_wire::assignment::{PAUSE_IMAGE, Pull};
use drupe_wire::text::sanitize;
use tokio::sync::watch;

use super::context::{Task, Worker, failure};
use crate::reconcile::plan::{Failure, delay};
use crate::runtime::{Image, ImageRequest};

/// Pulls images while the pod runs on.
pub struct Ahead {
    requests: Vec<ImageRequest>,
    /// Absent until all are there, or one has failed.
    outcome: watch::Receiver<Option<Result<(), String>>>,
    _task: Task,
}

impl Ahead {
    pub fn outcome(&self) -> Option<Result<(), String>> {
        self.outcome.borrow().clone()
    }

    /// A pin that arrives during a download does not end it, since it is most likely of the same bytes.
    pub fn serves(&self, requests: &[ImageRequest]) -> bool {
        let unpinned = |request: &ImageRequest| ImageRequest { pin: None, ..request.clone() };
        match self.outcome() {
            Some(_) => self.requests == requests,
            None => self.requests.iter().map(unpinned).eq(requests.iter().map(unpinned)),
        }
    }
}

impl Worker {
    pub(super) fn pull_ahead(self: &Arc<Self>, requests: Vec<ImageRequest>) -> Ahead {
        let ((sender, outcome), worker, own) =
            (watch::channel(None), self.clone(), requests.clone());
        let task = Task::spawn(async move {
            let report = |outcome| {
                sender.send_replace(Some(outcome));
                worker.nudge.notify_one();
            };
            let mut failures = 0;
            for request @ ImageRequest { name, usage, .. } in &own {
                let image = loop {
                    let failure = match worker.fetch(request, |_| false).await {
                        Ok(image) => break image,
                        Err(failure) => failure,
                    };
                    worker.tell(true, failure.reason, &failure.message);
                    report(Err(sanitize(&format!("{name} cannot be pulled: {}", failure.message))));
                    failures += 1;
                    tokio::time::sleep(delay(failures)).await;
                };
                // The pod that replaces this one can then start from that copy with no link.
                if usage.ends_with('/') {
                    worker.engine.record_use(&image.id, name, usage);
                }
            }
            report(Ok(()));
        });
        Ahead { requests, outcome, _task: task }
    }

    /// Returns the image. `will_do` says whether an earlier pull's copy may stand in for a pull that fails.
    pub(super) async fn fetch(
        &self,
        request: &ImageRequest,
        will_do: impl Fn(&Image) -> bool,
    ) -> Result<Image, Failure> {
        let (engine, name) = (&self.engine, &request.name);
        let choose =
            async || engine.choose_image(request).await.map_err(failure("ImageInspectError"));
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
        let tell = |reason, verb| {
            if name != PAUSE_IMAGE {
                self.tell(false, reason, &format!("{verb} image {name}"));
            }
        };
        tell("Pulling", "Pulling");
        match (engine.pull_for(request).await, copy) {
            (Ok(()), _) => tell("Pulled", "Pulled"),
            // A board with no link must still start what it has.
            (Err(error), Some(copy)) if !engine.has_pulled(&copy) || will_do(&copy) => {
                self.tell(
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

    /// Podman pulls an image for another processor with only a warning.
    fn runnable(&self, request: &ImageRequest, image: Image) -> Result<Image, Failure> {
        let (engine, has_run) = (&self.engine, request.earlier.is_some() || request.is_fallback);
        if has_run || engine.board.can_run(&image) || !engine.has_pulled(&image) {
            return Ok(image);
        }
        let (arch, own) = (&image.architecture, engine.board.platform.unwrap_or_default());
        let message =
            format!("{} is for {arch}{}, and this board runs {own}", request.name, image.variant);
        Err(Failure { reason: "ErrImagePull", message })
    }
}
