//! Builds the status that the board reports for a pod.

use std::time::Instant;

use drupe_wire::assignment::{Container, Pod, Port};
use drupe_wire::report::{ContainerStatus, Exit, MAX_DIGESTS, PodStatus, State};

use super::progress::{Progress, Stage};
use super::restart::{backoff_delay, has_failed_permanently, should_restart};
use super::runs::{current, runs};
use super::step::Failure;
use crate::runtime::{Instance, Phase};

impl Progress {
    /// Returns the pod's status. Call [`Self::next`] first, because it counts the instances that
    /// have exited.
    pub fn status(&self, pod: &Pod, instances: &[Instance], now: Instant) -> PodStatus {
        if pod.deleted && instances.is_empty() {
            return PodStatus { uid: pod.uid.clone(), removed: true, ..PodStatus::default() };
        }
        let is_complete = pod
            .containers
            .iter()
            .all(|it| it.is_ephemeral || current(pod, it, instances).is_some());
        let ip = instances.iter().filter(|run| run.is_running()).find_map(|run| run.ip);
        let failure = pod.containers.iter().find_map(|it| self.failed_pull(it, instances));
        PodStatus {
            failed: failure.map(|_| pod.revision().into()).unwrap_or_default(),
            failure: failure.map(|it| it.message.clone()).unwrap_or_default(),
            uid: pod.uid.clone(),
            ip: ip.map(|ip| ip.to_string()).unwrap_or_default(),
            containers: pod
                .containers
                .iter()
                .map(|c| self.container_status(pod, c, instances, now))
                .collect(),
            revision: if is_complete { pod.revision().into() } else { String::new() },
            fell_back: self.failed_trial.is_some(),
            trial: self.failed_trial.unwrap_or_default(),
            stopped: self.stopped.clone(),
            stopping: self.stage == Stage::Stopping,
            ..PodStatus::default()
        }
    }

    /// Returns a pull failure that the container's state cannot show, because an older version is
    /// still running.
    fn failed_pull(&self, container: &Container, instances: &[Instance]) -> Option<&Failure> {
        let (failure, _) = self.containers.get(&container.name)?.last_failure.as_ref()?;
        (failure.is_image_failure() && runs(instances, container).any(Instance::is_running))
            .then_some(failure)
    }

    /// Adds to `status` whatever is blocking a new version of `goal`. `pulled` is the result of the
    /// pre-pull, if it has one.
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
        instances: &[Instance],
        now: Instant,
    ) -> ContainerStatus {
        let latest = runs(instances, container).next();
        let is_current = current(pod, container, instances).is_some();
        let state = match latest.map(|run| &run.phase) {
            Some(Phase::Running { started }) => State::Running { started: started.clone() },
            Some(Phase::Exited(exit))
                if is_current && !should_restart(pod, container, exit.code) =>
            {
                State::Exited(exit.clone())
            }
            _ => self.waiting(pod, container, instances, now),
        };
        let mut exits = runs(instances, container).filter_map(|run| match &run.phase {
            Phase::Exited(exit) => Some(exit.clone()),
            Phase::Created | Phase::Running { .. } => None,
        });
        let mut digests = latest.map(|run| run.digests.clone()).unwrap_or_default();
        digests.drain(..digests.len().saturating_sub(MAX_DIGESTS));
        let claims = latest.iter().flat_map(|run| &run.claims);
        let is_picked = |bound: &&Port| {
            let mut own = container
                .ports
                .iter()
                .filter(|it| (it.container, it.protocol) == (bound.container, bound.protocol));
            own.clone().any(|it| it.host == 0) && own.all(|it| it.host != bound.host)
        };
        ContainerStatus {
            picked_ports: latest
                .iter()
                .flat_map(|run| &run.ports)
                .filter(is_picked)
                .cloned()
                .collect(),
            image_claims: claims
                .filter(|claim| container.has_image_claim(claim))
                .cloned()
                .collect(),
            image_id: latest.map(|run| run.image.clone()).unwrap_or_default(),
            digests,
            name: container.name.clone(),
            id: latest.map(|run| run.id.clone()).unwrap_or_default(),
            restarts: latest.map_or(0, |run| run.attempt),
            ready: self.is_ready(pod, container, instances, now)
                && !pod.deleted
                && self.stopped.is_none(),
            last: exits.nth(matches!(state, State::Exited(_)).into()),
            state,
        }
    }

    fn waiting(
        &self,
        pod: &Pod,
        container: &Container,
        instances: &[Instance],
        now: Instant,
    ) -> State {
        let waiting = |reason: &str, message| State::Waiting { reason: reason.into(), message };
        if let Some(Failure { reason, message }) = &self.missing_hardware {
            return waiting(reason, message.clone());
        }
        if !pod.missing_references.is_empty() {
            return waiting("CreateContainerConfigError", pod.missing_references.clone());
        }
        let Some(record) = self.containers.get(&container.name) else { return State::default() };
        match &record.last_failure {
            Some((failure, _)) if has_failed_permanently(pod, failure) => State::Exited(Exit {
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
                let seconds = backoff_delay(record.crashes - 1).as_secs();
                waiting(
                    "CrashLoopBackOff",
                    format!("it keeps exiting, so the next start waits {seconds} s"),
                )
            }
            None => match self.awaited_dependency(pod, container, instances, now) {
                Some(other) => waiting("PodInitializing", format!("it waits for {other}")),
                None => State::default(),
            },
        }
    }
}
