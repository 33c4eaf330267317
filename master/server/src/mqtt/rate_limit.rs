//! Limits how fast the master reads one board's messages.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

const BYTES_PER_SECOND: u32 = 1024 * 1024;
const PACKETS_PER_SECOND: u32 = 100;
/// A board that has been quiet may send this much time's worth of data at once.
const BURST: Duration = Duration::from_secs(2);

/// Holds the time up to which a board has used its allowance. When that is more than [`BURST`]
/// ahead of now, the master stops reading from the board.
pub struct RateLimiter(Instant);

impl RateLimiter {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn count(&mut self, bytes: usize) {
        let (second, bytes) = (Duration::from_secs(1), u32::try_from(bytes).unwrap_or(u32::MAX));
        self.0 = self.0.max(Instant::now())
            + (second * bytes / BYTES_PER_SECOND).max(second / PACKETS_PER_SECOND);
    }

    pub fn ready_at(&self) -> Instant {
        self.0.checked_sub(BURST).unwrap_or(self.0)
    }
}

/// Limits the boards that share a broker's connection. The master cannot stop reading from one of
/// them, so it drops what is over the rate, and the protocol recovers from that.
pub struct SharedRateLimiter {
    boards: HashMap<Box<str>, RateLimiter>,
    next_cleanup: Instant,
}

impl SharedRateLimiter {
    pub fn new() -> Self {
        Self { boards: HashMap::new(), next_cleanup: Instant::now() }
    }

    pub fn admits(&mut self, mailbox: &str, bytes: usize) -> bool {
        let now = Instant::now();
        if self.next_cleanup <= now {
            self.boards.retain(|_, board| board.0 > now);
            self.boards.shrink_to_fit();
            self.next_cleanup = now + BURST;
        }
        let board = self.boards.entry(mailbox.into()).or_insert_with(RateLimiter::new);
        let is_admitted = board.ready_at() <= now;
        if is_admitted {
            board.count(bytes);
        }
        is_admitted
    }
}
