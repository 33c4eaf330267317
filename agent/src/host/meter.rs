//! Measures how much of the board's CPU and memory is in use now.
//!
//! sysinfo reads only the running system, so facts that must work with `--root` do not come from
//! here.

use anyhow::anyhow;
use sysinfo::{MemoryRefreshKind, System};

/// Takes readings. Each reading of the CPU is an average over the time since the previous one.
pub struct Meter(System);

pub struct Reading {
    /// The CPU in use, in thousandths of a core.
    pub cpu_millis: u64,
    /// The memory that the kernel could not free on demand.
    pub memory_bytes: u64,
}

impl Meter {
    pub fn new() -> anyhow::Result<Self> {
        System::new()
            .map(Self)
            .map_err(|error| anyhow!("cannot measure the board's usage: {error}"))
    }

    /// The first reading of the CPU is the average since the boot.
    pub fn read(&mut self) -> Reading {
        let Self(system) = self;
        system.refresh_cpu_usage();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is from 0 to 1,000"
        )]
        let millis_per_core = (system.global_cpu_usage() * 10.0).round() as u64;
        Reading {
            cpu_millis: millis_per_core * system.cpus().len() as u64,
            memory_bytes: system.total_memory().saturating_sub(system.available_memory()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::host::root::Root;

    #[test]
    fn a_busy_thread_shows_in_a_reading_that_is_within_the_boards_capacity() {
        let (mut meter, root, start) = (Meter::new().unwrap(), Root::live(), Instant::now());
        meter.read();
        while start.elapsed() < Duration::from_millis(500) {}
        let Reading { cpu_millis, memory_bytes } = meter.read();
        assert!((1..=root.cores() * 1000).contains(&cpu_millis), "{cpu_millis}");
        assert!((1..root.memory("MemTotal").unwrap()).contains(&memory_bytes), "{memory_bytes}");
    }
}
