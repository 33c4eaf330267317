//! Carries out the master's orders for the board itself: a new agent, a new system, or a reboot.
//!
//! It does one at a time, so that each trial judges a single change.

mod agents;
mod fetch;
pub mod launcher;
mod system;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use drupe_wire::report::{Condition, Facts};
use drupe_wire::text::sanitize;
use drupe_wire::upgrade::{Order, Part, Phase, UpgradeStatus, is_older};
use tokio::sync::watch;
use tracing::{Instrument, debug, info, info_span, warn};

use crate::desired::{Desired, Orders};
use crate::outbox::Outbox;
use crate::state::State;

/// How long all must be well for a trial to pass, unless that is over a third of the trial.
const PROOF_SECONDS: u32 = 30;

pub(crate) struct Upgrader {
    pub state: Arc<State>,
    pub outbox: Outbox,
    pub desired: watch::Receiver<Desired>,
    /// Those of the start. The versions in them do not change while an agent runs.
    pub facts: Facts,
    pub certificate: PathBuf,
}

impl Upgrader {
    /// Returns when another agent should run in this one's place.
    pub async fn run(self) {
        agents::conclude(&self).instrument(info_span!("upgrade", part = %Part::Agent)).await;
        system::conclude(&self).instrument(info_span!("upgrade", part = %Part::Os)).await;
        let mut desired = self.desired.clone();
        loop {
            let orders = desired.borrow().orders.clone();
            fetch::sweep(&self);
            if orders.reboot.as_ref() == Some(&self.facts.boot_id) {
                let message = sanitize(&format!("{:#}", system::reboot().await));
                let kind = "RebootFailed".into();
                self.outbox.set_condition(&Condition { kind, present: Some(true), message });
            }
            for part in Part::ALL {
                let Some(order) = orders.upgrades.iter().find(|order| order.part == part) else {
                    continue;
                };
                let span = info_span!("upgrade", %part, version = %order.version);
                match self.obey(order, &orders).instrument(span.clone()).await {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(cause) => {
                        warn!(parent: &span, error = %format_args!("{cause:#}"), "the upgrade failed");
                        self.tell(part, &order.id, Phase::Failed, &format!("{cause:#}"));
                    }
                }
            }
            _ = desired.wait_for(|now| now.orders != orders).await;
        }
    }

    /// Says whether a new agent is ready to start.
    async fn obey(&self, order: &Order, all: &Orders) -> anyhow::Result<bool> {
        let standing = self.outbox.upgrade(order.part).filter(|it| it.id == order.id);
        match standing.map_or(Phase::Fetching, |it| it.phase) {
            Phase::Fetching => {}
            // It is checked again, since an order could keep its id and name another file.
            Phase::Fetched if order.may_install => {}
            _ => return Ok(false),
        }
        let mut desired = self.desired.clone();
        tokio::select! {
            biased;
            _ = desired.wait_for(|now| now.orders != *all) => return Ok(false),
            fetched = self.prepare(order) => fetched?,
        }
        if !order.may_install {
            self.tell(order.part, &order.id, Phase::Fetched, "");
            return Ok(false);
        }
        info!("installing the upgrade");
        self.tell(order.part, &order.id, Phase::Installing, "");
        match order.part {
            Part::Agent => agents::install(self, order).map(|()| true),
            Part::Os => Err(system::install(self, order).await),
        }
    }

    /// What can be refused is, before a byte is fetched.
    async fn prepare(&self, order: &Order) -> anyhow::Result<()> {
        let current = match order.part {
            Part::Agent => agents::verify(&self.certificate, order).map(|()| &self.facts.agent)?,
            Part::Os => &self.facts.image_version,
        };
        ensure!(
            order.allow_downgrade || !is_older(&order.version, current),
            "{} is older than {current}, which takes --allow-downgrade",
            order.version
        );
        fetch::file(self, order).await?;
        if order.part == Part::Os { system::verify(self, order).await } else { Ok(()) }
    }

    fn tell(&self, part: Part, id: &str, phase: Phase, message: &str) {
        debug!(%part, ?phase, detail = message, "reporting the state of an upgrade");
        let standing =
            UpgradeStatus { part, id: id.into(), phase, percent: 0, message: sanitize(message) };
        self.outbox.set_upgrade(standing);
    }

    /// Waits until the board has been Ready, and these pods well, for long enough to be trusted.
    async fn prove(&self, pods: &[String], trial_seconds: u32) {
        let mut good_seconds = 0;
        while good_seconds <= PROOF_SECONDS.min(trial_seconds / 3) {
            good_seconds = if self.fault(pods).is_none() { good_seconds + 1 } else { 0 };
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn fault(&self, pods: &[String]) -> Option<String> {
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
