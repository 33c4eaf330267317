//! Tests each running container's health, in a task of its own.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use drupe_wire::assignment::{ADDRESS, Container, Pod, Probe};
use drupe_wire::text::tidy;
use hyper::Request;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Health;
use super::worker::{Task, Worker};
use crate::runtime::Instance;
use crate::tls::Trust;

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
                let (worker, id, address) = (worker.clone(), run.id.clone(), run.address(found));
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
    address: IpAddr,
    container: Container,
    health: watch::Sender<Health>,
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
            if let Err(cause) = self.until(probe, "Startup", None).await {
                return self.set(|health| health.failure = Some(cause));
            }
        }
        self.set(|health| (health.has_started, health.is_ready) = (true, readiness.is_none()));
        let is_ready = async {
            let Some(probe) = readiness else { return };
            pause(probe.delay_seconds).await;
            for wanted in [true, false].into_iter().cycle() {
                _ = self.until(probe, "Readiness", Some(wanted)).await;
                self.set(|health| health.is_ready = wanted);
                pause(probe.period_seconds).await;
            }
        };
        let is_alive = async {
            let Some(probe) = liveness else { return };
            pause(probe.delay_seconds).await;
            let failure = self.until(probe, "Liveness", Some(false)).await.err();
            self.set(|health| health.failure = failure);
        };
        tokio::join!(is_ready, is_alive);
    }

    /// Tests until enough results in a row agree, on the `wanted` one or else on either.
    async fn until(&self, probe: &Probe, kind: &str, wanted: Option<bool>) -> Result<(), String> {
        let (mut last, mut streak) = (true, 0_u32);
        loop {
            let patience = Duration::from_secs(probe.timeout_seconds.into());
            let result = self.test(probe, patience).await.map_err(|cause| {
                tidy(&format!("{kind} probe of {} failed: {cause:#}", self.container.name))
            });
            let passed = result.is_ok();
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

    async fn test(&self, probe: &Probe, patience: Duration) -> anyhow::Result<()> {
        if probe.command.is_empty() {
            return timeout(patience, self.knock(probe)).await.context("no answer in time")?;
        }
        // A slow board takes seconds to start any process, and that is not the container's fault.
        let (engine, address) = (&self.worker.engine, self.address.to_string());
        let command: Vec<_> =
            probe.command.iter().map(|word| word.replace(ADDRESS, &address)).collect();
        let (process, mut output) = engine.exec(&self.id, &command, false, false).await?;
        let start_up = Duration::from_secs(2);
        timeout(patience + start_up, tokio::io::copy(&mut output, &mut tokio::io::sink()))
            .await
            .context("no end in time")??;
        let code = engine.exit_code(&process).await?;
        ensure!(code == 0, "its command ended with code {code}");
        Ok(())
    }

    async fn knock(&self, probe: &Probe) -> anyhow::Result<()> {
        let address = SocketAddr::from((self.address, probe.port));
        let tcp = TcpStream::connect(address).await?;
        if probe.path.is_empty() {
            return Ok(());
        }
        let mut request = Request::get(&probe.path);
        let usual =
            [("host".into(), address.to_string()), ("user-agent".into(), "kube-probe/1.34".into())];
        let is_unset = |(name, _): &&(String, String)| {
            probe.headers.iter().all(|(set, _)| !set.eq_ignore_ascii_case(name))
        };
        for (name, value) in usual.iter().filter(is_unset).chain(&probe.headers) {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new())?;
        let response = if probe.https {
            let tls = tokio_rustls::TlsConnector::from(Trust::Anyone.anonymous());
            crate::http::send(tls.connect(self.address.into(), tcp).await?, request).await?
        } else {
            crate::http::send(tcp, request).await?
        };
        let status = response.status();
        ensure!(status.is_success() || status.is_redirection(), "it answered {status}");
        Ok(())
    }
}

async fn pause(seconds: u32) {
    sleep(Duration::from_secs(seconds.into())).await;
}
