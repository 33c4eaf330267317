//! Restart policies and back-off, as in Kubernetes.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Pod, Restart};

use super::step::{Failure, START_ERROR};
use crate::runtime::Instance;

const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// After a container has run for this long, its back-off is reset.
pub(super) const STABLE_RUN: Duration = Duration::from_secs(600);

/// Returns the delay after this many failures: none at first, then 10 s, doubling up to five
/// minutes.
pub fn backoff_delay(failures: u32) -> Duration {
    let doubled = failures.checked_sub(1).map(|n| FIRST_DELAY * (1 << n.min(16)));
    doubled.unwrap_or_default().min(LONGEST_DELAY)
}

pub(super) fn should_restart(pod: &Pod, container: &Container, exit_code: i32) -> bool {
    let policy = container.restart.unwrap_or(pod.restart);
    let wanted = policy == Restart::Always || (policy == Restart::OnFailure && exit_code != 0);
    wanted && !pod.finished && !pod.deleted
}

pub(super) fn has_failed_permanently(pod: &Pod, failure: &Failure) -> bool {
    failure.reason == START_ERROR && pod.restart == Restart::Never && !pod.deleted
}

#[derive(Debug, Default)]
pub(super) struct ContainerRecord {
    /// Whether this spec's image has been fetched under its pull policy.
    pub(super) fetched: bool,
    /// Whether the image is known to be on the board for the next instance.
    pub(super) has_image: bool,
    pub(super) running_since: Option<Instant>,
    /// Whether this agent started the container, as opposed to finding it already running.
    pub(super) was_started: bool,
    pub(super) crashes: u32,
    /// The id of the last instance whose exit was counted, and when the next instance may start.
    pub(super) ended: Option<(String, Instant)>,
    /// How many steps have failed since the container last started.
    pub(super) failures: u32,
    /// The failure of the last step, and when to retry.
    pub(super) last_failure: Option<(Failure, Instant)>,
}

impl ContainerRecord {
    pub(super) fn restart_time(&mut self, run: &Instance, now: Instant) -> Instant {
        if let Some((_, due)) = self.ended.as_ref().filter(|(id, _)| *id == run.id) {
            return *due;
        }
        if self.running_since.take().is_some_and(|since| now >= since + STABLE_RUN) {
            self.crashes = 0;
        }
        let due = now + backoff_delay(self.crashes);
        self.crashes = self.crashes.saturating_add(1);
        self.ended = Some((run.id.clone(), due));
        due
    }
}
