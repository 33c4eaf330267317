//! Measures the current usage of the board and its containers, when the master asks for it.

use std::time::{Duration, Instant};

use drupe_wire::report::{ContainerUsage, Usage};

use crate::host::meter::{Meter, Reading};
use crate::runtime::api::Stats;
use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;

/// CPU usage is averaged over at least this time.
const WINDOW: Duration = Duration::from_millis(500);
/// If the master has asked this recently, as it does for an autoscaler, the average is since then.
const LONGEST_WINDOW: Duration = Duration::from_secs(30);

impl Runtime {
    pub async fn usage(&self) -> anyhow::Result<Usage> {
        let (mut meter, mut before) = (Meter::new()?, Vec::new());
        let recent = std::mem::take(&mut *self.cpu_readings.lock().await);
        for run in self.instances(None).await?.into_iter().filter(Instance::is_running) {
            match recent
                .iter()
                .find(|(id, _, time)| *id == run.id && time.elapsed() < LONGEST_WINDOW)
            {
                Some(&(_, nanos, time)) => before.push((run, nanos, time)),
                None => before
                    .extend(self.stats(&run).await.map(|(nanos, _)| (run, nanos, Instant::now()))),
            }
        }
        meter.read();
        tokio::time::sleep(WINDOW).await;
        let Reading { cpu_millis, memory_bytes } = meter.read();

        let (mut containers, mut readings) = (Vec::new(), Vec::new());
        for (run, earlier, then) in before {
            let Some((nanos, memory_bytes)) = self.stats(&run).await else { continue };
            let micros = u64::try_from(then.elapsed().as_micros()).unwrap_or(u64::MAX).max(1);
            let cpu_millis = nanos.saturating_sub(earlier) / micros;
            readings.push((run.id, nanos, Instant::now()));
            containers.push(ContainerUsage {
                pod: run.pod,
                name: run.container,
                cpu_millis,
                memory_bytes,
            });
        }
        *self.cpu_readings.lock().await = readings;
        Ok(Usage { cpu_millis, memory_bytes, containers })
    }

    /// Returns the container's total CPU time in nanoseconds, and its working set in bytes.
    async fn stats(&self, run: &Instance) -> Option<(u64, u64)> {
        let path = format!("/containers/{}/stats?stream=false&one-shot=true", run.id);
        let Stats { cpu_stats, memory_stats: memory } = self.api.get(&path).await.ok()?;
        let cache = memory.stats.total_inactive_file.unwrap_or(memory.stats.inactive_file);
        Some((cpu_stats.cpu_usage.total_usage?, memory.usage.saturating_sub(cache)))
    }
}
