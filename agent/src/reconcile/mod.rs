//! Decides, one step at a time, how to bring a pod's containers in line with its assignment.
//!
//! This file, `runs`, `trial` and `status` are plain functions of what the runtime lists and of the time.
//! `worker` carries out their steps, and `supervisor` keeps one worker for each pod.

mod network_probe;
mod probes;
mod pulls;
mod runs;
mod status;
pub(crate) mod supervisor;
#[cfg(test)]
mod tests;
mod trial;
mod worker;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Milestone, Network, Pod, Pull, Restart};

use self::runs::{current, depth, earlier, is_current, peer, runs};
use self::trial::Stage;
use crate::runtime::{Instance, Phase, Run};

const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// A container that ran this long starts again with a clean record.
const STEADY_RUN: Duration = Duration::from_secs(600);
/// A workload's new container is not ready sooner. Otherwise one that crashes at once would seem to work.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// Make sure that the image is on the board.
    Fetch(&'a Container, Pull),
    Create(&'a Container, Run<'a>),
    Start(&'a Instance),
    /// With the grace period in seconds.
    Stop(&'a Instance, u32),
    Remove(&'a Instance),
    /// Until something changes, or until this time.
    Wait(Option<Instant>),
}

/// Why a step failed, or why none can be taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// One of Kubernetes' reasons for a waiting container.
    pub reason: &'static str,
    pub message: String,
}

/// The runtime itself said that the container cannot start.
pub const START_ERROR: &str = "RunContainerError";

/// What the probes have found of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub has_started: bool,
    pub is_ready: bool,
    /// Why it must be stopped.
    pub failure: Option<String>,
}

/// What is remembered of one pod. None of it needs to outlast the agent.
#[derive(Debug, Default)]
pub struct Progress {
    /// A disk or a device is missing, so nothing of the pod may run.
    pub obstacle: Option<Failure>,
    /// What the version on trial lacks, and its fallback does not.
    pub blocker: Option<String>,
    /// By the id of each run that has probes.
    pub health: BTreeMap<String, Health>,
    containers: BTreeMap<String, Record>,
    stage: Stage,
    /// Every image has been fetched by its own policy already.
    has_pulled: bool,
    fallen_from: Option<u64>,
}

#[derive(Debug, Default)]
struct Record {
    /// Whether this spec's image has been fetched by its own policy.
    fetched: bool,
    /// Whether the image is known to be there for the next run.
    has_image: bool,
    running_since: Option<Instant>,
    /// This agent has started it, and has not only found it running.
    was_started: bool,
    crashes: u32,
    /// The run whose end has been counted, and when the next may start.
    ended: Option<(String, Instant)>,
    /// The steps that have failed since it last started.
    failures: u32,
    /// The last step's failure, and when to try again.
    setback: Option<(Failure, Instant)>,
}

/// Nothing after no failure, then 10 s, doubling up to five minutes, as in Kubernetes.
fn delay(failures: u32) -> Duration {
    let doubled = failures.checked_sub(1).map(|n| FIRST_DELAY * (1 << n.min(16)));
    doubled.unwrap_or_default().min(LONGEST_DELAY)
}

fn restarts(pod: &Pod, container: &Container, exit_code: i32) -> bool {
    let policy = container.restart.unwrap_or(pod.restart);
    let wanted = policy == Restart::Always || (policy == Restart::OnFailure && exit_code != 0);
    wanted && !pod.finished && !pod.deleted
}

fn discard(instance: &Instance, grace_seconds: u32) -> Step<'_> {
    if instance.is_running() { Step::Stop(instance, grace_seconds) } else { Step::Remove(instance) }
}

impl Failure {
    fn is_of_image(&self) -> bool {
        self.reason.contains("Image")
    }
}

