//! Runs the startup, readiness and liveness probes of each running container, in a task of its own.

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
use super::name_files::is_on_host;
use super::network_probe;
use crate::reconcile::plan::Health;
use crate::runtime::{Instance, Shell};

/// This is added to an exec probe's timeout, because a slow board takes seconds to start any
/// process.
const EXEC_START_TIME: Duration = Duration::from_secs(2);
/// How long a new agent waits for the first probes of a container that already runs.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(5);
const SHELL_TRIES: u8 = 3;

/// The probe task and its results for each instance, by the instance's id.
#[derive(Default)]
pub struct Probes {
    tasks: BTreeMap<String, (watch::Receiver<Health>, Task)>,
    has_synced: bool,
}

impl Probes {
    /// Starts and stops probe tasks to match the instances, and returns the latest results.
    ///
    /// The instances that run at the first call were started by an earlier agent. They are probed
    /// at once, so that a restart of the agent takes no pod out of its Services.
    pub async fn sync(
        &mut self,
        worker: &Arc<Worker>,
        pod: Option<&Pod>,
        instances: &[Instance],
    ) -> BTreeMap<String, Health> {
        let is_adopted = pod.is_some() && !std::mem::replace(&mut self.has_synced, true);
        self.tasks.retain(|id, _| instances.iter().any(|run| run.id == *id && run.is_running()));
        for (pod, container) in
            pod.iter().flat_map(|pod| pod.containers.iter().map(move |c| (pod, c)))
        {
            let has_probes = [
                &container.startup,
                &container.readiness,
                &container.liveness,
                &container.post_start,
                &container.image_check,
            ]
            .iter()
            .any(|probe| probe.is_some());
            let is_current_run = |run: &&Instance| {
                run.container == container.name
                    && run.is_running()
                    && run.spec_hash == pod.spec_hash(container)
            };
            let Some(run) = instances.iter().find(is_current_run).filter(|_| has_probes) else {
                continue;
            };
            self.tasks.entry(run.id.clone()).or_insert_with(|| {
                let (health, latest) = watch::channel(Health::default());
                let (worker, id, image) = (worker.clone(), run.id.clone(), run.image.clone());
                let address = if is_on_host(pod, container) {
                    Some(Ipv4Addr::LOCALHOST.into())
                } else {
                    run.address(instances)
                };
                (
                    latest,
                    Task::spawn(
                        Prober { worker, id, address, container: container.clone(), health }
                            .run(is_adopted, image),
                    ),
                )
            });
        }
        for (health, _) in self.tasks.values_mut().filter(|_| is_adopted) {
            _ = timeout(ADOPTION_TIMEOUT, health.changed()).await;
        }
        self.tasks.iter().map(|(id, (health, _))| (id.clone(), health.borrow().clone())).collect()
    }
}

struct Prober {
    worker: Arc<Worker>,
    id: String,
    /// The container's address, or `None` if it has no network.
    address: Option<IpAddr>,
    container: Container,
    health: watch::Sender<Health>,
}

/// The state that an exec probe keeps between attempts.
#[derive(Default)]
struct Runner {
    shell: Option<Shell>,
    /// How many times in a row a shell has failed to start. An image without a shell gets a
    /// separate exec for each attempt.
    shell_failures: u8,
}

/// The causes that have been reported in one streak of failures. A server often refuses the first
/// connection and then fails for another reason, which is the one that its user needs to see.
#[derive(Default)]
struct FailureCauses(Vec<String>);

impl FailureCauses {
    /// This keeps the traffic low if the cause is different each time.
    const MAX: usize = 4;

    fn is_new(&mut self, cause: &String) -> bool {
        let is_new = self.0.len() < Self::MAX && !self.0.contains(cause);
        self.0.extend(is_new.then(|| cause.clone()));
        is_new
    }
}

impl Prober {
    fn set(&self, change: impl FnOnce(&mut Health)) {
        self.health.send_modify(change);
        self.worker.wake.notify_one();
    }

