//! Whether a container is ready, and whether the containers that it depends on are.

use std::time::{Duration, Instant};

use drupe_wire::assignment::{Container, Milestone, Network, Pod, Restart};

use super::progress::{Progress, Stage};
use super::restart::should_restart;
use super::runs::{current, runs};
use crate::runtime::{Instance, Phase};

/// How long a workload's new container must run before it is ready. Otherwise a container that
/// crashes at once would count as working.
pub(super) const MIN_READY: Duration = Duration::from_secs(3);

impl Progress {
    /// Whether the container is ready. A container that has completed its work, such as an init
    /// container, also counts as ready.
    pub(super) fn is_ready(
        &self,
        pod: &Pod,
        container: &Container,
        instances: &[Instance],
        now: Instant,
    ) -> bool {
        let since = self.containers.get(&container.name).and_then(|record| record.running_since);
        let has_run_long_enough = !self.needs_min_ready(pod, container)
            || since.is_some_and(|since| now >= since + MIN_READY);
        container.is_ephemeral
            || runs(instances, container).next().is_some_and(|run| match &run.phase {
                Phase::Running { .. } => {
                    has_run_long_enough
                        && self
                            .health
                            .get(&run.id)
                            .is_none_or(|health| health.is_ready && health.failure.is_none())
                }
                Phase::Exited(exit) => {
                    exit.code == 0
                        && container.restart.is_some_and(|own| own != Restart::Always)
                        && current(pod, container, instances).is_some()
                }
                Phase::Created => false,
            })
    }

    /// Whether the container must run for [`MIN_READY`] before it counts as ready.
    pub(super) fn needs_min_ready(&self, pod: &Pod, container: &Container) -> bool {
        let was_started = self.containers.get(&container.name).is_some_and(|it| it.was_started);
        matches!(self.stage, Stage::Starting(_))
            || (was_started && pod.workload.is_some() && container.readiness.is_none())
    }

    /// Returns the first dependency that `container` is still waiting for.
    pub(super) fn awaited_dependency<'a>(
        &self,
        pod: &Pod,
        container: &'a Container,
        instances: &[Instance],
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
            let run = current(pod, other, instances)?;
            Some(match (&run.phase, milestone) {
                (Phase::Running { .. }, Milestone::Started) => {
                    self.health.get(&run.id).is_none_or(|health| health.has_started)
                }
                (Phase::Running { .. }, Milestone::Ready) => {
                    self.is_ready(pod, other, instances, now)
                }
                (Phase::Exited(exit), _) => exit.code == 0 && !should_restart(pod, other, 0),
                _ => false,
            })
        };
        needs
            .find(|(name, milestone)| has_reached(name, *milestone) != Some(true))
            .map(|(name, _)| &**name)
    }
}
