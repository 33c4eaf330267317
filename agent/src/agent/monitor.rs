//! Keeps the board's facts and its usage history up to date.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::config::Config;
use crate::facts;
use crate::facts::custom::Custom;
use crate::facts::{Survey, history};
use crate::host::meter::Meter;
use crate::host::root::Root;
use crate::state::Outbox;

/// The user's programs cost far more than the agent's own look does.
const CUSTOM_FACTS_EVERY: Duration = Duration::from_secs(300);

pub(super) async fn watch_board(
    root: &Root,
    config: &Config,
    mut custom: Custom,
    mut survey: Survey,
    every: Duration,
    outbox: &Outbox,
) -> anyhow::Result<()> {
    // The pods must be looked after even if the history stays empty.
    let mut meter = Meter::new().inspect_err(|error| warn!("{error}")).ok();
    let mut refreshed = Instant::now();
    outbox.record(|history| history.step_seconds = every.as_secs());
    loop {
        if let Some(reading) = meter.as_mut().map(Meter::read) {
            outbox.record(|it| history::record(it, &reading, root, &survey, &config.state_dir));
        }
        tokio::time::sleep(every).await;
        if refreshed.elapsed() >= CUSTOM_FACTS_EVERY {
            (custom, refreshed) = (custom.refreshed(&config.facts_dir).await, Instant::now());
        }
        survey = facts::survey(root, config, &custom, Some(&survey));
        survey.publish(outbox);
    }
}
