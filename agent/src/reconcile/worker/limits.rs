//! Stops a pod that has run for too long, or has written too much.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::assignment::{DiskLimits, Pod, Restart};
use drupe_wire::report::{DEADLINE_EXCEEDED, EVICTED, Stopped};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::context::{Task, Worker};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The pod is measured only when the disk's free space has moved this far, so that an idle board
/// reads no folders and wakes no runtime.
const MIN_CHANGE_BYTES: u64 = 1024 * 1024;
/// The master replaces an evicted pod. If the board has no link, it starts the pod again after this.
const RESTART_DELAY: Duration = Duration::from_secs(300);

/// Watches one version of a pod.
pub struct Limits {
    pod: Arc<Pod>,
    stopped: watch::Receiver<Option<Stopped>>,
    _task: Task,
}

impl Limits {
    pub fn stopped(&self) -> Option<Stopped> {
        self.stopped.borrow().clone()
    }

    pub fn is_for(&self, pod: &Pod) -> bool {
        (self.pod.deadline_seconds, &self.pod.disk_limits)
            == (pod.deadline_seconds, &pod.disk_limits)
    }
}

impl Worker {
    /// Returns `None` for a pod that has no limits.
    pub(super) fn watch_limits(self: &Arc<Self>, pod: &Arc<Pod>) -> Option<Limits> {
        if pod.finished || pod.deadline_seconds == 0 && pod.disk_limits == DiskLimits::default() {
            return None;
        }
        let ((sender, stopped), worker, own) = (watch::channel(None), self.clone(), pod.clone());
        let task = Task::spawn(async move {
            loop {
                let cause = worker.wait_for_passed_limit(&own).await;
                worker.record_event(true, &cause.reason, &cause.message);
                let restarts = cause.reason == EVICTED && own.restart == Restart::Always;
                sender.send_replace(Some(cause));
                worker.wake.notify_one();
                if !restarts {
                    return;
                }
                sleep(RESTART_DELAY).await;
                sender.send_replace(None);
                worker.wake.notify_one();
            }
        });
        Some(Limits { pod: pod.clone(), stopped, _task: task })
    }

    async fn wait_for_passed_limit(&self, pod: &Pod) -> Stopped {
        let (start, mut measured_at) = (Instant::now(), 0);
        while pod.deadline_seconds == 0 || start.elapsed().as_secs() < pod.deadline_seconds.into() {
            sleep(CHECK_INTERVAL).await;
            let free = self.runtime.free_bytes();
            if pod.disk_limits != DiskLimits::default()
                && free.abs_diff(measured_at) >= MIN_CHANGE_BYTES
                && let Ok(instances) = self.runtime.instances(Some(&pod.uid)).await
            {
                measured_at = free;
                if let Some(message) = self.runtime.passed_disk_limit(pod, &instances).await {
                    return Stopped { reason: EVICTED.into(), message };
                }
            }
        }
        Stopped {
            reason: DEADLINE_EXCEEDED.into(),
            message: "The pod has run for longer than its deadline".into(),
        }
    }
}
