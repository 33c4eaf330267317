//! A new operating system. RAUC installs it into the other slot, and the agent judges its first boot.

use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_wire::records;
use drupe_wire::upgrade::{Order, Part, Phase};
use tokio::time::timeout;
use tracing::{info, warn};

use super::context::Upgrader;
use super::files::release_path;
use crate::host::program;
use crate::state::SYSTEM_TRIAL;

/// RAUC may have to write a whole slot to a slow card.
const INSTALL_TIME: Duration = Duration::from_secs(3600);
const COMMAND_TIME: Duration = Duration::from_secs(300);

records! {
    /// Both systems' agents read it, and so does the new one's `trial.sh`.
    pub struct Trial {
        pub order: String,
        pub version: String,
        pub phase: Phase,
        /// The slot, and the id of the boot, from which it was installed.
        pub slot: String,
        pub boot: String,
        pub seconds: u32,
        /// The uids of those that were well before.
        pub pods: Vec<String>,
        /// Why it is given up.
        pub cause: String,
    }
}

impl Trial {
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
    program::output("rauc", words, COMMAND_TIME).await
}

/// It returns only an error.
pub async fn reboot() -> anyhow::Error {
    info!("rebooting");
    match program::output("systemctl", &["reboot"], COMMAND_TIME).await {
        Ok(_) => std::future::pending().await,
        Err(error) => error,
    }
}

/// RAUC checks the signature. The version is compared, since the order's own is not signed.
pub async fn verify(upgrader: &Upgrader, order: &Order) -> anyhow::Result<()> {
    let path = release_path(&upgrader.state, &order.sha256);
    let json = rauc(&["info", "--output-format=json", &path.to_string_lossy()]).await?;
    let bundle: serde_json::Value = serde_json::from_str(&json)?;
    ensure!(bundle["version"] == *order.version, "the bundle's version is {}", bundle["version"]);
    Ok(())
}

/// It returns only an error.
pub async fn install(upgrader: &Upgrader, order: &Order) -> anyhow::Error {
    let path = release_path(&upgrader.state, &order.sha256);
    let work = async {
        let mut trial = Trial {
            order: order.id.clone(),
            version: order.version.clone(),
            phase: Phase::Installing,
            slot: booted_slot()?,
            boot: upgrader.facts.boot_id.clone(),
            seconds: order.trial_seconds,
            pods: upgrader.outbox.well_pods(),
            cause: String::new(),
        };
        trial.save(upgrader)?;
        program::output("rauc", &["install", &path.to_string_lossy()], INSTALL_TIME).await?;
        (trial.phase, trial.pods) = (Phase::Trial, upgrader.outbox.well_pods());
        trial.save(upgrader)
    };
    match work.await {
        Ok(()) => {
            // The master's patience starts anew, however long the card took.
            upgrader.tell(Part::Os, &order.id, Phase::Trial, "");
            reboot().await
        }
        Err(error) => error,
    }
}

/// Says how the last order ended, which may take judging this boot.
pub async fn conclude(upgrader: &Upgrader) {
    let json = upgrader.state.read(SYSTEM_TRIAL).ok().flatten();
    let Some(mut trial) = json.and_then(|it| serde_json::from_slice::<Trial>(&it).ok()) else {
        return;
    };
    if trial.phase < Phase::Done {
        match judge(upgrader, &mut trial).await {
            Ok(None) => return,
            Ok(Some(phase)) => trial.phase = phase,
            Err(error) => (trial.phase, trial.cause) = (Phase::Failed, format!("{error:#}")),
        }
        trial.save(upgrader).unwrap_or_else(|error| warn!(error = %format_args!("{error:#}"), "cannot record the result of the trial"));
    }
    upgrader.tell(Part::Os, &trial.order, trial.phase, &trial.cause);
}

/// Nothing, if the install was cut off and is to be done again.
async fn judge(upgrader: &Upgrader, trial: &mut Trial) -> anyhow::Result<Option<Phase>> {
    if booted_slot()? == trial.slot {
        if trial.phase == Phase::Installing {
            return Ok(None);
        }
        if trial.boot == upgrader.facts.boot_id {
            return Err(reboot().await);
        }
        give_up("other").await;
        let cause = if trial.cause.is_empty() { "it did not start" } else { &trial.cause };
        trial.cause = format!("the system {} was given up, because {cause}", trial.version);
        warn!("{}", trial.cause);
        return Ok(Some(Phase::Failed));
    }

    (trial.phase, trial.cause) = (Phase::Trial, "it restarted during its trial".into());
    trial.save(upgrader)?;
    upgrader.tell(Part::Os, &trial.order, Phase::Trial, "");
    let patience = Duration::from_secs(trial.seconds.into());
    if timeout(patience, upgrader.prove(&trial.pods, trial.seconds)).await.is_ok() {
        rauc(&["status", "mark-good"]).await?;
        info!(version = trial.version, "the new system has passed its trial");
        trial.cause.clear();
        return Ok(Some(Phase::Done));
    }
    let fault = upgrader.fault(&trial.pods).unwrap_or("it was not steady".into());
    trial.cause = format!("{fault} within {} s", trial.seconds);
    trial.save(upgrader)?;
    give_up("booted").await;
    Err(reboot().await)
}

/// If this fails, the slot's attempts run out instead.
async fn give_up(slot: &str) {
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
        let trial: Trial = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_string(&trial).unwrap(), sample);
        // This is what `trial.sh` looks for.
        assert!(sample.contains(&format!("\"seconds\":{}", trial.seconds)));
    }
}
