//! Upgrades the operating system. RAUC installs it into the other slot, and the agent evaluates its
//! first boot.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_macros::record;
use drupe_wire::upgrade::{Order, Part, Phase};
use tokio::time::timeout;
use tracing::{info, warn};

use super::context::Upgrader;
use crate::host::program;
use crate::state::SYSTEM_TRIAL;

/// RAUC may have to write a whole slot to a slow card.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// The record of a system upgrade. The agents of both systems read it, and so does the new
/// system's `trial.sh`.
#[record]
pub struct SystemUpgrade {
    pub order: String,
    pub version: String,
    pub phase: Phase,
    /// The slot that was running when the upgrade was installed. `boot` is the id of that boot.
    pub slot: String,
    pub boot: String,
    pub seconds: u32,
    /// The uids of the pods that were healthy before the upgrade.
    pub pods: Vec<String>,
    /// Why the upgrade is rolled back.
    pub cause: String,
}

impl SystemUpgrade {
    fn save(&self, upgrader: &Upgrader) -> anyhow::Result<()> {
        upgrader.state.write(SYSTEM_TRIAL, &serde_json::to_vec(self)?)
    }
}

fn booted_slot() -> anyhow::Result<String> {
    let line = std::fs::read_to_string("/proc/cmdline")?;
    let slot = line.split_whitespace().find_map(|word| word.strip_prefix("rauc.slot="));
    Ok(slot.context("this board does not run Drupe's image")?.into())
}

async fn rauc(words: &[&str]) -> anyhow::Result<String> {
    program::output("rauc", words, COMMAND_TIMEOUT).await
}

/// Reboots the board. It returns only if that fails.
pub async fn reboot() -> anyhow::Error {
    info!("rebooting");
    match program::output("systemctl", &["reboot"], COMMAND_TIMEOUT).await {
        Ok(_) => std::future::pending().await,
        Err(error) => error,
    }
}

/// Verifies the bundle. RAUC checks its signature. Its version is compared with the order's,
/// because the order is not signed.
pub async fn verify(order: &Order, path: &Path) -> anyhow::Result<()> {
    let json = rauc(&["info", "--output-format=json", &path.to_string_lossy()]).await?;
    let bundle: serde_json::Value = serde_json::from_str(&json)?;
    ensure!(bundle["version"] == *order.version, "the bundle's version is {}", bundle["version"]);
    Ok(())
}

/// Installs the bundle and reboots. It returns only if that fails.
pub async fn install(upgrader: &Upgrader, order: &Order, path: &Path) -> anyhow::Error {
    let work = async {
        let mut record = SystemUpgrade {
            order: order.id.clone(),
            version: order.version.clone(),
            phase: Phase::Installing,
            slot: booted_slot()?,
            boot: upgrader.facts.boot_id.clone(),
            seconds: order.trial_seconds,
            pods: upgrader.outbox.healthy_pods(),
            cause: String::new(),
        };
        record.save(upgrader)?;
        program::output("rauc", &["install", &path.to_string_lossy()], INSTALL_TIMEOUT).await?;
        (record.phase, record.pods) = (Phase::Trial, upgrader.outbox.healthy_pods());
        record.save(upgrader)
    };
    match work.await {
        Ok(()) => {
            // Report the new phase, which restarts the master's timeout however long the install
            // took.
            upgrader.report(Part::Os, &order.id, Phase::Trial, "");
            reboot().await
        }
        Err(error) => error,
    }
}

/// Reports the result of the last system upgrade. If this boot is its trial, it evaluates the boot
/// first.
pub async fn finish_previous_order(upgrader: &Upgrader) {
    let json = upgrader.state.read(SYSTEM_TRIAL).ok().flatten();
    let Some(mut record) = json.and_then(|it| serde_json::from_slice::<SystemUpgrade>(&it).ok())
    else {
        return;
    };
    if record.phase < Phase::Done {
        match evaluate_boot(upgrader, &mut record).await {
            Ok(None) => return,
            Ok(Some(phase)) => record.phase = phase,
            Err(error) => (record.phase, record.cause) = (Phase::Failed, format!("{error:#}")),
        }
        record.save(upgrader).unwrap_or_else(|error| warn!(error = %format_args!("{error:#}"), "cannot record the result of the trial"));
    }
    upgrader.report(Part::Os, &record.order, record.phase, &record.cause);
}

/// Returns the upgrade's final phase, or `None` if the install was interrupted and must be
/// repeated.
async fn evaluate_boot(
    upgrader: &Upgrader,
    record: &mut SystemUpgrade,
) -> anyhow::Result<Option<Phase>> {
    if booted_slot()? == record.slot {
        if record.phase == Phase::Installing {
            return Ok(None);
        }
        if record.boot == upgrader.facts.boot_id {
            return Err(reboot().await);
        }
        mark_bad("other").await;
        let cause = if record.cause.is_empty() { "it did not start" } else { &record.cause };
        record.cause = format!("the system {} was given up, because {cause}", record.version);
        warn!("{}", record.cause);
        return Ok(Some(Phase::Failed));
    }

    (record.phase, record.cause) = (Phase::Trial, "it restarted during its trial".into());
    record.save(upgrader)?;
    upgrader.report(Part::Os, &record.order, Phase::Trial, "");
    let time_limit = Duration::from_secs(record.seconds.into());
    if timeout(time_limit, upgrader.wait_until_healthy(&record.pods, record.seconds)).await.is_ok()
    {
        rauc(&["status", "mark-good"]).await?;
        info!(version = record.version, "the new system has passed its trial");
        record.cause.clear();
        return Ok(Some(Phase::Done));
    }
    let fault = upgrader.fault(&record.pods).unwrap_or("it did not stay healthy".into());
    record.cause = format!("{fault} within {} s", record.seconds);
    record.save(upgrader)?;
    mark_bad("booted").await;
    Err(reboot().await)
}

/// Marks a slot as bad. If that fails, the slot still runs out of boot attempts.
async fn mark_bad(slot: &str) {
    if let Err(error) = rauc(&["status", "mark-bad", slot]).await {
        warn!(error = %format_args!("{error:#}"), "cannot mark the slot as bad");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_of_format_1_is_read_whole() {
        let sample = include_str!("../../tests/golden/system-trial-1.json").trim_end();
        let record: SystemUpgrade = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), sample);
        // `trial.sh` searches for exactly this text.
        assert!(sample.contains(&format!("\"seconds\":{}", record.seconds)));
    }
}
