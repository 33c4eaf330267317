//! Takes each of the master's orders through its phases.

use std::path::PathBuf;

use anyhow::ensure;
use drupe_wire::report::Condition;
use drupe_wire::text::sanitize;
use drupe_wire::upgrade::{Order, Part, Phase, is_older};
use tracing::{Instrument, info, info_span, warn};

use super::context::Upgrader;
use super::{agents, fetch, settings, system};
use crate::state::Orders;

impl Upgrader {
    /// Carries out orders as they arrive. Returns when a new agent should take over from this one.
    pub async fn run(self) {
        settings::end_trial(&self).await;
        agents::finish_previous_order(&self)
            .instrument(info_span!("upgrade", part = %Part::Agent))
            .await;
        system::finish_previous_order(&self)
            .instrument(info_span!("upgrade", part = %Part::Os))
            .await;
        let mut desired = self.desired.clone();
        loop {
            let orders = desired.borrow().orders.clone();
            fetch::remove_unused_files(&self);
            settings::carry_out(&self, &orders).instrument(info_span!("settings")).await;
            if orders.reboot.as_ref() == Some(&self.facts.boot_id)
                && self.take_locks("reboot", &orders).await
            {
                let message = sanitize(&format!("{:#}", system::reboot().await));
                let kind = "RebootFailed".into();
                self.outbox.set_condition(&Condition { kind, present: Some(true), message });
            }
            for part in Part::ALL {
                let Some(order) = orders.upgrades.iter().find(|order| order.part == part) else {
                    continue;
                };
                let span = info_span!("upgrade", %part, version = %order.version);
                match self.carry_out(order, &orders).instrument(span.clone()).await {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(cause) => {
                        warn!(parent: &span, error = %format_args!("{cause:#}"), "the upgrade failed");
                        self.report(part, &order.id, Phase::Failed, &format!("{cause:#}"));
                    }
                }
            }
            // Whatever took the locks has failed.
            self.release_locks();
            _ = desired.wait_for(|now| now.orders != orders).await;
        }
    }

    /// Carries out one order as far as it is allowed. Returns whether a new agent is ready to
    /// start.
    async fn carry_out(&self, order: &Order, all: &Orders) -> anyhow::Result<bool> {
        let status = self.outbox.upgrade(order.part).filter(|it| it.id == order.id);
        match status.map_or(Phase::Fetching, |it| it.phase) {
            Phase::Fetching => {}
            // Verify the file again before installing, because an order could keep its id and name
            // another file.
            Phase::Fetched if order.may_install => {}
            _ => return Ok(false),
        }
        let mut desired = self.desired.clone();
        let path = tokio::select! {
            biased;
            _ = desired.wait_for(|now| now.orders != *all) => return Ok(false),
            fetched = self.prepare(order) => fetched?,
        };
        if !order.may_install {
            self.report(order.part, &order.id, Phase::Fetched, "");
            return Ok(false);
        }
        if !self.take_locks("upgrade", all).await {
            return Ok(false);
        }
        info!("installing the upgrade");
        self.report(order.part, &order.id, Phase::Installing, "");
        match order.part {
            Part::Agent => agents::install(self, order).map(|()| true),
            Part::Os => Err(system::install(self, order, &path).await),
        }
    }

    /// Fetches and verifies the order's file. Every check that does not need the file comes before
    /// the download.
    async fn prepare(&self, order: &Order) -> anyhow::Result<PathBuf> {
        let current = match order.part {
            Part::Agent => agents::verify(&self.certificate, order).map(|()| &self.facts.agent)?,
            Part::Os => &self.facts.image_version,
        };
        ensure!(
            order.allow_downgrade || !is_older(&order.version, current),
            "{} is older than {current}, which takes --allow-downgrade",
            order.version
        );
        let path = fetch::file(self, order).await?;
        if order.part == Part::Os {
            system::verify(order, &path).await?;
        }
        Ok(path)
    }
}
