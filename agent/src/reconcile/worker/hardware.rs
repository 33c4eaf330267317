//! Notices when a disk, a device or anything else that a pod needs is missing.

use std::time::Duration;

use drupe_wire::assignment::Pod;

use super::context::Worker;
use crate::reconcile::plan::Failure;
use crate::runtime::Hardware;

const HARDWARE_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) fn missing_hardware(hardware: &Hardware, started_with: &Hardware) -> Option<Failure> {
    if hardware.has_disk == Some(false) {
        let message = "it keeps data on the board's data disk, which is not mounted".into();
        return Some(Failure { reason: "DataDiskMissing", message });
    }
    // A device that was unplugged and plugged in again counts as missing. The container still has
    // the old device file, so it must restart.
    let is_new =
        |path, inode| started_with.devices.iter().any(|(same, old)| same == path && old != inode);
    let (path, _) =
        hardware.devices.iter().find(|(path, inode)| inode.is_none() || is_new(path, inode))?;
    Some(Failure { reason: "DeviceMissing", message: format!("{path} is not plugged in") })
}

impl Worker {
    /// Returns what the new version is missing, if its fallback is missing nothing.
    pub(super) fn blocker(&self, goal: &Pod) -> Option<String> {
        let what_is_missing = |pod: &Pod| {
            let hardware = self.runtime.board.hardware_for(pod);
            let missing = missing_hardware(&hardware, &hardware).map(|failure| failure.message);
            Some(pod.missing_references.clone()).filter(|missing| !missing.is_empty()).or(missing)
        };
        let fallback = &goal.trial.as_ref()?.fallback;
        what_is_missing(goal).filter(|_| what_is_missing(fallback).is_none())
    }

    pub(super) async fn wait_until_unblocked(&self, goal: &Pod) {
        while self.blocker(goal).is_some() {
            tokio::time::sleep(HARDWARE_POLL_INTERVAL).await;
        }
    }

    pub(super) async fn wait_for_hardware_change(&self, pod: &Pod, from: &Hardware) {
        while self.runtime.board.hardware_for(pod) == *from {
            tokio::time::sleep(HARDWARE_POLL_INTERVAL).await;
        }
    }
}
