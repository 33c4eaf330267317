//! Detects the node conditions that depend on the hardware.
//!
//! Messages contain no readings, and each threshold has hysteresis. So an idle board's report does
//! not change, and nothing is sent.

use drupe_wire::report::Condition;

use super::resources;
use super::resources::MIB;
use crate::config::Config;
use crate::host::root::Root;

/// A Pi throttles its CPU from 80 °C.
const HOT_CELSIUS: f64 = 80.0;
const COOLED_CELSIUS: f64 = 70.0;

pub fn conditions(root: &Root, config: &Config, previous: &[Condition]) -> Vec<Condition> {
    let condition = |kind: &str, present: Option<bool>, message: &str| Condition {
        kind: kind.into(),
        present,
        message: if present == Some(true) { message.into() } else { String::new() },
    };
    let pressure = |kind: &str, free_and_floor: Option<(u64, u64)>, message| {
        let was = previous.iter().any(|c| c.kind == kind && c.present == Some(true));
        condition(
            kind,
            free_and_floor.map(|(free, floor)| free < if was { floor * 3 / 2 } else { floor }),
            message,
        )
    };
    let memory = root.memory("MemAvailable").zip(root.memory("MemTotal"));
    let disk = resources::disk(root, &config.state_dir);

    let mut conditions = vec![
        pressure(
            "MemoryPressure",
            memory.map(|(free, total)| (free, (total / 20).clamp(32 * MIB, 100 * MIB))),
            "the board is nearly out of memory; give its pods memory requests and limits",
        ),
        pressure(
            "DiskPressure",
            disk.map(|(total, free)| (free, (total / 10).min(2048 * MIB))),
            "the disk is nearly full; remove unused images, or data that pods have written",
        ),
        condition(
            "UnderVoltage",
            under_voltage(root),
            "the supply voltage is too low, which corrupts cards; use a stronger supply or a shorter cable",
        ),
        condition(
            "LimitsNotEnforced",
            Some(!resources::has_memory_cgroup(root)),
            "the kernel has no memory cgroup, so memory limits are not enforced; add cgroup_enable=memory \
             to /boot/firmware/cmdline.txt and reboot",
        ),
    ];
    conditions.extend(config.data_mount.as_deref().map(|mount| {
        let message =
            format!("no disk is mounted at {}, so the pods that use it wait", mount.display());
        condition("DataDiskMissing", Some(root.mounted_at(mount).is_none()), &message)
    }));
    conditions
}

fn under_voltage(root: &Root) -> Option<bool> {
    let alarm = |sensor: String| root.number(&format!("/sys/class/hwmon/{sensor}/in0_lcrit_alarm"));
    root.list("/sys/class/hwmon").into_iter().filter_map(alarm).max().map(|alarm| alarm != 0)
}

/// Returns the temperature of the hottest thermal zone.
pub fn celsius(root: &Root) -> Option<f64> {
    let reading =
        |zone: String| root.text(&format!("/sys/class/thermal/{zone}/temp"))?.parse::<i32>().ok();
    let hottest = root.list("/sys/class/thermal").into_iter().filter_map(reading).max()?;
    Some(f64::from(hottest) / 1000.0)
}

/// Returns the value of the `temperature` label. It is a band, because degrees would change with
/// every reading.
pub fn band(celsius: f64, previous: Option<&str>) -> &'static str {
    let threshold = if previous == Some("hot") { COOLED_CELSIUS } else { HOT_CELSIUS };
    if celsius >= threshold { "hot" } else { "normal" }
}
