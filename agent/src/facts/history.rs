//! The board's usage over the last half hour. It stays in memory until the master asks for it.

use std::path::Path;

use drupe_wire::report::{History, Series};

use super::resources;
use super::resources::MIB;
use super::survey::Survey;
use crate::host::meter::Reading;
use crate::host::root::Root;

const READINGS: usize = 180;

fn add<T: TryInto<i32>>(series: &mut Series, full: T, value: T) {
    if series.values.len() == READINGS {
        series.values.remove(0);
    }
    let short = |number: T| number.try_into().unwrap_or(i32::MAX);
    series.full = short(full);
    series.values.push(short(value));
}

/// Adds a value to each series, and drops the oldest if the series is full.
pub fn record(
    history: &mut History,
    reading: &Reading,
    root: &Root,
    survey: &Survey,
    state_dir: &Path,
) {
    let capacity = &survey.facts().capacity;
    add(&mut history.cpu_millis, capacity.cpu_millis, reading.cpu_millis);
    add(&mut history.memory_mib, capacity.memory_bytes / MIB, reading.memory_bytes / MIB);
    if let Some((total, free)) = resources::disk(root, state_dir) {
        add(&mut history.disk_mib, total / MIB, total.saturating_sub(free) / MIB);
    }
    if let Some(celsius) = survey.celsius {
        #[expect(clippy::cast_possible_truncation, reason = "it is a few dozen degrees")]
        add(&mut history.celsius, 0, celsius.round() as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Flags};

    #[test]
    fn only_the_latest_readings_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            std::fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(dir.path().join(name), text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 409600 kB\nMemAvailable: 102400 kB\n");
        write("sys/class/thermal/thermal_zone0/temp", "-4600");
        let (root, config) =
            (Root::new(dir.path().into()).unwrap(), Config::merge(Flags::default(), None).unwrap());
        let survey = crate::facts::survey(&root, &config, &Default::default(), None);
        let mut history = History::default();
        for round in 0..200 {
            let cpu_millis = if round < 20 { 1000 } else { 250 };
            let reading = Reading { cpu_millis, memory_bytes: 300 * MIB };
            record(&mut history, &reading, &root, &survey, dir.path());
        }
        let History { cpu_millis, memory_mib, celsius, .. } = history;
        assert_eq!(
            [cpu_millis.values, memory_mib.values, celsius.values],
            [250, 300, -5].map(|it| vec![it; READINGS])
        );
    }
}
