//! Chooses a pod's next step.

use std::cmp::Reverse;
use std::time::Instant;

use drupe_wire::assignment::{Container, Pod, Pull};
use drupe_wire::report::EVICTED;

use super::progress::{Progress, Stage};
use super::readiness::MIN_READY;
use super::restart::{has_failed_permanently, should_restart};
use super::runs::{current, depth, earlier, is_current, peer, runs};
use super::step::Step;
use crate::runtime::{Instance, Phase, RunOptions};

fn stop_or_remove(instance: &Instance, grace_seconds: u32) -> Step<'_> {
    if instance.is_running() { Step::Stop(instance, grace_seconds) } else { Step::Remove(instance) }
}

impl Progress {
    /// Returns the pod's next step.
    ///
    /// `pod` is `None` if the pod is no longer assigned. `instances` must be sorted by attempt.
    pub fn next<'a>(
        &mut self,
        pod: Option<&'a Pod>,
        instances: &'a [Instance],
        now: Instant,
    ) -> Step<'a> {
        let steps = match pod {
            Some(pod)
                if !pod.deleted
                    && !pod.finished
                    && self.missing_hardware.is_none()
                    && self.stopped.is_none() =>
            {
                self.converge(pod, instances, now)
            }
            _ => {
                // Instances that an older agent created have no label for their dependencies. For
                // those, use the order in the spec, which lists dependencies first.
                let position = |run: &&Instance| {
                    pod.and_then(|pod| pod.containers.iter().position(|c| c.name == run.container))
                };
                // An evicted pod must free its space, and gets no time to write more.
                let is_evicted = self.stopped.as_ref().is_some_and(|it| it.reason == EVICTED);
                let is_kept = |run: &&Instance| {
                    !run.is_running() && !is_evicted && pod.is_some_and(|pod| !pod.deleted)
                };
                let last = instances
                    .iter()
                    .filter(|run| !is_kept(run))
                    .max_by_key(|run| (run.is_running(), depth(run, instances), position(run)));
                Vec::from_iter(last.map(|run| {
                    let grace = pod.map_or(run.grace_seconds, |pod| pod.grace_seconds);
                    stop_or_remove(run, if is_evicted { 0 } else { grace })
                }))
            }
        };
        let mut wakes =
            Vec::from_iter(if let Stage::Starting(due) = self.stage { Some(due) } else { None });
        for step in steps {
            let name = step.container().unwrap_or_default();
            match (&step, self.containers.get(name).and_then(|record| record.last_failure.as_ref()))
            {
                (Step::Wait(until), _) => wakes.extend(until),
                (_, Some((failure, _)))
                    if pod.is_some_and(|pod| has_failed_permanently(pod, failure)) => {}
                (_, Some((_, retry))) if now < *retry => wakes.push(*retry),
                _ => return step,
            }
        }
        Step::Wait(wakes.into_iter().min())
    }

    /// Returns each container's next step, the most urgent first.
    fn converge<'a>(
        &mut self,
        pod: &'a Pod,
        instances: &'a [Instance],
        now: Instant,
    ) -> Vec<Step<'a>> {
        let obsolete =
            instances.iter().filter(|run| pod.containers.iter().all(|c| c.name != run.container));
        let mut steps: Vec<_> = obsolete
            .filter(|_| pod.missing_references.is_empty())
            .map(|run| stop_or_remove(run, pod.grace_seconds))
            .collect();
        steps.extend(
            pod.containers.iter().map(|container| self.step_for(pod, container, instances, now)),
        );
        // Keep the previous instance for its logs, and remove any older one.
        let stale = pod.containers.iter().filter_map(|container| runs(instances, container).nth(2));
        // Podman cannot remove an instance whose namespaces an ephemeral container has joined.
        let is_joined = |run: &Instance| {
            let mut ephemeral = pod
                .containers
                .iter()
                .filter(|it| it.is_ephemeral)
                .flat_map(|it| runs(instances, it));
            ephemeral.any(|it| it.peer.as_ref() == Some(&run.id))
        };
        steps.extend(
            stale.filter(|run| !is_joined(run)).map(|run| stop_or_remove(run, pod.grace_seconds)),
        );
        // Stop no old instance until all images are on the board, even if a pull is in back-off.
        if steps.iter().any(|step| matches!(step, Step::Fetch(..))) {
            steps.retain(
                |step| !matches!(step, Step::Stop(run, _) if !is_current(pod, run, instances)),
            );
        }
        // Stop old instances before starting new ones, which may need their ports. Stop dependents
        // before their dependencies.
        let position =
            |run: &Instance| pod.containers.iter().position(|it| it.name == run.container);
        steps.sort_by_key(|step| match step {
            Step::Fetch(..) => (0, Reverse((0, None))),
            Step::Stop(run, _) => (1, Reverse((depth(run, instances), position(run)))),
            _ => (2, Reverse((0, None))),
        });
        steps
    }

    fn step_for<'a>(
        &mut self,
        pod: &'a Pod,
        container: &'a Container,
        instances: &'a [Instance],
        now: Instant,
    ) -> Step<'a> {
        let may_start = self.awaited_dependency(pod, container, instances, now).is_none();
        let (needs_min_ready, is_fallback) =
            (self.needs_min_ready(pod, container), self.runs_fallback());
        let (latest, record) = (
            runs(instances, container).next(),
            self.containers.entry(container.name.clone()).or_default(),
        );
        if let Some(run) = current(pod, container, instances) {
            match &run.phase {
                Phase::Created => {
                    return if may_start { Step::Start(run) } else { Step::Wait(None) };
                }
                Phase::Running { .. }
                    if let Some(health) =
                        self.health.get(&run.id).filter(|it| it.failure.is_some()) =>
                {
                    return Step::Stop(run, health.grace_seconds.unwrap_or(pod.grace_seconds));
                }
                Phase::Running { .. } => {
                    let ready_at = *record.running_since.get_or_insert(now) + MIN_READY;
                    return Step::Wait((needs_min_ready && now < ready_at).then_some(ready_at));
                }
                Phase::Exited(exit) if !should_restart(pod, container, exit.code) => {
                    return Step::Wait(None);
                }
                Phase::Exited(_) => {}
            }
            let due = record.restart_time(run, now);
            if now < due {
                return Step::Wait(Some(due));
            }
            record.fetched = true;
        }
        // Pull only once for each spec, so that a restart neither waits for a registry nor uses
        // metered data.
        let has_fetched = record.fetched
            || self.has_pulled
            || latest.is_some_and(|run| run.spec_hash == pod.spec_hash(container));
        let pull = if has_fetched && container.pull == Pull::Always {
            Pull::IfNotPresent
        } else {
            container.pull
        };
        match latest {
            _ if !pod.missing_references.is_empty() => Step::Wait(None),
            // The old version keeps running until the new image is on the board.
            _ if !record.has_image => Step::Fetch(container, pull),
            Some(run) if run.is_running() => Step::Stop(run, pod.grace_seconds),
            _ if !may_start => Step::Wait(None),
            _ => {
                let attempt = latest.map_or(0, |run| run.attempt.saturating_add(1));
                let run = RunOptions {
                    attempt,
                    peer: peer(container, instances),
                    failed_trial: self.failed_trial,
                    earlier: earlier(pod, container, instances),
                    is_fallback,
                };
                Step::Create(container, run)
            }
        }
    }
}
