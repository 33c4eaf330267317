//! Carries out one step on the runtime.

use drupe_wire::assignment::{Erasure, Pod};
use tracing::{debug, trace};

use super::context::{Worker, failure};
use crate::backoff::until;
use crate::reconcile::plan::{Failure, Progress, START_ERROR, Step, earlier, is_current};
use crate::runtime::{Error, ImageRequest, Instance, usage};

impl Worker {
    pub(super) async fn take(
        &self,
        step: &Step<'_>,
        pod: Option<&Pod>,
        found: &[Instance],
        progress: &Progress,
    ) -> Result<(), Failure> {
        match step.container() {
            Some(container) => debug!(step = step.name(), container, "taking a step"),
            None => trace!(containers = found.len(), "nothing to do now"),
        }
        match (step, pod) {
            (Step::Fetch(container, pull), Some(pod)) => {
                let earlier = earlier(pod, container, found);
                let request = ImageRequest::new(pod, container, earlier, progress.runs_fallback());
                // An old copy is no new version, so a trial takes only one that was pulled for it.
                let ahead = usage(pod, pod.revision(), "");
                let will_do = |copy: &_| pod.trial.is_none() || self.engine.has_use(copy, &ahead);
                self.fetch(&ImageRequest { pull: *pull, ..request }, will_do).await.map(drop)
            }
            (Step::Create(container, run), Some(pod)) => {
                // Such a volume has a fixed name, so the order would hit the new data too.
                let is_open = |it: &Erasure| {
                    container.has_image_claim(&it.claim) && !self.engine.has_carried_out(it)
                };
                if self.desired.borrow().erasures.iter().any(is_open) {
                    return Err(Failure {
                        reason: "CreateContainerError",
                        message: "its image's volume is still being erased".into(),
                    });
                }
                let created = self.engine.create(pod, container, run).await;
                for file in created.map_err(failure("CreateContainerError"))? {
                    self.tell(true, "FileReplaced", &format!("The new version replaces {file}"));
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
                self.engine.start_run(pod, container, instance).await.map_err(
                    |error| match error {
                        Error::Refused { .. } => failure(START_ERROR)(error),
                        Error::Unfit(_) => failure("CreateContainerError")(error),
                        _ => failure("RuntimeUnavailable")(error),
                    },
                )?;
                self.tell(false, "Started", &format!("Started container {}", instance.container));
                Ok(())
            }
            (Step::Stop(instance, grace), _) => {
                if pod.is_some_and(|pod| !pod.finished && !is_current(pod, instance, found)) {
                    self.engine.note_replaced(instance);
                }
                self.tell(false, "Killing", &format!("Stopping container {}", instance.container));
                self.engine.stop(&instance.id, *grace).await.map_err(failure("KillContainerError"))
            }
            (Step::Remove(instance), _) => {
                self.engine.remove(&instance.id).await.map_err(failure("RemoveContainerError"))
            }
            (Step::Wait(deadline), _) => {
                tokio::select! {
                    () = until(*deadline) => Ok(()),
                    () = self.nudge.notified() => Ok(()),
                }
            }
            (Step::Fetch(..) | Step::Create(..), None) => {
                unreachable!("only an assigned pod has containers to create")
            }
        }
    }
}
