//! What the upgrades of the agent and of the system share: reporting, and the health check of a trial.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drupe_wire::report::Facts;
use drupe_wire::text::sanitize;
use drupe_wire::upgrade::{Part, Phase, UpgradeStatus};
use tokio::sync::watch;
use tracing::debug;

use crate::state::{Desired, Outbox, State};

/// How long all must be well for a trial to pass, unless that is over a third of the trial.
const PROOF_SECONDS: u32 = 30;

pub struct Upgrader {
    pub state: Arc<State>,
    pub outbox: Outbox,
    pub desired: watch::Receiver<Desired>,
    /// Those of the start. The versions in them do not change while an agent runs.
    pub facts: Facts,
    pub certificate: PathBuf,
}

impl Upgrader {
    pub(super) fn tell(&self, part: Part, id: &str, phase: Phase, message: &str) {
        debug!(%part, ?phase, detail = message, "reporting the state of an upgrade");
        let standing =
            UpgradeStatus { part, id: id.into(), phase, percent: 0, message: sanitize(message) };
        self.outbox.set_upgrade(standing);
    }

    /// Waits until the board has been Ready, and these pods well, for long enough to be trusted.
    pub(super) async fn prove(&self, pods: &[String], trial_seconds: u32) {
        let mut good_seconds = 0;
        while good_seconds <= PROOF_SECONDS.min(trial_seconds / 3) {
            good_seconds = if self.fault(pods).is_none() { good_seconds + 1 } else { 0 };
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub(super) fn fault(&self, pods: &[String]) -> Option<String> {
        if !self.outbox.is_linked() {
            return Some("it did not reach the master".into());
        }
        if !self.outbox.has_runtime() {
            return Some("it did not reach the container runtime".into());
        }
        let (desired, well) = (self.desired.borrow(), self.outbox.well_pods());
        let ill = pods.iter().filter(|uid| !well.contains(uid)).find_map(|uid| desired.live(uid));
        ill.map(|pod| format!("the pod {} was not ready", pod.name))
    }
}
