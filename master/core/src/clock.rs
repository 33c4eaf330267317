//! The current time, which the caller passes in because this crate reads no clock.

use std::time::{Duration, Instant};

use drupe_model::Time;

/// The longest time that a controller sleeps. This limits how long a jump of the wall clock can go
/// unnoticed.
const LONGEST_SLEEP_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Time,
    /// The monotonic clock, used for timeouts. It does not jump when the wall clock is set.
    pub steady: Instant,
}

impl Now {
    /// Converts a wall-clock deadline to the monotonic time at which to wake up.
    pub(crate) fn wake_time(self, due: Time) -> Instant {
        let seconds = due.0.saturating_sub(self.wall.0).clamp(1, LONGEST_SLEEP_SECONDS);
        self.steady + Duration::from_secs(seconds.unsigned_abs())
    }
}
