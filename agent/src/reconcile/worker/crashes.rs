//! Reports the containers that have ended with an error, with the end of their logs.

use drupe_wire::assignment::{PAUSE_IMAGE, Pod};
use drupe_wire::report::{Crash, Exit};

use super::context::Worker;
use crate::reconcile::plan::current;
use crate::runtime::{Instance, Phase};

impl Worker {
    /// `seen` has the ids of the instances that have had their turn.
    pub(super) async fn report_crashes(
        &self,
        pod: &Pod,
        instances: &[Instance],
        seen: &mut Vec<String>,
    ) {
        seen.retain(|id| instances.iter().any(|run| run.id == *id));
        // The agent itself stops the containers of a pod that has ended.
        for container in pod.containers.iter().filter(|it| {
            it.image != PAUSE_IMAGE && !it.is_ephemeral && !pod.deleted && !pod.finished
        }) {
            if let Some(run) =
                current(pod, container, instances).filter(|run| !seen.contains(&run.id))
                && let Phase::Exited(exit) = &run.phase
                && exit.code != 0
            {
                seen.push(run.id.clone());
                let message = self.runtime.last_lines(run).await.unwrap_or_default();
                let exit = Exit {
                    message: if message.is_empty() { exit.message.clone() } else { message },
                    ..exit.clone()
                };
                self.outbox.add_crash(Crash {
                    pod: self.uid.clone(),
                    container: container.name.clone(),
                    id: run.id.clone(),
                    exit,
                });
            }
        }
    }
}
