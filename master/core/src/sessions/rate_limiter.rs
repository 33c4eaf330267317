//! A token bucket, which limits board actions that cost the master more than they cost the board.

use std::time::{Duration, Instant};

pub struct RateLimiter {
    burst: u32,
    every: Duration,
    /// The time at which the bucket will be full again.
    full_at: Option<Instant>,
}

impl RateLimiter {
    pub const fn new(burst: u32, every: Duration) -> Self {
        Self { burst, every, full_at: None }
    }

    /// Returns when the next token will be available, or `None` if one is available now.
    pub fn empty_until(&self, now: Instant) -> Option<Instant> {
        let ahead = self.full_at?.saturating_duration_since(now);
        let wait = ahead.saturating_sub(self.every * (self.burst - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    /// Takes a token, and returns whether one was available.
    pub fn take(&mut self, now: Instant) -> bool {
        let has_token = self.empty_until(now).is_none();
        if has_token {
            self.full_at = Some(self.full_at.unwrap_or(now).max(now) + self.every);
        }
        has_token
    }
}
