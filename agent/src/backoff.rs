//! Waiting between attempts to reach something.

use std::time::{Duration, Instant};

/// Doubles up to a cap. Each wait is partly random, from the first to those at the cap, so that
/// boards that lost the master together do not come back together.
pub struct Backoff {
    next: Duration,
    cap: Duration,
    complaints: Complaints,
}

/// A fault that lasts for months is logged once.
#[derive(Default)]
pub struct Complaints {
    last: String,
}

impl Complaints {
    pub fn log(&mut self, complaint: String) {
        if complaint != self.last {
            tracing::warn!("{complaint}");
            self.last = complaint;
        }
    }
}

impl Backoff {
    const FIRST: Duration = Duration::from_secs(2);

    pub fn up_to(cap: Duration) -> Self {
        Self { next: Self::FIRST, cap, complaints: Complaints::default() }
    }

    pub fn reset(&mut self) {
        *self = Self::up_to(self.cap);
    }

    pub async fn wait(&mut self, complaint: String) {
        self.complaints.log(complaint);
        let delay = self.delay();
        tracing::debug!(?delay, cause = self.complaints.last, "waiting before the next attempt");
        tokio::time::sleep(delay).await;
    }

    fn delay(&mut self) -> Duration {
        let longest = self.next;
        self.next = (longest * 2).min(self.cap);
        jitter(longest)
    }
}

/// From a quarter of `longest` to all of it.
pub fn jitter(longest: Duration) -> Duration {
    longest * fastrand::u32(250..=1000) / 1000
}

/// With no deadline, it waits for ever.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boards_spread_out_on_the_first_try_and_at_the_cap() {
        fastrand::seed(1);
        for (attempt, longest) in [(0, 2000), (20, 60_000)] {
            let delays: Vec<_> = (0..1000)
                .filter_map(|_| {
                    let mut backoff = Backoff::up_to(Duration::from_secs(60));
                    std::iter::repeat_with(|| backoff.delay().as_millis()).nth(attempt)
                })
                .collect();
            let (min, max) = (delays.iter().min().unwrap(), delays.iter().max().unwrap());
            assert!(*max <= longest && max - min > longest * 7 / 10, "{min} to {max}");
        }
    }
}