    async fn run(mut self, is_adopted: bool, image: String) {
        if let Some(settings) = &self.container.image_check {
            self.container.readiness = loop {
                match self.worker.runtime.health_check(&image, settings).await {
                    Ok(probe) => break probe,
                    Err(_) => pause(1).await,
                }
            };
        }
        let Container { startup, readiness, liveness, post_start, .. } = &self.container;
        if let Some(hook) = post_start.as_ref().filter(|_| !is_adopted)
            && let Err(cause) = self.worker.run_hook(hook, &self.id, self.address).await
        {
            let cause = sanitize(&format!(
                "The postStart hook of {} failed: {cause:#}",
                self.container.name
            ));
            self.worker.record_event(true, "FailedPostStartHook", &cause);
            return self.set(|health| health.failure = Some(cause));
        }
        let mut runner = Runner::default();
        let mut was_ready = is_adopted;
        for probe in startup.iter().chain(readiness) {
            was_ready = was_ready && self.test(probe, &mut runner).await.is_ok();
        }
        self.set(|health| (health.has_started, health.is_ready) = (was_ready, was_ready));
        if let Some(probe) = startup.as_ref().filter(|_| !was_ready) {
            pause(probe.delay_seconds).await;
            if let Err(cause) = self.until(probe, "Startup", None, &mut runner).await {
                return self.set(|health| {
                    (health.failure, health.grace_seconds) = (Some(cause), probe.grace_seconds)
                });
            }
        }
        let starts_ready = was_ready || readiness.is_none();
        self.set(|health| (health.has_started, health.is_ready) = (true, starts_ready));
        // This takes the runner, so that its shell ends if there is no readiness probe.
        let is_ready = async {
            let (Some(probe), mut runner) = (readiness, runner) else { return };
            pause(if was_ready { probe.period_seconds } else { probe.delay_seconds }).await;
            for wanted in [!was_ready, was_ready].into_iter().cycle() {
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
            self.set(|health| {
                (health.failure, health.grace_seconds) = (failure, probe.grace_seconds)
            });
        };
        tokio::join!(is_ready, is_alive);
    }

    /// Repeats the probe until it reaches its success or failure threshold. If `wanted` is set,
    /// only that result ends the loop.
    async fn until(
        &self,
        probe: &Probe,
        kind: &str,
        wanted: Option<bool>,
        runner: &mut Runner,
    ) -> Result<(), String> {
        let (mut last, mut streak) = (true, 0_u32);
        let mut causes = FailureCauses::default();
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
            match &result {
                Err(cause) if causes.is_new(cause) => {
                    self.worker.record_event(true, "Unhealthy", cause);
                }
                Err(_) => {}
                Ok(()) => causes = FailureCauses::default(),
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
        let time_limit = Duration::from_secs(probe.timeout_seconds.into());
        if probe.command.is_empty() {
            let address = self.address.context("the container has no network")?;
            return timeout(time_limit, network_probe::test(probe, address))
                .await
                .context("it timed out")?;
        }
        let address = self.address.map(|ip| ip.to_string()).unwrap_or_default();
        let command: Vec<_> =
            probe.command.iter().map(|word| word.replace(POD_IP_PLACEHOLDER, &address)).collect();
        let code = self.execute(&command, time_limit + EXEC_START_TIME, runner).await?;
        let code = code.context("the command timed out")?;
        ensure!(code == 0, "its command ended with code {code}");
        Ok(())
    }

    /// Runs the command and returns its exit code, or `None` if it timed out.
    async fn execute(
        &self,
        command: &[String],
        time_limit: Duration,
        runner: &mut Runner,
    ) -> anyhow::Result<Option<i64>> {
        let runtime = &self.worker.runtime;
        if runner.shell.is_none() && runner.shell_failures < SHELL_TRIES {
            runner.shell = runtime.shell(&self.id).await;
            runner.shell_failures =
                if runner.shell.is_some() { 0 } else { runner.shell_failures + 1 };
        }
        // If the shell has gone, fall through to an exec. A restart of the runtime ends the shell,
        // and the container is not at fault.
        if let Some(mut shell) = runner.shell.take()
            && let Ok(code) = shell.run(command, time_limit).await
        {
            runner.shell = Some(shell);
            return Ok(code);
        }
        let (process, mut output) = runtime.exec(&self.id, command, false, false).await?;
        match timeout(time_limit, tokio::io::copy(&mut output, &mut tokio::io::sink())).await {
            Ok(_) => Ok(Some(runtime.exit_code(&process).await?)),
            Err(_) => Ok(None),
        }
    }
}

async fn pause(seconds: u32) {
    sleep(Duration::from_secs(seconds.into())).await;
}
