//! The time, as the caller of the state machine gives it.

use std::time::{Duration, Instant};

use drupe_model::Time;

/// The longest that a controller sleeps. So it notices a jump of the wall clock within this time.
const LONGEST_SLEEP_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Time,
    /// For waits. It does not jump when the wall clock is set.
    pub steady: Instant,
}

impl Now {
    /// When to wake up for something that is due at this time of the wall clock.
    pub(crate) fn wake_time(self, due: Time) -> Instant {
        let seconds = due.0.saturating_sub(self.wall.0).clamp(1, LONGEST_SLEEP_SECONDS);
        self.steady + Duration::from_secs(seconds.unsigned_abs())
    }
}
