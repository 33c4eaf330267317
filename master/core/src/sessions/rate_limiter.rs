//! How often a board may do something that costs the master more than it costs the board.

use std::time::{Duration, Instant};

pub struct RateLimiter {
    burst: u32,
    every: Duration,
    /// The time up to which it has been used.
    spent: Option<Instant>,
}

impl RateLimiter {
    pub const fn new(burst: u32, every_seconds: u64) -> Self {
        Self { burst, every: Duration::from_secs(every_seconds), spent: None }
    }

    /// Absent if some is left.
    pub fn empty_until(&self, now: Instant) -> Option<Instant> {
        let ahead = self.spent?.saturating_duration_since(now);
        let wait = ahead.saturating_sub(self.every * (self.burst - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    /// Says whether there was any to take.
    pub fn take(&mut self, now: Instant) -> bool {
        let has_some = self.empty_until(now).is_none();
        if has_some {
            self.spent = Some(self.spent.unwrap_or(now).max(now) + self.every);
        }
        has_some
    }
}
