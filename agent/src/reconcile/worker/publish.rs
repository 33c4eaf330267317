//! Passes the pod's state on to the master, the Services and the image ledger.

use drupe_wire::assignment::Pod;
use drupe_wire::report::PodStatus;
use tracing::warn;

use super::context::Worker;
use crate::reconcile::plan::{current, delay};
use crate::runtime::{Instance, usage};
use crate::services::{Presence, is_on_host};

impl Worker {
    pub(super) fn publish(&self, pod: &Pod, status: &PodStatus, found: &[Instance]) {
        self.outbox.set_pod(status);
        let has_network = |run: &Instance| {
            let mut own = pod.containers.iter().filter(|it| it.name == run.container);
            run.address(found).is_some() || own.any(|it| is_on_host(pod, it))
        };
        let running = found.iter().filter(|run| run.is_running() && has_network(run));
        let presence = Presence {
            is_ready: status.containers.iter().all(|container| container.ready),
            containers: running
                .map(|run| (run.container.clone(), (run.address(found), run.pid)))
                .collect(),
        };
        self.directory.send_if_modified(|directory| {
            let is_news = directory.pods.get(&self.uid) != Some(&presence);
            directory.pods.insert(self.uid.clone(), presence);
            is_news
        });
    }

    /// Notes the images of a version that works, so that the board can go back to those very bytes.
    pub(super) fn record_images(&self, pod: &Pod, status: &PodStatus, found: &[Instance]) {
        if status.revision.is_empty() || !status.containers.iter().all(|it| it.ready) {
            return;
        }
        for container in &pod.containers {
            if let Some(run) = current(pod, container, found).filter(|run| !run.image.is_empty()) {
                let usage = usage(pod, pod.revision(), &container.name);
                self.engine.record_use(&run.image, &container.image, &usage);
            }
        }
    }

    /// For a pod that is unassigned, or deleted and gone. Says whether the work is over.
    pub(super) async fn report_end(&self, goal: Option<&Pod>, found: &[Instance]) -> bool {
        self.directory.send_if_modified(|directory| directory.pods.remove(&self.uid).is_some());
        while found.is_empty()
            && let Err(error) = self.engine.remove_pod(&self.uid).await
        {
            warn!(%error, "cannot remove the pod's files and volumes");
            tokio::time::sleep(delay(1)).await;
        }
        match goal {
            Some(_) => self.outbox.set_pod(&PodStatus {
                uid: self.uid.clone(),
                removed: true,
                ..PodStatus::default()
            }),
            None => self.outbox.remove_pod(&self.uid),
        }
        goal.is_none() && found.is_empty()
    }
}
