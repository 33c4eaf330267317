//! Tests each running container's health, in a task of its own.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_wire::assignment::{Container, POD_IP_PLACEHOLDER, Pod, Probe};
use drupe_wire::text::sanitize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::{Task, Worker};
use super::network_probe;
use crate::reconcile::plan::Health;
use crate::runtime::{Instance, Shell};
use crate::services::is_on_host;

/// A slow board takes seconds to start any process, and that is not the container's fault.
const START_UP: Duration = Duration::from_secs(2);
const SHELL_TRIES: u8 = 3;

/// By the run's id.
#[derive(Default)]
pub struct Probes(BTreeMap<String, (watch::Receiver<Health>, Task)>);

impl Probes {
    /// Starts and stops tasks to match the runs, and returns what they have found so far.
    pub fn sync(
        &mut self,
        worker: &Arc<Worker>,
        pod: Option<&Pod>,
        found: &[Instance],
    ) -> BTreeMap<String, Health> {
        self.0.retain(|id, _| found.iter().any(|run| run.id == *id && run.is_running()));
        for (pod, container) in
            pod.iter().flat_map(|pod| pod.containers.iter().map(move |c| (pod, c)))
        {
            let has_probes = [&container.startup, &container.readiness, &container.liveness]
                .iter()
                .any(|probe| probe.is_some());
            let is_its = |run: &&Instance| {
                run.container == container.name
                    && run.is_running()
                    && run.spec_hash == pod.spec_hash(container)
            };
            let Some(run) = found.iter().find(is_its).filter(|_| has_probes) else { continue };
            self.0.entry(run.id.clone()).or_insert_with(|| {
                let (health, latest) = watch::channel(Health::default());
                let (worker, id) = (worker.clone(), run.id.clone());
                let address = if is_on_host(pod, container) {
                    Some(Ipv4Addr::LOCALHOST.into())
                } else {
                    run.address(found)
                };
                (
                    latest,
                    Task::spawn(
                        Prober { worker, id, address, container: container.clone(), health }.run(),
                    ),
                )
            });
        }
        self.0.iter().map(|(id, (health, _))| (id.clone(), health.borrow().clone())).collect()
    }
}

struct Prober {
    worker: Arc<Worker>,
    id: String,
    /// Absent if the container has no network.
    address: Option<IpAddr>,
    container: Container,
    health: watch::Sender<Health>,
}

/// How one probe runs its command.
#[derive(Default)]
struct Runner {
    shell: Option<Shell>,
    /// How often a shell has failed to start. An image with none gets an exec for each test.
    refusals: u8,
}

impl Prober {
    fn set(&self, change: impl FnOnce(&mut Health)) {
        self.health.send_modify(change);
        self.worker.nudge.notify_one();
    }

    async fn run(self) {
        let Container { startup, readiness, liveness, .. } = &self.container;
        if let Some(probe) = startup {
            pause(probe.delay_seconds).await;
            if let Err(cause) = self.until(probe, "Startup", None, &mut Runner::default()).await {
                return self.set(|health| health.failure = Some(cause));
            }
        }
        self.set(|health| (health.has_started, health.is_ready) = (true, readiness.is_none()));
        let is_ready = async {
            let Some(probe) = readiness else { return };
            pause(probe.delay_seconds).await;
            let mut runner = Runner::default();
            for wanted in [true, false].into_iter().cycle() {
                _ = self.until(probe, "Readiness", Some(wanted), &mut runner).await;
                self.set(|health| health.is_ready = wanted);
                pause(probe.period_seconds).await;
            }
        };
        let is_alive = async {
            let Some(probe) = liveness else { return };
            pause(probe.delay_seconds).await;
            let failure =
                self.until(probe, "Liveness", Some(false), &mut Runner::default()).await.err();
            self.set(|health| health.failure = failure);
        };
        tokio::join!(is_ready, is_alive);
    }

    /// Tests until enough results in a row agree, on the `wanted` one or else on either.
    async fn until(
        &self,
        probe: &Probe,
        kind: &str,
        wanted: Option<bool>,
        runner: &mut Runner,
    ) -> Result<(), String> {
        let (mut last, mut streak) = (true, 0_u32);
        loop {
            let result = self.test(probe, runner).await.map_err(|cause| {
                sanitize(&format!("{kind} probe of {} failed: {cause:#}", self.container.name))
            });
            let passed = result.is_ok();
            tracing::trace!(container = self.container.name, kind, passed, "ran a probe");
            streak = if std::mem::replace(&mut last, passed) == passed {
                streak.saturating_add(1)
            } else {
                1
            };
            // Once for each run of failures, so that a link stays quiet.
            if let (Err(cause), 1) = (&result, streak) {
                self.worker.tell(true, "Unhealthy", cause);
            }
            if wanted.is_none_or(|wanted| wanted == passed)
                && streak >= if passed { probe.successes } else { probe.failures }
            {
                return result;
            }
            pause(probe.period_seconds).await;
        }
    }

    async fn test(&self, probe: &Probe, runner: &mut Runner) -> anyhow::Result<()> {
        let patience = Duration::from_secs(probe.timeout_seconds.into());
        if probe.command.is_empty() {
            let address = self.address.context("the container has no network")?;
            return timeout(patience, network_probe::test(probe, address))
                .await
                .context("no answer in time")?;
        }
        let address = self.address.map(|ip| ip.to_string()).unwrap_or_default();
        let command: Vec<_> =
            probe.command.iter().map(|word| word.replace(POD_IP_PLACEHOLDER, &address)).collect();
        let code = self.execute(&command, patience + START_UP, runner).await?;
        let code = code.context("no end in time")?;
        ensure!(code == 0, "its command ended with code {code}");
        Ok(())
    }

    /// The exit code. Absent if the command took too long.
    async fn execute(
        &self,
        command: &[String],
        patience: Duration,
        runner: &mut Runner,
    ) -> anyhow::Result<Option<i64>> {
        let engine = &self.worker.engine;
        if runner.shell.is_none() && runner.refusals < SHELL_TRIES {
            runner.shell = engine.shell(&self.id).await;
            runner.refusals = if runner.shell.is_some() { 0 } else { runner.refusals + 1 };
        }
        // A shell ends when the runtime restarts, which is no fault of the container's.
        if let Some(mut shell) = runner.shell.take()
            && let Ok(code) = shell.run(command, patience).await
        {
            runner.shell = Some(shell);
            return Ok(code);
        }
        let (process, mut output) = engine.exec(&self.id, command, false, false).await?;
        match timeout(patience, tokio::io::copy(&mut output, &mut tokio::io::sink())).await {
            Ok(_) => Ok(Some(engine.exit_code(&process).await?)),
            Err(_) => Ok(None),
        }
    }
}

async fn pause(seconds: u32) {
    sleep(Duration::from_secs(seconds.into())).await;
}
