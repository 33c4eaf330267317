//! What the board reports of a pod.

use std::time::Instant;

use drupe_wire::assignment::{Container, Pod};
use drupe_wire::report::{ContainerStatus, Exit, MAX_DIGESTS, PodStatus, State};

use super::progress::{Progress, Stage};
use super::restart::{delay, has_failed_for_good, restarts};
use super::runs::{current, runs};
use super::step::Failure;
use crate::runtime::{Instance, Phase};

impl Progress {
    /// Call it after [`Self::next`], which notices the runs that have ended.
    pub fn status(&self, pod: &Pod, found: &[Instance], now: Instant) -> PodStatus {
        if pod.deleted && found.is_empty() {
            return PodStatus { uid: pod.uid.clone(), removed: true, ..PodStatus::default() };
        }
        let is_whole =
            pod.containers.iter().all(|container| current(pod, container, found).is_some());
        let ip = found.iter().filter(|run| run.is_running()).find_map(|run| run.ip);
        let failure = pod.containers.iter().find_map(|it| self.failed_pull(it, found));
        PodStatus {
            failed: failure.map(|_| pod.revision().into()).unwrap_or_default(),
            failure: failure.map(|it| it.message.clone()).unwrap_or_default(),
            uid: pod.uid.clone(),
            ip: ip.map(|ip| ip.to_string()).unwrap_or_default(),
            containers: pod
                .containers
                .iter()
                .map(|c| self.container_status(pod, c, found, now))
                .collect(),
            revision: if is_whole { pod.revision().into() } else { String::new() },
            fell_back: self.fallen_from.is_some(),
            trial: self.fallen_from.unwrap_or_default(),
            stopping: self.stage == Stage::Stopping,
            ..PodStatus::default()
        }
    }

    /// An older version runs on meanwhile, so the container's state cannot show this.
    fn failed_pull(&self, container: &Container, found: &[Instance]) -> Option<&Failure> {
        let (failure, _) = self.containers.get(&container.name)?.setback.as_ref()?;
        (failure.is_of_image() && runs(found, container).any(Instance::is_running))
            .then_some(failure)
    }

    /// Says what holds up a new version of `goal`. `pulled` is how the pull ahead has ended.
    pub fn add_rollout(
        &self,
        status: &mut PodStatus,
        goal: &Pod,
        pulled: Option<Result<(), String>>,
    ) {
        let (own, next) = (goal.revision(), goal.next.as_ref().map_or("", |next| &next.revision));
        if pulled == Some(Ok(())) {
            status.pulled = next.into();
        }
        let (failure, failed) = match (&self.stage, &self.blocker, &pulled) {
            (Stage::Pulling, Some(cause), _) | (Stage::Pulling, _, Some(Err(cause))) => {
                (cause, own)
            }
            (_, _, Some(Err(cause))) => (cause, next),
            (Stage::Failed(cause), ..) => (cause, own),
            _ => return,
        };
        (status.failure, status.failed) = (failure.clone(), failed.into());
    }

    fn container_status(
        &self,
        pod: &Pod,
        container: &Container,
        found: &[Instance],
        now: Instant,
    ) -> ContainerStatus {
        let latest = runs(found, container).next();
        let is_current = current(pod, container, found).is_some();
        let state = match latest.map(|run| &run.phase) {
            Some(Phase::Running { started }) => State::Running { started: started.clone() },
            Some(Phase::Exited(exit)) if is_current && !restarts(pod, container, exit.code) => {
                State::Exited(exit.clone())
            }
            _ => self.waiting(pod, container, found, now),
        };
        let mut exits = runs(found, container).filter_map(|run| match &run.phase {
            Phase::Exited(exit) => Some(exit.clone()),
            Phase::Created | Phase::Running { .. } => None,
        });
        let mut digests = latest.map(|run| run.digests.clone()).unwrap_or_default();
        digests.drain(..digests.len().saturating_sub(MAX_DIGESTS));
        let claims = latest.iter().flat_map(|run| &run.claims);
        ContainerStatus {
            image_claims: claims
                .filter(|claim| container.has_image_claim(claim))
                .cloned()
                .collect(),
            image_id: latest.map(|run| run.image.clone()).unwrap_or_default(),
            digests,
            name: container.name.clone(),
            id: latest.map(|run| run.id.clone()).unwrap_or_default(),
            restarts: latest.map_or(0, |run| run.attempt),
            ready: self.is_ready(pod, container, found, now) && !pod.deleted,
            last: exits.nth(matches!(state, State::Exited(_)).into()),
            state,
        }
    }

    fn waiting(&self, pod: &Pod, container: &Container, found: &[Instance], now: Instant) -> State {
        let waiting = |reason: &str, message| State::Waiting { reason: reason.into(), message };
        if let Some(Failure { reason, message }) = &self.obstacle {
            return waiting(reason, message.clone());
        }
        if !pod.missing_references.is_empty() {
            return waiting("CreateContainerConfigError", pod.missing_references.clone());
        }
        let Some(record) = self.containers.get(&container.name) else { return State::default() };
        match &record.setback {
            Some((failure, _)) if has_failed_for_good(pod, failure) => State::Exited(Exit {
                code: 128,
                reason: "StartError".into(),
                message: failure.message.clone(),
                ..Exit::default()
            }),
            Some((failure, _)) if failure.reason == "ErrImagePull" && record.failures > 1 => {
                waiting("ImagePullBackOff", failure.message.clone())
            }
            Some((failure, _)) => waiting(failure.reason, failure.message.clone()),
            None if record.ended.as_ref().is_some_and(|(_, due)| now < *due) => {
                let seconds = delay(record.crashes - 1).as_secs();
                waiting(
                    "CrashLoopBackOff",
                    format!("it keeps ending, so the next start waits {seconds} s"),
                )
            }
            None => match self.awaited(pod, container, found, now) {
                Some(other) => waiting("PodInitializing", format!("it waits for {other}")),
                None => State::default(),
            },
        }
    }
}
