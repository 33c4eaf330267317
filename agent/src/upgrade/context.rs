//! What the upgrades of the agent and of the system share: reporting, and the health check of a
//! trial.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drupe_wire::report::Facts;
use drupe_wire::text::sanitize;
use drupe_wire::upgrade::{Part, Phase, UpgradeStatus};
use tokio::sync::watch;
use tracing::debug;

use crate::download::Downloads;
use crate::state::{Desired, Outbox, State};

/// How long the board must stay healthy to pass a trial. A short trial needs only a third of its
/// own length.
const HEALTHY_SECONDS: u32 = 30;

pub struct Upgrader {
    pub state: Arc<State>,
    pub outbox: Outbox,
    pub downloads: Arc<Downloads>,
    pub desired: watch::Receiver<Desired>,
    /// The facts from when the agent started. The versions in them cannot change while it runs.
    pub facts: Facts,
    pub certificate: PathBuf,
    /// Whether the previous agent served Services without the network, which this one cannot do.
    pub needs_network: bool,
}

impl Upgrader {
    pub(super) fn report(&self, part: Part, id: &str, phase: Phase, message: &str) {
        debug!(%part, ?phase, detail = message, "reporting the state of an upgrade");
        let status =
            UpgradeStatus { part, id: id.into(), phase, percent: 0, message: sanitize(message) };
        self.outbox.set_upgrade(status);
    }

    /// Waits until the board has been Ready, and these pods healthy, for long enough to pass a
    /// trial.
    pub(super) async fn wait_until_healthy(&self, pods: &[String], trial_seconds: u32) {
        let mut healthy_seconds = 0;
        while healthy_seconds <= HEALTHY_SECONDS.min(trial_seconds / 3) {
            healthy_seconds = if self.fault(pods).is_none() { healthy_seconds + 1 } else { 0 };
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub(super) fn fault(&self, pods: &[String]) -> Option<String> {
        if !self.outbox.is_connected() {
            return Some("it did not reach the master".into());
        }
        if !self.outbox.has_runtime() {
            return Some("it did not reach the container runtime".into());
        }
        if self.needs_network && self.outbox.lacks_network() {
            return Some("it could not start the network, which its Services need".into());
        }
        let (desired, healthy) = (self.desired.borrow(), self.outbox.healthy_pods());
        let unhealthy =
            pods.iter().filter(|uid| !healthy.contains(uid)).find_map(|uid| desired.live(uid));
        unhealthy.map(|pod| format!("the pod {} was not ready", pod.name))
    }
}
