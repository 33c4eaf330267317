//! Runs a container's lifecycle hooks.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_wire::assignment::Probe;
use tokio::time::{Instant, sleep, timeout};

use super::context::Worker;
use super::network_probe;
use crate::runtime::Instance;

/// A container gets this long after SIGTERM, even if its hook has used up the grace period.
const MIN_GRACE_SECONDS: u32 = 2;

impl Worker {
    /// `id` is that of the container's instance, and `address` is where it listens.
    pub(super) async fn run_hook(
        &self,
        hook: &Probe,
        id: &str,
        address: Option<IpAddr>,
    ) -> anyhow::Result<()> {
        sleep(Duration::from_secs(hook.delay_seconds.into())).await;
        if !hook.path.is_empty() {
            network_probe::test(hook, address.context("the container has no network")?).await?;
        } else if !hook.command.is_empty() {
            let (process, mut output) = self.runtime.exec(id, &hook.command, false, false).await?;
            _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
            let code = self.runtime.exit_code(&process).await?;
            ensure!(code == 0, "its command ended with code {code}");
        }
        Ok(())
    }

    /// Runs the instance's `preStop` hook, and returns what is left of the grace period.
    pub(super) async fn run_pre_stop(
        &self,
        run: &Instance,
        others: &[Instance],
        grace: u32,
    ) -> u32 {
        let Some(hook) = run.pre_stop.as_ref().filter(|_| grace > 0) else { return grace };
        let on_host = run.is_on_host.then_some(Ipv4Addr::LOCALHOST.into());
        let (start, attempt) =
            (Instant::now(), self.run_hook(hook, &run.id, run.address(others).or(on_host)));
        let outcome = timeout(Duration::from_secs(grace.into()), attempt).await;
        if let Err(cause) = outcome.context("it outlasted the grace period").flatten() {
            let message = format!("The preStop hook of {} failed: {cause:#}", run.container);
            self.record_event(true, "FailedPreStopHook", &message);
        }
        grace
            .saturating_sub(start.elapsed().as_secs().try_into().unwrap_or(grace))
            .max(MIN_GRACE_SECONDS)
    }
}
