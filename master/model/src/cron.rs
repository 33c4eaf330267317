//! Schedules in the format of a crontab.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use drupe_wire::schedule::Calendar;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::problem::Problem;
use crate::time::Time;

const MAX_SCHEDULE_BYTES: usize = 1024;
/// A board gets this many changes of its time zone's offset, which is enough for twenty years.
const MAX_OFFSET_CHANGES: usize = 40;

/// The times at which a CronJob starts.
pub struct Schedule(Cron, TimeZone);

impl Schedule {
    /// An empty `zone` means UTC.
    pub fn parse(schedule: &str, zone: &str) -> Result<Self, Problem> {
        let zone = TimeZone::get(if zone.is_empty() { "UTC" } else { zone }).map_err(|_| {
            Problem::new("spec.timeZone", "is not a time zone").hint("write it as in Europe/Oslo")
        })?;
        let invalid = |cause: String| {
            let hint = "write the minute, hour, day, month and weekday, as in \"30 2 * * *\"";
            Problem::new("spec.schedule", cause).hint(hint)
        };
        if schedule.len() > MAX_SCHEDULE_BYTES {
            return Err(invalid(format!("is over {MAX_SCHEDULE_BYTES} bytes")));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(schedule);
        Ok(Self(cron.map_err(|error| invalid(format!("is not a schedule: {error}")))?, zone))
    }

    /// Returns the latest start that is not after `now`.
    pub fn latest(&self, now: Time) -> Option<Time> {
        let now = Timestamp::from_second(now.0).ok()?.to_zoned_datetime(self.1.clone());
        Some(Time(self.0.find_previous_occurrence(&now, true).ok()?.timestamp().as_second()))
    }

    pub fn next(&self, now: Time) -> Option<Time> {
        let now = Timestamp::from_second(now.0).ok()?.to_zoned_datetime(self.1.clone());
        Some(Time(self.0.find_next_occurrence(&now, false).ok()?.timestamp().as_second()))
    }

    /// Whether the schedule has only numbers and names, so that a [`Calendar`] can hold it.
    pub fn is_plain(&self) -> bool {
        !self.0.pattern.days.has_modifiers() && !self.0.pattern.days_of_week.has_modifiers()
    }

    /// Returns the schedule for a board, which has neither a parser nor a database of time zones.
    pub fn calendar(&self, since: Time) -> Calendar {
        let (pattern, since) =
            (&self.0.pattern, Timestamp::from_second(since.0).unwrap_or_default());
        let bits = |values: Vec<u16>| values.into_iter().fold(0, |bits, value| bits | 1 << value);
        let changes = self.1.following(since).take(MAX_OFFSET_CHANGES);
        Calendar {
            minutes: bits(pattern.minutes.values()),
            hours: bits(pattern.hours.values()),
            days: bits(pattern.days.values()),
            months: bits(pattern.months.values()),
            weekdays: bits(pattern.days_of_week.values().into_iter().map(|day| day % 7).collect()),
            either_day: !pattern.is_dom_wildcard()
                && !pattern.is_dow_wildcard()
                && !pattern.matches_dom_and_dow(),
            offset: self.1.to_offset(since).seconds(),
            offset_changes: changes
                .map(|it| (it.timestamp().as_second(), it.offset().seconds()))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_board_finds_the_same_starts_as_the_master() {
        let schedules = [
            "30 2 * * *",
            "*/7 * * * *",
            "0 0 29 2 *",
            "15 9-17 * * MON-FRI",
            "0 3 1,15 * 7",
            "@monthly",
            "0 1 * */3 0",
        ];
        let (mut rng, since) = (fastrand::Rng::with_seed(1), Time(1_790_000_000));
        for (text, zone) in schedules.iter().flat_map(|it| {
            ["", "Europe/Oslo", "Asia/Kolkata", "America/Denver"].map(|zone| (it, zone))
        }) {
            let schedule = Schedule::parse(text, zone).unwrap();
            let calendar = schedule.calendar(since);
            let near_changes = calendar
                .offset_changes
                .iter()
                .skip(10)
                .take(4)
                .flat_map(|(time, _)| (-9..9).map(move |step| time + step * 900));
            let anywhere =
                Vec::from_iter((0..50).map(|_| since.0 + rng.i64(160_000_000..600_000_000)));
            for now in near_changes.chain(anywhere) {
                let (wanted, found) =
                    (schedule.latest(Time(now)).unwrap().0, calendar.latest(now).unwrap());
                assert_eq!(found, wanted, "{text} in {zone} at {}", Time(now));
            }
        }
    }
}
