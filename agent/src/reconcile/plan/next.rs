//! Chooses a pod's next step.

use std::cmp::Reverse;
use std::time::Instant;

use drupe_wire::assignment::{Container, Pod, Pull};

use super::progress::{Progress, Stage};
use super::readiness::SETTLING;
use super::restart::{has_failed_for_good, restarts};
use super::runs::{current, depth, earlier, is_current, peer, runs};
use super::step::Step;
use crate::runtime::{Instance, Phase, Run};

fn discard(instance: &Instance, grace_seconds: u32) -> Step<'_> {
    if instance.is_running() { Step::Stop(instance, grace_seconds) } else { Step::Remove(instance) }
}

impl Progress {
    /// `pod` is absent if it is not assigned at all. `found` is sorted by attempt.
    pub fn next<'a>(
        &mut self,
        pod: Option<&'a Pod>,
        found: &'a [Instance],
        now: Instant,
    ) -> Step<'a> {
        let steps = match pod {
            Some(pod) if !pod.deleted && !pod.finished && self.obstacle.is_none() => {
                self.converge(pod, found, now)
            }
            _ => {
                // Runs of an earlier agent have no label of their dependencies, but those were listed first.
                let place = |run: &&Instance| {
                    pod.and_then(|pod| pod.containers.iter().position(|c| c.name == run.container))
                };
                let is_kept =
                    |run: &&Instance| !run.is_running() && pod.is_some_and(|pod| !pod.deleted);
                let last = found
                    .iter()
                    .filter(|run| !is_kept(run))
                    .max_by_key(|run| (run.is_running(), depth(run, found), place(run)));
                Vec::from_iter(last.map(|run| {
                    discard(run, pod.map_or(run.grace_seconds, |pod| pod.grace_seconds))
                }))
            }
        };
        let mut wakes =
            Vec::from_iter(if let Stage::Starting(due) = self.stage { Some(due) } else { None });
        for step in steps {
            let name = step.container().unwrap_or_default();
            match (&step, self.containers.get(name).and_then(|record| record.setback.as_ref())) {
                (Step::Wait(until), _) => wakes.extend(until),
                (_, Some((failure, _)))
                    if pod.is_some_and(|pod| has_failed_for_good(pod, failure)) => {}
                (_, Some((_, retry))) if now < *retry => wakes.push(*retry),
                _ => return step,
            }
        }
        Step::Wait(wakes.into_iter().min())
    }

    /// Each container's next step, the most urgent first.
    fn converge<'a>(&mut self, pod: &'a Pod, found: &'a [Instance], now: Instant) -> Vec<Step<'a>> {
        let strays =
            found.iter().filter(|run| pod.containers.iter().all(|c| c.name != run.container));
        let mut steps: Vec<_> = strays
            .filter(|_| pod.missing_references.is_empty())
            .map(|run| discard(run, pod.grace_seconds))
            .collect();
        steps.extend(
            pod.containers.iter().map(|container| self.step_for(pod, container, found, now)),
        );
        // The run before the current one stays, for its logs.
        let stale = pod.containers.iter().filter_map(|container| runs(found, container).nth(2));
        steps.extend(stale.map(|run| discard(run, pod.grace_seconds)));
        // Nothing old stops before all images are here, even if a pull has failed and must wait.
        if steps.iter().any(|step| matches!(step, Step::Fetch(..))) {
            steps
                .retain(|step| !matches!(step, Step::Stop(run, _) if !is_current(pod, run, found)));
        }
        // Nothing starts while an old run has its port, and nothing stops before what depends on it.
        let place = |run: &Instance| pod.containers.iter().position(|it| it.name == run.container);
        steps.sort_by_key(|step| match step {
            Step::Fetch(..) => (0, Reverse((0, None))),
            Step::Stop(run, _) => (1, Reverse((depth(run, found), place(run)))),
            _ => (2, Reverse((0, None))),
        });
        steps
    }

    fn step_for<'a>(
        &mut self,
        pod: &'a Pod,
        container: &'a Container,
        found: &'a [Instance],
        now: Instant,
    ) -> Step<'a> {
        let may_start = self.awaited(pod, container, found, now).is_none();
        let (must_settle, is_fallback) = (self.must_settle(pod, container), self.runs_fallback());
        let (latest, record) = (
            runs(found, container).next(),
            self.containers.entry(container.name.clone()).or_default(),
        );
        if let Some(run) = current(pod, container, found) {
            match &run.phase {
                Phase::Created => {
                    return if may_start { Step::Start(run) } else { Step::Wait(None) };
                }
                Phase::Running { .. }
                    if self.health.get(&run.id).is_some_and(|health| health.failure.is_some()) =>
                {
                    return Step::Stop(run, pod.grace_seconds);
                }
                Phase::Running { .. } => {
                    let settled = *record.running_since.get_or_insert(now) + SETTLING;
                    return Step::Wait((must_settle && now < settled).then_some(settled));
                }
                Phase::Exited(exit) if !restarts(pod, container, exit.code) => {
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
        // A restart must not wait for a registry, nor spend metered data on one.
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
            // The old version runs on until the new image is here.
            _ if !record.has_image => Step::Fetch(container, pull),
            Some(run) if run.is_running() => Step::Stop(run, pod.grace_seconds),
            _ if !may_start => Step::Wait(None),
            _ => {
                let attempt = latest.map_or(0, |run| run.attempt.saturating_add(1));
                let run = Run {
                    attempt,
                    peer: peer(container, found),
                    fallen_from: self.fallen_from,
                    earlier: earlier(pod, container, found),
                    is_fallback,
                };
                Step::Create(container, run)
            }
        }
    }
}
