//! What the agent remembers of a pod between two steps.

use std::collections::BTreeMap;
use std::time::Instant;

use drupe_wire::report::Stopped;

use super::restart::{ContainerRecord, backoff_delay};
use super::step::{Failure, Step};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stage {
    /// The old version keeps running until the new version's images are on the board.
    #[default]
    Pulling,
    /// The old version is stopping. This time does not count against the new version.
    Stopping,
    /// The new version is starting, and must be ready by this time.
    Starting(Instant),
    /// The new version is ready, and passes its trial at this time.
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

/// The results of one instance's probes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub has_started: bool,
    pub is_ready: bool,
    /// Why the instance must be stopped, if its startup or liveness probe has failed.
    pub failure: Option<String>,
    /// The grace period of the probe that has failed, if it has its own.
    pub grace_seconds: Option<u32>,
}

/// What the agent remembers of one pod. It is only in memory, and is rebuilt after a restart.
#[derive(Debug, Default)]
pub struct Progress {
    /// A disk or a device that is missing. No container of the pod may run without it.
    pub missing_hardware: Option<Failure>,
    /// Something that the new version needs and the board does not have, if the fallback can run
    /// without it.
    pub blocker: Option<String>,
    /// Why the whole pod must stop, if it has passed its deadline or a limit.
    pub stopped: Option<Stopped>,
    /// The health of each instance that has probes, by the instance's id.
    pub health: BTreeMap<String, Health>,
    pub(super) containers: BTreeMap<String, ContainerRecord>,
    pub(crate) stage: Stage,
    /// Whether every image has already been fetched under its pull policy.
    pub(super) has_pulled: bool,
    pub(crate) failed_trial: Option<u64>,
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
        record.last_failure = outcome.err().map(|failure| {
            record.failures = record.failures.saturating_add(1);
            (failure, now + backoff_delay(record.failures))
        });
    }

    /// Makes the next steps check the images again. Call this when the pod's pins change.
    pub fn forget_images(&mut self) {
        self.containers.values_mut().for_each(|record| record.has_image = false);
    }

    /// Whether the version that [`Self::choose`] last returned is the fallback.
    pub fn runs_fallback(&self) -> bool {
        matches!(self.stage, Stage::Pulling | Stage::Failed(_))
    }
}
