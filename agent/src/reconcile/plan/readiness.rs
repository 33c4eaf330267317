//! Whether a container is ready, and whether the containers that it depends on are.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Milestone, Network, Pod, Restart};

use super::progress::{Progress, Stage};
use super::restart::restarts;
use super::runs::{current, runs};
use crate::runtime::{Instance, Phase};

/// A workload's new container is not ready sooner. Otherwise one that crashes at once would seem to work.
pub(super) const SETTLING: Duration = Duration::from_secs(3);

impl Progress {
    /// One that has done its work for the others counts too.
    pub(super) fn is_ready(
        &self,
        pod: &Pod,
        container: &Container,
        found: &[Instance],
        now: Instant,
    ) -> bool {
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

    /// Whether running is the only sign that the container works, and so must last for a while.
    pub(super) fn must_settle(&self, pod: &Pod, container: &Container) -> bool {
        let was_started = self.containers.get(&container.name).is_some_and(|it| it.was_started);
        matches!(self.stage, Stage::Starting(_))
            || (was_started && pod.workload.is_some() && container.readiness.is_none())
    }

    /// The first container that has not come as far as this one needs.
    pub(super) fn awaited<'a>(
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
}
