//! Limits how often packets for an unknown Service make the board ask the master. A program may keep
//! sending to the address of a Service that is gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_wire::network::Lookup;

const FIRST_PAUSE: Duration = Duration::from_secs(12);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// A further lookup replaces the one that was made longest ago.
const MAX_LOOKUPS: usize = 256;

/// When each lookup was last made, and how long to wait before the next.
#[derive(Default)]
pub struct RecentLookups(BTreeMap<Lookup, (Instant, Duration)>);

impl RecentLookups {
    /// Returns whether to make the lookup now. Each pause is twice as long as the one before.
    pub fn is_due(&mut self, lookup: &Lookup, now: Instant) -> bool {
        let pause = match self.0.get(lookup) {
            Some((last, pause)) if now < *last + *pause => return false,
            Some((_, pause)) => MAX_PAUSE.min(*pause * 2),
            None => FIRST_PAUSE,
        };
        if self.0.len() >= MAX_LOOKUPS {
            let oldest = self.0.values().map(|(last, _)| *last).min();
            self.0.retain(|_, (last, _)| Some(*last) != oldest);
        }
        self.0.insert(lookup.clone(), (now, pause));
        true
    }

    pub fn forget(&mut self, is_settled: impl Fn(&Lookup) -> bool) {
        self.0.retain(|lookup, _| !is_settled(lookup));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_each_second_for_a_day_makes_few_lookups() {
        let (mut recent, start) = (RecentLookups::default(), Instant::now());
        let lookup = Lookup::Address([244, 0, 0, 50].into());
        let due = (0..86_400).filter(|it| recent.is_due(&lookup, start + Duration::from_secs(*it)));
        assert_eq!(due.count(), 32);
    }
}
