//! Whether a new version is on trial, has passed it, or gives way to the last good one.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Pod, Pull};

use super::progress::{Progress, Stage};
use super::restart::{STEADY_RUN, restarts};
use super::runs::{is_current, runs};
use crate::runtime::{ImageRequest, Instance, Phase, usage};

/// One crash, or one failed start, may be bad luck.
const STRIKES: u32 = 2;

/// Those of the pod's containers that its fallback has otherwise, or not at all.
fn changed<'a>(pod: &'a Pod, fallback: &'a Pod) -> impl Iterator<Item = &'a Container> {
    pod.containers.iter().filter(|new| {
        fallback.containers.iter().all(|old| fallback.spec_hash(old) != pod.spec_hash(new))
    })
}

impl Progress {
    /// The images to pull while the pod runs on.
    pub fn images_ahead(&self, pod: &Pod) -> Vec<ImageRequest> {
        match (&pod.trial, &pod.next) {
            (Some(trial), _) if self.stage == Stage::Pulling => changed(pod, &trial.fallback)
                .map(|it| ImageRequest::new(pod, it, None, false))
                .collect(),
            (_, Some(next)) => {
                let request = |(name, pull): &(String, _)| ImageRequest {
                    usage: usage(pod, &next.revision, ""),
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

    /// Pulling an image, or preparing a large volume, takes time that is not the new version's own.
    pub fn extend_trial(&mut self, time: Duration) {
        if let Stage::Starting(due) = &mut self.stage {
            *due += time;
        }
    }

    /// The version to run now: the assigned one, or its fallback.
    pub fn choose<'a>(
        &mut self,
        pod: &'a Pod,
        found: &[Instance],
        has_pulled: bool,
        now: Instant,
    ) -> &'a Pod {
        let Some(trial) = pod.trial.as_ref().filter(|_| !pod.deleted) else {
            self.stage = Stage::Passed;
            return pod;
        };
        let deadline = now + Duration::from_secs(trial.seconds.into());
        let has_begun = || {
            changed(pod, &trial.fallback)
                .any(|c| runs(found, c).next().is_some_and(|run| run.spec_hash == pod.spec_hash(c)))
        };
        let is_ready =
            || pod.containers.iter().all(|container| self.is_ready(pod, container, found, now));
        // A pod that has stopped an old version must not wait so, since it could go back.
        let awaits_image = || {
            let mut failures = self.containers.values().filter_map(|it| it.setback.as_ref());
            found.is_empty()
                || (failures.any(|(it, _)| it.is_of_image())
                    && found.iter().all(|run| is_current(pod, run, found)))
        };
        let stop_or_start = || {
            let has_old = found.iter().any(|run| run.is_running() && !is_current(pod, run, found));
            if has_old && self.blocker.is_none() {
                Stage::Stopping
            } else {
                Stage::Starting(deadline)
            }
        };
        let stage = match self.stage.clone() {
            Stage::Pulling if found.iter().any(|run| run.fallen_from == Some(trial.id)) => {
                Stage::Failed("it failed before the agent last started".into())
            }
            // The same version may have been undone and applied again while the link was down.
            Stage::Failed(_) if self.fallen_from != Some(trial.id) => Stage::Pulling,
            Stage::Pulling
                if found.is_empty()
                    || has_begun()
                    || (has_pulled
                        && pod.missing_references.is_empty()
                        && self.blocker.is_none()) =>
            {
                stop_or_start()
            }
            Stage::Stopping | Stage::Starting(_) | Stage::Ready(_)
                if let Some(fault) = self.fault(pod, found) =>
            {
                Stage::Failed(fault)
            }
            Stage::Stopping => stop_or_start(),
            Stage::Starting(due)
                if let Some(cause) = self.blocker.clone().filter(|_| now >= due) =>
            {
                Stage::Failed(cause)
            }
            // Its time does not run while it waits for an image, or for what the fallback needs too.
            Stage::Starting(_)
                if self.blocker.is_none() && (awaits_image() || self.obstacle.is_some()) =>
            {
                Stage::Starting(deadline)
            }
            Stage::Starting(_) if is_ready() => Stage::Ready(now + STEADY_RUN),
            Stage::Starting(due) if now >= due => {
                Stage::Failed(format!("it was not ready within {} s", trial.seconds))
            }
            Stage::Ready(due) if now >= due => Stage::Passed,
            stage => stage,
        };
        self.fallen_from = matches!(stage, Stage::Failed(_)).then_some(trial.id);
        let ran_fallback = self.runs_fallback();
        self.stage = stage;
        if self.runs_fallback() != ran_fallback {
            (self.containers, self.has_pulled) = (Default::default(), has_pulled || !ran_fallback);
        }
        if self.runs_fallback() { &trial.fallback } else { pod }
    }

    pub fn is_due_to_fail(&self, pod: &Pod, found: &[Instance]) -> bool {
        matches!(self.stage, Stage::Stopping | Stage::Starting(_) | Stage::Ready(_))
            && self.fault(pod, found).is_some()
    }

    fn fault(&self, pod: &Pod, found: &[Instance]) -> Option<String> {
        pod.containers.iter().filter(|_| self.obstacle.is_none()).find_map(|container| {
            let (record, name) = (self.containers.get(&container.name)?, &container.name);
            let run = runs(found, container)
                .next()
                .filter(|run| run.spec_hash == pod.spec_hash(container));
            let setback = record
                .setback
                .as_ref()
                .filter(|(failure, _)| record.failures >= STRIKES && !failure.is_of_image());
            match run.map(|run| (&run.phase, self.health.get(&run.id))) {
                Some((_, Some(health))) if health.failure.is_some() => health.failure.clone(),
                Some((Phase::Exited(exit), _))
                    if record.crashes >= STRIKES
                        || (exit.code != 0 && !restarts(pod, container, exit.code)) =>
                {
                    Some(format!("{name} ended with code {}", exit.code))
                }
                _ => {
                    setback.map(|(failure, _)| format!("{name} cannot start: {}", failure.message))
                }
            }
        })
    }
}
