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
use super::hardware::missing_hardware;
use super::holds::undeleted;
use super::limits::Limits;
use super::probes::Probes;
use super::pulls::Prepull;
use crate::reconcile::plan::{Failure, Progress, Step};
use crate::runtime::{Hardware, Instance, first_exit};
use crate::state::update_lock::Purpose;

/// The pause after the runtime fails to list containers, or when a step has had no visible effect.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Returns the parts of a goal that identify its version. When they change, the pod's progress is
/// reset.
pub(super) fn version(goal: &Goal) -> Option<(Vec<String>, &str, bool)> {
    let pod = goal.as_deref()?;
    Some((
        pod.containers.iter().filter(|c| !c.is_ephemeral).map(|c| pod.spec_hash(c)).collect(),
        pod.revision(),
        pod.deleted,
    ))
}

/// Returns when the goal changes in a way that should cancel `step`. A pull is cancelled only if
/// the version or the logins change. A stop that is cancelled runs its `preStop` hook again, so only a
/// new version, a deletion or another grace period cancels one.
async fn interruption(goals: &watch::Receiver<Goal>, assigned: &Goal, step: &Step<'_>) {
    let (mut goals, logins) =
        (goals.clone(), |goal: &Goal| goal.as_ref().map(|pod| pod.logins.clone()));
    let grace = |goal: &Goal| goal.as_ref().map(|pod| pod.grace_seconds);
    let interrupts = |new: &Goal| match step {
        Step::Fetch(..) => version(new) != version(assigned) || logins(new) != logins(assigned),
        Step::Stop(..) => version(new) != version(assigned) || grace(new) != grace(assigned),
        _ => new != assigned,
    };
    if goals.wait_for(interrupts).await.is_err() {
        std::future::pending().await
    }
}

