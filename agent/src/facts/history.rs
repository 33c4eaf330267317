//! The board's readings of the last half hour. They stay in RAM until someone asks.

use std::path::Path;

use drupe_wire::report::{History, Series};

use super::Survey;
use super::resources::{self, MIB};
use crate::root::{Root, Ticks};

const READINGS: usize = 180;

#[derive(Default)]
pub struct Recorder {
    last_ticks: Ticks,
}

fn add<T: TryInto<i32>>(series: &mut Series, full: T, value: T) {
    if series.values.len() == READINGS {
        series.values.remove(0);
    }
    let short = |number: T| number.try_into().unwrap_or(i32::MAX);
    series.full = short(full);
    series.values.push(short(value));
}

impl Recorder {
    pub fn record(
        &mut self,
        history: &mut History,
        root: &Root,
        survey: &Survey,
        state_dir: &Path,
    ) {
        let capacity = &survey.facts.capacity;
        if let Some(now) = root.ticks() {
            let used = now.used_since(self.last_ticks, capacity.cpu_millis);
            add(&mut history.cpu_millis, capacity.cpu_millis, used);
            self.last_ticks = now;
        }
        let memory = root.memory("MemAvailable").map(|free| (capacity.memory_bytes, free));
        for (series, reading) in [
            (&mut history.memory_mib, memory),
            (&mut history.disk_mib, resources::disk(root, state_dir)),
        ] {
            reading
                .into_iter()
                .for_each(|(all, free)| add(series, all / MIB, all.saturating_sub(free) / MIB));
        }
        #[expect(clippy::cast_possible_truncation, reason = "it is a few dozen degrees")]
        survey
            .celsius
            .into_iter()
            .for_each(|it| add(&mut history.celsius, 0_i64, it.round() as i64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Flags};

    #[test]
    fn it_keeps_the_latest_readings_and_the_processors_share_between_two() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            std::fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(dir.path().join(name), text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 409600 kB\nMemAvailable: 102400 kB\n");
        write("sys/class/thermal/thermal_zone0/temp", "-4600");
        let (root, config) =
            (Root::new(dir.path().into()).unwrap(), Config::merge(Flags::default(), None).unwrap());
        let (survey, mut recorder) =
            (crate::facts::survey(&root, &config, &Default::default(), None), Recorder::default());
        let mut history = History::default();
        for round in 0..200 {
            write("proc/stat", &format!("cpu  {} 0 0 {} 0 0 0 0 9 9\n", 500 + round, 3 * round));
            recorder.record(&mut history, &root, &survey, dir.path());
        }
        let History { cpu_millis, memory_mib, celsius, .. } = history;
        assert_eq!(
            [cpu_millis.values, memory_mib.values, celsius.values],
            [250, 300, -5].map(|it| vec![it; READINGS])
        );
    }
}
