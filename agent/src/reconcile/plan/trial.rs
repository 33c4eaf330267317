//! The trial of a new version of a pod. If the new version fails, the board rolls back to the last
//! good one.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Pod, Pull};

use super::progress::{Progress, Stage};
use super::restart::{STABLE_RUN, should_restart};
use super::runs::{is_current, runs};
use crate::runtime::{ImageRequest, Instance, Phase, use_key};

/// A trial fails at the second crash or failed start, because one may be bad luck.
const MAX_FAILURES: u32 = 2;

/// Returns the containers that are new or different compared with the fallback.
fn changed<'a>(pod: &'a Pod, fallback: &'a Pod) -> impl Iterator<Item = &'a Container> {
    pod.containers.iter().filter(|new| {
        fallback.containers.iter().all(|old| fallback.spec_hash(old) != pod.spec_hash(new))
    })
}

fn has_begun(pod: &Pod, fallback: &Pod, instances: &[Instance]) -> bool {
    changed(pod, fallback)
        .any(|it| runs(instances, it).next().is_some_and(|run| run.spec_hash == pod.spec_hash(it)))
}

impl Progress {
    /// Returns the images to pull while the pod's current version keeps running.
    pub fn images_to_prepull(&self, pod: &Pod) -> Vec<ImageRequest> {
        match (&pod.trial, &pod.next) {
            (Some(trial), _) if self.stage == Stage::Pulling => changed(pod, &trial.fallback)
                .map(|it| ImageRequest::new(pod, it, None, false))
                .collect(),
            (_, Some(next)) => {
                let request = |(name, pull): &(String, _)| ImageRequest {
                    use_key: use_key(pod, &next.revision, ""),
                    pin: (next
                        .pins
                        .iter()
                        .find(|(image, _)| image == name && *pull != Pull::Never))
                    .map(|(_, pin)| pin.clone()),
                    ..ImageRequest::by_name(pod, name, *pull)
                };
                next.images.iter().map(request).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the pod's update would stop the old version now, if its images were on the board.
    pub fn is_about_to_update(&self, pod: &Pod, instances: &[Instance]) -> bool {
        let is_ready = self.stage == Stage::Pulling
            && pod.missing_references.is_empty()
            && self.blocker.is_none();
        pod.trial.as_ref().is_some_and(|trial| {
            let has_failed = instances.iter().any(|run| run.failed_trial == Some(trial.id));
            is_ready
                && !pod.deleted
                && !instances.is_empty()
                && !has_failed
                && !has_begun(pod, &trial.fallback, instances)
        })
    }

    pub fn is_stopping(&self) -> bool {
        self.stage == Stage::Stopping
    }

    /// Extends the trial's deadline. Time spent pulling an image or preparing a volume does not
    /// count against the new version.
    pub fn extend_trial(&mut self, time: Duration) {
        if let Stage::Starting(due) = &mut self.stage {
            *due += time;
        }
    }

    /// Advances the trial, and returns the version to run now: the assigned one, or its fallback.
    pub fn choose<'a>(
        &mut self,
        pod: &'a Pod,
        instances: &[Instance],
        has_pulled: bool,
        now: Instant,
    ) -> &'a Pod {
        let Some(trial) = pod.trial.as_ref().filter(|_| !pod.deleted) else {
            self.stage = Stage::Passed;
            return pod;
        };
        let deadline = now + Duration::from_secs(trial.seconds.into());
        let is_ready =
            || pod.containers.iter().all(|container| self.is_ready(pod, container, instances, now));
        // A pod that has already stopped an old version must not wait for an image indefinitely,
        // because it could roll back instead.
        let awaits_image = || {
            let mut failures = self.containers.values().filter_map(|it| it.last_failure.as_ref());
            instances.is_empty()
                || (failures.any(|(it, _)| it.is_image_failure())
                    && instances.iter().all(|run| is_current(pod, run, instances)))
        };
        let stop_or_start = || {
            let has_old =
                instances.iter().any(|run| run.is_running() && !is_current(pod, run, instances));
            if has_old && self.blocker.is_none() {
                Stage::Stopping
            } else {
                Stage::Starting(deadline)
            }
        };
        let stage = match self.stage.clone() {
            Stage::Pulling if instances.iter().any(|run| run.failed_trial == Some(trial.id)) => {
                Stage::Failed("it failed before the agent last started".into())
            }
            // This is a new trial of a version that failed before. It may have been undone and
            // applied again while the link was down.
            Stage::Failed(_) if self.failed_trial != Some(trial.id) => Stage::Pulling,
            Stage::Pulling
                if instances.is_empty()
                    || has_begun(pod, &trial.fallback, instances)
                    || (has_pulled
                        && pod.missing_references.is_empty()
                        && self.blocker.is_none()) =>
            {
                stop_or_start()
            }
            Stage::Stopping | Stage::Starting(_) | Stage::Ready(_)
                if let Some(fault) = self.fault(pod, instances) =>
            {
                Stage::Failed(fault)
            }
            Stage::Stopping => stop_or_start(),
            Stage::Starting(due)
                if let Some(cause) = self.blocker.clone().filter(|_| now >= due) =>
            {
                Stage::Failed(cause)
            }
            // Restart the deadline while the pod waits for an image, or for hardware that the
            // fallback needs too.
            Stage::Starting(_)
                if self.blocker.is_none()
                    && (awaits_image() || self.missing_hardware.is_some()) =>
            {
                Stage::Starting(deadline)
            }
            Stage::Starting(_) if is_ready() => Stage::Ready(now + STABLE_RUN),
            Stage::Starting(due) if now >= due => {
                Stage::Failed(format!("it was not ready within {} s", trial.seconds))
            }
            Stage::Ready(due) if now >= due => Stage::Passed,
            stage => stage,
        };
        self.failed_trial = matches!(stage, Stage::Failed(_)).then_some(trial.id);
        let ran_fallback = self.runs_fallback();
        self.stage = stage;
        if self.runs_fallback() != ran_fallback {
            (self.containers, self.has_pulled) = (Default::default(), has_pulled || !ran_fallback);
        }
        if self.runs_fallback() { &trial.fallback } else { pod }
    }

    pub fn is_due_to_fail(&self, pod: &Pod, instances: &[Instance]) -> bool {
        matches!(self.stage, Stage::Stopping | Stage::Starting(_) | Stage::Ready(_))
            && self.fault(pod, instances).is_some()
    }

    fn fault(&self, pod: &Pod, instances: &[Instance]) -> Option<String> {
        pod.containers.iter().filter(|_| self.missing_hardware.is_none()).find_map(|container| {
            let (record, name) = (self.containers.get(&container.name)?, &container.name);
            let run = runs(instances, container)
                .next()
                .filter(|run| run.spec_hash == pod.spec_hash(container));
            let last_failure = record.last_failure.as_ref().filter(|(failure, _)| {
                record.failures >= MAX_FAILURES && !failure.is_image_failure()
            });
            match run.map(|run| (&run.phase, self.health.get(&run.id))) {
                Some((_, Some(health))) if health.failure.is_some() => health.failure.clone(),
                Some((Phase::Exited(exit), _))
                    if record.crashes >= MAX_FAILURES
                        || (exit.code != 0 && !should_restart(pod, container, exit.code)) =>
                {
                    Some(format!("{name} ended with code {}", exit.code))
                }
                _ => last_failure
                    .map(|(failure, _)| format!("{name} cannot start: {}", failure.message)),
            }
        })
    }
}
