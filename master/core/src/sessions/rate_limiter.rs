//! A token bucket, which limits board actions that cost the master more than they cost the board.

use std::time::{Duration, Instant};

/// It allows `BURST` actions at once, and then one for each `EVERY_MS` milliseconds.
#[derive(Default)]
pub struct RateLimiter<const BURST: u32, const EVERY_MS: u64> {
    /// The time at which the bucket will be full again.
    full_at: Option<Instant>,
}

impl<const BURST: u32, const EVERY_MS: u64> RateLimiter<BURST, EVERY_MS> {
    const EVERY: Duration = Duration::from_millis(EVERY_MS);

    /// Returns when the next token will be available, or `None` if one is available now.
    pub fn empty_until(&self, now: Instant) -> Option<Instant> {
        let ahead = self.full_at?.saturating_duration_since(now);
        let wait = ahead.saturating_sub(Self::EVERY * (BURST - 1));
        (!wait.is_zero()).then(|| now + wait)
    }

    /// Takes a token, and returns whether one was available.
    pub fn take(&mut self, now: Instant) -> bool {
        let has_token = self.empty_until(now).is_none();
        if has_token {
            self.full_at = Some(self.full_at.unwrap_or(now).max(now) + Self::EVERY);
        }
        has_token
    }
}
