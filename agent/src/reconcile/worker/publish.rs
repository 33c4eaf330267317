//! Passes the pod's state on to the master, the network and the image catalog.

use drupe_wire::assignment::Pod;
use drupe_wire::report::PodStatus;
use tracing::warn;

use super::context::Worker;
use super::network::pod_state;
use crate::reconcile::plan::{backoff_delay, current};
use crate::runtime::{Instance, use_key};

impl Worker {
    pub(super) fn publish(&self, status: &PodStatus, instances: &[Instance]) {
        let is_ready = status.containers.iter().all(|container| container.ready);
        self.network.set_pod(&self.uid, Some(pod_state(is_ready, instances)));
    }

    /// Records the images of a version that is ready, so that a rollback gets exactly those images.
    pub(super) fn record_images(&self, pod: &Pod, status: &PodStatus, instances: &[Instance]) {
        if status.revision.is_empty() || !status.containers.iter().all(|it| it.ready) {
            return;
        }
        for container in &pod.containers {
            if let Some(run) =
                current(pod, container, instances).filter(|run| !run.image.is_empty())
            {
                let use_key = use_key(pod, pod.revision(), &container.name);
                self.runtime.record_use(&run.image, &container.image, &use_key);
            }
        }
    }

    /// Cleans up after a pod that is unassigned, or deleted with no containers left. Returns
    /// whether the worker can end.
    pub(super) async fn report_end(&self, goal: Option<&Pod>, instances: &[Instance]) -> bool {
        self.network.set_pod(&self.uid, None);
        while instances.is_empty()
            && let Err(error) = self.runtime.remove_pod(&self.uid).await
        {
            warn!(%error, "cannot remove the pod's files and volumes");
            tokio::time::sleep(backoff_delay(1)).await;
        }
        match goal {
            Some(_) => self.outbox.set_pod(&PodStatus {
                uid: self.uid.clone(),
                removed: true,
                ..PodStatus::default()
            }),
            None => self.outbox.remove_pod(&self.uid),
        }
        goal.is_none() && instances.is_empty()
    }
}