impl Step<'_> {
    /// The step's name for the log. `Debug` would show the container's variables.
    fn name(&self) -> &'static str {
        match self {
            Self::Fetch(..) => "fetch",
            Self::Create(..) => "create",
            Self::Start(_) => "start",
            Self::Stop(..) => "stop",
            Self::Remove(_) => "remove",
            Self::Wait(_) => "wait",
        }
    }

    fn container(&self) -> Option<&str> {
        match self {
            Self::Fetch(container, _) | Self::Create(container, _) => Some(&container.name),
            Self::Start(run) | Self::Stop(run, _) | Self::Remove(run) => Some(&run.container),
            Self::Wait(_) => None,
        }
    }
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

    /// The first container that has not come as far as this one needs.
    fn awaited<'a>(
        &self,
        pod: &Pod,
        container: &'a Container,
        found: &[Instance],
        now: Instant,
    ) -> Option<&'a str> {
        let network = if let Network::Of(name) = &container.network {
            Some((name, Milestone::Started))
        } else {
            None
        };
        let mut needs = network
            .into_iter()
            .chain(container.after.iter().map(|(name, milestone)| (name, *milestone)));
        let has_reached = |name: &str, milestone| {
            let other = pod.containers.iter().find(|other| other.name == name)?;
            let run = current(pod, other, found)?;
            Some(match (&run.phase, milestone) {
                (Phase::Running { .. }, Milestone::Started) => {
                    self.health.get(&run.id).is_none_or(|health| health.has_started)
                }
                (Phase::Running { .. }, Milestone::Ready) => self.is_ready(pod, other, found, now),
                (Phase::Exited(exit), _) => exit.code == 0 && !restarts(pod, other, 0),
                _ => false,
            })
        };
        needs
            .find(|(name, milestone)| has_reached(name, *milestone) != Some(true))
            .map(|(name, _)| &**name)
    }

    /// Whether running is the only sign that the container works, and so must last for a while.
    fn must_settle(&self, pod: &Pod, container: &Container) -> bool {
        let was_started = self.containers.get(&container.name).is_some_and(|it| it.was_started);
        matches!(self.stage, Stage::Starting(_))
            || (was_started && pod.workload.is_some() && container.readiness.is_none())
    }

    /// Another pin may call for other images.
    pub fn forget_images(&mut self) {
        self.containers.values_mut().for_each(|record| record.has_image = false);
    }

    /// One that has done its work for the others counts too.
    fn is_ready(&self, pod: &Pod, container: &Container, found: &[Instance], now: Instant) -> bool {
        let since = self.containers.get(&container.name).and_then(|record| record.running_since);
        let has_settled =
            !self.must_settle(pod, container) || since.is_some_and(|since| now >= since + SETTLING);
        runs(found, container).next().is_some_and(|run| match &run.phase {
            Phase::Running { .. } => {
                has_settled
                    && self
                        .health
                        .get(&run.id)
                        .is_none_or(|health| health.is_ready && health.failure.is_none())
            }
            Phase::Exited(exit) => {
                exit.code == 0
                    && container.restart.is_some_and(|own| own != Restart::Always)
                    && current(pod, container, found).is_some()
            }
            Phase::Created => false,
        })
    }

    pub fn record(&mut self, step: &Step<'_>, outcome: Result<(), Failure>, now: Instant) {
        let Some(name) = step.container() else { return };
        let record = self.containers.entry(name.into()).or_default();
        match step {
            Step::Fetch(..) | Step::Create(..) => {
                record.has_image = matches!(step, Step::Fetch(..)) && outcome.is_ok();
                record.fetched |= record.has_image;
            }
            Step::Start(_) if outcome.is_ok() => {
                (record.failures, record.running_since, record.was_started) = (0, None, true)
            }
            Step::Start(_) | Step::Stop(..) | Step::Remove(_) | Step::Wait(_) => {}
        }
        record.setback = outcome.err().map(|failure| {
            record.failures = record.failures.saturating_add(1);
            (failure, now + delay(record.failures))
        });
    }
}

fn has_failed_for_good(pod: &Pod, failure: &Failure) -> bool {
    failure.reason == START_ERROR && pod.restart == Restart::Never && !pod.deleted
}

impl Record {
    fn restart_time(&mut self, run: &Instance, now: Instant) -> Instant {
        if let Some((_, due)) = self.ended.as_ref().filter(|(id, _)| *id == run.id) {
            return *due;
        }
        if self.running_since.take().is_some_and(|since| now >= since + STEADY_RUN) {
            self.crashes = 0;
        }
        let due = now + delay(self.crashes);
        self.crashes = self.crashes.saturating_add(1);
        self.ended = Some((run.id.clone(), due));
        due
    }
}
