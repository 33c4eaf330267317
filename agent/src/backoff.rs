//! Exponential back-off between attempts, and timers.

use std::time::{Duration, Instant};

/// A delay that doubles after each attempt, up to a cap.
///
/// Every delay has jitter, so that boards that lost the master together do not reconnect together.
pub struct Backoff {
    next: Duration,
    cap: Duration,
    log: DedupLog,
}

/// Logs a warning unless it repeats the previous one, so that a lasting fault does not fill the
/// log.
#[derive(Default)]
pub struct DedupLog {
    last: String,
}

impl DedupLog {
    pub fn log(&mut self, problem: String) {
        if problem != self.last {
            tracing::warn!("{problem}");
            self.last = problem;
        }
    }
}

impl Backoff {
    const FIRST: Duration = Duration::from_secs(2);

    pub fn up_to(cap: Duration) -> Self {
        Self { next: Self::FIRST, cap, log: DedupLog::default() }
    }

    pub fn reset(&mut self) {
        *self = Self::up_to(self.cap);
    }

    pub async fn wait(&mut self, problem: String) {
        self.log.log(problem);
        let delay = self.delay();
        tracing::debug!(?delay, cause = self.log.last, "waiting before the next attempt");
        tokio::time::sleep(delay).await;
    }

    fn delay(&mut self) -> Duration {
        let longest = self.next;
        self.next = (longest * 2).min(self.cap);
        jitter(longest)
    }
}

/// Returns a random duration between a quarter of `longest` and all of it.
pub fn jitter(longest: Duration) -> Duration {
    longest * fastrand::u32(250..=1000) / 1000
}

/// Sleeps until the deadline, or forever if there is none.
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
    fn delays_have_jitter_on_the_first_attempt_and_at_the_cap() {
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
