//! Carries out one step on the runtime.

use drupe_wire::assignment::{Erasure, Pod};
use tracing::{debug, trace};

use super::context::{Worker, failure};
use crate::backoff::until;
use crate::reconcile::plan::{Failure, Progress, START_ERROR, Step, earlier, is_current};
use crate::runtime::{Error, ImageRequest, Instance, use_key};

impl Worker {
    pub(super) async fn take_step(
        &self,
        step: &Step<'_>,
        pod: Option<&Pod>,
        instances: &[Instance],
        progress: &Progress,
    ) -> Result<(), Failure> {
        match step.container() {
            Some(container) => debug!(step = step.name(), container, "taking a step"),
            None => trace!(containers = instances.len(), "nothing to do now"),
        }
        match (step, pod) {
            (Step::Fetch(container, pull), Some(pod)) => {
                let earlier = earlier(pod, container, instances);
                let request = ImageRequest::new(pod, container, earlier, progress.runs_fallback());
                // A trial accepts only a copy that was pre-pulled for it, because an older copy
                // would not be the new version.
                let prepull = use_key(pod, pod.revision(), "");
                let accepts_copy =
                    |copy: &_| pod.trial.is_none() || self.runtime.has_use(copy, &prepull);
                self.fetch(&ImageRequest { pull: *pull, ..request }, accepts_copy).await.map(drop)
            }
            (Step::Create(container, run), Some(pod)) => {
                // Wait for pending erasures. The volume for an image's `VOLUME` has a fixed name,
                // so an erasure would delete the new data too.
                let is_pending = |it: &Erasure| {
                    container.has_image_claim(&it.claim) && !self.runtime.has_erased(it)
                };
                if self.desired.borrow().erasures.iter().any(is_pending) {
                    return Err(Failure {
                        reason: "CreateContainerError",
                        message: "its image's volume is still being erased".into(),
                    });
                }
                let attachment = self.attachment(&container.name).await?;
                let created = self.runtime.create(pod, container, run, attachment).await;
                for file in created.map_err(failure("CreateContainerError"))? {
                    self.record_event(
                        true,
                        "FileReplaced",
                        &format!("The new version replaces {file}"),
                    );
                }
                Ok(())
            }
            (Step::Start(instance), _) => {
                let own = pod.and_then(|pod| {
                    Some((pod, pod.containers.iter().find(|it| it.name == instance.container)?))
                });
                let Some((pod, container)) = own else {
                    unreachable!("only an assigned container is started")
                };
                // The container may have been created before a reboot, which took its rules away.
                self.attachment(&container.name).await?;
                self.runtime.start_run(pod, container, instance).await.map_err(
                    |error| match error {
                        Error::Refused { .. } => failure(START_ERROR)(error),
                        Error::Precondition(_) => failure("CreateContainerError")(error),
                        _ => failure("RuntimeUnavailable")(error),
                    },
                )?;
                self.record_event(
                    false,
                    "Started",
                    &format!("Started container {}", instance.container),
                );
                Ok(())
            }
            (Step::Stop(instance, grace), _) => {
                if pod.is_some_and(|pod| !pod.finished && !is_current(pod, instance, instances)) {
                    self.runtime.mark_replaced(instance);
                }
                self.record_event(
                    false,
                    "Killing",
                    &format!("Stopping container {}", instance.container),
                );
                let grace = self.run_pre_stop(instance, instances, *grace).await;
                self.runtime.stop(&instance.id, grace).await.map_err(failure("KillContainerError"))
            }
            (Step::Remove(instance), _) => {
                self.runtime.remove(&instance.id).await.map_err(failure("RemoveContainerError"))
            }
            (Step::Wait(deadline), _) => {
                tokio::select! {
                    () = until(*deadline) => Ok(()),
                    () = self.wake.notified() => Ok(()),
                }
            }
            (Step::Fetch(..) | Step::Create(..), None) => {
                unreachable!("only an assigned pod has containers to create")
            }
        }
    }
}
