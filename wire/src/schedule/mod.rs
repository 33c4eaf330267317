//! The times at which a board runs a pod by itself. All times are seconds since 1970.

pub mod window;

use drupe_macros::record;

const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
const DAY: i64 = 86_400;
const EVERY_HOUR: u64 = (1 << 24) - 1;
/// How far back to look for a start. The 29th of February can be eight years away.
const MAX_SEARCH_SECONDS: i64 = 8 * 366 * DAY;

/// A board remembers at most this many runs that have succeeded, and as many that have failed.
pub const MAX_KEPT_RUNS: u32 = 10;

#[record]
pub struct Schedule {
    pub calendar: Calendar,
    /// No start before this time is made up for.
    pub since: i64,
    pub is_suspended: bool,
    /// Whether a new run stops the one before. Otherwise it waits for that one.
    pub replaces: bool,
    /// A start that is later than this is skipped.
    pub starting_deadline_seconds: Option<u32>,
    /// A run fails after this long.
    pub deadline_seconds: Option<u32>,
    /// How often a run starts its containers again before it fails.
    pub retries: u32,
    pub kept_successes: u32,
    pub kept_failures: u32,
}

#[record]
pub struct Run {
    pub due: i64,
    pub ended: Option<i64>,
    /// Why the run has failed, or is empty.
    pub failure: String,
}

/// A line of a crontab, with one bit for each value that a field allows.
#[record]
pub struct Calendar {
    pub minutes: u64,
    pub hours: u64,
    pub days: u64,
    pub months: u64,
    /// Sunday is bit 0.
    pub weekdays: u64,
    /// Whether a day needs to be in only one of `days` and `weekdays`.
    pub either_day: bool,
    /// How far local time is ahead of UTC, until the first change.
    pub offset: i32,
    /// When the offset changes, and to what.
    pub offset_changes: Vec<(i64, i32)>,
}

fn has(bits: u64, value: i64) -> bool {
    bits >> value & 1 == 1
}

/// Returns the month and the day of the month, for a number of days since 1970.
fn date(days: i64) -> (i64, i64) {
    // Count from 1 March 1600, so that a leap day is the last day of its year, and of its cycle.
    let mut day = (days + 135_080).rem_euclid(146_097);
    day -= (day / 36_524).min(3) * 36_524;
    day %= 1461;
    day -= (day / 365).min(3) * 365;
    let months_since_march = (5 * day + 2) / 153;
    ((months_since_march + 2) % 12 + 1, day - (153 * months_since_march + 2) / 5 + 1)
}

impl Calendar {
    /// Returns the latest start that is not after `now`.
    ///
    /// A start at a fixed hour happens once a day, even if a change of offset skips or repeats it.
    pub fn latest(&self, now: i64) -> Option<i64> {
        let changes =
            &self.offset_changes[..self.offset_changes.partition_point(|(time, _)| *time <= now)];
        let offset = |changes: &[(i64, i32)]| {
            i64::from(changes.last().map_or(self.offset, |(_, offset)| *offset))
        };
        let (mut changes, mut end) = (changes, now);
        while let [earlier @ .., (change, _)] = changes {
            let (new, old) = (offset(changes), offset(earlier));
            let local = self.latest_local(end + new)?;
            let first_own = change + if self.hours == EVERY_HOUR { new } else { old };
            if local >= first_own {
                return Some((local - new).max(*change));
            }
            (changes, end) = (earlier, change - 1);
        }
        Some(self.latest_local(end + offset(changes))? - offset(changes))
    }

    fn latest_local(&self, now: i64) -> Option<i64> {
        let mut time = now - now.rem_euclid(MINUTE);
        while time > now - MAX_SEARCH_SECONDS {
            let (days, second) = (time.div_euclid(DAY), time.rem_euclid(DAY));
            time -= MINUTE
                + if !self.has_day(days) {
                    second
                } else if !has(self.hours, second / HOUR) {
                    second % HOUR
                } else if !has(self.minutes, second % HOUR / MINUTE) {
                    0
                } else {
                    return Some(time);
                };
        }
        None
    }

    fn has_day(&self, days: i64) -> bool {
        // The first day of 1970 was a Thursday.
        let ((month, day), weekday) = (date(days), (days + 4).rem_euclid(7));
        let (by_date, by_weekday) = (has(self.days, day), has(self.weekdays, weekday));
        has(self.months, month)
            && if self.either_day { by_date || by_weekday } else { by_date && by_weekday }
    }
}
