//! Tries a new Wi-Fi network, address or time zone, and goes back if the board loses the master.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use drupe_wire::board_settings::{Order, Outcome, TRIAL_SECONDS};
use drupe_wire::text::sanitize;
use drupe_wire::{encode, tree};
use tokio::time::sleep;
use tracing::{info, warn};

use super::context::Upgrader;
use crate::card::remote::{self, ON_TRIAL};
use crate::host::program::run_as_unit;
use crate::state::{Orders, SETTINGS_TRIAL};

/// Only an image that applies the kept settings at boot has this script.
const RECONFIGURE: &str = "/usr/lib/drupe/reconfigure.sh";
const SECOND: Duration = Duration::from_secs(1);
/// How long the old address may go on working, and how long the new connection must last.
const SETTLE_SECONDS: u32 = 8;

fn root() -> &'static Path {
    Path::new("/")
}

pub(super) async fn carry_out(upgrader: &Upgrader, all: &Orders) {
    let order = &all.settings;
    let last = upgrader.state.read(SETTINGS_TRIAL).ok().flatten();
    let last = last.and_then(|bytes| tree::decode::<Outcome>(&bytes).ok());
    let is_new = remote::kept(root()).id != order.id;
    let failed = last.filter(|it| is_new && it.id == order.id && !it.failure.is_empty());
    let mut outcome = failed.unwrap_or(Outcome { id: order.id.clone(), failure: String::new() });
    if is_new && outcome.failure.is_empty() {
        // A board that has no connection now could not tell whether the settings are the cause.
        while !upgrader.outbox.is_connected() || !upgrader.desired.borrow().is_complete {
            if upgrader.desired.borrow().orders != *all {
                return;
            }
            sleep(SECOND).await;
        }
        if upgrader.desired.borrow().orders != *all {
            return;
        }
        if let Err(error) = try_out(upgrader, order).await {
            warn!(error = %format_args!("{error:#}"), "the new settings have failed");
            outcome.failure = sanitize(&format!("{error:#}"));
        }
        end_trial(upgrader).await;
        _ = upgrader.state.write(SETTINGS_TRIAL, &encode(&outcome));
    }
    if !outcome.id.is_empty() {
        upgrader.outbox.set_settings(outcome);
    }
}

/// Returns to the kept settings, if others are on trial.
pub(super) async fn end_trial(upgrader: &Upgrader) {
    if fs::remove_file(root().join(ON_TRIAL)).is_err() {
        return;
    }
    while let Err(error) = reconfigure().await {
        warn!(%error, "cannot return to the earlier settings");
        sleep(SECOND * 60).await;
    }
    upgrader.outbox.request_reconnect();
}

async fn reconfigure() -> anyhow::Result<()> {
    run_as_unit(&[RECONFIGURE], SECOND * 120).await
}

async fn try_out(upgrader: &Upgrader, order: &Order) -> anyhow::Result<()> {
    ensure!(
        Path::new(RECONFIGURE).exists(),
        "this needs a current version of Drupe's image; run `drupe upgrade os`"
    );
    let new = remote::parse(order)?;
    ensure!(
        !Path::new("/run/drupe/master.env").exists()
            || new.wifi.is_none() && new.network.is_none() && !order.uses_dhcp,
        "a master cannot tell whether the other boards would still reach it; edit its card instead"
    );
    // This stands if the trial is cut short, so that settings which crash the board are tried only once.
    let cut_short = Outcome {
        id: order.id.clone(),
        failure: "the board or its agent restarted during the trial".into(),
    };
    upgrader.state.write(SETTINGS_TRIAL, &encode(&cut_short))?;
    info!("trying new settings");
    let path = root().join(ON_TRIAL);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&encode(order)))
        .context("cannot write the settings")?;
    reconfigure().await?;
    sleep(SECOND * SETTLE_SECONDS).await;
    upgrader.outbox.request_reconnect();

    // A board that also has a cable reaches the master whatever its Wi-Fi does.
    let lacks_wifi = || {
        new.wifi.is_some()
            && !fs::read("/sys/class/net/wlan0/operstate").is_ok_and(|it| it == b"up\n")
    };
    let (limit, mut good_seconds) = (order.trial_seconds.unwrap_or(TRIAL_SECONDS), 0);
    for _ in 0..limit {
        good_seconds =
            if upgrader.outbox.is_connected() && !lacks_wifi() { good_seconds + 1 } else { 0 };
        if good_seconds > SETTLE_SECONDS {
            remote::keep(order, root())?;
            return Ok(fs::remove_file(path)?);
        }
        sleep(SECOND).await;
    }
    let goal = if lacks_wifi() { "join the Wi-Fi network" } else { "reach the master" };
    bail!("the board did not {goal} within {limit} s, and went back to its earlier settings")
}
