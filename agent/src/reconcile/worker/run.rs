//! The worker's loop: list the pod's containers, report their state, and take the next step.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use drupe_wire::assignment::Pod;
use drupe_wire::text::sanitize;
use tokio::sync::watch;
use tracing::debug;

use super::context::{Goal, Worker, failure};
use super::hardware::obstacle;
use super::probes::Probes;
use super::pulls::Ahead;
use crate::reconcile::plan::{Failure, Progress, Step};
use crate::runtime::{Hardware, Instance, first_exit};

/// The pause when the runtime cannot list, or has not yet acted on what it agreed to.
const PAUSE: Duration = Duration::from_secs(2);

/// What makes a goal another version, for which all that was learnt is void.
pub(super) fn version(goal: &Goal) -> Option<(Vec<String>, &str, bool)> {
    let pod = goal.as_deref()?;
    Some((pod.containers.iter().map(|c| pod.spec_hash(c)).collect(), pod.revision(), pod.deleted))
}

/// Returns at the next change of the goal. A download goes on unless the version or its logins change.
async fn interruption(goals: &watch::Receiver<Goal>, assigned: &Goal, step: &Step<'_>) {
    let (mut goals, logins) =
        (goals.clone(), |goal: &Goal| goal.as_ref().map(|pod| pod.logins.clone()));
    let ends_it = |new: &Goal| match step {
        Step::Fetch(..) => version(new) != version(assigned) || logins(new) != logins(assigned),
        _ => new != assigned,
    };
    if goals.wait_for(ends_it).await.is_err() {
        std::future::pending().await
    }
}

impl Worker {
    /// Ends, with the pod's uid, once the pod is unassigned and its containers are gone.
    pub async fn run(self: Arc<Self>, mut goals: watch::Receiver<Goal>) -> String {
        let (mut assigned, mut progress, mut probes) =
            (None, Progress::default(), Probes::default());
        let mut arranged = None;
        let (mut last_found, mut ahead, mut started_with) = (None, None::<Ahead>, None);
        loop {
            let latest = goals.borrow_and_update().clone();
            if version(&latest) != version(&assigned) {
                debug!(
                    uid = self.uid,
                    revision = latest.as_deref().map(Pod::revision),
                    assigned = latest.is_some(),
                    "the pod's version changed"
                );
                progress = Progress::default();
            } else if latest.as_ref().map(|pod| &pod.pins) != assigned.as_ref().map(|pod| &pod.pins)
            {
                progress.forget_images();
            }
            assigned = latest;
            let goal = assigned.clone().map(|pod| self.restored(pod));
            let Ok(found) = self.engine.instances(Some(&self.uid)).await else {
                // The supervisor reports a runtime that does not answer.
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let now = Instant::now();
            let pulls =
                goal.as_deref().map(|goal| progress.images_ahead(goal)).filter(|it| !it.is_empty());
            ahead.take_if(|ahead| !ahead.serves(pulls.as_deref().unwrap_or_default()));
            let pulled = match pulls {
                Some(_) => ahead.as_ref().and_then(Ahead::outcome),
                None => Some(Ok(())),
            };
            progress.blocker = goal.as_deref().and_then(|goal| self.blocker(goal));
            let (had_failed, stage) =
                (progress.fallen_from.is_some(), discriminant(&progress.stage));
            let pod = goal
                .as_deref()
                .map(|goal| progress.choose(goal, &found, pulled == Some(Ok(())), now));
            if stage != discriminant(&progress.stage) {
                debug!(stage = progress.stage.name(), "the rollout entered a new stage");
            }
            let hardware = pod.map(|pod| self.engine.board.hardware_for(pod)).unwrap_or_default();
            started_with.take_if(|_| !found.iter().any(Instance::is_running));
            progress.obstacle =
                obstacle(&hardware, started_with.get_or_insert_with(|| hardware.clone()));
            progress.health = probes.sync(&self, pod, &found);
            let step = progress.next(pod, &found, now);

            let Some((goal, pod)) =
                goal.as_deref().zip(pod).filter(|(goal, _)| !goal.deleted || !found.is_empty())
            else {
                if self.report_end(goal.as_deref(), &found).await {
                    return self.uid.clone();
                }
                if last_found.replace(found.clone()).is_some_and(|last| last == found)
                    && !matches!(step, Step::Wait(_))
                {
                    tokio::time::sleep(PAUSE).await;
                }
                tokio::select! {
                    outcome = self.take(&step, None, &found, &progress) => progress.record(&step, outcome, Instant::now()),
                    Ok(()) = goals.changed() => {}
                }
                continue;
            };
            let mut status = progress.status(pod, &found, now);
            let pulled = pulled.filter(|_| stage == discriminant(&progress.stage));
            progress.add_rollout(&mut status, goal, pulled);
            status.missing_references = sanitize(
                assigned.as_ref().filter(|it| !it.finished).map_or("", |it| &it.missing_references),
            );
            if status.fell_back && !had_failed {
                self.tell(
                    true,
                    "RolledBack",
                    &format!("Going back to the last good version, because {}", status.failure),
                );
            }
            self.publish(pod, &status, &found);
            self.record_images(pod, &status, &found);
            let mut files = self.write_files(goal, pod, &found).await;
            let volumes = Some((
                assigned.clone(),
                progress.runs_fallback(),
                self.engine.is_on_trial.load(Ordering::Relaxed),
            ));
            if arranged != volumes
                && progress.obstacle.is_none()
                && pod.missing_references.is_empty()
                && !pod.deleted
            {
                let outcome = self.engine.arrange_volumes(goal, pod).await;
                arranged = volumes.filter(|_| outcome.is_ok());
                files = files.and(outcome);
            }
            // What the step has just learnt may end a trial, and a new stage has other images to pull.
            if stage != discriminant(&progress.stage) || progress.is_due_to_fail(pod, &found) {
                continue;
            }
            // Not sooner, or a pod that only passes through a stage would begin a pull and drop it.
            ahead = ahead.or_else(|| pulls.map(|pulls| self.pull_ahead(pulls)));

            let acts_on_instance =
                matches!(step, Step::Start(_) | Step::Stop(..) | Step::Remove(_));
            if last_found.take().is_some_and(|last| acts_on_instance && last == found) {
                tokio::time::sleep(PAUSE).await;
            }
            // Only what may take long is cut short. A create that was could still succeed unseen.
            let may_interrupt = matches!(step, Step::Fetch(..) | Step::Stop(..) | Step::Wait(_));
            let outcome = match files {
                Err(error) if matches!(step, Step::Create(..)) => {
                    Err(failure("CreateContainerConfigError")(error))
                }
                _ => tokio::select! {
                    outcome = self.take(&step, Some(pod), &found, &progress) => outcome,
                    () = interruption(&goals, &assigned, &step), if may_interrupt => continue,
                    () = first_exit(&found), if matches!(step, Step::Wait(_)) && self.watches_exits.load(Ordering::Relaxed) => continue,
                    () = self.unblocks(goal), if may_interrupt && progress.blocker.is_some() => continue,
                    () = self.hardware_changes(pod, &hardware), if may_interrupt && hardware != Hardware::default() => continue,
                },
            };
            if let Err(Failure { reason, message }) = &outcome {
                self.tell(true, reason, message);
            }
            if matches!(step, Step::Fetch(..) | Step::Create(..)) && outcome.is_ok() {
                progress.extend_trial(now.elapsed());
            }
            progress.record(&step, outcome, Instant::now());
            last_found = acts_on_instance.then(|| found.clone());
        }
    }
}
