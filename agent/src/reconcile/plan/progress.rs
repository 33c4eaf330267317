//! What the agent remembers of a pod between two steps.

use std::collections::BTreeMap;
use std::time::Instant;

use super::restart::{Record, delay};
use super::step::{Failure, Step};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stage {
    /// The old version runs on, until the new one's images are there.
    #[default]
    Pulling,
    /// The old version takes its time to stop, which does not count against the new one.
    Stopping,
    /// With the time by which it must be ready.
    Starting(Instant),
    /// With the time at which it will have passed.
    Ready(Instant),
    Passed,
    Failed(String),
}

impl Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pulling => "pulling",
            Self::Stopping => "stopping",
            Self::Starting(_) => "starting",
            Self::Ready(_) => "ready",
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
        }
    }
}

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
    pub(super) containers: BTreeMap<String, Record>,
    pub(crate) stage: Stage,
    /// Every image has been fetched by its own policy already.
    pub(super) has_pulled: bool,
    pub(crate) fallen_from: Option<u64>,
}

impl Progress {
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

    /// Another pin may call for other images.
    pub fn forget_images(&mut self) {
        self.containers.values_mut().for_each(|record| record.has_image = false);
    }

    /// Whether the version that [`Self::choose`] last returned is the fallback.
    pub fn runs_fallback(&self) -> bool {
        matches!(self.stage, Stage::Pulling | Stage::Failed(_))
    }
}
