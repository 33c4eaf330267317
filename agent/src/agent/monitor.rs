//! Keeps the board's facts and its usage history up to date.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::config::Config;
use crate::facts;
use crate::facts::custom::CustomFacts;
use crate::facts::{Survey, history};
use crate::host::meter::Meter;
use crate::host::root::Root;
use crate::state::Outbox;

/// Custom facts run the user's programs, so they are refreshed less often than the built-in ones.
const CUSTOM_FACTS_EVERY: Duration = Duration::from_secs(300);

pub(super) async fn watch_board(
    root: &Root,
    config: &Config,
    mut custom: CustomFacts,
    mut survey: Survey,
    every: Duration,
    outbox: &Outbox,
) -> anyhow::Result<()> {
    // The agent must keep running pods even if it cannot measure usage.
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
