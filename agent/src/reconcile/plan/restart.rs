//! Restart policies and back-off, as in Kubernetes.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Pod, Restart};

use super::step::{Failure, START_ERROR};
use crate::runtime::Instance;

const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// A container that ran this long starts again with a clean record.
pub(super) const STEADY_RUN: Duration = Duration::from_secs(600);

/// Nothing after no failure, then 10 s, doubling up to five minutes, as in Kubernetes.
pub fn delay(failures: u32) -> Duration {
    let doubled = failures.checked_sub(1).map(|n| FIRST_DELAY * (1 << n.min(16)));
    doubled.unwrap_or_default().min(LONGEST_DELAY)
}

pub(super) fn restarts(pod: &Pod, container: &Container, exit_code: i32) -> bool {
    let policy = container.restart.unwrap_or(pod.restart);
    let wanted = policy == Restart::Always || (policy == Restart::OnFailure && exit_code != 0);
    wanted && !pod.finished && !pod.deleted
}

pub(super) fn has_failed_for_good(pod: &Pod, failure: &Failure) -> bool {
    failure.reason == START_ERROR && pod.restart == Restart::Never && !pod.deleted
}

#[derive(Debug, Default)]
pub(super) struct Record {
    /// Whether this spec's image has been fetched by its own policy.
    pub(super) fetched: bool,
    /// Whether the image is known to be there for the next run.
    pub(super) has_image: bool,
    pub(super) running_since: Option<Instant>,
    /// This agent has started it, and has not only found it running.
    pub(super) was_started: bool,
    pub(super) crashes: u32,
    /// The run whose end has been counted, and when the next may start.
    pub(super) ended: Option<(String, Instant)>,
    /// The steps that have failed since it last started.
    pub(super) failures: u32,
    /// The last step's failure, and when to try again.
    pub(super) setback: Option<(Failure, Instant)>,
}

impl Record {
    pub(super) fn restart_time(&mut self, run: &Instance, now: Instant) -> Instant {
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