impl Worker {
    /// Manages the pod until it is unassigned and its containers are gone. Returns the pod's uid.
    pub async fn run(self: Arc<Self>, mut goals: watch::Receiver<Goal>) -> String {
        let mut schedule = None;
        if goals.borrow().as_ref().is_some_and(|pod| pod.schedule.is_some()) {
            let (scheduled, task) = self.follow_schedule(goals);
            (goals, schedule) = (scheduled, Some(task));
        }
        let (mut assigned, mut progress, mut probes) =
            (None, Progress::default(), Probes::default());
        let (mut arranged, mut limits, mut with_log_as_message) =
            (None, None::<Limits>, Vec::new());
        let (mut last_instances, mut prepull, mut started_with) = (None, None::<Prepull>, None);
        let mut crashes = Vec::new();
        // The reboot or the upgrade for which the agent took the lock is over.
        goals
            .borrow()
            .iter()
            .filter_map(|pod| self.update_lock(pod))
            .for_each(|lock| lock.release(Purpose::Board));
        loop {
            let latest = goals.borrow_and_update().clone();
            if version(&latest) != version(&assigned) {
                debug!(
                    uid = self.uid,
                    revision = latest.as_deref().map(Pod::revision),
                    assigned = latest.is_some(),
                    "the pod's version changed"
                );
                (progress, limits) = Default::default();
            } else if latest.as_ref().map(|pod| &pod.pins) != assigned.as_ref().map(|pod| &pod.pins)
            {
                progress.forget_images();
            }
            assigned = latest;
            let goal = assigned.clone().map(|pod| self.restored(pod));
            limits.take_if(|limits| goal.as_deref().is_some_and(|goal| !limits.is_for(goal)));
            limits = limits.or_else(|| self.watch_limits(goal.as_ref()?));
            progress.stopped = limits.as_ref().and_then(Limits::stopped);
            let Ok(instances) = self.runtime.instances(Some(&self.uid)).await else {
                // Just retry, because the supervisor reports a runtime that does not answer.
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            };
            let is_stopping_work = |pod: &&Pod| {
                pod.deleted && pod.grace_seconds > 0 && instances.iter().any(Instance::is_running)
            };
            let mut held_by =
                goal.as_deref().filter(is_stopping_work).and_then(|pod| self.hold(pod));
            let goal = goal.map(|pod| if held_by.is_some() { undeleted(pod) } else { pod });
            if progress.stopped.is_some() && instances.is_empty() {
                self.runtime.clear_scratch(&self.uid);
            }
            if self
                .save_logs_as_messages(goal.as_deref(), &instances, &mut with_log_as_message)
                .await
            {
                continue;
            }
            let now = Instant::now();
            let pulls = goal
                .as_deref()
                .map(|goal| progress.images_to_prepull(goal))
                .filter(|it| !it.is_empty());
            prepull.take_if(|prepull| !prepull.matches(pulls.as_deref().unwrap_or_default()));
            let pulled = match pulls {
                Some(_) => prepull.as_ref().and_then(Prepull::outcome),
                None => Some(Ok(())),
            };
            progress.blocker = goal.as_deref().and_then(|goal| self.blocker(goal));
            let (had_failed, stage) =
                (progress.failed_trial.is_some(), discriminant(&progress.stage));
            let has_pulled = pulled == Some(Ok(()));
            let update = goal
                .as_deref()
                .filter(|goal| has_pulled && progress.is_about_to_update(goal, &instances));
            held_by = held_by.or_else(|| self.hold(update?));
            let pod = goal.as_deref().map(|goal| {
                progress.choose(goal, &instances, has_pulled && held_by.is_none(), now)
            });
            if let Some(lock) = goal
                .as_deref()
                .filter(|goal| !goal.deleted && !progress.is_stopping())
                .and_then(|goal| self.update_lock(goal))
            {
                lock.release(Purpose::Update);
            }
            if stage != discriminant(&progress.stage) {
                debug!(stage = progress.stage.name(), "the rollout entered a new stage");
            }
            let hardware = pod.map(|pod| self.runtime.board.hardware_for(pod)).unwrap_or_default();
            started_with.take_if(|_| !instances.iter().any(Instance::is_running));
            progress.missing_hardware =
                missing_hardware(&hardware, started_with.get_or_insert_with(|| hardware.clone()))
                    .or_else(|| self.missing_network(goal.as_deref()?));
            progress.health = probes.sync(&self, pod, &instances).await;
            let step = progress.next(pod, &instances, now);

            let Some((goal, pod)) =
                goal.as_deref().zip(pod).filter(|(goal, _)| !goal.deleted || !instances.is_empty())
            else {
                if self.report_end(goal.as_deref(), &instances).await {
                    return self.uid.clone();
                }
                if last_instances.replace(instances.clone()).is_some_and(|last| last == instances)
                    && !matches!(step, Step::Wait(_))
                {
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                tokio::select! {
                    outcome = self.take_step(&step, None, &instances, &progress) => progress.record(&step, outcome, Instant::now()),
                    Ok(()) = goals.changed() => {}
                }
                continue;
            };
            let mut status = progress.status(pod, &instances, now);
            let pulled = pulled.filter(|_| stage == discriminant(&progress.stage));
            progress.add_rollout(&mut status, goal, pulled);
            status.held_by = held_by.clone().unwrap_or_default();
            self.report_crashes(pod, &instances, &mut crashes).await;
            status.missing_references = sanitize(
                assigned.as_ref().filter(|it| !it.finished).map_or("", |it| &it.missing_references),
            );
            if status.fell_back && !had_failed {
                self.record_event(
                    true,
                    "RolledBack",
                    &format!("Going back to the last good version, because {}", status.failure),
                );
            }
            if schedule.is_some() && !goal.deleted {
                self.statuses.send_replace((assigned.clone(), status.clone()));
            } else {
                self.outbox.set_pod(&status);
            }
            self.publish(&status, &instances);
            self.record_images(pod, &status, &instances);
            let mut files = self.write_files(goal, pod, &instances).await;
            let volumes = Some((
                assigned.clone(),
                progress.runs_fallback(),
                self.runtime.is_upgrading.load(Ordering::Relaxed),
            ));
            if arranged != volumes
                && progress.missing_hardware.is_none()
                && pod.missing_references.is_empty()
                && !pod.deleted
            {
                let outcome = self.runtime.arrange_volumes(goal, pod).await;
                arranged = volumes.filter(|_| outcome.is_ok());
                files = files.and(outcome);
            }
            // Plan again if the trial has failed or entered a new stage, since the version and its
            // images may then differ.
            if stage != discriminant(&progress.stage) || progress.is_due_to_fail(pod, &instances) {
                continue;
            }
            // Start the pre-pull only now. Otherwise a stage that the pod just passes through would
            // start a pull and cancel it.
            prepull = prepull.or_else(|| pulls.map(|pulls| self.start_prepull(pulls)));

            let acts_on_instance =
                matches!(step, Step::Start(_) | Step::Stop(..) | Step::Remove(_));
            if last_instances.take().is_some_and(|last| acts_on_instance && last == instances) {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            // Only slow steps can be cancelled. A cancelled create could still succeed without the
            // agent knowing.
            let may_interrupt = matches!(step, Step::Fetch(..) | Step::Stop(..) | Step::Wait(_));
            let outcome = match files {
                Err(error) if matches!(step, Step::Create(..)) => {
                    Err(failure("CreateContainerConfigError")(error))
                }
                _ => tokio::select! {
                    outcome = self.take_step(&step, Some(pod), &instances, &progress) => outcome,
                    () = interruption(&goals, &assigned, &step), if may_interrupt => continue,
                    () = first_exit(&instances), if matches!(step, Step::Wait(_)) && self.watches_exits.load(Ordering::Relaxed) => continue,
                    () = self.wait_for_other_hold(assigned.as_deref().unwrap_or(goal), &status.held_by), if may_interrupt && held_by.is_some() => continue,
                    () = self.wait_until_unblocked(goal), if may_interrupt && progress.blocker.is_some() => continue,
                    () = self.wait_for_hardware_change(pod, &hardware), if may_interrupt && hardware != Hardware::default() => continue,
                },
            };
            if let Err(Failure { reason, message }) = &outcome {
                self.record_event(true, reason, message);
            }
            if matches!(step, Step::Fetch(..) | Step::Create(..)) && outcome.is_ok() {
                progress.extend_trial(now.elapsed());
            }
            progress.record(&step, outcome, Instant::now());
            last_instances = acts_on_instance.then(|| instances.clone());
        }
    }
}
