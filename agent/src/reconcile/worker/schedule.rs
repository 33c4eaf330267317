//! Follows a pod's schedule. It stands between the assignment and the pod's ordinary loop, which
//! knows nothing of schedules.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::report::PodStatus;
use tokio::sync::watch;
use tracing::warn;

use super::context::{Goal, Task, Worker};
use super::run::version;
use crate::host::clock;
use crate::reconcile::plan::schedule::{Runs, outcome};

/// Timers do not follow the wall clock, which may be set at any time.
const CHECK_SECONDS: u64 = 5;

impl Worker {
    /// Returns the goals for the ordinary loop, and the task that sets them.
    pub(super) fn follow_schedule(
        self: &Arc<Self>,
        assigned: watch::Receiver<Goal>,
    ) -> (watch::Receiver<Goal>, Task) {
        let runs: Runs =
            drupe_wire::decode(&self.runtime.saved_runs(&self.uid)).unwrap_or_default();
        let (goals, receiver) =
            watch::channel(assigned.borrow().as_deref().map(|pod| runs.goal(pod).into()));
        (receiver, Task::spawn(self.clone().set_goals(runs, assigned, goals)))
    }

    async fn set_goals(
        self: Arc<Self>,
        mut runs: Runs,
        mut assigned: watch::Receiver<Goal>,
        goals: watch::Sender<Goal>,
    ) {
        let (mut statuses, mut current) = (self.statuses.subscribe(), assigned.borrow().clone());
        loop {
            let (latest, before) = (assigned.borrow_and_update().clone(), runs.clone());
            let Some(schedule) =
                latest.as_ref().filter(|pod| !pod.deleted).and_then(|pod| pod.schedule.as_ref())
            else {
                goals.send_replace(latest);
                _ = assigned.changed().await;
                continue;
            };
            let (of, status) = statuses.borrow_and_update().clone();
            let is_fresh = version(&of) == version(&goals.borrow());
            runs.advance(
                schedule,
                of.filter(|it| is_fresh && !it.finished).and_then(|it| outcome(&it, &status)),
                clock::now(),
            );
            if runs != before
                && let Err(error) = self.runtime.save_runs(&self.uid, &drupe_wire::encode(&runs))
            {
                warn!(%error, "cannot save the pod's runs, so a restart may repeat one");
            }
            let goes_on = runs.attempt().is_some() && runs.attempt() == before.attempt();
            if runs.attempt().is_some() && !goes_on {
                self.runtime.clear_scratch(&self.uid);
            }
            // A new template waits for the end of the attempt.
            if !goes_on || version(&latest) == version(&current) {
                current = latest;
            }
            let goal = current.as_deref().map(|pod| runs.goal(pod).into());
            goals.send_if_modified(|old| std::mem::replace(old, goal) != *old);
            if !status.uid.is_empty() {
                self.outbox.set_pod(&with_runs(status, &runs));
            }
            tokio::select! {
                Ok(()) = assigned.changed() => {}
                Ok(()) = statuses.changed() => {}
                () = tokio::time::sleep(Duration::from_secs(CHECK_SECONDS - clock::now().unsigned_abs() % CHECK_SECONDS)) => {}
            }
        }
    }
}

/// Returns the status for the master, to which a run's end is not the end of the pod.
fn with_runs(mut status: PodStatus, runs: &Runs) -> PodStatus {
    status.containers.iter_mut().for_each(|container| container.restarts = 0);
    PodStatus { runs: runs.list.clone(), stopped: None, ..status }
}
