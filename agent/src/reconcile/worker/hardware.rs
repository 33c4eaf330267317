//! Notices when a disk, a device or anything else that a pod needs is missing.

use std::time::Duration;

use drupe_wire::assignment::Pod;

use super::context::Worker;
use crate::reconcile::plan::Failure;
use crate::runtime::Hardware;

const HARDWARE_CHECK: Duration = Duration::from_secs(2);

pub(super) fn obstacle(hardware: &Hardware, started_with: &Hardware) -> Option<Failure> {
    if hardware.has_disk == Some(false) {
        let message = "it keeps data on the board's data disk, which is not mounted".into();
        return Some(Failure { reason: "DataDiskMissing", message });
    }
    // A container would keep the file of a device that has been plugged in anew, which is dead.
    let is_new =
        |path, inode| started_with.devices.iter().any(|(same, old)| same == path && old != inode);
    let (path, _) =
        hardware.devices.iter().find(|(path, inode)| inode.is_none() || is_new(path, inode))?;
    Some(Failure { reason: "DeviceMissing", message: format!("{path} is not plugged in") })
}

impl Worker {
    /// What the new version lacks, and its fallback does not.
    pub(super) fn blocker(&self, goal: &Pod) -> Option<String> {
        let lack = |pod: &Pod| {
            let hardware = self.engine.board.hardware_for(pod);
            let missing = obstacle(&hardware, &hardware).map(|failure| failure.message);
            Some(pod.missing_references.clone()).filter(|lacks| !lacks.is_empty()).or(missing)
        };
        let fallback = &goal.trial.as_ref()?.fallback;
        lack(goal).filter(|_| lack(fallback).is_none())
    }

    pub(super) async fn unblocks(&self, goal: &Pod) {
        while self.blocker(goal).is_some() {
            tokio::time::sleep(HARDWARE_CHECK).await;
        }
    }

    pub(super) async fn hardware_changes(&self, pod: &Pod, from: &Hardware) {
        while self.engine.board.hardware_for(pod) == *from {
            tokio::time::sleep(HARDWARE_CHECK).await;
        }
    }
}
