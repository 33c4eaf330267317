//! The schedule that a board follows by itself for a CronJob, and the runs that it reports.

use drupe_macros::schema;
use drupe_wire::schedule as wire;

use crate::cron::Schedule;
use crate::time::Time;

/// The part of a CronJob's spec that a board needs besides the pod.
#[schema]
pub struct BoardSchedule {
    /// The CronJob's schedule.
    pub schedule: String,
    /// The CronJob's time zone.
    pub time_zone: String,
    /// Whether the CronJob is suspended.
    pub suspend: bool,
    /// Whether a new run stops the one before.
    pub replaces: bool,
    /// A start that is later than this is skipped.
    pub starting_deadline_seconds: Option<u32>,
    /// A run fails after this long.
    pub active_deadline_seconds: Option<u32>,
    /// How many times to retry before a run fails.
    pub backoff_limit: u32,
    /// How many successful runs the board remembers.
    pub successful_runs: u32,
    /// How many failed runs the board remembers.
    pub failed_runs: u32,
}

/// One run on a board. Its times are by the board's clock.
#[schema]
pub struct BoardRun {
    /// When the run was due.
    pub schedule_time: Option<Time>,
    /// When it ended.
    pub end_time: Option<Time>,
    /// Why it failed. It is empty for a run that has succeeded.
    pub failure: String,
}

impl BoardSchedule {
    /// `since` is when the pod was created.
    pub fn render(&self, since: Time) -> Option<wire::Schedule> {
        Some(wire::Schedule {
            calendar: Schedule::parse(&self.schedule, &self.time_zone).ok()?.calendar(since),
            since: since.0,
            is_suspended: self.suspend,
            replaces: self.replaces,
            starting_deadline_seconds: self.starting_deadline_seconds,
            deadline_seconds: self.active_deadline_seconds,
            retries: self.backoff_limit,
            kept_successes: self.successful_runs,
            kept_failures: self.failed_runs,
        })
    }
}
